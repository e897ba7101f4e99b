"""The meaning of a shortcut. The runner must do the same to each command line that it spawns."""

import os
import re
from collections.abc import Callable, Sequence

from snakemake_tee.tools.recipe import Shortcut

# Words that mean the same after a wrapper has passed them through a shell.
_PLAIN = re.compile(r"[A-Za-z0-9_@%+=:,./-]+")


def rewrite(
    shortcuts: Sequence[Shortcut], arguments: Sequence[str], is_file: Callable[[str], bool] = os.path.isfile
) -> list[str] | None:
    """The argv of the first shortcut that applies to `arguments` (argv without argv[0]), or None."""
    for shortcut in shortcuts:
        if _admits(shortcut, arguments) and _has_file(shortcut, arguments, is_file):
            moved = _move_last(shortcut.move_last, arguments)
            if moved is not None:
                return [shortcut.program, *shortcut.prepend, *moved]
    return None


def _admits(shortcut: Shortcut, arguments: Sequence[str]) -> bool:
    for word in arguments:
        if word in shortcut.move_last:
            continue
        if word.startswith(shortcut.unless_prefixes) or word.endswith(shortcut.unless_suffixes):
            return False
        if shortcut.plain_arguments and not _PLAIN.fullmatch(word):
            return False
    return True


def _has_file(shortcut: Shortcut, arguments: Sequence[str], is_file: Callable[[str], bool]) -> bool:
    required = shortcut.requires_file
    if required is None:
        return True
    if required.option not in arguments[:-1]:
        return False
    return is_file(arguments[arguments.index(required.option) + 1] + required.suffix)


def _move_last(options: Sequence[str], arguments: Sequence[str]) -> list[str] | None:
    """Move each option and its value to the end. None if one is repeated or has not exactly one value."""
    kept: list[str] = []
    values: dict[str, str] = {}
    words = iter(enumerate(arguments))
    for index, word in words:
        if word not in options:
            kept.append(word)
            continue
        following = [_is_option(other) for other in arguments[index + 1 : index + 3]]
        if word in values or following not in ([False], [False, True]):
            return None
        values[word] = next(words)[1]
    return kept + [word for option in options if option in values for word in (option, values[option])]


def _is_option(word: str) -> bool:
    return word.startswith("-") and word != "-"
