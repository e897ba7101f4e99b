"""The grid of a sweep: which cells this machine can run, and in what order."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from snakemake_tee.backends import probes
from snakemake_tee.backends.launcher import Launcher, launcher_for
from snakemake_tee.bench.sweep.subject import Subject
from snakemake_tee.core.errors import raised_by
from snakemake_tee.core.policy import Policy, RuleSettings
from snakemake_tee.core.sizing import EnclaveSettings
from snakemake_tee.node.slurm import allocation

PLAIN = "plain"


class Series(NamedTuple):
    backend: str
    edmm: str | None = None
    """None without SGX hardware, where the setting changes nothing."""

    def __str__(self) -> str:
        return f"{self.backend} with EDMM {self.edmm}" if self.edmm else self.backend


class Cell(NamedTuple):
    series: Series
    threads: int

    def __str__(self) -> str:
        return f"{self.series}, {self.threads} thread{'' if self.threads == 1 else 's'}"


@dataclass
class Grid:
    series: dict[Series, Launcher | None] = field(default_factory=dict)
    threads: list[int] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)
    """What was asked for and is left out, with the reason."""

    @property
    def cells(self) -> list[Cell]:
        return [Cell(series, threads) for series in self.series for threads in self.threads]

    def order(self, repeats: int, seed: str) -> Iterator[tuple[Cell, int]]:
        """Each round runs every cell once, in an order of its own, so a slow hour favours none."""
        for repeat in range(repeats):
            for cell in random.Random(f"{seed} {repeat}").sample(self.cells, len(self.cells)):
                yield cell, repeat


def lay_out(
    subject: Subject, names: Sequence[str], edmm: Sequence[str], threads: Sequence[int], not_plain: str | None
) -> Grid:
    cores = allocation.cpus()
    grid = Grid(threads=[count for count in threads if count <= cores])
    if too_many := [str(count) for count in threads if count > cores]:
        grid.skipped[f"{', '.join(too_many)} threads"] = f"this process may use only {cores} of the CPUs"
    for name in names:
        if name != PLAIN:
            for error in raised_by(_add_backend, grid, subject, name, edmm):
                grid.skipped[name] = " ".join(error.cause.replace("\n", ";").replace(":;", ":").split())
        elif not_plain:
            grid.skipped[name] = not_plain
        else:
            grid.series[Series(PLAIN)] = None
    return grid


def _add_backend(grid: Grid, subject: Subject, name: str, edmm: Sequence[str]) -> None:
    backend = launcher_for(name, subject.project, subject.policy)
    backend.check()
    for refusal in backend.refusals([subject.job]):
        raise refusal
    if not backend.model.hardware:
        grid.series[Series(name)] = backend
        if edmm:
            grid.skipped[f"EDMM under {name}"] = (
                "it changes nothing without SGX, so each cell runs once for both"
            )
        return
    for setting in edmm or ("on", "off"):
        if setting == "on" and not (probe := probes.probe_edmm()).ok:
            grid.skipped[str(Series(name, setting))] = probe.finding
        else:
            backend = launcher_for(name, subject.project, _with_edmm(subject, setting))
            backend.check()
            grid.series[Series(name, setting)] = backend


def _with_edmm(subject: Subject, setting: str) -> Policy:
    policy, rule = subject.policy, subject.job.rule
    enclave = EnclaveSettings.model_validate({"edmm": setting}).over(policy.enclave_of(rule))
    own = policy.rules.get(rule, RuleSettings()).model_copy(update={"enclave": enclave})
    return policy.model_copy(update={"rules": policy.rules | {rule: own}})
