from argparse import ArgumentParser, Namespace

from snakemake_tee.core.project import Project
from snakemake_tee.core.text import count
from snakemake_tee.node import workfolder
from snakemake_tee.node.slurm import ended_jobs


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("--scratch", metavar="FOLDER", help="clean your part of this, and not the project")
    parser.add_argument(
        "--trust-locks",
        action="store_true",
        help="also remove other machines' unlocked folders; safe when none of their jobs is running",
    )


def run(options: Namespace) -> None:
    work = workfolder.in_scratch(options.scratch) if options.scratch else Project.find().work
    removed = workfolder.sweep(work, ended_jobs.has_left(), options.trust_locks)
    kept = sum(1 for _ in work.glob("*"))
    print(f"Removed {count(len(removed), 'folder')} of dead jobs from {work}; {kept} may be in use.")
