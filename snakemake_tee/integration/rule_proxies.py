"""Snakemake's `rules`, as plain values that can travel to a `run:` job."""

from collections.abc import Callable, Collection, Iterable
from functools import partial
from types import SimpleNamespace
from typing import Any, NoReturn

from snakemake.io import is_callable
from snakemake.iocontainers import Namedlist

_OF_A_RULE = (
    *("name", "docstring", "message", "priority", "shellcmd", "script", "wrapper", "notebook"),
    *("shadow_depth", "is_checkpoint", "lineno", "wildcard_constraints", "wildcard_names"),
)


def attributes(
    rules: Any, mentioned: Collection[str], can_travel: Callable[[object], bool]
) -> dict[str, Any]:
    """Functions and params, which may hold any amount of data, go only with the `mentioned` rules."""
    proxies = {
        name: _snapshot(proxy, can_travel if name in mentioned else None)
        for name, proxy in rules._rules.items()
    }
    return proxies | {"has": dict.fromkeys(proxies).__contains__}


def _snapshot(proxy: Any, can_travel: Callable[[object], bool] | None) -> SimpleNamespace:
    """What cannot travel is left out, so that using it fails."""
    rule = proxy.rule
    facts = {name: getattr(rule, name) for name in _OF_A_RULE}
    facts |= {
        name: type(files)(files, custom_map=str)
        for name, files in (("output", rule.output), ("log", rule.log))
    }
    found = {
        "rule": SimpleNamespace(**{name: it for name, it in facts.items() if can_travel and can_travel(it)}),
        "input": _replaced(proxy.input, map(partial(_input, rule, can_travel), rule.input)),
        "output": proxy.output,
        "log": proxy.log,
    }
    if rule.benchmark:
        found["benchmark"] = proxy.benchmark
    if can_travel and can_travel(proxy.params):
        found["params"] = proxy.params
    return SimpleNamespace(**found)


def _replaced(files: Namedlist, items: Iterable[object]) -> Namedlist:
    """Under the same names."""
    following = iter(items)
    return type(files)(files, custom_map=lambda _: next(following))


def _input(rule: Any, can_travel: Callable[[object], bool] | None, item: Any) -> object:
    if not is_callable(item):
        return str(item)
    function = getattr(getattr(item, "_file", item), "callable", item)
    # Snakemake's own wrapper asks the live workflow for a module's prefix and the default storage.
    if _moves_paths(rule) or not (can_travel and can_travel(function)):
        return _refusing(rule.name)

    def inner(wildcards: Any) -> Any:
        files = function(wildcards)
        return files if isinstance(files, str | dict) or not isinstance(files, Iterable) else list(files)

    return inner


def _moves_paths(rule: Any) -> bool:
    modifier = rule.input_modifier
    while modifier and not (modifier.prefix or modifier.modifies_prefixes):
        modifier = modifier.inner_modifier
    return bool(modifier or rule.workflow.storage_settings.default_storage_provider)


def _refusing(name: str) -> Callable[[Any], NoReturn]:
    def inner(_: Any) -> NoReturn:
        raise RuntimeError(
            f"an input function of rule {name} needs the live workflow, which a confidential job lacks. "
            "Call it under `params:` instead."
        )

    return inner
