"""Which finished jobs a new approval can keep: those of which only the tools or the environment changed."""

from collections.abc import Iterable
from os.path import basename, isabs

from snakemake_tee.owner import approvals
from snakemake_tee.owner.broker.audit_log import recorded
from snakemake_tee.owner.broker.inputs import latest_result
from snakemake_tee.owner.broker.ledger import Ledger
from snakemake_tee.protocol.approval import Approval, ApprovedJob
from snakemake_tee.protocol.digests import job_digest
from snakemake_tee.toolset.interpreters import interpreter_family

Kept = dict[str, dict[str, str]]
"""As `Approval.kept`."""


def earlier_work(new: Approval, history: Iterable[Approval], python: str) -> tuple[Kept, Kept]:
    """What the owner has chosen to keep already, and what is theirs to choose now.

    Each job goes by the latest approval that had the same work, so a job that was left out or edited for a
    while loses nothing. `python` is the new lock file's.
    """
    chosen, offered, unplaced = Kept(), Kept(), set(new.jobs)
    for old in history:
        for key in unplaced & _same_work(old, new, python):
            unplaced.remove(key)
            earlier = old.kept.get(key, {}) | {old.jobs[key].digest: old.digest}
            earlier.pop(new.jobs[key].digest, None)
            if earlier:
                (chosen if old.jobs[key].digest == new.jobs[key].digest else offered)[key] = earlier
        if not unplaced:
            break
    return chosen, offered


def finished(offered: Kept, new: Approval, owner: bytes) -> list[str]:
    """The jobs whose latest result, by the audit log, is one of earlier tools that `new` could accept."""
    ledger = recorded(owner) if offered else Ledger()
    found = {key: latest_result(new, [new.jobs[key].digest, *offered[key]], ledger) for key in offered}
    return [key for key, attempt in found.items() if attempt and attempt.inputs.approved_job in offered[key]]


def needs_touch_marks(old: Approval, new: Approval, owner: bytes) -> bool:
    """Whether `old`, which has none, accepts a result that the same plan with them does not."""
    unmarked = [key for key, job in old.jobs.items() if job.touched is None]
    ledger = recorded(owner) if unmarked else Ledger()
    latest = ((key, ledger.latest(old.accepted_digests(key))) for key in unmarked)
    return any(new.jobs[key].lacking(one.receipt) for key, one in latest if one and one.receipt)


def finished_later(new: Approval, old: Approval | None, owner: bytes) -> list[str]:
    """The jobs that checkpoints added to `old`, that have run, and whose rules now have other tools."""
    if not (new.later and old and old.later):
        return []
    before, plan, ledger = old.later.rules, approvals.extended(old, owner), recorded(owner)
    upgraded = {
        name
        for name, rule in new.later.rules.items()
        if name in before and rule.code == before[name].code and rule.tools != before[name].tools
    }
    later = (key for key, job in plan.jobs.items() if key not in old.jobs and job.definition.rule in upgraded)
    return [key for key in later if latest_result(new, plan.accepted_digests(key), ledger)]


def _same_work(old: Approval, new: Approval, python: str) -> set[str]:
    """A job is the same work only if all the jobs above it are."""

    def is_same(before: ApprovedJob, job: ApprovedJob) -> bool:
        # A script's command names the cluster's Python, which an upgrade may have moved.
        pythons = (p for p in before.programs if isabs(p) and interpreter_family(basename(p)) == "python")
        commands = {before.command, *(before.command.replace(path, python) for path in pythons)}
        tooling = {name: getattr(job, name) for name in ("command", "programs", "tools", "upstream")}
        return before.digest == job.digest or (
            old.backend == new.backend
            and job.command in commands
            and (old.version == 1 or before.variables == job.variables)
            and job_digest(before.model_copy(update=tooling)) == job.digest
        )

    same = {key for key, job in new.jobs.items() if key in old.jobs and is_same(old.jobs[key], job)}
    while downstream := {key for key in same if not same.issuperset(new.jobs[key].made_by.values())}:
        same -= downstream
    return same
