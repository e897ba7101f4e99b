"""Which folders a job gets whole: the system's, and each installation that its search paths lead to."""

import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cache, lru_cache
from os.path import basename, dirname, exists, isdir, isfile, join, realpath
from pathlib import Path

from snakemake_tee.core.names import within
from snakemake_tee.core.resources import cache_folder, key_folder
from snakemake_tee.core.sealed import is_sealed
from snakemake_tee.core.tools import (
    INSTALLATIONS,
    MODULE_PATHS,
    MODULE_SETTINGS,
    PROGRAM_PATHS,
    Runtime,
    ToolFile,
    ToolSet,
    Tree,
)
from snakemake_tee.toolset import host_glibc
from snakemake_tee.toolset.listings import Listing
from snakemake_tee.toolset.setup import VARIABLE
from snakemake_tee.toolset.trees import Look, Scope, Store
from snakemake_tee.toolset.view import View

_SYSTEM = Scope("/", only=("usr", "bin", "sbin", "lib", "lib64"))
# These tell one node from another, so a lock file could not hold for both. The job gets its own where needed.
_OF_ONE_NODE = "adjtime fstab group hostname hosts machine-id motd mtab passwd resolv.conf ssh"
_SETTINGS = Scope("/etc", skip=tuple(f"/etc/{name}" for name in _OF_ONE_NODE.split()), is_public=True)
_NO_TOOLS = ("/dev", "/proc", "/sys", "/run")
_SHARED_SCRATCH = ("/tmp", "/var/tmp")

_PROGRAM_FOLDERS = ("bin", "sbin", "condabin", "lib", "lib64", "libexec")
_CONDAS_OTHERS = ("pkgs", "envs", "conda-bld")
#: The most files and bytes of a folder that may as well hold data as software.
_MODEST = (20_000, 4 << 30)


class Environments:
    def __init__(self, store: Store, project: str, variables: Mapping[str, str]) -> None:
        self._store, self._project = store, project
        self._real: Callable[[str | Path], str] = cache(realpath)
        self._home = self._real(variables.get("HOME") or "/")
        own = (str(key_folder()), str(cache_folder("")), variables.get("TMPDIR") or "/tmp", *_SHARED_SCRATCH)
        #: None of these, and no folder above one, is a folder of tools.
        self._private = sorted({project, self._home, *map(self._real, own)})
        self.trees: dict[str, Tree] = {}
        self.links: dict[str, str] = {}
        self._seen: set[str] = set()
        self._unfollowed: list[Look] = []
        self._update()

    def add_system(self, runtime: Runtime) -> None:
        for scope in (_SYSTEM, _SETTINGS):
            parts = [join(scope.root, name) for name in scope.only or [""]]
            skip = (*scope.skip, *(path for path in self._private if within(path, parts)))
            self._add(replace(scope, skip=skip))
        for path, target in host_glibc.links(runtime).items():
            self.add_folder(target, is_software=True)
            if self.view.find(path).path != self.view.find(target).path:
                self.links[path] = target
        self._update()

    def add_search_paths(self, variables: Mapping[str, str], folder: str) -> None:
        for name, value in sorted(variables.items()):
            for path in _paths(value, folder) if INSTALLATIONS.fullmatch(name) else ():
                self.add_installation(join(path, "bin"))
        for name in PROGRAM_PATHS:
            for path in _paths(variables.get(name, ""), folder):
                self.add_installation(path)
        for name in sorted(filter(MODULE_PATHS.fullmatch, variables)):
            for path in _paths(variables[name], folder):
                self.add_folder(path if isdir(path) else dirname(path), is_software=isdir(path))

    def loose_programs(self, search_path: str, folder: str) -> list[str]:
        """Those in the project's subfolders on PATH, which are not taken whole since they may hold data."""
        own = (
            one for one in _paths(search_path, folder) if one.startswith(f"{self._project}/") and isdir(one)
        )
        paths = (
            join(one, name) for one in own if not self._has_folder(one) for name in sorted(os.listdir(one))
        )
        return [path for path in paths if isfile(path) and os.access(path, os.X_OK) and not is_sealed(path)]

    def add_settings(self, variables: Mapping[str, str], text: str, *, is_loading: bool) -> list[str]:
        """Adds the folders in variables that `text` uses or that are the job's own. Returns the files."""
        named = set(VARIABLE.findall(text))
        if is_loading:
            named.update(filter(MODULE_SETTINGS.fullmatch, variables))
        values = (
            value for name, value in variables.items() if name in named or os.environ.get(name) != value
        )
        paths = sorted(
            {os.path.normpath(path) for value in values for path in value.split(":") if path[:1] == "/"}
        )
        files = [path for path in paths if self._is_tool_file(path)]
        for path in paths:
            if path in files and os.access(path, os.X_OK):
                self.add_program(path)
            else:
                self.add_folder(path, is_software=False)
        return files

    def add_installation(self, folder: str) -> None:
        """All that belongs with a folder of programs or libraries."""
        if folder in self._seen:
            return
        self._seen.add(folder)
        real = self._real(folder)
        if not self._has_folder(real):
            prefix = dirname(real) if basename(real) in _PROGRAM_FOLDERS else real
            # The home folder's hidden ones, such as .local, hold private files beside their programs.
            is_personal = prefix == self._home or prefix.startswith(join(self._home, "."))
            if _is_environment(prefix) or not (is_personal and prefix != real):
                self.add_folder(prefix, is_software=False)
            if not self._has_folder(real) and prefix != real:
                for name in _PROGRAM_FOLDERS:
                    self.add_folder(join(prefix, name), is_software=True)
                if not is_personal:
                    self.add_folder(join(prefix, "share"), is_software=False)
        if self._real(dirname(folder)) == dirname(real) and basename(real) in _PROGRAM_FOLDERS:
            self._show_at(dirname(folder))
        self._show_at(folder)

    def add_folder(self, folder: str, *, is_software: bool) -> bool:
        """Whether the job now has all of it. Within the project only an environment is taken."""
        real = self._real(folder)
        if not self._has_folder(real) and isdir(real) and self._may_hold_tools(real):
            is_environment = _is_environment(real)
            others = tuple(join(real, name) for name in _CONDAS_OTHERS if is_environment)
            self._add(Scope(real, skip=others, limits=None if is_software or is_environment else _MODEST))
        return self._show_at(folder)

    def add_libraries_of(self, files: Iterable[ToolFile], runtime: Runtime) -> None:
        """The installations of libraries that a program finds by its own search path."""
        for file in files:
            is_library = ".so" in basename(file.path) and not _is_runners(file, runtime)
            if is_library and not self.view.find(file.path).entry:
                self.add_installation(dirname(file.source))

    def beneath(self, tools: ToolSet, runtime: Runtime) -> ToolSet:
        """Puts the trees under `tools`, and takes from those what the trees hold anyway.

        The shells, and the libraries that the runner itself needs, stay.
        """
        files = [
            file
            for file in tools.files
            if _is_runners(file, runtime) or file.path in tools.shells or not self.view.find(file.path).entry
        ]
        paths = {file.path for file in files}
        links = self.links | {path: target for path, target in tools.links.items() if path in paths}
        whole = tuple(tree for _, tree in sorted(self.trees.items()))
        return replace(tools, files=tuple(files), links=dict(sorted(links.items())), whole=whole)

    def _may_hold_tools(self, real: str) -> bool:
        if within(real, [*_NO_TOOLS, self._real(key_folder())]):
            return False
        if any(within(path, [real]) for path in self._private):
            return False
        return not within(real, [self._project]) or _is_environment(real)

    def linked_files(self) -> list[str]:
        """Adds the folders that links in the trees lead to, and returns such files that are still missing."""
        files = []
        while self._unfollowed:
            for link in _leaving_system(self._unfollowed.pop().links_that_leave):
                if not self.view.find(link).entry:
                    if isfile(link) and os.access(link, os.X_OK):
                        self.add_program(link)
                    if not self.add_folder(link, is_software=False) and self._is_tool_file(link):
                        files.append(link)
        return files

    def _is_tool_file(self, path: str) -> bool:
        is_readable = isfile(path) and os.access(path, os.R_OK)
        return is_readable and self._may_hold_tools(self._real(path)) and not is_sealed(path)

    def add_program(self, path: str) -> None:
        self.add_installation(dirname(path))
        real = self._real(path)
        self.add_installation(dirname(real))
        if self.view.find(real).entry:
            self._link(path, real)

    def _has_folder(self, path: str) -> bool:
        return path != "/" and self.view.find(path).entries is not None

    def _show_at(self, folder: str) -> bool:
        """Links on the way to a tree may lie outside all trees."""
        if is_whole := self._has_folder(self._real(folder)):
            self._link(folder, self._real(folder))
        return is_whole

    def _link(self, path: str, real: str) -> None:
        if (end := self.view.find(path).path) != real:
            self.links = {link: target for link, target in self.links.items() if not within(link, [end])}
            self.links[end] = real
            self._update()

    def _add(self, scope: Scope) -> None:
        with suppress(FileNotFoundError):
            look = self._store.look(scope)
            if look.tree:
                self.trees[look.tree.path] = look.tree
                self._unfollowed.append(look)
                self._update()

    def _update(self) -> None:
        listed = tuple((tree, self._store.listing(tree.sha256)) for tree in self.trees.values())
        self.view = _view(listed, tuple(self.links.items()))


@lru_cache(maxsize=128)
def _view(trees: tuple[tuple[Tree, Listing], ...], links: tuple[tuple[str, str], ...]) -> View:
    """Jobs with the same search paths come to the same views, and ask them the same."""
    listings = {tree.sha256: listing for tree, listing in trees}
    return View(ToolSet(whole=tuple(tree for tree, _ in trees), links=dict(links)), listings.__getitem__)


@lru_cache(maxsize=256)
def _leaving_system(links: tuple[tuple[str, str], ...]) -> list[str]:
    system = tuple(f"/{name}/" for name in (*_SYSTEM.only, "etc", "dev", "proc"))
    return [link for link, target in links if not target.startswith(system)]


def is_left_out(tree: Tree, path: str) -> bool:
    """Whether an honest listing lacks this entry of the tree's folder, although anyone can read it."""
    if dirname(path) != tree.path:
        return False
    if tree.source == "/":
        return basename(path) not in _SYSTEM.only
    return path in _SETTINGS.skip or basename(path) in _CONDAS_OTHERS


def _is_runners(file: ToolFile, runtime: Runtime) -> bool:
    return basename(file.path) in (*runtime.libraries, "libgcc_s.so.1")


def _is_environment(prefix: str) -> bool:
    return isdir(join(prefix, "conda-meta")) or exists(join(prefix, "pyvenv.cfg"))


def _paths(value: str, folder: str) -> list[str]:
    return [os.path.normpath(join(folder, path)) for path in value.split(":") if path]
