"""Runs the cells of a sweep, with a journal so that it can be resumed or extended."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from pydantic import Field, PositiveFloat

from snakemake_tee.bench.sweep.cells import Cell, Grid, Series
from snakemake_tee.bench.sweep.digests import Digester
from snakemake_tee.bench.sweep.subject import Subject
from snakemake_tee.bench.trials.running import Trials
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


@dataclass
class Sweep:
    subject: Subject
    grid: Grid
    trials: Trials
    digester: Digester
    journal_path: Path

    def complete(
        self, repeats: int, say: Callable[[str], None]
    ) -> tuple[list[Measurement], dict[Cell, TeeError]]:
        """The grid's measurements, and the cells that failed. These are not tried again until next time."""
        path = self.journal_path
        journal = Journal.read(path) if path.exists() else Journal(job=self.subject.job.label)
        wanted = list(self.grid.order(repeats, seed=path.stem))
        known = {(one.cell, one.repeat): one for one in journal.measurements}
        missing = [run for run in wanted if run not in known]
        if done := len(wanted) - len(missing):
            say(f"Resuming: {done} of {len(wanted)} runs are done. --restart forgets them.")

        failures: dict[Cell, TeeError] = {}
        for number, (cell, repeat) in enumerate(missing, done + 1):
            if cell in failures:
                continue
            outcome = self._measure(cell, repeat)
            if isinstance(outcome, TeeError):
                failures[cell], result = outcome, "failed"
            else:
                known[cell, repeat], result = outcome, f"{outcome.seconds:.2f} s"
                journal.measurements.append(outcome)
                if outcome.outputs != journal.measurements[0].outputs:
                    result += ", and its output differs from the first run's"
                journal.write(path)
            say(f"[{number}/{len(wanted)}] {cell}: {result}")
        return [known[run] for run in wanted if run in known], failures

    def _measure(self, cell: Cell, repeat: int) -> Measurement | TeeError:
        backend = self.grid.series[cell.series]
        with ExitStack() as keeping:
            try:
                trial = keeping.enter_context(self.trials.attempt(self.subject.specs[cell.threads], backend))
            except TeeError as error:
                return error
            # A real plain job would not have to prepare its view of the project.
            seconds = trial.record.seconds.total if backend else trial.record.seconds.run
            assert seconds
            return Measurement(
                **cell.series._asdict(),
                threads=cell.threads,
                repeat=repeat,
                step=trial.record.id,
                seconds=seconds,
                outputs=self.digester.of_products(trial.products, sealed=backend is not None),
            )
