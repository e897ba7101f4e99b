"""Hashes and ELF facts of host files, remembered on disk.

There is one JSON file per host folder, replaced atomically. That needs no locks, which network file systems
lack, and a writer that loses a race costs only a second hashing. A wrong entry cannot weaken a job: the LibOS
refuses a file that does not match its hash.
"""

import contextlib
import hashlib
import json
import mmap
import os
import tempfile
import time
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple, Self

from snakemake_tee.core.errors import TeeError
from snakemake_tee.core.project import Project
from snakemake_tee.core.resources import cache_folder
from snakemake_tee.protocol.messages import PublicFile
from snakemake_tee.toolset.elf import MAGIC, Elf, parse_elf

# A file changed this recently could change again without getting a new time stamp.
_SETTLE_NS = 2_000_000_000


def is_settled(changed_ns: int, now_ns: int) -> bool:
    return now_ns - changed_ns > _SETTLE_NS


class Facts(NamedTuple):
    sha256: str
    elf: Elf | None


class FileCache:
    """Use one per thread, in a `with` block, which saves what was learnt."""

    def __init__(self) -> None:
        self._folder = cache_folder("files-v1")
        self._shards: dict[str, dict[str, Any]] = {}
        self._changed: set[str] = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        # Compute nodes often mount the home folder read-only.
        with contextlib.suppress(OSError):
            while self._changed:
                self._save(self._changed.pop())

    def facts(self, path: str) -> Facts:
        """The facts of the file at the absolute `path`, following links."""
        folder, name = os.path.split(path)
        shard = self._shard(folder)
        try:
            status = os.stat(path)
            stamp = [status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns]
            entry = shard.get(name)
            if entry and entry[0] == stamp:
                return Facts(entry[1], Elf(*entry[2]) if entry[2] else None)
            settled = is_settled(status.st_ctime_ns, time.time_ns())
            facts = _examine(path)
        except OSError as error:
            raise TeeError(
                f"Cannot read {path}: {error.strerror}.", "Make the file readable for the job's user."
            ) from error
        if settled:
            shard[name] = [stamp, *facts]
            self._changed.add(folder)
        return facts

    def _shard(self, folder: str) -> dict[str, Any]:
        if folder not in self._shards:
            try:
                self._shards[folder] = dict(_parsed(Path(self._shard_path(folder)).read_bytes()))
            except (OSError, ValueError):
                self._shards[folder] = {}
        return self._shards[folder]

    def _shard_path(self, folder: str) -> str:
        return os.path.join(self._folder, hashlib.sha256(os.fsencode(folder)).hexdigest()[:32] + ".json")

    def _save(self, folder: str) -> None:
        os.makedirs(self._folder, mode=0o700, exist_ok=True)
        with tempfile.NamedTemporaryFile("w", dir=self._folder, delete=False) as file:
            file.write(json.dumps(self._shards[folder]))
        os.replace(file.name, self._shard_path(folder))


@lru_cache(maxsize=32)
def _parsed(shard: bytes) -> Mapping[str, Any]:
    """Every job reads the same few."""
    entries: Mapping[str, Any] = json.loads(shard)
    return entries


def _examine(path: str) -> Facts:
    with open(path, "rb") as file:
        sha256 = hashlib.file_digest(file, "sha256").hexdigest()
        if os.pread(file.fileno(), len(MAGIC), 0) != MAGIC:
            return Facts(sha256, None)
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            return Facts(sha256, parse_elf(data))


def differing(hashes: Mapping[str, str], root: Path) -> Iterator[tuple[str, bool]]:
    """The files that have another hash under `root`, and whether each exists there."""
    with FileCache() as cache:
        for path, sha256 in sorted(hashes.items()):
            copy = os.path.join(root.absolute(), path.lstrip("/"))
            if not os.path.isfile(copy) or cache.facts(copy).sha256 != sha256:
                yield path, os.path.isfile(copy)


def hashes_of(paths: Mapping[str, Path]) -> dict[str, str]:
    with FileCache() as cache:
        return {name: cache.facts(str(path)).sha256 for name, path in paths.items()}


def public_files(project: Project, names: Iterable[str]) -> dict[str, PublicFile]:
    """Without the folders among `names`."""
    paths = {name: path for name in names if not (path := project.path(name).resolve()).is_dir()}
    hashes = hashes_of(paths)
    return {name: PublicFile(sha256=hashes[name], size=path.stat().st_size) for name, path in paths.items()}
