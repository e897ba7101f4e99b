"""The secret key on disk, outside every project."""

import os
import secrets
import sys
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from cryptography.exceptions import InvalidTag

from snakemake_tee.core import stored
from snakemake_tee.core.errors import TeeError
from snakemake_tee.core.project import PUBLIC_KEY, Project, secret_path
from snakemake_tee.core.resources import key_folder
from snakemake_tee.owner.keys import OwnerKey

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305

PASSPHRASE_FILE = "SNAKEMAKE_TEE_PASSPHRASE_FILE"
# The second of RFC 9106's recommended settings.
_ARGON2 = {"iterations": 3, "lanes": 4, "memory_cost": 64 * 1024}


def _has_terminal() -> bool:
    """Standard input may be a pipe with data to seal."""
    with suppress(OSError), open("/dev/tty", "rb"):
        return sys.stdin.isatty() or sys.stderr.isatty()
    return sys.stdin.isatty()


def ask_passphrase(prompt: str, variable: str = PASSPHRASE_FILE) -> str:
    import getpass

    if file := os.environ.get(variable):
        return Path(file).read_text().rstrip("\r\n")
    if not _has_terminal():
        raise TeeError(
            "a passphrase is needed for the secret key, and there is no terminal to ask on",
            f"Run this on a terminal, or name a file that holds the passphrase in {variable}.",
        )
    return getpass.getpass(prompt)


def _cipher(passphrase: str, salt: bytes, cost: dict[str, int]) -> "ChaCha20Poly1305":
    # Loaded late, since the start of Python is a large part of the time that `seal` takes.
    from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305
    from cryptography.hazmat.primitives.kdf.argon2 import Argon2id

    iterations, lanes, memory = cost["iterations"], cost["lanes"], cost["memory_cost"]
    argon2 = Argon2id(salt=salt, length=32, iterations=iterations, lanes=lanes, memory_cost=memory)
    return ChaCha20Poly1305(argon2.derive(passphrase.encode()))


def create(project: Project, passphrase: str | None) -> Path:
    """Make the project's key pair, and return where the secret went."""
    if project.contains(key_folder()):
        raise TeeError(
            f"the secret key would lie in {key_folder()}, inside the project, and be copied with it",
            "Make the project in a folder of its own, or set XDG_CONFIG_HOME to a folder outside it.",
        )
    key = OwnerKey()
    fields: dict[str, object] = {"secret": key.secret.hex()}
    if passphrase is not None:
        salt, nonce = secrets.token_bytes(16), secrets.token_bytes(12)
        encrypted = _cipher(passphrase, salt, _ARGON2).encrypt(nonce, key.secret, None)
        fields = {"argon2id": _ARGON2, "salt": salt.hex(), "nonce": nonce.hex(), "encrypted": encrypted.hex()}
    key_folder().mkdir(mode=0o700, parents=True, exist_ok=True)
    path = secret_path(key.public_key)
    stored.write(path, "secret key", fields, 0o600)
    # Nothing may be sealed for a key that a power cut could still take away.
    for written in (path, key_folder()):
        descriptor = os.open(written, os.O_RDONLY)
        os.fsync(descriptor)
        os.close(descriptor)
    stored.write(project.root / PUBLIC_KEY, "public key", {"ed25519": key.public_key.hex()})
    return path


def locate(project: Project) -> Path:
    path = secret_path(project.owner)
    if not path.exists():
        raise TeeError(
            f"the secret key for {project.root / PUBLIC_KEY} is not at {path}",
            "Restore it there from your backup, or set XDG_CONFIG_HOME as it was at `snakemake-tee init`.",
        )
    return path


def load(project: Project) -> OwnerKey:
    path = locate(project)
    if path.stat().st_mode & 0o077:
        raise TeeError(f"{path}: other users can read or change this secret key", f"Run `chmod 600 {path}`.")
    with stored.reading(path, "secret key") as fields:
        if "secret" in fields:
            key = OwnerKey(bytes.fromhex(fields["secret"]))
        else:
            salt, nonce, encrypted = (bytes.fromhex(fields[name]) for name in ("salt", "nonce", "encrypted"))
            cipher = _cipher(ask_passphrase("Passphrase of the secret key: "), salt, fields["argon2id"])
            try:
                key = OwnerKey(cipher.decrypt(nonce, encrypted, None))
            except InvalidTag:
                raise TeeError(f"the passphrase does not open {path}", "Try again.") from None
    if key.public_key != project.owner:
        raise TeeError(f"{path}: this secret key does not match {PUBLIC_KEY}", "Restore both from a backup.")
    return key
