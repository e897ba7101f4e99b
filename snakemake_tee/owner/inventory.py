"""What the owner has sealed. It lies beside the secret key, where a cluster cannot change it."""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path

from snakemake_tee.core import stored
from snakemake_tee.core.project import secret_path


@dataclass(frozen=True)
class Entry:
    identity: str
    key_id: str
    size: int
    source: str
    file_states: list[int]
    """Status of the source and of the sealed file, to tell without reading them that neither changed."""


def file_states(*paths: Path) -> list[int]:
    statuses = [path.stat() for path in paths]
    return [value for s in statuses for value in (s.st_ino, s.st_size, s.st_mtime_ns, s.st_ctime_ns)]


def _path(owner: bytes) -> Path:
    return secret_path(owner).with_suffix(".inventory")


def read(owner: bytes) -> dict[str, Entry]:
    if not _path(owner).exists():
        return {}
    with stored.reading(_path(owner), "inventory") as fields:
        return {name: Entry(**entry) for name, entry in fields["files"].items()}


@contextmanager
def updating(owner: bytes) -> Iterator[dict[str, Entry | None]]:
    """Collects new and removed entries, and merges them even if the block fails half way."""
    changes: dict[str, Entry | None] = {}
    try:
        yield changes
    finally:
        if changes:
            with _path(owner).with_suffix(".lock").open("w") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                files = {name: asdict(entry) for name, entry in (read(owner) | changes).items() if entry}
                stored.write(_path(owner), "inventory", {"files": files}, 0o600)
