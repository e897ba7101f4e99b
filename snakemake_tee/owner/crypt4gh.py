"""Crypt4GH streams, by the `crypt4gh` library. Plaintext passes through pipes only."""

import io
import logging
import math
import re
import secrets
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import redirect_stderr, suppress
from pathlib import Path
from typing import IO

from crypt4gh import header, keys, lib, sodium  # type: ignore[import-untyped]
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305

from snakemake_tee.core.errors import TeeError
from snakemake_tee.owner import keystore

PASSPHRASE_FILE = "SNAKEMAKE_TEE_CRYPT4GH_PASSPHRASE_FILE"
_X25519, _KEY_BYTES, _NONCE_BYTES, _MAX_KEY_FILE_BYTES = 0, 32, 12, 1 << 16
_KINDS = "Crypt4GH, X25519 or Ed25519"
_NAME_THE_SECRET = "Name the secret half of the pair that the files were encrypted for."
_UNSUPPORTED_CIPHER = re.compile(rb"chacha20-poly1305|aes128-gcm")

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


def _public_from_openssl(path: Path) -> bytes:
    key = serialization.load_pem_public_key(path.read_bytes())
    if isinstance(key, Ed25519PublicKey):
        return bytes(sodium.sign_ed25519_pk_to_curve25519(key.public_bytes_raw()))
    return key.public_bytes_raw() if isinstance(key, X25519PublicKey) else b""


def read_public_key(path: Path) -> bytes:
    if key := _read_key(path, keys.get_public_key) or _read_key(path, _public_from_openssl):
        return key
    raise TeeError(
        f"{path}: this is not a {_KINDS} public key",
        "Ask the recipient for the public half of the pair that `crypt4gh-keygen` makes.",
    )


def _secret_from_openssl_or_ssh(path: Path, passphrase: Callable[[], str]) -> bytes:
    text = path.read_bytes()
    load = serialization.load_ssh_private_key if b"OPENSSH" in text else serialization.load_pem_private_key
    try:
        key = load(text, None)
    except TypeError:
        key = load(text, passphrase().encode())
    if isinstance(key, Ed25519PrivateKey):
        pair = key.private_bytes_raw() + key.public_key().public_bytes_raw()
        return bytes(sodium.sign_ed25519_sk_to_curve25519(pair))
    return key.private_bytes_raw() if isinstance(key, X25519PrivateKey) else b""


def _check_ssh_lock(path: Path) -> None:
    """Anything else would be reported as a wrong passphrase."""
    head = _read_key(path, lambda file: keys.load_from_pem(file)[:_KEY_BYTES]) or b""
    if head.startswith(keys.ssh.MAGIC_WORD):
        body = keys.load_from_pem(path)
        if b"ssh-ed25519" not in body:
            raise TeeError(f"{path}: this OpenSSH key is not of type Ed25519", _NAME_THE_SECRET)
        if cipher := _UNSUPPORTED_CIPHER.search(body[:64]):
            raise TeeError(
                f"{path}: this key is locked with {cipher[0].decode()}, which snakemake-tee cannot open",
                "Copy the key, and run `ssh-keygen -p -Z aes256-ctr -f COPY`.",
            )


def read_secret_key(path: Path) -> bytes:
    wanted: list[bool] = []

    def note_the_wish() -> str:
        wanted.append(True)
        return ""

    def attempt(passphrase: Callable[[], str]) -> bytes | None:
        with redirect_stderr(io.StringIO()):
            return _read_key(path, lambda file: keys.get_private_key(file, passphrase)) or _read_key(
                path, lambda file: _secret_from_openssl_or_ssh(file, passphrase)
            )

    _check_ssh_lock(path)
    # The library would swallow any error in asking, so the first attempt only learns whether to ask.
    if key := attempt(note_the_wish):
        return key
    if not wanted:
        raise TeeError(f"{path}: this is not a {_KINDS} secret key", _NAME_THE_SECRET)
    passphrase = keystore.ask_passphrase(f"Passphrase of {path}: ", PASSPHRASE_FILE)
    if key := attempt(lambda: passphrase):
        return key
    raise TeeError(f"the passphrase does not open {path}, or it is not a {_KINDS} key", "Try again.")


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
    segment = bytearray(lib.SEGMENT_SIZE)
    while encrypted := source.read(lib.CIPHER_SEGMENT_SIZE):
        try:
            length = _open_segment(encrypted, session_keys, segment)
        except ValueError as error:
            raise TeeError(
                f"{subject}: a Crypt4GH segment is damaged or cut short", "Fetch it again."
            ) from error
        output.send(bytes(segment[:length]))


def _open_segment(encrypted: bytes, session_keys: Sequence[bytes], into: bytearray) -> int:
    if len(encrypted) > lib.CIPHER_DIFF:
        return int(lib.decrypt_block(into, encrypted, session_keys))
    # The Go implementation writes an empty file as one empty segment, which the library refuses.
    for key in session_keys:
        with suppress(InvalidTag):
            return len(
                ChaCha20Poly1305(key).decrypt(encrypted[:_NONCE_BYTES], encrypted[_NONCE_BYTES:], None)
            )
    raise ValueError("no key opens it")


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
