"""The files that a job uses without declaring them: indexes, and paths or prefixes in its command."""

import contextlib
import glob
import os
import re
import shlex
from collections import defaultdict
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from functools import cache, partial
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
    return name in job.by_products or any(f"{name}/".startswith(f"{out.path}/") for out in job.outputs)


def _own(job: Job) -> list[str]:
    return [job.folder, *(output.path for output in job.outputs), *job.by_products]


def declared_files(project: Project, job: Job) -> Iterator[str]:
    for name in job.inputs:
        yield from _files_below(project, name)


def _files_below(project: Project, name: str) -> list[str]:
    path = project.path(name)
    return [str(PurePath(name, file.relative_to(path))) for file in files_in(path)]


def index_names(name: str) -> set[str]:
    bases = (name, os.path.splitext(name)[0], os.path.splitext(name.removesuffix(".gz"))[0])
    return {base + suffix for base in bases for suffix in INDEX_SUFFIXES}


def _may_be_read_whole(job: Job, folder: str) -> bool:
    """A folder that the job writes to is named for that, and one outside the project may be of any size."""
    return folder[0] not in "/." and not any(f"{own}/".startswith(f"{folder}/") for own in _own(job))


def covered(job: Job, named: set[str], planned: Iterable[str]) -> Iterator[str]:
    """Which of some files that do not exist yet `named_files` will find."""
    starts = tuple(
        f"{name}{end}" for name in named for end in ("./" if _may_be_read_whole(job, name) else ".")
    )
    globs = [name for name in named if glob.has_magic(name)]
    for name in planned:
        if name.startswith(starts) or any(
            name.count("/") == one.count("/") and fnmatchcase(name, one) for one in globs
        ):
            yield name


def named_files(project: Project, job: Job, listing: "Listing") -> dict[str, bool]:
    """The files that the job names: True if by their path, a glob or their folder; False if by a prefix."""
    named = named_paths(project, job)
    prefixes = {name for name in named if not listing.exists(name)}
    files = dict.fromkeys(listing.extensions(prefixes), False)
    for name in named - prefixes:
        files |= dict.fromkeys(listing.files_below(name) if _may_be_read_whole(job, name) else [name], True)
    return {
        name: exact
        for name, exact in files.items()
        if os.path.isfile(project.path(name)) and not _is_own(job, name)
    }


def inputs_of(project: Project, job: Job) -> tuple[dict[str, bool], list[str]]:
    """The sealed inputs, with whether each is certain or a guess, and the public ones with their folders."""
    listing = Listing(project)
    certain = named_files(project, job, listing) | dict.fromkeys(declared_files(project, job), True)
    guessed = {index for name in certain for index in index_names(name) if listing.exists(index)}
    # Any public file that extends an input's name may be its index, as `ref.fa.bwt` is.
    guessed.update(name for name in listing.extensions(set(certain)) if not is_sealed(project.path(name)))
    guessed = {name for name in guessed if os.path.isfile(project.path(name)) and not _is_own(job, name)}

    sealed: dict[str, bool] = {}
    public = [name for name in sorted(named_paths(project, job)) if os.path.isdir(project.path(name))]
    public += (project.name(folder) for name in job.inputs for folder, _, _ in os.walk(project.path(name)))
    for name, is_certain in sorted((dict.fromkeys(guessed, False) | certain).items()):
        if is_sealed(project.path(name)):
            sealed[name] = is_certain
        else:
            public.append(name)
    return sealed, public


class Listing:
    """Reads each folder once."""

    def __init__(self, project: Project) -> None:
        self._project = project
        self._entries = cache(self._read)
        self._by_prefix = cache(self._index)
        self.files_below = cache(partial(_files_below, project))

    def _read(self, folder: str) -> frozenset[str]:
        with contextlib.suppress(OSError):
            return frozenset(os.listdir(self._project.path(folder)))
        return frozenset()

    def _index(self, folder: str) -> dict[str, list[str]]:
        index = defaultdict(list)
        for entry in self._entries(folder):
            for dot in re.finditer(r"(?<=.)\.", entry):
                index[entry[: dot.start()]].append(entry)
        return dict(index)

    def exists(self, name: str) -> bool:
        folder, base = os.path.split(name)
        return base in self._entries(folder)

    def extensions(self, prefixes: set[str]) -> Iterator[str]:
        """The names that are one of `prefixes`, then a dot and more."""
        for folder, base in map(os.path.split, prefixes):
            yield from (os.path.join(folder, entry) for entry in self._by_prefix(folder).get(base, ()))
