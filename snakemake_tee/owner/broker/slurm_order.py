"""The broker on a Slurm submit host, so that no node needs the secret key. It checks no quote.

A node names a job and sends its command. Whether that job gets keys, and what it may release, come from the
submit host alone. Its files are found in the project, which nodes can write. No path in a request is
opened, and nothing in one is run.
"""

import json
import secrets
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, StringConstraints, TypeAdapter, ValidationError

from snakemake_tee.backends.challenge import Challenge
from snakemake_tee.core.errors import TeeError
from snakemake_tee.core.jobs import DescribedJob, Job, Payload
from snakemake_tee.core.policy import Policy
from snakemake_tee.core.project import Project
from snakemake_tee.owner.broker.local_run import open_inputs, unattested
from snakemake_tee.owner.keys import OwnerKey
from snakemake_tee.planning.specifying import specify
from snakemake_tee.protocol import tickets
from snakemake_tee.protocol.messages import Evidence, InputFacts, Issued, Message
from snakemake_tee.transport import server
from snakemake_tee.transport.folder import FolderMailbox

LOCATION = "submit-host"
# A run lasts for days, on a file system that many share.
_IDLE_PAUSE_SECONDS = 0.25


class _Request(Message):
    order: str
    job: str


class Begin(_Request):
    kind: Literal["begin"] = "begin"
    step: Annotated[str, StringConstraints(pattern=r"^[0-9]{8}T[0-9]{9}-[0-9a-f]{8}$")]
    payload: Payload
    staging: dict[str, Any] | None


class Attest(_Request):
    kind: Literal["attest"] = "attest"
    evidence: Evidence


_REQUEST: TypeAdapter[Begin | Attest] = TypeAdapter(Annotated[Begin | Attest, Field(discriminator="kind")])


class Consent(BaseModel):
    """The reply to `Begin`."""

    nonce: str
    sealed: dict[str, bool]
    """The sealed inputs that the submit host sees, and whether each is certain."""
    opened: dict[str, InputFacts]


@dataclass
class _Admitted:
    job: Job
    challenge: Challenge | None = None
    issued: tuple[Evidence, Issued] | None = None


class SubmitHostBroker:
    def __init__(self, project: Project, policy: Policy, key: OwnerKey, backend: str) -> None:
        self._project, self._policy, self._key, self._backend = project, policy, key, backend
        self._orders: dict[str, dict[str, _Admitted]] = {}

    def admit(self, order: str, jobs: Sequence[Job]) -> None:
        """These confidential jobs get keys until the order is withdrawn."""
        self._orders[order] = {job.key: _Admitted(job) for job in jobs}

    def withdraw(self, order: str) -> None:
        self._orders.pop(order, None)

    def begun(self, order: str) -> list[DescribedJob]:
        """The jobs of an order that have asked for keys, in the order of their steps."""
        specs = [one.challenge.spec for one in self._orders.get(order, {}).values() if one.challenge]
        return sorted(specs, key=lambda spec: spec.console)

    @contextmanager
    def serving(self, folder: Path, say: Callable[[str], None]) -> Iterator[None]:
        def on_status(status: str) -> None:
            if not status.startswith("serving "):
                say(f"the broker: {status}")

        def refuse(reason: str) -> bytes:
            return _refusal(TeeError(reason, "See Snakemake's output on the submit host."))

        stop, mailbox = threading.Event(), FolderMailbox(folder, _IDLE_PAUSE_SECONDS)
        thread = threading.Thread(
            target=server.serve, args=(mailbox, self.answer, refuse, stop, on_status), daemon=True
        )
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join()

    def answer(self, message: bytes) -> bytes:
        try:
            request = _REQUEST.validate_json(message)
            admitted = self._orders.get(request.order, {}).get(request.job)
            if not admitted:
                raise TeeError(
                    "no such confidential job is waiting or running",
                    "Snakemake has given up this attempt, or never submitted it.",
                )
            if isinstance(request, Begin):
                return self._begin(admitted, request).model_dump_json().encode()
            return self._ticket(admitted, request.evidence).model_dump_json().encode()
        except ValidationError:
            return _refusal(TeeError("the request is malformed", "Use the same snakemake-tee on every node."))
        except TeeError as error:
            return _refusal(error)

    def _begin(self, admitted: _Admitted, request: Begin) -> Consent:
        """A job may begin again, since Slurm requeues jobs and `benchmark:` repeats them."""
        spec = specify(self._project, self._policy, admitted.job, request.payload, request.step)
        spec = replace(spec, staging=request.staging)
        opened = open_inputs(self._project, self._key, spec)
        admitted.challenge, admitted.issued = Challenge(secrets.token_hex(32), spec, opened), None
        return Consent(nonce=admitted.challenge.nonce, sealed=dict(spec.sealed_inputs), opened=opened)

    def _ticket(self, admitted: _Admitted, evidence: Evidence) -> Issued:
        """The same evidence gets the same ticket, in case the reply was lost."""
        challenge = admitted.challenge
        if challenge and challenge.nonce == evidence.nonce and not admitted.issued:
            granted = unattested(LOCATION, self._backend)
            issued = tickets.issue(self._key, challenge.spec, challenge.inputs, evidence, **granted)
            admitted.issued = evidence, issued
        if not admitted.issued or admitted.issued[0] != evidence:
            raise TeeError("the job's evidence has an unknown or used nonce", "Run the job again.")
        return admitted.issued[1]


def _refusal(error: TeeError) -> bytes:
    return json.dumps({"refused": {"cause": error.cause, "remedy": error.remedy}}).encode()
