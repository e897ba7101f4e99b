"""What Snakemake would start for each confidential job, found without starting it or touching its files."""

from dataclasses import replace
from types import SimpleNamespace

from snakemake.common import mb_to_mib
from snakemake.executors import local
from snakemake.iocontainers import ResourceList

from snakemake_tee.core.errors import TeeError, combined
from snakemake_tee.core.jobs import DescribedJob, Payload
from snakemake_tee.integration.confidential import run_intercepted
from snakemake_tee.integration.describing import describe
from snakemake_tee.integration.dispatch import Planner
from snakemake_tee.integration.inline import code_of
from snakemake_tee.integration.overlay import Overlay
from snakemake_tee.planning.specifying import specify
from snakemake_tee.protocol.digests import values_text

_SECRET_CHECKPOINT = "is confidential", "List its results in the config, and make it an ordinary rule."
_PENDING_CHECKPOINT = "has not run here", "Run it in this copy first, and copy its outputs to the cluster."
# Snakemake sets these for each job, and the numbers of threads.
_PER_JOB = ("PYTHONDONTWRITEBYTECODE", "TMPDIR", "TMP", "TEMPDIR", "TEMP")


async def _prepare_nothing() -> None:
    pass


class JobBuilder:
    def __init__(self, planner: Planner, temporary_folder: str | None = None) -> None:
        """Given the cluster's temporary folder, this is the owner's machine, which activates nothing."""
        self._planner, self._temporary_folder = planner, temporary_folder
        reasons = planner.plan.reasons
        self._jobs = {j.key: job for job, j in planner.described.items() if reasons[j]}
        self.public_results = [
            out.path for job, reason in reasons.items() if not reason for out in job.outputs if not out.log
        ]

    def refuse_what_cannot_be_approved(self) -> None:
        planner = self._planner
        problems = [*planner.plan.blockers]
        for job, described in planner.described.items():
            state, remedy = _SECRET_CHECKPOINT if planner.plan.reasons[described] else _PENDING_CHECKPOINT
            if job.is_checkpoint and (planner.plan.reasons[described] or described.pending):
                cause = f"checkpoint {described.rule} {state}, so the jobs after it are unknown"
                problems.append(TeeError(cause, remedy))
        confidential = [describe(planner.project, job, as_pending=True) for job in self._jobs.values()]
        problems += planner.backend.refusals(confidential)
        if problems:
            raise combined("this plan cannot be approved:", problems)

    def all_jobs(self) -> list[DescribedJob]:
        """Each with the threads and memory that the workflow gives it."""
        return [self.job(key, job.threads, None, 1) for key, job in self._jobs.items()]

    def job(self, key: str, threads: int, mem_mb: int | None, attempt: int) -> DescribedJob:
        job, workflow = self._jobs[key], self._planner.workflow
        job.attempt = attempt
        resources = dict(job.resources.items()) | {"_cores": threads}
        if mem_mb is not None and mem_mb != resources.get("mem_mb"):
            resources |= {"mem_mb": mem_mb, "mem_mib": mb_to_mib(mem_mb)}
        if self._temporary_folder:
            resources["tmpdir"] = self._temporary_folder
        job._resources, job._params = ResourceList(fromdict=resources), None

        untouched = Overlay(job, prepare=_prepare_nothing, benchmark=None)
        if self._temporary_folder:
            untouched = Overlay(untouched, conda_env=None, env_modules=None)
        executor = SimpleNamespace(workflow=workflow, dag=workflow.dag)
        arguments = local.Executor.job_args_and_prepare(executor, untouched)
        payloads = []

        def capture(payload: Payload) -> object:
            payloads.append(payload)
            return SimpleNamespace(pid=0, wait=lambda: 0, kill=lambda: None, terminate=lambda: None)

        run_intercepted(job, arguments, capture)
        [payload] = payloads
        if self._temporary_folder:
            # Nothing of the owner's own environment goes to the cluster, but what `envvars:` names.
            names = {
                *workflow.envvars,
                *(name for name in payload.environment if name.endswith("_THREADS") or name in _PER_JOB),
            }
            payload = replace(
                payload, environment={name: payload.environment[name] for name in sorted(names)}
            )
        project = self._planner.project
        if job.is_run or (payload.scripts and "config" in payload.source):
            values = code_of(job.rule).data if job.is_run else job.rule.run_func.__globals__["config"]
            payload = replace(payload, config=values_text(project, values))
        return specify(
            project, self._planner.policy, describe(project, job, as_pending=True), payload, step=""
        )
