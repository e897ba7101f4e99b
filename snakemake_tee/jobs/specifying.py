"""Joins a job, its payload, its files and the policy."""

from dataclasses import replace

from snakemake_tee.jobs import discovery, shadow
from snakemake_tee.jobs.spec import Job, JobSpec, Payload
from snakemake_tee.policy import Policy
from snakemake_tee.project import Project, console_name


def specify(project: Project, policy: Policy, job: Job, payload: Payload, step: str) -> JobSpec:
    job = replace(job, by_products=job.by_products | shadow.hidden_files(project, job))
    sealed, public = discovery.inputs_of(project, job)
    released = frozenset(output.path for output in job.outputs if policy.releases(output.path))
    return JobSpec(job, payload, sealed, tuple(public), released, console_name(step))
