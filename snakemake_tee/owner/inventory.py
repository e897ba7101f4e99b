"""What the owner has sealed. It lies beside the secret key, where a cluster cannot change it."""

import fcntl
import json
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from snakemake_tee.core import atomic, stored
from snakemake_tee.core.project import Project, secret_path
from snakemake_tee.core.sealed import OwnInput, sha256_of

_REBUILD = "Restore it from a copy, or run `snakemake-tee inventory rebuild`. No sealed file is affected."
_HEX32 = re.compile("[0-9a-f]{64}")


@dataclass
class Entry:
    identity: str
    key_id: str
    size: int
    source: str
    """Empty in a rebuilt inventory."""
    file_states: list[int]
    """Status of the source and of the sealed file, to tell without reading them that neither changed."""
    copies: list[str] = field(default_factory=list)
    """The project's folders in which this is the last version that was sealed."""

    @property
    def is_well_formed(self) -> bool:
        return bool(_HEX32.fullmatch(self.identity) and _HEX32.fullmatch(self.key_id) and self.size >= 0)


def file_state(status: os.stat_result) -> list[int]:
    return [status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns]


def _path(owner: bytes) -> Path:
    return secret_path(owner).with_suffix(".inventory")


@dataclass
class _Inventory:
    files: dict[str, Entry] = field(default_factory=dict)
    folders: dict[str, str] = field(default_factory=dict)
    """The source of each folder that `seal` has begun, so that it resumes there."""
    earlier: dict[str, list[Entry]] = field(default_factory=dict)

    def change(self, name: str, new: Entry | None, copy: str) -> None:
        """The versions that other copies of the project hold stay good there."""
        old = [*self.earlier.pop(name, ()), *([self.files.pop(name)] if name in self.files else ())]
        others = []
        for entry in old:
            elsewhere = [other for other in entry.copies if other != copy]
            if new and new.identity == entry.identity:
                new = replace(new, copies=[*new.copies, *elsewhere])
            else:
                others.append(replace(entry, source="", file_states=[], copies=elsewhere))
        if new:
            self.files[name] = new
        if others:
            self.earlier[name] = others


def _load(owner: bytes) -> _Inventory:
    if not _path(owner).exists():
        return _Inventory()
    with stored.reading(_path(owner), "inventory", _REBUILD) as fields:
        files = {name: Entry(**entry) for name, entry in fields["files"].items()}
        if not all(entry.is_well_formed for entry in files.values()):
            raise ValueError("an entry is damaged")
        earlier = {name: [Entry(**one) for one in old] for name, old in fields.get("earlier", {}).items()}
        return _Inventory(files, dict(fields.get("folders", {})), earlier)


def _save(owner: bytes, inventory: _Inventory) -> None:
    text = json.dumps(stored.document("inventory", vars(inventory)), default=vars)
    atomic.write_text(_path(owner), text + "\n", 0o600)


@contextmanager
def _locked(owner: bytes) -> Iterator[None]:
    with _path(owner).with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def read(owner: bytes) -> dict[str, Entry]:
    return _load(owner).files


def versions(project: Project) -> dict[str, OwnInput]:
    """By identity. The last version of a file is current, and so is the last that was sealed in this copy.

    `mv` keeps the key id, and a file that it moved only in other copies is still current under its old name.
    """
    inventory, copy = _load(project.owner), str(project.root)
    moved_elsewhere = {entry.key_id for entry in inventory.files.values() if copy not in entry.copies}
    earlier = {
        entry.identity: OwnInput(
            name,
            entry.size,
            copy in entry.copies or (entry.key_id in moved_elsewhere and name not in inventory.files),
        )
        for name, entries in inventory.earlier.items()
        for entry in entries
    }
    return earlier | {entry.identity: OwnInput(name, entry.size) for name, entry in inventory.files.items()}


def folders(owner: bytes) -> dict[str, str]:
    return _load(owner).folders


def add_folder(owner: bytes, name: str, source: str) -> None:
    with _locked(owner):
        inventory = _load(owner)
        inventory.folders[name] = source
        _save(owner, inventory)


@contextmanager
def updating(project: Project) -> Iterator[dict[str, Entry | None]]:
    """Collects new and removed entries, and merges them even if the block fails half way."""
    owner, changes = project.owner, dict[str, Entry | None]()
    try:
        yield changes
    finally:
        if changes:
            with _locked(owner):
                inventory = _load(owner)
                for name, entry in changes.items():
                    inventory.change(name, entry, str(project.root))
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
