"""Code on the host sees only ciphertext. This stops the workflow's own from taking it for data."""

import os
import sys
from functools import cache
from types import FrameType
from typing import Any

from snakemake_tee.core.errors import TeeError
from snakemake_tee.core.sealed import is_sealed

# These move a file's bytes without reading sense into them.
_CARRIERS = ("snakemake_tee", "importlib", "shutil", "tarfile", "zipfile")


@cache
def explain_reads_of_sealed_files() -> None:
    sys.addaudithook(_audit)


def _audit(event: str, details: tuple[Any, ...]) -> None:
    if event != "open":
        return
    path, _, flags = details
    if isinstance(path, int) or flags & os.O_ACCMODE == os.O_WRONLY or flags & os.O_TRUNC:
        return
    if _on_behalf_of_a_snakefile(sys._getframe(1)) and is_sealed(path):
        raise TeeError(
            f"{os.fsdecode(path)} is sealed, and the Snakefile's own Python runs on the host, which has only "
            "its ciphertext",
            "Read it in a rule. If the job graph depends on it, write what is needed to a file that tee.yaml "
            "lists under `release`, or go by file names.",
        )


def _on_behalf_of_a_snakefile(frame: FrameType | None) -> bool:
    while frame:
        if str(frame.f_globals.get("__name__")).partition(".")[0] in _CARRIERS:
            return False
        if frame.f_code.co_filename in getattr(frame.f_globals.get("workflow"), "linemaps", ()):
            return True
        frame = frame.f_back
    return False


def leave_sealed_outputs_unread(dag: Any) -> None:
    """Snakemake reads outputs to judge `ensure()`, which the runner has done, and to check a template's."""
    from snakemake import jobs

    judge, check_template = dag.handle_ensure, jobs.check_template_output
    dag.handle_ensure = lambda job, outputs: judge(job, [file for file in outputs if not is_sealed(file)])
    jobs.check_template_output = lambda job: is_sealed(job.output[0]) or check_template(job)
