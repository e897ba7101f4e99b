"""What a Snakefile's top level does to imported modules. A `run:` job has to do the same, or be refused."""

import ast
import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from types import ModuleType
from typing import Any

_SETTER = re.compile(r"seed|use|rc|set\w*|register\w*")


def settings(statements: Sequence[ast.stmt], known: Mapping[str, Any]) -> list[ast.stmt]:
    """Those that can be repeated."""
    return [node for node in statements if _changed_module(node, known)]


def unrepeatable(
    statements: Sequence[ast.stmt], known: Mapping[str, Any], used: Collection[str]
) -> str | None:
    """A change, conditional or by drawing seeded numbers, that matters to code with the `used` names."""
    nodes = [node for statement in statements for node in _executed(statement)]
    calls = [ast.unparse(node.func) for node in nodes if isinstance(node, ast.Call)]
    for node in nodes:
        if node not in statements and _changed_module(node, known) in used:
            return ast.unparse(node)
    for seeding in (call for call in calls if call.rpartition(".")[2] == "seed"):
        generator = seeding.removesuffix("seed")
        draws = [call for call in calls if call != seeding and call.startswith(generator)]
        if not generator or (draws and generator.partition(".")[0] in used):
            return f"{seeding}() and other random numbers in the Snakefile"
    return None


def _executed(node: ast.AST) -> Iterator[ast.AST]:
    if not isinstance(node, ast.FunctionDef | ast.Lambda):
        yield node
        for child in ast.iter_child_nodes(node):
            yield from _executed(child)


def _changed_module(node: ast.AST, known: Mapping[str, Any]) -> str | None:
    match node:
        case ast.Expr(ast.Call(ast.Attribute(root, name))) if _SETTER.fullmatch(name):
            pass
        case ast.Assign([ast.Attribute(root) | ast.Subscript(root)]):
            pass
        case ast.AugAssign(ast.Attribute(root) | ast.Subscript(root)):
            pass
        case _:
            return None
    while isinstance(root, ast.Attribute | ast.Subscript):
        root = root.value
    # The job has Snakemake's environment already.
    if (
        isinstance(root, ast.Name)
        and isinstance(module := known.get(root.id), ModuleType)
        and module is not os
    ):
        return root.id
    return None
