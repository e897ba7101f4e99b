"""What the finder is told about a LibOS, and what it returns."""

from collections.abc import Mapping
from dataclasses import dataclass

from snakemake_tee.core.recipe import Shortcut


@dataclass(frozen=True)
class Runtime:
    """The glibc that replaces the host's inside, and the paths that are compiled into it."""

    folder: str
    libraries: frozenset[str]
    symbol_versions: frozenset[str]
    #: If empty, the libraries that the host's cache names join `folder` instead.
    loader_cache: str
    locale_folder: str
    gconv_folder: str
    zoneinfo_folder: str
    localtime: str


@dataclass(frozen=True)
class ToolFile:
    """A host file, `source`, that is opened inside as `path`.

    Programs carry on without a locale or a time zone, and write other bytes. Such a file is `pinned`: it
    must be checked before the job starts, not when it is first opened.
    """

    path: str
    source: str
    sha256: str
    pinned: bool = False


@dataclass(frozen=True)
class ToolSet:
    """Everything that a job's commands need. Mappings are keyed by the path that a PATH search gives."""

    files: tuple[ToolFile, ...]
    #: Folders that were taken whole, such as a Python library.
    trees: tuple[str, ...]
    #: The value of LD_LIBRARY_PATH inside, in order.
    library_folders: tuple[str, ...]
    #: Variables that recipes ask for and that the job does not set itself.
    environment: Mapping[str, str]
    #: There are no links inside. Spawning the target, with argv[0] unchanged, lets a program find its home.
    links: Mapping[str, str]
    #: Tried in order at each spawn, before `links`.
    shortcuts: Mapping[str, tuple[Shortcut, ...]]
    #: The host paths of tools that are shell scripts.
    shell_scripts: tuple[str, ...]
    #: Where tools expect a shell. The host's is never among `files`.
    shells: tuple[str, ...]
    #: The most that any one tool adds to its process.
    extra_threads: int
    extra_memory_mb: int
