"""Under SGX, Gramine opens each folder on the way to a file, where direct mode and Linux only enter it."""

import os
from collections.abc import Iterable, Iterator
from typing import Any

from snakemake_tee.core.errors import TeeError
from snakemake_tee.core.names import folders_above


def sources(indexes: Iterable[dict[str, Any]]) -> Iterator[str]:
    """Where the host has the files and the whole folders that these jobs are given."""
    for index in indexes:
        for given in (*index["files"], *index["sealed"], *index["trees"].values()):
            yield given.get("source") or given["path"]


def check(paths: Iterable[str]) -> None:
    """Raises if a folder above one of these may be entered, but not listed."""
    below = {folder: path for path in paths for folder in folders_above(path)}
    for folder, path in sorted(below.items()):
        if os.access(folder, os.X_OK) and not os.access(folder, os.R_OK):
            raise TeeError(
                f"under SGX, Gramine cannot reach {path}, since you may not list the folder {folder}",
                "Ask for read permission on that folder, or keep the project and its tools elsewhere.",
            )
