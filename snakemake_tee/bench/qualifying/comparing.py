"""Tells a regression from noise, assuming nothing about the noise's distribution."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median

from snakemake_tee.bench.qualifying.results import STRESS, Results

# With 7 samples a side, noise alone reaches this share about once in 100 comparisons, even at no tolerance.
_SHARE_OF_PAIRS = 0.85


@dataclass(frozen=True)
class Regression:
    kernel: str
    side: str
    ratio: float | None
    """Of the median times, or None if the kernel could no longer be measured."""


def is_slower(before: Sequence[float], now: Sequence[float], tolerance: float) -> bool:
    """Whether nearly every new sample exceeds nearly every old one by more than the tolerance."""
    slower = sum(new > old * (1 + tolerance) for old in before for new in now)
    return slower >= _SHARE_OF_PAIRS * len(before) * len(now)


def regressions(baseline: Results, now: Results, tolerance: float) -> list[Regression]:
    found = []
    for kernel, sides in baseline.nanoseconds.items():
        for side, before in sides.items():
            samples = now.nanoseconds.get(kernel, {}).get(side)
            if samples and is_slower(before, samples, tolerance):
                found.append(Regression(kernel, side, median(samples) / median(before)))
            elif not samples and kernel != STRESS:
                found.append(Regression(kernel, side, None))
    return found


def confirmed(first: Sequence[Regression], second: Sequence[Regression]) -> list[Regression]:
    """Those of two measurements that both show. A passing disturbance shows in one."""
    seen = {(one.kernel, one.side) for one in first}
    return [one for one in second if (one.kernel, one.side) in seen]


def changes(baseline: Results, now: Results) -> list[str]:
    before, after = baseline.machine, now.machine
    return [
        f"{name} was {before.get(name, 'unknown')}, and is {after.get(name, 'unknown')}"
        for name in before | after
        if before.get(name) != after.get(name)
    ]
