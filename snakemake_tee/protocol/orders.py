"""An order: all that the submit host has decided about one Slurm job, whose node sees no other job."""

import os
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict

from snakemake_tee.core import stored
from snakemake_tee.core.errors import TeeError
from snakemake_tee.core.jobs import Job
from snakemake_tee.core.project import Project
from snakemake_tee.core.sealed import read_stamp
from snakemake_tee.planning import discovery

LATE_FILE_PAUSE_SECONDS = 0.25


class Order(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    run: str
    submitted: float
    command: list[str]
    broker: Literal["submit-host", "in-process", "remote"]
    confidential: dict[str, bool]
    """For the key of each job that may run."""
    files: dict[str, str | None]
    """The inputs that the submit host saw, declared or not, and the identity of each sealed one."""

    def save(self, path: Path) -> None:
        stored.write(path, "order", self.model_dump())

    @classmethod
    def read(cls, path: Path) -> Self:
        with stored.reading(path, "order") as fields:
            return cls.model_validate(fields)


def identity(path: Path) -> str | None:
    with suppress(OSError, TeeError):
        return read_stamp(path, path).identity
    return None


def files_seen(project: Project, job: Job) -> dict[str, str | None]:
    sealed, public = discovery.inputs_of(project, job)
    return dict.fromkeys(public) | {name: identity(project.path(name)) for name in sealed}


def await_files(project: Project, files: Mapping[str, str | None], seconds: float) -> list[str]:
    """Waits until this machine sees these versions too. Returns the files that never came."""

    def is_late(name: str) -> bool:
        path = project.path(name)
        return identity(path) != files[name] if files[name] else not path.exists()

    deadline, late = time.monotonic() + seconds, list(files)
    while (late := list(filter(is_late, late))) and time.monotonic() < deadline:
        time.sleep(LATE_FILE_PAUSE_SECONDS)
        # Reading a folder makes NFS forget that a name was missing.
        for folder in {project.path(name).parent for name in late}:
            with suppress(OSError):
                os.listdir(folder)
    return late
