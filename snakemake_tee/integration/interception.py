"""Takes over the one call by which Snakemake starts a `shell:`, `script:` or `wrapper:` rule.

Snakemake still formats the command, activates environments and writes script preambles, so a
confidential job runs exactly what a plain one would.
"""

import glob
import re
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from importlib import import_module
from pathlib import Path
from typing import Any

from snakemake_tee.core.jobs import Payload
from snakemake_tee.integration.overlay import Overlay

_LONG_COMMAND = re.compile(r'"[^"]*" "(.*/\.snakemake/shell_tmp\.\w+/script\.sh)"')
_SCRIPT = re.compile(r"\.snakemake/scripts/tmp\w{8}\.")
_FIXED_SCRIPT = ".snakemake/scripts/job."


Starter = Callable[[Payload], object]
"""Returns as much of a `subprocess.Popen` as Snakemake uses: `pid`, `wait`, `kill` and `terminate`."""
_starter: ContextVar[Starter | None] = ContextVar("starter", default=None)


def _popen(command: str, **options: Any) -> Any:
    start = _starter.get()
    # Snakemake reads the output only when it asks an environment for its Python.
    if start is None or options["stdout"] == subprocess.PIPE:
        return subprocess.Popen(command, **options)
    return start(_payload(command, options["executable"], options["env"]))


def _payload(command: str, shell: str | None, environment: dict[str, str]) -> Payload:
    if long_command := _LONG_COMMAND.fullmatch(command):
        command = Path(long_command[1]).read_text()
    scripts = {}
    if generated := _SCRIPT.search(command):
        for path in glob.glob(f"{generated[0]}*"):
            scripts[path.replace(generated[0], _FIXED_SCRIPT)] = Path(path).read_text()
        command = command.replace(generated[0], _FIXED_SCRIPT)
    # Bytecode caches would be kept as sealed outputs.
    return Payload(shell or "/bin/sh", command, environment | {"PYTHONDONTWRITEBYTECODE": "1"}, scripts)


@contextmanager
def intercepting(start: Starter) -> Iterator[None]:
    """Within the block and on this thread only, `start` replaces the start of a rule's command."""
    module: Any = import_module("snakemake.shell")
    if module.sp is subprocess:
        module.sp = Overlay(subprocess, Popen=_popen)
    token = _starter.set(start)
    try:
        yield
    finally:
        _starter.reset(token)
