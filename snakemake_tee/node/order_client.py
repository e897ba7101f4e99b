"""A node's side of the broker on the submit host."""

import json
import threading
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any

from snakemake_tee.backends import Backend
from snakemake_tee.backends.challenge import Challenge
from snakemake_tee.core import native
from snakemake_tee.core.errors import TeeError
from snakemake_tee.core.jobs import DescribedJob
from snakemake_tee.core.project import Project
from snakemake_tee.core.sealed import identity_of
from snakemake_tee.node.slurm.late_files import LATE_FILE_PAUSE_SECONDS
from snakemake_tee.owner.broker import slurm_order
from snakemake_tee.planning import discovery
from snakemake_tee.protocol import dsse
from snakemake_tee.protocol.messages import Evidence, Issued, Message
from snakemake_tee.transport.client import Cancelled, Client

# A job must not hold its node for a Snakemake that was killed.
_AWAY_SECONDS = 300


class NodeBroker:
    location = slurm_order.LOCATION

    def __init__(self, project: Project, order: Path, latency: float) -> None:
        self._project, self._order, self._latency = project, order, latency
        self._mail = Client(order.parent, away_after=_AWAY_SECONDS + latency)
        self._cancelled = threading.Event()
        self._jobs: dict[str, str] = {}

    def begin(self, spec: DescribedJob, backend: Backend) -> Challenge:
        """Asks until both machines see the same inputs. Either may be behind, as within a group."""
        spec, deadline = backend.adapt(spec), time.monotonic() + self._latency
        job, step = spec.job.key, PurePosixPath(spec.console).parent.name
        staging = dict(spec.staging) if spec.staging else None
        request = slurm_order.Begin(
            order=self._order.name, job=job, step=step, payload=spec.payload, staging=staging
        )
        while True:
            consent = slurm_order.Consent.model_validate(self._ask(request))
            differing = self._differing(spec, consent)
            if not differing or time.monotonic() >= deadline:
                break
            if self._cancelled.wait(4 * LATE_FILE_PAUSE_SECONDS):
                raise Cancelled
        if needed := [name for name, is_needed in differing.items() if is_needed]:
            raise TeeError(
                f"{needed[0]}: this node and the submit host see it differently after {self._latency:g} s",
                "Raise --latency-wait, and check that both share its folder.",
            )
        self._jobs[consent.nonce] = job
        return Challenge(consent.nonce, replace(spec, sealed_inputs=consent.sealed), consent.opened)

    def _differing(self, spec: DescribedJob, consent: slurm_order.Consent) -> dict[str, bool]:
        """The inputs on which the two disagree, and whether the job cannot start without each."""
        here, _ = discovery.inputs_of(self._project, spec.job)
        return {name: certain for name, certain in here.items() if name not in consent.sealed} | {
            name: True
            for name, file in consent.opened.items()
            if identity_of(self._project.path(name)) != file.identity
        }

    def ticket(self, evidence: Evidence) -> Issued:
        job = self._jobs.pop(evidence.nonce, "")
        request = slurm_order.Attest(order=self._order.name, job=job, evidence=evidence)
        return Issued.model_validate(self._ask(request))

    def report(self, nonce: str, receipt: dsse.Envelope) -> None:
        """The submit host goes by the files that it finds."""

    def peek(self, logs: Sequence[Path]) -> str:
        """No plaintext travels through the mailbox."""
        return ""

    def cancel(self) -> None:
        self._cancelled.set()

    def _ask(self, request: Message) -> dict[str, Any]:
        message = native.encode(request.model_dump())
        reply: dict[str, Any] = json.loads(
            self._mail.ask(message, cancelled=self._cancelled, on_away=_give_up)
        )
        if refused := reply.get("refused"):
            raise TeeError(f"the submit host refused: {refused['cause']}", refused["remedy"])
        return reply


def _give_up() -> None:
    raise TeeError(
        "the broker on the submit host does not answer",
        "Snakemake must keep running there until its last job ends, as under tmux.",
    )
