"""Turns the Python of a `run:` or template rule into a script, which can start wherever a command can.

Snakemake would parse the whole workflow again to run such a rule. A job may see too little of the project for
that, so the rule's function travels as a pickle, with the Snakefile's values that it names.
"""

import ast
import dis
import inspect
import io
import os
import re
import sys
import tempfile
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import cache, cached_property, partial
from pathlib import PurePath
from types import CodeType, FunctionType, SimpleNamespace
from typing import Any

import cloudpickle
import snakemake.api  # noqa: F401 - snakemake.workflow cannot be imported before it.
from snakemake.checkpoints import Checkpoints
from snakemake.common import Rules, get_snakemake_searchpaths
from snakemake.io import _IOFile
from snakemake.parser import parse
from snakemake.shell import shell
from snakemake.workflow import Workflow

from snakemake_tee.integration import module_state, rule_proxies, shell_settings

_FIELD = re.compile(r"\{([A-Za-z_]\w*)")
_DEPLOYMENT = ("conda_env", "env_modules", "container_img", "bench_record", "jobid", "runtime_paths")
_FROM_WORKFLOW = ("basedir", "main_snakefile", "workdir_init", "config", "global_resources")
# A remote owner moves a script of this shape to the cluster's paths, as it does Snakemake's own.
_SCRIPT = """\
import sys; assert sys.version_info[:2] == {version}, "a run: rule needs Python {version[0]}.{version[1]}"
known = len(sys.path)
sys.path.extend({folders!r}); sys.path[:] = sys.path[known:] + sys.path[:known]
import pickle; function, values, set_up, shell_state, arguments = pickle.loads({pickled!r});
from snakemake.shell import shell
shell._process_prefix, shell._process_suffix, shell._process_args = shell_state
function.__globals__.update(values)
set_up()
function(**arguments)
"""
_parsed: dict[str, ast.Module] = {}


@dataclass(frozen=True)
class Code:
    source: str
    """The function and the Snakefile's others that it calls."""
    set_up: FunctionType
    """Repeats the Snakefile's statements that change an imported module, such as `random.seed(1)`."""
    values: dict[str, Any]
    folders: tuple[str, ...]
    assigned: frozenset[str]
    """Those of the values that some function assigns, in whole or in part."""
    for_params: frozenset[str]
    """Those that only its params functions name."""

    @cached_property
    def texts(self) -> list[str]:
        constants = (
            node.value for node in ast.walk(ast.parse(self.source)) if isinstance(node, ast.Constant)
        )
        return [text for text in (*constants, *self.values.values()) if isinstance(text, str)]

    @property
    def data(self) -> dict[str, Any]:
        """The values that can be shown for approval."""
        kinds = (str, int, float, list, tuple, set, dict)
        return {name: value for name, value in sorted(self.values.items()) if isinstance(value, kinds)}


def run_as_script(function: Any, with_code: Callable[[Callable[[Code], str]], str], *values: Any) -> None:
    """Takes the place of the rule's function in Snakemake's `run_wrapper`."""
    named = inspect.signature(function).bind(*values).arguments
    text = with_code(partial(_script, function, named | dict.fromkeys(_DEPLOYMENT)))
    os.makedirs(".snakemake/scripts", exist_ok=True)
    with tempfile.NamedTemporaryFile("w", dir=".snakemake/scripts", suffix=".run.py") as file:
        file.write(text)
        file.flush()
        context = {name: named[name] for name in (*_DEPLOYMENT, "conda_base_path", "resources", "threads")}
        shell("{python} {script:q}", python=sys.executable, script=file.name, is_shell=True, **context)


def _script(function: Any, arguments: dict[str, Any], code: Code) -> str:
    state = shell_settings.read()
    return _SCRIPT.format(
        version=sys.version_info[:2],
        folders=[*code.folders, *get_snakemake_searchpaths()],
        pickled=pickled(
            (function, code.values, code.set_up, state, arguments), set(re.findall(r"\w+", code.source))
        ),
    )


@cache
def obstacle(rule: Any) -> str | None:
    """What the rule's code depends on, and cannot be given in another process."""
    values = code_of(rule).values
    for name, value in values.items():
        if not (isinstance(value, FunctionType) or _can_travel(value)):
            return f"the live object {name}"
    return module_state.unrepeatable(list(_statements(rule.workflow)), rule.run_func.__globals__, values)


@cache
def code_of(rule: Any) -> Code:
    """With the values of its first use. `parsed_values.with_code` has those that a job gets."""
    return read_code(rule)


def read_code(rule: Any) -> Code:
    function, workflow = rule.run_func, rule.workflow
    known, statements = function.__globals__, list(_statements(workflow))
    settings = list(map(ast.unparse, module_state.settings(statements, known)))
    defined: dict[str, Any] = {}
    text = "\n    ".join(["def set_up():", *settings, "pass"])
    exec(compile(text, function.__code__.co_filename, "exec"), known, defined)
    values = _named_by(function, defined["set_up"], *rule.params)
    fixed = (param for param in rule.params if not callable(param))
    for_params = frozenset(values.keys() - _named_by(function, defined["set_up"], *fixed))
    called = {function.__code__.co_name, *values}
    functions = [node for node in statements if isinstance(node, ast.FunctionDef) and node.name in called]
    # The decorators of a rule's function hold its directives, and the Snakefile's path on this machine.
    source = [re.sub(r"(?m)^@workflow\..*\n", "", ast.unparse(node)) for node in functions]
    homes = {file.get_basedir().get_path_or_uri(secret_free=True) for file in workflow.included}
    within = tuple(f"{home}/" for home in (os.getcwd(), *homes))
    folders = [
        path
        for path in map(os.path.abspath, sys.path)
        if f"{path}/".startswith(within) and not path.startswith((sys.prefix, sys.base_prefix))
    ]
    assigned = frozenset(values.keys() & _assigned_by_functions(*statements))
    text = "\n".join([*settings, *source])
    return Code(text, defined["set_up"], values, tuple(dict.fromkeys(folders)), assigned, for_params)


def _named_by(function: FunctionType, *others: object) -> dict[str, Any]:
    known, values, pending = function.__globals__, dict[str, Any](), [function, *others]
    for item in pending:
        names = set(_names(item)) - set(function.__code__.co_varnames)
        for name in sorted(names & known.keys() - values.keys()):
            values[name] = known[name]
            pending.append(known[name])
    return values


@cache
def _assigned_by_functions(*statements: ast.stmt) -> set[str]:
    nodes = (node for statement in statements for node in ast.walk(statement))
    found = set[str]()
    for node in (inner for one in nodes if isinstance(one, ast.FunctionDef) for inner in ast.walk(one)):
        if isinstance(node, ast.Global):
            found.update(node.names)
        elif isinstance(node, ast.Attribute | ast.Subscript) and not isinstance(node.ctx, ast.Load):
            found.add(re.split(r"[.\[]", ast.unparse(node))[0])
    return found


def top_level(workflow: Any) -> Iterator[tuple[str, ast.Module]]:
    """The Python that Snakemake has made of each of its files."""
    for file in workflow.included:
        if (path := file.get_path_or_uri(secret_free=True)) not in _parsed:
            _parsed[path] = ast.parse(parse(file, workflow, {})[0])
        yield path, _parsed[path]


def _statements(workflow: Any) -> Iterator[ast.stmt]:
    return (statement for _, module in top_level(workflow) for statement in module.body)


def _names(item: object) -> Iterator[str]:
    """`shell()` looks up the fields of its text among the globals, so those count too."""
    if isinstance(item, FunctionType) and _is_from_a_snakefile(item):
        item = item.__code__
    if isinstance(item, str):
        yield from _FIELD.findall(item)
    elif isinstance(item, CodeType):
        yield from (one.argval for one in dis.get_instructions(item) if one.opname == "LOAD_GLOBAL")
        for constant in item.co_consts:
            yield from _names(constant)


def _is_from_a_snakefile(function: FunctionType) -> bool:
    return function.__code__.co_filename in getattr(function.__globals__.get("workflow"), "linemaps", ())


class _Pickler(cloudpickle.Pickler):
    """Replaces Snakemake's live objects by what can be read from them."""

    def __init__(self, stream: io.BytesIO, mentioned: Collection[str]) -> None:
        super().__init__(stream, protocol=4)
        self._mentioned = mentioned

    def reducer_override(self, value: Any) -> Any:
        if (isinstance(value, FunctionType) and _is_from_a_snakefile(value)) or (
            isinstance(value, type) and value.__module__ is None
        ):
            # The job cannot import these, and this makes them travel whole.
            value.__module__ = "__main__"
        if isinstance(value, _IOFile):
            return str, (str(value),)
        if isinstance(value, PurePath):
            # In one piece, which a remote owner can move to the cluster's path.
            return type(value), (str(value),)
        if isinstance(value, Checkpoints):
            raise TypeError("checkpoints need the job graph")
        if isinstance(value, Rules):
            return SimpleNamespace, (), rule_proxies.attributes(value, self._mentioned, _can_travel)
        if isinstance(value, Workflow):
            fields = {name: getattr(value, name) for name in _FROM_WORKFLOW}
            return SimpleNamespace, (), fields | {"cores": value.resource_settings.cores}
        return super().reducer_override(value)


def _can_travel(value: object) -> bool:
    return pickle_of(value) is not None


def pickle_of(value: object) -> bytes | None:
    try:
        return pickled(value)
    except Exception:  # An object's own reducer can raise anything.
        return None


def pickled(value: object, mentioned: Collection[str] = ()) -> bytes:
    stream = io.BytesIO()
    _Pickler(stream, mentioned).dump(value)
    return stream.getvalue()
