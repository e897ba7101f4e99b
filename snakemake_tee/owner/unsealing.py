"""Turns sealed files back into plain ones."""

import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO

from snakemake_tee import atomic, native
from snakemake_tee.errors import TeeError
from snakemake_tee.owner import transfers
from snakemake_tee.owner.opening import Keys, Opened, open_all
from snakemake_tee.owner.transfers import Transfer
from snakemake_tee.sealed import is_sealed

Plan = list[tuple[Transfer, Opened | None]]


def stream(opened: Opened, sink: IO[bytes], progress: native.Progress | None = None) -> None:
    sink.flush()
    native.finish(native.start("unseal", opened.request, sink), opened.path, progress)


def plan(keys: Keys, sources: Sequence[str], destination: str) -> Plan:
    """Open every header first. A plain file found inside a folder has none, and would be copied."""
    planned = transfers.pair(sources, destination)
    for transfer in planned:
        if is_sealed(transfer.target):
            raise TeeError(f"{transfer.target}: a sealed file is in the way", "Name another destination.")
    named = set(map(Path, sources))
    sealed = [t.source for t in planned if t.source in named or is_sealed(t.source)]
    opened = dict(zip(sealed, open_all(keys, sealed), strict=True))
    return [(transfer, opened.get(transfer.source)) for transfer in planned]


def unseal(planned: Plan, progress: native.Progress) -> Iterator[Transfer]:
    for transfer, opened in planned:
        with atomic.replacing(transfer.target.resolve(), 0o600) as sink:
            if opened:
                stream(opened, sink, progress)
            else:
                with transfer.source.open("rb") as source:
                    shutil.copyfileobj(source, sink)
        yield transfer
