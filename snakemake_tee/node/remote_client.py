"""The cluster's side of a remote broker. Its checks only explain early what the enclave would refuse."""

import json
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any

from snakemake_tee.backends import Backend
from snakemake_tee.backends.challenge import Challenge
from snakemake_tee.core import atomic
from snakemake_tee.core.errors import TeeError
from snakemake_tee.core.jobs import DescribedJob
from snakemake_tee.core.policy import Policy
from snakemake_tee.core.project import Project
from snakemake_tee.core.sealed import is_sealed, read_stamp
from snakemake_tee.evidence.collateral import Collateral
from snakemake_tee.protocol import approval, dsse, wire
from snakemake_tee.protocol.digests import policy_digest
from snakemake_tee.protocol.grants import Definition
from snakemake_tee.protocol.messages import Evidence, Issued, Message
from snakemake_tee.toolset.cache import differing
from snakemake_tee.transport.client import Client

_AWAY = (
    "waiting for the owner's broker, since the secret key is not on this machine. No job starts until "
    "`snakemake-tee broker` serves this project; waiting costs no retries."
)
_REMINDER_SECONDS = 60


class RemoteBroker:
    location = "remote"

    def __init__(self, project: Project, policy: Policy, say: Callable[[str], None]) -> None:
        self._project, self._policy, self._say = project, policy_digest(policy), say
        self._mail, self._cancelled = Client(project.root), threading.Event()
        self._writing = threading.Lock()
        self._under_occlum = False
        self._said_at = -float(_REMINDER_SECONDS)

    def begin(self, spec: DescribedJob, backend: Backend) -> Challenge:
        job, self._under_occlum = spec.job, backend.name.startswith("occlum")
        request = wire.Begin(
            step=PurePosixPath(spec.console).parent.name,
            definition=Definition.of(spec),
            attempt=job.attempt,
            threads=job.threads,
            mem_mb=job.mem_mb,
            edmm=job.edmm,
            owner=self._project.owner.hex(),
            backend=backend.name,
            project=str(self._project.root),
            policy=self._policy,
        )
        consent = wire.Consent.model_validate(self._ask(request))
        self._check_files(consent)
        with self._writing:
            if not (self._project.approvals / f"{consent.approval}.json").exists():
                approval.save(
                    self._project.approvals, consent.approval, self._ask(wire.AskApproval())["approval"]
                )
        spec = replace(
            spec,
            sealed_inputs={name: name in consent.required for name in consent.sealed},
            public_inputs=(
                *consent.public,
                *filter(lambda name: self._project.path(name).is_dir(), consent.folders),
            ),
        )
        if terms := consent.occlum:
            spec = replace(spec, tools=terms.tools, sizing=terms.sizing, staging=terms.staging)
        return Challenge(consent.nonce, spec, consent.sealed, consent.blueprint)

    def ticket(self, evidence: Evidence) -> Issued:
        issued = Issued.model_validate(self._ask(wire.Attest(evidence=evidence)))
        if issued.collateral:
            path = self._project.collateral / f"{Collateral.from_json(issued.collateral).digest}.json"
            with self._writing:
                if not path.exists():
                    atomic.write_text(path, issued.collateral)
        # A record takes this for full protection, which no quote of Occlum's shows.
        return issued.model_copy(update={"by_intel": issued.by_intel and not self._under_occlum})

    def report(self, nonce: str, receipt: dsse.Envelope) -> None:
        self._ask(wire.Report(nonce=nonce, receipt=receipt))

    def peek(self, logs: Sequence[Path]) -> str:
        return ""

    def cancel(self) -> None:
        self._cancelled.set()

    def _check_files(self, consent: wire.Consent) -> None:
        for name in consent.required:
            path = self._project.path(name)
            if not is_sealed(path) or read_stamp(path, name).identity != consent.sealed[name].identity:
                raise TeeError(
                    f"{name} is not the version that the owner sealed or that the last attested job made",
                    "It is missing, swapped, restamped or from an earlier run. Restore it, or make it again.",
                )
        public = {str(self._project.path(name)): sha256 for name, sha256 in consent.public.items()}
        for what, hashes in (("public input", public), ("tool file", consent.tools)):
            for file, exists in differing(hashes, Path("/")):
                state = "is not the one that was approved" if exists else "is missing"
                raise TeeError(f"the {what} {file} {state}", "Restore it, or lock and approve again.")

    def _ask(self, request: Message) -> dict[str, Any]:
        reply: dict[str, Any] = json.loads(
            self._mail.ask(
                request.model_dump_json().encode(), cancelled=self._cancelled, on_away=self._on_away
            )
        )
        if refused := reply.get("refused"):
            raise TeeError(f"the broker refused: {refused['cause']}", refused["remedy"])
        return reply

    def _on_away(self) -> None:
        if time.monotonic() - self._said_at > _REMINDER_SECONDS:
            self._said_at = time.monotonic()
            self._say(_AWAY)
