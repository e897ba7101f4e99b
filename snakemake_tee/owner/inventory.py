"""What the owner has sealed. It lies beside the secret key, where a cluster cannot change it."""

import fcntl
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from snakemake_tee.core import stored
from snakemake_tee.core.project import secret_path
from snakemake_tee.core.sealed import sha256_of

_REBUILD = "Restore it from a copy, or run `snakemake-tee inventory rebuild`. No sealed file is affected."
_HEX32 = re.compile("[0-9a-f]{64}")


@dataclass(frozen=True)
class Entry:
    identity: str
    key_id: str
    size: int
    source: str
    """Empty in a rebuilt inventory."""
    file_states: list[int]
    """Status of the source and of the sealed file, to tell without reading them that neither changed."""

    @property
    def is_well_formed(self) -> bool:
        return bool(_HEX32.fullmatch(self.identity) and _HEX32.fullmatch(self.key_id) and self.size >= 0)


def file_states(*paths: Path) -> list[int]:
    statuses = [path.stat() for path in paths]
    return [value for s in statuses for value in (s.st_ino, s.st_size, s.st_mtime_ns, s.st_ctime_ns)]


def _path(owner: bytes) -> Path:
    return secret_path(owner).with_suffix(".inventory")


@dataclass
class _Inventory:
    files: dict[str, Entry] = field(default_factory=dict)
    folders: dict[str, str] = field(default_factory=dict)
    """The source of each folder that `seal` has begun, so that it resumes there."""


def _load(owner: bytes) -> _Inventory:
    if not _path(owner).exists():
        return _Inventory()
    with stored.reading(_path(owner), "inventory", _REBUILD) as fields:
        files = {name: Entry(**entry) for name, entry in fields["files"].items()}
        if not all(entry.is_well_formed for entry in files.values()):
            raise ValueError("an entry is damaged")
        return _Inventory(files, dict(fields.get("folders", {})))


def _save(owner: bytes, inventory: _Inventory) -> None:
    files = {name: vars(entry) for name, entry in inventory.files.items()}
    stored.write(_path(owner), "inventory", {"files": files, "folders": inventory.folders}, 0o600)


@contextmanager
def _locked(owner: bytes) -> Iterator[None]:
    with _path(owner).with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def read(owner: bytes) -> dict[str, Entry]:
    return _load(owner).files


def folders(owner: bytes) -> dict[str, str]:
    return _load(owner).folders


def add_folder(owner: bytes, name: str, source: str) -> None:
    with _locked(owner):
        inventory = _load(owner)
        inventory.folders[name] = source
        _save(owner, inventory)


@contextmanager
def updating(owner: bytes) -> Iterator[dict[str, Entry | None]]:
    """Collects new and removed entries, and merges them even if the block fails half way."""
    changes: dict[str, Entry | None] = {}
    try:
        yield changes
    finally:
        if changes:
            with _locked(owner):
                inventory = _load(owner)
                inventory.files = {name: one for name, one in (inventory.files | changes).items() if one}
                _save(owner, inventory)


def start_again(owner: bytes, files: dict[str, Entry]) -> Path | None:
    """Returns where the old inventory is kept, if there was one."""
    path, old = _path(owner), None
    with _locked(owner):
        if path.exists():
            old = path.with_suffix(f".inventory-{sha256_of(path)[:8]}")
            shutil.copy2(path, old)
        _save(owner, _Inventory(files))
    return old
