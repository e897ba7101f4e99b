"""What each job of a unit gets from the others, and from public jobs that stream into it."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from functools import lru_cache

from snakemake_tee.core.jobs import Handover, Job
from snakemake_tee.core.names import lies_in
from snakemake_tee.core.project import Project
from snakemake_tee.core.sets import UnionFind
from snakemake_tee.planning import discovery


def declared(job: Job, maker: Job) -> Iterator[str]:
    """The job's inputs that are outputs of `maker` or lie in one, and those outputs that lie in an input."""
    made, inputs = {output.path for output in maker.outputs}, set(job.inputs)
    yield from (name for name in job.inputs if lies_in(name, made))
    yield from (name for name in sorted(made - inputs) if lies_in(name, inputs))


@lru_cache(maxsize=8)
def ancestors(unit: tuple[Job, ...]) -> list[frozenset[int]]:
    """For each job, the places of those that have ended before it starts. A stream's ends start together."""
    before: list[frozenset[int]] = []
    for job in unit:
        found = frozenset[int]()
        for place, maker in enumerate(unit[: len(before)]):
            if names := set(declared(job, maker)):
                found |= before[place] | ({place} if names.difference(job.piped) else set())
        before.append(found)
    return before


def ties(jobs: Collection[Job]) -> list[list[Job]]:
    """Each job alone, or with all that pipes join it to."""
    tied = UnionFind(jobs)
    writers = {output.path: job for job in jobs for output in job.outputs if output.piped}
    for job in jobs:
        tied.join(job, *(writers[name] for name in job.piped if name in writers))
    return tied.sets()


def levels(unit: Sequence[Job]) -> list[list[list[Job]]]:
    """What may run side by side: in each level, the sets of jobs that streams tie together."""
    before, depth = dict(zip(unit, ancestors(tuple(unit)), strict=True)), dict[Job, int]()
    found: dict[int, list[list[Job]]] = defaultdict(list)
    for tie in ties(unit):
        level = max((depth.get(unit[place], 0) + 1 for job in tie for place in before[job]), default=0)
        depth |= dict.fromkeys(tie, level)
        found[level].append(tie)
    return list(found.values())


def of(project: Project, job: Job, unit: Sequence[Job]) -> dict[str, Handover]:
    """By name, in order."""
    own = [other.key for other in unit].index(job.key)
    handed = dict.fromkeys(job.piped, Handover(None, stream=True))
    for place, maker in enumerate(unit[:own]):
        handed |= {name: Handover(place, stream=name in job.piped) for name in declared(job, maker)}
    if earlier := ancestors(tuple(unit))[own]:
        makers = {out.path: place for place in earlier for out in unit[place].outputs if not out.temporary}
        named = discovery.Listing(project).named_paths(job)
        found = named.union(discovery.covered(job, named, makers))
        found.update(*map(discovery.index_names, (*job.inputs, *found)))
        for name in found.intersection(makers):
            handed.setdefault(name, Handover(makers[name], declared=False))
    return dict(sorted(handed.items()))
