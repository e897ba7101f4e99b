import json
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Sequence
from dataclasses import asdict
from itertools import dropwhile
from pathlib import Path
from statistics import mean

from snakemake_tee.backends import registry
from snakemake_tee.bench.sweep import cells, summary
from snakemake_tee.bench.sweep.cells import PLAIN, Grid
from snakemake_tee.bench.sweep.digests import Digester
from snakemake_tee.bench.sweep.measuring import Sweep, only_sweep
from snakemake_tee.bench.sweep.subject import Subject
from snakemake_tee.bench.sweep.summary import Row
from snakemake_tee.bench.trials.running import Trials
from snakemake_tee.cli import terminal
from snakemake_tee.cli.values import list_of, one_of, whole_number
from snakemake_tee.core import stored
from snakemake_tee.core.errors import TeeError, combined
from snakemake_tee.integration.sweeping import find_subject
from snakemake_tee.node.slurm import allocation
from snakemake_tee.owner import keystore

_MOST_THREADS, _MOST_REPEATS = 4096, 1000


def _wildcard(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise ArgumentTypeError(f"{text!r} is not NAME=VALUE")
    return name, value


def configure(parser: ArgumentParser) -> None:
    parser.usage = "%(prog)s RULE [OPTIONS] [-- SNAKEMAKE ARGS]"
    parser.set_defaults(takes_snakemake_arguments=True)
    add, names = parser.add_argument, [PLAIN, *registry.names()]
    add("rule", metavar="RULE")
    add("--wildcard", type=_wildcard, action="append", default=[], metavar="NAME=VALUE", help="picks the job")
    add(
        "--threads",
        type=list_of(whole_number(1, _MOST_THREADS)),
        default=[1 << power for power in range(allocation.cpus().bit_length())],
        metavar="N,...",
        help="by default the powers of two that this machine has",
    )
    add("--backends", type=list_of(one_of(names)), default=names, metavar="NAME,...", help=", ".join(names))
    add("--edmm", type=list_of(one_of(["on", "off"])), default=[], metavar="on,off", help="by default both")
    add("--repeats", type=whole_number(1, _MOST_REPEATS), default=5, metavar="N", help="by default 5")
    add("--public", type=Path, metavar="FOLDER", help="the sealed inputs are public: plain copies are here")
    add("--filter", metavar="COMMAND", help="each output is piped through this before it is compared")
    add("--restart", action="store_true", help="forget this sweep's earlier timings")
    add("--json", action="store_true", help="print the results as data")


def run(options: Namespace) -> None:
    threads = sorted(options.threads)
    arguments = list(dropwhile("--".__eq__, options.snakemake_arguments))
    subject = find_subject(arguments, options.rule, dict(options.wildcard), threads)
    project, key = subject.project, keystore.load(subject.project)
    grid = cells.lay_out(
        subject, options.backends, options.edmm, threads, subject.why_not_plain(options.public)
    )
    _announce(subject, grid)
    if not grid.cells:
        raise TeeError("no cell of this sweep can run here", "See the reasons above.")

    with only_sweep(project) as folder:
        name = subject.identity(options.filter)
        digester = Digester(key, name, options.filter)
        uses_copies = options.public and None in grid.series.values()
        copies = subject.plain_copies(options.public, digester) if uses_copies else {}
        trials = Trials(project, key, copies, subject.versions, labels={"sweep": name})
        sweep = Sweep(subject, grid, trials, digester, folder / f"{name}.json")
        if options.restart:
            sweep.journal_path.unlink(missing_ok=True)
        measurements, failures = sweep.complete(options.repeats, terminal.note)

    rows = list(summary.rows(grid.cells, measurements))
    differences = list(summary.disagreements(measurements))
    compared = len(measurements) > 1 and any(one.outputs for one in measurements)
    if options.json:
        results = {
            "rule": subject.job.rule,
            "wildcards": subject.job.wildcards,
            "cells": [asdict(row) | {"hardware": _on_hardware(grid, row)} for row in rows],
            "skipped": grid.skipped,
            "failed": {str(cell): error.cause for cell, error in failures.items()},
            "same_outputs": not differences if compared else None,
        }
        print(json.dumps(stored.document("sweep summary", results), indent=1))
    elif rows:
        _show(grid, rows)
        if not compared:
            print("There were no outputs to compare.")
        elif not differences:
            after = ", after --filter" if options.filter else ""
            print(f"All {len(measurements)} runs gave the same output{after}.")
    failed = [error.about(cell) for cell, error in failures.items()]
    if failed or differences:
        raise combined("this sweep found problems:", [*failed, *differences])


def _announce(subject: Subject, grid: Grid) -> None:
    others = f" --wildcard picks another of its {subject.other_jobs + 1} jobs." if subject.other_jobs else ""
    terminal.note(f"Sweeping {subject.job.label}.{others}")
    for what, why in grid.skipped.items():
        terminal.note(f"Skipped {what}: {why.rstrip('.')}.")
    if not subject.specs[1].sealed_inputs:
        terminal.note(
            "Note: no input is sealed, so the backends read plain files, and seal only what the job writes."
        )
    commands = {subject.specs[count].job.command for count in grid.threads}
    if len(grid.threads) > 1 and subject.job.command and len(commands) == 1:
        terminal.note(
            "Note: the command does not use {threads}, so only variables such as OMP_NUM_THREADS differ."
        )


def _on_hardware(grid: Grid, row: Row) -> bool:
    backend = grid.series[row.series]
    return backend is not None and backend.model.hardware


def _show(grid: Grid, rows: Sequence[Row]) -> None:
    figures = ["threads", "runs", "median", "fastest", "slowest", "slowdown", "scaling", "gain"]
    lines = (
        [
            *(row.backend, "yes" if _on_hardware(grid, row) else "no", row.edmm or "-"),
            *(str(row.threads), str(len(row.steps))),
            *(f"{seconds:.3f}" for seconds in (row.median, row.fastest, row.slowest)),
            "-" if row.slowdown is None else f"{row.slowdown:.2f}",
            f"{row.scaling:.2f}",
            "-" if row.gain is None else f"{row.gain:+.0%}",
        ]
        for row in rows
    )
    terminal.table(["backend", "hardware", "edmm", *figures], lines, figures)
    print(
        "\nTimes are in seconds, for the whole step. Slowdown is against plain at equal threads, and scaling"
    )
    print("against the fewest threads. Gain is the time saved against plain at half the threads.")
    if not all(_on_hardware(grid, row) for row in rows if row.backend != PLAIN):
        print("Where `hardware` says no, none protected the run, and its time says nothing about SGX.")
    for series in grid.series:
        if gains := {row.threads: row.gain for row in rows if row.series == series and row.gain is not None}:
            *lower, (most, _) = gains.items()
            line = f"Mean gain of {series} at twice the threads: {mean(gains.values()):+.0%}"
            if lower:
                line += f", or {mean(gain for _, gain in lower):+.0%} without {most} against {most // 2}"
            print(f"{line}.")
