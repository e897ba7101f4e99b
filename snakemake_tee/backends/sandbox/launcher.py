"""Starts the sandbox, and decides which of the host's software it shows."""

import os
import re
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from functools import cached_property
from itertools import islice
from pathlib import Path

from snakemake_tee.backends import namespaces
from snakemake_tee.backends.launcher import Launch, Launcher
from snakemake_tee.backends.model import GrantedJob
from snakemake_tee.backends.probes import Probe, free_memory
from snakemake_tee.backends.sandbox import accounts
from snakemake_tee.backends.scratch import extra_areas, home_of, named_in_home
from snakemake_tee.core import native
from snakemake_tee.core.errors import TeeError, raised_by
from snakemake_tee.core.jobs import DescribedJob
from snakemake_tee.core.names import within
from snakemake_tee.core.resources import key_folder, program
from snakemake_tee.core.sealed import is_sealed
from snakemake_tee.toolset.activation import activated, which
from snakemake_tee.toolset.commands import analyse
from snakemake_tee.toolset.for_job import python_modules

_NOT_FOUND = 127
# Each entry of a refilled folder takes a mount.
_MOST_SHOWN = 500
_NO_SOCKET = re.compile(r"Address family not supported|Protocol family unavailable|server socket failed")


class SandboxLauncher(Launcher):
    @cached_property
    def _in_memory(self) -> bool:
        return self.staging or namespaces.fuse_obstacle() is not None

    def check(self) -> None:
        namespaces.check()
        _ = self._in_memory

    def probes(self) -> list[Probe]:
        finding = "bubblewrap isolates jobs"
        if namespaces.level() != "namespaces":
            finding = (
                "bubblewrap and seccomp isolate jobs; with no network namespace, they cannot open sockets"
            )
        return [
            Probe.of("Namespaces", finding, raised_by(namespaces.check)),
            Probe.of("FUSE", "it mounts in a private namespace", raised_by(_check_fuse)),
        ]

    def caveat(self) -> str | None:
        return namespaces.shortfall()

    def explain(self, spec: DescribedJob, log: str, console: str, status: int) -> TeeError | None:
        if namespaces.level() != "namespaces" and _NO_SOCKET.search(console):
            return TeeError(
                "it tried to open a socket, which the sandbox forbids on a node without network namespaces",
                "If its processes talk to each other that way, use a Gramine profile or another node. "
                "Download in a rule that reads no sealed file.",
            )
        if "Device or resource busy" in console and any(output.piped for output in spec.job.outputs):
            return TeeError(
                "it may have tried to remove or replace its pipe() output",
                "Write straight to the pipe, as with `> {output}`.",
            )
        if status != _NOT_FOUND:
            return None
        payload = spec.payload
        environment = activated(payload.activation, payload.environment)
        folder = self.project.path(spec.job.folder)
        commands = analyse(payload.without_activation).commands
        missing = [name for name in commands if not which(name, environment, folder, payload.mounts)]
        cause = f"the command {', '.join(missing)} was not found" if missing else "a tool was not found"
        return TeeError(cause, "Install it, or activate the environment that puts it on the job's PATH.")

    def launch(self, granted: GrantedJob, folder: Path) -> Launch:
        return self.launch_unit([granted], folder)

    def launch_unit(self, members: Sequence[GrantedJob], folder: Path) -> Launch:
        specs = [member.described for member in members]
        isolate: list[str | Path] = [*namespaces.isolation()]
        if namespaces.level() != "namespaces":
            names = (name for spec in specs for name in (".", *spec.sealed_inputs, *spec.public_inputs))
            isolate += accounts.shown(folder.resolve(), map(self.project.path, names))
        first, *later = (self._request(spec, folder, isolate) for spec in specs)
        details = {"files": "memory" if self._in_memory else "fuse"}
        command: list[str | Path] = [program(native.HOST), "sandbox"]
        return Launch(command, [first | {"later": later}], details, isolation=namespaces.level())

    def _request(self, spec: DescribedJob, folder: Path, isolate: list[str | Path]) -> dict[str, object]:
        scratch, extra = self._writable(spec)
        home = Path(home_of(spec)).resolve()
        # Staging starts every folder empty. With FUSE, only the user's own folders must stay read-only.
        refilled = [folder for folder in extra if self._in_memory or folder == home]
        # The real shadow folder may be a link to another disk.
        absent = [self.project.path(spec.job.folder) / ".snakemake/shadow"] if spec.job.shadow else []
        absent += map(self.project.path, spec.job.by_products)
        software, loose_files = self._software(spec, [*scratch, *extra])
        request: dict[str, object] = {
            "owner": self.project.owner.hex(),
            "project": self.project.root,
            "job_folder": folder.resolve(),
            "isolate": isolate,
            "scratch": [*scratch, *(folder for folder, is_kept in extra.items() if not is_kept)],
            "kept": [folder for folder, is_kept in extra.items() if is_kept],
            "spared": [home / Path(path).name for path in named_in_home(spec)] if home in extra else [],
            "refilled": [{"folder": folder, "hidden_too": self._in_memory} for folder in refilled],
            "software": software,
            "hidden": _real_folders(key_folder()),
            "by_products": [path.parent.resolve() / path.name for path in absent],
            "public_inputs": [*spec.public_inputs, *loose_files],
            "staging_bytes": free_memory() if self._in_memory else None,
        }
        if mounts := spec.payload.mounts:
            container = {"root": mounts.root, "binds": list(map(asdict, mounts.binds))}
            request |= {"isolate": namespaces.without_files(), "container": container}
        return request

    def _writable(self, spec: DescribedJob) -> tuple[list[Path], dict[Path, bool]]:
        """The usual scratch folders, and further ones with whether each is kept."""
        outputs = [self.project.path(output.path) for output in spec.job.outputs]
        inputs = list(map(self.project.path, (*spec.sealed_inputs, *spec.handed)))
        usual: list[str | Path] = ["/tmp", "/var/tmp", spec.payload.environment.get("TMPDIR", "/tmp")]
        own = self.project.path(spec.job.folder) / ".snakemake"
        usual += [own] if spec.job.shadow and own.is_symlink() and not self._in_memory else []
        made = [str(path.resolve()) for path in outputs]
        scratch = [folder for folder in _real_folders(*usual) if not within(str(folder), made)]
        holding = {path.parent for path in (*outputs, *inputs, *map(Path.resolve, inputs))}
        covered = list(map(str, _real_folders(self.project.root, *scratch, *holding)))
        extra = {Path(path).resolve(): kept for path, kept in extra_areas(spec, (), os.path.isdir).items()}
        return scratch, {
            folder: kept
            for folder, kept in extra.items()
            if folder != folder.parent and not within(str(folder), covered) and not _is_crowded(folder)
        }

    def _software(self, spec: DescribedJob, scratch: list[Path]) -> tuple[list[Path], list[Path]]:
        """Installations, which are shown as they are, and the programs in folders that may also hold data."""
        payload = spec.payload
        path = [entry for entry in payload.environment.get("PATH", "").split(":") if os.path.isabs(entry)]
        prefixes = [Path(entry).parent for entry in path if os.path.isdir(Path(entry).parent / "conda-meta")]
        prefixes += [Path(payload.prefix)] if payload.prefix else []
        names = (spec.job.folder, *spec.sealed_inputs, *spec.handed, *(out.path for out in spec.job.outputs))
        data = {*scratch, *(self.project.path(name).resolve() for name in names)}
        holding_data = {folder for place in data for folder in (place, *place.parents)}
        # A workspace in memory would lack what a container binds from a temporary folder.
        bound = [bind.source for bind in payload.mounts.binds] if payload.mounts and self._in_memory else []
        outside = [entry for entry in (*path, *bound) if not self.project.contains(Path(entry))]
        folders = [
            f
            for f in _real_folders(sys.prefix, sys.base_prefix, *prefixes, *outside)
            if f not in holding_data
        ]
        folders = [folder for folder in folders if not set(folder.parents).intersection(folders)]
        if not self._in_memory:
            return folders, []
        loose = [f for f in _real_folders(*path, *payload.sources) if not any(map(f.is_relative_to, folders))]
        files = {*python_modules(payload), *map(Path, bound)}
        files.update(file for folder in loose for file in folder.iterdir())
        return folders, sorted(file for file in files if file.is_file() and not is_sealed(file))


def _is_crowded(folder: Path) -> bool:
    """Or unreadable."""
    with suppress(OSError), os.scandir(folder) as entries:
        return any(islice(entries, _MOST_SHOWN, None))
    return True


def _check_fuse() -> None:
    if obstacle := namespaces.fuse_obstacle():
        raise TeeError(
            obstacle, "The sandbox holds files in memory instead. `sudo chmod 666 /dev/fuse` allows FUSE."
        )


def _real_folders(*paths: str | Path) -> list[Path]:
    return sorted({Path(path).resolve() for path in paths if os.path.isdir(path)})
