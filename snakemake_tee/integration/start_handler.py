"""A remote owner builds each job without running `onstart`, so no job may depend on what that changes.

`plan` and `approve` go by the handler's text. That cannot show everything, so a run has a `StartWatch` too.
"""

import ast
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import cache, partial
from types import FunctionType
from typing import Any, NamedTuple

from snakemake_tee.core.errors import TeeError
from snakemake_tee.integration.describing import source_of
from snakemake_tee.integration.foresight import attempt, tentatively
from snakemake_tee.integration.inline import top_level
from snakemake_tee.integration.shared_values import fields_of

_CHANGING = re.compile(r"add|append|clear|discard|extend|insert|pop|popitem|remove|setdefault|update")
_KEY = r"""(?:(?:\[|\.get\()\[?["'](\w+)["'])?"""


class Value(NamedTuple):
    """A global, or one of its items."""

    name: str
    key: str | None = None

    def meets(self, other: "Value") -> bool:
        return self.name == other.name and (self.key == other.key or None in (self.key, other.key))

    def __str__(self) -> str:
        return f'`{self.name}["{self.key}"]`' if self.key else f"`{self.name}`"


ENVIRONMENT, SHELL = Value("os.environ"), Value("shell.prefix()")
BY_THE_OWNER = "the owner's broker builds its jobs without running that"


def foreseen_refusals(workflow: Any, jobs: Iterable[Any]) -> Iterator[TeeError]:
    if has_handler(workflow) and (changed := _changed_by(_reached(workflow, [workflow._onstart]))):
        uses = {job.rule.name: uses_of(job) for job in one_of_each_rule(jobs)}
        yield from refusals(uses, changed, BY_THE_OWNER)


def one_of_each_rule(jobs: Iterable[Any]) -> Collection[Any]:
    return {job.rule.name: job for job in jobs}.values()


def has_handler(workflow: Any) -> bool:
    return "onstart" in workflow.globals and not workflow.execution_settings.no_hooks


def refusals(
    uses: Mapping[str, Collection[Value]], changed: Collection[Value], reason: str
) -> Iterator[TeeError]:
    """`uses` is by rule."""
    for value in sorted(changed, key=str):
        if rule := next((rule for rule, used in uses.items() if any(map(value.meets, used))), None):
            more = ", and name the variable under `envvars:`" if value.meets(ENVIRONMENT) else ""
            more += ", or pass the rule only the items that it needs" if value == fixed_params(rule) else ""
            yield TeeError(
                f"rule {rule} depends on {value}, which `onstart` changes, but {reason}",
                f"Set it at the Snakefile's top level{more}.",
            )


def fixed_params(rule: str) -> Value:
    """Such a param may be the very object that a global names, as in `params: config`."""
    return Value(f"rules.{rule}.params")


def uses_of(job: Any) -> set[Value]:
    """Any program may read any environment variable."""
    return {ENVIRONMENT, fixed_params(job.rule.name), *_used_by(job)}


def _used_by(job: Any) -> Iterator[Value]:
    rule, workflow = job.rule, job.rule.workflow
    code = _reached(workflow, [*rule.params, *(one._evaluator for one in rule.resources.values())])
    # Snakemake reads the Snakefile again for a `run:` block.
    if rule.is_template_engine or (rule.is_run and workflow.use_threads):
        code += _reached(workflow, [rule.run_func])
    # What the job's own functions fill in, such as a cache, they do for the owner too.
    own = {value.name for value in _changed_by(code)} - {"config"}
    yield from (value for node in code for value in _read_by(node) if value.name not in own)
    if job.is_shell:
        for field in fields_of(rule.shellcmd):
            name, key = re.findall(r"(\w*)(?:\[(\w+)\])?", field)[0]
            if name not in rule.run_func.__code__.co_varnames:
                yield Value(name, key or None)
    elif not job.is_run:
        with tentatively(job):
            source = attempt(lambda: source_of(job)[0]) or ".config"
        yield from (Value("config", key or None) for key in re.findall(rf"[.@_]config\b{_KEY}", source))
    if not job.is_run or workflow.use_threads:
        yield SHELL


def _reached(workflow: Any, functions: Iterable[Any]) -> list[ast.AST]:
    """Their definitions, and those of the Snakefile's functions that they name."""
    places, found, pending = _definitions(*top_level(workflow)), list[ast.AST](), list(functions)
    for function in pending:
        if isinstance(function, partial):
            pending.append(function.func)
        elif isinstance(function, FunctionType):
            place = function.__code__.co_filename, function.__code__.co_firstlineno
            for node in (node for node in places.get(place, ()) if node not in found):
                found.append(node)
                pending += (function.__globals__.get(value.name) for value in _read_by(node))
            pending += (one for one in _enclosed(function) if not any(one is other for other in pending))
    return found


def _enclosed(function: FunctionType) -> list[FunctionType]:
    """Snakemake wraps some functions in its own."""
    held = (attempt(partial(getattr, cell, "cell_contents")) for cell in function.__closure__ or ())
    return [one for one in held if isinstance(one, FunctionType)]


@cache
def _definitions(*files: tuple[str, ast.Module]) -> dict[tuple[str, int], list[ast.AST]]:
    found: dict[tuple[str, int], list[ast.AST]] = {}
    for path, module in files:
        for node in ast.walk(module):
            if isinstance(node, ast.FunctionDef | ast.Lambda):
                first = min(one.lineno for one in (node, *getattr(node, "decorator_list", ())))
                found.setdefault((path, first), []).append(node)
    return found


def _body(function: Any) -> list[ast.AST]:
    """Without its decorators, which hold a rule's directives."""
    parts = function.body if isinstance(function.body, list) else [function.body]
    return [node for part in parts for node in ast.walk(part)]


def _locals(function: Any) -> set[str]:
    nodes = _body(function)
    names = {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    names |= {node.arg for node in ast.walk(function.args) if isinstance(node, ast.arg)}
    return names.difference(*(node.names for node in nodes if isinstance(node, ast.Global)))


def _read_by(function: ast.AST) -> Iterator[Value]:
    own, inner = _locals(function), set[ast.AST]()
    for node in _body(function):
        if node not in inner and (value := _value(node)) and value.name not in own:
            yield value
        if isinstance(node, ast.Attribute | ast.Subscript):
            inner.add(node.value)
        elif isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
            inner.add(node.func)


def _changed_by(functions: Iterable[ast.AST]) -> set[Value]:
    return {
        value
        for function in functions
        for value in {_target(node) for node in _body(function)}
        if value and value.name not in _locals(function)
    }


def _target(node: ast.AST) -> Value | None:
    match node:
        case ast.Name(ctx=use) | ast.Attribute(ctx=use) | ast.Subscript(ctx=use):
            return None if isinstance(use, ast.Load) else _value(node)
        case ast.Call(ast.Attribute(ast.Name("shell"), "prefix" | "suffix" | "executable")):
            return SHELL
        case ast.Call(ast.Attribute(ast.Name("os" | "shutil" | "sys"))):
            return None
        case ast.Call(ast.Attribute(attr=method)) if _CHANGING.fullmatch(method):
            return _value(node)
    return None


def _value(node: ast.AST, key: object = None) -> Value | None:
    """The one that an expression is part of."""
    match node:
        case ast.Attribute(ast.Name("os"), "environ") | ast.Name("environ"):
            name = ENVIRONMENT.name
        case ast.Attribute(ast.Name("workflow"), "config" as name) | ast.Name(name):
            pass
        case ast.Subscript(whole, ast.Constant(key)):
            return _value(whole, key)
        case ast.Call(ast.Attribute(whole, "get" | "pop" | "setdefault"), [ast.Constant(key), *_]):
            return _value(whole, key)
        case ast.Subscript(whole) | ast.Attribute(whole) | ast.Call(ast.Attribute(whole)):
            return _value(whole)
        case _:
            return None
    return Value(name, None if key is None else str(key))
