"""A job's own folder, which holds only ciphertext until the job has succeeded."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from snakemake_tee.atomic import try_lock
from snakemake_tee.project import Project

_LOCK = "lock"


@contextmanager
def work_folder(project: Project, step: str) -> Iterator[Path]:
    folder = project.work / step
    folder.mkdir(mode=0o700, parents=True)
    try:
        # The lock gets its name only once it is held, so a sweep never takes a new folder for a dead one.
        with open(folder / "new", "w") as lock:
            try_lock(lock.fileno())
            os.rename(lock.name, folder / _LOCK)
            yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def sweep(project: Project) -> None:
    """Remove the folders of jobs that were killed. The kernel released their locks."""
    for path in project.work.glob(f"*/{_LOCK}"):
        with suppress(OSError), open(path, "r+") as lock:
            if try_lock(lock.fileno()):
                shutil.rmtree(path.parent, ignore_errors=True)
