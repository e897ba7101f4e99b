"""Builds on the host the folder that a blueprint describes."""

import os
import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from snakemake_tee.backends.gramine.blueprint import SHELL_STUB, Blueprint
from snakemake_tee.core.project import Project

LENT = "lent"
_LARGEST_COPY = 32 << 20


def build(
    blueprint: Blueprint, project: Project, folder: Path, can_lend: Callable[[], bool]
) -> list[tuple[Path, Path]]:
    """Returns what must be bound, writable, into the job's mount namespace: sources and their places.

    If this makes the folder LENT, the job must start under `snakemake-tee-host lend`.
    """
    for name in blueprint.folders:
        (folder / name).mkdir(parents=True, exist_ok=True)
    for name, text in blueprint.files.items():
        (folder / name).write_text(text)
    (folder / SHELL_STUB).chmod(0o755)
    for name, target in blueprint.links.items():
        (folder / name).symlink_to(target)

    binds = [(folder, folder)]
    for number, (name, places) in enumerate(blueprint.inputs.items()):
        source, copy = project.path(name), folder / f"input-{number}"
        if source.stat().st_size > _LARGEST_COPY and can_lend():
            (copy := folder / LENT / copy.name).parent.mkdir(exist_ok=True)
            copy.symlink_to(source)
        else:
            private_copy(source, copy)
        for place in places:
            if os.path.isabs(place):
                binds.append((copy, Path(place).resolve()))
            elif not (folder / place).is_symlink():
                (folder / place).parent.mkdir(parents=True, exist_ok=True)
                (folder / place).symlink_to(copy)
    return binds


def private_copy(source: Path, copy: Path) -> Path:
    """A LibOS opens such a file for writing, so it must never have the original."""
    with source.open("rb") as original, copy.open("xb") as new:
        # This shares blocks where the file system can, and on NFS copies within the server.
        with suppress(OSError):
            while os.copy_file_range(original.fileno(), new.fileno(), 1 << 30):
                pass
        shutil.copyfileobj(original, new)
    return copy
