"""A backend turns a job into a launch. Everything else is the same for all of them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from snakemake_tee.core.errors import TeeError

if TYPE_CHECKING:
    from snakemake_tee.backends.challenge import Challenge
    from snakemake_tee.core.jobs import DescribedJob, Job
    from snakemake_tee.core.policy import Policy
    from snakemake_tee.core.project import Project

NAMES = ("sandbox", "gramine-direct", "gramine-sgx", "occlum-sim", "occlum-sgx")


def unmeasured(nonce: str) -> bytes:
    """Stands for the measurement of a backend that has none. No real enclave can have it."""
    return sha256(f"snakemake-tee/1 unmeasured {nonce}".encode()).digest()


@dataclass(frozen=True)
class Launch:
    """A program that speaks the job protocol on its standard input and output."""

    command: Sequence[str | Path]
    preface: Sequence[object] = ()
    """Messages that it expects before the broker's nonce."""
    details: Mapping[str, object] = field(default_factory=dict)
    """For the step's record."""
    locate: Callable[[str], Path] = Path
    """The host's path for a file that the runner names."""
    measure: Callable[[str], bytes] = unmeasured
    """What a processor would measure, given the nonce."""


class Backend(Protocol):
    name: str
    hardware: bool

    def check(self) -> None:
        """Raise unless this machine can run jobs."""

    def refusals(self, jobs: Sequence["Job"]) -> Iterator[TeeError]:
        """Why these confidential jobs could not run here."""

    def adapt(self, spec: "DescribedJob") -> "DescribedJob":
        """Add what the backend needs the ticket to say."""

    def launch(self, challenge: "Challenge", folder: Path) -> Launch: ...

    def explain(self, spec: "DescribedJob", log: str, console: str, status: int) -> TeeError | None:
        """The cause of a failure, from the launcher's log and the command's output. It quotes no data."""


def create(name: str, project: "Project", policy: "Policy", staging: bool = False) -> Backend:
    if name not in NAMES:
        raise TeeError(f"there is no backend called {name}", f"Choose one of: {', '.join(NAMES)}.")
    if name == "sandbox":
        from snakemake_tee.backends.sandbox.launcher import Sandbox

        return Sandbox(project, staging)
    if name.startswith("occlum"):
        from snakemake_tee.backends.occlum.launcher import Occlum

        return Occlum(project, policy, sgx=name == "occlum-sgx")
    from snakemake_tee.backends.gramine.launcher import Gramine

    return Gramine(project, policy, sgx=name == "gramine-sgx")
