"""A copy of the project with placeholders for sealed files, so that the owner can plan without the reads."""

import os
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import chdir, contextmanager
from pathlib import Path

from snakemake_tee.core.project import Project
from snakemake_tee.core.sealed import MAGIC
from snakemake_tee.owner.inventory import Entry

# Their contents come from the cluster, or describe its runs.
_LEFT_OUT = (".snakemake", ".tee")


@contextmanager
def placeholder_project(project: Project, inventory: Mapping[str, Entry]) -> Iterator[Project]:
    """Links to the owner's files, and a hollow file for each sealed one. It becomes the working folder."""
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder).resolve() / project.root.name
        hollow = {Path(name): entry for name, entry in inventory.items() if not os.path.isabs(name)}
        here = Path.cwd().relative_to(project.root)
        folders = {Path(), here, *here.parents, *(above for file in hollow for above in file.parents)}
        for name in sorted(folders):
            (root / name).unlink(missing_ok=True)
            (root / name).mkdir()
            for child in project.path(str(name)).glob("*"):
                if child.name not in _LEFT_OUT:
                    (root / name / child.name).symlink_to(child)
        for name, entry in hollow.items():
            (root / name).unlink(missing_ok=True)
            (root / name).write_bytes(MAGIC)
            os.truncate(root / name, max(entry.size, len(MAGIC)))
            os.utime(root / name, (0, 0))
        with chdir(root / here):
            yield Project(root)
