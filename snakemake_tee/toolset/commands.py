"""What the enclave's shell makes of a command: what it refuses, and which programs it would start."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

from snakemake_tee.core import native
from snakemake_tee.core.models import Frozen


@dataclass(frozen=True)
class Refusal:
    construct: str
    line: int
    rewrite: str


class Analysis(Frozen):
    refusals: tuple[Refusal, ...]
    commands: tuple[str, ...]
    probed: tuple[str, ...]
    """Programs that it only asks about, and that need not exist."""
    scripts: tuple[str, ...]
    """Files that it reads as shell code."""


def analyse_all(scripts: Sequence[str]) -> list[Analysis]:
    return [Analysis(**answer) for answer in native.ask("check", scripts)]


@lru_cache(maxsize=256)
def analyse(script: str) -> Analysis:
    return analyse_all([script])[0]
