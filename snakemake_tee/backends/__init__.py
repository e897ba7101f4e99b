"""A backend turns a job into a launch. Everything else is the same for all of them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from snakemake_tee.errors import TeeError

if TYPE_CHECKING:
    from snakemake_tee.broker.local import Challenge
    from snakemake_tee.jobs.spec import Job, JobSpec
    from snakemake_tee.policy import Policy
    from snakemake_tee.project import Project

NAMES = ("sandbox",)


@dataclass(frozen=True)
class Launch:
    """A program that speaks the job protocol on its standard input and output."""

    command: Sequence[str | Path]
    preface: Sequence[object] = ()
    """Messages that it expects before the broker's nonce."""
    details: Mapping[str, object] = field(default_factory=dict)
    """For the step's record."""


class Backend(Protocol):
    name: str
    hardware: bool

    def check(self) -> None:
        """Raise unless this machine can run jobs."""

    def refusals(self, job: "Job") -> Iterator[TeeError]:
        """Why a confidential job could not run here."""

    def launch(self, spec: "JobSpec", challenge: "Challenge", folder: Path) -> Launch: ...


def create(name: str, project: "Project", policy: "Policy", staging: bool = False) -> Backend:
    if name != "sandbox":
        raise TeeError(f"there is no backend called {name}", f"Choose one of: {', '.join(NAMES)}.")
    from snakemake_tee.backends.sandbox import Sandbox

    return Sandbox(project, staging)
