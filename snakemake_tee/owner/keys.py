"""The owner's secret, and every key that is derived from it."""

import secrets
from dataclasses import dataclass, field
from functools import lru_cache

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from snakemake_tee.core.sealed import BATCH_ID_BYTES


def _derive(secret: bytes, purpose: str, context: bytes, length: int) -> bytes:
    return HKDF(SHA256(), length, salt=None, info=f"snakemake-tee/1 {purpose}".encode() + context).derive(
        secret
    )


@lru_cache(maxsize=16)
def _batch_key(secret: bytes, batch_id: bytes) -> bytes:
    return _derive(secret, "batch key", batch_id, 32)


def new_batch_id() -> bytes:
    return secrets.token_bytes(BATCH_ID_BYTES)


@dataclass(frozen=True)
class OwnerKey:
    secret: bytes = field(default_factory=lambda: secrets.token_bytes(32), repr=False)

    @property
    def signing_key(self) -> Ed25519PrivateKey:
        return Ed25519PrivateKey.from_private_bytes(_derive(self.secret, "signing key", b"", 32))

    @property
    def public_key(self) -> bytes:
        return self.signing_key.public_key().public_bytes_raw()

    @property
    def digest_key(self) -> bytes:
        """For digests of plaintext that are stored where the host could test guesses against them."""
        return _derive(self.secret, "digest key", b"", 32)

    def batch_key(self, batch_id: bytes) -> bytes:
        return _batch_key(self.secret, batch_id)

    def new_binding(self, name: str, batch_id: bytes) -> dict[str, str]:
        """The name and fresh key under which the Rust code seals a file."""
        key_id = batch_id + secrets.token_bytes(16)
        return {"name": name, "key": self.file_key(key_id).hex(), "key_id": key_id.hex()}

    def file_key(self, key_id: bytes) -> bytes:
        return _derive(self.batch_key(key_id[:BATCH_ID_BYTES]), "file key", key_id[BATCH_ID_BYTES:], 16)
