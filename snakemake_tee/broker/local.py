"""The broker inside the executor, for a machine that has the secret key."""

import secrets
import shlex
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from snakemake_tee import native
from snakemake_tee.broker import dsse, tickets
from snakemake_tee.broker.messages import Evidence, InputFacts
from snakemake_tee.errors import TeeError
from snakemake_tee.jobs.spec import JobSpec
from snakemake_tee.owner.keys import OwnerKey
from snakemake_tee.owner.opening import Opened, try_opening
from snakemake_tee.project import Project

_LARGEST_PEEK = 16 << 20


@dataclass(frozen=True)
class Challenge:
    """The broker's consent to one attempt. It holds no key."""

    nonce: str
    inputs: Mapping[str, InputFacts]


class LocalBroker:
    location = "in-process"

    def __init__(self, project: Project, key: OwnerKey) -> None:
        self._project = project
        self._key = key
        self._waiting: dict[str, tuple[JobSpec, dict[str, Opened]]] = {}

    def begin(self, spec: JobSpec) -> Challenge:
        """An undeclared input that does not open is left out; the job fails only if it reads it."""
        inputs = {}
        results = try_opening(self._key, list(map(Path, spec.sealed_inputs)), self._project.root)
        for (name, declared), result in zip(spec.sealed_inputs.items(), results, strict=True):
            if isinstance(result, Opened) and not self._project.same_place(name, result.bound_to):
                result = moved(name, result.bound_to)
            if isinstance(result, Opened):
                inputs[name] = result
            elif declared:
                raise result
        nonce = secrets.token_hex(32)
        self._waiting[nonce] = spec, inputs
        return Challenge(
            nonce, {name: InputFacts(f.bound_to, f.identity, f.size) for name, f in inputs.items()}
        )

    def ticket(self, evidence: Evidence) -> dsse.Envelope:
        waiting = self._waiting.pop(evidence.nonce, None)
        if waiting is None:
            raise TeeError("the job's evidence has an unknown or used nonce", "Run the job again.")
        return tickets.issue(self._key, *waiting, evidence)

    def peek(self, logs: Sequence[Path]) -> str:
        """The ends of a failed job's logs, to find the cause in. They must not be shown or stored."""
        tails = []
        for log in try_opening(self._key, logs):
            if isinstance(log, Opened) and log.size <= _LARGEST_PEEK:
                with native.start("unseal", log.request, subprocess.PIPE) as reader:
                    tails.append(reader.stdout.read()[-(1 << 16) :] if reader.stdout else b"")
        return b"\n".join(tails).decode(errors="replace")


def moved(name: str, bound_to: str) -> TeeError:
    return TeeError(
        f"{name}: it was sealed as {bound_to}, and has been moved or copied",
        f"If it really is the file meant here, run `snakemake-tee mv {shlex.join([name, name])}`.",
    )
