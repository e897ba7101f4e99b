"""Starts the sandbox, and decides which of the host's software it shows."""

import os
import shutil
import sys
from collections.abc import Iterator
from functools import cached_property
from itertools import islice
from pathlib import Path

from snakemake_tee.backends import namespaces
from snakemake_tee.backends.launcher import Launch, Launcher
from snakemake_tee.backends.model import GrantedJob
from snakemake_tee.backends.probes import Probe, free_memory
from snakemake_tee.backends.scratch import extra_areas
from snakemake_tee.core import native
from snakemake_tee.core.errors import TeeError, raised_by
from snakemake_tee.core.jobs import DescribedJob
from snakemake_tee.core.names import within
from snakemake_tee.core.resources import key_folder, program
from snakemake_tee.core.sealed import is_sealed
from snakemake_tee.toolset.activation import activated
from snakemake_tee.toolset.commands import analyse
from snakemake_tee.toolset.for_job import python_modules

_NOT_FOUND = 127
# Each takes a mount.
_MOST_SHOWN = 500


class SandboxLauncher(Launcher):
    @cached_property
    def _in_memory(self) -> bool:
        return self.staging or namespaces.fuse_obstacle() is not None

    def check(self) -> None:
        namespaces.check()
        _ = self._in_memory

    def probes(self) -> list[Probe]:
        return [
            Probe.of("Namespaces", "bubblewrap isolates jobs", raised_by(namespaces.check)),
            Probe.of("FUSE", "it mounts in a private namespace", raised_by(_check_fuse)),
        ]

    def explain(self, spec: DescribedJob, log: str, console: str, status: int) -> TeeError | None:
        if status != _NOT_FOUND:
            return None
        payload = spec.payload
        path = activated(payload.activation, payload.environment).get("PATH")
        commands = analyse(payload.command.removeprefix(payload.activation)).commands
        missing = [name for name in commands if not shutil.which(name, path=path)]
        cause = f"the command {', '.join(missing)} was not found" if missing else "a tool was not found"
        return TeeError(cause, "Install it, or activate the environment that puts it on the job's PATH.")

    def launch(self, granted: GrantedJob, folder: Path) -> Launch:
        spec = granted.described
        scratch = _real_folders("/tmp", "/var/tmp", spec.payload.environment.get("TMPDIR", "/tmp"))
        names = (*spec.sealed_inputs, *(output.path for output in spec.job.outputs))
        data = _real_folders(self.project.root, *scratch, *(self.project.path(name).parent for name in names))
        extra = {
            real: is_kept
            for path, is_kept in extra_areas(spec, str(self.project.root), (), os.path.isdir).items()
            if not within(str(real := Path(path).resolve()), map(str, data)) and real != real.parent
        }
        shown = self._shown_again(extra, data)
        software, loose_files = self._software(spec, [*scratch, *extra])
        request = {
            "owner": self.project.owner.hex(),
            "project": self.project.root,
            "job_folder": folder.resolve(),
            "isolate": [*namespaces.isolation(), "--tmpfs", "/run"],
            "scratch": [*scratch, *(folder for folder, is_kept in extra.items() if not is_kept)],
            "kept": [folder for folder, is_kept in extra.items() if is_kept],
            "software": [*software, *(path for path in shown if path.is_dir() and not path.is_symlink())],
            "hidden": _real_folders(key_folder()),
            "by_products": [
                path.parent.resolve() / path.name for path in map(self.project.path, spec.job.by_products)
            ],
            "public_inputs": [
                *spec.public_inputs,
                *loose_files,
                *(path for path in shown if path.is_file() or path.is_symlink()),
            ],
            "staging_bytes": free_memory() if self._in_memory else None,
        }
        details = {"files": "memory" if self._in_memory else "fuse"}
        return Launch([program(native.HOST), "sandbox"], [request], details)

    def _shown_again(self, extra: dict[Path, bool], data: list[Path]) -> list[Path]:
        """Staging starts a folder empty, so what these hold is put back, read-only. It drops crowded ones."""
        shown = []
        for folder in list(extra) if self._in_memory else ():
            entries = list(
                islice(_entries_beside(folder, {*extra, *data, folder / ".cache"}), _MOST_SHOWN + 1)
            )
            if len(entries) > _MOST_SHOWN:
                del extra[folder]
            else:
                shown += entries
        return shown

    def _software(self, spec: DescribedJob, scratch: list[Path]) -> tuple[list[Path], list[Path]]:
        """Installations, which are shown as they are, and the programs in folders that may also hold data."""
        payload = spec.payload
        path = [entry for entry in payload.environment.get("PATH", "").split(":") if os.path.isabs(entry)]
        prefixes = [Path(entry).parent for entry in path if os.path.isdir(Path(entry).parent / "conda-meta")]
        prefixes += [Path(payload.prefix)] if payload.prefix else []
        names = (spec.job.folder, *spec.sealed_inputs, *(output.path for output in spec.job.outputs))
        data = {*scratch, *(self.project.path(name).resolve() for name in names)}
        holding_data = {folder for place in data for folder in (place, *place.parents)}
        outside = [entry for entry in path if not self.project.contains(Path(entry))]
        folders = [
            f
            for f in _real_folders(sys.prefix, sys.base_prefix, *prefixes, *outside)
            if f not in holding_data
        ]
        folders = [folder for folder in folders if not set(folder.parents).intersection(folders)]
        if not self._in_memory:
            return folders, []
        loose = [f for f in _real_folders(*path, *payload.sources) if not any(map(f.is_relative_to, folders))]
        files = {*python_modules(payload), *(file for folder in loose for file in folder.iterdir())}
        return folders, sorted(file for file in files if file.is_file() and not is_sealed(file))


def _entries_beside(folder: Path, places: set[Path]) -> Iterator[Path]:
    """The fewest paths that cover all that `folder` holds, but for `places`."""
    above = {up for place in places for up in place.parents}
    for entry in folder.iterdir() if os.access(folder, os.R_OK) else ():
        if entry in above:
            yield from _entries_beside(entry, places) if entry not in places else ()
        elif entry not in places and os.path.exists(entry):
            yield entry


def _check_fuse() -> None:
    if obstacle := namespaces.fuse_obstacle():
        raise TeeError(
            obstacle, "The sandbox holds files in memory instead. `sudo chmod 666 /dev/fuse` allows FUSE."
        )


def _real_folders(*paths: str | Path) -> list[Path]:
    return sorted({Path(path).resolve() for path in paths if os.path.isdir(path)})
