"""Joins a job, its payload, its files and the policy."""

from dataclasses import replace

from snakemake_tee.errors import TeeError
from snakemake_tee.jobs import discovery, shadow
from snakemake_tee.jobs.spec import Job, JobSpec, Payload
from snakemake_tee.policy import FILE_NAME, Policy
from snakemake_tee.project import Project, console_name


def specify(project: Project, policy: Policy, job: Job, payload: Payload, step: str) -> JobSpec:
    shadowed = frozenset(shadow.hidden_files(project, job, payload) - job.by_products)
    job = replace(job, by_products=job.by_products | shadowed, shadowed=shadowed)
    sealed, public = discovery.inputs_of(project, job)
    for name in job.stored.keys() & public:
        if policy.expects_sealed(job.stored[name]) and project.path(name).is_file():
            raise TeeError(
                f"{job.stored[name]} is not sealed in its storage, but {FILE_NAME} says that it is",
                "Seal it and upload it again, or list it under `allow_plain`.",
            )
    released = frozenset(out.path for out in job.outputs if policy.releases(job.policy_name(out.path)))
    return JobSpec(job, payload, sealed, tuple(public), released, console_name(step))
