"""The runner of one job or one unit: launch it, and relay its messages."""

import json
import os
import shlex
import subprocess
import threading
import time
from collections.abc import Collection, Iterable, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from typing import Any

import psutil

from snakemake_tee.backends import probes
from snakemake_tee.backends.launcher import Launcher
from snakemake_tee.backends.libos.memory import enclaves_at_once
from snakemake_tee.core import native
from snakemake_tee.core.errors import TeeError
from snakemake_tee.core.jobs import DescribedJob
from snakemake_tee.core.sizing import Commitment
from snakemake_tee.node.broker_client import BrokerClient
from snakemake_tee.node.laps import Laps
from snakemake_tee.node.memory_files import memory_file
from snakemake_tee.node.room import Room
from snakemake_tee.node.workfolder import held
from snakemake_tee.planning import handovers
from snakemake_tee.protocol.messages import Evidence

Heard = dict[str, Any]
_LOG_BYTES = 1 << 16
_ACTIVE = (psutil.STATUS_RUNNING, psutil.STATUS_SLEEPING, psutil.STATUS_DISK_SLEEP)
_OF_A_MEMBER = {"member", "ran", "missed", "receipt"}


def _kill_descendants(pid: int) -> None:
    """The process is stopped first, so that it starts no other."""
    with suppress(psutil.Error):
        process, deadline = psutil.Process(pid), time.monotonic() + 1
        process.suspend()
        while process.status() in _ACTIVE and time.monotonic() < deadline:
            time.sleep(0.001)
        for child in process.children(recursive=True):
            with suppress(psutil.Error):
                child.kill()


class Runner:
    """Its process lives no longer than `resources`. It starts a single job at once, and others when told."""

    def __init__(
        self,
        specs: Sequence[DescribedJob],
        launcher: Launcher,
        broker: BrokerClient,
        resources: ExitStack,
        *,
        prefix: Sequence[str] = (),
        quote_command: str | None = None,
        room: Room | None = None,
        cores: int = 1,
    ) -> None:
        """It runs under the command `prefix`. `cores` bounds how many of its jobs will run at once."""
        self.launcher, self.broker, self._quote_command = launcher, broker, quote_command
        self.members = broker.begin_unit(specs, launcher)
        self.id, self._blueprint = specs[0].step, self.members[0].blueprint
        folder = resources.enter_context(held(launcher.project.work / self.id))
        self.launch = launcher.launch_unit(self.members, folder)
        self.details = dict(self.launch.details)
        if launcher.model.hardware:
            self.details["epc_mb"] = probes.epc_mb() or None
        self.enclaves = self._take_room(resources, room, cores)

        self.times = {"launched": time.monotonic()}
        self._common: Heard = {"remarks": ""}
        self._heard: list[Heard] = [{} for _ in specs]
        self._changed, self._has_ended = threading.Condition(), False
        self._error: BaseException | None = None
        # In memory, because it must be able to tell of a full disk.
        self._log = resources.enter_context(memory_file("log"))
        self._laps = Laps(resources) if self.is_unit and self.launch.measures_laps else None
        # A process ends with the thread that started it, and a unit outlasts the threads of its jobs.
        started: Future[subprocess.Popen[bytes]] = Future()
        self._thread = threading.Thread(target=self._attend, args=(prefix, started), daemon=True)
        self._thread.start()
        self.process = resources.enter_context(started.result())
        resources.callback(self._thread.join)
        resources.callback(self.kill)

    def _take_room(self, resources: ExitStack, room: Room | None, cores: int) -> int | None:
        """How many enclaves may exist at once."""
        if not (sizing := getattr(self._blueprint, "sizing", None)):
            return None
        jobs = [member.described.job for member in self.members]
        least, count = enclaves_at_once(self.launcher.model, handovers.levels(jobs), cores)
        limit = room.limits.enclaves_mb if room else None
        while limit and count > least and Commitment(sizing, count).total_mb > limit:
            count -= 1
        wanted = Commitment(sizing, count)
        self.details |= {"enclaves": wanted.enclaves, "total_mb": wanted.total_mb}
        if room:
            rules = "+".join(dict.fromkeys(job.rule for job in jobs))
            resources.enter_context(room.taken(rules, wanted, self.broker.cancelled))
        return count

    @property
    def is_unit(self) -> bool:
        return len(self.members) > 1

    @property
    def has_ended(self) -> bool:
        return self._has_ended

    def start(self, members: Collection[int], unmoved: Iterable[str]) -> None:
        """`unmoved` are the products of earlier members that still lie where it staged them."""
        with self._changed:
            self._changed.wait_for(lambda: "ticketed" in self.times or self._has_ended)
        if members and self.is_unit and not self._has_ended:
            self.broker.announce([self.members[place].nonce for place in sorted(members)])
        with self._changed:
            if self.is_unit and not self._has_ended:
                if self._laps and members:
                    self._laps.note_start(members)
                self._send(self.process, {"start": sorted(members), "unmoved": sorted(unmoved)})

    def halt(self, members: Iterable[int]) -> None:
        """Fails those of these started members that still run. They keep their logs."""
        with self._changed:
            if not self._has_ended:
                self._send(self.process, *({"halt": member} for member in members))

    def kill(self) -> None:
        self._kill(self.process)

    def _kill(self, process: "subprocess.Popen[bytes]") -> None:
        """Until it has spoken, its child may not yet be bound to die with it, and would wait for ever."""
        if "attested" not in self.times and process.poll() is None:
            _kill_descendants(process.pid)
        process.kill()

    def dismiss(self) -> None:
        """No member may be running."""
        self.start((), ())
        self._thread.join()

    def outcome(self, member: int) -> Heard:
        """Waits for all that it has to say of this member. A single job's runner has then ended."""
        own = self._heard[member]
        with self._changed:
            self._changed.wait_for(lambda: self._has_ended or (self.is_unit and "receipt" in own))
            if self._error and "receipt" not in own:
                raise self._error
            return self._common | ({"usage": None} if self.is_unit else {}) | own

    def read_log(self) -> str:
        return os.pread(self._log.fileno(), _LOG_BYTES, 0).decode(errors="replace")

    def _attend(self, prefix: Sequence[str], started: "Future[subprocess.Popen[bytes]]") -> None:
        command, pipe = [*prefix, *self.launch.command], subprocess.PIPE
        options = self._laps.popen_options() if self._laps else {}
        try:
            process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=self._log, **options)
        except Exception as error:
            started.set_exception(error)
            return
        if self._laps:
            self._laps.note_launch()
        started.set_result(process)
        try:
            self._converse(process)
        except BaseException as error:
            self._error = error
            self._kill(process)
        process.wait()
        with self._changed:
            self._has_ended = True
            self._changed.notify_all()

    def _converse(self, process: "subprocess.Popen[bytes]") -> None:
        assert process.stdout
        self._send(process, *self.launch.preface, {"nonce": self.members[0].nonce})
        for line in process.stdout:
            message = json.loads(line) if line.startswith(b'{"') and line.endswith(b"}\n") else None
            if message is None:
                # Once the job has keys, a stray line could be a tool's, written to /dev/tty.
                self._common["remarks"] += "" if "attested" in self.times else line.decode(errors="replace")
                continue
            if "evidence" in message:
                self._get_ticket(process, Evidence.model_validate(message.pop("evidence")))
            if "ran" in message:
                message["ran_at"] = time.monotonic()
            with self._changed:
                member, is_own = message.get("member", 0), not _OF_A_MEMBER.isdisjoint(message)
                # A job that could not start has only a receipt.
                has_ended = "ran" in message or "receipt" in message
                if self._laps and has_ended and (usage := self._laps.usage_at_end(member)):
                    message["usage"] = usage
                (self._heard[member] if is_own else self._common).update(message)
                self._changed.notify_all()

    def _get_ticket(self, process: "subprocess.Popen[bytes]", evidence: Evidence) -> None:
        self.times["attested"] = time.monotonic()
        if self.launcher.model.hardware and not evidence.quote:
            raise TeeError("the enclave gave no quote", "Run `snakemake-tee doctor` on the node.")
        if self._quote_command and not evidence.quote:
            evidence = self._with_test_quote(evidence, self._quote_command)
        issued = self.broker.ticket(evidence)
        self._common["evidence"] = evidence.model_dump()
        for heard, grant in zip(self._heard, (issued.grant, *issued.later_grants), strict=True):
            heard["grant"] = grant
        self._send(process, issued.ticket)
        self.times["ticketed"] = time.monotonic()

    def _with_test_quote(self, evidence: Evidence, command: str) -> Evidence:
        """Stands in for the processor. Only a broker that trusts a test root accepts the result."""
        measure = self.launch.measure or self._blueprint.mrenclave
        claims = [measure().hex(), evidence.report_data.hex()]
        quote = subprocess.run([*shlex.split(command), *claims], stdout=subprocess.PIPE, check=True).stdout
        return evidence.model_copy(update={"quote": quote.hex()})

    @staticmethod
    def _send(process: "subprocess.Popen[bytes]", *messages: object) -> None:
        assert process.stdin
        # A runner that has died says why on its output.
        with suppress(BrokenPipeError), open(process.stdin.fileno(), "wb", closefd=False) as pipe:
            pipe.writelines(map(native.encode, messages))
