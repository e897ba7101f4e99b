"""Pairs sources with targets as `cp -r` does, and refuses pairs that would lose a file."""

import os
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from snakemake_tee.core.errors import TeeError
from snakemake_tee.core.sealed import files_in


@dataclass(frozen=True)
class Transfer:
    source: Path
    target: Path


def place(source: str, destination: str, several: bool) -> Path:
    """Where one argument goes: into the destination, or in its place."""
    into = several or os.path.isdir(destination) or (destination.endswith("/") and not os.path.isdir(source))
    if into and os.path.lexists(destination.rstrip("/") or "/") and not os.path.isdir(destination):
        raise TeeError(f"{destination} is not a folder", "Name a folder as the destination.")
    name = os.path.basename(source.rstrip("/"))
    return Path(destination, name) if into and name != ".." else Path(destination)


def pair(
    sources: Sequence[str],
    destination: str,
    done_before: Callable[[Path, Iterable[Transfer]], bool] = lambda *_: False,
    rename: Callable[[Transfer], Path] = lambda transfer: transfer.target,
) -> list[Transfer]:
    """A folder that was copied to `destination` before is updated there, where `cp` would nest it.

    `rename` may change each target but the one that `destination` itself names.
    """

    def transfer(source: Path, file: Path, target: Path) -> Transfer:
        plain = Transfer(file, target / file.relative_to(source))
        return plain if plain.target == Path(destination) else Transfer(file, rename(plain))

    transfers: list[Transfer] = []
    for argument in sources:
        source = Path(argument)
        if not (source.is_file() or source.is_dir()):
            cause = (
                "it is neither a file nor a folder" if source.exists() else "there is no such file or folder"
            )
            raise TeeError(f"{source}: {cause}", "Check the path.")
        files = list(files_in(source))
        if not files:
            raise TeeError(f"{source}: there are no files in this folder", "Check the path.")
        target = place(argument, destination, len(sources) > 1)
        if source.is_dir():
            if done_before(source, (transfer(source, file, Path(destination)) for file in files)):
                target = Path(destination)
            if target.resolve().is_relative_to(source.resolve()):
                raise TeeError(f"{target} lies inside {source}", "Name a destination outside the source.")
        transfers += (transfer(source, file, target) for file in files)
    check_nothing_is_lost(transfers)
    # Files that are replaced get the present time, and an index must stay newer than its data.
    return sorted(transfers, key=lambda one: one.source.stat().st_mtime_ns)


def copy_time(source: Path, target: Path | int) -> None:
    """For a new file only: Snakemake would not notice a replacement that is older than its results."""
    now = time.time_ns()
    os.utime(target, ns=(now, min(now, source.stat().st_mtime_ns)))


def check_nothing_is_lost(transfers: Sequence[Transfer]) -> None:
    sources = {transfer.source.resolve() for transfer in transfers}
    claimed: dict[Path, Path] = {}
    for transfer in transfers:
        target = transfer.target.resolve()
        if target in sources:
            raise TeeError(f"{transfer.target} is both a source and a target", "Name another destination.")
        if target.exists() and not target.is_file():
            raise TeeError(f"{transfer.target} exists and is not a file", "Name another destination.")
        if (other := claimed.setdefault(target, transfer.source)) != transfer.source:
            raise TeeError(
                f"{other} and {transfer.source} would both become {transfer.target}",
                "Give them different names or destinations.",
            )
