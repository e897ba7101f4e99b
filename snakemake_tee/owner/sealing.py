"""Seals files for a project, skipping those whose sealed copy is current."""

import os
import subprocess
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from snakemake_tee.core import atomic, native
from snakemake_tee.core.errors import TeeError
from snakemake_tee.core.project import Project
from snakemake_tee.core.sealed import check_name, is_sealed
from snakemake_tee.owner import inventory, transfers
from snakemake_tee.owner.keys import OwnerKey, new_batch_id
from snakemake_tee.owner.opening import Opened, try_opening
from snakemake_tee.owner.sources import STANDARD_INPUT, Reader, is_stream, plain_name
from snakemake_tee.owner.transfers import Transfer

if TYPE_CHECKING:
    from snakemake_tee.owner.checksums import Checksum, Checksums


class _Unchanged(Exception):
    """Drops a new sealed file whose content equals the old one's."""


class _Comparison:
    """Whether the pieces that it is given are a sealed file's content."""

    def __init__(self, opened: Opened | None, resources: ExitStack) -> None:
        self._size, self._plaintext, self.count = opened and opened.size, None, 0
        if opened:
            reader = resources.enter_context(native.start("unseal", opened.request, subprocess.PIPE))
            resources.callback(reader.kill)
            self._plaintext = reader.stdout

    def add(self, piece: bytes) -> bool:
        """False from the first difference on."""
        self.count += len(piece)
        if self._plaintext and self._plaintext.read(len(piece)) != piece:
            self._plaintext = None
        return self._plaintext is not None

    @property
    def equal(self) -> bool:
        return self._plaintext is not None and self.count == self._size


def _holds(sealed: Opened, plain: Path, progress: native.Progress) -> bool:
    if sealed.size != plain.stat().st_size:
        return False
    with ExitStack() as resources, plain.open("rb") as source:
        comparison = _Comparison(sealed, resources)
        while (piece := source.read(1 << 20)) and comparison.add(piece):
            progress(comparison.count)
    return comparison.equal


@dataclass
class Sealer:
    project: Project
    key: OwnerKey
    force: bool = False
    reader: Reader = field(default_factory=Reader)
    checksums: "Checksums | None" = None

    def __post_init__(self) -> None:
        self._known = inventory.read(self.project.owner)
        self._batch_id = new_batch_id()
        self._expected: dict[Transfer, Checksum] = {}
        self._new_folder: tuple[str, str] | None = None

    def plan(self, sources: Sequence[str], destination: str) -> list[Transfer]:
        """Check every file before any is written."""
        paths = [STANDARD_INPUT if source == "-" else Path(source) for source in sources]
        if not any(map(is_stream, paths)):
            planned = transfers.pair(sources, destination, partial(self._resumes, destination), plain_name)
            if paths[0].is_dir() and len(paths) == 1 and not os.path.lexists(destination):
                self._new_folder = self.project.name(destination), str(paths[0].resolve())
        elif len(paths) > 1 or destination.endswith("/") or os.path.isdir(destination):
            raise TeeError("a pipe has no file name", "Seal it by itself, and name the file to be made.")
        else:
            planned = [Transfer(paths[0], Path(destination))]
            transfers.check_nothing_is_lost(planned)
        for transfer in planned:
            check_name(self.project.name(transfer.target))
            self.reader.check(transfer.source)
            if transfer.target.exists() and not is_sealed(transfer.target) and not self.force:
                raise TeeError(
                    f"{transfer.target}: a plain file is in the way",
                    "Move it out of the project, or replace it with --force.",
                )
        if sums := self.checksums:
            listed = [t for t in planned if not (sums.file and t.source.samefile(sums.file))]
            for transfer in listed:
                source = transfer.source
                alias = transfer.target if is_stream(source) else plain_name(Transfer(source, source))
                self._expected[transfer] = sums.of(source, alias, alone=len(listed) == 1)
        return planned

    def seal(self, planned: Sequence[Transfer], progress: native.Progress) -> Iterator[tuple[Transfer, bool]]:
        """Yields each transfer when it is done, and whether it had to be written."""
        if self._new_folder:
            inventory.add_folder(self.project.owner, *self._new_folder)
        with inventory.updating(self.project) as changes:
            for transfer in planned:
                source, name = transfer.source, self.project.name(transfer.target)
                known, checksum = self._known.get(name), self._expected.get(transfer)
                reusable = transfer.target.exists() and not self.force
                before = _states(source)
                recorded = known.file_states if reusable and known and before and not checksum else None
                if recorded and recorded == before + inventory.file_states(transfer.target):
                    yield transfer, False
                    continue
                # A source that was only touched or copied must not rerun the pipeline.
                old = self._usable(transfer.target, name) if reusable else None
                direct = self.reader.check(source) and not checksum
                try:
                    written = (self._write if direct else self._convert)(transfer, old, before, progress)
                    facts = written["identity"], written["key_id"], written["size"]
                except _Unchanged:
                    assert old
                    written, facts = None, (old.identity, old.key_id.hex(), old.size)
                states = before + inventory.file_states(transfer.target)
                changes[name] = inventory.Entry(
                    *facts, str(source.resolve()), states, [str(self.project.root)]
                )
                yield transfer, written is not None

    def _resumes(self, destination: str, source: Path, into_it: Iterable[Transfer]) -> bool:
        begun = inventory.folders(self.project.owner).get(self.project.name(destination))
        return begun == str(source.resolve()) or any(map(self._sealed_before, into_it))

    def _sealed_before(self, transfer: Transfer) -> bool:
        name = self.project.name(transfer.target)
        if not (known := self._known.get(name)):
            return False
        if known.source:
            return known.source == str(transfer.source.resolve())
        old = self._usable(transfer.target, name)
        return bool(old and old.size and _holds(old, transfer.source, lambda _: None))

    def _usable(self, target: Path, name: str) -> Opened | None:
        [opened] = try_opening(self.key, [target])
        return opened if isinstance(opened, Opened) and opened.bound_to == name else None

    @contextmanager
    def _replacing(self, transfer: Transfer, before: list[int]) -> Iterator[list[object]]:
        """The rest of a request to seal: where, and under which name and key."""
        name, target = self.project.name(transfer.target), transfer.target.resolve()
        is_new = name not in self._known and not target.exists()
        with _leaving_no_folders(target), atomic.replacing(target):
            yield [atomic.partial_path(target), self.key.new_binding(name, self._batch_id)]
            if _states(transfer.source) != before:
                raise TeeError(
                    f"{transfer.source}: it changed while it was read", "Seal it once it is complete."
                )
            if is_new and before:
                transfers.copy_time(transfer.source, atomic.partial_path(target))

    def _write(
        self, transfer: Transfer, old: Opened | None, before: list[int], progress: native.Progress
    ) -> Any:
        """A plain file, which the Rust code reads by itself."""
        if old and _holds(old, transfer.source, progress):
            raise _Unchanged
        with transfer.source.open("rb") as source, self._replacing(transfer, before) as rest:
            request = [f"/dev/fd/{source.fileno()}", *rest]
            process = native.start("seal", request, subprocess.PIPE, (source.fileno(),), progress=True)
            return native.finish(process, transfer.target, progress)

    def _convert(
        self, transfer: Transfer, old: Opened | None, before: list[int], progress: native.Progress
    ) -> Any:
        """Any other source. A pipe can be read only once, so it is sealed and compared in one pass."""
        with ExitStack() as resources, self._replacing(transfer, before) as rest:
            comparison = _Comparison(old, resources)

            def fill(pipe: IO[bytes]) -> None:
                def write(piece: bytes) -> None:
                    pipe.write(piece)
                    comparison.add(piece)
                    progress(comparison.count)

                self.reader.pour(transfer.source, write, self._expected.get(transfer))

            written = native.feed("seal", rest, transfer.target, fill)
            if comparison.equal:
                raise _Unchanged
            return written


@contextmanager
def _leaving_no_folders(target: Path) -> Iterator[None]:
    """After a failure, a new empty DEST would make the next attempt nest its source there."""
    new = [folder for folder in target.parents if not folder.exists()]
    try:
        yield
    except BaseException:
        with suppress(OSError):
            for folder in new:
                folder.rmdir()
        raise


def _states(source: Path) -> list[int]:
    return [] if is_stream(source) else inventory.file_states(source)
