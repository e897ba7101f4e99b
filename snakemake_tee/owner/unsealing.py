"""Turns sealed files back into plain ones, or into Crypt4GH files."""

import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO

from snakemake_tee.core import atomic, native
from snakemake_tee.core.errors import TeeError
from snakemake_tee.core.sealed import is_sealed
from snakemake_tee.owner import transfers
from snakemake_tee.owner.opening import Keys, Opened, open_all
from snakemake_tee.owner.sources import CRYPT4GH_SUFFIX
from snakemake_tee.owner.transfers import Transfer

Plan = list[tuple[Transfer, Opened | None]]


def write(
    source: Opened | Path,
    sink: IO[bytes],
    recipients: Sequence[bytes],
    progress: native.Progress | None = None,
) -> None:
    """A sealed or a released file's content: plain, or as Crypt4GH if there are `recipients`."""
    if isinstance(source, Opened) and not recipients:
        sink.flush()
        native.finish(native.start("unseal", source.request, sink, progress=True), source.path, progress)
        return
    with source.open("rb") if isinstance(source, Path) else source.reading() as plaintext:
        if recipients:
            from snakemake_tee.owner import crypt4gh

            crypt4gh.encrypt(recipients, plaintext, sink)
        else:
            shutil.copyfileobj(plaintext, sink)


def plan(
    keys: Keys, sources: Sequence[str], destination: str, encrypted: bool = False, named_plain: bool = False
) -> Plan:
    """Open every header first. A plain file found inside a folder has none, and would be copied.

    One that is named among `sources` is refused, unless `named_plain`.
    """
    suffix = CRYPT4GH_SUFFIX if encrypted else ""
    planned = transfers.pair(sources, destination, rename=lambda one: Path(f"{one.target}{suffix}"))
    for transfer in planned:
        if is_sealed(transfer.target):
            raise TeeError(f"{transfer.target}: a sealed file is in the way", "Name another destination.")
    named = set() if named_plain else set(map(Path, sources))
    sealed = [t.source for t in planned if t.source in named or is_sealed(t.source)]
    opened = dict(zip(sealed, open_all(keys, sealed), strict=True))
    return [(transfer, opened.get(transfer.source)) for transfer in planned]


def unseal(planned: Plan, recipients: Sequence[bytes], progress: native.Progress) -> Iterator[Transfer]:
    for folder in {transfer.target.resolve().parent for transfer, _ in planned}:
        atomic.remove_abandoned(folder)
    for transfer, opened in planned:
        with atomic.replacing_unseen(transfer.target.resolve()) as sink:
            write(opened or transfer.source, sink, recipients, progress)
            if not transfer.target.exists():
                sink.flush()
                transfers.copy_time(transfer.source, sink.fileno())
        yield transfer
