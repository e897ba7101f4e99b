"""Builds on the host the folder that a blueprint describes."""

import os
from collections.abc import Callable
from pathlib import Path

from snakemake_tee.backends.gramine.blueprint import SHELL_STUB, GramineBlueprint
from snakemake_tee.backends.libos.files import private_copy
from snakemake_tee.core.project import Project

LENT = "lent"
_LARGEST_COPY = 32 << 20


def build(
    blueprint: GramineBlueprint, project: Project, folder: Path, can_lend: Callable[[], bool]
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
