"""What the owner has sealed. It lies beside the secret key, where a cluster cannot change it."""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path

from snakemake_tee import stored
from snakemake_tee.owner import keystore
from snakemake_tee.project import Project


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


def _path(project: Project) -> Path:
    return keystore.secret_path(project.owner).with_suffix(".inventory")


def read(project: Project) -> dict[str, Entry]:
    if not _path(project).exists():
        return {}
    with stored.reading(_path(project), "inventory") as fields:
        return {name: Entry(**entry) for name, entry in fields["files"].items()}


@contextmanager
def updating(project: Project) -> Iterator[dict[str, Entry | None]]:
    """Collects new and removed entries, and merges them even if the block fails half way."""
    changes: dict[str, Entry | None] = {}
    try:
        yield changes
    finally:
        if changes:
            with _path(project).with_suffix(".lock").open("w") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                files = {name: asdict(entry) for name, entry in (read(project) | changes).items() if entry}
                stored.write(_path(project), "inventory", {"files": files}, 0o600)
