"""Code on the host sees only ciphertext. This stops the workflow's own from taking it for data."""

import errno
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from types import FrameType
from typing import Any

from snakemake_tee.core.errors import TeeError
from snakemake_tee.core.sealed import is_sealed

# These move a file's bytes without reading sense into them.
_CARRIERS = ("snakemake_tee", "importlib", "shutil", "tarfile", "zipfile")
_is_hidden: ContextVar[Callable[[str], bool] | None] = ContextVar("is_hidden", default=None)


@cache
def explain_reads_of_sealed_files() -> None:
    sys.addaudithook(_audit)


@contextmanager
def hiding(is_hidden: Callable[[str], bool] | None) -> Iterator[None]:
    """Within the block and on this thread only, Python cannot open these paths."""
    token = _is_hidden.set(is_hidden)
    try:
        yield
    finally:
        _is_hidden.reset(token)


def _audit(event: str, details: tuple[Any, ...]) -> None:
    if event != "open":
        return
    path, _, flags = details
    if isinstance(path, int) or flags & os.O_ACCMODE == os.O_WRONLY or flags & os.O_TRUNC:
        return
    if (is_hidden := _is_hidden.get()) and is_hidden(os.fsdecode(path)):
        raise FileNotFoundError(errno.ENOENT, "it is still to be made", path)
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
