from argparse import ArgumentParser, Namespace
from collections import defaultdict

from snakemake_tee.cli import terminal
from snakemake_tee.errors import combined
from snakemake_tee.integration.dispatch import Planner
from snakemake_tee.integration.dryrun import inspect_workflow
from snakemake_tee.jobs.spec import Job

VISIBLE = "file names and sizes, commands, params, the config, sample sheets, timing, and all public files"


def configure(parser: ArgumentParser) -> None:
    parser.usage = "%(prog)s [SNAKEMAKE ARGS]"
    parser.set_defaults(takes_snakemake_arguments=True)


def run(options: Namespace) -> None:
    planner = inspect_workflow(options.snakemake_arguments, Planner)
    plan, backend = planner.plan, planner.backend
    groups: dict[tuple[str, bool], list[Job]] = defaultdict(list)
    for job, reason in plan.reasons.items():
        groups[job.rule, reason is not None].append(job)
    terminal.table(
        ["rule", "jobs", "to run", "class", "why"],
        (
            [
                *(rule, str(len(jobs)), str(sum(job.pending for job in jobs))),
                *(
                    "confidential" if confidential else "public",
                    plan.reasons[jobs[0]] or "reads nothing sealed",
                ),
            ]
            for (rule, confidential), jobs in groups.items()
        ),
        numeric=["jobs", "to run"],
    )
    protection = (
        "hardware protects confidential jobs, if the broker is remote"
        if backend.hardware
        else "no hardware protects the jobs"
    )
    print(f"\nBackend: {backend.name}; {protection}.")
    released = [
        out.path for job in plan.confidential for out in job.outputs if planner.policy.releases(out.path)
    ]
    print(f"Released as plain files: {terminal.printable(', '.join(released)) or 'nothing'}.")
    print(f"Always visible to the host: {VISIBLE}.")
    for warning in plan.warnings:
        terminal.note(f"Warning: {warning}")
    if plan.blockers:
        raise combined("this run would be refused:", plan.blockers)
    print("Nothing would be refused.")
