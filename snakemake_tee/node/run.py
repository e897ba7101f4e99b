"""One invocation of the executor: its project, policy, backend and broker, and a record per job."""

import os
import platform
import secrets
import subprocess
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from functools import cached_property

from snakemake_tee import __version__
from snakemake_tee.backends import Backend
from snakemake_tee.backends.challenge import Broker
from snakemake_tee.core.errors import TeeError, from_os_error
from snakemake_tee.core.jobs import Job, Payload
from snakemake_tee.core.policy import Policy
from snakemake_tee.core.project import Project, secret_path
from snakemake_tee.core.records import Record, Threads, by_products
from snakemake_tee.node import workfolder
from snakemake_tee.node.slurm import allocation
from snakemake_tee.node.step import Step
from snakemake_tee.owner import keystore
from snakemake_tee.owner.broker.local_run import LocalBroker
from snakemake_tee.owner.keys import OwnerKey
from snakemake_tee.planning.specifying import specify


def _new_id() -> str:
    """Sorts by time, and does not collide between machines."""
    return f"{datetime.now(UTC):%Y%m%dT%H%M%S%f}"[:-3] + f"-{secrets.token_hex(4)}"


class Run:
    def __init__(
        self,
        project: Project,
        policy: Policy,
        backend: Backend,
        versions: Mapping[str, str],
        say: Callable[[str], None] = print,
        broker: str = "auto",
        quote_command: str | None = None,
    ) -> None:
        self.project, self.policy, self.backend = project, policy, backend
        self.id = _new_id()
        self._versions = {"snakemake-tee": __version__, "linux": platform.release(), **versions}
        self._broker: Broker | None = None
        self._say, self._quote_command = say, quote_command
        self._has_key = os.path.exists(secret_path(project.owner))
        self.is_remote = broker == "remote" or (broker == "auto" and not self._has_key)
        self._lock = threading.Lock()
        self._running: set[subprocess.Popen[bytes]] = set()
        self._cancelled = False
        workfolder.sweep(project.work)

    def make_ready(self) -> Broker:
        """Check the machine and load the key, once there is a confidential job to run."""
        if self._broker is None:
            self.backend.check()
            self._broker = self._open_broker()
        return self._broker

    @cached_property
    def key(self) -> OwnerKey:
        return keystore.load(self.project)

    def _open_broker(self) -> Broker:
        if self.is_remote:
            from snakemake_tee.node.remote_client import RemoteBroker

            return RemoteBroker(self.project, self.policy, self._say)
        return LocalBroker(self.project, self.key)

    def cancel(self) -> None:
        with self._lock:
            self._cancelled = True
            if self._broker:
                self._broker.cancel()
            for process in self._running:
                process.kill()

    def new_record(self, job: Job, confidential: bool) -> Record:
        return Record(
            id=_new_id(),
            run=self.id,
            started=datetime.now(UTC),
            rule=job.rule,
            wildcards=dict(job.wildcards),
            attempt=job.attempt,
            confidential=confidential,
            threads=Threads(
                requested=job.threads_requested, allocated=job.threads, available=allocation.cpus()
            ),
            logs=job.logs,
            host=allocation.node(),
            slurm_job=allocation.job_id(),
            versions=self._versions,
        )

    @contextmanager
    def recording(self, job: Job, confidential: bool) -> Iterator[Record]:
        record, began = self.new_record(job, confidential), time.monotonic()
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
        job = self.with_by_products(job)
        with self.recording(job, confidential=True) as record, ExitStack() as resources:
            record.backend, record.broker = self.backend.name, broker.location
            record.key_on_host = self._has_key
            try:
                step = Step(self.project, self.backend, broker, record, self._quote_command)
                process = step.start(specify(self.project, self.policy, job, payload, record.id), resources)
                with self._lock:
                    self._running.add(process)
                    resources.callback(self._forget, process)
                    if self._cancelled:
                        process.kill()
                yield process, step.finish
            except OSError as error:
                raise from_os_error(error) from error

    def with_by_products(self, job: Job) -> Job:
        return replace(job, by_products=by_products(self.project, job.rule, job.wildcards))

    def _forget(self, process: "subprocess.Popen[bytes]") -> None:
        with self._lock:
            self._running.discard(process)
