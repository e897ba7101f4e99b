"""One attempt at a confidential job: launch it, relay its messages, and commit what it made."""

import json
import os
import shlex
import signal
import subprocess
import time
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from typing import Any

from snakemake_tee.backends import Backend, sgx
from snakemake_tee.backends.challenge import Broker
from snakemake_tee.core import native, stored
from snakemake_tee.core.errors import TeeError, from_fault
from snakemake_tee.core.jobs import DescribedJob
from snakemake_tee.core.names import lies_in
from snakemake_tee.core.project import RECEIPT_FILE, Project
from snakemake_tee.core.records import Record
from snakemake_tee.node import network, placement
from snakemake_tee.node.workfolder import work_folder
from snakemake_tee.planning.discovery import declared_files
from snakemake_tee.protocol.messages import Evidence, InputFacts, Receipt

# These faults name a symptom, whose cause the backend may know.
_VAGUE_FAULTS = ("lost_io", "shell")
_LOG_BYTES = 1 << 16


class Step:
    """Fills in `record` as it goes. Its process lives no longer than `resources`, or the starting thread."""

    def __init__(
        self, project: Project, backend: Backend, broker: Broker, record: Record, quote_command: str | None
    ) -> None:
        self._project, self._backend, self._broker, self._record = project, backend, broker, record
        self._quote_command, self._lap_began = quote_command, time.monotonic()

    def start(self, spec: DescribedJob, resources: ExitStack) -> "subprocess.Popen[bytes]":
        challenge = self._broker.begin(spec, self._backend)
        self._spec = challenge.spec
        folder = resources.enter_context(work_folder(self._project, self._record.id))
        self._launch = self._backend.launch(challenge, folder)
        self._record.backend_details = dict(self._launch.details)
        if self._backend.hardware:
            self._record.backend_details["epc_mb"] = sgx.epc_mb() or None
        self._record.bytes_in = self._declared_bytes(challenge.inputs)
        self._record.seconds.prepare = self._lap()

        # In memory, because it must be able to tell of a full disk.
        self._log = resources.enter_context(open(os.memfd_create("log"), "rb"))  # noqa: SIM115
        pipe = subprocess.PIPE
        self._process = resources.enter_context(
            subprocess.Popen(self._launch.command, stdin=pipe, stdout=pipe, stderr=self._log)
        )
        resources.callback(self._process.kill)
        self._send(*self._launch.preface, {"nonce": challenge.nonce})
        return self._process

    def finish(self) -> None:
        """Raises unless the job succeeded and its outputs are in place."""
        record = self._record
        heard = self._converse()
        if usage := heard.get("usage"):
            record.seconds.cpu, record.peak_memory_bytes = usage["cpu_seconds"], usage["peak_memory_bytes"]
            record.peak_address_bytes = usage.get("peak_address_bytes")
            record.threads.peak = usage["peak_threads"]
            record.processes = (
                max(usage["processes"] or 0, heard.get("ran", {}).get("processes") or 0) or None
            )
        if "receipt" not in heard:
            raise self._early_end(heard)

        evidence = Evidence.model_validate(heard["evidence"])
        receipt = Receipt.verify(heard["receipt"], evidence)
        record.exit_status = receipt.predicate.exit_status
        staged = {
            name: file | {"location": self._launch.locate(file["location"])}
            for name, file in heard["staged"].items()
        }
        failure = None if receipt.succeeded else self._failure(receipt, staged)
        try:
            archive = {"evidence": heard["evidence"], "grant": heard["grant"], "receipt": heard["receipt"]}
            stored.write(self._project.steps / record.id / RECEIPT_FILE, "receipt", archive)
            self._commit(receipt, staged)
        except OSError:
            if not failure:
                raise
        record.seconds.commit = self._lap()
        if failure:
            raise failure
        self._broker.report(evidence.nonce, heard["receipt"])
        kept = (subject for subject in receipt.subject if subject.name != self._spec.console)
        record.bytes_out = sum(subject.annotations.size for subject in kept)

    def _converse(self) -> dict[str, Any]:
        """Answers the runner's evidence, and returns all that it said before it ended."""
        assert self._process.stdout
        heard: dict[str, Any] = {"remarks": ""}
        for line in self._process.stdout:
            message = json.loads(line) if line.startswith(b'{"') and line.endswith(b"}\n") else None
            if message is None:
                # Once the job has keys, a stray line could be a tool's, written to /dev/tty.
                heard["remarks"] += "" if "evidence" in heard else line.decode(errors="replace")
                continue
            heard |= message
            if "evidence" in message:
                self._record.seconds.start = self._lap()
                evidence = Evidence.model_validate(message["evidence"])
                if self._backend.hardware and not evidence.quote:
                    raise TeeError("the enclave gave no quote", "Run `snakemake-tee doctor` on the node.")
                if self._quote_command and not evidence.quote:
                    evidence = self._with_test_quote(evidence, self._quote_command)
                issued = self._broker.ticket(evidence)
                heard |= {"evidence": evidence.model_dump(), "grant": issued.grant}
                self._send(issued.ticket)
                self._record.hardware_protected = self._backend.hardware and issued.by_intel
                self._record.seconds.keys = self._lap()
            if "ran" in message:
                self._record.seconds.run = self._lap()
        self._process.wait()
        return heard

    def _with_test_quote(self, evidence: Evidence, command: str) -> Evidence:
        """Stands in for the processor. Only a broker that trusts a test root accepts the result."""
        claims = [self._launch.measure(evidence.nonce).hex(), evidence.report_data.hex()]
        quote = subprocess.run([*shlex.split(command), *claims], stdout=subprocess.PIPE, check=True).stdout
        return evidence.model_copy(update={"quote": quote.hex()})

    def _commit(self, receipt: Receipt, staged: placement.Staged) -> None:
        declared = {self._spec.console, *(output.path for output in self._spec.job.outputs)}
        names = [
            name
            for name in placement.product_names(receipt)
            if lies_in(name, declared) or placement.is_kept_undeclared(self._project, self._spec.job, name)
        ]
        try:
            placement.check_nothing_is_lost(self._project, self._spec, receipt, names)
        except TeeError:
            logs = {self._spec.console, *self._record.logs} - self._spec.released
            placement.place(self._project, receipt, staged, [name for name in names if name in logs])
            raise
        undeclared = (name for name in names if not lies_in(name, declared))
        self._record.by_products = [name for name in undeclared if not self._project.path(name).is_dir()]
        placement.place(self._project, receipt, staged, names)

    def _read_log(self) -> str:
        return os.pread(self._log.fileno(), _LOG_BYTES, 0).decode(errors="replace")

    def _early_end(self, heard: Mapping[str, Any]) -> TeeError:
        said = heard["remarks"] + self._read_log()
        if fault := heard.get("fault"):
            return from_fault(fault)
        if said.startswith('{"fault"'):
            return from_fault(json.loads(said)["fault"])
        status = heard.get("exit_status", self._process.returncode)
        if status > 0 and (cause := self._backend.explain(self._spec, said, "", status)):
            return TeeError(cause.cause, f"{cause.remedy}\n  The launcher said: {said.strip()}")
        how = f"was ended by {signal.Signals(-status).name}" if status < 0 else f"ended with status {status}"
        return TeeError(f"the job's runner {how}. {said}".strip(), "No output was kept. Run again.")

    def _failure(self, receipt: Receipt, staged: placement.Staged) -> TeeError:
        fault, status = receipt.predicate.fault, receipt.predicate.exit_status
        if fault and fault["kind"] not in _VAGUE_FAULTS:
            return from_fault(fault)
        logs = [
            staged[name]["location"] for name in (self._spec.console, *self._record.logs) if name in staged
        ]
        console = self._broker.peek(logs)
        cause = self._backend.explain(self._spec, self._read_log(), console, status or 1)
        cause = cause or network.explain(self._spec, console)
        symptom = fault["detail"] if fault else f"the command ended with exit status {status}"
        hint = f"`snakemake-tee logs {self._record.id}` shows what it printed."
        return (
            TeeError(f"{symptom}: {cause.cause}", f"{cause.remedy} {hint}")
            if cause
            else TeeError(symptom, hint)
        )

    def _declared_bytes(self, sealed: Mapping[str, InputFacts]) -> int:
        names = set(declared_files(self._project, self._spec.job))
        return sum(sealed[n].size if n in sealed else self._project.path(n).stat().st_size for n in names)

    def _lap(self) -> float:
        began, self._lap_began = self._lap_began, time.monotonic()
        return round(self._lap_began - began, 6)

    def _send(self, *messages: object) -> None:
        assert self._process.stdin
        # A job that has died says why on its output, which is read next.
        with suppress(BrokenPipeError), open(self._process.stdin.fileno(), "wb", closefd=False) as pipe:
            pipe.writelines(map(native.encode, messages))
