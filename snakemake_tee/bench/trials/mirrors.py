"""Lets a plain job write where it expects to, while every file of the host stays read-only.

Each folder that the job may write is covered by a *mirror*: a scratch folder that leads to the entries of
the real one.
"""

import os
from collections.abc import Collection, Iterable
from pathlib import Path

# Where the job finds the real folders. Bubblewrap's /dev is writable, and no mirror covers it.
_HOST = Path("/dev/host")


def real(path: Path) -> Path:
    """Follows every link but the last, which may be an output that is about to be replaced."""
    return path.parent.resolve() / path.name


class Mirrors:
    def __init__(self, folders: Iterable[Path], scratch: Path) -> None:
        real_folders = sorted({folder.resolve() for folder in folders if folder.is_dir()})
        self._mirrors = {folder: scratch / str(number) for number, folder in enumerate(real_folders)}

    def place(self, path: Path) -> Path:
        """Where the host finds what the job wrote at `path`."""
        return self._mirrors[real(path).parent] / path.name

    def build(self, used: Iterable[Path], hidden: Collection[Path]) -> list[str | Path]:
        """Returns bubblewrap's arguments. What leads to a `used` path is mounted, and the rest is linked."""
        ends = (*self._mirrors, *(end for path in used for end in (real(path), path.resolve())))
        mounted = {step for end in ends for step in (end, *end.parents)}
        arguments: list[str | Path] = ["--ro-bind", "/", _HOST]
        for folder, mirror in self._mirrors.items():
            mirror.mkdir()
            arguments += ["--bind", mirror, folder]
            for entry in folder.iterdir() if os.access(folder, os.R_OK) else ():
                if entry in hidden:
                    continue
                if entry.is_symlink():
                    (mirror / entry.name).symlink_to(entry.readlink())
                elif entry in mounted:
                    arguments += ["--ro-bind", entry, entry]
                else:
                    (mirror / entry.name).symlink_to(_HOST / entry.relative_to("/"))
        return arguments
