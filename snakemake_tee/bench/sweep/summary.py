"""What a sweep's measurements say: times, ratios, and whether the outputs agree."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from statistics import median

from snakemake_tee.bench.sweep.cells import PLAIN, Cell, Series
from snakemake_tee.bench.sweep.measuring import Measurement
from snakemake_tee.core.errors import TeeError


@dataclass(frozen=True)
class Row:
    """Ratios are of medians, and None where the cell to compare with is missing."""

    backend: str
    edmm: str | None
    threads: int
    median: float
    fastest: float
    slowest: float
    slowdown: float | None
    """Against plain, at equal threads."""
    scaling: float
    """How many times as fast as the same series at its fewest threads."""
    gain: float | None
    """The share of time saved against plain at half the threads."""
    steps: list[str]

    @property
    def series(self) -> Series:
        return Series(self.backend, self.edmm)


def rows(cells: Sequence[Cell], measurements: Sequence[Measurement]) -> Iterator[Row]:
    runs = {cell: [one for one in measurements if one.cell == cell] for cell in cells}
    times = {cell: [one.seconds for one in group] for cell, group in runs.items() if group}
    medians = {cell: median(seconds) for cell, seconds in times.items()}
    plain: dict[float, float] = {c.threads: time for c, time in medians.items() if c.series.backend == PLAIN}
    for cell, time in medians.items():
        outside = {} if cell.series.backend == PLAIN else plain
        equal, half = outside.get(cell.threads), outside.get(cell.threads / 2)
        fewest = min(other.threads for other in medians if other.series == cell.series)
        yield Row(
            *cell.series,
            threads=cell.threads,
            median=time,
            fastest=min(times[cell]),
            slowest=max(times[cell]),
            slowdown=time / equal if equal else None,
            scaling=medians[Cell(cell.series, fewest)] / time,
            gain=1 - time / half if half else None,
            steps=[one.step for one in runs[cell]],
        )


def disagreements(measurements: Sequence[Measurement]) -> Iterator[TeeError]:
    """For each output that differs, the narrowest setting that explains it."""
    for name in sorted({name for one in measurements for name in one.outputs}):
        if pair := _differing(measurements, name, lambda one: one.cell):
            yield TeeError(
                f"{name} differs between repeats of {pair[0]}",
                "The command's output varies. Fix its seed, or leave out what varies with --filter.",
            )
        elif pair := _differing(measurements, name, lambda one: one.threads):
            yield TeeError(
                f"{name} differs at equal threads, between {pair[0]} and {pair[1]}",
                "Unless it holds a time, a host name or the like, do not use that backend for this rule.",
            )
        elif pair := _differing(measurements, name, lambda _: None):
            yield TeeError(
                f"{name} is the same at equal threads, but differs between {pair[0]} and {pair[1]}",
                "Tools often write their command line into a header. Leave it out with --filter.",
            )


def _differing(
    measurements: Sequence[Measurement], name: str, group: Callable[[Measurement], Hashable]
) -> tuple[Cell, Cell] | None:
    versions: dict[Hashable, dict[str | None, Cell]] = defaultdict(dict)
    for one in sorted(
        measurements, key=lambda one: (one.backend != PLAIN, str(one.cell.series), one.threads)
    ):
        versions[group(one)].setdefault(one.outputs.get(name), one.cell)
    for cells in versions.values():
        if len(cells) > 1:
            first, second, *_ = cells.values()
            return first, second
    return None
