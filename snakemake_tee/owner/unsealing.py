"""Turns sealed files back into plain ones, or into Crypt4GH files."""

import io
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from hashlib import sha256
from itertools import groupby
from pathlib import Path
from typing import IO, Any

from snakemake_tee.core import atomic, native
from snakemake_tee.core.errors import CHECK_ACCESS, TeeError
from snakemake_tee.core.sealed import is_sealed
from snakemake_tee.owner import transfers
from snakemake_tee.owner.opening import Keys, Opened, try_opening
from snakemake_tee.owner.sources import CRYPT4GH_SUFFIX
from snakemake_tee.owner.transfers import Transfer

Plan = list[tuple[Transfer, Opened | None]]


class _Hashing(io.FileIO):
    """For a buffered reader, which reads pieces only through `readinto`."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.hash = sha256()

    def readinto(self, buffer: Any) -> int:
        count = super().readinto(buffer) or 0
        self.hash.update(memoryview(buffer)[:count])
        return count


def write(source: Opened, sink: IO[bytes], recipients: Sequence[bytes]) -> None:
    """A sealed file's content: plain, or as Crypt4GH if there are `recipients`."""
    if recipients:
        with source.reading() as plaintext:
            _pour(plaintext, sink, recipients)
    else:
        sink.flush()
        native.finish(native.start("unseal", source.request, sink), source.path)


def _copy(source: Path, sink: IO[bytes], recipients: Sequence[bytes], digest: str | None) -> None:
    with io.BufferedReader(file := _Hashing(source)) as plaintext:
        _pour(plaintext, sink, recipients)
    if digest not in (None, file.hash.hexdigest()):
        raise TeeError(f"{source} has changed since it was verified", "Try again while nothing changes it.")


def _pour(plaintext: IO[bytes], sink: IO[bytes], recipients: Sequence[bytes]) -> None:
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
            transfer.source.path in named or opened.remedy == CHECK_ACCESS or is_sealed(transfer.source.path)
        ):
            raise opened
        planned.append((transfer, opened if isinstance(opened, Opened) else None))
    return planned


def unseal(
    planned: Plan,
    recipients: Sequence[bytes],
    progress: native.Progress,
    hashes: Mapping[Path, str] | None = None,
) -> Iterator[Transfer]:
    """Plain files must have their `hashes`, if those are given."""
    with transfers.leaving_nothing(transfer for transfer, _ in planned):
        for direct, run in groupby(planned, lambda file: bool(file[1]) and not recipients):
            files = list(run)
            yield from _decrypt(files, progress) if direct else _convert(files, recipients, hashes or {})


def _decrypt(files: Plan, progress: native.Progress) -> Iterator[Transfer]:
    requests = ([opened.request, one.destination(not one.target.status)] for one, opened in files if opened)
    with closing(native.work_through("unseal-files", requests, progress)) as outcomes:
        for (transfer, _), (kind, details) in zip(files, outcomes, strict=True):
            if kind != "unsealed":
                raise transfer.failure(kind, details)
            yield transfer


def _convert(files: Plan, recipients: Sequence[bytes], hashes: Mapping[Path, str]) -> Iterator[Transfer]:
    for transfer, opened in files:
        with atomic.replacing_unseen(Path(transfer.target.real)) as sink:
            if opened:
                write(opened, sink, recipients)
            else:
                _copy(source := Path(transfer.source.path), sink, recipients, hashes.get(source))
            if not transfer.target.status:
                sink.flush()
                transfers.copy_time(transfer.source.path, sink.fileno())
        yield transfer
