"""`--tee-fuse`: the chains of jobs that `temp()` files join, and which of them pay to run as one unit."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import median
from typing import NamedTuple

from snakemake_tee.core.records import Record
from snakemake_tee.planning.units import MOST_TIES, Graph, Tie

# As an enclave is sized.
_USUAL_MB = 1024
_MOST_IDLE_SHARE = 0.5


def chains(graph: Graph) -> Iterator[list[Tie]]:
    """The longest, whatever they would cost. Jobs with a `group:` are left to it."""
    grouped = {graph.tie_of[job] for job in graph.groups if job in graph.needs}
    links = [
        (maker, reader)
        for reader, makers in graph.before.items()
        for maker in makers
        if grouped.isdisjoint((maker, reader)) and _is_link(graph, maker, reader)
    ]
    made, read = Counter(maker for maker, _ in links), Counter(reader for _, reader in links)
    following = {maker: reader for maker, reader in links if made[maker] == read[reader] == 1}
    followers = set(following.values())
    for head in (tie for tie in graph.before if tie in following and tie not in followers):
        chain = [head]
        while reader := following.get(chain[-1]):
            chain.append(reader)
        yield chain


def _is_link(graph: Graph, maker: Tie, reader: Tie) -> bool:
    inputs = {name for job in reader for name in job.inputs}
    files = [out.path for job in maker for out in job.outputs if out.temporary and out.path in inputs]
    return (
        any(graph.sole_reader(name) in reader for name in files)
        and graph.can_hand_over(maker, reader)
        and graph.can_share(maker)
        and graph.can_share(reader)
    )


class Times(NamedTuple):
    run_seconds: Mapping[str, float]
    """By rule."""
    start_seconds: float | None
    """What a job waits for its place in the queue, its runner and its keys."""


@dataclass(frozen=True)
class Costs:
    """What a unit holds while it runs, and what earlier records say of the times."""

    keeps_cores: bool
    """An allocation of Slurm's stays as large as it began. A local run only gathers cores for a wider job."""
    is_short_of_memory: bool
    """Whether memory that a unit holds is lost to other jobs."""
    times: Callable[[], Times]
    """Asked only where there is something to weigh, since a project may have many records."""

    def pays_to_add(self, chain: Sequence[Tie], tie: Tie) -> bool:
        before, after = [*self._idle_shares(chain), 0.0], self._idle_shares([*chain, tie])
        more = {
            one: new - old for one, new, old in zip([*chain, tie], after, before, strict=True) if new > old
        }
        if not more:
            return True
        run_seconds, start_seconds = self.times()
        if start_seconds is None or any(job.rule not in run_seconds for one in more for job in one):
            # With no times to go by, no job is made to hold cores for a later one.
            return _threads(tie) <= _threads(chain[0]) and max(after) <= _MOST_IDLE_SHARE
        seconds = {one: max(run_seconds[job.rule] for job in one) for one in more}
        return sum(share * seconds[one] for one, share in more.items()) <= start_seconds

    def _idle_shares(self, chain: Sequence[Tie]) -> list[float]:
        """For each tie, how much of what the unit holds lies idle while it runs."""
        threads, memory = list(map(_threads, chain)), list(map(_memory, chain))
        return [
            max(
                1 - threads[place] / max(threads if self.keeps_cores else threads[place:]),
                1 - memory[place] / max(memory) if self.is_short_of_memory else 0,
            )
            for place in range(len(chain))
        ]


def _threads(tie: Tie) -> int:
    return max(sum(job.threads for job in tie), 1)


def _memory(tie: Tie) -> int:
    return sum(job.mem_mb or _USUAL_MB for job in tie)


def times_in(records: Iterable[Record], backend: str) -> Times:
    """The median run of each rule, and the median start of a job that had to wait for one."""
    runs, starts = defaultdict(list), []
    for record in records:
        if record.status == "succeeded" and record.backend == backend:
            seconds = record.seconds
            runs[record.rule].append(seconds.run or 0)
            if seconds.start:
                starts.append(seconds.start + (seconds.keys or 0) + (seconds.queue or 0))
    return Times({rule: median(found) for rule, found in runs.items()}, median(starts) if starts else None)


def worthwhile(graph: Graph, chain: Sequence[Tie], costs: Costs) -> Iterator[tuple[Tie, ...]]:
    """Its parts that pay. No job is made to wait for an input that only a later one needs."""
    part = [chain[0]]
    for tie in chain[1:]:
        others = graph.before[tie].difference(part)
        lowest = min(map(graph.depth.__getitem__, others), default=graph.depth[tie])
        is_ready = others <= graph.upstream(part[:1], lowest)
        can_join = all(graph.can_hand_over(other, tie) for other in graph.before[tie] - others)
        if not (is_ready and can_join and len(part) < MOST_TIES and costs.pays_to_add(part, tie)):
            yield tuple(part)
            part = []
        part.append(tie)
    yield tuple(part)
