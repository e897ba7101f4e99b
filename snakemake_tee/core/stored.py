"""The versioned JSON documents that users keep."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from snakemake_tee.core import atomic
from snakemake_tee.core.errors import TeeError

VERSION = 1


def document(kind: str, fields: Mapping[str, Any]) -> dict[str, Any]:
    return {"format": f"snakemake-tee {kind}", "version": VERSION, **fields}


def write(path: Path, kind: str, fields: Mapping[str, Any], mode: int = 0o666) -> None:
    atomic.write_text(path, json.dumps(document(kind, fields), indent=1) + "\n", mode)


@contextmanager
def reading(path: Path, kind: str, remedy: str = "Restore it from a copy.") -> Iterator[dict[str, Any]]:
    """A document's fields. A missing or ill-typed field met in the block is reported as damage."""
    try:
        fields = json.loads(path.read_bytes())
        if fields.pop("format") != f"snakemake-tee {kind}":
            raise ValueError("it is another kind of file")
        if (version := fields.pop("version")) != VERSION:
            raise TeeError(f"{path}: this {kind} has format version {version}", "Upgrade snakemake-tee.")
        yield fields
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise TeeError(f"{path}: this is not a readable {kind}", remedy) from error
