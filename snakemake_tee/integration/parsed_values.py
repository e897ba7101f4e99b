"""The Snakefile's values as a plain run gives them to a `run:` block.

Snakemake reads the Snakefile again for each such job, and calls only that job's functions. What `onstart` or
another job's functions have changed in this process must therefore not reach it.
"""

import pickle
import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache, partial
from types import FunctionType, ModuleType
from typing import Any, TypeVar

import snakemake.api  # noqa: F401 - snakemake.workflow cannot be imported before it.
from snakemake.workflow import Workflow

from snakemake_tee.core.errors import TeeError
from snakemake_tee.integration import shell_settings
from snakemake_tee.integration.foresight import attempt
from snakemake_tee.integration.forks import in_a_copy
from snakemake_tee.integration.inline import Code, code_of, pickle_of, pickled, read_code
from snakemake_tee.protocol.digests import plain_text

Result = TypeVar("Result")
# A fork would inherit the locks of another thread that is pickling.
_lock = threading.Lock()


@dataclass(frozen=True)
class _Parsed:
    """The globals of a Snakefile or module."""

    bindings: dict[str, Any]
    pickles: dict[str, bytes]
    """Of those that can change in place."""
    together: bytes
    """The same in one pickle, in which they still share their parts."""
    shell: tuple[Any, ...]

    def changed(self, known: dict[str, Any], names: Iterable[str]) -> list[str]:
        return [
            name
            for name in names
            if known.get(name) is not self.bindings.get(name)
            or (name in self.pickles and pickle_of(known.get(name)) != self.pickles[name])
        ]

    def restore(self, known: dict[str, Any]) -> None:
        for name in known.keys() - self.bindings.keys():
            del known[name]
        known.update(self.bindings)
        altered, copies = self.changed(known, self.pickles), pickle.loads(self.together)
        known.update((name, copies[name]) for name in altered)
        shell_settings.restore(self.shell)


@dataclass(frozen=True)
class Replay:
    """What a job got that this process does not show."""

    new: list[str]
    """The names to which its own functions gave another value."""
    data: str | None
    """`Code.data` as text, if it has one."""


_parsed: dict[int, _Parsed] = {}
_replays: dict[Any, Replay] = {}


@cache
def remember_parsed_values() -> None:
    """Call it before Snakemake reads the Snakefile."""
    check = Workflow.check

    def checking(workflow: Any) -> None:
        check(workflow)
        _parsed.clear()
        for rule in workflow.rules:
            if rule.is_run:
                _as_parsed(rule)

    Workflow.check = checking


def with_code(job: Any, look: Callable[[Code], Result]) -> Result:
    """Calls `look` while the Snakefile's values are as the job must get them. It may do so in a fork."""
    rule = job.rule
    if rule.is_template_engine or rule.workflow.use_threads:
        # Snakemake runs these in its own process.
        return look(read_code(rule))
    with _lock:
        code, parsed = code_of(rule), _as_parsed(rule)
        _replays.pop(rule, None)
        if not (
            code.assigned
            or parsed.changed(rule.run_func.__globals__, code.values)
            or parsed.shell != shell_settings.read()
        ):
            return look(code)
        result, _replays[rule] = in_a_copy(rule.workflow, partial(_replayed, job, parsed, look))
        return result


def last_replay(rule: Any) -> Replay | None:
    """None if the last of its jobs to be built got this process's values."""
    return _replays.get(rule)


def _replayed(job: Any, parsed: _Parsed, look: Callable[[Code], Result]) -> tuple[Result, Replay]:
    rule, known = job.rule, job.rule.run_func.__globals__

    def used() -> dict[str, bytes | None]:
        return {name: pickle_of(value) for name, value in read_code(rule).values.items()}

    def params() -> str:
        return plain_text(list(rule.expand_params(job.wildcards_dict, job.input, job.output, job)[0]))

    def call_own_functions() -> str:
        rule.expand_input(job.wildcards_dict)
        attempt(partial(rule.expand_resources, job.wildcards_dict, job.input, job.attempt))
        return params()

    live, live_params, bindings = used(), attempt(params), dict(known)
    parsed.restore(known)
    restored, own_params, last = used(), call_own_functions(), used()
    # The first call may share other parts of an equal value than the later ones, which a pickle shows.
    for _ in range(2):
        call_own_functions()
        earlier, last = last, used()
        unsteady = {name for name in last if last[name] != earlier.get(name)} - code_of(rule).for_params
        if not unsteady:
            break
    else:
        raise TeeError(
            f"rule {rule.name} uses `{min(unsteady)}`, which its own functions change each time that "
            "they are called",
            "Have a function under `params:` return the value, and store it nowhere.",
        )
    code = read_code(rule)
    result, data = look(code), attempt(partial(plain_text, code.data))
    known.update(bindings)
    # A param such as the time differs between any two calls.
    if live_params not in (None, own_params) and live_params == attempt(params):
        raise TeeError(
            f"the params of rule {rule.name} depend on what `onstart` or another job's function has changed",
            "A plain run would not show that to a `run:` block. Set it at the Snakefile's top level.",
        )
    new = [name for name in last if last[name] not in (restored.get(name), live.get(name))]
    return result, Replay(new, data)


def _as_parsed(rule: Any) -> _Parsed:
    known, snakemakes = rule.run_func.__globals__, rule.workflow.vanilla_globals
    if id(known) not in _parsed:
        pickles = {
            name: found
            for name, value in known.items()
            if not (isinstance(value, FunctionType | ModuleType) or value is snakemakes.get(name))
            and name not in ("rules", "__builtins__")
            and (found := pickle_of(value))
        }
        together = pickled({name: known[name] for name in pickles})
        _parsed[id(known)] = _Parsed(dict(known), pickles, together, shell_settings.read())
    return _parsed[id(known)]
