"""Copies of a project in which a workflow can run without reaching back into it."""

import os
import shutil
from collections.abc import Iterable
from pathlib import Path

from snakemake_tee.core import atomic
from snakemake_tee.core.project import Project
from snakemake_tee.core.sealed import OWN_FOLDERS, is_sealed, names_in
from snakemake_tee.owner import unsealing
from snakemake_tee.owner.keys import OwnerKey
from snakemake_tee.owner.opening import open_all
from snakemake_tee.owner.transfers import Transfer, file_finder


def copy_project(project: Project, target: Path) -> None:
    """Links within it stay links. A linked folder from elsewhere is copied, since jobs may write there."""

    def copy(source: Path, place: Path, within: frozenset[Path]) -> None:
        real = source.resolve()
        if source.is_symlink() and project.contains(real):
            place.symlink_to(os.path.relpath(target / real.relative_to(project.root), place.parent))
        elif source.is_dir() and real not in within:
            place.mkdir()
            for child in source.iterdir():
                if child.name not in OWN_FOLDERS:
                    copy(child, place / child.name, within | {real})
            os.utime(place, ns=(source.stat().st_atime_ns, source.stat().st_mtime_ns))
        elif source.is_file():
            shutil.copy2(source, place)
            place.chmod(place.stat().st_mode | 0o600)

    copy(project.root, target, frozenset())


def remove_files(copy: Path, names: Iterable[str]) -> None:
    for name in names:
        atomic.remove(copy / name)


def unseal_in_place(key: OwnerKey, copy: Path) -> None:
    """It keeps modes and times, so that Snakemake sees no change."""
    find = file_finder()
    files = (find(name).real for name in names_in(copy, str(copy), OWN_FOLDERS))
    sealed = sorted({file for file in files if Path(file).is_relative_to(copy) and is_sealed(file)})
    before = {file: os.stat(file) for file in sealed}
    planned: unsealing.Plan = [
        (Transfer(find(file), find(file)), opened)
        for file, opened in zip(sealed, open_all(key, sealed), strict=True)
    ]
    for transfer in unsealing.unseal(planned, (), lambda _: None):
        status = before[transfer.target.path]
        os.chmod(transfer.target.path, status.st_mode)
        os.utime(transfer.target.path, ns=(status.st_atime_ns, status.st_mtime_ns))


def keep_links_within(copy: Path, former: Path) -> None:
    """Jobs' absolute links into a copy that has been renamed would lead to whatever took its place."""
    for folder, folders, files in os.walk(copy):
        for link in filter(Path.is_symlink, (Path(folder, name) for name in (*folders, *files))):
            if (target := link.readlink()).is_relative_to(former):
                link.unlink()
                link.symlink_to(os.path.relpath(copy / target.relative_to(former), folder))
