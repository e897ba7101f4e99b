"""What `snakemake-tee verify` finds, step by step."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from snakemake_tee.core.errors import TeeError, explanation
from snakemake_tee.core.project import Project, secret_path
from snakemake_tee.core.records import Record
from snakemake_tee.report.steps import RecordedStep, is_trial

if TYPE_CHECKING:
    from snakemake_tee.audit.archive import ArchivedStep
    from snakemake_tee.audit.chain import Chain

STATES = {
    "verified": "Its receipt and results hold, back to the owner's inputs.",
    "unverified": "Its results fail the check, or are not here.",
    "unchecked": "Nothing was checked.",
    "superseded": "The job ran again later.",
    "failed": "It failed or was cancelled, and left no result.",
    "trial": "A sweep ran it for its timing, and kept no result.",
    "public": "It ran on plain files, and has no receipt.",
}


@dataclass(frozen=True)
class Verification:
    unchecked: str | None = None
    """Why nothing was checked."""
    approval: str | None = None
    problems: Sequence[str] = ()
    verified: Mapping[str, str | None] = field(default_factory=dict)
    """By step id: why no hardware protected it, or None if hardware did."""

    def judge(self, records: Sequence[Record]) -> list[RecordedStep]:
        keys = [record.key for record in records]
        latest = {
            key: record.id
            for key, record in zip(keys, records, strict=True)
            if record.status == "succeeded" and not is_trial(record)
        }
        attested = {step: weakness is None for step, weakness in self.verified.items()}
        return [
            RecordedStep(record, self._state(record, latest.get(key)), attested.get(record.id))
            for key, record in zip(keys, records, strict=True)
        ]

    def _state(self, record: Record, latest: str | None) -> str:
        if record.status != "succeeded":
            return "failed"
        if is_trial(record):
            return "trial"
        if not record.confidential:
            return "public"
        if record.id in self.verified:
            return "verified"
        if record.id != latest:
            return "superseded"
        return "unchecked" if self.unchecked else "unverified"


def check(project: Project) -> Verification:
    """Like `verify`, it trusts the project's public key only if the secret one is here."""
    from snakemake_tee.audit.chain import Chain
    from snakemake_tee.audit.survey import Survey
    from snakemake_tee.owner.approvals import own_trust

    try:
        if not secret_path(project.owner).exists():
            return Verification("the owner's key is not on this machine")
        chain = Chain(project, own_trust(project))
        problems = Survey(chain).findings
        # One good result is enough to have a step walked, though another may be forged.
        verified = {
            step.id: None if assurance.hardware else assurance.weakness
            for step, assurance in chain.verified.items()
            if not problems or _is_intact(chain, step)
        }
    except (TeeError, OSError) as error:
        return Verification(problems=[explanation(error).cause])
    causes = dict.fromkeys(error.cause for error in (*problems, *(chain.rejected if problems else ())))
    return Verification(None, chain.approval.digest if chain.approval else None, list(causes), verified)


def _is_intact(chain: "Chain", step: "ArchivedStep") -> bool:
    made, logs = step.receipt.versions, step.grant.definition.logs
    present = (name for name in made if name not in logs and chain.version(name))
    return all(
        chain.moves.original(chain.version(name)) == made[name] and chain.is_whole(name) for name in present
    )
