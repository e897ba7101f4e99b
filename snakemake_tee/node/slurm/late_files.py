"""A shared file system may show a node an older state than the submit host saw."""

import os
import time
from collections.abc import Mapping
from contextlib import suppress

from snakemake_tee.core.jobs import Job
from snakemake_tee.core.project import Project
from snakemake_tee.core.sealed import identity_of
from snakemake_tee.planning import discovery

LATE_FILE_PAUSE_SECONDS = 0.25


def files_seen(project: Project, job: Job) -> dict[str, str | None]:
    sealed, public = discovery.inputs_of(project, job)
    return dict.fromkeys(public) | {name: identity_of(project.path(name)) for name in sealed}


def await_files(project: Project, files: Mapping[str, str | None], seconds: float) -> list[str]:
    """Waits until this machine sees these versions too. Returns the files that never came."""

    def is_late(name: str) -> bool:
        path = project.path(name)
        return identity_of(path) != files[name] if files[name] else not path.exists()

    deadline, late = time.monotonic() + seconds, list(files)
    while (late := list(filter(is_late, late))) and time.monotonic() < deadline:
        time.sleep(LATE_FILE_PAUSE_SECONDS)
        # Reading a folder makes NFS forget that a name was missing.
        for folder in {project.path(name).parent for name in late}:
            with suppress(OSError):
                os.listdir(folder)
    return late
