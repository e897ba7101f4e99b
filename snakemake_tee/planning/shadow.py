"""Which files a job with `shadow:` has no use for. Its runner builds the shadow folder."""

import os
from pathlib import Path

from snakemake_tee.core.jobs import Job, Payload
from snakemake_tee.core.project import Project


def hidden_files(project: Project, job: Job, payload: Payload) -> set[str]:
    """A minimal shadow holds no file beside the inputs, but the job can still reach some by other ways."""
    if not job.shadow or job.shadow.depth not in ("minimal", "copy-minimal"):
        return set()
    declared = {*job.inputs, *(output.path for output in job.outputs)}
    folders = {project.path(job.folder), *(project.path(n).parent for n in declared if not os.path.isabs(n))}
    files = (file for folder in folders if folder.is_dir() for file in folder.iterdir() if file.is_file())
    text, targets = " ".join((job.command or "", *job.params)), {project.path(n).resolve() for n in declared}

    def is_reachable(file: Path) -> bool:
        is_module = file.suffix in (".py", ".R") and str(file.parent) in payload.sources
        return is_module or str(file) in text or file.resolve() in targets

    return {project.name(file) for file in files if not is_reachable(file)} - declared
