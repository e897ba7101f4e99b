"""Gives each job the keys to its own files. Nothing here imports Snakemake."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from snakemake_tee.backends import Backend
    from snakemake_tee.backends.gramine.blueprint import Blueprint
    from snakemake_tee.core.jobs import DescribedJob
    from snakemake_tee.protocol.dsse import Envelope
    from snakemake_tee.protocol.messages import Evidence, InputFacts, Issued


@dataclass(frozen=True)
class Challenge:
    """The broker's consent to one attempt. It holds no key."""

    nonce: str
    spec: "DescribedJob"
    inputs: Mapping[str, "InputFacts"]
    blueprint: "Blueprint | None" = None
    """The enclave that a remote owner will expect."""


class Broker(Protocol):
    """A job's view of the broker."""

    location: str

    def begin(self, spec: "DescribedJob", backend: "Backend") -> Challenge: ...

    def ticket(self, evidence: "Evidence") -> "Issued": ...

    def report(self, nonce: str, receipt: "Envelope") -> None:
        """Tell of a job that has succeeded."""

    def peek(self, logs: Sequence[Path]) -> str:
        """The ends of a failed job's logs, to find the cause in. They must not be shown or stored."""

    def cancel(self) -> None: ...
