"""The programs and packages that a job asks for and would not find, told without running it."""

import ast
import os
import re
import subprocess
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib.machinery import PathFinder
from pathlib import Path

from snakemake_tee.backends.rehearsal import rehearse
from snakemake_tee.core.containers import Mounts
from snakemake_tee.core.errors import TeeError
from snakemake_tee.core.jobs import Payload
from snakemake_tee.toolset.activation import activated, which
from snakemake_tee.toolset.commands import analyse
from snakemake_tee.toolset.setup import setup_of

_UNKNOWN = "TBD"
_QUOTE_OR_COMMENT = re.compile(r"""(?s)\\.|'[^']*'|"(?:[^"\\]|\\.)*+"|(?<!\S)#[^\n]*""")
# After one of these, a command may be skipped, be forgiven, or be looked for elsewhere.
_DOUBT = re.compile(
    r"\|\||PATH\+?=|\bset \+\w*e|\(\)|(?:^|[;&|({\n])\s*"
    r"(?:if|case|while|until|function|source|\.|!|\[+|test|eval|alias|exit|module|ml|conda|spack)\s"
)
_FIELD = re.compile(r"\{\{|\}\}|\{[^{}]*\}")
_R_LIBRARY = re.compile(r"""(?m)^(?:suppress\w+\()*library\(["']?([\w.]+)["']?\)""")
_BASH_LACKS = 'for name; do type -t -- "$name" > /dev/null || echo "$name"; done'
_PYTHON_LACKS = (
    "import importlib.util as u, sys; print(*(n for n in sys.argv[1:] if not u.find_spec(n)), sep='\\n')"
)
_R_LACKS = "for (name in commandArgs(TRUE)) if (!nzchar(system.file(package = name))) writeLines(name)"


@dataclass(frozen=True)
class Missing:
    name: str
    is_certain: bool
    """False if the job may well do without it, or find it by itself."""
    kind: str = "command"


def missing(payload: Payload, folder: Path) -> list[Missing]:
    if os.path.basename(payload.shell) not in ("bash", "sh"):
        return []
    variables = activated(payload.activation, payload.environment)
    if (setup := setup_of(payload)) and not payload.mounts:
        # A machine that only plans may lack bubblewrap.
        with suppress(TeeError):
            variables = rehearse(setup, variables, folder).variables
    search = _Search(variables, folder, payload.mounts)
    command = payload.without_activation
    if (found := list(search.commands(command))) or not payload.scripts or _DOUBT.search(_bare(command)):
        return found
    interpreter = analyse(command).commands[-1:]
    if any(name.endswith(".py") for name in payload.scripts):
        return list(search.in_python(payload, interpreter))
    if any(name.endswith(".R") for name in payload.scripts):
        return list(search.in_r(payload.source, interpreter))
    # A bash script carries on after a failure, unless it says otherwise.
    stops = re.search(r"(?m)^set -\w*e", payload.source)
    scripts = (text for name, text in payload.scripts.items() if name.endswith(".sh"))
    return [one for _ in scripts for one in search.commands(payload.source, is_reached=bool(stops))]


@dataclass(frozen=True)
class _Search:
    environment: Mapping[str, str]
    folder: Path
    mounts: Mounts | None

    def commands(self, code: str, is_reached: bool = True) -> Iterator[Missing]:
        named = (name for name in analyse(code).commands if _UNKNOWN not in name)
        absent = [name for name in named if not which(name, self.environment, self.folder, self.mounts)]
        # Only bash knows its builtins and functions.
        for name in self._lacking(["/bin/bash", "-c", _BASH_LACKS, "bash"], absent):
            yield Missing(name, is_reached and _is_sure_to_start(name, _bare(code)))

    def in_python(self, payload: Payload, interpreter: Sequence[str]) -> Iterator[Missing]:
        """Only what the script does whatever its arguments."""
        with suppress(SyntaxError):
            statements = list(_unconditional(ast.parse(payload.source).body))
            # Snakemake adds its own search path to the script's.
            known, path = sys.stdlib_module_names, [*payload.sources, *sys.path]
            modules = dict.fromkeys(_imports(statements))
            absent = [name for name in modules if name not in known and not PathFinder.find_spec(name, path)]
            for name in self._lacking([*interpreter, "-c", _PYTHON_LACKS], absent):
                yield Missing(name, not re.search(r"sys\.path|addsitedir", payload.source), "Python module")
            is_plain = not re.search(r"PATH|shell\.prefix|chdir|exit\(", payload.source)
            for code in _shell_calls(statements):
                yield from self.commands(code, is_plain)

    def in_r(self, source: str, interpreter: Sequence[str]) -> Iterator[Missing]:
        packages = list(dict.fromkeys(_R_LIBRARY.findall(source)))
        for name in self._lacking([*interpreter, "--vanilla", "-e", _R_LACKS], packages):
            yield Missing(name, not re.search(r"\.libPaths|install|renv|source\(", source), "R package")

    def _lacking(self, asker: Sequence[str], names: Sequence[str]) -> list[str]:
        if not names:
            return []
        command, variables = [*asker, *names], self.environment
        if self.mounts:
            command, variables = self.mounts.starting(command), os.environ
        answer = subprocess.run(command, cwd=self.folder, env=variables, input=b"", capture_output=True)
        return [name for name in names if name in os.fsdecode(answer.stdout).splitlines()]


def _bare(code: str) -> str:
    return _QUOTE_OR_COMMENT.sub(" ", code)


def _is_sure_to_start(name: str, code: str) -> bool:
    """A program that is given by a path may be one that the command makes or unpacks first."""
    if not (line := re.search(rf"(?<![\w./-]){re.escape(name)}(?![\w./-]).*", code)):
        return False
    before = code[: line.start()]
    if "/" in name and (re.search(r"\b(?:cd|pushd)\s", before) or analyse(before).commands):
        return False
    return not _DOUBT.search(code, 0, line.end())


def _unconditional(body: Iterable[ast.stmt]) -> Iterator[ast.stmt]:
    for statement in body:
        yield from _unconditional(statement.body) if isinstance(statement, ast.With) else [statement]


def _imports(statements: Iterable[ast.stmt]) -> Iterator[str]:
    for statement in statements:
        if isinstance(statement, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in statement.names)
        elif isinstance(statement, ast.ImportFrom) and statement.module and not statement.level:
            yield statement.module.partition(".")[0]


def _shell_calls(statements: Iterable[ast.stmt]) -> Iterator[str]:
    for statement in statements:
        match statement:
            case ast.Expr(ast.Call(ast.Name("shell"), [text, *_])):
                yield _FIELD.sub(lambda f: f[0][0] if f[0] in ("{{", "}}") else _UNKNOWN, _text_of(text))


def _text_of(node: ast.expr) -> str:
    match node:
        case ast.Constant(str(text)):
            return text
        case ast.JoinedStr(parts):
            return "".join(map(_text_of, parts))
        case ast.BinOp(left, ast.Add(), right):
            return _text_of(left) + _text_of(right)
    return _UNKNOWN
