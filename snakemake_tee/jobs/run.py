"""One invocation of the executor: its project, policy, backend and broker, and a record per job."""

import platform
import secrets
import subprocess
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime

from snakemake_tee import __version__
from snakemake_tee.backends import Backend
from snakemake_tee.broker.local import LocalBroker
from snakemake_tee.errors import TeeError, from_os_error
from snakemake_tee.jobs import discovery, workfolder
from snakemake_tee.jobs.records import Record, Threads
from snakemake_tee.jobs.spec import Job, JobSpec, Payload
from snakemake_tee.jobs.step import CONSOLE_FILE, Step
from snakemake_tee.owner import keystore
from snakemake_tee.policy import Policy
from snakemake_tee.project import Project


def _new_id() -> str:
    """Sorts by time, and does not collide between machines."""
    return f"{datetime.now(UTC):%Y%m%dT%H%M%S%f}"[:-3] + f"-{secrets.token_hex(4)}"


class Run:
    def __init__(
        self, project: Project, policy: Policy, backend: Backend, versions: Mapping[str, str]
    ) -> None:
        self.project, self.policy, self.backend = project, policy, backend
        self.id = _new_id()
        self._versions = {"snakemake-tee": __version__, "linux": platform.release(), **versions}
        self._broker: LocalBroker | None = None
        self._lock = threading.Lock()
        self._running: set[subprocess.Popen[bytes]] = set()
        self._cancelled = False
        workfolder.sweep(project)

    def make_ready(self) -> LocalBroker:
        """Check the machine and load the key, once there is a confidential job to run."""
        if self._broker is None:
            self.backend.check()
            self._broker = LocalBroker(self.project, keystore.load(self.project))
        return self._broker

    def cancel(self) -> None:
        with self._lock:
            self._cancelled = True
            for process in self._running:
                process.kill()

    @contextmanager
    def recording(self, job: Job, confidential: bool) -> Iterator[Record]:
        record = Record(
            id=_new_id(),
            run=self.id,
            started=datetime.now(UTC),
            rule=job.rule,
            wildcards=dict(job.wildcards),
            attempt=job.attempt,
            confidential=confidential,
            threads=Threads(requested=job.threads_requested, allocated=job.threads),
            logs=[output.path for output in job.outputs if output.log],
            host=platform.node(),
            versions=self._versions,
        )
        began = time.monotonic()
        try:
            yield record
            record.status = "succeeded"
        except TeeError as error:
            record.status, record.error = "cancelled" if self._cancelled else "failed", error.cause
            raise
        finally:
            record.seconds.total = round(time.monotonic() - began, 6)
            try:
                record.save(self.project)
            except OSError as error:
                # A failed job's own error, often the same full disk, says more.
                if record.status == "succeeded":
                    raise from_os_error(error) from error

    @contextmanager
    def confidential_step(
        self, job: Job, payload: Payload
    ) -> Iterator[tuple["subprocess.Popen[bytes]", Callable[[], None]]]:
        """Starts the job. Yields its process, and the function that sees it through."""
        broker = self.make_ready()
        with self.recording(job, confidential=True) as record, ExitStack() as resources:
            record.backend, record.broker = self.backend.name, broker.location
            try:
                step = Step(self.project, self.backend, broker, record)
                process = step.start(self._spec(job, payload, record.id), resources)
                with self._lock:
                    self._running.add(process)
                    resources.callback(self._forget, process)
                    if self._cancelled:
                        process.kill()
                yield process, step.finish
            except OSError as error:
                raise from_os_error(error) from error

    def _forget(self, process: "subprocess.Popen[bytes]") -> None:
        with self._lock:
            self._running.discard(process)

    def _spec(self, job: Job, payload: Payload, step: str) -> JobSpec:
        sealed, public = discovery.inputs_of(self.project, job)
        released = frozenset(output.path for output in job.outputs if self.policy.releases(output.path))
        console = self.project.name(self.project.steps / step / CONSOLE_FILE)
        return JobSpec(job, payload, sealed, tuple(public), released, console)
