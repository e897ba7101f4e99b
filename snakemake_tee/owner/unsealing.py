"""Turns sealed files back into plain ones, or into Crypt4GH files."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import groupby
from pathlib import Path
from typing import IO

from snakemake_tee.core import atomic, native
from snakemake_tee.core.errors import TeeError
from snakemake_tee.core.sealed import is_sealed
from snakemake_tee.owner import transfers
from snakemake_tee.owner.opening import Keys, Opened, try_opening
from snakemake_tee.owner.sources import CRYPT4GH_SUFFIX
from snakemake_tee.owner.transfers import Transfer

Plan = list[tuple[Transfer, Opened | None]]


def write(source: Opened | Path, sink: IO[bytes], recipients: Sequence[bytes]) -> None:
    """A sealed or a released file's content: plain, or as Crypt4GH if there are `recipients`."""
    if isinstance(source, Opened) and not recipients:
        sink.flush()
        native.finish(native.start("unseal", source.request, sink), source.path)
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
    pairs = transfers.pair(sources, destination, rename=lambda _, target: target + suffix)
    for transfer in pairs:
        if transfer.target.status and is_sealed(transfer.target.path):
            raise TeeError(f"{transfer.target}: a sealed file is in the way", "Name another destination.")
    named = set() if named_plain else {str(Path(source)) for source in sources}
    planned: Plan = []
    for transfer, opened in zip(pairs, try_opening(keys, [one.source.path for one in pairs]), strict=True):
        if isinstance(opened, TeeError) and (
            transfer.source.path in named or is_sealed(transfer.source.path)
        ):
            raise opened
        planned.append((transfer, opened if isinstance(opened, Opened) else None))
    return planned


def unseal(planned: Plan, recipients: Sequence[bytes], progress: native.Progress) -> Iterator[Transfer]:
    with transfers.leaving_nothing(transfer for transfer, _ in planned):
        for direct, run in groupby(planned, lambda file: bool(file[1]) and not recipients):
            files = list(run)
            yield from _decrypt(files, progress) if direct else _convert(files, recipients)


def _decrypt(files: Plan, progress: native.Progress) -> Iterator[Transfer]:
    requests = ([opened.request, one.destination(not one.target.status)] for one, opened in files if opened)
    with closing(native.work_through("unseal-files", requests, progress)) as outcomes:
        for (transfer, _), (kind, details) in zip(files, outcomes, strict=True):
            if kind != "unsealed":
                raise transfer.failure(kind, details)
            yield transfer


def _convert(files: Plan, recipients: Sequence[bytes]) -> Iterator[Transfer]:
    for transfer, opened in files:
        with atomic.replacing_unseen(Path(transfer.target.real)) as sink:
            write(opened or Path(transfer.source.path), sink, recipients)
            if not transfer.target.status:
                sink.flush()
                transfers.copy_time(transfer.source.path, sink.fileno())
        yield transfer
