"""Builds on the host the folder that a blueprint describes."""

import os
import shutil
from pathlib import Path

from snakemake_tee.gramine.blueprint import SHELL_STUB, Blueprint
from snakemake_tee.project import Project

# Gramine opens every sealed file for writing. Copies keep a tool from changing the original, and
# are the only way to use one that is read-only. Past this total, writable inputs are linked.
_COPY_BUDGET = 256 << 20


def build(blueprint: Blueprint, project: Project, folder: Path) -> list[tuple[Path, Path]]:
    """Returns what must be bound, writable, into the job's mount namespace: sources and their places."""
    for name in blueprint.folders:
        (folder / name).mkdir(parents=True, exist_ok=True)
    for name, text in blueprint.files.items():
        (folder / name).write_text(text)
    (folder / SHELL_STUB).chmod(0o755)
    for name, target in blueprint.links.items():
        (folder / name).symlink_to(target)

    budget, linked_folders, outside = _COPY_BUDGET, {folder}, []
    for number, (name, places) in enumerate(blueprint.inputs.items()):
        source = project.path(name).resolve()
        size = source.stat().st_size
        if size <= budget or not os.access(source, os.W_OK):
            budget -= min(size, budget)
            source = Path(shutil.copyfile(source, folder / f"input-{number}"))
        else:
            linked_folders.add(source.parent)
        for place in places:
            if os.path.isabs(place):
                outside += [] if Path(place).resolve() == source else [(source, Path(place).resolve())]
            elif not (folder / place).is_symlink():
                (folder / place).parent.mkdir(parents=True, exist_ok=True)
                (folder / place).symlink_to(source)
    return [*((path, path) for path in sorted(linked_folders)), *outside]
