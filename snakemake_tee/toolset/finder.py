"""From the commands of a job to its tool set."""

import glob
import hashlib
import os
import re
import sysconfig
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from snakemake_tee.core.containers import Mounts
from snakemake_tee.core.errors import TeeError
from snakemake_tee.core.recipe import Recipe, Shortcut, builtin_recipe
from snakemake_tee.core.tools import Runtime, ToolSet
from snakemake_tee.toolset import locales
from snakemake_tee.toolset.cache import FileCache
from snakemake_tee.toolset.collection import SHELLS, Collection
from snakemake_tee.toolset.commands import analyse
from snakemake_tee.toolset.elf import MAGIC
from snakemake_tee.toolset.environments import Environments
from snakemake_tee.toolset.interpreters import interpreter_family, perl_files, python_files
from snakemake_tee.toolset.libraries import Libraries
from snakemake_tee.toolset.locales import font_files
from snakemake_tee.toolset.packages import package_files
from snakemake_tee.toolset.scripts import (
    class_path,
    commands_in_python,
    commands_in_quotes,
    commands_passed_on,
    shebang_commands,
)
from snakemake_tee.toolset.setup import VARIABLE, loads_modules

_RESOLVES_ITSELF = re.compile(r"readlink|realpath|abs_path|RealBin|\.resolve\(")
_JAR = re.compile(r"(?<![\w.})])/[\w./+-]+\.jar\b")
# Some scripts carry an archive after their text.
_SCRIPT_LIMIT = 1 << 20
_COMPILED_FOR_OTHERS = "*.opt-[12].pyc"
EVERY_JOB = "*"


@dataclass(frozen=True)
class Needs:
    required: tuple[str, ...]
    optional: tuple[str, ...] = ()
    """Taken if they exist: scripts name commands in branches that never run."""
    text: str = ""
    """Searched for the names of locales, time zones and jars."""
    imports_snakemake: bool = False
    needs_real_shell: bool = False
    mounts: Mounts | None = field(default=None, kw_only=True)
    """Of its container."""
    setup: tuple[str, ...] = ()
    """Its shell statements that may change where tools are looked for."""
    files: tuple[str, ...] = ()
    """The scripts outside the project that those read."""


def narrowed_for_whole_folders(needs: Needs) -> Needs:
    """With those, only the variables and jars that the text names make a difference."""
    words = {*(f"${name}" for name in VARIABLE.findall(needs.text)), *_JAR.findall(needs.text)}
    return replace(needs, text="\n".join(sorted(words)))


def find_tools(
    needs: Needs,
    environment: Mapping[str, str],
    folder: Path,
    runtime: Runtime,
    recipes: Mapping[str, Recipe],
    whole: Environments | None = None,
) -> ToolSet:
    """All that the commands need when they run in `folder`. `recipes` apply on top of the built-in ones.

    What `whole` can take is not looked for file by file.
    """
    if needs.imports_snakemake and "python" in needs.required:
        # An environment's own Python unpickles the `snakemake` object with Snakemake's installation.
        own = recipes.get("python", Recipe())
        files = (*own.files, os.path.join(sysconfig.get_path("purelib"), "" if whole else "snakemake*"))
        recipes = {**recipes, "python": own.model_copy(update={"files": files})}
    with FileCache() as cache:
        script = needs.text if needs.imports_snakemake and not whole else None
        collection = Collection(cache, whole)
        finder = _Finder(collection, environment, os.path.abspath(folder), runtime, recipes, script)
        if whole:
            finder.add_data(
                whole.add_settings(environment, needs.text, is_loading=loads_modules(needs.setup))
            )
            finder.add_data(whole.loose_programs(environment.get("PATH", ""), finder.folder))
        finder.add_data(needs.files)
        if EVERY_JOB in recipes:
            anywhere = finder.absolute(EVERY_JOB)
            finder.apply(recipes[EVERY_JOB], anywhere, anywhere, (), recipes[EVERY_JOB].exclude)
        for name in dict.fromkeys((*needs.required, *needs.optional)):
            finder.add_command(name, required=name in needs.required)
        return finder.finish(needs.text)


@dataclass
class _Finder:
    collection: Collection
    environment: Mapping[str, str]
    folder: str
    runtime: Runtime
    recipes: Mapping[str, Recipe]
    python_text: str | None

    def __post_init__(self) -> None:
        search = map(self.absolute, filter(None, self.environment.get("LD_LIBRARY_PATH", "").split(":")))
        self.libraries = Libraries(self.collection, self.runtime, list(search))
        self.programs: set[tuple[str, str | None]] = set()
        self.data: set[str] = set()
        self.applied: list[Recipe] = []
        self.variables: dict[str, str] = {}
        self.links: dict[str, str] = {}
        self.shortcuts: dict[str, tuple[Shortcut, ...]] = {}
        self.shell_scripts: dict[str, str] = {}
        self.shells: set[str] = set()

    def absolute(self, path: str) -> str:
        return str(Path(self.folder, path))

    def add_command(self, name: str, *, required: bool, minimal_for: str | None = None) -> None:
        """`minimal_for` is the text of a script, if `name` is its interpreter and needs few modules."""
        folders = [""] if "/" in name else self.environment.get("PATH", os.defpath).split(":")
        for folder in folders:
            path = os.path.join(self.folder, folder, name)
            if os.access(path, os.X_OK) and os.path.isfile(path):
                return self.add_program(self.absolute(path), minimal_for)
        if required:
            raise TeeError(
                f"The command {name} was not found, or is not executable.",
                "Install it, or activate the environment that puts it on the job's PATH.",
            )

    def add_program(self, path: str, minimal_for: str | None) -> None:
        if (path, minimal_for) in self.programs:
            return
        self.programs.add((path, minimal_for))
        real, whole = os.path.realpath(path), self.collection.whole
        if whole:
            whole.add_program(path)
        names = list(dict.fromkeys(map(os.path.basename, (path, real))))
        if SHELLS.intersection(names):
            return self.add_shell(path)
        elf = self.collection.add(path).elf
        family = next(filter(None, map(interpreter_family, names)), None) if elf else None
        names = list(dict.fromkeys([*names, *([family] if family else [])]))
        builtin = [recipe for name in names if (recipe := builtin_recipe(name))]
        own = [self.recipes[name] for name in names if name in self.recipes]
        recipes = own + builtin

        inherited: tuple[str, ...] = ()
        if elf:
            target = real
            inherited = self.libraries.add_program(path, elf)
            self.add_link(path, target)
        else:
            target = _follow_links(path)
            self.add_script(path, target, minimal=any(recipe.modules == "minimal" for recipe in recipes))

        exclude = [pattern for recipe in recipes for pattern in recipe.exclude]
        if family == "python":
            exclude += [_COMPILED_FOR_OTHERS if self.runtime.is_like_linux else "*/__pycache__"]
            only_standard = minimal_for is not None
            files = python_files(
                self.collection, path, self.environment, exclude, only_standard, self.python_text
            )
        elif family == "perl":
            script = None if whole else minimal_for
            files = perl_files(self.collection, path, self.environment, exclude, script)
        else:
            files = [] if whole else package_files(path)
        self.add_data(files, inherited)
        for recipe in recipes:
            self.apply(recipe, path, target, inherited, exclude)

    def add_shell(self, path: str) -> None:
        places = [path]
        if self.collection.whole:
            # Inside, it is known by the folder that its links lead to.
            places.append(os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path)))
        for place in places:
            self.shells.add(os.path.normpath(place))
            if self.runtime.is_like_linux and (shell := self.collection.add(place).elf):
                self.libraries.add_program(place, shell)

    def add_link(self, path: str, target: str) -> None:
        if target != path:
            self.collection.add(target)
            self.links[os.path.normpath(path)] = target

    def add_script(self, path: str, target: str, *, minimal: bool) -> None:
        with open(path, "rb") as file:
            head = file.read(_SCRIPT_LIMIT)
        if head.startswith(MAGIC) or b"\0" in head.partition(b"\n")[0]:
            raise TeeError(f"{path} is not an x86-64 program or a script.", "Use an x86-64 build of it.")
        text = head.partition(b"\0")[0].decode(errors="replace")
        # A script sees the path that it was started by, so only one that looks for its target is given that.
        if _RESOLVES_ITSELF.search(text):
            self.add_link(path, target)
        launchers = shebang_commands(text) or ["/bin/sh"]
        for name in launchers:
            self.add_command(name, required=True, minimal_for=text if minimal else None)
        interpreter = os.path.basename(launchers[-1])
        mentioned: list[str] = []
        if interpreter in SHELLS:
            self.shell_scripts[path] = text
            mentioned = [*analyse(text).commands, *analyse(text).probed]
            if self.runtime.is_like_linux and analyse(text).refusals:
                mentioned += commands_passed_on(text, is_unparsed=True)
        elif interpreter_family(interpreter) == "python" and not minimal:
            mentioned = commands_in_python(text)
        elif interpreter_family(interpreter) == "perl" and not minimal:
            mentioned = commands_in_quotes(text)
        # Scripts name commands for other systems in branches that never run.
        for name in mentioned:
            self.add_command(name, required=False)

    def add_data(self, paths: Iterable[str], inherited: tuple[str, ...] = ()) -> None:
        new = [path for path in dict.fromkeys(paths) if path not in self.data]
        self.data.update(new)
        new = [path for path in new if not self.collection.is_in_tree(path)]
        for path in self.collection.add_plain(new):
            if os.path.basename(path) in SHELLS and self.collection.cache.facts(path).elf:
                continue
            if elf := self.collection.add(path).elf:
                self.libraries.add_plugin(path, elf, inherited)
        for path in new:
            if path.endswith(".jar"):
                self.add_data(class_path(path))

    def apply(
        self, recipe: Recipe, path: str, target: str, inherited: tuple[str, ...], exclude: Sequence[str]
    ) -> None:
        """Built-in recipes list the layouts of several distributions, so only the user's are strict."""
        strict = recipe in self.recipes.values()
        self.applied.append(recipe)
        home = os.path.dirname(target)
        missing = [name for name in recipe.libraries if not self.libraries.add_by_name(name, inherited)]
        take = self.collection.walk if strict and recipe.exclude else self.collection.take
        for pattern in recipe.files:
            in_home = re.sub("^~(?=/)", lambda _: glob.escape(self.environment.get("HOME", "/")), pattern)
            full = os.path.join(glob.escape(self.folder), in_home.replace("{home}", glob.escape(home)))
            matches = sorted(filter(os.path.exists, glob.glob(full, recursive=True)))
            missing += [] if matches else [pattern]
            for match in matches:
                self.add_data(take(match, exclude) if os.path.isdir(match) else [match], inherited)
        if strict and missing:
            raise TeeError(
                f"The recipe for {os.path.basename(path)} names {', '.join(missing)}, which was not found.",
                "Correct it under `tools` in tee.yaml.",
            )
        for name in recipe.commands:
            self.add_command(name.replace("{home}", home), required=strict)
        for key, value in recipe.environment.items():
            if key not in self.environment:
                self.variables.setdefault(key, value.replace("{home}", home))
        if recipe.shortcuts and (not recipe.shortcuts_for or _body_hash(path) in recipe.shortcuts_for):
            for shortcut in recipe.shortcuts:
                program = shortcut.program.replace("{home}", home)
                self.add_command(program, required=strict)
                if os.path.isfile(program):
                    key = os.path.normpath(path)
                    resolved = shortcut.model_copy(update={"program": program})
                    self.shortcuts[key] = (*self.shortcuts.get(key, ()), resolved)

    def finish(self, text: str) -> ToolSet:
        text = "\n".join([text, *self.shell_scripts.values()])
        environment = {**self.variables, **self.environment}
        names = {os.path.basename(path) for path, _ in self.programs}
        if "java" in names:
            jars = [*_JAR.findall(text), *_JAR.findall(environment.get("CLASSPATH", ""))]
            self.add_data(filter(os.path.isfile, jars))
        if whole := self.collection.whole:
            whole.add_libraries_of(self.collection.files.values(), self.runtime)
            while linked := whole.linked_files():
                self.add_data(linked)
        else:
            self.add_data(font_files(self.collection))
            if locales.add_locales(self.collection, self.runtime, environment, text) or "iconv" in names:
                self.add_data(locales.add_converters(self.collection, self.runtime))
            locales.add_time_zones(self.collection, self.runtime, environment, text)
        tools = ToolSet(
            files=tuple(self.collection.files[path] for path in sorted(self.collection.files)),
            trees=tuple(sorted(self.collection.trees)),
            library_folders=self.libraries.folders(),
            environment=dict(sorted(self.variables.items())),
            links=dict(sorted(self.links.items())),
            shortcuts=dict(sorted(self.shortcuts.items())),
            shell_scripts=tuple(sorted(self.shell_scripts)),
            shells=tuple(sorted(self.shells)),
            extra_threads=max((recipe.extra_threads for recipe in self.applied), default=0),
            extra_memory_mb=max((recipe.extra_memory_mb for recipe in self.applied), default=0),
        )
        return whole.beneath(tools, self.runtime) if whole else tools


def _follow_links(path: str) -> str:
    """Follow the file's links but not its folders', as scripts do. The result can show in their output."""
    while os.path.islink(path):
        path = str(Path(path).parent / os.readlink(path))
    return path


def _body_hash(script: str) -> str:
    """Packagers rewrite the first line."""
    return hashlib.sha256(Path(script).read_bytes().partition(b"\n")[2]).hexdigest()
