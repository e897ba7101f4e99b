"""A job's own folder, which holds only ciphertext until the job has succeeded."""

import errno
import json
import os
import platform
import shutil
import stat
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, NamedTuple

from snakemake_tee.core.atomic import try_lock
from snakemake_tee.core.errors import TeeError
from snakemake_tee.node.slurm import allocation

_LOCK, _UNNAMED_LOCK = "lock", "new"


class Holder(NamedTuple):
    """Who made a folder."""

    host: str
    cluster: str | None
    slurm_job: str | None


def in_scratch(scratch: str) -> Path:
    """This user's private folder in a scratch location that others may share."""
    parent = Path(os.path.expandvars(scratch)).expanduser().absolute()
    if not parent.is_dir():
        raise TeeError(
            f"the scratch location {parent} is not a folder on {allocation.node()}",
            "Create it, or name another with --tee-scratch.",
        )
    folder = parent / f"snakemake-tee-{os.getuid()}"
    with suppress(FileExistsError):
        folder.mkdir(mode=0o700)
    status = folder.lstat()
    if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.getuid():
        raise TeeError(
            f"{folder} is not a folder of yours", "Have it removed, or name another with --tee-scratch."
        )
    return folder


@contextmanager
def held(folder: Path) -> Iterator[Path]:
    """A new private folder, which a sweep removes if this process dies."""
    try:
        with _lock_new(folder):
            yield folder
    finally:
        _remove(folder)


def _lock_new(folder: Path) -> IO[str]:
    """The lock gets its name only once it is held. Until then a sweep may take the folder away."""
    holder = json.dumps(Holder(platform.node(), allocation.cluster(), allocation.job_id()))
    while True:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with ExitStack() as until_named:
            try:
                lock = until_named.enter_context(open(folder / _UNNAMED_LOCK, "w"))
                try_lock(lock.fileno())
                lock.write(holder)
                lock.flush()
                os.rename(lock.name, folder / _LOCK)
            except OSError as error:
                if error.errno in (errno.ENOENT, errno.ESTALE):
                    continue
                raise
            until_named.pop_all()
            return lock


def _remove(folder: Path) -> None:
    """The lock goes last, so that a sweep can finish a removal that is cut short."""
    with suppress(OSError):
        for path in set(folder.iterdir()) - {folder / _LOCK}:
            shutil.rmtree(path, ignore_errors=True)
            with suppress(OSError):
                path.unlink()
        if os.listdir(folder) == [_LOCK]:
            (folder / _LOCK).unlink()
        folder.rmdir()


def sweep(
    work: Path, has_ended: Callable[[Holder], bool] = lambda _: False, trust_locks: bool = False
) -> list[Path]:
    """Removes the folders of jobs that were killed, and returns them.

    Many cluster file systems keep a lock to the machine that took it, so a free lock proves death only there.
    """
    removed = []
    for path in sorted(work.glob(f"*/{_LOCK}")):
        with suppress(OSError), open(path, "r+") as lock:
            try:
                holder = Holder(*json.load(lock))
            except (ValueError, TypeError):
                holder = Holder("", None, None)
            lock_tells = trust_locks or holder.host == platform.node()
            if (lock_tells and try_lock(lock.fileno())) or has_ended(holder):
                removed.append(path.parent)
    # After closing the locks, since NFS keeps a folder that holds an open file.
    for folder in removed:
        if not folder.is_symlink():
            _remove(folder)
    for folder in sorted(work.glob("*")):
        with suppress(OSError):
            if not folder.is_symlink():
                (folder / _UNNAMED_LOCK).unlink(missing_ok=True)
                folder.rmdir()
                removed.append(folder)
    return removed
