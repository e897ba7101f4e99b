"""A node's side of the broker. Its checks only explain early what the broker or the enclave would refuse."""

import threading
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

from snakemake_tee.backends.launcher import Launcher
from snakemake_tee.backends.model import Blueprint, GrantedJob, Member, PreparedJob, Surroundings
from snakemake_tee.core import native
from snakemake_tee.core.jobs import DescribedJob
from snakemake_tee.protocol import wire
from snakemake_tee.protocol.digests import policy_digest
from snakemake_tee.protocol.dsse import Envelope
from snakemake_tee.protocol.grants import Definition
from snakemake_tee.protocol.messages import BrokerPlace, Evidence, Issued, Message


class BrokerClient:
    """For a broker in this process. Those on other machines have subclasses."""

    place: ClassVar[BrokerPlace] = "in-process"
    speaker: ClassVar[str | None] = None

    def __init__(
        self,
        exchange: Callable[[bytes], bytes],
        read_logs: Callable[[Sequence[Path]], str] = lambda _: "",
    ) -> None:
        """Only a process that has the secret key can `read_logs`: no plaintext travels in a message."""
        self._exchange, self.read_logs = exchange, read_logs
        self.cancelled = threading.Event()

    def begin_unit(self, specs: Sequence[DescribedJob], launcher: Launcher) -> list[GrantedJob]:
        prepared, around = launcher.prepare_unit(specs), Surroundings(launcher.project.root)
        pairs = list(zip(prepared, self._consent(prepared, launcher).members, strict=True))
        members = [Member(job, consent.given.sealed, around) for job, consent in pairs]
        blueprint = launcher.model.draw(pairs[0][1].nonce, members)
        return [self._granted(job.described, consent, blueprint) for job, consent in pairs]

    def ticket(self, evidence: Evidence) -> Issued:
        return Issued.model_validate(self._ask(wire.Attest(evidence=evidence)))

    def announce(self, nonces: list[str]) -> None:
        """Tells of the jobs of a unit that are about to start, for the owner's journal."""
        self._ask(wire.Start(nonces=nonces))

    def report(self, nonce: str, receipt: Envelope) -> None:
        """Tells of a job that has succeeded, unless the broker goes by the files that it finds."""

    def _consent(self, unit: Sequence[PreparedJob], launcher: Launcher) -> wire.UnitConsent:
        claims = (wire.LocalClaim(job=job.described, staging=job.staging) for job in unit)
        return self._ask_to_begin([self._request(claim.job, launcher, claim) for claim in claims])

    def _ask_to_begin(self, members: list[wire.Begin]) -> wire.UnitConsent:
        return wire.UnitConsent.model_validate(self._ask(wire.BeginUnit(members=members)))

    @staticmethod
    def _request(
        spec: DescribedJob, launcher: Launcher, claim: wire.LocalClaim | wire.OrderClaim | None
    ) -> wire.Begin:
        return wire.Begin(
            step=spec.step,
            definition=Definition.of(spec),
            attempt=spec.job.attempt,
            threads=spec.job.threads,
            mem_mb=spec.job.mem_mb,
            edmm=spec.job.edmm,
            owner=launcher.project.owner.hex(),
            backend=launcher.model.name,
            project=str(launcher.project.root),
            policy=policy_digest(launcher.policy),
            claim=claim,
            index_sizes=dict(Counter(spec.index_sizes).most_common(wire.MOST_INDEX_FILES)),
        )

    @staticmethod
    def _granted(spec: DescribedJob, consent: wire.Consent, blueprint: Blueprint) -> GrantedJob:
        spec = replace(spec, sealed_inputs=consent.given.certainty, handed=consent.given.handed)
        return GrantedJob(spec, consent.nonce, consent.given.sealed, blueprint)

    def _ask(self, request: Message) -> dict[str, Any]:
        return wire.parse_reply(self._exchange(native.encode(request.model_dump())), self.speaker)
