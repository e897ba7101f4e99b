"""What can be told of a sealed file without its key. Only the Rust code decrypts."""

import hashlib
import os
import stat
from collections.abc import Callable, Container, Iterator
from contextlib import suppress
from dataclasses import dataclass
from hashlib import sha256
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

from snakemake_tee.core.errors import TeeError, of_kind

MAGIC = b"GRAFS_PF"
NODE_SIZE = 4096
_INLINE_SIZE, _GROUP_BLOCKS = 3072, 96
_PADDING = slice(3943, 4064)
MAX_PATH_BYTES = 771
BATCH_ID_BYTES = 16
PARTIAL_SUFFIX = ".tee-partial"
OWN_FOLDERS = (".snakemake", ".git", ".tee")
"""Where Snakemake, Git and this plugin keep their own files."""
FOLDER_MARKER = ".snakemake_timestamp"
"""The empty file that Snakemake adds to a `directory()`."""


@dataclass(frozen=True)
class Stamp:
    """Unauthenticated until the key that `key_id` names has opened the header with this identity."""

    key_id: bytes
    identity: str

    @property
    def batch_id(self) -> str:
        return self.key_id[:BATCH_ID_BYTES].hex()


class OwnInput(NamedTuple):
    """One version of a file that the owner sealed."""

    name: str
    size: int
    current: bool = True


def is_header(node: bytes) -> bool:
    """Also one whose first bytes are damaged: ciphertext, zeros and a key id, each at its exact place."""
    if node.startswith(MAGIC):
        return True
    if len(node) < NODE_SIZE or any(node[_PADDING]):
        return False
    ciphertext, key_id = node[_PADDING.start - 256 : _PADDING.start], node[_PADDING.stop : NODE_SIZE]
    return len(set(ciphertext)) > 128 and len(set(key_id)) > 16 and any(ciphertext[-8:]) and any(key_id[:8])


def first_node(path: str | Path) -> bytes:
    with open(path, "rb", buffering=0) as file:
        return file.read(NODE_SIZE)


def is_sealed(path: str | Path) -> bool:
    try:
        return stat.S_ISREG(os.stat(path).st_mode) and is_header(first_node(path))
    except (OSError, ValueError):
        return False


def read_stamp(path: str | Path, subject: object) -> Stamp:
    node = first_node(path)
    return Stamp(key_id_in(node, subject), sha256(node).hexdigest())


def key_id_in(node: bytes, subject: object) -> bytes:
    if not is_header(node):
        raise of_kind("not_sealed", "it is not a sealed file", subject)
    if not node.startswith(MAGIC):
        raise of_kind("damaged", "it is a sealed file whose first bytes are damaged", subject)
    if len(node) < NODE_SIZE:
        raise of_kind("truncated", f"it is truncated: it has {len(node)} bytes, less than a header", subject)
    return node[-32:]


def sealed_length(size: int) -> int:
    """Of a sealed file that holds `size` bytes."""
    blocks = -(-max(size - _INLINE_SIZE, 0) // NODE_SIZE)
    return (1 + blocks + -(-blocks // _GROUP_BLOCKS)) * NODE_SIZE


def check_name(name: str) -> None:
    length = len(os.fsencode(name))
    if length > MAX_PATH_BYTES:
        raise TeeError(
            f"{name}: this path is too long: it has {length} bytes, and a sealed file holds {MAX_PATH_BYTES}",
            "Use shorter folder and file names.",
        )


def names_in(
    path: str | Path, name: str, skip: Container[str] = (), unreadable: Callable[[str], None] | None = None
) -> Iterator[str]:
    """The file at `path`, or those under it in order, following links but not in circles.

    Each is given as if `path` were called `name`. `skip` names entries of `path` itself.
    """

    def below(folder: str, prefix: str, skip: Container[str], within: frozenset[object]) -> Iterator[str]:
        try:
            status = os.stat(folder)
            if (place := (status.st_dev, status.st_ino)) in within:
                return
            entries = sorted(os.scandir(folder), key=attrgetter("name"))
        except PermissionError:
            if not unreadable:
                raise
            unreadable(prefix)
            return
        for entry in (entry for entry in entries if entry.name not in skip):
            # Unlike an entry's own tests, these allow for a link that leads in a circle.
            if os.path.isfile(entry) if entry.is_symlink() else entry.is_file():
                if not entry.name.endswith(PARTIAL_SUFFIX):
                    yield prefix + entry.name
            elif os.path.isdir(entry):
                yield from below(entry.path, f"{prefix}{entry.name}/", (), within | {place})

    if os.path.isdir(path):
        yield from below(os.fspath(path), os.path.join(name, ""), skip, frozenset())
    elif os.path.isfile(path) and not os.fspath(path).endswith(PARTIAL_SUFFIX):
        yield name


def files_in(path: Path) -> Iterator[Path]:
    return map(Path, names_in(path, str(path)))


def project_files(folder: Path) -> Iterator[Path]:
    return map(Path, names_in(folder, str(folder), OWN_FOLDERS))


def stamp_of(path: str | Path) -> Stamp | None:
    """None unless it is a sealed file."""
    with suppress(OSError, TeeError):
        return read_stamp(path, path) if os.path.isfile(path) else None
    return None


def identity_of(path: Path) -> str | None:
    return stamp.identity if (stamp := stamp_of(path)) else None


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
