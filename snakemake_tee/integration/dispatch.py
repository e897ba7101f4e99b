"""Keeps the plan current while Snakemake runs, and sends each job its way."""

import os
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import snakemake

from snakemake_tee.backends import registry
from snakemake_tee.backends.launcher import Launcher, launcher_for
from snakemake_tee.core import policy
from snakemake_tee.core.errors import TeeError, combined
from snakemake_tee.core.jobs import Job
from snakemake_tee.core.project import Project, secret_path
from snakemake_tee.core.sealed import is_sealed
from snakemake_tee.core.text import count
from snakemake_tee.integration import checkpoints, contract, pipes
from snakemake_tee.integration.describing import describe, describe_all
from snakemake_tee.integration.keyless_jobs import Keyless
from snakemake_tee.integration.references import with_references
from snakemake_tee.integration.sharing import Sharing
from snakemake_tee.integration.start_watch import StartWatch
from snakemake_tee.node import workfolder
from snakemake_tee.node.broker_client import BrokerClient
from snakemake_tee.node.recorder import Recorder
from snakemake_tee.node.remote_client import RemoteClient
from snakemake_tee.node.room import Limits, Room, limits_here
from snakemake_tee.node.run import Run
from snakemake_tee.node.slurm import site_defaults
from snakemake_tee.owner import journal, keystore
from snakemake_tee.owner.broker.local_run import LocalRun
from snakemake_tee.owner.broker.service import Broker
from snakemake_tee.owner.keys import OwnerKey
from snakemake_tee.owner.opening import log_tails
from snakemake_tee.owner.recovering import headless_inputs
from snakemake_tee.planning.discovery import Listing, declared_files, named_files
from snakemake_tee.planning.plan import Plan, make_plan
from snakemake_tee.protocol.messages import BrokerPlace

VERSIONS = {"snakemake": snakemake.__version__}
_KEY_PLACES = {
    "remote": "The owner's broker holds the key.",
    "submit-host": "The secret key is on the submit host, which checks no quote: whoever can read the key "
    "there, or act as you on a node, can read the data.",
    "in-process": "The secret key is on the machine that runs the jobs, so whoever can read it there can "
    "read the data.",
}


class Planner:
    def __init__(self, workflow: Any, settings: Any, for_owner: bool = False) -> None:
        """No job will run on the owner's machine, so nothing is asked of it."""
        self.workflow, self._settings = workflow, settings
        self.project = Project.find()
        # Under Slurm the scratch location is the nodes'.
        if settings.scratch and not settings.slurm:
            self.project = replace(self.project, scratch=workfolder.in_scratch(settings.scratch))
        self.policy, self.model = policy.load(self.project.root), registry.find(settings.backend)
        self.backend = self.model if for_owner else self.launcher
        self.for_owner, self.submits, self.fuses = for_owner, settings.slurm, settings.fuse
        self.needs: Mapping[Any, Collection[Any]] = {}
        self.described: dict[Any, Job] = {}
        self.plan = self._replan()
        self._keyless: Keyless | None = None
        self._sharing: Sharing | None = None
        self._start_watch: StartWatch | None = None
        self._approved_units: Callable[[], list[list[str]]] | None = None

    @cached_property
    def launcher(self) -> Launcher:
        settings, edmm = self._settings, None
        if settings.slurm and self.workflow.dryrun and self.model.hardware:
            # `plan` and `lock` describe the nodes, whatever processor the submit host has.
            edmm = site_defaults.load().edmm or self.policy.demands_edmm
        return launcher_for(settings.backend, self.project, self.policy, settings.staging, edmm)

    @cached_property
    def epc_mb(self) -> int | None:
        """The size that was set, if any. A site's is meant for its SGX nodes."""
        given: int | None = self._settings.epc_mb
        return given or (site_defaults.load().epc_mb if self.model.hardware else None)

    @cached_property
    def limits(self) -> Limits:
        """Of this machine. Slurm has seen to the memory of a job that it runs."""
        given = dict(self.workflow.global_resources.expand_items(constraints={}, evaluate=None))
        return limits_here(self.model, self.epc_mb, None if self._settings.order else given.get("mem_mb"))

    @cached_property
    def key(self) -> OwnerKey:
        return keystore.load(self.project)

    @cached_property
    def key_place(self) -> BrokerPlace:
        choice = self._settings.broker
        if choice == "remote" or (choice == "auto" and not os.path.exists(secret_path(self.project.owner))):
            return "remote"
        return "submit-host" if self._settings.slurm and choice == "auto" else "in-process"

    @property
    def sharing(self) -> Sharing:
        if not self._sharing or self._sharing.plan is not self.plan:
            self._sharing = self._share()
        return self._sharing

    def sharing_for(self, jobs: Iterable[Any]) -> Sharing:
        """With these jobs, which a checkpoint may have added."""
        if any(not job.is_norun and job not in self.described for job in jobs):
            self.replan()
        return self.sharing

    def _share(self) -> Sharing:
        if self._keyless:
            self._keyless.follow(self.plan)
        keyless = filter(self._is_keyless, self.plan.reasons)
        return Sharing(self, [*self.plan.confidential, *keyless], self._approved_units)

    def _is_keyless(self, job: Job) -> bool:
        return self._keyless is not None and job in self._keyless

    def permitted_units(self) -> list[list[Job]]:
        return self.sharing.permitted()

    def replan(self) -> None:
        """After a change to the job graph."""
        self.plan = self._replan()

    def _replan(self) -> Plan:
        dag, rules = self.workflow.dag, [rule.name for rule in self.workflow.rules]
        # An approval holds only the jobs that the cluster's Snakemake can ask for.
        self.needs = dag.dependencies if self.for_owner else checkpoints.whole_graph(dag)
        self.described = describe_all(self.project, self.needs)
        awaited = {one: what for job, one in self.described.items() if (what := checkpoints.awaited_by(job))}
        jobs = list(self.described.values())
        plan = make_plan(self.project, self.policy, self.backend, jobs, rules, awaited)
        inputs = {name for job in plan.reasons if job.pending for name in job.inputs}
        blockers = [*headless_inputs(self.project, inputs), *plan.blockers]
        for group in pipes.groups(job for job, one in self.described.items() if one.pending):
            blockers += pipes.refusals({job: bool(plan.reasons[self.described[job]]) for job in group})
        return replace(plan, blockers=blockers)

    def begin_run(self, say: Callable[[str], None], warn: Callable[[str], None]) -> Run:
        self._raise_blockers()
        if self.key_place != "remote":
            public = (job for job, reason in self.plan.reasons.items() if job.pending and not reason)
            journal.note_public(self.project, (output.path for job in public for output in job.outputs))
            may_spawn = any(rule.is_run or rule.shadow_depth for rule in self.workflow.rules)
            if may_spawn and not (self._settings.slurm or self._settings.order):
                self._watch_start(StartWatch.for_spawned_jobs(self.workflow))
        elif not self._settings.order:
            self._follow_the_owner(say)
        recorder, connect = self._join_run(say), partial(self._connect, say)
        quote_command = self._settings.insecure_quote_command
        run = Run(recorder, self.launcher, connect, quote_command, Room(self.limits, warn), warn)
        # A submit host need not be able to run the jobs.
        if not self._settings.slurm and any(job.pending for job in self.plan.confidential):
            run.make_ready()
            if caveat := self.launcher.caveat():
                say(caveat)
        return run

    def _follow_the_owner(self, say: Callable[[str], None]) -> None:
        self._keyless = Keyless(lambda: RemoteClient(self.project, say).keyless_jobs())
        self._keyless.follow(self.plan)
        self._approved_units = lambda: RemoteClient(self.project, say).approved_units()
        if forced := self._keyless.force_those_never_run(self.workflow, self.described):
            rules = ", ".join(dict.fromkeys(job.rule for job in forced))
            say(f"these public rules run again, attested, since their results have no receipt: {rules}")
            self.plan = self._replan()
            self._raise_blockers()
        self._watch_start(StartWatch.for_the_owner(self.workflow))

    def _watch_start(self, watch: StartWatch) -> None:
        pending = {one: job for one, job in self.described.items() if job.pending}
        protected = [one for one, job in pending.items() if self.plan.reasons[job] or self._is_keyless(job)]
        watch.begin(pending, protected)
        self._start_watch = watch

    def _join_run(self, say: Callable[[str], None]) -> Recorder:
        return Recorder(self.project, VERSIONS)

    def _connect(self, say: Callable[[str], None]) -> BrokerClient:
        if self.key_place == "remote":
            return RemoteClient(self.project, say)
        broker = Broker(self.key, LocalRun(self.project, self.key), serves=self.project)
        return BrokerClient(broker.answer, partial(log_tails, self.key))

    def announcement(self) -> list[str]:
        pending = sum(job.pending for job in self.plan.reasons)
        confidential = sum(job.pending for job in self.plan.confidential)
        where, whose = (" on Slurm", "a node's") if self._settings.slurm else ("", "this machine's")
        notes = [f"{confidential} of {pending} jobs are confidential, under {self.model.name}{where}."]
        if keyless := sum(job.pending and self._is_keyless(job) for job in self.plan.reasons):
            notes.append(f"Public jobs that run attested there, with no key: {keyless}.")
        if units := self.sharing.units:
            members = sum(job in self.sharing.graph.confidential for unit in units for job in unit.jobs)
            notes.append(f"{members} run in {count(len(units), 'unit')}.")
        if undecided := len(self.plan.undecided):
            notes.append(f"{undecided} more may be, once their inputs are known.")
        if not self.model.hardware:
            notes.append(f"No hardware protects them: {whose} root can read their data.")
        return [
            " ".join([*notes, _KEY_PLACES[self.key_place]]),
            *filter(None, [contract.check()]),
            *self.plan.warnings,
            *self.sharing.notices(),
        ]

    def decide(self, job: Any) -> tuple[Job, bool]:
        """A job as it is now, and whether it runs under the backend. Checkpoints add jobs and files."""
        described = describe(self.project, job)
        planned = self.described.get(job)
        if (
            planned is None
            or planned.inputs != described.inputs
            or planned in self.plan.in_doubt
            or (not self.plan.reasons[planned] and self._meets_sealed(described))
        ):
            self.plan = self._replan()
        planned = self.described[job]
        # A job that is due and still undecided, as on a submit host that fetches nothing, runs as public.
        self._raise_blockers(*self.plan.in_doubt.get(planned, ()))
        confidential, described = self.plan.reasons[planned] is not None, self._as_it_reads(job, described)
        if self._keyless:
            self._keyless.follow(self.plan)
            if checkpoints.has_any(self.workflow):
                self._keyless.ask_when_due(planned)
        is_keyless = self._is_keyless(planned)
        if self._start_watch and (confidential or is_keyless):
            self._raise_blockers(*self._start_watch.refusals([job]))
        if is_keyless:
            return replace(described, keyless=True), True
        if confidential and self.key_place != "remote":
            described = with_references(self.project, lambda: self.key, described, self.plan.reasons)
        return described, confidential

    def _as_it_reads(self, job: Any, described: Job) -> Job:
        """Outside a unit, a pipe is a file."""
        return described if described.piped and self.sharing.unit_of(job) else replace(described, piped=())

    def _meets_sealed(self, job: Job) -> bool:
        if job.rule in self.policy.allow_ciphertext:
            return False
        names = (*declared_files(self.project, job), *named_files(self.project, job, Listing(self.project)))
        return any(is_sealed(self.project.path(name)) for name in names)

    def _raise_blockers(self, *more: TeeError) -> None:
        if blockers := [*self.plan.blockers, *more]:
            raise combined("snakemake-tee refuses this run:", blockers)
