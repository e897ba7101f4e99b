"""The lock file: a cluster's paths, environments and tool hashes, for an owner who cannot see them."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Self

from pydantic import BaseModel, ConfigDict

from snakemake_tee.core import stored
from snakemake_tee.core.errors import TeeError
from snakemake_tee.core.tools import ToolSet
from snakemake_tee.toolset.cache import FileCache
from snakemake_tee.toolset.for_job import Needs

FILE_NAME = "tee.lock"
MAX_BYTES = 256 << 20
# Other variables of a login may hold tokens, and would change with every session.
KEPT_VARIABLES = re.compile(
    r"PATH|LD_LIBRARY_PATH|LANG|LC_\w+|TZ|HOME|TMPDIR|PYTHONPATH|PERL5LIB|JAVA_HOME|CLASSPATH"
)


class _Part(BaseModel):
    model_config = ConfigDict(extra="forbid", defer_build=True)


class Environment(_Part):
    variables: dict[str, str]
    tools: dict[str, ToolSet] = {}
    """By command, each with all that it needs."""


class GraminePaths(_Part):
    libsysdb: str
    runner: str
    preload: str
    edmm: bool


class OcclumPaths(_Part):
    runner: str
    edmm: bool


class Lock(_Part):
    backend: str
    project: str
    python: str
    python_path: list[str]
    gramine: GraminePaths | None
    occlum: OcclumPaths | None = None
    environments: dict[str, Environment]
    """By a rule's conda environment and modules. Rules with neither use the one called ``."""

    @property
    def libos(self) -> GraminePaths | OcclumPaths | None:
        return self.gramine or self.occlum

    def save(self, path: Path) -> None:
        stored.write(path, "lock", self.model_dump(mode="json"))

    @classmethod
    def read(cls, path: Path) -> Self:
        if not path.exists():
            raise TeeError(
                f"there is no {path}", "Run `snakemake-tee lock` on the cluster, and copy the file here."
            )
        if path.stat().st_size > MAX_BYTES:
            raise TeeError(f"{path} is larger than 256 MiB", "Lock fewer tools.")
        with stored.reading(path, "lock") as fields:
            return cls.model_validate(fields)

    def environment(self, name: str, rule: str) -> Environment:
        if name not in self.environments:
            raise TeeError(f"the lock file lacks the environment of rule {rule}: {name}", _LOCK_AGAIN)
        return self.environments[name]

    def tools(self, environment: str, rule: str, needs: Needs) -> dict[str, ToolSet]:
        known = self.environment(environment, rule).tools
        required = [*needs.required, *([self.libos.runner] if self.libos else [])]
        if missing := [command for command in required if command not in known]:
            raise TeeError(f"the lock file lacks {', '.join(missing)}, which rule {rule} runs", _LOCK_AGAIN)
        return {command: known[command] for command in (*required, *needs.optional) if command in known}


_LOCK_AGAIN = "Run `snakemake-tee lock` on the cluster again, with the same Snakemake arguments."


def differing(hashes: Mapping[str, str], root: Path) -> Iterator[tuple[str, bool]]:
    with FileCache() as cache:
        for path, sha256 in sorted(hashes.items()):
            copy = os.path.join(root.absolute(), path.lstrip("/"))
            if not os.path.isfile(copy) or cache.facts(copy).sha256 != sha256:
                yield path, os.path.isfile(copy)


def merged(sets: Iterable[ToolSet]) -> ToolSet:
    sets = list(sets)
    files = {}
    for file in (file for tools in sets for file in tools.files):
        if file.pinned or file.path not in files:
            files[file.path] = file
    return ToolSet(
        files=tuple(file for _, file in sorted(files.items())),
        trees=tuple(sorted({tree for tools in sets for tree in tools.trees})),
        library_folders=tuple(dict.fromkeys(folder for tools in sets for folder in tools.library_folders)),
        environment={name: value for tools in sets for name, value in tools.environment.items()},
        links={path: target for tools in sets for path, target in tools.links.items()},
        shortcuts={path: known for tools in sets for path, known in tools.shortcuts.items()},
        shell_scripts=tuple(sorted({script for tools in sets for script in tools.shell_scripts})),
        shells=tuple(sorted({shell for tools in sets for shell in tools.shells})),
        extra_threads=max((tools.extra_threads for tools in sets), default=0),
        extra_memory_mb=max((tools.extra_memory_mb for tools in sets), default=0),
    )


def with_hashes(tools: ToolSet, hashes: Mapping[str, str]) -> ToolSet:
    files = tuple(
        replace(file, sha256=hashes.get(os.path.basename(file.path), file.sha256)) for file in tools.files
    )
    return replace(tools, files=files)
