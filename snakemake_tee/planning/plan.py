"""Decides which jobs are confidential, and finds all that must stop the run before its first job."""

import os
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from snakemake_tee.backends.launcher import Launcher
from snakemake_tee.backends.model import Model
from snakemake_tee.core.errors import TeeError, distinct, raised_by
from snakemake_tee.core.jobs import UNDECIDED, Job
from snakemake_tee.core.names import folders_above, lies_in
from snakemake_tee.core.policy import FILE_NAME, Policy, fixed_part, matches
from snakemake_tee.core.project import Project
from snakemake_tee.core.sealed import check_name, files_in, is_sealed
from snakemake_tee.planning import discovery

_SEAL_IT = "Move it out of the project and `snakemake-tee seal` it, or list it under `allow_plain`."


@dataclass(frozen=True)
class Plan:
    reasons: dict[Job, str | None]
    """Why each job is confidential, or None for a public one, in the order of their dependencies."""
    blockers: list[TeeError]
    warnings: list[str]

    @property
    def confidential(self) -> list[Job]:
        return [job for job, reason in self.reasons.items() if reason]


def make_plan(
    project: Project, policy: Policy, backend: Model | Launcher, jobs: Sequence[Job], rules: Collection[str]
) -> Plan:
    """`jobs` come after those that they depend on. A launcher also refuses what its machine cannot run."""
    reasons = _classify(project, policy, jobs)
    pending = [job for job, reason in reasons.items() if reason and job.pending]
    unknown = _awaiting_storage(project, reasons)
    blockers = [
        *policy.unknown_rules(rules),
        *_forgotten_files(project, policy, reasons),
        *_mixed_rules(policy, {job: reason for job, reason in reasons.items() if job not in unknown}),
        *(error for job in pending for out in job.outputs for error in raised_by(check_name, out.path)),
        *backend.refusals(list(map(with_undecided_masked, pending))),
    ]
    warnings = list(_idle_patterns(project, policy, jobs))
    model = backend if isinstance(backend, Model) else backend.model
    if model.hardware and not model.can_protect:
        warnings.append(f"{model.name} cannot prove which code runs: a root who alters a job can read it.")
    if waiting := sum(job.pending for job in unknown):
        warnings.append(
            f"{waiting} jobs count as public until their files have come from storage. "
            f"List those files under `sealed` in {FILE_NAME}, so that a plain one is caught."
        )
    return Plan(reasons, distinct(blockers), warnings)


def _awaiting_storage(project: Project, reasons: dict[Job, str | None]) -> set[Job]:
    """The jobs that seem public, and depend on a file that has not been fetched."""
    jobs, is_known = set(), dict[str, bool]()
    for job in (job for job, reason in reasons.items() if not reason):
        if not all(is_known.get(n, n not in job.stored or project.path(n).exists()) for n in job.inputs):
            jobs.add(job)
        is_known |= {output.path: job not in jobs for output in job.outputs}
    return jobs


def mask_undecided(command: str) -> str:
    """A shell would take an undecided value for two redirections."""
    return command.replace(UNDECIDED, "TBD")


def with_undecided_masked(job: Job) -> Job:
    return (
        replace(job, command=mask_undecided(job.command)) if job.command and UNDECIDED in job.command else job
    )


def _classify(project: Project, policy: Policy, jobs: Sequence[Job]) -> dict[Job, str | None]:
    producers: dict[str, Job] = {}
    """Outputs of confidential jobs that stay sealed."""
    holders: dict[str, Job] = {}
    """Folders above those outputs."""
    becoming_plain: set[str] = set()
    listing = discovery.Listing(project)

    @cache
    def holds_sealed(name: str) -> bool:
        path = os.path.join(project.root, name)
        return any(map(is_sealed, files_in(Path(path)))) if os.path.isdir(path) else is_sealed(path)

    def reason(job: Job) -> str | None:
        for name in job.inputs:
            producer = holders.get(name) or next(
                filter(None, map(producers.get, (name, *folders_above(name)))), None
            )
            if producer:
                return f"reads {name}, from the confidential rule {producer.rule}"
            if name not in becoming_plain and holds_sealed(name):
                return f"reads the sealed file {name}"
            if name in job.stored and name not in becoming_plain and policy.expects_sealed(job.stored[name]):
                return f"reads {job.stored[name]} from storage, which {FILE_NAME} says is sealed"
        if job.rule in policy.confidential:
            return f"is listed under `confidential` in {FILE_NAME}"
        for name in sorted(listing.named_paths(job)):
            if name in producers:
                return f"names {name}, from the confidential rule {producers[name].rule}"
        for name in sorted(discovery.named_files(project, job, listing)):
            if name not in becoming_plain and holds_sealed(name):
                return f"names the sealed file {name}, or its folder or prefix, in its command or params"
        return None

    reasons = {}
    for job in jobs:
        reasons[job] = reason(job)
        for output in job.outputs:
            if reasons[job] and not policy.releases(job.policy_name(output.path)):
                producers[output.path] = job
                holders.update(dict.fromkeys(folders_above(output.path), job))
            elif job.pending:
                becoming_plain.add(output.path)
    return reasons


def _plain_files(project: Project, policy: Policy, name: str) -> Iterator[str]:
    """Empty files hold nothing to protect, and Snakemake makes them for `touch()` and `directory()`."""
    for file in files_in(project.path(name)):
        if not is_sealed(file) and file.stat().st_size and not policy.allows_plain(project.name(file)):
            yield project.name(file)


def _forgotten_files(project: Project, policy: Policy, reasons: dict[Job, str | None]) -> Iterator[TeeError]:
    remade = {output.path for job in reasons if job.pending for output in job.outputs}
    for pattern in policy.sealed:
        for name in _plain_files(project, policy, fixed_part(pattern)):
            if matches([pattern], name) and not lies_in(name, remade):
                yield TeeError(f"{name} is not sealed, but {FILE_NAME} says that `{pattern}` is", _SEAL_IT)

    for job, reason in reasons.items():
        for output in job.outputs:
            if not reason and policy.expects_sealed(job.policy_name(output.path)):
                yield TeeError(
                    f"rule {job.rule} is public, but writes where {FILE_NAME} says that files are sealed",
                    f"List the rule under `confidential`, or {output.path} under `allow_plain`.",
                )
            is_released = policy.releases(job.policy_name(output.path))
            if reason and not (job.pending or is_released or project.path(output.path).is_symlink()):
                for name in _plain_files(project, policy, output.path):
                    if not project.path(name).is_symlink():
                        yield TeeError(
                            f"{name} is a plain file, but the confidential rule {job.rule} makes it",
                            f"Delete it, or remake it sealed with `--forcerun {job.rule}`.",
                        )


def _mixed_rules(policy: Policy, reasons: dict[Job, str | None]) -> Iterator[TeeError]:
    by_rule: dict[str, list[Job]] = defaultdict(list)
    for job in reasons:
        by_rule[job.rule].append(job)
    # Jobs downstream of a forgotten input are mixed too; naming the first rule is enough to find it.
    explained: set[str] = set()
    for rule, jobs in by_rule.items():
        public = [job for job in jobs if not reasons[job]]
        if 0 < len(public) < len(jobs) and rule not in policy.allow_mixed:
            for job in public:
                if explained.isdisjoint(job.inputs):
                    yield TeeError(
                        f"rule {rule} has confidential jobs, but {job.label} reads only plain files: "
                        f"{', '.join(job.inputs[:4]) or 'none'}",
                        "Was a sample left unsealed? If it is public, list the rule under `allow_mixed`.",
                    )
                explained.update(output.path for output in job.outputs)


def _idle_patterns(project: Project, policy: Policy, jobs: Sequence[Job]) -> Iterator[str]:
    names = {job.policy_name(n) for job in jobs for n in (*job.inputs, *(out.path for out in job.outputs))}
    for pattern in policy.sealed:
        present = map(project.name, files_in(project.path(fixed_part(pattern))))
        if not any(matches([pattern], name) for group in (names, present) for name in group):
            yield f"{FILE_NAME}: the `sealed` pattern `{pattern}` matches no file, so it protects nothing"
