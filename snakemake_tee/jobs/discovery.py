"""The files that a job uses without declaring them: indexes, and paths or prefixes in its command."""

import contextlib
import glob
import os
import re
import shlex
from collections.abc import Iterator
from pathlib import PurePath

from snakemake_tee.jobs.spec import Job
from snakemake_tee.project import Project
from snakemake_tee.sealed import files_in, is_sealed

INDEX_SUFFIXES = (".bai", ".crai", ".csi", ".tbi", ".gzi", ".fai", ".dict", ".idx", ".pbi", ".sbi")
_SEPARATORS = re.compile(r"""[\s,=:;|&<>(){}'"`]+""")
_SYSTEM_FOLDERS = ("/dev/", "/proc/", "/sys/")
_LONGEST_PATH = 4095


def _words(job: Job) -> set[str]:
    """Every part of the command and params that could be a path. Too many does no harm."""
    words = set(job.params)
    for text in (job.command or "", *job.params):
        words.update(_SEPARATORS.split(text))
        if any(quote in text for quote in "'\"\\"):
            lexer = shlex.shlex(text, posix=True, punctuation_chars=True)
            lexer.whitespace_split = True
            with contextlib.suppress(ValueError):  # An unmatched quote, as in a here-document.
                words.update(part for word in lexer for part in (word, word.partition("=")[2]))
    return {word for word in words if 0 < len(word) < _LONGEST_PATH and "\0" not in word}


def named_paths(project: Project, job: Job) -> set[str]:
    """Project names for the job's words, with globs expanded. They need not exist."""
    names = set()
    folder = str(project.path(job.folder))
    for word in _words(job).difference(job.inputs):
        # A glob from the root, such as awk's `/.*/`, is a regular expression far more often than a path.
        expand = glob.has_magic(word) and not (word.startswith("/") and glob.has_magic(word.split("/")[1]))
        for path in (word, *(glob.glob(word, root_dir=folder) if expand else ())):
            names.add(project.name(os.path.join(folder, path)))
    return {name for name in names if not name.startswith(_SYSTEM_FOLDERS) and not _is_own(job, name)}


def _is_own(job: Job, name: str) -> bool:
    return any(name == output.path or name.startswith(f"{output.path}/") for output in job.outputs)


def declared_files(project: Project, job: Job) -> Iterator[str]:
    for name in job.inputs:
        path = project.path(name)
        yield from (str(PurePath(name, file.relative_to(path))) for file in files_in(path))


def inputs_of(project: Project, job: Job) -> tuple[dict[str, bool], list[str]]:
    """The sealed inputs, with whether each is declared, and the public ones, empty folders included."""
    declared = dict.fromkeys(declared_files(project, job), True)
    named = named_paths(project, job)
    indexes = {
        base + suffix
        for name in (*declared, *named)
        for base in (name, os.path.splitext(name)[0], os.path.splitext(name.removesuffix(".gz"))[0])
        for suffix in INDEX_SUFFIXES
    }
    listing = _Listing(project)
    prefixes = {name for name in named if not listing.exists(name)}
    found = {*filter(listing.exists, indexes | named), *listing.extensions(prefixes)}
    # Any public file that extends an input's name may be its index, as `ref.fa.bwt` is.
    found.update(
        name for name in listing.extensions({*declared, *named}) if not is_sealed(project.path(name))
    )

    sealed: dict[str, bool] = {}
    public = [name for name in sorted(named) if os.path.isdir(project.path(name))]
    public += (project.name(folder) for name in job.inputs for folder, _, _ in os.walk(project.path(name)))
    undeclared = [
        name for name in sorted(found) if os.path.isfile(project.path(name)) and not _is_own(job, name)
    ]
    for name, is_declared in (dict.fromkeys(undeclared, False) | declared).items():
        if is_sealed(project.path(name)):
            sealed[name] = is_declared
        else:
            public.append(name)
    return sealed, public


class _Listing:
    """Reads each folder once."""

    def __init__(self, project: Project) -> None:
        self._project = project
        self._folders: dict[str, frozenset[str]] = {}

    def _entries(self, folder: str) -> frozenset[str]:
        if folder not in self._folders:
            self._folders[folder] = frozenset()
            with contextlib.suppress(OSError):
                self._folders[folder] = frozenset(os.listdir(self._project.path(folder)))
        return self._folders[folder]

    def exists(self, name: str) -> bool:
        folder, base = os.path.split(name)
        return base in self._entries(folder)

    def extensions(self, prefixes: set[str]) -> Iterator[str]:
        """The names that are one of `prefixes`, then a dot and more."""
        for folder in {os.path.dirname(prefix) for prefix in prefixes}:
            start = os.path.join(folder, "")
            for entry in self._entries(folder):
                if any(start + entry[: dot.start()] in prefixes for dot in re.finditer(r"(?<=.)\.", entry)):
                    yield start + entry
