"""What Slurm tells a job about itself. Outside a job, these describe the machine."""

import os
import platform


def job_id() -> str | None:
    """As `squeue --array` prints it."""
    if task := os.environ.get("SLURM_ARRAY_TASK_ID"):
        return f"{os.environ.get('SLURM_ARRAY_JOB_ID')}_{task}"
    return os.environ.get("SLURM_JOB_ID")


def cluster() -> str | None:
    return os.environ.get("SLURM_CLUSTER_NAME")


def node() -> str:
    return os.environ.get("SLURMD_NODENAME") or platform.node()


def cpus() -> int:
    """Not every site binds a job to the CPUs that it allocates."""
    bound, allocated = len(os.sched_getaffinity(0)), os.environ.get("SLURM_CPUS_ON_NODE", "")
    return min(bound, int(allocated)) if allocated.isdecimal() else bound
