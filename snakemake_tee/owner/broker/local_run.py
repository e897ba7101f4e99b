"""The broker inside the executor, for a machine that has the secret key. It checks no quote."""

import secrets
import shlex
import subprocess
from collections.abc import Sequence
from pathlib import Path

from snakemake_tee.backends import Backend
from snakemake_tee.backends.challenge import Challenge
from snakemake_tee.core import native
from snakemake_tee.core.errors import TeeError
from snakemake_tee.core.jobs import DescribedJob
from snakemake_tee.core.project import Project
from snakemake_tee.owner.keys import OwnerKey
from snakemake_tee.owner.opening import Opened, try_opening
from snakemake_tee.protocol import dsse, tickets
from snakemake_tee.protocol.messages import Evidence, InputFacts, Issued

_LARGEST_PEEK = 16 << 20


class LocalBroker:
    location = "in-process"

    def __init__(self, project: Project, key: OwnerKey) -> None:
        self._project = project
        self._key = key
        self._waiting: dict[str, tuple[Challenge, str]] = {}

    def begin(self, spec: DescribedJob, backend: Backend) -> Challenge:
        spec = backend.adapt(spec)
        challenge = Challenge(secrets.token_hex(32), spec, open_inputs(self._project, self._key, spec))
        self._waiting[challenge.nonce] = challenge, backend.name
        return challenge

    def ticket(self, evidence: Evidence) -> Issued:
        if evidence.nonce not in self._waiting:
            raise TeeError("the job's evidence has an unknown or used nonce", "Run the job again.")
        challenge, backend = self._waiting.pop(evidence.nonce)
        granted = unattested(self.location, backend)
        return tickets.issue(self._key, challenge.spec, challenge.inputs, evidence, **granted)

    def report(self, nonce: str, receipt: dsse.Envelope) -> None:
        """This broker goes by the files that it finds, and keeps no ledger."""

    def peek(self, logs: Sequence[Path]) -> str:
        tails = []
        for log in try_opening(self._key, logs):
            if isinstance(log, Opened) and log.size <= _LARGEST_PEEK:
                with native.start("unseal", log.request, subprocess.PIPE) as reader:
                    tails.append(reader.stdout.read()[-(1 << 16) :] if reader.stdout else b"")
        return b"\n".join(tails).decode(errors="replace")

    def cancel(self) -> None:
        """Nothing here waits."""


def open_inputs(project: Project, key: OwnerKey, spec: DescribedJob) -> dict[str, InputFacts]:
    """An input that is only guessed, and does not open, is left out."""
    inputs = {}
    results = try_opening(key, list(map(Path, spec.sealed_inputs)), project.root)
    for (name, declared), result in zip(spec.sealed_inputs.items(), results, strict=True):
        if isinstance(result, Opened) and not (
            result.bound_to == spec.job.stored.get(name) or project.same_place(name, result.bound_to)
        ):
            result = moved(name, result.bound_to)
        if isinstance(result, Opened):
            inputs[name] = InputFacts(result.bound_to, result.identity, result.key_id.hex(), result.size)
        elif declared:
            raise result
    return inputs


def unattested(location: str, backend: str) -> dict[str, object]:
    """The fields of a grant that no approval or quote stands behind."""
    return {
        "broker": location,
        "backend": backend,
        "approved_job": None,
        "attested": None,
        "released_inputs": {},
    }


def moved(name: str, bound_to: str) -> TeeError:
    return TeeError(
        f"{name}: it was sealed as {bound_to}, and has been moved or copied",
        f"If it really is the file meant here, run `snakemake-tee mv {shlex.join([name, name])}`.",
    )
