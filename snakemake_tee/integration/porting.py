"""Gives the porting report what only Snakemake and the owner's key can tell."""

import os
import sys
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout
from typing import Any

from snakemake.settings.types import DeploymentMethod

from snakemake_tee.core import stored
from snakemake_tee.core.errors import TeeError, raised_by
from snakemake_tee.core.jobs import DescribedJob, Job, Payload
from snakemake_tee.core.names import lies_in
from snakemake_tee.core.sealed import is_sealed
from snakemake_tee.core.sizing import Commitment
from snakemake_tee.integration.describing import describe
from snakemake_tee.integration.dispatch import Planner
from snakemake_tee.integration.foresight import (
    THREADS,
    files_opened,
    is_pending,
    open_resources,
)
from snakemake_tee.integration.job_builder import JobBuilder
from snakemake_tee.integration.public_work import foreseen_by_plan
from snakemake_tee.node.room import Limits
from snakemake_tee.owner import keystore
from snakemake_tee.owner.broker.local_run import open_inputs
from snakemake_tee.planning.discovery import declared_files
from snakemake_tee.planning.porting import NotYet, PortingReport, UnitReport

_SIZES = {THREADS: "threads", "mem_mb": "memory"}
_MOST_UNOPENED = 20


@contextmanager
def _users_code() -> Iterator[None]:
    """A function in the Snakefile may need a file that is gone, or not yet made."""
    try:
        yield
    except TeeError:
        raise
    except Exception as error:
        raise NotYet(" ".join(str(error).split()) or type(error).__name__) from error


class _Workflow:
    def __init__(self, planner: Planner) -> None:
        workflow, described = planner.workflow, planner.described
        self._project, self._builder = planner.project, JobBuilder(planner)
        self._originals = {job: original for original, job in described.items()}
        self._methods = workflow.deployment_settings.deployment_method
        self.needs: Mapping[Job, Sequence[Job]] = {
            job: [described[before] for before in planner.needs[original] if before in described]
            for original, job in described.items()
        }
        self.config_keys = sorted(map(str, workflow.config))
        self.environment_variables = sorted(workflow.envvars)

    def variant(self, job: Job) -> Hashable:
        original = self._originals[job]
        script = str(original.rule.script or "")
        conda = original.conda_env_spec if DeploymentMethod.CONDA in self._methods else None
        return conda, job.environment, job.features, "{" in script and (job.key, job.params_text)

    def as_pending(self, job: Job) -> Job:
        with _users_code():
            return job if job.pending else describe(self._project, self._originals[job], as_pending=True)

    def build(self, job: Job) -> DescribedJob:
        if job.container and job.container.is_awaited:
            raise NotYet("no image is there yet, which `--conda-create-envs-only` would pull")
        with _users_code():
            self._check_environment(self._originals[job])
            return self._builder.job(job.key, self.as_pending(job).threads, None, 1)

    def payload(self, job: Job) -> Payload | None:
        original = self._originals[job]
        if job.features or not (original.is_shell or original.is_script or original.is_wrapper):
            return None
        if DeploymentMethod.APPTAINER in self._methods and original.container_img_url:
            return None
        with _users_code():
            self._check_environment(original)
            return self._builder.payload(original)

    def _check_environment(self, job: Any) -> None:
        conda = job.conda_env if DeploymentMethod.CONDA in self._methods else None
        if (
            conda
            and not (conda.is_externally_managed or conda.is_containerized)
            and not os.path.exists(conda.address)
        ):
            raise NotYet("no conda environment is there yet, which `--conda-create-envs-only` would make")

    def lacks(self, job: Job) -> list[str]:
        with _users_code():
            return [_SIZES[name] for name in open_resources(self._originals[job]) if name in _SIZES]


def _reads_on_the_host(planner: Planner) -> Iterator[TeeError]:
    """Of files that are not sealed yet, by one job of each rule."""
    project, releases = planner.project, planner.policy.releases
    pending = (job for job in planner.plan.confidential if job.pending)
    sealed = {out.path for job in pending for out in job.outputs if not releases(job.policy_name(out.path))}
    for rule, job in {job.rule.name: job for job in planner.needs if is_pending(job)}.items():
        for path in files_opened(job, lambda path: lies_in(project.name(path), sealed))[:1]:
            yield TeeError(
                f"rule {rule} has a function that reads {project.name(path)}, which will be sealed",
                "Read it in a rule, or write what is needed to a file that tee.yaml lists under `release`.",
            )


def _unopenable_inputs(planner: Planner) -> Iterator[TeeError]:
    """Such as a file that was moved, cut short or sealed for another project. It asks for no passphrase."""
    project, jobs = planner.project, [job for job in planner.plan.confidential if job.pending]
    if not jobs or planner.key_place == "remote":
        return
    with stored.reading(keystore.locate(project), "secret key") as fields:
        if "secret" not in fields and keystore.PASSPHRASE_FILE not in os.environ:
            return
    remade = {output.path for job in planner.plan.reasons if job.pending for output in job.outputs}
    given = Job(
        "", {}, tuple({name: None for job in jobs for name in job.inputs if name not in job.stored}), ()
    )
    names = [
        n for n in declared_files(project, given) if not lies_in(n, remade) and is_sealed(project.path(n))
    ]

    def asking_for(inputs: Mapping[str, bool]) -> DescribedJob:
        return DescribedJob(given, Payload("", "", {}), inputs, (), frozenset(), "")

    unopened = open_inputs(project, planner.key, asking_for(dict.fromkeys(names, False))).unopened
    for name in unopened[:_MOST_UNOPENED]:
        yield from raised_by(open_inputs, project, planner.key, asking_for({name: True}))


def _check_room(planner: Planner, report: PortingReport) -> None:
    """Of other machines, only the EPC's size can be known."""
    limits = (
        planner.limits if report.runs_here and not planner.submits else Limits(None, planner.epc_mb, True)
    )
    for rule in report.rules:
        if rule.to_run and rule.enclave and rule.enclaves:
            try:
                report.warnings += filter(
                    None, [limits.check(rule.rule, Commitment(rule.enclave, rule.enclaves))]
                )
            except TeeError as error:
                report.blockers.append(error)


def _units(planner: Planner) -> Iterator[UnitReport]:
    sharing = planner.sharing
    for unit in sharing.units:
        saved, each = (
            sum(job in sharing.graph.confidential for job in unit.jobs) - 1,
            sharing.costs.times().start_seconds,
        )
        streams = [name for job in unit.jobs for name in job.piped]
        seconds = None if each is None else round(saved * each, 3)
        yield UnitReport(unit.jobs, unit.cause, saved, seconds, streams, sharing.fused(unit))


def porting_report(planner: Planner) -> PortingReport:
    """What the Snakefile's functions print must not mix with the report."""
    with redirect_stdout(sys.stderr):
        return _report(planner)


def _report(planner: Planner) -> PortingReport:
    result = PortingReport(
        planner.project, planner.policy, planner.launcher, planner.plan, _Workflow(planner)
    )
    _check_room(planner, result)
    result.units += _units(planner)
    result.warnings += planner.sharing.notices()
    result.blockers += _reads_on_the_host(planner)
    try:
        result.blockers += _unopenable_inputs(planner)
    except TeeError as unusable_key:
        result.blockers.append(unusable_key)
    if planner.workflow.execution_settings.lock and planner.workflow.persistence.locked:
        cause = "another run of Snakemake has locked this folder"
        result.blockers.append(TeeError(cause, "Let it end. If it was killed, run `snakemake --unlock`."))
    work = foreseen_by_plan(planner)
    result.attested_rules = list(
        dict.fromkeys(job.rule for job in planner.plan.reasons if job in work.keyless)
    )
    result.warnings += (f"`approve` would refuse: {problem}" for problem in work.problems)
    waiting = {job.rule for one, job in planner.described.items() if one.is_checkpoint and job.pending}
    result.warnings += (
        f"the jobs that the checkpoint {rule} will add are not shown" for rule in sorted(waiting)
    )
    return result
