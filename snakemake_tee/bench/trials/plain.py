"""A trial without a backend: the rule's own shell on plain files, measured as a sandbox job is."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import IO, Any

from snakemake_tee.backends import namespaces
from snakemake_tee.bench.trials.mirrors import Mirrors, real
from snakemake_tee.core import native
from snakemake_tee.core.errors import TeeError
from snakemake_tee.core.jobs import DescribedJob, Output
from snakemake_tee.core.project import Project
from snakemake_tee.core.records import Record
from snakemake_tee.core.resources import program
from snakemake_tee.planning.discovery import declared_files

_QUOTED_BYTES = 1000


def run_plain(
    project: Project,
    spec: DescribedJob,
    copies: Mapping[str, Path],
    record: Record,
    scratch: Path,
    prefix: Sequence[str],
) -> dict[str, Path]:
    """Raises unless the command succeeds and writes its outputs."""
    began = time.monotonic()
    places, arguments = _view(project, spec, scratch)
    for name in spec.sealed_inputs:
        arguments += ["--ro-bind", copies[name], project.path(name).resolve()]
    command = [*prefix, *namespaces.isolation(), *arguments, "--", program(native.HOST), "supervise"]
    launched = time.monotonic()
    record.seconds.prepare = round(launched - began, 6)
    with (scratch / "console").open("wb") as console:
        report = _supervise(command, _order(project, spec), console)
    record.seconds.run = round(time.monotonic() - launched, 6)

    if report:
        record.exit_status = report["exit_status"]
        record.note_usage(report["usage"])
    missing = [out.path for out, place in places.items() if out.required and not os.path.lexists(place)]
    logs = [place for output, place in places.items() if output.log]
    if cause := _failure(report, missing):
        printed = "".join(_tail(log) for log in (scratch / "console", *logs) if log.is_file())
        raise TeeError(cause, f"It printed: {printed.strip() or 'nothing'}")

    products = {
        str(output.path / file.relative_to(place)): file
        for output, place in places.items()
        if not output.log
        for file in (place.rglob("*") if place.is_dir() and not place.is_symlink() else [place])
        if (file.is_symlink() or file.is_file()) and file not in logs
    }
    inputs = (copies.get(name) or project.path(name) for name in set(declared_files(project, spec.job)))
    record.bytes_in = sum(path.stat().st_size for path in inputs)
    record.bytes_out = sum(path.lstat().st_size for path in products.values())
    return products


def _view(project: Project, spec: DescribedJob, scratch: Path) -> tuple[dict[Output, Path], list[str | Path]]:
    """Where the host will find each output, and bubblewrap's arguments.

    The job may write the folders of its outputs and inputs, its working folder, and temporary ones.
    """
    job, payload = spec.job, spec.payload
    folder = project.path(job.folder)
    inputs = [project.path(name) for name in (*spec.sealed_inputs, *spec.public_inputs)]
    outputs = {output: project.path(output.path) for output in job.outputs}
    outermost = [path for path in outputs.values() if set(path.parents).isdisjoint(outputs.values())]
    writable = [
        *(folder, Path("/tmp"), Path("/var/tmp"), folder / payload.environment.get("TMPDIR", "/tmp")),
        *(path.parent for path in outermost),
        *({project.path(name).parent for name in job.inputs} - {Path("/")}),
        *((folder / script).parent for script in payload.scripts),
        *([folder / ".snakemake/shadow"] if job.shadow else []),
    ]
    software = [sys.prefix, payload.prefix, *payload.sources, *payload.environment.get("PATH", "").split(":")]
    mirrors = Mirrors(writable, scratch)
    used = [*inputs, *(folder / path for path in software if path)]
    arguments = mirrors.build(used, hidden=set(map(real, (*outermost, *map(project.path, job.by_products)))))
    places = {
        output: mirrors.place(outer) / path.relative_to(outer)
        for output, path in outputs.items()
        for outer in outermost
        if path.is_relative_to(outer)
    }
    for place in places.values():
        place.parent.mkdir(parents=True, exist_ok=True)
    return places, arguments


def _order(project: Project, spec: DescribedJob) -> dict[str, object]:
    payload, shadow = spec.payload, spec.job.shadow
    return {
        "shell": payload.shell,
        "command": payload.command,
        "environment": payload.environment,
        "scripts": payload.scripts,
        "folder": project.path(spec.job.folder),
        "shadow": shadow and asdict(shadow),
        # A plain run would not wait for that.
        "flush": False,
    }


def _supervise(command: Sequence[str | Path], order: object, console: IO[bytes]) -> Any:
    """The supervisor's report, or None if it gave none."""
    said = subprocess.run(command, input=native.encode(order), stdout=subprocess.PIPE, stderr=console).stdout
    _ready, _, report = said.partition(b"\n")
    return json.loads(report or b"null")


def _failure(report: Any, missing: Sequence[str]) -> str | None:
    if not report:
        return "the command could not be started"
    if report["shadow_failure"]:
        return f"in the shadow folder, {report['shadow_failure']}"
    if report["exit_status"]:
        return f"the command ended with exit status {report['exit_status']}"
    if report["left_stragglers"]:
        return "the command left a process behind"
    return f"the command did not write {missing[0]}" if missing else None


def _tail(path: Path) -> str:
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - _QUOTED_BYTES))
        return file.read().decode(errors="replace")
