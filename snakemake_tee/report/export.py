"""Rows as JSON and CSV."""

import csv
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import IO, Any

from snakemake_tee.core import stored
from snakemake_tee.core.text import printable
from snakemake_tee.report.steps import RecordedStep

Row = Mapping[str, Any]

# Some locales split at a semicolon, so a formula could begin after one too.
_FORMULA = re.compile(r"(^|;)(?=[\s\"]*[-+=@\uff0b\uff0d\uff1d\uff20])")
_NOT_TEXT = re.compile(
    r"(?i)[\W\d].*|true|false|(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*[-/ ]?\d+"
)


def step_row(step: RecordedStep) -> Row:
    """The record as it is stored, and what the report adds."""
    added = {"verification": step.verification, "protection": step.protection, "busy_cores": step.busy}
    return stored.document("record", step.record.model_dump(mode="json")) | added


def write_json(rows: Sequence[Row], file: IO[str]) -> None:
    file.write(json.dumps(rows, indent=1) + "\n")


def write_csv(rows: Sequence[Row], file: IO[str]) -> None:
    flat = [dict(_flattened(row)) for row in rows]
    names = dict.fromkeys(name for row in flat for name in row)
    writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(map(_text, names))
    writer.writerows([row.get(name) for name in names] for row in flat)


def _flattened(row: Row, prefix: str = "") -> Iterator[tuple[str, object]]:
    for name, value in row.items():
        if name == "wildcards":
            # With its name, a value such as 007 or SEPT2 cannot pass for a number or a date.
            yield name, _text(",".join(f"{key}={text}" for key, text in value.items()))
        elif isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{name}.")
        elif isinstance(value, list):
            yield prefix + name, _text("; ".join(map(str, value)))
        elif name == "rule" and _NOT_TEXT.fullmatch(value):
            yield name, _text(f"'{value}")
        elif value is not None or name not in ("a", "b"):
            yield prefix + name, _text(value) if isinstance(value, str) else value


def _text(text: str) -> str:
    """A leading apostrophe keeps a spreadsheet from running a cell."""
    return _FORMULA.sub(r"\1'", printable(text))
