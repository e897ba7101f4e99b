"""Measures whole folders of this machine, and keeps their listings."""

import hashlib
import json
import os
import tempfile
import threading
import time
import zlib
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import cache, lru_cache
from pathlib import Path
from typing import NamedTuple

from snakemake_tee.core import native
from snakemake_tee.core.resources import cache_folder
from snakemake_tee.core.tools import Tree
from snakemake_tee.toolset.listings import Listing, is_intact

_FRESH_SECONDS = 60
_TOO_LARGE_SECONDS = 600
_UNUSED_SECONDS = 30 * 24 * 3600


@dataclass(frozen=True)
class Scope:
    """Which part of a folder is wanted. Its paths are real ones."""

    root: str
    only: tuple[str, ...] = ()
    """The root's entries that are taken. If there is none, all are."""
    skip: tuple[str, ...] = ()
    is_public: bool = False
    """Leaves out what some user cannot read."""
    limits: tuple[int, int] | None = None
    """The most files, and the most bytes, that are worth hashing."""


class Look(NamedTuple):
    tree: Tree | None = None
    """None if the folder is past the scope's limits."""
    links_that_leave: tuple[tuple[str, str], ...] = ()
    """Each with its target as written, made absolute."""


class _Recent(NamedTuple):
    look: Look
    began: float
    ended: float

    def is_fresh(self, scope: Scope) -> bool:
        is_doubted = self.began <= _doubted["writable"] and os.access(scope.root, os.W_OK)
        return (
            not is_doubted
            and self.began > _doubted["all"]
            and time.monotonic() - self.ended <= _FRESH_SECONDS
        )


_recent: dict[tuple[Path, Scope], _Recent] = {}
_surveying = threading.Lock()
# Times, so that a job can end without waiting for another's survey, which may take minutes.
_doubted = {"writable": 0.0, "all": 0.0}


def forget_writable() -> None:
    """Call this when something has run that may have changed the user's tools."""
    _doubted["writable"] = time.monotonic()


def forget() -> None:
    _doubted["all"] = time.monotonic()


@dataclass(frozen=True)
class Store:
    folder: Path

    @classmethod
    def of(cls, project: Path) -> "Store":
        """The user's cache, or the project's, since compute nodes often mount the home folder read-only."""
        folder = cache_folder("listings-v1")
        with suppress(OSError):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not os.access(folder, os.W_OK):
            folder = project / ".tee" / "cache" / f"{folder.name}-{os.getuid()}"
            folder.mkdir(parents=True, exist_ok=True)
        return cls(folder)

    def survey(self, scope: Scope) -> Tree | None:
        return self.look(scope).tree

    def look(self, scope: Scope) -> Look:
        """Jobs that start close together share one."""
        with _surveying:
            recent, began = _recent.get((self.folder, scope)), time.monotonic()
            if not (recent and recent.is_fresh(scope)):
                recent = _recent[self.folder, scope] = _Recent(self._look(scope), began, time.monotonic())
            return recent.look

    def listing(self, digest: str) -> Listing:
        return _read(self.folder / digest)

    def has(self, digest: str) -> bool:
        """Not if it is damaged. It is then kept for another while."""
        path = self.folder / digest
        try:
            data = path.read_bytes()
            os.utime(path)
        except FileNotFoundError:
            return False
        # This only spares checking the same bytes again. A job checks each part that it uses.
        checked = path.with_suffix(f".{zlib.crc32(data):08x}")
        if not (checked.exists() or is_intact(digest, data)):
            _read.cache_clear()
            return False
        checked.touch()
        return True

    def add(self, listing: Listing) -> None:
        with tempfile.NamedTemporaryFile(dir=self.folder, delete=False) as file:
            file.write(listing.data)
        os.replace(file.name, self.folder / listing.digest)

    def _look(self, scope: Scope) -> Look:
        # What can be read depends on who asks. Nodes that share the cache each have their own /usr.
        local = os.stat(os.path.join(scope.root, *scope.only[:1])).st_ino
        key = json.dumps([asdict(scope), os.getuid(), os.getgid(), os.getgroups(), local])
        memory = self.folder / f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.memory"
        too_large = memory.with_suffix(".large")
        _remove_unused(self.folder)
        with suppress(FileNotFoundError):
            if time.time() - too_large.stat().st_mtime < _TOO_LARGE_SECONDS:
                return Look()
        question = [asdict(scope), self.folder, memory]
        if (answer := native.ask("survey", question)) and not self.has(answer[0]):
            (self.folder / answer[0]).unlink(missing_ok=True)
            answer = native.ask("survey", question)
        if not answer:
            too_large.touch()
            return Look()
        digest, links = answer
        with suppress(FileNotFoundError):
            os.utime(memory)
        return Look(Tree(scope.root, scope.root, digest), tuple(map(tuple, links)))


@cache
def _remove_unused(folder: Path) -> None:
    for file in folder.iterdir():
        with suppress(OSError):
            if time.time() - file.stat().st_mtime > _UNUSED_SECONDS:
                file.unlink()


@lru_cache(maxsize=256)
def _read(path: Path) -> Listing:
    return Listing(path.name, path.read_bytes())
