"""Seals files for a project, skipping those whose sealed copy is current."""

import subprocess
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from snakemake_tee import atomic, native
from snakemake_tee.errors import TeeError
from snakemake_tee.owner import inventory, transfers
from snakemake_tee.owner.keys import OwnerKey, new_batch_id, new_key_id
from snakemake_tee.owner.opening import Opened, open_all, try_opening
from snakemake_tee.owner.transfers import Transfer
from snakemake_tee.project import Project
from snakemake_tee.sealed import check_name, is_sealed


@dataclass
class Sealer:
    project: Project
    key: OwnerKey
    force: bool = False

    def __post_init__(self) -> None:
        self._known = inventory.read(self.project.owner)
        self._batch_id = new_batch_id()

    def plan(self, sources: Sequence[str], destination: str) -> list[Transfer]:
        """Check every file before any is written."""
        planned = transfers.pair(sources, destination, self._sealed_before)
        for transfer in planned:
            check_name(self.project.name(transfer.target))
            if is_sealed(transfer.source):
                raise TeeError(f"{transfer.source}: it is already sealed", "Move it with `snakemake-tee mv`.")
            if transfer.target.exists() and not is_sealed(transfer.target) and not self.force:
                raise TeeError(
                    f"{transfer.target}: a plain file is in the way",
                    "Move it out of the project, or replace it with --force.",
                )
        return planned

    def seal(self, planned: Sequence[Transfer], progress: native.Progress) -> Iterator[tuple[Transfer, bool]]:
        """Yields each transfer when it is done, and whether it had to be written."""
        with inventory.updating(self.project.owner) as changes:
            for transfer in planned:
                source, name = transfer.source, self.project.name(transfer.target)
                known = self._known.get(name)
                reusable = transfer.target.exists() and not self.force
                if reusable and known and known.file_states == inventory.file_states(source, transfer.target):
                    yield transfer, False
                    continue
                before = inventory.file_states(source)
                current = self._equal_copy(transfer, name, progress) if reusable else None
                opened = current or self._write(transfer, name, before, progress)
                states = before + inventory.file_states(transfer.target)
                changes[name] = inventory.Entry(
                    opened.identity, opened.key_id.hex(), opened.size, str(source.resolve()), states
                )
                yield transfer, current is None

    def _sealed_before(self, transfer: Transfer) -> bool:
        known = self._known.get(self.project.name(transfer.target))
        return known is not None and known.source == str(transfer.source.resolve())

    def _equal_copy(self, transfer: Transfer, name: str, progress: native.Progress) -> Opened | None:
        """A source that was only touched or copied must not rerun the pipeline."""
        [opened] = try_opening(self.key, [transfer.target])
        if isinstance(opened, TeeError) or (opened.bound_to, opened.size) != (
            name,
            transfer.source.stat().st_size,
        ):
            return None
        reader = native.start("unseal", opened.request, subprocess.PIPE)
        assert reader.stdout
        with reader, transfer.source.open("rb") as source:
            try:
                while expected := source.read(1 << 20):
                    if reader.stdout.read(len(expected)) != expected:
                        return None
                    progress(source.tell())
            finally:
                reader.kill()
        return opened

    def _write(self, transfer: Transfer, name: str, before: list[int], progress: native.Progress) -> Opened:
        key_id = new_key_id(self._batch_id)
        binding = {"name": name, "key": self.key.file_key(key_id).hex(), "key_id": key_id.hex()}
        target = transfer.target.resolve()
        with transfer.source.open("rb") as source, atomic.replacing(target):
            request = [f"/dev/fd/{source.fileno()}", atomic.partial_path(target), binding]
            process = native.start("seal", request, subprocess.DEVNULL, (source.fileno(),))
            native.finish(process, transfer.target, progress)
            if inventory.file_states(transfer.source) != before:
                raise TeeError(
                    f"{transfer.source}: it changed while it was read", "Seal it once it is complete."
                )
        return open_all(self.key, [Path(target)])[0]
