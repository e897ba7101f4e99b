"""Runs one of Snakemake's jobs as a confidential step."""

import inspect
import os
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from snakemake.executors.local import run_wrapper
from snakemake.script import get_source
from snakemake.sourcecache import LocalSourceFile
from snakemake.wrapper import get_script

from snakemake_tee.errors import TeeError
from snakemake_tee.integration.interception import Process, intercepting
from snakemake_tee.jobs.run import Run
from snakemake_tee.jobs.spec import Job, Payload


def run_confidential(run: Run, job: Any, described: Job, arguments: Sequence[Any]) -> None:
    failures: list[TeeError] = []
    started = []
    conda_env = inspect.signature(run_wrapper).bind(*arguments).arguments["conda_env"]

    def start(payload: Payload) -> Process:
        step = ExitStack()
        started.append(payload)
        try:
            sources = _source_folders(job, conda_env)
            process, finish = step.enter_context(
                run.confidential_step(described, replace(payload, sources=sources))
            )
        except TeeError as error:
            failures.append(error)
            raise

        def wait() -> None:
            try:
                with step:
                    finish()
            except TeeError as error:
                failures.append(error)
                raise

        return Process(process.pid, wait, process.kill, process.terminate)

    try:
        with intercepting(start):
            run_wrapper(*arguments)
    except Exception:
        # Snakemake has wrapped the error in a traceback through the Snakefile.
        if failures:
            raise failures[0] from None
        raise
    if not started:
        raise TeeError(
            f"Snakemake ran {described.label} past the plugin", "Use a supported version of Snakemake."
        )


def _source_folders(job: Any, conda_env: str | None) -> tuple[str, ...]:
    """Where the job's environment and its script's imports lie."""
    folders = [conda_env] if conda_env else []
    if job.is_script or job.is_wrapper:
        workflow = job.dag.workflow
        if job.is_script:
            location, base = str(job.rule.script), job.rule.basedir
        else:
            location, base = (
                get_script(job.rule.wrapper, workflow.sourcecache, workflow.workflow_settings.wrapper_prefix),
                None,
            )
        source, _, _, _, cached = get_source(location, workflow.sourcecache, base, job.wildcards, job.params)
        folders.append(os.path.dirname(cached))
        if isinstance(source, LocalSourceFile):
            folders.append(source.get_basedir().get_path_or_uri(secret_free=True))
        folders.append(os.path.dirname(sys.executable))
    return tuple(os.path.abspath(folder) for folder in folders)
