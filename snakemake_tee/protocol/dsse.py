"""DSSE envelopes with one Ed25519 signature."""

from base64 import b64decode, b64encode
from typing import Any

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from snakemake_tee.core.errors import TeeError

Envelope = dict[str, Any]


def _signed_bytes(payload_type: str, payload: bytes) -> bytes:
    return f"DSSEv1 {len(payload_type)} {payload_type} {len(payload)} ".encode() + payload


def sign(payload_type: str, payload: bytes, key: Ed25519PrivateKey) -> Envelope:
    signature = key.sign(_signed_bytes(payload_type, payload))
    return {
        "payloadType": payload_type,
        "payload": b64encode(payload).decode(),
        "signatures": [
            {"keyid": key.public_key().public_bytes_raw().hex(), "sig": b64encode(signature).decode()}
        ],
    }


def verify(envelope: Envelope, payload_type: str, signer: bytes, what: str) -> bytes:
    """The payload, if `signer` signed it as this type."""
    try:
        payload = b64decode(envelope["payload"], validate=True)
        signature = b64decode(envelope["signatures"][0]["sig"], validate=True)
        Ed25519PublicKey.from_public_bytes(signer).verify(signature, _signed_bytes(payload_type, payload))
    except (InvalidSignature, ValueError, LookupError, TypeError):
        raise TeeError(f"{what} does not carry the expected signature", "It is damaged or forged.") from None
    return payload
