"""Sees what `onstart` really changes, and refuses each job that should not have seen that."""

import os
from collections.abc import Callable, Collection, Iterable, Iterator
from types import FunctionType, ModuleType
from typing import Any

from snakemake.exceptions import WorkflowError

from snakemake_tee.core.errors import TeeError, combined
from snakemake_tee.integration import checkpoints, shell_settings, start_handler
from snakemake_tee.integration.inline import pickle_of
from snakemake_tee.integration.start_handler import ENVIRONMENT, SHELL, Value, fixed_params, one_of_each_rule

_SPAWNED = "a plain run builds a job with `shadow:` or `run:` anew, without running that"


class StartWatch:
    def __init__(self, workflow: Any, uses_of: Callable[[Any], Collection[Value]], reason: str) -> None:
        self._workflow, self._uses_of, self._reason = workflow, uses_of, reason
        self._changed: dict[int, set[Value]] = {}
        """By the globals of each Snakefile or module."""

    @classmethod
    def for_the_owner(cls, workflow: Any) -> "StartWatch":
        return cls(workflow, start_handler.uses_of, start_handler.BY_THE_OWNER)

    @classmethod
    def for_spawned_jobs(cls, workflow: Any) -> "StartWatch":
        return cls(workflow, _used_when_spawned, _SPAWNED)

    def begin(self, pending: Collection[Any], protected: Collection[Any]) -> None:
        """Ends the run before its first job if one of the `protected` jobs is refused."""
        workflow, handler = self._workflow, self._workflow._onstart
        if not start_handler.has_handler(workflow):
            return
        used = {value.name for job in one_of_each_rule(pending) for value in self._uses_of(job)}
        may_grow = checkpoints.has_any(workflow)
        spaces = {id(known): known for known in map(_globals_of, workflow.rules)}

        def states() -> dict[int, set[tuple[Value, object]]]:
            return {
                key: set(_state(workflow, known, known.keys() if may_grow else used))
                for key, known in spaces.items()
            }

        def watched(log: object) -> None:
            before = states()
            handler(log)
            self._changed = {key: {one for one, _ in now ^ before[key]} for key, now in states().items()}
            if refusals := self.refusals(protected):
                raise WorkflowError(str(combined("snakemake-tee refuses this run:", refusals)))

        workflow._onstart = watched

    def refusals(self, jobs: Iterable[Any]) -> list[TeeError]:
        found: list[TeeError] = []
        one_each = one_of_each_rule(jobs)
        for key, changed in self._changed.items():
            own = (job for job in one_each if changed and id(_globals_of(job.rule)) == key)
            uses = {job.rule.name: self._uses_of(job) for job in own}
            found += start_handler.refusals(uses, changed, self._reason)
        return found


def _globals_of(rule: Any) -> dict[str, Any]:
    known: dict[str, Any] = rule.run_func.__globals__
    return known


def _used_when_spawned(job: Any) -> set[Value]:
    """A new process inherits the environment, and `parsed_values` sees to the globals of a block."""
    if job.rule.workflow.use_threads or job.is_template_engine or not (job.is_shadow or job.is_run):
        return set()
    if job.is_run:
        return {fixed_params(job.rule.name)}
    return {value for value in start_handler.uses_of(job) if not value.meets(ENVIRONMENT)}


def _state(workflow: Any, known: dict[str, Any], names: Collection[str]) -> Iterator[tuple[Value, object]]:
    yield SHELL, repr(shell_settings.read())
    yield from ((Value(ENVIRONMENT.name, name), text) for name, text in os.environ.items())
    for rule in (rule for rule in workflow.rules if _globals_of(rule) is known):
        yield fixed_params(rule.name), pickle_of([param for param in rule.params if not callable(param)])
    for name in (known.keys() & names) - {"rules", "workflow", "__builtins__"}:
        if isinstance(value := known[name], dict):
            yield from ((Value(name, str(key)), pickle_of(item)) for key, item in value.items())
        elif not isinstance(value, FunctionType | ModuleType):
            yield Value(name), pickle_of(value)
