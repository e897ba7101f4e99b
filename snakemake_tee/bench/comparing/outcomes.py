"""Compares the outputs of two runs, file by file."""

import filecmp
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Literal, NamedTuple

from snakemake_tee.bench.comparing.contents import first_difference
from snakemake_tee.core.errors import TeeError
from snakemake_tee.core.sealed import FOLDER_MARKER, names_in

_OFFSET_INDEXES = (".bai", ".crai", ".csi", ".tbi", ".gzi", ".idx", ".pbi", ".sbi")


class Outcome(NamedTuple):
    name: str
    result: Literal["same", "different", "unknown", "skipped"]
    detail: str = ""


def compare(plain: Path, confidential: Path, outputs: Iterable[str]) -> list[Outcome]:
    """Both folders hold plain files."""
    outcomes = {
        name: _compare(name, plain / name, confidential / name)
        for name in _files(plain, confidential, outputs)
    }
    repacked = {name for name, outcome in outcomes.items() if outcome.result == "same" and outcome.detail}
    stems = repacked | {os.path.splitext(name)[0] for name in repacked}
    for name, outcome in outcomes.items():
        stem, suffix = os.path.splitext(name)
        in_both = (plain / name).is_file() and (confidential / name).is_file()
        if outcome.result != "same" and suffix in _OFFSET_INDEXES and stem in stems and in_both:
            outcomes[name] = Outcome(
                name, "skipped", "it indexes bytes, and its data is only the same in content"
            )
    return list(outcomes.values())


def _files(plain: Path, confidential: Path, outputs: Iterable[str]) -> Iterator[str]:
    for output in outputs:
        names = {name for root in (plain, confidential) for name in names_in(root / output, output)}
        yield from sorted(name for name in names if os.path.basename(name) != FOLDER_MARKER)


def _compare(name: str, plain: Path, confidential: Path) -> Outcome:
    if not (plain.is_file() and confidential.is_file()):
        return Outcome(
            name, "different", f"only the {'plain' if plain.is_file() else 'confidential'} run made it"
        )
    if filecmp.cmp(plain, confidential, shallow=False):
        return Outcome(name, "same")
    try:
        difference = first_difference(plain, confidential)
    except TeeError as error:
        return Outcome(name, "unknown", f"{error.cause}. {error.remedy}")
    return Outcome(name, "different", difference) if difference else Outcome(name, "same", "in content")
