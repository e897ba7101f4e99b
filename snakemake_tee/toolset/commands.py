"""What the enclave's shell makes of a command: what it refuses, and which programs it would start."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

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


_MOST_KNOWN = 1024
_known: dict[str, Analysis] = {}


def analyse_all(scripts: Sequence[str]) -> list[Analysis]:
    return [Analysis(**answer) for answer in native.ask("check", scripts)]


def analyse_ahead(scripts: Iterable[str]) -> dict[str, Analysis]:
    """Starts one program for all that are new, and remembers the answers."""
    found = {script: _known.get(script) for script in scripts}
    new = [script for script, analysis in found.items() if not analysis]
    learnt = dict(zip(new, analyse_all(new) if new else (), strict=True))
    if len(_known) > _MOST_KNOWN:
        _known.clear()
    _known.update(learnt)
    return {script: analysis or learnt[script] for script, analysis in found.items()}


def analyse(script: str) -> Analysis:
    return analyse_ahead([script])[script]
