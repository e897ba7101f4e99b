"""Compares a project's files with the inventory, when one of the two is damaged."""

from collections.abc import Collection, Container, Iterator
from contextlib import suppress
from pathlib import Path

from snakemake_tee.core.errors import TeeError, of_kind
from snakemake_tee.core.names import lies_in
from snakemake_tee.core.project import Project
from snakemake_tee.core.sealed import BATCH_ID_BYTES, is_sealed, project_files, sealed_length
from snakemake_tee.owner import inventory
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


def headless_inputs(project: Project, places: Container[str]) -> Iterator[TeeError]:
    """Sealed inputs in `places` whose header is lost whole. Only their length tells them from plain files."""
    known: dict[str, Entry] = {}
    with suppress(TeeError, OSError):
        known = inventory.read(project.owner)
    for name, entry in known.items():
        is_used = lies_in(name, places) and (path := project.path(name)).is_file()
        if is_used and path.stat().st_size == sealed_length(entry.size) and not is_sealed(path):
            yield of_kind("damaged", "you sealed it, and its header has since been overwritten", name)
