"""Gives the porting report what only Snakemake knows."""

from collections.abc import Iterator
from contextlib import contextmanager

from snakemake_tee.core.errors import TeeError
from snakemake_tee.core.jobs import DescribedJob, Job
from snakemake_tee.integration.describing import describe
from snakemake_tee.integration.dispatch import Planner
from snakemake_tee.integration.foresight import THREADS, open_resources
from snakemake_tee.integration.job_builder import JobBuilder
from snakemake_tee.planning.porting import PortingReport, Workflow

_SIZES = {THREADS: "threads", "mem_mb": "memory"}


@contextmanager
def _users_code() -> Iterator[None]:
    """A function in the Snakefile may need a file that is gone, or not yet made."""
    try:
        yield
    except TeeError:
        raise
    except Exception as error:
        raise TeeError(" ".join(str(error).split()) or type(error).__name__, "Plan again later.") from error


def porting_report(planner: Planner) -> PortingReport:
    workflow, described = planner.workflow, planner.described
    originals, builder = {job: original for original, job in described.items()}, JobBuilder(planner)

    def as_pending(job: Job) -> Job:
        with _users_code():
            return job if job.pending else describe(planner.project, originals[job], as_pending=True)

    def build(job: Job) -> DescribedJob:
        with _users_code():
            return builder.job(job.key, as_pending(job).threads, None, 1)

    def lacks(job: Job) -> list[str]:
        with _users_code():
            return [_SIZES[name] for name in open_resources(originals[job]) if name in _SIZES]

    needs = {
        job: [described[before] for before in planner.needs[original] if before in described]
        for original, job in described.items()
    }
    known = Workflow(
        needs, sorted(map(str, workflow.config)), sorted(workflow.envvars), as_pending, build, lacks
    )
    result = PortingReport(planner.project, planner.policy, planner.launcher, planner.plan, known)
    waiting = {job.rule for original, job in described.items() if original.is_checkpoint and job.pending}
    result.warnings += (
        f"the jobs that the checkpoint {rule} will add are not shown" for rule in sorted(waiting)
    )
    return result
