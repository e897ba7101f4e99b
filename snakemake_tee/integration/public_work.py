"""Public work that confidential jobs read: what the owner does about it, and what a lock must hold for it."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from snakemake_tee.core.errors import TeeError, explanation
from snakemake_tee.core.jobs import DescribedJob, Job
from snakemake_tee.core.public_work import PublicWork
from snakemake_tee.integration import start_handler
from snakemake_tee.integration.describing import ensure_of, script_name, source_of
from snakemake_tee.integration.dispatch import Planner
from snakemake_tee.integration.foresight import attempt, tentatively
from snakemake_tee.integration.job_builder import JobBuilder
from snakemake_tee.owner import cluster_made
from snakemake_tee.owner.remote import registry
from snakemake_tee.planning import downloads
from snakemake_tee.planning.public_work import divide, feeding
from snakemake_tee.protocol import lock


def as_the_owner_divides_it(planner: Planner) -> PublicWork:
    is_clusters = cluster_made.recogniser(planner.project.owner, planner.policy)
    work = _divided(planner, lambda name: planner.project.path(name).exists() and not is_clusters(name))
    built = (
        one for one, job in planner.described.items() if planner.plan.reasons[job] or job in work.keyless
    )
    work.problems += start_handler.foreseen_refusals(planner.workflow, built)
    return work


def foreseen_by_plan(planner: Planner) -> PublicWork:
    """Nothing, unless this is a cluster without the key or the copy of an owner who uses one."""
    project = planner.project
    if planner.key_place == "remote":
        return replace(_divided(planner, lambda _: False), problems=[])
    has_cluster = project.path(lock.FILE_NAME).exists() or registry.read(project).remotes
    return as_the_owner_divides_it(planner) if has_cluster else PublicWork()


def _divided(planner: Planner, is_owners: Callable[[str], bool]) -> PublicWork:
    project, originals = planner.project, {job: original for original, job in planner.described.items()}

    def ensured(job: Job) -> dict[str, str]:
        asked = {project.name(file): ensure_of(originals[job], file) for file in originals[job].output}
        checksums = {name: one.checksum for name, one in asked.items() if one and one.checksum}
        return {name: value for name, (algorithm, value) in checksums.items() if algorithm == "sha256"}

    return divide(
        planner.plan,
        planner.policy,
        is_owners,
        ensured,
        lambda job: is_download(originals[job], job),
        planner.model.runs_units,
    )


def for_the_lock(
    planner: Planner, warn: Callable[[Job, TeeError], None], unsettled: Collection[Job]
) -> Iterator[DescribedJob]:
    """Every job that the owner might have attested. A cluster cannot know which results the owner has."""
    wanted = set(feeding(planner.plan)).difference(unsettled)
    jobs = [job for one, job in planner.described.items() if job in wanted and not is_download(one, job)]
    builder = JobBuilder(planner, keyless=jobs)
    for job in jobs:
        try:
            # A feature that the backend refuses might run for real if its command were built.
            for refusal in builder.refusals([job.key]):
                raise refusal
            if spec := attempt(partial(builder.at_most_threads, job.key)):
                yield spec
        except (TeeError, OSError) as error:
            warn(job, explanation(error))


def is_download(original: Any, job: Job) -> bool:
    """Its params are evaluated again, since those of a finished job are not described."""
    with tentatively(original, always=True):
        source = attempt(lambda: original.shellcmd if original.is_shell else None)
        source = source or attempt(lambda: source_of(original)[0]) or ""
        params = attempt(lambda: tuple(map(str, original.params))) or ()
        is_shell = original.is_shell or (attempt(lambda: script_name(original)) or "").endswith(".sh")
    return downloads.is_download(replace(job, params=params), source, is_shell)
