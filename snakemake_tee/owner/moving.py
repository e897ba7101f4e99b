"""Moves sealed files, binding each to its new path."""

import os
import shutil
import stat
from collections.abc import Iterator, Sequence
from dataclasses import replace
from hashlib import sha256
from pathlib import Path

from snakemake_tee.core import atomic, native
from snakemake_tee.core.errors import TeeError
from snakemake_tee.core.names import lies_in
from snakemake_tee.core.project import Project
from snakemake_tee.core.sealed import check_name, files_in, is_sealed, sha256_of
from snakemake_tee.owner import inventory, journal, transfers
from snakemake_tee.owner.keys import OwnerKey
from snakemake_tee.owner.opening import Opened, open_all
from snakemake_tee.protocol.moves import Move, Place
from snakemake_tee.protocol.trust import Entry


def move(project: Project, key: OwnerKey, sources: Sequence[str], destination: str) -> int:
    """Returns the number of files bound. A source moved onto itself is bound where it lies."""
    moves: dict[Path, Path] = {}
    bindings: list[tuple[Opened, Path]] = []
    others: list[tuple[Place, Place]] = []
    for argument in sources:
        source = Path(argument)
        in_place = project.name(source) == project.name(destination)
        target = source if in_place else Path(transfers.place(argument, destination, len(sources) > 1))
        if project.name(source) != project.name(target):
            _check_move(source, target, taken=target in moves.values())
            moves[source] = target
            others += (
                ((project.name(path), version), (project.name(target / path.relative_to(source)), version))
                for path, version in _all_but_sealed_files(source)
            )
        sealed = [file for file in files_in(source) if is_sealed(file) and not file.is_symlink()]
        own = [one for one in open_all(key, sealed) if not _is_only_linked(project, one)]
        if not own:
            raise TeeError(
                f"{source}: there is no sealed file here",
                "Check the path; plain files and links need only `mv`.",
            )
        for opened in own:
            bindings.append((opened, target / Path(opened.path).relative_to(source)))
            check_name(project.name(bindings[-1][1]))

    known = inventory.read(project.owner)
    requests = [[opened.request, _binding(opened, project.name(target))] for opened, target in bindings]
    headers = list(map(bytes.fromhex, native.ask_about_each("rebind", requests)))
    places = [
        ((opened.bound_to, opened.identity), (project.name(target), sha256(header).hexdigest()))
        for (opened, target), header in zip(bindings, headers, strict=True)
    ]
    # Signed first, so that no kill leaves a file that `verify` cannot explain.
    signed = Move(files=[*places, *others])
    signed.save(project, key.signing_key)
    for source, target in moves.items():
        _relocate(source, target)
    with inventory.updating(project) as changes:
        for (opened, target), header, (_, (name, identity)) in zip(bindings, headers, places, strict=True):
            _write_header(target, header)
            entry = known.get(opened.bound_to)
            if entry and entry.identity == opened.identity:
                if not project.path(opened.bound_to).exists():
                    changes.setdefault(opened.bound_to, None)
                changes[name] = replace(entry, identity=identity, copies=[str(project.root)])
    confidential = journal.confidential_places(project.owner)
    results = [now for (was, _), (now, version) in signed.files if version and lies_in(was, confidential)]
    if results:
        journal.add(project.owner, Entry(str(project.root), results, move=signed.digest))
    return len(bindings)


def _is_only_linked(project: Project, opened: Opened) -> bool:
    """Whether a linked folder leads to it, while it belongs under another name."""
    name = project.name(opened.path)
    is_linked = project.path(name).resolve() != project.path(name)
    return is_linked and name != opened.bound_to and project.same_place(name, opened.bound_to)


def _binding(opened: Opened, name: str) -> dict[str, str]:
    return {"name": name, "key": opened.key.hex(), "key_id": opened.key_id.hex()}


def _all_but_sealed_files(source: Path) -> Iterator[tuple[Path, str | None]]:
    """A plain file comes with its hash, so that the move vouches for no other that had its name."""
    for folder, folders, files in os.walk(source):
        yield Path(folder), None
        for path in (Path(folder, name) for name in (*folders, *files)):
            if path.is_symlink():
                yield path, None
            elif path.is_file() and not is_sealed(path):
                yield path, sha256_of(path)


def _check_move(source: Path, target: Path, taken: bool) -> None:
    if taken or os.path.lexists(target):
        raise TeeError(f"{target} already exists", "Remove it first, or name another destination.")
    if target.resolve().is_relative_to(source.resolve()):
        raise TeeError(f"{target} lies inside {source}", "Name a destination outside the source.")


def _relocate(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    if source.lstat().st_dev == target.parent.stat().st_dev:
        source.rename(target)
    else:
        with atomic.assembling(target) as partial:
            if source.is_dir():
                shutil.copytree(source, partial, symlinks=True)
            else:
                shutil.copy2(source, partial)
        os.sync()
        atomic.remove(source)


def _write_header(path: Path, header: bytes) -> None:
    """Keeps the mode and the time, so that Snakemake sees no change."""
    status = path.stat()
    if status.st_nlink > 1:
        # The other names of a hard link keep their own binding.
        with atomic.assembling(path) as partial:
            shutil.copy2(path, partial)
    path.chmod(status.st_mode | stat.S_IWUSR)
    try:
        with path.open("r+b") as file:
            file.write(header)
            file.flush()
            os.fsync(file.fileno())
    finally:
        path.chmod(status.st_mode)
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
