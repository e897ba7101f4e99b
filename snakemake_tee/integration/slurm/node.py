"""Snakemake on a node. It sees only its own jobs, so it runs each as its order says, or not at all."""

import os
import signal
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from snakemake.exceptions import WorkflowError

from snakemake_tee.backends.challenge import Broker
from snakemake_tee.core.errors import TeeError
from snakemake_tee.core.jobs import Job
from snakemake_tee.core.records import Record
from snakemake_tee.integration.describing import describe, describe_all
from snakemake_tee.integration.dispatch import Planner
from snakemake_tee.integration.executor import Executor
from snakemake_tee.node.run import Run
from snakemake_tee.node.slurm import launch
from snakemake_tee.node.slurm.late_files import await_files
from snakemake_tee.planning.plan import Plan
from snakemake_tee.protocol.orders import Order


class NodeRun(Run):
    """One Slurm job's part of the submit host's run."""

    def __init__(self, order: Order, path: Path, latency: float, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._order, self._path, self._latency = order, path, latency
        self.id, self.is_remote = order.run, order.broker == "remote"
        started = float(os.environ.get(launch.START_TIME, time.time()))
        self._queue_seconds = round(max(started - order.submitted, 0), 3)
        if self._has_key and order.broker != "in-process":
            launch.leave_note(path, launch.SAW_KEY)

    def _open_broker(self) -> Broker:
        if self._order.broker != "submit-host":
            return super()._open_broker()
        from snakemake_tee.node.order_client import NodeBroker

        return NodeBroker(self.project, self._path, self._latency)

    def new_record(self, job: Job, confidential: bool) -> Record:
        record = super().new_record(job, confidential)
        record.seconds.queue = self._queue_seconds
        return record


class NodePlanner(Planner):
    def __init__(self, workflow: Any, settings: Any) -> None:
        self._path = Path(settings.order)
        self._order = Order.read(self._path)
        super().__init__(workflow, settings)

    def _replan(self) -> Plan:
        self.described = describe_all(self.project, self.workflow.dag)
        ordered = {key: "the submit host says so" for key, is_so in self._order.confidential.items() if is_so}
        reasons = {job: ordered.get(job.key) for job in self.described.values()}
        return Plan(reasons, [], [])

    def _new_run(self, say: Callable[[str], None], make: Callable[..., Run] = Run) -> Run:
        latency = self.workflow.execution_settings.latency_wait
        if late := await_files(self.project, self._order.files, 0):
            say(f"waiting up to {latency} s to see {late[0]} as the submit host did")
            # The broker stops a job that cannot do without a sealed one.
            for name in await_files(self.project, self._order.files, latency):
                say(f"this node still does not see that version of {name}")
        return super()._new_run(say, partial(NodeRun, self._order, self._path, latency))

    def decide(self, job: Any) -> tuple[Job, bool]:
        described = describe(self.project, job)
        key = described.key
        if key not in self._order.confidential:
            raise TeeError(
                f"the submit host did not order {described.label}, so it may be confidential",
                "Did the workflow change during the run? Run again.",
            )
        confidential = self._order.confidential[key]
        if not confidential and (described.rule in self.policy.confidential or self._meets_sealed(described)):
            raise TeeError(
                f"{described.label} was submitted as public, but is confidential now",
                "A file was sealed or tee.yaml was edited while it waited. Run again.",
            )
        return described, confidential


class NodeExecutor(Executor):
    """Also tells the submit host why a job failed, which Slurm does not."""

    def __post_init__(self) -> None:
        try:
            super().__post_init__()
        except WorkflowError as error:
            self._note(error)
            raise

    def _announce(self) -> None:
        """The submit host has."""

    def run_jobs(self, jobs: Any) -> None:
        # Slurm cancels with SIGTERM, on which Snakemake would finish its jobs first.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        super().run_jobs(jobs)

    def _callback(self, job_info: Any, future: Any) -> None:
        if isinstance(error := future.exception(), TeeError):
            self._note(error)
        super()._callback(job_info, future)

    def _note(self, error: Exception) -> None:
        launch.leave_note(Path(self.executor_settings.order), launch.ERRORS, f"{error}\n")
