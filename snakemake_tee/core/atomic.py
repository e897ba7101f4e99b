"""Files that appear whole or not at all."""

import fcntl
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from hashlib import sha256
from pathlib import Path
from typing import IO

from snakemake_tee.core.errors import TeeError
from snakemake_tee.core.sealed import PARTIAL_SUFFIX


def partial_name(name: str) -> str:
    """Always the same for a file, so that the next attempt clears what a killed one left."""
    return f".{sha256(os.fsencode(name)).hexdigest()[:16]}{PARTIAL_SUFFIX}"


def partial_path(path: Path) -> Path:
    return path.with_name(partial_name(path.name))


def busy(path: str | Path) -> TeeError:
    return TeeError(f"{path}: another command is writing it", "Wait until that one ends.")


def try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


@contextmanager
def replacing(path: Path, mode: int = 0o666) -> Iterator[IO[bytes]]:
    """An empty file at `partial_path(path)`, which becomes `path` unless the block raises."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = partial_path(path)
    with open(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW, mode), "wb") as file:
        status = os.fstat(file.fileno())
        if not (try_lock(file.fileno()) and partial.exists() and os.path.samestat(status, partial.stat())):
            raise busy(path)
        try:
            if status.st_size:
                file.truncate()
            yield file
            file.flush()
            partial.replace(path)
        except BaseException:
            partial.unlink(missing_ok=True)
            raise


@contextmanager
def replacing_unseen(path: Path) -> Iterator[IO[bytes]]:
    """As `replacing`, for plaintext. Where it can, the file has no name until it is whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        unnamed = os.open(path.parent, os.O_WRONLY | getattr(os, "O_TMPFILE", 0), 0o600)
    except OSError:
        unnamed = None
    if unnamed is None:
        with replacing(path, 0o600) as file:
            yield file
        return
    with open(unnamed, "wb") as file:
        yield file
        file.flush()
        try_lock(unnamed)
        with assembling(path) as partial:
            # Python follows the link only when it is given a folder's descriptor, which goes unused.
            os.link(f"/proc/self/fd/{unnamed}", partial, src_dir_fd=unnamed, follow_symlinks=True)


def remove_abandoned(folder: Path) -> None:
    """The partial files in `folder` that killed commands left."""
    for path in folder.glob(f".*{PARTIAL_SUFFIX}"):
        with (
            suppress(OSError),
            open(os.open(path, os.O_WRONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "wb") as file,
        ):
            if try_lock(file.fileno()):
                path.unlink()


def write_text(path: Path, text: str, mode: int = 0o666) -> None:
    with replacing(path, mode) as file:
        file.write(text.encode())


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


@contextmanager
def assembling(path: Path) -> Iterator[Path]:
    """A free path for a file, link or folder, which becomes `path` unless the block raises."""
    partial = partial_path(path)
    remove(partial)
    try:
        yield partial
        partial.replace(path)
    finally:
        remove(partial)


def remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()
