"""The owner's workflow: the jobs that are known at approval, and then those that each checkpoint adds.

The latter are worked out in a fork, which is thrown away when a result is replaced or refused. So nothing
that the workflow's Python remembers of a result outlasts it.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import closing

from snakemake.sourcecache import LocalSourceFile

from snakemake_tee.core.errors import TeeError, explanation
from snakemake_tee.core.jobs import DescribedJob, Job
from snakemake_tee.core.project import Project
from snakemake_tee.core.public_work import PublicWork
from snakemake_tee.integration.approved_reads import ApprovedReads
from snakemake_tee.integration.dispatch import Planner
from snakemake_tee.integration.forks import Fork, Origin
from snakemake_tee.integration.function_values import Instance, Values, check_values, instance, noting_values
from snakemake_tee.integration.held_checkpoints import HeldCheckpoints, growing_within
from snakemake_tee.integration.job_builder import JobBuilder
from snakemake_tee.integration.later_rules import evaluate_specimen, specimens
from snakemake_tee.integration.public_work import as_the_owner_divides_it
from snakemake_tee.integration.references import for_approval
from snakemake_tee.integration.shared_values import SharedValues
from snakemake_tee.integration.workflow_reads import Reads, in_project, noting_reads
from snakemake_tee.owner import approvals
from snakemake_tee.owner.approving import bounding, drafting
from snakemake_tee.owner.approving.cluster import Cluster
from snakemake_tee.owner.approving.receipted_files import Layout, check_place
from snakemake_tee.owner.broker.later_jobs import Added, Finished
from snakemake_tee.owner.inventory import Entry
from snakemake_tee.planning.specifying import specify
from snakemake_tee.protocol.approval import Approval, ApprovedJob
from snakemake_tee.protocol.bounds import Bounds
from snakemake_tee.protocol.digests import digest, values_text
from snakemake_tee.protocol.extension import Extended

# A module, and whatever it reads, is loaded only for the first draft that a process makes.
_read_for_drafts: set[str] = set()


class Unfolding:
    builder: JobBuilder
    _approval: Approval
    _reads: ApprovedReads
    _shared: SharedValues

    def __init__(
        self,
        project: Project,
        placeholders: Project,
        planner: Planner,
        held: HeldCheckpoints,
        cluster: Cluster,
        sealed: Mapping[str, Entry],
    ) -> None:
        self._project, self._placeholders, self._planner = project, placeholders, planner
        self._held, self._cluster, self._sealed = held, cluster, sealed
        self._envvars = sorted(planner.workflow.envvars)
        has_blocks = any(rule.is_run for rule in planner.workflow.rules)
        current = approvals.current(project.owner) if has_blocks else None
        self._approved_before = current.jobs if current else {}
        self._layout = Layout(placeholders.root)
        self._drafted: dict[str, Job] = {}
        self._origin: Origin[Unfolding] | None = None
        self._fork: Fork[Unfolding] | None = None
        self._own_values: dict[Instance, Values] = {}

    def draft(self, arguments: Sequence[str], reads: Reads) -> tuple[Approval, list[str]]:
        """With a warning for each rule that is left out of its bounds. `reads` grow meanwhile."""
        planner = self._planner
        self._held.let_pass(planner)
        self.builder, work, unsettled = self._survey()
        specs = self._specs(self.builder.keys, work, self.builder.at_most_threads)
        public = self.builder.public_results
        self._approval = drafting.draft(
            planner.project, self._cluster, self._sealed, specs, public, arguments, self._envvars, work
        )
        if not (checkpoints := self._checkpoints_among(self._approval.jobs)):
            return self._approval, []
        if planner.project.root != self._placeholders.root:
            raise TeeError(
                "a confidential checkpoint cannot be approved in this `workdir:` or `--directory`",
                "Run the workflow in the project's folder.",
            )
        for key in checkpoints:
            for output in self._approval.jobs[key].definition.outputs:
                check_place(output)
        found, workflow = specimens(planner, self.builder, unsettled), planner.workflow
        local = (one for one in workflow.included if isinstance(one, LocalSourceFile))
        snakefiles = {planner.project.name(one.get_path_or_uri(secret_free=True)) for one in local}
        _read_for_drafts.update(in_project(reads.files, [self._placeholders.root, self._project.root]))
        config, read = digest(values_text(planner.project, workflow.config)), snakefiles | _read_for_drafts
        read.update(
            name
            for job in self._approval.jobs.values()
            for name, file in job.public.items()
            if file.size is not None
        )
        bounds, warnings = bounding.bounds(self._cluster, self._sealed, checkpoints, found, read, config)
        self._approval = self._approval.model_copy(update={"later": bounds})
        self._reads = ApprovedReads(self._project, self._placeholders, bounds)
        self._shared = SharedValues(map(workflow.get_rule, bounds.rules))
        self._origin = Origin(self, workflow)
        return self._approval, warnings

    def build(
        self, key: str, threads: int, mem_mb: int | None, attempt: int, sizes: Mapping[str, int]
    ) -> DescribedJob:
        if key in self._approval.jobs:
            with (
                self._layout.without_contents(),
                noting_reads(lambda path: self._layout.has(self._placeholders.name(path))),
            ):
                return self.builder.job(key, threads, mem_mb, attempt, sizes)
        assert self._fork
        spec, values = self._fork.call(Unfolding._build_in_fork, key, threads, mem_mb, attempt, sizes)
        self._check_values([spec.job], values)
        return spec

    def restart(self) -> None:
        if self._fork:
            self._fork.close()
        self._fork, self._layout, self._own_values = None, self._layout.cleared(), {}

    def advance(self, finished: Mapping[str, Finished], plan: Extended) -> Added:
        assert self._origin
        try:
            for checkpoint, contents, earlier in finished.values():
                for left in earlier:
                    self._layout.add_earlier(left)
                self._layout.add_checkpoint(checkpoint, contents)
                for left in (checkpoint, *earlier):
                    job = plan.jobs[left.job.key]
                    downloads = (name for name, file in job.public.items() if file.size is None)
                    names = [*job.unattested, *downloads]
                    self._layout.add_unreceipted([*names, *self._made_with(names, plan)], left)
        except OSError as error:
            raise explanation(OSError(error.errno, error.strerror)).about("laying out its files") from None
        self._fork = self._fork or self._origin.fork()
        specs, work, values = self._fork.call(
            Unfolding._advance_in_fork, list(finished), set(plan.jobs), self._layout
        )
        self._check_values([spec.job for spec in specs], values)
        return self._fork.call(Unfolding._pin_in_fork, specs, work, plan.jobs)

    def _made_with(self, names: Collection[str], plan: Extended) -> set[str]:
        """The outputs of the ordinary jobs that make these files, and of those before them."""
        if not names:
            return set()
        ordinary = (job for job in self._planner.described.values() if job.key not in plan.jobs)
        makers = {output.path: job for job in ordinary for output in job.outputs}
        found, wanted = set[str](), list(names)
        while wanted:
            if (name := wanted.pop()) not in found and (job := makers.get(name)):
                found.update(output.path for output in job.outputs)
                wanted += job.inputs
        return found

    def close(self) -> None:
        if self._fork:
            self._fork.close()
        if self._origin:
            self._origin.close()

    def _check_values(self, jobs: Collection[Job], values: Mapping[Instance, Values]) -> None:
        assert self._origin
        labels = {one: job.label for job in jobs if (one := instance(job.rule, job.wildcards)) in values}
        if not self._layout.readable:
            return
        if unknown := labels.keys() - self._own_values.keys():
            with self._layout.without_contents(), closing(self._origin.fork()) as fork:
                self._own_values |= fork.call(Unfolding._own_values_in_fork, sorted(unknown))
        for one, label in labels.items():
            check_values(label, values[one], self._own_values[one])

    def _own_values_in_fork(self, instances: Sequence[Instance]) -> dict[Instance, Values]:
        with noting_values(self._placeholders) as values:
            for rule, wildcards in instances:
                evaluate_specimen(self._planner, rule, dict(wildcards))
        return {one: values.get(one, set()) for one in instances}

    def _build_in_fork(
        self, key: str, threads: int, mem_mb: int | None, attempt: int, sizes: Mapping[str, int]
    ) -> tuple[DescribedJob, Mapping[Instance, Values]]:
        with self._reads.only(self._layout), noting_values(self._placeholders) as values:
            return self._shared.check(self.builder.job(key, threads, mem_mb, attempt, sizes)), values

    def _advance_in_fork(
        self, finished: Sequence[str], signed: Collection[str], layout: Layout
    ) -> tuple[list[DescribedJob], PublicWork, Mapping[Instance, Values]]:
        self._layout = layout
        with (
            self._reads.only(layout),
            noting_values(self._placeholders) as values,
            growing_within(self._planner, self._bounds.max_jobs),
        ):
            return *self._new_jobs(finished, signed), values

    def _pin_in_fork(
        self, specs: Sequence[DescribedJob], work: PublicWork, signed: Mapping[str, ApprovedJob]
    ) -> Added:
        project, made = self._planner.project, self._layout.makers
        jobs = drafting.pinned(project, self._cluster, self._sealed, specs, self._envvars, work, signed, made)
        return Added(jobs, self._checkpoints_among(jobs), self.builder.public_results)

    def _new_jobs(
        self, finished: Sequence[str], signed: Collection[str]
    ) -> tuple[list[DescribedJob], PublicWork]:
        planner = self._planner
        # Snakemake would forget a checkpoint that only steers, and would not describe a finished job in full.
        known = {one.key: job for job, one in planner.described.items() if one.key in signed}
        planner.workflow.dag.targetjobs.update(known.values())
        planner.workflow.dag.forcefiles.update(file for job in known.values() for file in job.output)
        self._held.let_pass(planner, [known[key] for key in finished])

        builder, work, _ = self._survey()
        keys, own = dict.fromkeys(builder.keys), self._approval.wildcard_values
        self._bounds.check_count(len({*keys, *signed} - self._approval.jobs.keys()))
        new = {job: one for job, one in planner.described.items() if one.key in keys and one.key not in known}
        for one in new.values():
            self._bounds.check_kind(one.rule, one.wildcards, one in work.keyless, own)
        self.builder = builder
        added = [one.key for one in new.values()]
        return self._specs(added, work, lambda key: self._shared.check(builder.at_most_threads(key))), work

    @property
    def _bounds(self) -> Bounds:
        assert self._approval.later
        return self._approval.later

    def _survey(self) -> tuple[JobBuilder, PublicWork, set[Job]]:
        work, unsettled = as_the_owner_divides_it(self._planner), self._held.unsettled(self._planner)
        temporary_folder = self._cluster.lock.environment("", "any").variables.get("TMPDIR", "/tmp")
        builder = JobBuilder(self._planner, temporary_folder, work.keyless, unsettled, self._approved_before)
        return builder, work, unsettled

    def _specs(
        self, keys: Sequence[str], work: PublicWork, build: Callable[[str], DescribedJob]
    ) -> list[DescribedJob]:
        planner, lock = self._planner, self._cluster.lock
        self.builder.refuse_what_cannot_be_approved(keys, work.problems)
        specs = list(map(build, keys))
        jobs = [spec.job for spec in specs]
        makers = {output.path: job for job in self._drafted.values() for output in job.outputs}
        makers |= {name: self._drafted[key] for name, key in self._layout.makers.items()}
        self._drafted |= {job.key: job for job in jobs}
        found = for_approval(
            self._project, planner.project, lambda: planner.key, self._sealed, lock, jobs, makers
        )
        return [
            specify(planner.project, self._cluster.policy, job, spec.payload, spec.step)
            if job.references
            else spec
            for spec, job in zip(specs, found, strict=True)
        ]

    def _checkpoints_among(self, keys: Collection[str]) -> list[str]:
        return sorted(key for key in self._held.open(self._planner) if key in keys)
