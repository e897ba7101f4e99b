"""What `seal` reads besides plain files: pipes, Crypt4GH files, and files from Gramine's own tool."""

import io
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from snakemake_tee.core import sealed
from snakemake_tee.core.errors import TeeError
from snakemake_tee.owner.opening import open_all

if TYPE_CHECKING:
    from snakemake_tee.owner.checksums import Checksum

STANDARD_INPUT = "/dev/stdin"
CRYPT4GH_SUFFIX = ".c4gh"
_CRYPT4GH_START = b"crypt4gh\x01\0\0\0"
_PIECE = 1 << 20
Write = Callable[[bytes], object]


def is_stream(path: str) -> bool:
    return path == STANDARD_INPUT or Path(path).is_fifo()


def _has_crypt4gh_name(path: str) -> bool:
    return path[-len(CRYPT4GH_SUFFIX) :].lower() == CRYPT4GH_SUFFIX


def plain_name(source: str, target: str) -> str:
    if _has_crypt4gh_name(target) and sealed.first_node(source).startswith(_CRYPT4GH_START):
        return os.path.splitext(target)[0]
    return target


class _Rejoined(io.RawIOBase):
    """A stream whose start has already been read."""

    def __init__(self, start: bytes, rest: IO[bytes]) -> None:
        self._start, self._rest = io.BytesIO(start), rest

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        return self._start.readinto(buffer) or io.BytesIO(self._rest.read(len(buffer))).readinto(buffer)


def _copy(source: IO[bytes], write: Write) -> None:
    while piece := source.read(_PIECE):
        write(piece)


@dataclass(frozen=True)
class Reader:
    """Tells a source's kind by its first bytes, and has the keys that the user gave for it."""

    raw_key: bytes | None = field(default=None, repr=False)
    crypt4gh_key: bytes | None = field(default=None, repr=False)

    def is_plain(self, file: str) -> bool:
        """Raises if it is encrypted under a key that is missing."""
        return not self._is_encrypted(file, sealed.first_node(file))

    def pour(self, source: str, write: Write, checksum: "Checksum | None") -> None:
        """Passes all the plaintext to `write`. Unless this returns, none of it may be kept."""
        running = checksum.new_hash() if checksum else None

        def take(piece: bytes) -> None:
            if running:
                running.update(piece)
            write(piece)

        with open(sys.stdin.fileno() if source == STANDARD_INPUT else source, "rb") as file:
            start = file.read(sealed.NODE_SIZE)
            if not start and not checksum and is_stream(source):
                raise TeeError(f"{source}: nothing came through it", "Check the command that writes to it.")
            whole = io.BufferedReader(_Rejoined(start, file))
            if not (encrypted := self._is_encrypted(source, start)):
                _copy(whole, take)
            elif self.crypt4gh_key and start.startswith(_CRYPT4GH_START):
                from snakemake_tee.owner import crypt4gh

                crypt4gh.decrypt(self.crypt4gh_key, whole, take, source)
            else:
                assert self.raw_key
                with open_all(self.raw_key, [source])[0].reading() as plaintext:
                    _copy(plaintext, take)
        if checksum and running:
            checksum.check(running, Path(source), encrypted)

    def _is_encrypted(self, source: str, start: bytes) -> bool:
        """Sealed as it is, an encrypted file would give jobs ciphertext."""
        if start.startswith(_CRYPT4GH_START):
            if not self.crypt4gh_key:
                raise TeeError(
                    f"{source}: it is a Crypt4GH file", "Name your secret key with --crypt4gh-key."
                )
        elif not sealed.is_header(start):
            if _has_crypt4gh_name(source) or start.startswith(b"crypt4gh\x02\0\0\0"):
                raise TeeError(
                    f"{source}: it has no Crypt4GH header of version 1",
                    "If the header came apart, join them: `cat HEADER BODY | snakemake-tee seal - DEST`, "
                    "with --crypt4gh-key. If the file is plain, rename it.",
                )
            return False
        elif is_stream(source):
            raise TeeError(f"{source}: it is already sealed", "Name the file itself, in place of a pipe.")
        elif not self.raw_key:
            raise TeeError(
                f"{source}: it is already sealed",
                "Move it with `snakemake-tee mv`. If it is not this project's, give its key with --key-file.",
            )
        return True
