"""An authority tells the broker which jobs it may serve: the local run, a Slurm order, or an approval."""

import time
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, ClassVar, TypeVar

from snakemake_tee.backends.model import Blueprint
from snakemake_tee.core.errors import TeeError
from snakemake_tee.core.jobs import DescribedJob
from snakemake_tee.evidence.assurance import Assurance
from snakemake_tee.owner.broker.ledger import Attempt, Inputs, Ledger
from snakemake_tee.protocol.approval import Approval
from snakemake_tee.protocol.messages import BrokerPlace, Evidence, Staging
from snakemake_tee.protocol.wire import Begin, Terms

if TYPE_CHECKING:
    from snakemake_tee.owner.broker.later_jobs import LaterJobs

Claim = TypeVar("Claim")


@dataclass(frozen=True)
class Clearance:
    """All that a ticket is made from."""

    jobs: Sequence[tuple[DescribedJob, Staging]]
    assurance: Assurance
    time: int = field(default_factory=lambda: int(time.time()))
    collateral: str | None = None


class Authority(ABC):
    place: ClassVar[BrokerPlace]
    repeats_tickets: ClassVar[bool] = True
    """Whether a reply can be lost on its way, so that the same evidence must get the same ticket again."""
    later: "LaterJobs | None" = None

    def __init__(self, ledger: Ledger) -> None:
        self.ledger = ledger
        self.listings: Mapping[str, str] = {}

    @property
    def approval(self) -> Approval | None:
        return None

    def check_in_force(self) -> None:
        """Raises if it may serve nothing any more."""
        return

    @abstractmethod
    def admit(self, requests: Sequence[Begin]) -> list[Inputs]:
        """Raises unless these jobs may begin, as one unit and in this order."""

    def terms(self, unit: Sequence[Attempt]) -> tuple[Sequence[Terms | None], Blueprint | None]:
        """None if the node runs its own version of the jobs."""
        return [None] * len(unit), None

    @abstractmethod
    def clear(self, unit: Sequence[Attempt], evidence: Evidence) -> Clearance:
        """Raises unless this evidence may have the unit's keys."""


def claim_of(request: Begin, kind: type[Claim]) -> Claim:
    if not isinstance(request.claim, kind):
        raise TeeError("the request is malformed for this broker", "It was meant for another. Run again.")
    return request.claim
