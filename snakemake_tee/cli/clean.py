from argparse import ArgumentParser, Namespace

from snakemake_tee.core import atomic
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
    parser.add_argument(
        "--superseded",
        action="store_true",
        help="also remove the receipts, records and consoles of attempts whose jobs have since run again",
    )


def _remove_superseded(project: Project) -> None:
    from snakemake_tee.audit.pruning import superseded
    from snakemake_tee.core.records import read_all
    from snakemake_tee.report.steps import is_trial

    records, _ = read_all(project)
    steps = superseded(project, [record for record in records if not is_trial(record)])
    for step in steps:
        # The record goes last, so that a removal that is cut short can be repeated.
        for path in sorted((project.steps / step).iterdir(), key=lambda path: path.name == "record.json"):
            atomic.remove(path)
        (project.steps / step).rmdir()
    gone = set(steps)
    for mark in project.by_products.glob("*/*"):
        if mark.name in gone:
            mark.unlink()
    print(f"Removed {count(len(steps), 'superseded attempt')}; {len(records) - len(steps):,} kept.")


def run(options: Namespace) -> None:
    work = workfolder.in_scratch(options.scratch) if options.scratch else Project.find().work
    removed = workfolder.sweep(work, ended_jobs.has_left(), options.trust_locks)
    kept = sum(1 for _ in work.glob("*"))
    print(f"Removed {count(len(removed), 'folder')} of dead jobs from {work}; {kept} may be in use.")
    if options.superseded:
        _remove_superseded(Project.find())
