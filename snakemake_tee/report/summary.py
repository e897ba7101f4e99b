"""Steps summed up by rule and by run, and two runs side by side. Times are those of successful steps."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean, median

from snakemake_tee.core.errors import TeeError
from snakemake_tee.report.selection import Selection
from snakemake_tee.report.steps import PHASES, PUBLIC, RecordedStep, backends_of, grouped, is_trial


def most(values: Iterable[float | None]) -> float | None:
    return max((value for value in values if value is not None), default=None)


def least(values: Iterable[float | None]) -> float | None:
    return min((value for value in values if value is not None), default=None)


def middle(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return median(known) if known else None


def mean_phases(steps: Sequence[RecordedStep]) -> dict[str, float | None]:
    """Means, because they add up."""
    measured = {phase for step in steps for phase in step.phases}
    return {
        phase: fmean(step.phases.get(phase, 0) for step in steps) if phase in measured else None
        for phase in PHASES
    }


def overhead(steps: Iterable[RecordedStep]) -> float | None:
    """The part of confidential steps' time that went by outside their commands."""
    done = [step for step in steps if step.succeeded and step.record.confidential]
    total = sum(step.total for step in done)
    return 1 - sum(step.phases.get("run", 0) for step in done) / total if total else None


def span(steps: Sequence[RecordedStep]) -> tuple[float, float]:
    """From the first submission to the last end, in Unix time."""
    times = [(step.record.started.timestamp(), step) for step in steps]
    return (
        min(began - step.phases.get("queue", 0) for began, step in times),
        max(began + step.total for began, step in times),
    )


def wall_seconds(steps: Sequence[RecordedStep]) -> float:
    """Without the time between runs."""
    return sum(end - began for began, end in map(span, grouped(steps, lambda s: s.record.run).values()))


@dataclass(frozen=True)
class Rule:
    """The steps of one rule that ran in the same way."""

    rule: str
    backend: str
    protection: str
    edmm: bool | None
    steps: int
    failed: int
    threads_requested: float | None
    threads_allocated: int
    threads_available: float | None
    threads_peak: float | None
    busy_cores: float | None
    mean_seconds: dict[str, float | None]
    longest_seconds: float | None
    sum_seconds: float
    overhead: float | None
    peak_memory_mib: float | None
    enclave_mib: float | None
    epc_mib: float | None


def by_rule(steps: Sequence[RecordedStep], epc_mib: float | None = None) -> list[Rule]:
    """In the order in which the rules first ran."""
    rules = []
    for name, of_rule in grouped(steps, lambda step: step.rule).items():
        ways = grouped(of_rule, lambda step: (step.backend, step.protection, step.edmm, step.threads))
        for way in sorted(ways, key=lambda way: (*way[:2], bool(way[2]), way[3])):
            group, done = ways[way], [step for step in ways[way] if step.succeeded]
            total = fmean(step.total for step in done) if done else None
            rules.append(
                Rule(
                    name,
                    *way[:3],
                    steps=len(group),
                    failed=len(group) - len(done),
                    threads_requested=most(step.record.threads.requested for step in group),
                    threads_allocated=way[3],
                    threads_available=least(step.record.threads.available for step in group),
                    threads_peak=most(step.record.threads.peak for step in group),
                    busy_cores=middle(step.busy for step in done),
                    mean_seconds=mean_phases(done) | {"total": total},
                    longest_seconds=most(step.total for step in done),
                    sum_seconds=sum(step.total for step in done),
                    overhead=overhead(done),
                    peak_memory_mib=most(step.memory_mib for step in group),
                    enclave_mib=most(step.enclave_mib for step in group),
                    epc_mib=None if way[1] == PUBLIC else epc_mib or least(step.epc_mib for step in group),
                )
            )
    return rules


@dataclass(frozen=True)
class Run:
    number: int
    id: str
    started: str
    sweep: bool
    backends: str
    steps: int
    failed: int
    wall_seconds: float


def by_run(runs: Mapping[str, Sequence[RecordedStep]]) -> list[Run]:
    return [
        Run(
            number,
            name,
            steps[0].record.started.isoformat(timespec="seconds"),
            is_trial(steps[0].record),
            backends_of(steps),
            len(steps),
            sum(not step.succeeded for step in steps),
            wall_seconds(steps),
        )
        for number, (name, steps) in enumerate(runs.items(), 1)
    ]


@dataclass(frozen=True)
class Side:
    backends: str
    threads: int
    """The commonest count."""
    mean_seconds: dict[str, float | None]
    peak_memory_mib: float | None


@dataclass(frozen=True)
class Change:
    """One rule, over the jobs that succeeded in both runs."""

    rule: str
    jobs: int
    unmatched_jobs: int
    jobs_with_other_input: int
    a: Side | None
    b: Side | None
    ratio: float | None
    """B's time over A's."""


def compare(first: Selection, second: Selection) -> list[Change]:
    a, b = ({step.job: step for step in run.steps if step.succeeded} for run in (first, second))
    if not a.keys() & b.keys():
        raise TeeError(
            f"no job succeeded in both {first.title} and {second.title}",
            "Run the same jobs again with `snakemake --forceall`, or choose other runs.",
        )
    changes = []
    for rule, steps in grouped((a | b).values(), lambda step: step.rule).items():
        jobs = [step.job for step in steps if step.job in a and step.job in b]
        sizes = ({a[job].record.bytes_in, b[job].record.bytes_in} - {None} for job in jobs)
        before, after = (sum(run[job].total for job in jobs) for run in (a, b))
        changes.append(
            Change(
                rule,
                len(jobs),
                len(steps) - len(jobs),
                sum(len(size) > 1 for size in sizes),
                _side([a[job] for job in jobs]),
                _side([b[job] for job in jobs]),
                after / before if before else None,
            )
        )
    return changes


def overall_ratio(changes: Sequence[Change]) -> float | None:
    """The time of all shared jobs in B, over their time in A."""
    pairs = [(change.jobs, change.a, change.b) for change in changes if change.a and change.b]
    before = sum(jobs * (a.mean_seconds["total"] or 0) for jobs, a, _ in pairs)
    return sum(jobs * (b.mean_seconds["total"] or 0) for jobs, _, b in pairs) / before if before else None


def _side(steps: Sequence[RecordedStep]) -> Side | None:
    if not steps:
        return None
    return Side(
        backends_of(steps),
        Counter(step.threads for step in steps).most_common(1)[0][0],
        mean_phases(steps) | {"total": fmean(step.total for step in steps)},
        most(step.memory_mib for step in steps),
    )
