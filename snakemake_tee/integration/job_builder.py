"""What Snakemake would start for each confidential job, found without starting it or touching its files."""

import inspect
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cache
from typing import Any

from snakemake.common import mb_to_mib
from snakemake.iocontainers import ResourceList

from snakemake_tee.core.errors import TeeError, combined
from snakemake_tee.core.jobs import UNDECIDED, DescribedJob, Job, Payload
from snakemake_tee.core.names import lies_in
from snakemake_tee.integration.block_config import block_config
from snakemake_tee.integration.confidential import captured_payload, unprepared_arguments
from snakemake_tee.integration.describing import describe, source_of
from snakemake_tee.integration.dispatch import Planner
from snakemake_tee.integration.foresight import THREADS, must_wait, tentatively
from snakemake_tee.integration.input_sizes import STAND_IN, Resources, foreseen, resources_for
from snakemake_tee.integration.overlay import Overlay
from snakemake_tee.planning.plan import with_undecided_masked
from snakemake_tee.planning.specifying import specify
from snakemake_tee.planning.stand_ins import UNKNOWN
from snakemake_tee.protocol.approval import ApprovedJob
from snakemake_tee.protocol.digests import values_text

_PUBLIC_CHECKPOINT = (
    "Run it in this copy first, and copy its outputs to the cluster. Or list it under `confidential`."
)
# Snakemake sets these for each job, and the numbers of threads.
_PER_JOB = ("PYTHONDONTWRITEBYTECODE", "TMPDIR", "TMP", "TEMPDIR", "TEMP")
_FOLDER_SIZE = 4096


def _takes_resources(param: object) -> bool:
    return inspect.isfunction(param) and "resources" in inspect.signature(param).parameters


def _used(job: Any, resources: Iterable[str]) -> list[str]:
    """Those that its command or script mentions, and its threads."""
    if not (names := sorted(resources)):
        return []
    with tentatively(job):
        source = source_of(job)[0]
    start = r"\{resources\W" if job.is_shell else r"\b"
    return [name for name in names if name == THREADS or re.search(rf"{start}{name}\b", source)]


def _unknown_resources(job: Any, unknown: set[str]) -> Iterator[TeeError]:
    """Those that a script would get as `<TBD>`. The cluster chooses the memory, within its own bound."""
    for name in _used(job, unknown - {"mem_mb", "mem_mib", "tmpdir"}):
        if name == THREADS or not job.is_shell:
            what = "threads" if name == THREADS else f"resource {name}"
            yield TeeError(
                f"rule {job.rule.name} needs a file that does not exist yet, for its {what}",
                "Go by the sizes of its inputs, make that file in this copy first, or give a fixed value.",
            )


class JobBuilder:
    def __init__(
        self,
        planner: Planner,
        temporary_folder: str | None = None,
        keyless: Collection[Job] = (),
        unsettled: Collection[Job] = (),
        approved: Mapping[str, ApprovedJob] | None = None,
    ) -> None:
        """Given the cluster's temporary folder, this is the owner's machine, which activates nothing.

        It leaves out the `unsettled` jobs, which wait for a confidential checkpoint.
        """
        self._planner, self._temporary_folder = planner, temporary_folder
        self._approved = approved or {}
        reasons, built = planner.plan.reasons, {*planner.plan.confidential, *keyless}.difference(unsettled)
        self._jobs = {j.key: job for job, j in planner.described.items() if j in built}
        self._keyless = {self._jobs[job.key] for job in keyless if job in built}
        self._made = {out.path for job in built for out in job.outputs}
        self._name = cache(planner.project.name)
        self._resources: dict[Any, Resources] = {}
        public = (job for job in reasons if job not in built and job not in unsettled)
        self.public_results = [out.path for job in public for out in job.outputs if not out.log]
        self.keys = list(self._jobs)

    def refuse_what_cannot_be_approved(self, keys: Collection[str], found: Iterable[TeeError]) -> None:
        planner = self._planner
        problems = [*planner.plan.blockers, *found]
        for job, described in planner.described.items():
            if job.is_checkpoint and described.pending and planner.plan.class_of(described) is False:
                cause = f"checkpoint {described.rule} has not run here, so the jobs after it are unknown"
                problems.append(TeeError(cause, _PUBLIC_CHECKPOINT))
        for job in map(self._jobs.__getitem__, keys):
            problems += _unknown_resources(job, self._foreseen(job).unknown)
        problems += self.refusals(keys)
        if problems:
            raise combined("this plan cannot be approved:", problems)

    def refusals(self, keys: Iterable[str]) -> Iterator[TeeError]:
        return self._planner.backend.refusals([self._as_pending(self._jobs[key]) for key in keys])

    def all_jobs(self) -> list[DescribedJob]:
        return list(map(self.at_most_threads, self._jobs))

    def at_most_threads(self, key: str) -> DescribedJob:
        """With the threads and memory that the workflow gives it."""
        return self.job(key, self._foreseen(self._jobs[key]).values[THREADS], None, 1)

    def by_size(self) -> dict[str, list[str]]:
        """By rule: the resources in use that have been computed for a stand-in size."""
        found: dict[str, list[str]] = {}
        for job in self._jobs.values():
            names = self._foreseen(job).by_size
            if names and job.rule.name not in found:
                used = sorted(names) if any(map(_takes_resources, job.rule.params)) else _used(job, names)
                found[job.rule.name] = ["threads" if name == THREADS else name for name in used]
        return {rule: names for rule, names in found.items() if names}

    def _foreseen(self, job: Any) -> Resources:
        if job not in self._resources:
            job.attempt = 1
            self._resources[job] = foreseen(job, list(self._made_inputs(job)))
        return self._resources[job]

    def _made_inputs(self, job: Any) -> dict[str, str]:
        """The names of those that confidential jobs make, by their paths."""
        names = {str(path): self._name(path) for path in job.input}
        return {path: name for path, name in names.items() if lies_in(name, self._made)}

    def _as_pending(self, job: Any) -> Job:
        resources = self._foreseen(job).values
        with tentatively(job):
            job._resources, job._params = ResourceList(fromdict=resources), None
            described = describe(self._planner.project, job, as_pending=True, early=must_wait(job))
        return with_undecided_masked(replace(described, keyless=job in self._keyless))

    def job(
        self, key: str, threads: int, mem_mb: int | None, attempt: int, sizes: Mapping[str, int] | None = None
    ) -> DescribedJob:
        """`sizes` are those of its inputs, by name, once they have been made."""
        job = self._jobs[key]
        if sizes is None:
            resources = self._foreseen(job)
            job.attempt = attempt
        else:
            job.attempt = attempt
            # What a job has made and no receipt gives a size for is a folder.
            known = dict.fromkeys(self._made_inputs(job), _FOLDER_SIZE)
            known |= {str(path): sizes[name] for path in job.input if (name := self._name(path)) in sizes}
            resources = resources_for(job, known)
        with tentatively(job, always=sizes is not None):
            spec = self._build(job, resources.values, threads, mem_mb)
        if sizes is not None and (
            UNDECIDED in spec.payload.command + spec.job.params_text
            or any(_unknown_resources(job, resources.unknown - {THREADS}))
        ):
            raise TeeError(
                f"the resources of {spec.job.label} cannot be computed from the sizes of its inputs",
                "Correct the rule's functions, and approve again.",
            )
        return spec

    def specimen(self, job: Any, keyless: bool) -> DescribedJob:
        """Of a job outside the graph, that is looked at `tentatively`. Raises if the backend refuses it."""
        found = resources_for(job, dict.fromkeys(map(str, job.input), STAND_IN)).values
        resources = {name: UNKNOWN if value == UNDECIDED else value for name, value in found.items()}
        job._resources, job._params = ResourceList(fromdict=resources), None
        described = replace(describe(self._planner.project, job, as_pending=True), keyless=keyless)
        for refusal in self._planner.backend.refusals([described]):
            raise refusal
        spec = self._build(job, resources, found[THREADS], None)
        return replace(spec, job=replace(spec.job, keyless=keyless))

    def payload(self, job: Any) -> Payload:
        """Of any job that starts a command, even a public one."""
        with tentatively(job):
            return self._payload(job, dict(job.resources.items()), job.threads, None)

    def _payload(self, job: Any, given: dict[str, Any], threads: int, mem_mb: int | None) -> Payload:
        resources = given | {THREADS: threads}
        if mem_mb is not None and mem_mb != resources.get("mem_mb"):
            resources |= {"mem_mb": mem_mb, "mem_mib": mb_to_mib(mem_mb)}
        if self._temporary_folder:
            resources["tmpdir"] = self._temporary_folder
        job._resources, job._params = ResourceList(fromdict=resources), None

        bare = Overlay(job, conda_env=None, env_modules=None) if self._temporary_folder else job
        return captured_payload(job, unprepared_arguments(bare), is_on_node=not self._temporary_folder)

    def _build(self, job: Any, given: dict[str, Any], threads: int, mem_mb: int | None) -> DescribedJob:
        workflow, payload = self._planner.workflow, self._payload(job, given, threads, mem_mb)
        if self._temporary_folder:
            # Nothing of the owner's own environment goes to the cluster, but what `envvars:` names.
            names = {
                *workflow.envvars,
                *(name for name in payload.environment if name.endswith("_THREADS") or name in _PER_JOB),
            }
            payload = replace(
                payload, environment={name: payload.environment[name] for name in sorted(names)}
            )
        project = self._planner.project
        described = replace(describe(project, job, as_pending=True), keyless=job in self._keyless)
        if job.is_run:
            payload = replace(payload, config=block_config(project, job, self._approved.get(described.key)))
        elif payload.scripts and "config" in payload.source:
            payload = replace(payload, config=values_text(project, job.rule.run_func.__globals__["config"]))
        return specify(project, self._planner.policy, described, payload, step="")
