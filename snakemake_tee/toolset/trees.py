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
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import Literal, NamedTuple, get_args

from snakemake_tee.core import native
from snakemake_tee.core.resources import cache_folder
from snakemake_tee.core.tools import Tree
from snakemake_tee.toolset.changes import Watch
from snakemake_tee.toolset.listings import Listing, is_intact

FRESH_SECONDS = 60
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


Exposure = Literal["read-only", "watched", "unwatched"]
"""Whether the user can write to any of a scope's folders, and if so, whether we would hear of it."""


class Look(NamedTuple):
    tree: Tree | None = None
    """None if the folder is past the scope's limits."""
    links_that_leave: tuple[tuple[str, str], ...] = ()
    """Each with its target as written, made absolute."""
    exposure: Exposure = "unwatched"


class _Recent(NamedTuple):
    look: Look
    began: float
    ended: float

    @property
    def is_fresh(self) -> bool:
        return self.began > _doubted[self.look.exposure] and time.monotonic() - self.ended <= FRESH_SECONDS


_recent: dict[tuple[Path, Scope, int], _Recent] = {}
_surveying, _doubting = threading.Lock(), threading.Lock()
# Times, so that a job can end without waiting for another's survey, which may take minutes.
_doubted: dict[Exposure, float] = dict.fromkeys(get_args(Exposure), 0.0)
_watch: Watch | None = None


def watch_for_changes() -> None:
    """From now on a look outlasts `forget_writable` if nothing has changed. Each look costs a little more."""
    global _watch
    _watch = _watch or Watch.open()


def forget_writable() -> None:
    """Call this when something has run that may have changed the user's tools."""
    with _doubting:
        if _watch and _watch.has_heard_of_a_change():
            _doubted["watched"] = time.monotonic()
        _doubted["unwatched"] = time.monotonic()


def forget() -> None:
    with _doubting:
        _doubted.update(dict.fromkeys(_doubted, time.monotonic()))


@dataclass(frozen=True)
class Store:
    folder: Path
    is_beside_jobs: bool = False
    """Its looks leave cores to the jobs."""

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
        # Nodes that share the cache each have their own /usr, and a folder can take another's place.
        inode = os.stat(os.path.join(scope.root, *scope.only[:1])).st_ino
        with _surveying:
            recent, began = _recent.get(key := (self.folder, scope, inode)), time.monotonic()
            if not (recent and recent.is_fresh):
                recent = _recent[key] = _Recent(self._look(scope, inode), began, time.monotonic())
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

    def _look(self, scope: Scope, inode: int) -> Look:
        # What can be read depends on who asks.
        key = json.dumps([asdict(scope), os.getuid(), os.getgid(), os.getgroups(), inode])
        memory = self.folder / f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.memory"
        too_large = memory.with_suffix(".large")
        _remove_unused(self.folder)
        with suppress(FileNotFoundError):
            if time.time() - too_large.stat().st_mtime < _TOO_LARGE_SECONDS:
                return Look()
        question = [asdict(scope), self.folder, memory, _watch and asdict(_watch), self.is_beside_jobs]
        ask = partial(native.ask, "survey", question, None, (_watch.descriptor,) if _watch else ())
        if (answer := ask()) and not self.has(answer[0]):
            (self.folder / answer[0]).unlink(missing_ok=True)
            answer = ask()
        if not answer:
            too_large.touch()
            return Look()
        digest, links, exposure = answer
        with suppress(FileNotFoundError):
            os.utime(memory)
        return Look(Tree(scope.root, scope.root, digest), tuple(map(tuple, links)), exposure)


@cache
def _remove_unused(folder: Path) -> None:
    for file in folder.iterdir():
        with suppress(OSError):
            if time.time() - file.stat().st_mtime > _UNUSED_SECONDS:
                file.unlink()


@lru_cache(maxsize=256)
def _read(path: Path) -> Listing:
    return Listing(path.name, path.read_bytes())
