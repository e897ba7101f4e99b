import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from snakemake_tee.cli import terminal
from snakemake_tee.cli.values import whole_number
from snakemake_tee.core import atomic, policy
from snakemake_tee.core.errors import TeeError
from snakemake_tee.core.garbage import without_garbage_collection
from snakemake_tee.core.project import Project
from snakemake_tee.report import export, profile, summary, tables
from snakemake_tee.report.advice import Advice, advise
from snakemake_tee.report.selection import History, Selection
from snakemake_tee.report.steps import UNPROTECTED, RecordedStep, backends_of


def configure(parser: ArgumentParser) -> None:
    parser.epilog = "A RUN is a number or id from --runs, `last`, `previous`, or another project's folder."
    which = parser.add_argument_group(
        "which steps (default: each job's latest)"
    ).add_mutually_exclusive_group()
    which.add_argument("--all", action="store_true", help="every attempt of every run")
    which.add_argument("--run", metavar="RUN", help="those of one run")
    which.add_argument("--compare", nargs="*", metavar="RUN", help="two runs; by default `previous last`")
    rows = parser.add_argument_group("which rows (default: steps)").add_mutually_exclusive_group()
    rows.add_argument("--rules", action="store_true", help="one for each rule")
    rows.add_argument("--runs", action="store_true", help="one for each run")
    rows.add_argument("--advice", type=Path, metavar="FOLDER", help="advice, also written there as a profile")
    output = parser.add_argument_group("output")
    output.add_argument("--html", type=Path, metavar="FILE", help="write one page that works offline")
    form = output.add_mutually_exclusive_group()
    form.add_argument("--json", action="store_true", help="print the rows as JSON")
    form.add_argument("--csv", action="store_true", help="print the rows as CSV")
    parser.add_argument("--backend", help="the backend to advise on (default: the one that ran last)")
    parser.add_argument(
        "--epc-mb",
        dest="epc_mib",
        type=whole_number(1, 1 << 40),
        metavar="MIB",
        help="the EPC size to plan for",
    )
    parser.add_argument("--no-verify", action="store_true", help="do not check the receipts")


@without_garbage_collection()
def run(options: Namespace) -> None:
    history = History(Project.find(), verify=not options.no_verify)
    try:
        if not (history.steps or options.run or options.compare) and (options.html or not options.json):
            raise TeeError(
                "no step has been recorded here", "Run the workflow with `snakemake --executor tee`."
            )
        baseline, shown = _choose(history, options)
    finally:
        terminal.note_unreadable(history.unreadable)
    if options.html:
        _write_page(history, shown, baseline, options)
    if options.advice:
        _write_advice(history, shown, options)
    elif options.runs:
        _print(options, tables.RUNS, summary.by_run(history.runs))
    elif options.html and not (options.json or options.csv or options.rules):
        return
    elif baseline:
        runs = (("A", baseline), ("B", shown))
        notes = [f"{name} is {run.title}, under {backends_of(run.steps)}." for name, run in runs]
        _print(options, tables.CHANGES, summary.compare(baseline, shown), *notes, tables.CHANGES_KEY)
    elif options.rules:
        rules = summary.by_rule(shown.steps, options.epc_mib)
        _print(options, tables.RULES, rules, tables.RULES_KEY, *_cautions(shown))
    else:
        columns = [*tables.STEPS, tables.STEP_ID] if options.all or options.run else tables.STEPS
        _print(options, columns, shown.steps, tables.STEPS_KEY, *_cautions(shown))


def _choose(history: History, options: Namespace) -> tuple[Selection | None, Selection]:
    if options.compare is None:
        if options.run:
            return None, history.find(options.run)
        return None, history.everything() if options.all else history.latest()
    if len(options.compare) > 2 or options.rules or options.runs or options.advice:
        raise TeeError("--compare takes at most two runs, and has rows of its own", "Give `--compare A B`.")
    first, second = [*(options.compare or ["previous"]), "last"][:2]
    return history.find(first), history.find(second)


def _advise(history: History, shown: Selection, backend: str | None, options: Namespace) -> list[Advice]:
    steps = shown.steps if options.run else history.steps
    return advise(steps, backend, policy.load(history.project.root), options.epc_mib)


def _write_page(history: History, shown: Selection, baseline: Selection | None, options: Namespace) -> None:
    from snakemake_tee.report import webpage

    if options.html.is_dir() or (options.html.is_file() and not webpage.is_report(options.html)):
        raise TeeError(
            f"{options.html} exists, and is not a report", "Name another file, or remove it first."
        )
    if not shown.steps:
        raise TeeError(f"{shown.title} has no step", "Run the workflow there.")
    here = set(history.steps)
    last = next(
        (s for s in reversed(shown.steps) if s in here and s.record.confidential and s.succeeded), None
    )
    advice = _advise(history, shown, options.backend or last.backend, options) if last else []
    atomic.write_text(options.html, webpage.render(shown, baseline, advice, options.epc_mib))
    terminal.note(f"Wrote {options.html}.")


def _write_advice(history: History, shown: Selection, options: Namespace) -> None:
    advice = _advise(history, shown, options.backend, options)
    profile.write(options.advice, advice)
    source = "; ".join(dict.fromkeys(one.backends for one in advice))
    _print(options, tables.ADVICE, advice, f"Measured under {source}. {tables.ADVICE_KEY}")
    for warning in profile.warnings(history.project.root, advice):
        terminal.note(f"Warning: {warning}")
    terminal.note(f"Wrote a profile. Add `--profile {options.advice}` after your others.")


def _cautions(shown: Selection) -> list[str]:
    cautions = {
        "Where `hardware` says no, the machine's root could read the step's data.": any(
            step.protection == UNPROTECTED for step in shown.steps
        ),
        "The results do not verify. `snakemake-tee verify` says why.": shown.verification.problems,
    }
    return [caution for caution, applies in cautions.items() if applies]


def _print(options: Namespace, columns: Sequence[tables.Column], rows: Sequence[Any], *notes: str) -> None:
    if options.json or options.csv:
        write = export.write_json if options.json else export.write_csv
        write(
            [export.step_row(row) if isinstance(row, RecordedStep) else asdict(row) for row in rows],
            sys.stdout,
        )
        return
    columns, cells = tables.filled(columns, rows)
    numeric = [column.heading for column in columns if column.decimals is not None]
    terminal.table([column.heading for column in columns], cells, numeric)
    if notes:
        terminal.show("", *notes)
