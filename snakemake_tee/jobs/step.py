"""One attempt at a confidential job: launch it, relay its messages, and commit what it made."""

import json
import signal
import subprocess
import time
from contextlib import ExitStack, suppress
from typing import Any

from snakemake_tee import native, stored
from snakemake_tee.backends import Backend
from snakemake_tee.broker.local import LocalBroker
from snakemake_tee.broker.messages import Evidence, Receipt
from snakemake_tee.errors import TeeError, from_fault
from snakemake_tee.jobs import placement
from snakemake_tee.jobs.discovery import declared_files
from snakemake_tee.jobs.records import Record
from snakemake_tee.jobs.spec import JobSpec
from snakemake_tee.jobs.workfolder import work_folder
from snakemake_tee.project import Project

RECEIPT_FILE = "receipt.json"
CONSOLE_FILE = "console"
_NOT_FOUND = 127


class Step:
    """Fills in `record` as it goes. Its process lives no longer than `resources`, or the starting thread."""

    def __init__(
        self, project: Project, spec: JobSpec, broker: LocalBroker, record: Record, began: float
    ) -> None:
        self._project, self._spec, self._broker, self._record = project, spec, broker, record
        self._lap_began = began

    def start(self, backend: Backend, resources: ExitStack) -> "subprocess.Popen[bytes]":
        challenge = self._broker.begin(self._spec)
        folder = resources.enter_context(work_folder(self._project, self._record.id))
        launch = backend.launch(self._spec, challenge, folder)
        self._record.backend_details = dict(launch.details)
        self._record.bytes_in = self._declared_bytes(
            {name: file.size for name, file in challenge.inputs.items()}
        )
        self._record.seconds.prepare = self._lap()

        pipe = subprocess.PIPE
        self._process = resources.enter_context(
            subprocess.Popen(launch.command, stdin=pipe, stdout=pipe, stderr=subprocess.STDOUT)
        )
        resources.callback(self._process.kill)
        self._send(*launch.preface, {"nonce": challenge.nonce})
        return self._process

    def finish(self) -> None:
        """Raises unless the job succeeded and its outputs are in place."""
        record = self._record
        evidence = Evidence.model_validate(self._receive("evidence")["evidence"])
        record.seconds.start = self._lap()
        self._send(self._broker.ticket(evidence))
        record.seconds.keys = self._lap()

        usage = self._receive("usage")["usage"]
        record.seconds.run, record.seconds.cpu = self._lap(), usage["cpu_seconds"]
        record.threads.peak, record.processes = usage["peak_threads"], usage["processes"]
        record.peak_memory_bytes = usage["peak_memory_bytes"]

        message = self._receive("receipt")
        receipt = Receipt.verify(message["receipt"], evidence)
        record.exit_status = receipt.predicate.exit_status
        archive = {"evidence": evidence.model_dump(), "receipt": message["receipt"]}
        stored.write(self._project.steps / record.id / RECEIPT_FILE, "receipt", archive)
        self._commit(receipt, message["staged"])
        record.seconds.commit = self._lap()
        if not receipt.succeeded:
            raise self._failure(receipt)
        kept = (subject for subject in receipt.subject if subject.name != self._spec.console)
        record.bytes_out = sum(subject.annotations["size"] for subject in kept)

    def _commit(self, receipt: Receipt, staged: placement.Staged) -> None:
        names = placement.product_names(receipt)
        try:
            placement.check_nothing_is_lost(self._project, self._spec, receipt)
        except TeeError:
            logs = {self._spec.console, *self._record.logs} - self._spec.released
            placement.place(self._project, receipt, staged, [name for name in names if name in logs])
            raise
        placement.place(self._project, receipt, staged, names)

    def _failure(self, receipt: Receipt) -> TeeError:
        if receipt.predicate.fault:
            return from_fault(receipt.predicate.fault)
        status = receipt.predicate.exit_status
        logs = f"`snakemake-tee logs {self._record.id}` shows what it printed."
        if status == _NOT_FOUND:
            return TeeError(
                "a tool was not found (exit status 127)", f"Install it, or add it to PATH. {logs}"
            )
        return TeeError(f"the command ended with exit status {status}", logs)

    def _declared_bytes(self, sealed_sizes: dict[str, int]) -> int:
        names = set(declared_files(self._project, self._spec.job))
        return sum(
            sealed_sizes[n] if n in sealed_sizes else self._project.path(n).stat().st_size for n in names
        )

    def _lap(self) -> float:
        began, self._lap_began = self._lap_began, time.monotonic()
        return round(self._lap_began - began, 6)

    def _send(self, *messages: object) -> None:
        assert self._process.stdin
        # A job that has died says why on its output, which is read next.
        with suppress(BrokenPipeError), open(self._process.stdin.fileno(), "wb", closefd=False) as pipe:
            pipe.writelines(map(native.encode, messages))

    def _receive(self, key: str) -> dict[str, Any]:
        assert self._process.stdout
        remarks = []
        for line in self._process.stdout:
            if not line.startswith(b'{"'):
                remarks.append(line.decode(errors="replace").strip())
                continue
            message: dict[str, Any] = json.loads(line)
            if "fault" in message:
                raise from_fault(message["fault"])
            if key in message:
                return message
        status = self._process.wait()
        how = f"was ended by {signal.Signals(-status).name}" if status < 0 else f"exited with status {status}"
        raise TeeError(
            f"the job's runner {how} {' '.join(remarks)}".strip(), "No output was kept. Run again."
        )
