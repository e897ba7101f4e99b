"""What `shell.prefix`, `shell.suffix` and `shell.executable` have set."""

from copy import copy
from typing import Any

from snakemake.shell import shell

_NAMES = ("_process_prefix", "_process_suffix", "_process_args")


def read() -> tuple[Any, ...]:
    return tuple(copy(getattr(shell, name)) for name in _NAMES)


def restore(settings: tuple[Any, ...]) -> None:
    for name, value in zip(_NAMES, settings, strict=True):
        setattr(shell, name, value)
