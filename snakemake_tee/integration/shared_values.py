"""What a job takes from the workflow besides its own files, wildcards, params and resources.

Those are checked word by word. All else must be as it was before any function saw a checkpoint's result.
"""

import os
import re
from collections.abc import Iterable, Iterator
from functools import partial
from string import Formatter
from typing import Any

from snakemake.utils import SequenceFormatter

from snakemake_tee.core.errors import TeeError
from snakemake_tee.core.jobs import DescribedJob
from snakemake_tee.integration import shell_settings
from snakemake_tee.integration.foresight import attempt
from snakemake_tee.integration.inline import code_of, pickled
from snakemake_tee.integration.parsed_values import last_replay


class SharedValues:
    def __init__(self, rules: Iterable[Any]) -> None:
        """Notes them as they are now."""
        self._rules = {rule.name: (rule, dict(_taken_by(rule))) for rule in rules}
        self._variables = dict(os.environ)

    def check(self, spec: DescribedJob) -> DescribedJob:
        """As soon as it is built, since the next job's functions could put a value back."""
        rule, noted = self._rules[spec.job.rule]
        changed = [what for what, value in _taken_by(rule) if value != noted.get(what)]
        if replay := last_replay(rule):
            changed += (f"`{name}`" for name in replay.new)
        changed += (
            f"the environment variable {name}"
            for name in spec.payload.environment
            if os.environ.get(name) != self._variables.get(name)
        )
        if changed:
            raise TeeError(
                f"{spec.job.label} uses {changed[0]}, which a function has changed after a checkpoint",
                "Have a function under `params:` return the value, and store it nowhere. Then approve again.",
            )
        return spec


def _taken_by(rule: Any) -> Iterator[tuple[str, object]]:
    function = rule.run_func
    known = function.__globals__
    yield "the shell's settings", shell_settings.read()
    if rule.shellcmd:
        for field in fields_of(rule.shellcmd):
            if re.split(r"[.\[]", field)[0] not in function.__code__.co_varnames:
                # The command of a module's rule is shown with the main Snakefile's names.
                texts = [attempt(partial(_text, field, names)) for names in (known, rule.workflow.globals)]
                yield f"`{{{field}}}`", texts
    elif rule.is_run:
        for name, value in code_of(rule).values.items():
            yield f"`{name}`", attempt(partial(pickled, (value, known.get(name))))
        yield "a global", attempt(partial(pickled, function))
    else:
        yield "`config`", attempt(partial(pickled, known["config"]))


def fields_of(template: str) -> Iterator[str]:
    for _, field, form, _ in Formatter().parse(template):
        if field:
            yield from (field, *fields_of(form or ""))


def _text(field: str, names: dict[str, Any]) -> str:
    return str(SequenceFormatter().vformat(f"{{{field}}}", (), names))
