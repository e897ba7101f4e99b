"""Folders outside the project that a job expects to write: its home, and scratch in params."""

import os
import re
from collections.abc import Callable, Iterable, Iterator

from snakemake_tee.core.jobs import DescribedJob
from snakemake_tee.core.names import is_regular, within

_MEANS_SCRATCH = re.compile(r"(?i)te?mp(?!lat|erat)|scratch")
_LABELLED_PATH = re.compile(r"""([^\s=]*)[\s=]+["']?(/[^\s"']+)""")
_SYSTEM = ("/dev", "/proc", "/sys", "/run", "/.tee")


def scratch_paths(params: Iterable[tuple[str, str]]) -> Iterator[str]:
    """Absolute paths that their own name, their param's or their option's marks as temporary."""
    for name, text in params:
        found = [(name, text)] if text.startswith("/") else _LABELLED_PATH.findall(f" {text}")
        for label, path in found:
            if _MEANS_SCRATCH.search(f"{label} {os.path.basename(os.path.normpath(path))}"):
                yield os.path.normpath(path)


def extra_areas(
    spec: DescribedJob, project: str, writable: Iterable[str], exists: Callable[[str], bool | None]
) -> dict[str, bool]:
    """Those that are not yet `writable`, each with whether what the job leaves there is kept.

    A scratch path that is no folder yet may be a prefix of files. Their folder may hold anything, so it is
    kept, as in a plain run. `exists` tells whether a path is a folder, or gives None if that is not known.
    """
    areas = {}
    for path in spec.job.scratch:
        if not exists(path):
            above = os.path.dirname(path)
            while exists(above) is False and above != "/":
                above = os.path.dirname(above)
            areas[above] = True
        if exists(path) is not False:
            areas[path] = False
    home = os.path.normpath(spec.payload.environment.get("HOME") or "/")
    if exists(home) is not False:
        areas.setdefault(home, False)
    covered = [project, *writable, *_SYSTEM]
    return {
        path: is_kept for path, is_kept in areas.items() if is_regular(path) and not within(path, covered)
    }
