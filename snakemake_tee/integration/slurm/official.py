"""The official Slurm executor, made to submit orders. It still builds each `sbatch`, and watches the jobs."""

import os
import shlex
import subprocess
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import snakemake_executor_plugin_slurm as official  # type: ignore
import snakemake_executor_plugin_slurm_jobstep as jobstep  # type: ignore
from snakemake.iocontainers import ResourceList
from snakemake_interface_executor_plugins.executors.real import RealExecutor

from snakemake_tee.integration.overlay import Overlay
from snakemake_tee.node.slurm import launch

# The official plugin's longest pause between status checks, over its first: 180 s and 40 s by default.
_BACK_OFF = 4.5
# Resources that may differ within an array, since they do not reach `sbatch` or are the largest's.
_SIZES = ("mem_mb_per_cpu", "mem_mb")
_IGNORED = ("mem", "mem_mib", "disk", "disk_mb", "disk_mib", "tmpdir")


class Submission(Overlay):
    """A job as Slurm sees it. Snakemake and the node keep the job's own resources."""

    order: Path
    launcher: str

    def __init__(self, job: Any, changes: Mapping[str, Any]) -> None:
        super().__init__(job, resources=ResourceList(fromdict=dict(job.resources.items()) | dict(changes)))


class OfficialExecutor(official.Executor):
    def __init__(self, workflow: Any, logger: Any) -> None:
        self._stopping = threading.Event()
        self._submitted: dict[Path, Any] = {}
        self._arguments: list[str] = []
        super().__init__(Overlay(workflow, executor_settings=workflow.executor_settings.official), logger)

    def batches(self, submissions: Sequence[Submission]) -> list[list[Submission]]:
        """One for each `sbatch`. An array has one request, so only jobs that ask alike share one."""
        batches: dict[object, list[Submission]] = defaultdict(list)
        for one in submissions:
            in_array = not one.is_group() and not self.array_jobs.isdisjoint((one.name, "all"))
            request = [
                (name, name in _SIZES or str(value))
                for name, value in sorted(one.resources.items())
                if name not in _IGNORED
            ]
            batches[(one.name, *request) if in_array else one].append(one)
        # The plugin asks for the first task's memory, and numbers tasks past Slurm's limit.
        for batch in batches.values():
            batch.sort(key=lambda one: [one.resources.get(name) or 0 for name in _SIZES], reverse=True)
        limit = self.max_array_size
        return [batch[at : at + limit] for batch in batches.values() for at in range(0, len(batch), limit)]

    def node_command(self, job: Any, arguments: Sequence[str]) -> list[str]:
        """Snakemake for this job alone, placed by `srun` as the official job step would place it."""
        cores = self.workflow.resource_settings.cores
        # Without the user's own limit, a node's Snakemake must not take the whole node for its allocation.
        self._arguments = [
            *arguments,
            "--cores",
            str(cores if cores and not job.is_group() else job.threads or 1),
        ]
        command = ["/bin/sh", "-c", RealExecutor.format_job_exec(self, job)]
        if "mpi" in job.resources.keys():  # noqa: SIM118 - It is a list.
            return command
        placing = (
            jobstep.get_cpu_setting(job, bool(job.resources.get("gpu"))),
            jobstep.get_gpu_setting(job),
            jobstep.get_node_setting(job),
        )
        return ["srun", "-n1", "--cpu-bind=q", *filter(None, placing), *command]

    def additional_general_args(self) -> str:
        return shlex.join(self._arguments)

    def submit(self, batch: Sequence[Submission], name: Path) -> None:
        """Task N of the batch runs the order `launch.order_path(name, N)`."""
        latency = str(self.workflow.execution_settings.latency_wait)
        # Slurm starts a job in the working folder. The plugin puts this text in double quotes, as it is.
        words = [sys.executable, "-P", "-m", launch.MODULE, os.path.relpath(name, self.workflow.workdir_init)]
        for one in batch:
            one.launcher = f"exec {shlex.join([*words, latency])}"
        if len(batch) == 1:
            self._submit_job(batch[0])
        else:
            self._submit_array_jobs(batch)

    def format_job_exec(self, job: Submission) -> str:
        return job.launcher

    def report_job_submission(self, job_info: Any, register_job: bool = True) -> None:
        self._submitted[job_info.job.order] = job_info
        super().report_job_submission(job_info, register_job)

    def report_job_success(self, job_info: Any) -> None:
        self._submitted.pop(job_info.job.order, None)
        super().report_job_success(replace(job_info, job=job_info.job.real))

    def report_job_error(self, job_info: Any, msg: str | None = None, **details: Any) -> None:
        self._submitted.pop(job_info.job.order, None)
        super().report_job_error(replace(job_info, job=job_info.job.real), msg, **details)

    def get_status_command(self) -> str:
        """The plugin's `sacct` query gives every task of an array the state of one."""
        return "squeue" if self.array_jobs else str(super().get_status_command())

    async def sleep(self) -> None:
        """The plugin's pause, cut short when a job says that it has ended, or when the run does."""
        first = self.workflow.executor_settings.init_seconds_before_status_checks
        deadline = time.monotonic() + min(self.next_seconds_between_status_checks, _BACK_OFF * first)
        step = max(self.workflow.remote_execution_settings.seconds_between_status_checks, 0.2)
        while (left := deadline - time.monotonic()) > 0 and not self._stopping.wait(min(step, left)):
            orders = list(self._submitted)
            with suppress(OSError):
                notes = set(os.listdir(orders[0].parent)) if orders else set()
                if any(order.with_suffix(launch.ENDED).name in notes for order in orders):
                    return

    def cancel_all(self) -> None:
        """The plugin alone misses jobs that are being submitted, or whose status is being checked."""
        self._job_submission_executor.shutdown(wait=True, cancel_futures=True)
        try:
            self.cancel_jobs(list(self._submitted.values()))
        finally:
            self._submitted.clear()
            # Ctrl-C may have ended an `sbatch` before it printed its job's id.
            with suppress(OSError, subprocess.TimeoutExpired):
                by_name = ["scancel", "--quiet", f"--user={os.getuid()}", f"--name={self.run_uuid}"]
                subprocess.run(by_name, timeout=60)

    def shutdown(self) -> None:
        with self.lock:
            self.wait = False
        self._stopping.set()
        super().shutdown()
