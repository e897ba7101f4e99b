"""What can be told of a sealed file without its key. Only the Rust code decrypts."""

import hashlib
import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path

from snakemake_tee.core.errors import TeeError, of_kind

MAGIC = b"GRAFS_PF"
NODE_SIZE = 4096
_PADDING = slice(3943, 4064)
MAX_PATH_BYTES = 771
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


def is_header(node: bytes) -> bool:
    """Also one whose first bytes are damaged: ciphertext, zeros and a key id, each at its exact place."""
    if node.startswith(MAGIC):
        return True
    if len(node) < NODE_SIZE or any(node[_PADDING]):
        return False
    ciphertext, key_id = node[_PADDING.start - 256 : _PADDING.start], node[_PADDING.stop : NODE_SIZE]
    return len(set(ciphertext)) > 128 and len(set(key_id)) > 16 and any(ciphertext[-8:]) and any(key_id[:8])


def is_sealed(path: str | Path) -> bool:
    try:
        if not stat.S_ISREG(os.stat(path).st_mode):
            return False
        with open(path, "rb", buffering=0) as file:
            return is_header(file.read(NODE_SIZE))
    except (OSError, ValueError):
        return False


def read_stamp(path: Path, subject: object) -> Stamp:
    with path.open("rb") as file:
        node = file.read(NODE_SIZE)
    if not is_header(node):
        raise of_kind("not_sealed", "it is not a sealed file", subject)
    if not node.startswith(MAGIC):
        raise of_kind("damaged", "it is a sealed file whose first bytes are damaged", subject)
    if len(node) < NODE_SIZE:
        raise of_kind("truncated", f"it is truncated: it has {len(node)} bytes, less than a header", subject)
    return Stamp(node[-32:], sha256(node).hexdigest())


def check_name(name: str) -> None:
    length = len(os.fsencode(name))
    if length > MAX_PATH_BYTES:
        raise TeeError(
            f"{name}: this path is too long: it has {length} bytes, and a sealed file holds {MAX_PATH_BYTES}",
            "Use shorter folder and file names.",
        )


def files_in(path: Path, _within: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """`path` if it is a file, or the files under it in order, following links but not in circles."""
    if not path.is_dir():
        if path.is_file() and not path.name.endswith(PARTIAL_SUFFIX):
            yield path
    elif (real := path.resolve()) not in _within:
        for child in sorted(path.iterdir()):
            yield from files_in(child, _within | {real})


def project_files(folder: Path) -> Iterator[Path]:
    """As `files_in`, without `OWN_FOLDERS`."""
    for child in sorted(folder.iterdir()):
        if child.name not in OWN_FOLDERS:
            yield from files_in(child, frozenset({folder.resolve()}))


def identity_of(path: Path) -> str | None:
    """None unless it is a sealed file."""
    with suppress(OSError, TeeError):
        return read_stamp(path, path).identity
    return None


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
