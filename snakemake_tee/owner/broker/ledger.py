"""The broker's audit log. All that the broker remembers is what it reads back from it."""

import json
import os
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from snakemake_tee.core.atomic import try_lock
from snakemake_tee.core.errors import TeeError
from snakemake_tee.protocol.approval import PublicFile
from snakemake_tee.protocol.messages import Evidence, InputFacts, Issued, Receipt
from snakemake_tee.protocol.wire import Begin


@dataclass
class Attempt:
    number: int
    time: int
    nonce: str
    request: Begin
    approved_job: str
    sealed: dict[str, InputFacts]
    required: list[str]
    released: dict[str, PublicFile]
    """Inputs that earlier jobs released."""
    sources: dict[str, str]
    """The nonces of the attempts that made its inputs, by their jobs' keys."""
    evidence: Evidence | None = None
    issued: Issued | None = None
    receipt: Receipt | None = None


class Ledger:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.by_nonce: dict[str, Attempt] = {}
        self.by_step: dict[str, Attempt] = {}
        self.latest: dict[str, Attempt] = {}
        """The last attempt begun that has succeeded, by the digest of its approved job."""

    def __enter__(self) -> Self:
        self._file = open(os.open(self.path, os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o600), "r+b", buffering=0)
        if not try_lock(self._file.fileno()):
            self._file.close()
            raise TeeError(
                "another broker is serving this project", "Stop it first; two could answer one nonce."
            )
        text = self._file.read()
        # A line that a crash cut short was never acted on.
        self._file.truncate(text.rfind(b"\n") + 1)
        for number, line in enumerate(text.split(b"\n")[:-1], 1):
            try:
                self._apply(json.loads(line))
            except (ValueError, LookupError, TypeError) as error:
                raise TeeError(
                    f"{self.path}: line {number} is damaged", "Restore the log from a backup."
                ) from error
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def record(self, event: str, **fields: Any) -> None:
        """On disk before it takes effect."""
        entry = {"version": 1, "time": int(time.time()), "event": event, **fields}
        line, end = json.dumps(entry).encode() + b"\n", self._file.seek(0, os.SEEK_END)
        try:
            if self._file.write(line) != len(line):
                raise OSError(f"{self.path} could not be written in full")
            if event == "ticket":
                os.fsync(self._file.fileno())
        except OSError:
            self._file.truncate(end)
            raise
        self._apply(json.loads(line))

    def _apply(self, entry: dict[str, Any]) -> None:
        if entry["version"] != 1:
            raise TeeError(f"{self.path} was written by a later version", "Upgrade snakemake-tee.")
        if entry["event"] == "begin":
            attempt = Attempt(
                number=len(self.by_nonce),
                time=entry["time"],
                nonce=entry["nonce"],
                request=Begin.model_validate(entry["request"]),
                approved_job=entry["approved_job"],
                sealed={name: InputFacts(**facts) for name, facts in entry["sealed"].items()},
                required=entry["required"],
                released={name: PublicFile(**file) for name, file in entry["released"].items()},
                sources=entry["sources"],
            )
            self.by_nonce[attempt.nonce] = self.by_step[attempt.request.step] = attempt
        elif entry["event"] == "ticket":
            attempt = self.by_nonce[entry["nonce"]]
            attempt.evidence, attempt.issued = Evidence(**entry["evidence"]), Issued(**entry["issued"])
        elif entry["event"] == "receipt":
            attempt = self.by_nonce[entry["nonce"]]
            attempt.receipt = Receipt.model_validate(entry["receipt"])
            previous = self.latest.get(attempt.approved_job)
            if not previous or previous.number < attempt.number:
                self.latest[attempt.approved_job] = attempt
