"""A project folder, and the names by which its files are sealed."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from hashlib import sha256
from pathlib import Path
from typing import Self

from snakemake_tee.core import stored
from snakemake_tee.core.errors import TeeError
from snakemake_tee.core.resources import key_folder

PUBLIC_KEY = "keys/owner.pub"
RECEIPT_FILE = "receipt.json"


def console_name(step: str) -> str:
    """The sealed file that holds what a step printed."""
    return f".tee/steps/{step}/console"


def secret_path(public_key: bytes) -> Path:
    """Where the secret key lies, if this is the owner's machine. What else the owner trusts is beside it."""
    return key_folder() / f"{sha256(public_key).hexdigest()[:32]}.key"


@dataclass(frozen=True)
class Project:
    root: Path
    scratch: Path | None = None
    """Holds the jobs' folders in the project's place."""

    @classmethod
    def find(cls, *starts: Path) -> Self:
        """The nearest project at or above the working folder, or else above one of `starts`."""
        for start in (Path.cwd(), *(start.resolve() for start in starts)):
            for folder in (start, *start.parents):
                if (folder / PUBLIC_KEY).exists():
                    return cls(folder)
        raise TeeError(
            f"there is no {PUBLIC_KEY} in {Path.cwd()} or above it",
            "Change to the project's folder, or make this one a project with `snakemake-tee init`.",
        )

    @cached_property
    def owner(self) -> bytes:
        """The owner's public signing key."""
        with stored.reading(self.root / PUBLIC_KEY, "public key") as fields:
            return bytes.fromhex(fields["ed25519"])

    @property
    def steps(self) -> Path:
        return self.root / ".tee" / "steps"

    @property
    def by_products(self) -> Path:
        return self.root / ".tee" / "by-products"

    @property
    def approvals(self) -> Path:
        return self.root / ".tee" / "approvals"

    @property
    def moves(self) -> Path:
        return self.root / ".tee" / "moves"

    @property
    def collateral(self) -> Path:
        return self.root / ".tee" / "collateral"

    @property
    def work(self) -> Path:
        return self.scratch or self.root / ".tee" / "work"

    def name(self, path: str | Path) -> str:
        """A path relative to the project if it lies inside, and absolute otherwise."""
        path = os.fspath(path) if os.path.isabs(path) else os.path.join(os.getcwd(), path)
        if "/../" in f"{path}/":
            # After a linked folder, `..` does not undo the component before it.
            head, _, tail = f"{path}/".rpartition("/../")
            path = os.path.join(os.path.realpath(f"{head}/.."), tail)
        path = os.path.normpath(path)
        inside = f"{self.root}/"
        if f"{path}/" == inside:
            return "."
        if not path.startswith(inside):
            for folder in reversed((Path(path), *Path(path).parents)):
                if folder.resolve() == self.root:
                    return os.path.relpath(path, folder)
        return path.removeprefix(inside)

    def path(self, name: str) -> Path:
        return self.root / name

    def contains(self, path: Path) -> bool:
        return path.resolve().is_relative_to(self.root)

    def same_place(self, name: str, other: str) -> bool:
        """Whether both names lead to one place, as through a symbolic link."""
        return name == other or self.path(name).resolve() == self.path(other).resolve()

    def namer(self) -> Callable[[str], str]:
        """As `name`, for many files, while their folders stay as they are."""
        name_of = cache(self.name)

        def name(file: str) -> str:
            folder, slash, base = file.rpartition("/")
            return base if (above := name_of(folder + slash)) == "." else f"{above.rstrip('/')}/{base}"

        return name
