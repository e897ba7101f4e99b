"""What a machine has or lacks, with the remedy."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

from snakemake_tee.core.errors import TeeError


@dataclass(frozen=True)
class Probe:
    name: str
    ok: bool
    finding: str
    #: Empty when `ok`.
    remedy: str = ""

    @classmethod
    def of(cls, name: str, attempt: Callable[[], str | None], finding: str = "") -> Self:
        """`attempt` raises what is missing, and may return its own finding."""
        try:
            return cls(name, True, attempt() or finding)
        except TeeError as error:
            return cls(name, False, error.cause, error.remedy)
