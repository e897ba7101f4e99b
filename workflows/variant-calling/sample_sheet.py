"""Reads the sample sheet, as a spreadsheet saves it or a person types it."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from snakemake.exceptions import WorkflowError

COLUMNS = ("sample", "fq1", "fq2")
SEPARATORS = ",\t;|"
MAX_BYTES = 10_000_000


class Sample(NamedTuple):
    fq1: str
    fq2: str


def read(path: str) -> dict[str, Sample]:
    """The samples by name. Rows above the header, empty rows and other columns are ignored."""
    samples: dict[str, Sample] = {}
    lines_of_files: dict[str, int] = {}
    for line, (name, *files) in _rows(path):
        where = f"{path}, line {line}"
        if not all((name, *files)):
            raise WorkflowError(f"{where}: a row needs a sample, fq1 and fq2. Fill it in or delete it.")
        # Bowtie2 splits file names at commas, and its wrapper passes them through a shell.
        if not re.fullmatch(r"\w[\w .+-]*", unicodedata.normalize("NFC", name)):
            raise WorkflowError(
                f"{where}: {name!r} cannot name files. Use letters, digits, spaces and _ . + -"
            )
        if name in samples:
            raise WorkflowError(f"{where}: sample {name} is listed twice. Give each sample one row.")
        for file in files:
            if file in lines_of_files:
                raise WorkflowError(
                    f"{where}: {file} is also used on line {lines_of_files[file]}. Correct one."
                )
            lines_of_files[file] = line
        samples[name] = Sample(*files)
    if not samples:
        raise WorkflowError(f"{path} lists no samples. Add a row for each below the header.")
    return samples


def _rows(path: str) -> Iterator[tuple[int, list[str]]]:
    if not Path(path).is_file() or Path(path).stat().st_size > MAX_BYTES:
        raise WorkflowError(f"{path} is missing or larger than 10 MB. Name the sample sheet in config.yaml.")
    try:
        text = Path(path).read_text(encoding="utf-8-sig")
        for separator in SEPARATORS:
            reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
            rows = ([cell.strip() for cell in row] for row in reader)
            for header in ([cell.lower() for cell in row] for row in rows):
                if set(COLUMNS) <= set(header):
                    if any(header.count(column) > 1 for column in COLUMNS):
                        raise WorkflowError(f"{path}: the header repeats a column. Keep one of each.")
                    for row in filter(any, rows):
                        cells = dict(zip(header, row, strict=False))
                        if not row[0].startswith("#"):
                            yield reader.line_num, [cells.get(column, "") for column in COLUMNS]
                    return
    except (UnicodeDecodeError, csv.Error):
        raise WorkflowError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8'.") from None
    raise WorkflowError(
        f"{path} has no header with the columns {', '.join(COLUMNS)}. Add one, and save as 'CSV UTF-8'."
    )
