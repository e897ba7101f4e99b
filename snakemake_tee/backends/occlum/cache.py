"""Built images, kept for each tool set, and a job's own instance of one.

An entry holds the packed files in `mount/`, and for each enclave size a folder with the rest of a build.
"""

import fcntl
import json
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path

from snakemake_tee.backends.libos.files import private_copy
from snakemake_tee.backends.occlum import building
from snakemake_tee.backends.occlum.building import occlum_json
from snakemake_tee.backends.occlum.installation import Installation
from snakemake_tee.backends.occlum.layout import Image
from snakemake_tee.core import atomic
from snakemake_tee.core.errors import TeeError
from snakemake_tee.core.resources import cache_folder
from snakemake_tee.core.sizing import Sizing
from snakemake_tee.toolset.cache import hashes_of

CACHE, UNUSED_DAYS = "occlum-v1", 30
_SETTINGS = ".Occlum_sys.json.protected"
_LIBRARIES = ("libocclum-libos.signed.so", "libocclum-pal.so.0")
_LOCK = "lock"


@dataclass(frozen=True)
class Enclave:
    """A signed enclave in the cache. Its image lies beside it."""

    folder: Path

    @property
    def mrenclave(self) -> bytes:
        return bytes.fromhex((self.folder / "mrenclave").read_text())

    def instantiate(self, instance: Path) -> None:
        """Occlum opens an image's files for writing and locks them, so jobs share only its libraries."""
        for source in (self.folder.parent / "mount", self.folder / "initfs"):
            shutil.copytree(source, instance / "build" / source.name, copy_function=private_copy)
            (instance / "run" / source.name / "__ROOT").mkdir(parents=True)
        shutil.copyfile(self.folder / _SETTINGS, instance / "build" / _SETTINGS)
        (instance / "build" / "lib").symlink_to(self.folder / "lib")


def enclave_for(occlum: Installation, image: Image, sizing: Sizing, tool_root: Path | None = None) -> Enclave:
    """Builds what the cache lacks. Jobs that need the same image wait for the first."""
    settings = occlum_json(sizing)
    parts = {"libos": occlum.library("libos"), "pal": occlum.library("pal"), "init": occlum.program("init")}
    release = list(hashes_of(parts).values())
    entry = cache_folder(CACHE).absolute() / _key(image.digest, release)
    enclave = Enclave(entry / _key(settings))
    with _locked(entry):
        if enclave.folder.exists():
            return enclave
        _evict_unused(entry.parent)
        with building.new_instance(occlum, settings) as instance:
            build, is_packed = instance / "build", (entry / "mount").exists()
            if is_packed:
                shutil.copytree(entry / "mount", build / "mount", copy_function=private_copy)
            else:
                building.fill(occlum, instance, image, tool_root)
            mrenclave = building.build(occlum, instance)
            if not is_packed:
                with atomic.assembling(entry / "mount") as mount:
                    shutil.move(build / "mount", mount)
            with atomic.assembling(enclave.folder) as folder:
                (folder / "lib").mkdir(parents=True)
                for name in (_SETTINGS, *(f"lib/{library}" for library in _LIBRARIES)):
                    shutil.copyfile(build / name, folder / name)
                shutil.move(build / "initfs", folder)
                shutil.move(instance / "Occlum.json", folder)
                (folder / "mrenclave").write_text(mrenclave.hex())
    return enclave


def _key(*parts: object) -> str:
    return sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]


@contextmanager
def _locked(entry: Path) -> Iterator[None]:
    """The lock file's time says when the entry was last used."""
    try:
        entry.mkdir(parents=True, exist_ok=True)
        (entry / _LOCK).touch()
    except OSError as error:
        raise TeeError(
            f"Occlum's images cannot be kept in {entry.parent}: {error.strerror}",
            "Set XDG_CACHE_HOME to a folder that this node can write.",
        ) from None
    with open(entry / _LOCK, "r+") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def _evict_unused(cache: Path) -> None:
    for lock in cache.glob(f"*/{_LOCK}"):
        with suppress(OSError):
            if time.time() - lock.stat().st_mtime > UNUSED_DAYS * 24 * 3600:
                # Renamed first, so that no job finds half an entry.
                shutil.rmtree(lock.parent.rename(atomic.partial_path(lock.parent)))
