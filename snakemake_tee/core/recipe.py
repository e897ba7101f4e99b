"""Recipes: what a tool needs that cannot be read from its file."""

import functools
import tomllib
from typing import Literal

from pydantic import Field, NonNegativeInt

from snakemake_tee.core.models import Frozen
from snakemake_tee.core.resources import data_folder


class RequiredFile(Frozen):
    """The file named by the value of `option`, followed by `suffix`."""

    option: str
    suffix: str


class Shortcut(Frozen):
    """Another command line to spawn in a tool's place. docs/tools.md defines the fields."""

    program: str
    prepend: tuple[str, ...] = ()
    move_last: tuple[str, ...] = ()
    plain_arguments: bool = False
    unless_prefixes: tuple[str, ...] = ()
    unless_suffixes: tuple[str, ...] = ()
    requires_file: RequiredFile | None = None


class Recipe(Frozen):
    """In paths and values, `{home}` is the folder that holds the tool, after links."""

    #: Commands that the tool starts: names on PATH, or paths.
    commands: tuple[str, ...] = ()
    #: Files, folders or glob patterns. The libraries and jars that they refer to come with them.
    files: tuple[str, ...] = ()
    #: Libraries that the tool loads by name while it runs.
    libraries: tuple[str, ...] = ()
    #: Patterns of whole paths to leave out of folders.
    exclude: tuple[str, ...] = ()
    environment: dict[str, str] = Field(default_factory=dict)
    #: `minimal` gives a Python script the standard library only, and a Perl script the modules it names.
    modules: Literal["all", "minimal"] = "all"
    extra_threads: NonNegativeInt = 0
    extra_memory_mb: NonNegativeInt = 0
    shortcuts: tuple[Shortcut, ...] = ()
    #: If given, shortcuts apply only to a script whose SHA-256, without its first line, is listed.
    shortcuts_for: tuple[str, ...] = ()


@functools.cache
def builtin_recipe(name: str) -> Recipe | None:
    """The recipe that ships for the command `name`, if there is one."""
    path = data_folder("manifests") / "tools" / f"{name}.toml"
    if not path.is_file():
        return None
    return Recipe.model_validate(tomllib.loads(path.read_text(encoding="utf-8")))
