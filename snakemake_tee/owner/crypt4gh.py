"""Crypt4GH streams, by the `crypt4gh` library. Plaintext passes through pipes only."""

import io
import logging
import math
import secrets
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import redirect_stderr
from pathlib import Path
from typing import IO

from crypt4gh import header, keys, lib  # type: ignore[import-untyped]

from snakemake_tee.core.errors import TeeError
from snakemake_tee.owner import keystore

PASSPHRASE_FILE = "SNAKEMAKE_TEE_CRYPT4GH_PASSPHRASE_FILE"
_X25519, _KEY_BYTES, _MAX_KEY_FILE_BYTES = 0, 32, 1 << 16

# The library logs each packet that is meant for another reader as an error, and keys when debugging.
logging.getLogger("crypt4gh").setLevel(logging.CRITICAL)


def _read_key(path: Path, parse: Callable[[Path], bytes]) -> bytes | None:
    """On a bad key the library raises all kinds of errors, or prints and exits."""
    if path.stat().st_size > _MAX_KEY_FILE_BYTES:
        return None
    try:
        key = bytes(parse(path))
    except OSError:
        raise
    except (Exception, SystemExit):
        return None
    return key if len(key) == _KEY_BYTES else None


def read_public_key(path: Path) -> bytes:
    if key := _read_key(path, keys.get_public_key):
        return key
    raise TeeError(
        f"{path}: this is not a Crypt4GH or OpenSSH Ed25519 public key",
        "Ask the recipient for the public half of the pair that `crypt4gh-keygen` makes.",
    )


def read_secret_key(path: Path) -> bytes:
    wanted: list[bool] = []

    def attempt(passphrase: Callable[[], object]) -> bytes | None:
        with redirect_stderr(io.StringIO()):
            return _read_key(path, lambda file: keys.get_private_key(file, passphrase))

    # The library would swallow any error in asking, so the first attempt only learns whether to ask.
    if key := attempt(lambda: wanted.append(True)):
        return key
    if not wanted:
        raise TeeError(
            f"{path}: this is not a Crypt4GH or OpenSSH Ed25519 secret key",
            "Name the secret half of the pair that the files were encrypted for.",
        )
    passphrase = keystore.ask_passphrase(f"Passphrase of {path}: ", PASSPHRASE_FILE)
    if key := attempt(lambda: passphrase):
        return key
    raise TeeError(f"the passphrase does not open {path}", "Try again.")


def encrypt(recipients: Sequence[bytes], plaintext: IO[bytes], sink: IO[bytes]) -> None:
    sender = secrets.token_bytes(_KEY_BYTES)
    lib.encrypt([(_X25519, sender, recipient) for recipient in recipients], plaintext, sink)


def decrypt(secret: bytes, source: IO[bytes], write: Callable[[bytes], object], subject: object) -> None:
    """Not `lib.decrypt`, which returns normally after a failed read or write."""
    try:
        session_keys, edits = header.deconstruct(source, [(_X25519, secret, None)])
    except ValueError as error:
        raise TeeError(
            f"{subject}: it was not encrypted for this Crypt4GH key, or its header is damaged",
            "Check which public key the sender used.",
        ) from error
    output = _edited(edits or (), write)
    next(output)
    try:
        lib.body_decrypt(source, session_keys, output, 0)
    except (ValueError, AssertionError) as error:
        raise TeeError(f"{subject}: a Crypt4GH segment is damaged or cut short", "Fetch it again.") from error


def _edited(edits: Iterable[int], write: Callable[[bytes], object]) -> Generator[None, bytes, None]:
    """An edit list gives lengths to skip and to keep, in turn. The library's keeps the file in memory."""
    lengths: list[float] = [*edits] or [0]
    data = b""
    for turn, left in enumerate([*lengths, math.inf]):
        while left:
            data = data or (yield)
            count = int(min(left, len(data)))
            if turn % 2:
                write(data[:count])
            data, left = data[count:], left - count
