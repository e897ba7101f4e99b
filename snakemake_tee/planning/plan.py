"""Decides which jobs are confidential, and finds all that must stop the run before its first job."""

import os
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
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
_STORAGE = "files from storage"


@dataclass(frozen=True)
class Plan:
    reasons: dict[Job, str | None]
    """Why each job is confidential, or None if nothing says so yet, in the order of their dependencies."""
    blockers: list[TeeError]
    warnings: list[str]
    undecided: dict[Job, str] = field(default_factory=dict)
    """The jobs that are not known to be public either, with what each waits for."""
    in_doubt: dict[Job, list[TeeError]] = field(default_factory=dict)
    """Those of them that may stop the run by proving public, with what refuses each if it stays undecided."""

    def class_of(self, job: Job) -> bool | None:
        """Whether it is confidential, or None if that is undecided."""
        return None if job in self.undecided else self.reasons[job] is not None

    def why(self, job: Job) -> str | None:
        return f"waits for {self.undecided[job]}" if job in self.undecided else self.reasons[job]

    @property
    def confidential(self) -> list[Job]:
        return [job for job, reason in self.reasons.items() if reason]


def make_plan(
    project: Project,
    policy: Policy,
    backend: Model | Launcher,
    jobs: Sequence[Job],
    rules: Collection[str],
    awaited: Mapping[Job, str],
) -> Plan:
    """`jobs` come after those that they depend on. A launcher also refuses what its machine cannot run.

    `awaited` says what is to give a job more inputs, such as a checkpoint.
    """
    reasons = _classify(project, policy, jobs)
    pending = [job for job, reason in reasons.items() if reason and job.pending]
    undecided = _undecided(project, policy, reasons, awaited)
    decided = {job: reason for job, reason in reasons.items() if job not in undecided}
    blockers = [
        *policy.unknown_rules(rules),
        *_forgotten_files(project, policy, reasons),
        *(error for job, reason in decided.items() if not reason for error in _plain_outputs(policy, job)),
        *_mixed_rules(policy, decided),
        *(error for job in pending for out in job.outputs for error in raised_by(check_name, out.path)),
        *backend.refusals(list(map(with_undecided_masked, pending))),
    ]
    warnings = list(_idle_patterns(project, policy, jobs))
    model = backend if isinstance(backend, Model) else backend.model
    if model.hardware and not model.can_protect:
        warnings.append(f"{model.name} cannot prove which code runs: a root who alters a job can read it.")
    if waiting := sum(job.pending and what == _STORAGE for job, what in undecided.items()):
        warnings.append(
            f"{waiting} jobs count as public until their files have come from storage. "
            f"List those files under `sealed` in {FILE_NAME}, so that a plain one is caught."
        )
    unmixed = {job.rule for job, reason in reasons.items() if reason}.difference(policy.allow_mixed)
    if_public = {job: list(_plain_outputs(policy, job)) for job in undecided}
    in_doubt = {job: errors for job, errors in if_public.items() if errors or job.rule in unmixed}
    pending_only = {job: what for job, what in undecided.items() if job.pending}
    return Plan(reasons, distinct(blockers), warnings, pending_only, in_doubt)


def _undecided(
    project: Project, policy: Policy, reasons: dict[Job, str | None], awaited: Mapping[Job, str]
) -> dict[Job, str]:
    """The jobs that seem public, but may yet get a sealed file, with what each waits for."""
    jobs: dict[Job, str] = {}
    made: set[str] = set()
    doubtful: dict[str, str] = {}
    """The outputs of those jobs that would stay sealed."""
    holders: dict[str, str] = {}
    """Folders above those outputs."""

    def waits_for(job: Job) -> str | None:
        if job.rule in policy.allow_ciphertext:
            return None
        if job in awaited:
            return awaited[job]
        for name in job.inputs:
            if name in job.stored and name not in made and not project.path(name).exists():
                return _STORAGE
            above = map(doubtful.get, (name, *folders_above(name))) if doubtful else ()
            if what := holders.get(name) or next(filter(None, above), None):
                return what
        if UNDECIDED in job.params_text or job.command == UNDECIDED:
            return f"the files on which the params of rule {job.rule} depend"
        return None

    for job in (job for job, reason in reasons.items() if not reason):
        if what := waits_for(job):
            jobs[job] = what
        for output in job.outputs:
            made.add(output.path)
            if what and not policy.releases(job.policy_name(output.path)):
                doubtful[output.path] = what
                holders.update(dict.fromkeys(folders_above(output.path), what))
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
        if job.rule in policy.allow_ciphertext:
            return None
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
            is_released = policy.releases(job.policy_name(output.path))
            if reason and not (job.pending or is_released or project.path(output.path).is_symlink()):
                for name in _plain_files(project, policy, output.path):
                    if not project.path(name).is_symlink():
                        yield TeeError(
                            f"{name} is a plain file, but the confidential rule {job.rule} makes it",
                            f"Delete it, or remake it sealed with `--forcerun {job.rule}`.",
                        )


def _plain_outputs(policy: Policy, public_job: Job) -> Iterator[TeeError]:
    for output in public_job.outputs:
        if policy.expects_sealed(public_job.policy_name(output.path)):
            yield TeeError(
                f"rule {public_job.rule} is public, but writes where {FILE_NAME} says that files are sealed",
                f"List the rule under `confidential`, or {output.path} under `allow_plain`.",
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
