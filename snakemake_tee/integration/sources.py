"""A rule's code. Looking at a script or wrapper also fetches it into the cache that a run's nodes share."""

import os
from typing import Any

from snakemake.script import get_source
from snakemake.sourcecache import SourceFile
from snakemake.wrapper import get_script

from snakemake_tee.core.errors import TeeError


def script_name(job: Any) -> str | None:
    if job.is_wrapper:
        return str(_wrapper(job).get_filename())
    return str(job.rule.script) if job.is_script else None


def source_of(job: Any) -> tuple[str, tuple[str, ...]]:
    """The rule's code, and where its imports lie."""
    if job.is_run:
        from snakemake_tee.integration.inline import code_of

        code = code_of(job.rule)
        return code.source, code.folders
    if not (job.is_script or job.is_wrapper):
        return str(job.rule.shellcmd), ()
    location, base = (_wrapper(job), None) if job.is_wrapper else (str(job.rule.script), job.rule.basedir)
    source, text, _, is_local, cached = get_source(
        location, job.dag.workflow.sourcecache, base, job.wildcards, job.params
    )
    folder = source.get_basedir().get_path_or_uri(secret_free=True) if is_local else os.path.dirname(cached)
    return text, (os.path.abspath(folder),)


def _wrapper(job: Any) -> Any:
    workflow = job.dag.workflow
    script = get_script(job.rule.wrapper, workflow.sourcecache, workflow.workflow_settings.wrapper_prefix)
    if not isinstance(script, SourceFile):
        raise TeeError(
            f"the wrapper {job.rule.wrapper} of rule {job.rule.name} could not be fetched",
            "Check its name and version. Without a network, give --wrapper-prefix a local copy of them.",
        )
    return script
