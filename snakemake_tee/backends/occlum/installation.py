"""Locates Occlum from the `occlum` command on PATH, without starting it."""

import functools
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

from snakemake_tee.backends.libos.files import glibc_in
from snakemake_tee.core.errors import TeeError
from snakemake_tee.core.tools import Runtime

SUPPORTED_VERSIONS = ("0.30", "0.31")
# Compiled into Occlum's glibc, and written into its `occlum` command.
_GLIBC = Path("/opt/occlum/glibc")
_INSTALL = (
    f"Install Occlum {' or '.join(SUPPORTED_VERSIONS)} with its glibc toolchain, "
    "and put /opt/occlum/build/bin on PATH."
)
# What `occlum build` and `copy_bom` run.
_BUILD_TOOLS = ("make", "objcopy", "jq", "rsync")


@dataclass(frozen=True)
class Installation:
    version: str
    sgx: bool
    root: Path

    def program(self, name: str) -> Path:
        return self.root / "build" / "bin" / name

    def library(self, part: str) -> Path:
        """The `libos` or the `pal`."""
        return self.root / "build" / "lib" / f"libocclum-{part}{'' if self.sgx else '_sim'}.so.{self.version}"

    @property
    def simulator(self) -> Path:
        """The folder of the libraries that stand in for SGX."""
        return self.root / "sgxsdk-tools" / "sdk_libs"

    @functools.cached_property
    def runtime(self) -> Runtime:
        """The host's `ld.so.cache` stays out, since an owner's machine must build the very same image."""
        folder = _GLIBC / "lib"
        libraries, versions = glibc_in(folder, "Occlum", _INSTALL)
        return Runtime(
            folder=str(folder),
            libraries=libraries,
            symbol_versions=versions,
            loader_cache="",
            locale_folder=str(folder / "locale"),
            gconv_folder=str(folder / "gconv"),
            zoneinfo_folder=str(_GLIBC / "share/zoneinfo"),
            localtime=str(_GLIBC / "etc/localtime"),
        )


def find_occlum(*, sgx: bool) -> Installation:
    """The Occlum on PATH, for SGX or for simulation."""
    command = shutil.which("occlum")
    if command is None:
        raise TeeError("occlum is not on PATH.", _INSTALL)
    root = (Path(command).resolve() / "../../..").resolve()
    header = root / "include" / "occlum_version.h"
    if not header.is_file():
        raise TeeError(f"{command} is not part of an Occlum that can build images.", _INSTALL)
    version = ".".join(
        re.findall(r"#define OCCLUM_(?:MAJOR|MINOR|PATCH)_VERSION\s+(\d+)", header.read_text())
    )
    if version.rpartition(".")[0] not in SUPPORTED_VERSIONS:
        raise TeeError(f"{command} is Occlum {version}, which is not supported.", _INSTALL)
    found = Installation(version, sgx, root)
    for path in (found.library("libos"), found.library("pal"), *map(found.program, ("copy_bom", "init"))):
        if not path.is_file():
            raise TeeError(f"Occlum's {path} is missing.", _INSTALL)
    if missing := [name for name in _BUILD_TOOLS if not shutil.which(name)]:
        raise TeeError(
            f"Occlum cannot build images without {', '.join(missing)}.",
            "Run `sudo apt-get install make binutils jq rsync`.",
        )
    return found
