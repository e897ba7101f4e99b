"""The three ways in which a result can fail to verify."""

from enum import Enum

from snakemake_tee.core.errors import TeeError

RERUN = "Make it again with --forcerun."


class Verdict(Enum):
    """The gravest first."""

    FORGED = "forged or damaged"
    """It contradicts what the owner or a job signed."""
    OUTDATED = "out of date"
    """It is authentic, but it or something that it was made from has been replaced."""
    UNCHECKABLE = "cannot be checked"
    """What would settle it is not here."""


class Finding(TeeError):
    def __init__(self, verdict: Verdict, cause: str, remedy: str) -> None:
        super().__init__(f"{verdict.value}: {cause}", remedy)
        self.verdict = verdict


def forged(cause: str, remedy: str = f"Restore it from a copy. Otherwise, {RERUN.lower()}") -> Finding:
    return Finding(Verdict.FORGED, cause, remedy)


def outdated(cause: str, remedy: str = RERUN) -> Finding:
    return Finding(Verdict.OUTDATED, cause, remedy)


def uncheckable(cause: str, remedy: str) -> Finding:
    return Finding(Verdict.UNCHECKABLE, cause, remedy)


def judged(error: TeeError, verdict: Verdict = Verdict.UNCHECKABLE) -> Finding:
    """An error from elsewhere, with a verdict unless it has one."""
    return error if isinstance(error, Finding) else Finding(verdict, error.cause, error.remedy)
