"""What a sweep has measured so far, so that it can be resumed or extended."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pydantic import Field, PositiveFloat

from snakemake_tee.bench.sweep.cells import Cell, Series
from snakemake_tee.core.atomic import try_lock
from snakemake_tee.core.errors import TeeError
from snakemake_tee.core.models import Document, Strict
from snakemake_tee.core.project import Project


class Measurement(Strict):
    backend: str
    edmm: str | None
    threads: int
    repeat: int
    step: str
    seconds: PositiveFloat
    outputs: dict[str, str]
    """Keyed digests."""

    @property
    def cell(self) -> Cell:
        return Cell(Series(self.backend, self.edmm), self.threads)


class Journal(Document):
    KIND = "sweep"

    job: str
    measurements: list[Measurement] = Field(default_factory=list)


@contextmanager
def only_sweep(project: Project) -> Iterator[Path]:
    """Yields the journals' folder. Two sweeps at once would spoil each other's timings."""
    folder = project.root / ".tee" / "sweeps"
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "lock").open("w") as lock:
        if not try_lock(lock.fileno()):
            raise TeeError("another sweep is running in this project", "Wait until it ends.")
        yield folder
