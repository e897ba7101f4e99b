"""Runs one of Snakemake's jobs as a confidential step."""

import inspect
import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from snakemake.executors.local import run_wrapper
from snakemake.script import get_source
from snakemake.wrapper import get_script

from snakemake_tee.errors import TeeError
from snakemake_tee.integration.interception import Process, intercepting
from snakemake_tee.jobs.run import Run
from snakemake_tee.jobs.spec import Job, Payload


def run_confidential(run: Run, job: Any, described: Job, arguments: Sequence[Any]) -> None:
    failures: list[TeeError] = []
    started = []

    def start(payload: Payload) -> Process:
        step = ExitStack()
        started.append(payload)
        try:
            payload = completed(payload, job, arguments)
            process, finish = step.enter_context(run.confidential_step(described, payload))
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


def completed(payload: Payload, job: Any, arguments: Sequence[Any]) -> Payload:
    """Adds what cannot be read from the command that Snakemake starts."""
    named = inspect.signature(run_wrapper).bind(*arguments).arguments
    source, folders = _source(job)
    return replace(
        payload, source=source, sources=folders, activation=_activation(named), prefix=named["conda_env"]
    )


def _activation(arguments: Mapping[str, Any]) -> str:
    """What Snakemake puts before the command, built as it builds it."""
    prefix = arguments["env_modules"].shellcmd("") if arguments["env_modules"] else ""
    if arguments["conda_env"]:
        from snakemake.deployment.conda import Conda

        prefix = Conda(prefix_path=arguments["conda_base_path"]).shellcmd(arguments["conda_env"], prefix)
    return str(prefix)


def _source(job: Any) -> tuple[str, tuple[str, ...]]:
    """The rule's code, and where a script's imports lie."""
    workflow = job.dag.workflow
    if job.is_script:
        location, base = str(job.rule.script), job.rule.basedir
    elif job.is_wrapper:
        location, base = (
            get_script(job.rule.wrapper, workflow.sourcecache, workflow.workflow_settings.wrapper_prefix),
            None,
        )
    else:
        return str(job.rule.shellcmd), ()
    source, text, _, is_local, cached = get_source(
        location, workflow.sourcecache, base, job.wildcards, job.params
    )
    folder = source.get_basedir().get_path_or_uri(secret_free=True) if is_local else os.path.dirname(cached)
    return text, (os.path.abspath(folder),)
