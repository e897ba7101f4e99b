import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from snakemake_tee.cli import terminal
from snakemake_tee.core.errors import TeeError
from snakemake_tee.core.project import Project, console_name
from snakemake_tee.core.records import Record, read_all
from snakemake_tee.core.sealed import is_sealed
from snakemake_tee.core.text import printable
from snakemake_tee.owner import keystore, unsealing
from snakemake_tee.owner.opening import open_all
from snakemake_tee.report.steps import is_trial


def configure(parser: ArgumentParser) -> None:
    parser.add_argument(
        "what",
        nargs="?",
        metavar="RULE|STEP|FILE",
        help="by default the last run's failed jobs, or all of its jobs if none failed",
    )


def run(options: Namespace) -> None:
    project = Project.find()
    if options.what and is_sealed(options.what):
        files = [(options.what, Path(options.what))]
    else:
        files = [file for record in _select(project, options.what) for file in _files(project, record)]
    key = keystore.load(project)
    for (title, _), opened in zip(files, open_all(key, [path for _, path in files]), strict=True):
        print(f"==> {printable(title)}{'' if opened.size else ': empty'} <==", flush=True)
        unsealing.write(opened, sys.stdout.buffer, recipients=())


def _select(project: Project, what: str | None) -> list[Record]:
    records, unreadable = read_all(project)
    terminal.note_unreadable(unreadable)
    records = [record for record in records if record.confidential]
    if what:
        records = [record for record in records if what in (record.rule, record.id)]
    if not records:
        raise TeeError(
            f"no confidential job {f'of a rule or step called {what} ' if what else ''}has run here",
            "`snakemake-tee report --all` lists the steps.",
        )
    if what:
        records = [record for record in records if not is_trial(record)] or records
        return list({record.key: record for record in records}.values())
    last_run = [record for record in records if record.run == records[-1].run]
    return [record for record in last_run if record.status != "succeeded"] or last_run


def _files(project: Project, record: Record) -> list[tuple[str, Path]]:
    job = " ".join([record.rule, *(f"{name}={value}" for name, value in record.wildcards.items())])
    console = project.path(console_name(record.id))
    if not console.exists():
        terminal.note(f"{job} left no log: {record.error}")
        return []
    logs = [(f"{job}: {name}", project.path(name)) for name in record.logs if is_sealed(project.path(name))]
    return [(f"{job}: standard output and error", console), *logs]
