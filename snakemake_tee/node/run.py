"""The confidential jobs of one invocation of the executor."""

import threading
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager
from functools import partial

from snakemake_tee.backends.launcher import Launcher
from snakemake_tee.core.errors import TeeError, explanation
from snakemake_tee.core.jobs import DescribedJob, Job, Payload
from snakemake_tee.core.records import Record, with_by_products
from snakemake_tee.node import workfolder
from snakemake_tee.node.broker_client import BrokerClient
from snakemake_tee.node.recorder import Recorder
from snakemake_tee.node.room import Room
from snakemake_tee.node.runner import Runner
from snakemake_tee.node.step import Step, finish_tie, note_setting
from snakemake_tee.node.unit import Due, Unit
from snakemake_tee.planning.specifying import specify


class _CannotShare(TeeError):
    """A unit could not be started. Its jobs may still run apart, and each then tells of its own fault."""


class Run:
    def __init__(
        self,
        recorder: Recorder,
        launcher: Launcher,
        connect: Callable[[], BrokerClient],
        quote_command: str | None = None,
        room: Room | None = None,
        warn: Callable[[str], None] = lambda _: None,
    ) -> None:
        self.recorder, self._launcher, self._connect = recorder, launcher, connect
        self._quote_command, self._room, self._warn = quote_command, room, warn
        self._broker: BrokerClient | None = None
        self._lock = threading.Lock()
        self._running: set[Runner] = set()
        workfolder.sweep(launcher.project.work)

    def make_ready(self) -> BrokerClient:
        """Checks the machine and reaches the broker, once there is a confidential job to run."""
        if self._broker is None:
            self._launcher.check()
            self._broker = self._connect()
        return self._broker

    def cancel(self) -> None:
        with self._lock:
            self.recorder.cancelled = True
            if self._broker:
                self._broker.cancelled.set()
            for runner in list(self._running):
                runner.kill()

    @contextmanager
    def confidential_step(self, job: Job, payload: Payload) -> Iterator[Step]:
        """Starts a job alone. The block sees it through with `finish`."""
        with ExitStack() as resources:
            yield self._start(self._completed([(job, payload)]), resources)[1][0]

    def unit(self, foreseen: Sequence[Due], fused: Collection[str], cores: int) -> Unit:
        """Its runner starts when the first of its jobs is due."""

        def open_runner(jobs: Sequence[Due], resources: ExitStack) -> tuple[list[DescribedJob], Runner]:
            try:
                specs = self._specified(jobs, [self.recorder.new_step() for _ in jobs])
                return specs, self._runner(specs, resources, cores)
            except (TeeError, OSError) as error:
                raise _CannotShare(explanation(error).cause, "") from None

        def is_in_the_way() -> bool:
            return bool(self._room and self._room.is_awaited)

        return Unit(self._completed(foreseen), fused, self._launcher, open_runner, is_in_the_way)

    def run_tie(
        self,
        tie: Sequence[Due],
        unit: Unit | None,
        await_feeds: Callable[[], None],
        feed_failed: "Future[None]",
    ) -> list[Record]:
        """Runs one job, or all that streams tie together: in `unit` if they can join it."""
        tie, due = self._completed(tie), time.monotonic()
        with ExitStack() as resources:
            try:
                joined = resources.enter_context(unit.joined(tie)) if unit else None
            except _CannotShare as error:
                joined = None
                self._warn(
                    f"{tie[0][0].label} runs apart from its unit, which could not start: {error.cause}"
                )
            if unit and joined:
                runner, places = joined
                specs = [runner.members[place].described for place in places]
                records = [self._record(spec.job, resources, spec.step, due) for spec in specs]
                steps = [Step(runner, *one, due, unit.sizes) for one in zip(places, records, strict=True)]
                runner.start(places, list(unit.unmoved))
                feed_failed.add_done_callback(lambda _: runner.halt(places))
                finish_tie(steps, unit.deliver, await_feeds)
            else:
                runner, steps = self._start(tie, resources)
                runner.start(range(len(steps)), ())
                feed_failed.add_done_callback(lambda _: runner.halt(range(len(steps))))
                finish_tie(steps, await_feeds=await_feeds)
                runner.dismiss()
        return [step.record for step in steps]

    def _completed(self, jobs: Sequence[Due]) -> list[Due]:
        return [(with_by_products(self._launcher.project, job), payload) for job, payload in jobs]

    def _start(self, jobs: Sequence[Due], resources: ExitStack) -> tuple[Runner, list[Step]]:
        records = [self._record(job, resources) for job, _ in jobs]
        specs, due = self._specified(jobs, [record.id for record in records]), time.monotonic()
        runner = self._runner(specs, resources, 1)
        return runner, [Step(runner, place, record, due) for place, record in enumerate(records)]

    def _record(self, job: Job, resources: ExitStack, step: str = "", due: float = 0) -> Record:
        broker = self.make_ready()
        record = resources.enter_context(self.recorder.recording(job, True, step, due))
        note_setting(record, self._launcher, broker)
        return record

    def _specified(self, jobs: Sequence[Due], steps: Sequence[str]) -> list[DescribedJob]:
        together = [job for job, _ in jobs]
        describe = partial(specify, self._launcher.project, self._launcher.policy, unit=together)
        return [describe(job, payload, step) for (job, payload), step in zip(jobs, steps, strict=True)]

    def _runner(self, specs: Sequence[DescribedJob], resources: ExitStack, cores: int) -> Runner:
        broker, quote = self.make_ready(), self._quote_command
        runner = Runner(
            specs, self._launcher, broker, resources, quote_command=quote, room=self._room, cores=cores
        )
        with self._lock:
            self._running.add(runner)
            resources.callback(self._running.discard, runner)
            if self.recorder.cancelled:
                runner.kill()
        return runner
