"""Asks Slurm which jobs have ended."""

import re
import subprocess
from collections.abc import Callable
from functools import cache

from snakemake_tee.node.workfolder import Holder


def _output(*command: str) -> str | None:
    try:
        return subprocess.run(command, capture_output=True, text=True, check=True, timeout=60).stdout
    except (OSError, subprocess.SubprocessError):
        return None


def has_left() -> Callable[[Holder], bool]:
    """A test of whether a folder's job has left this cluster's queue. Without an answer, it has not."""

    @cache
    def cluster() -> str | None:
        found = re.search(r"^ClusterName\s*=\s*(\S+)", _output("scontrol", "show", "config") or "", re.M)
        return found[1] if found else None

    @cache
    def queued() -> list[str] | None:
        listed = _output("squeue", "--me", "--all", "--array", "--noheader", "--format=%i")
        return None if listed is None else listed.split()

    def test(holder: Holder) -> bool:
        if not (holder.slurm_job and holder.cluster and holder.cluster == cluster()):
            return False
        jobs = queued()
        return jobs is not None and holder.slurm_job not in jobs

    return test
