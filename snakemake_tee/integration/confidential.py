"""Runs one of Snakemake's jobs as a confidential step."""

import inspect
import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from types import SimpleNamespace
from typing import Any

from snakemake.executors.local import Executor, run_wrapper

from snakemake_tee.core.errors import TeeError
from snakemake_tee.core.jobs import NO_BYTECODE, Job, Payload
from snakemake_tee.integration import containers
from snakemake_tee.integration.describing import source_of
from snakemake_tee.integration.inline import run_as_script
from snakemake_tee.integration.interception import Starter, payload_of, replacing_popen
from snakemake_tee.integration.overlay import Overlay
from snakemake_tee.integration.parsed_values import with_code
from snakemake_tee.node.run import Run


def run_confidential(run: Run, job: Any, described: Job, arguments: Sequence[Any]) -> None:
    started = []

    def start(payload: Payload) -> object:
        started.append(payload)
        with ExitStack() as starting:
            step = starting.enter_context(run.confidential_step(described, payload))
            resources = starting.pop_all()

        def wait() -> None:
            with resources:
                step.finish()

        return Overlay(step.process, wait=wait)

    run_intercepted(job, arguments, start)
    if not started:
        raise TeeError(
            f"Snakemake ran {described.label} past the plugin", "Use a supported version of Snakemake."
        )


def captured_payload(job: Any, arguments: Sequence[Any], is_on_node: bool = True) -> Payload:
    """What Snakemake would start for the job."""
    payloads = []

    def capture(payload: Payload) -> object:
        payloads.append(payload)
        return SimpleNamespace(pid=0, wait=lambda: 0, kill=lambda: None, terminate=lambda: None)

    named = inspect.signature(run_wrapper).bind(*arguments).arguments | {"benchmark": None}
    run_intercepted(job, list(named.values()), capture, is_on_node)
    [payload] = payloads
    return payload


def unprepared_arguments(job: Any) -> Sequence[Any]:
    """Those with which Snakemake would run the job. Its files are left as they are."""

    async def prepare() -> None:
        pass

    executor: Any = SimpleNamespace(workflow=job.dag.workflow, dag=job.dag)
    return tuple(Executor.job_args_and_prepare(executor, Overlay(job, prepare=prepare)))


def foreseen_payload(job: Any) -> Payload:
    """Of a job that is still to be prepared. A launcher must find its temporary folder."""
    if folder := job.resources.get("tmpdir"):
        os.makedirs(folder, exist_ok=True)
    return captured_payload(job, unprepared_arguments(job))


def run_intercepted(job: Any, arguments: Sequence[Any], start: Starter, is_on_node: bool = True) -> None:
    """Lets Snakemake run the job, with `start` in place of the start of its command."""
    named = inspect.signature(run_wrapper).bind(*arguments).arguments | {"shadow_dir": None}
    if job.shadow_dir:
        shutil.rmtree(job.shadow_dir)
        job.shadow_dir = None
    failures: list[TeeError] = []

    @contextmanager
    def noting_failure() -> Iterator[None]:
        try:
            yield
        except TeeError as error:
            failures.append(error)
            raise

    @noting_failure()
    def popen(command: str, **options: Any) -> object:
        image = named["container_img"]
        line, command = containers.split(command, image) if image else ("", command)
        payload = _completed(payload_of(command, options), job, named)
        if line and is_on_node:
            payload = containers.entered(payload, line)
        process: Any = start(replace(payload, environment={**payload.environment, **NO_BYTECODE}))
        return Overlay(process, wait=noting_failure()(process.wait))

    if job.is_run:
        run_func = partial(run_as_script, job.rule.run_func, noting_failure()(partial(with_code, job)))
        named |= {"job_rule": Overlay(job.rule, script=True, run_func=run_func), "container_img": None}
    try:
        with replacing_popen(popen):
            run_wrapper(**named)
    except Exception:
        # Snakemake has wrapped the error in a traceback through the Snakefile.
        if failures:
            raise failures[0] from None
        raise


def _completed(payload: Payload, job: Any, named: Mapping[str, Any]) -> Payload:
    """Adds what cannot be read from the command that Snakemake starts."""
    source, folders = source_of(job)
    return replace(
        payload, source=source, sources=folders, activation=_activation(named), prefix=named["conda_env"]
    )


def _activation(arguments: Mapping[str, Any]) -> str:
    """What Snakemake puts before the command, built as it builds it."""
    prefix = arguments["env_modules"].shellcmd("") if arguments["env_modules"] else ""
    if arguments["conda_env"]:
        from snakemake.deployment.conda import Conda

        conda = Conda(arguments["container_img"], arguments["conda_base_path"])
        prefix = conda.shellcmd(arguments["conda_env"], prefix)
    return str(prefix)
