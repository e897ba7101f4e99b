"""The executor: confidential jobs go to the backend, and public ones run as Snakemake would run them.

Snakemake imports every installed plugin at each start, so the rest of the package loads only on use.
"""

import gc
from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from snakemake.exceptions import SpawnedJobError, WorkflowError
from snakemake.executors import local
from snakemake.shell import shell

from snakemake_tee.core.errors import TeeError, explanation
from snakemake_tee.core.garbage import without_garbage_collection
from snakemake_tee.integration import pipes

if TYPE_CHECKING:
    from snakemake_tee.core.jobs import Job
    from snakemake_tee.integration.dispatch import Planner
    from snakemake_tee.node.unit import Unit


@contextmanager
def explained() -> Iterator[None]:
    """Snakemake prints a WorkflowError without a traceback."""
    try:
        yield
    except (TeeError, OSError) as error:
        raise WorkflowError(str(explanation(error))) from None


class Executor(local.Executor):
    def __post_init__(self) -> None:
        with without_garbage_collection():
            from snakemake_tee.integration.first_look import FirstLook
            from snakemake_tee.integration.holds import Holds
            from snakemake_tee.integration.host_reads import leave_sealed_outputs_unread
            from snakemake_tee.integration.public import PublicJobs
            from snakemake_tee.integration.scheduling import Claims, steer_selection
            from snakemake_tee.toolset import trees
        # A file that the Snakefile left open is flushed only when it is collected.
        gc.unfreeze()

        super().__post_init__()
        leave_sealed_outputs_unread(self.dag)
        if self.executor_settings.slurm or self.executor_settings.order:
            # Under Slurm, Snakemake would run a `run:` block in its own process, where it cannot be watched.
            self.use_threads = False
        with explained():
            self._planner = self._make_planner()
            self._run = self._planner.begin_run(self._say, self._warn)
            announcement = self._planner.announcement()
            self._claims = Claims(self._planner)
        self._holds = Holds(self._planner, self._run, self._claims)
        if not self.executor_settings.slurm:
            self._first_look = FirstLook(self._planner)
            steer_selection(self.workflow, self._select)
        self._units: dict[Any, Unit | None] = {}
        self._public: dict[Any, Job] = {}
        self._public_jobs = PublicJobs(self._planner.project, self._planner.policy, self._warn)
        self._spooling: set[Any] = set()
        if any(job.pending and not why for job, why in self._planner.plan.reasons.items()):
            trees.watch_for_changes()
        for line in announcement:
            self._say(line)

    def _make_planner(self) -> "Planner":
        from snakemake_tee.integration.dispatch import Planner

        return Planner(self.workflow, self.executor_settings)

    def _say(self, line: str) -> None:
        self.logger.warning(f"snakemake-tee: {line}")

    def _warn(self, line: str) -> None:
        """About a job."""
        self._say(line)

    def _select(self, ready: Collection[Any], choose: Callable[[set[Any]], Iterable[Any]]) -> list[Any]:
        with explained():
            self._claims.enter(self.workflow.scheduler, ready)
            return self._holds.select(self._first_look.worth_starting(ready), choose)

    def run_job(self, job: Any) -> None:
        self._units[job] = self._holds.unit_for(job)
        super().run_job(job)

    def run_single_job(self, job: Any) -> Any:
        from snakemake_tee.integration.confidential import run_confidential
        from snakemake_tee.integration.streams import run_tie

        unit = self._units.pop(job, None)
        if job.is_norun:
            return super().run_single_job(job)
        try:
            described, confidential = self._planner.decide(job)
            if confidential:
                self._run.make_ready()
        except TeeError as error:
            refused: Future[None] = Future()
            refused.set_exception(error)
            return refused
        if not confidential:
            self._public[job] = described
            return super().run_single_job(job)
        arguments = self.job_args_and_prepare(job)
        if unit:
            return self.pool.submit(run_tie, self._run, {job: (described, arguments)}, unit)
        return self.pool.submit(run_confidential, self._run, job, described, arguments)

    def run_group_job(self, group: Any) -> None:
        """No pipe on the host may carry plaintext. It is a stream in one runner, or else a sealed file."""
        unit, decided = self._units.pop(group, None), {job: self._planner.decide(job) for job in group}
        if not any(confidential for _, confidential in decided.values()):
            super().run_group_job(group)
            return
        for refusal in pipes.refusals({job: confidential for job, (_, confidential) in decided.items()}):
            raise refusal
        for tie in pipes.ties(group):
            if tie[1:] and self._planner.sharing.unit_of(tie[0]):
                self._stream({job: decided[job] for job in tie}, unit)
                continue
            self._spooling.update(tie)
            for job in tie:
                self.run_single_job(job).result()

    def _stream(self, tie: "dict[Any, tuple[Job, bool]]", unit: "Unit | None") -> None:
        from snakemake_tee.integration.streams import run_tie

        self._run.make_ready()
        arguments = {job: self.job_args_and_prepare(job) for job in tie}
        confidential = {job: (described, arguments[job]) for job, (described, is_so) in tie.items() if is_so}
        public = [job for job in tie if job not in confidential]
        self._public |= {job: tie[job][0] for job in public}
        with ThreadPoolExecutor(len(tie)) as pool:
            run = local.run_wrapper
            writers = {job: pool.submit(self.cached_or_run, job, run, *arguments[job]) for job in public}
            run_tie(self._run, confidential, unit, writers)

    def handle_job_success(self, job: Any) -> None:
        super().handle_job_success(job)
        with explained():
            self._holds.ended(job, has_succeeded=True)

    def handle_job_error(self, job: Any) -> None:
        super().handle_job_error(job)
        with explained():
            self._holds.ended(job, has_succeeded=False)

    def shutdown(self) -> None:
        super().shutdown()
        with explained():
            self._holds.release_all()

    def job_args_and_prepare(self, job: Any) -> Any:
        arguments = super().job_args_and_prepare(job)
        if job in self._spooling:
            for pipe in job.pipe_or_service_output:
                Path(pipe).unlink(missing_ok=True)
        return arguments

    def _callback(self, job_info: Any, future: "Future[None]") -> None:
        from snakemake_tee.toolset import trees

        if future.exception():
            trees.forget()
        if isinstance(error := future.exception(), TeeError):
            jobs = pipes.jobs_of(job_info.job)
            names = " and ".join(f"job {job.jobid} of rule {job.name}" for job in jobs)
            self.logger.error(f"snakemake-tee: {names} failed: {error}")
            self.report_job_error(job_info, msg=error.cause)
        else:
            super()._callback(job_info, future)

    def cached_or_run(self, job: Any, run_func: Any, *arguments: Any) -> None:
        from snakemake_tee.integration.interception import replacing_popen
        from snakemake_tee.toolset import trees

        described = self._public.pop(job, None)
        if described is None:
            super().cached_or_run(job, run_func, *arguments)
            return
        run = super().cached_or_run

        def attempt(start: Callable[..., object]) -> None:
            # Snakemake calls the function in its event loop's context, not in this one.
            run(job, replacing_popen(start)(run_func), *arguments)

        with self._run.recorder.recording(described, confidential=False) as record:
            self._public_jobs.run(job, described, attempt, is_spawned=run_func == self.spawn_job)
            record.exit_status = 0
        trees.forget_writable()

    def get_job_args(self, job: Any, **options: Any) -> str:
        """A Slurm run need not limit its cores, but a spawned Snakemake must."""
        return str(super().get_job_args(job, cores=self.cores or job.threads or 1))

    def spawn_job(self, job: Any) -> None:
        from snakemake_tee.integration.interception import popen

        if popen(self.format_job_exec(job), shell=True, stdout=None).wait():
            raise SpawnedJobError

    def cancel(self) -> None:
        self._run.cancel()
        for job in list(self.workflow.scheduler.running):
            for member in pipes.jobs_of(job):
                shell.kill(member.jobid)
        super().cancel()
        with explained():
            self._holds.release_all()
