import json
from argparse import ArgumentParser, Namespace
from collections.abc import Callable

from snakemake_tee import stored
from snakemake_tee.cli import terminal
from snakemake_tee.errors import TeeError
from snakemake_tee.jobs.records import Record, read_all
from snakemake_tee.project import Project


def _number(value: float | None, decimals: int = 0, unit: float = 1) -> str:
    return "-" if value is None else f"{value / unit:.{decimals}f}"


def _status(record: Record) -> str:
    return f"exit {record.exit_status}" if record.exit_status else record.status


_NAMES: dict[str, Callable[[Record], str]] = {
    "rule": lambda r: r.rule,
    "wildcards": lambda r: ",".join(f"{name}={value}" for name, value in r.wildcards.items()) or "-",
    "backend": lambda r: r.backend or "public",
    "hardware": lambda r: "yes" if r.hardware_protected else "no",
    "status": _status,
}
_FIGURES: dict[str, Callable[[Record], str]] = {
    "threads": lambda r: "/".join(map(_number, (r.threads.requested, r.threads.allocated, r.threads.peak))),
    "procs": lambda r: _number(r.processes),
    "prepare": lambda r: _number(r.seconds.prepare, 3),
    "start": lambda r: _number(r.seconds.start, 3),
    "keys": lambda r: _number(r.seconds.keys, 3),
    "run": lambda r: _number(r.seconds.run, 3),
    "commit": lambda r: _number(r.seconds.commit, 3),
    "total": lambda r: _number(r.seconds.total, 2),
    "cpu": lambda r: _number(r.seconds.cpu, 2),
    "memory": lambda r: _number(r.peak_memory_bytes, 0, 1e6),
    "in": lambda r: _number(r.bytes_in, 2, 1e6),
    "out": lambda r: _number(r.bytes_out, 2, 1e6),
}


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the records themselves")
    parser.add_argument("--all", action="store_true", help="every attempt, and not only each job's latest")


def run(options: Namespace) -> None:
    records = list(read_all(Project.find()))
    if not options.all:
        latest = {(record.rule, str(record.wildcards)): record for record in records}
        records = sorted(latest.values(), key=lambda record: record.id)
    if options.json:
        print(json.dumps([stored.document("record", r.model_dump(mode="json")) for r in records], indent=1))
        return
    if not records:
        raise TeeError("no step has been recorded here", "Run the workflow with `snakemake --executor tee`.")
    columns = _NAMES | _FIGURES | ({"step": lambda r: r.id} if options.all else {})
    terminal.table(
        list(columns), ([cell(record) for cell in columns.values()] for record in records), _FIGURES
    )
    print("\nThreads are requested/allocated/peak. Times are in seconds and sizes in MB; - is unknown.")
    if any(record.confidential and not record.hardware_protected for record in records):
        print("Where `hardware` says no, the machine's root could read the step's data.")
