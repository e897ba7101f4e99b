"""The job graph around checkpoints, which Snakemake leaves open before they run and forgets afterwards."""

from collections import defaultdict
from dataclasses import dataclass, field
from functools import cache
from typing import Any
from weakref import WeakKeyDictionary

import snakemake.api  # noqa: F401 - snakemake.dag cannot be imported before it.
from snakemake.dag import DAG

from snakemake_tee.integration.foresight import awaited_checkpoint, is_pending


@dataclass
class _Forgotten:
    checkpoints: dict[object, set[Any]] = field(default_factory=lambda: defaultdict(set))
    """Those that gave each job its inputs, by the job's `_identity`."""
    jobs: dict[Any, list[Any]] = field(default_factory=dict)
    """Each job that left the graph, with those that it depended on."""


_forgotten: WeakKeyDictionary[Any, _Forgotten] = WeakKeyDictionary()


def _identity(job: Any) -> object:
    """A job is replaced by a new object when it gets its inputs."""
    return job.rule.name, frozenset((job.wildcards_dict or {}).items())


@cache
def remember_finished_checkpoints() -> None:
    """Call it before Snakemake builds the graph. The graph itself stays as it would be."""
    replace_job, cleanup = DAG.replace_job, DAG.cleanup

    async def replacing(dag: Any, job: Any, *arguments: Any, **options: Any) -> None:
        if checkpoints := [before for before in dag.dependencies.get(job, ()) if before.is_checkpoint]:
            _forgotten.setdefault(dag, _Forgotten()).checkpoints[_identity(job)].update(checkpoints)
        await replace_job(dag, job, *arguments, **options)

    def cleaning_up(dag: Any) -> None:
        before = dict(dag.dependencies) if dag in _forgotten else {}
        cleanup(dag)
        for job in before.keys() - dag.jobs:
            _forgotten[dag].jobs[job] = list(before[job])

    DAG.replace_job, DAG.cleanup = replacing, cleaning_up


def whole_graph(dag: Any) -> dict[Any, list[Any]]:
    """What each job depends on, including the checkpoints that have run and the jobs before those."""
    if (forgotten := _forgotten.get(dag)) is None:
        return {job: list(dag.dependencies[job]) for job in dag.jobs}
    known = {**forgotten.jobs, **dag.dependencies}
    latest = {_identity(job): job for job in (*forgotten.jobs, *dag.jobs)}
    graph: dict[Any, list[Any]] = {}
    reached = list(dag.jobs)
    for job in reached:
        if job not in graph:
            earlier = (*known.get(job, ()), *forgotten.checkpoints.get(_identity(job), ()))
            current = (one if one in dag.jobs else latest.get(_identity(one), one) for one in earlier)
            graph[job] = list(dict.fromkeys(current))
            reached += graph[job]
    return graph


def awaited_by(job: Any) -> str | None:
    """What has yet to name some of the job's inputs."""
    if not is_pending(job):
        return None
    if checkpoint := awaited_checkpoint(job):
        return f"the checkpoint {checkpoint.rule.name}"
    return "its queue of inputs" if job.has_unfinished_queue_input() else None


def has_any(workflow: Any) -> bool:
    return any(rule.is_checkpoint for rule in workflow.rules)
