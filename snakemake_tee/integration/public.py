"""Runs a public job as Snakemake would, but fails it if it opens a sealed file, which it would misread."""

import os
import subprocess
from collections.abc import Callable
from functools import cache
from typing import Any

from snakemake.io import is_flagged

from snakemake_tee.core.errors import TeeError
from snakemake_tee.core.jobs import Job
from snakemake_tee.core.policy import FILE_NAME, Policy
from snakemake_tee.core.project import Project
from snakemake_tee.core.text import printable
from snakemake_tee.node.watching import WatchedCommand

Attempt = Callable[[Callable[..., object]], None]
"""Runs the job afresh, with this in place of `subprocess.Popen`."""


class _NeedsPrivilegesError(Exception):
    pass


class PublicJobs:
    def __init__(self, project: Project, policy: Policy, warn: Callable[[str], None]) -> None:
        self._project, self._warn_once = project, cache(warn)
        self._unwatched = set(policy.allow_ciphertext)

    def run(self, job: Any, described: Job, attempt: Attempt, is_spawned: bool) -> None:
        if described.rule in self._unwatched:
            attempt(subprocess.Popen)
            return
        if job.is_run and not is_spawned:
            self._say_unseen("--force-use-threads runs `run:` blocks in Snakemake's own process")
        if "container:" in described.features and not _can_start_again(job) and os.geteuid():
            self._say_unseen(
                f"rule {described.rule} cannot start twice, and its container may need privileges"
            )
            attempt(subprocess.Popen)
            return
        try:
            self._watch(described, attempt)
        except _NeedsPrivilegesError as need:
            cause = f"rule {described.rule} starts {need}, which cannot gain its privileges in a watched job"
            if not _can_start_again(job):
                raise TeeError(
                    cause, f"If it reads no sealed file, list it under `allow_ciphertext` in {FILE_NAME}."
                ) from None
            self._unwatched.add(described.rule)
            self._say_unseen(f"{cause}, so it starts again unwatched")
            attempt(subprocess.Popen)

    def _watch(self, job: Job, attempt: Attempt) -> None:
        commands: list[WatchedCommand] = []

        def start(command: str, **options: Any) -> WatchedCommand:
            commands.append(WatchedCommand(command, **options))
            return commands[-1]

        try:
            attempt(start)
        finally:
            # A finding outranks the failure that it caused, and a success that ignored it.
            for report in (command.report for command in commands if command.report):
                if report.unseen:
                    self._say_unseen(report.unseen)
                if report.sealed:
                    raise _misread(job, printable(self._project.name(report.sealed))) from None
                if report.privileged:
                    raise _NeedsPrivilegesError(printable(report.privileged))

    def _say_unseen(self, reason: str) -> None:
        self._warn_once(
            f"a public job could read a sealed file's ciphertext unnoticed: {printable(reason)}. "
            "Check that each rule declares the sealed files that it reads."
        )


def _misread(job: Job, name: str) -> TeeError:
    return TeeError(
        f"{job.label} is public, but opened the sealed file {name}, of which it would get only ciphertext",
        f'Add "{name}" to the `input:` of rule {job.rule}, with any other sealed file that it reads. '
        f"If the rule means to copy ciphertext, list it under `allow_ciphertext` in {FILE_NAME}.",
    )


def _can_start_again(job: Any) -> bool:
    """Not if a stream ties it to another job, or if it changes a file in place."""
    is_tied = job.is_pipe or job.is_service or any(map(job.is_pipe_or_service_input, job.input))
    return not is_tied and not any(is_flagged(file, "update") for file in job.output)
