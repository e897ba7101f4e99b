"""Finds the owner's inputs in a project whose inventory is lost."""

from collections.abc import Collection
from pathlib import Path

from snakemake_tee.core.errors import TeeError
from snakemake_tee.core.project import Project
from snakemake_tee.core.sealed import BATCH_ID_BYTES, is_sealed, project_files
from snakemake_tee.owner.inventory import Entry
from snakemake_tee.owner.keys import OwnerKey
from snakemake_tee.owner.opening import try_opening


def find_inputs(
    project: Project, key: OwnerKey, batches_of_jobs: Collection[str]
) -> tuple[dict[str, Entry], list[TeeError]]:
    """The sealed files that no job made, and why others cannot be taken."""
    names = [project.name(file) for file in project_files(project.root) if is_sealed(file)]
    found, unfit = {}, []
    for name, opened in zip(names, try_opening(key, list(map(Path, names)), project.root), strict=True):
        if isinstance(opened, TeeError):
            unfit.append(opened)
        elif opened.key_id[:BATCH_ID_BYTES].hex() in batches_of_jobs:
            continue
        elif project.same_place(name, opened.bound_to):
            found[opened.bound_to] = Entry(
                opened.identity, opened.key_id.hex(), opened.size, "", [], [str(project.root)]
            )
        else:
            unfit.append(TeeError(f"{name}: it was sealed as {opened.bound_to}", "Use `snakemake-tee mv`."))
    return found, unfit
