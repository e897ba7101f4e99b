"""Writes a record for each attempt at a job, whatever becomes of it."""

import platform
import secrets
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime

from snakemake_tee import __version__
from snakemake_tee.core.errors import TeeError, explanation
from snakemake_tee.core.jobs import Job
from snakemake_tee.core.project import Project
from snakemake_tee.core.records import Record, Seconds, Threads
from snakemake_tee.node.slurm import allocation


def _new_id() -> str:
    """Sorts by time, and does not collide between machines."""
    return f"{datetime.now(UTC):%Y%m%dT%H%M%S%f}"[:-3] + f"-{secrets.token_hex(4)}"


class Recorder:
    def __init__(
        self, project: Project, versions: Mapping[str, str], run: str = "", queue_seconds: float | None = None
    ) -> None:
        """A Slurm job is part of its submit host's `run`."""
        self.project, self.id, self._queue_seconds = project, run or _new_id(), queue_seconds
        self._versions = {"snakemake-tee": __version__, "linux": platform.release(), **versions}
        self.cancelled = False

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
            seconds=Seconds(queue=self._queue_seconds),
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
        except (TeeError, OSError) as error:
            record.status, record.error = (
                "cancelled" if self.cancelled else "failed",
                explanation(error).cause,
            )
            raise explanation(error) from None
        except KeyboardInterrupt:
            record.status = "cancelled"
            raise
        finally:
            record.seconds.total = round(time.monotonic() - began, 6)
            try:
                record.save(self.project)
            except OSError as error:
                # A failed job's own error, often the same full disk, says more.
                if record.status == "succeeded":
                    raise explanation(error) from error
