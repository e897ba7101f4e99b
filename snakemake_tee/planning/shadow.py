"""`shadow:`. A confidential job works in private anyway, so this decides only what it sees and keeps."""

import os
from pathlib import Path

from snakemake_tee.core.jobs import Job, Payload
from snakemake_tee.core.project import Project


def hidden_files(project: Project, job: Job, payload: Payload) -> set[str]:
    """A minimal shadow holds no file beside the inputs, but the job can still reach some by other ways."""
    if job.shadow not in ("minimal", "copy-minimal"):
        return set()
    declared = {*job.inputs, *(output.path for output in job.outputs)}
    folders = {project.path(job.folder), *(project.path(n).parent for n in declared if not os.path.isabs(n))}
    files = (file for folder in folders if folder.is_dir() for file in folder.iterdir() if file.is_file())
    text, targets = " ".join((job.command or "", *job.params)), {project.path(n).resolve() for n in declared}

    def is_reachable(file: Path) -> bool:
        is_module = file.suffix in (".py", ".R") and str(file.parent) in payload.sources
        return is_module or str(file) in text or file.resolve() in targets

    return {project.name(file) for file in files if not is_reachable(file)} - declared


def outlives(project: Project, job: Job, name: str) -> bool:
    """Whether an undeclared file would have been written outside the shadow folder."""
    folder = project.path(job.folder)
    if not job.shadow or not project.path(name).is_relative_to(folder):
        return True
    # A shallow shadow links to the folders that exist.
    top, *below = project.path(name).relative_to(folder).parts
    return job.shadow == "shallow" and bool(below) and (folder / top).is_dir()
