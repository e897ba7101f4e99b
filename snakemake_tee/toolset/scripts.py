"""Reads scripts and jars for the names of what they start or load."""

import ast
import os
import re
import shlex
import urllib.parse
import zipfile
from collections.abc import Iterable

from snakemake_tee.core.errors import TeeError

_COMMAND_START = re.compile(r"(?:^|[|;&(`\n]|\b(?:then|do|else|xargs|exec|time)\s)\s*(?:\w+=\S*\s+)*")
_COMMAND_WORD = re.compile(r"[\w/][\w./+-]*(?=$|[\s|;&)`])")
_COMMAND_OR_PATH = re.compile(rf"(?:\.\.?/)*{_COMMAND_WORD.pattern}")
_QUOTE_OR_COMMENT = re.compile(r"""#.*|"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'""")
_STARTS_ARGUMENTS = re.compile(r"\b(?:flock|parallel|setsid|stdbuf)\s|Command[\s=]|-program[\s=]")
_BARE_WORD = re.compile(r"(?<![\w./$-])[A-Za-z][\w+-]*(?![\w./=+-])")


def shebang_commands(text: str) -> list[str]:
    """The interpreter of a script, followed by the command that it starts if it is `env`."""
    if not text.startswith("#!"):
        return []
    words = text[2:].partition("\n")[0].split(maxsplit=1)
    if len(words) < 2 or os.path.basename(words[0]) != "env":
        return words[:1]
    arguments = iter(shlex.split(re.sub(r"^(-S|--split-string=)", "", words[1])))
    for word in arguments:
        if word in ("-u", "--unset", "-C", "--chdir"):
            next(arguments, None)
        elif not word.startswith("-") and "=" not in word:
            return [words[0], word]
    return words[:1]


def commands_in_python(source: str) -> list[str]:
    """Words that stand where a command would in the script's strings. Most are not commands at all."""
    try:
        tree = ast.parse(source)
    except SyntaxError as error:
        raise TeeError(
            f"Cannot parse a Python script, at line {error.lineno}: {error.msg}.",
            "Correct the script, or run Snakemake under a Python that is as new as the script's.",
        ) from error
    docstrings = {id(node.value) for node in ast.walk(tree) if isinstance(node, ast.Expr)}
    constants = (
        node for node in ast.walk(tree) if isinstance(node, ast.Constant) and id(node) not in docstrings
    )
    return _commands_in(node.value for node in constants if isinstance(node.value, str))


def commands_in_quotes(source: str) -> list[str]:
    """The same for R and Perl, roughly."""
    return _commands_in(_strings_in(source))


def _strings_in(code: str) -> list[str]:
    return [token[1:-1] for token in _QUOTE_OR_COMMENT.findall(code) if not token.startswith("#")]


def commands_passed_on(script: str, is_unparsed: bool) -> list[str]:
    """Words in shell code that a tool may start, or any bare word if their places cannot be told."""
    if is_unparsed or _STARTS_ARGUMENTS.search(script):
        return sorted({*_BARE_WORD.findall(script), *_commands_in([script])})
    quoted = (token for token in _QUOTE_OR_COMMENT.findall(script) if not token.startswith("#"))
    return sorted({*commands_in_quotes(script), *_BARE_WORD.findall(" ".join(quoted))})


def commands_or_paths(code: str, is_shell: bool) -> list[str]:
    """Roughly, for any language, and with relative paths such as `./tool`."""
    return _commands_in([code] if is_shell else _strings_in(code), _COMMAND_OR_PATH)


def _commands_in(texts: Iterable[str], shape: re.Pattern[str] = _COMMAND_WORD) -> list[str]:
    words = (shape.match(text, start.end()) for text in texts for start in _COMMAND_START.finditer(text))
    return sorted({word[0] for word in words if word})


def class_path(jar: str) -> list[str]:
    """The existing jars that a jar's manifest adds to the class path."""
    try:
        with zipfile.ZipFile(jar) as archive:
            manifest = archive.read("META-INF/MANIFEST.MF").decode(errors="replace")
    except (zipfile.BadZipFile, KeyError):
        return []
    line = re.search(r"^Class-Path: (.*)", re.sub(r"\r?\n ", "", manifest), re.MULTILINE | re.IGNORECASE)
    entries = [urllib.parse.unquote(url.removeprefix("file:")) for url in line[1].split()] if line else []
    paths = (os.path.normpath(os.path.join(os.path.dirname(jar), entry)) for entry in entries)
    return [path for path in paths if os.path.isfile(path)]
