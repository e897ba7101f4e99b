"""The units of one plan: which of Snakemake's jobs will share a runner."""

from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, cached_property
from itertools import groupby
from typing import TYPE_CHECKING, Any

from snakemake.io import apply_wildcards, is_flagged

from snakemake_tee.core import records
from snakemake_tee.core.jobs import UNDECIDED, Job
from snakemake_tee.core.sets import UnionFind
from snakemake_tee.integration.default_resources import own_functions
from snakemake_tee.integration.foresight import attempt, is_pending, open_resources, tentatively
from snakemake_tee.planning import fusing, units
from snakemake_tee.planning.references import referring_inputs
from snakemake_tee.planning.units import Graph, Group, Tie, Unit

if TYPE_CHECKING:
    from snakemake_tee.integration.dispatch import Planner

_SIZES = ("_cores", "mem", "mem_mb", "mem_mib", "disk", "disk_mb", "disk_mib", "tee_processes")
# Snakemake itself uses such a file once its job has ended.
_NEEDED_FLAGS = ("ensure", "touch", "protected", "report")


class Sharing:
    def __init__(
        self,
        planner: "Planner",
        protected: Collection[Job],
        approved: Callable[[], Sequence[Sequence[str]]] | None = None,
    ) -> None:
        """The `protected` jobs run under the backend. A remote owner has `approved` who may share."""
        self._planner, self._protected, self._ask = planner, set(protected), approved
        self._workflow, self._dag = planner.workflow, planner.workflow.dag
        self.plan, self.described = planner.plan, planner.described
        self.originals = {job: original for original, job in self.described.items()}

    @cached_property
    def graph(self) -> Graph:
        graph = self._graph(lambda job: job.pending, self._is_foreseeable)
        return replace(graph, on_host=graph.needs.keys() - self._protected)

    @cached_property
    def units(self) -> list[Unit]:
        is_possible = self._planner.fuses or any(map(_group_of, self._workflow.rules))
        if not (self._planner.model.runs_units and (is_possible or any(job.piped for job in self.originals))):
            return []
        graph = self.graph
        found = [Unit(ties, "group") for group in self._groups() for ties in self._divided(group)]
        for chain in fusing.chains(graph) if self._planner.fuses else ():
            for _, alike in groupby(chain, lambda tie: (self._approval_of(tie), self._requests(tie))):
                parts = fusing.worthwhile(graph, list(alike), self.costs)
                found += (Unit(ties, "fuse") for ties in parts)
        return [unit for unit in units.completed(graph, found) if self._approval_of(unit.ties[0]) is not None]

    def unit_of(self, original: Any) -> Unit | None:
        return self._unit_by_job.get(self.described.get(original))

    def permitted(self) -> list[list[Job]]:
        """The largest sets that could share a runner, whichever jobs are due and whatever they cost."""
        if not self._planner.model.runs_units:
            return []
        graph = self._graph(lambda _: True, lambda _: True)
        found = [Unit(tuple(filter(graph.can_share, group)), "group") for group in self._groups(graph, True)]
        found += (Unit(tuple(chain), "fuse") for chain in fusing.chains(graph) if self._planner.fuses)
        order = {tie: place for place, tie in enumerate(graph.before)}
        ties = (sorted(unit.ties, key=order.__getitem__) for unit in units.completed(graph, found))
        return [[job for tie in unit for job in tie if job in self.originals] for unit in ties]

    def fused(self, unit: Unit) -> list[str]:
        """The files that need never leave the unit's scratch, since Snakemake does not look into them."""
        keeps_all = self._workflow.storage_settings.notemp or getattr(self._dag, "keeps_temp", False)
        # A job that a checkpoint adds may read any of them.
        if keeps_all or self._dag.checkpoint_jobs:
            return []
        project, outputs = self._planner.project, (self.originals[job].output for job in unit.jobs)
        needed = {
            project.name(file)
            for files in outputs
            for file in files
            if file.is_storage or any(is_flagged(file, flag) for flag in _NEEDED_FLAGS)
        }
        return [
            name
            for name, reader in units.temporary_files(self.graph, unit).items()
            if not (name in needed or reader.shadow or name in referring_inputs(project, reader))
            and not (any(map(callable, (rule := self.originals[reader].rule).params)) or own_functions(rule))
        ]

    def notices(self) -> Iterator[str]:
        """Where a run does less than the Snakefile or the options ask."""
        model, ties = self._planner.model, set[Tie]()
        if any(job.piped and job.pending for job in self.originals):
            ties = {
                tie for job, tie in self.graph.tie_of.items() if job.piped and job not in self._unit_by_job
            }
        reasons = {
            f"{model.name} has no streams"
            if not model.runs_units
            else self.graph.why_stored(tie) or "the owner has not approved a stream there": tie
            for tie in sorted(ties, key=lambda tie: tie[0].key)
            if not self._protected.isdisjoint(tie)
        }
        for reason, tie in reasons.items():
            rules = " and ".join(dict.fromkeys(job.rule for job in tie))
            yield f"the pipe() between {rules} is a file, and its jobs run in turn: {reason}."
        if self._planner.fuses and not model.runs_units:
            yield f"--tee-fuse has no effect under {model.name}, which runs each job apart."
        elif self._planner.fuses and self._ask:
            chains = fusing.chains(self.graph)
            if any(self._approval_of([job for tie in chain[:2] for job in tie]) is None for chain in chains):
                yield "some chains run unfused, since the owner has not approved them with --tee-fuse."

    @cached_property
    def costs(self) -> fusing.Costs:
        planner = self._planner
        has_limit = planner.limits.enclaves_mb or self._workflow.global_resources.get("mem_mb").value
        times = cache(lambda: fusing.times_in(records.read_all(planner.project)[0], planner.model.name))
        return fusing.Costs(planner.submits, bool(planner.submits or has_limit), times)

    @cached_property
    def _unit_by_job(self) -> dict[Job | None, Unit]:
        return {job: unit for unit in self.units for job in unit.jobs}

    @cached_property
    def _approved(self) -> dict[str, int]:
        return {key: place for place, keys in enumerate(self._ask() if self._ask else ()) for key in keys}

    def _approval_of(self, jobs: Iterable[Job]) -> int | None:
        """The number of the approved unit that holds them all. Any will do without a remote owner."""
        if not self._ask:
            return 0
        places = {self._approved.get(job.key) for job in jobs}
        return places.pop() if len(places) == 1 else None

    def _divided(self, group: Sequence[Tie]) -> Iterator[tuple[Tie, ...]]:
        parts: dict[int | None, list[Tie]] = {}
        for tie in filter(self.graph.can_share, group):
            parts.setdefault(self._approval_of(tie), []).append(tie)
        return (ties for part in parts.values() for ties in units.divided(self.graph, part))

    def _groups(self, graph: Graph | None = None, whole: bool = False) -> Iterable[list[Tie]]:
        """With --group-components, Snakemake may put any parts of a group together."""
        graph = graph or self.graph
        if whole or not self._planner.submits:
            return units.grouped(graph, whole)
        ties = UnionFind(tie for tie in graph.before if any(map(graph.groups.__contains__, tie)))
        for job in graph.groups:
            submitted = map(self.described.get, self._dag.get_job_group(self.originals[job]) or ())
            ties.join(graph.tie_of[job], *(graph.tie_of[one] for one in submitted if one and one.pending))
        return ties.sets()

    def _graph(self, is_wanted: Callable[[Job], bool], is_foreseeable: Callable[[Job], bool]) -> Graph:
        project, dag, needs = self._planner.project, self._dag, self._planner.needs
        jobs = {original: job for original, job in self.described.items() if is_wanted(job)}
        groups = {job: group for original, job in jobs.items() if (group := self._group(original))}
        for original in needs:
            if original.is_norun and is_pending(original):
                inputs = tuple(map(project.name, original.input))
                jobs[original] = Job(original.rule.name, dict(original.wildcards_dict or {}), inputs, ())
        graph = {job: [jobs[other] for other in needs[one] if other in jobs] for one, job in jobs.items()}
        targets = (*dag.targetfiles, *(file for job in dag.targetjobs for file in job.output))
        wanted = set(map(project.name, targets))
        return Graph(graph, self._protected, self._planner.policy, groups, wanted, is_foreseeable)

    def _group(self, original: Any) -> Group | None:
        """Snakemake itself ignores groups in a local run, even one whose name cannot be worked out."""
        if (given := _group_of(original.rule)) is None:
            return None
        wildcards = original.wildcards_dict or {}
        if callable(given):
            name = given = attempt(lambda: original.rule.apply_input_function(given, wildcards)[0])
        else:
            name = attempt(lambda: apply_wildcards(str(given), wildcards))
        return (
            Group(str(name), self._workflow.group_settings.group_components.get(given, 1)) if name else None
        )

    def _is_foreseeable(self, job: Job) -> bool:
        """A `benchmark:` measures the runner's process, so its job needs one of its own."""
        if job not in self.originals or job.benchmark:
            return False
        original = self.originals[job]
        if original.is_checkpoint or (self._planner.submits and original.is_local):
            return False
        own = own_functions(original.rule)
        return UNDECIDED not in f"{job.command}{job.params_text}" and not (
            own and open_resources(original) & own
        )

    def _requests(self, tie: Tie) -> Hashable:
        """What must be the same throughout a fused chain, such as a partition or a number of GPUs."""
        found = set[tuple[str, object]]()
        for original in map(self.originals.__getitem__, tie):
            with tentatively(original):
                resources: Mapping[str, Any] = dict(original.resources.items())
            found |= {("runtime", "runtime" in resources)}
            found |= {(name, value) for name, value in resources.items() if name not in (*_SIZES, "runtime")}
        return frozenset(one for one in found if self._planner.submits or one[0] not in ("runtime", "tmpdir"))


def _group_of(rule: Any) -> Any:
    return rule.workflow.group_settings.overwrite_groups.get(rule.name, rule._group)
