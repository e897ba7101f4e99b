"""Takes a confidential job's command out of Apptainer's, since the backend shows it the image instead."""

import os
from dataclasses import replace
from typing import Any

from snakemake.deployment.singularity import Image
from snakemake.settings.types import DeploymentMethod
from snakemake.shell import shell

from snakemake_tee.core.containers import Container
from snakemake_tee.core.errors import TeeError
from snakemake_tee.core.jobs import Payload
from snakemake_tee.integration.inline import code_of
from snakemake_tee.toolset.apptainer import look_inside, words_of


def container_of(job: Any) -> Container | None:
    """Snakemake runs a `run:` block on the host, and only its `shell()` calls in the container."""
    settings = job.dag.workflow.deployment_settings
    if DeploymentMethod.APPTAINER not in settings.deployment_method or not job.container_img_url:
        return None
    if job.is_run and "shell" not in code_of(job.rule).values:
        return None
    image, own = (
        Image(job.container_img_url, job.dag, job.is_containerized),
        job.rule.resources.get("shell_exec"),
    )
    name = os.path.basename((None if own.is_evaluable() else own.value) or shell.get_executable() or "sh")
    return Container(os.path.abspath(image.path), name, settings.apptainer_args or "", not image.is_local)


def split(command: str, image: str) -> tuple[str, str]:
    """Apptainer's command line up to the shell, and the command that the shell would get."""
    start, found, rest = command.partition(f" {image} ")
    name, _, quoted = rest.partition(" -c '")
    if not (found and quoted.endswith("'")):
        raise TeeError("Snakemake starts containers in an unknown way", "Use a supported version of it.")
    return f"{start}{found}{name}", quoted[:-1].replace(r"'\''", "'")


def entered(payload: Payload, line: str) -> Payload:
    """With the shell and the variables that it has within the container, its environment activated."""
    inside = look_inside(words_of(line, payload.environment), payload.environment, payload.activation)
    return replace(
        payload,
        shell=inside.shell,
        command=payload.without_activation,
        environment=inside.environment,
        activation="",
        mounts=inside.mounts,
    )
