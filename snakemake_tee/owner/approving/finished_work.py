"""Which finished jobs a new approval can keep: those of which only the tools or the environment changed."""

from os.path import basename, isabs

from snakemake_tee.owner.broker.audit_log import log_path, replay
from snakemake_tee.owner.broker.ledger import Ledger
from snakemake_tee.protocol.approval import Approval, ApprovedJob
from snakemake_tee.protocol.digests import job_digest
from snakemake_tee.toolset.interpreters import interpreter_family

Kept = dict[str, dict[str, str]]
"""As `Approval.kept`."""


def keepable(new: Approval, old: Approval, python: str) -> Kept:
    """A job is the same work only if all the jobs above it are. `python` is the new lock file's."""
    same = {
        key for key, job in new.jobs.items() if key in old.jobs and _same_work(old.jobs[key], job, python)
    }
    while downstream := {key for key in same if not same.issuperset(new.jobs[key].made_by.values())}:
        same -= downstream
    kept = {
        key: old.kept.get(key, {}) | {old.jobs[key].digest: old.digest} for key in new.jobs if key in same
    }
    for key, earlier in kept.items():
        earlier.pop(new.jobs[key].digest, None)
    return {key: earlier for key, earlier in kept.items() if earlier}


def already_kept(new: Approval, old: Approval) -> Kept:
    """What the owner chose to keep before, of jobs that have not changed since."""
    unchanged = (key for key in old.kept if key in new.jobs and new.jobs[key].digest == old.jobs[key].digest)
    return {key: old.kept[key] for key in unchanged}


def have_run(kept: Kept, owner: bytes) -> list[str]:
    """The jobs that got a ticket under one of their earlier digests, by the audit log."""
    ledger, path = Ledger(), log_path(owner)
    replay(path, path.read_bytes() if path.exists() else b"", ledger)
    served = {attempt.inputs.approved_job for attempt in ledger.by_nonce.values() if attempt.ticket}
    return [key for key, earlier in kept.items() if not served.isdisjoint(earlier)]


def _same_work(old: ApprovedJob, new: ApprovedJob, python: str) -> bool:
    """A script's command names the cluster's Python, which an upgrade may have moved."""
    pythons = (
        path for path in old.programs if isabs(path) and interpreter_family(basename(path)) == "python"
    )
    commands = {old.command, *(old.command.replace(path, python) for path in pythons)}
    tooling = {name: getattr(new, name) for name in ("command", "programs", "tools", "upstream")}
    return new.command in commands and job_digest(old.model_copy(update=tooling)) == new.digest
