"""Signs a finished manifest, in the SIGSTRUCT that Intel's manual defines.

The processor demands a signature, but trust rests on MRENCLAVE alone, so the key is made in memory and thrown
away.
"""

import struct
import tomllib
from collections.abc import Mapping
from datetime import date
from pathlib import Path
from typing import Any, cast

from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import padding, rsa

from snakemake_tee.backends.gramine.installation import Installation
from snakemake_tee.backends.gramine.measurement import mrenclave
from snakemake_tee.backends.libos.files import throwaway_key

_HEADERS = (
    bytes.fromhex("06000000e10000000000010000000000"),
    bytes.fromhex("01010000600000006000000001000000"),
)
_DEBUG, _64_BIT = 2, 4
# Bits of XFRM, which says what registers an enclave may use. x87 and SSE are always on.
_X87_AND_SSE = 3
_FEATURES = {"avx": 0x4, "avx512": 0xE4, "amx": 0x60000, "mpx": 0x18, "pkru": 0x200}
_LEFT_TO_THE_NODE = _FEATURES["avx512"] | _FEATURES["amx"]
_ALL = (1 << 64) - 1


def expected_mrenclave(manifest: bytes, gramine: Installation) -> bytes:
    """The measurement of an enclave started from `manifest` and this installation's `libpal.so`."""
    return mrenclave(manifest, gramine.libpal.read_bytes())


def sign(manifest: bytes, application: Path, gramine: Installation) -> bytes:
    """Write `application.manifest.sgx` and `application.sig`, and return the MRENCLAVE that was signed."""
    measured = expected_mrenclave(manifest, gramine)
    signed = sigstruct(tomllib.loads(manifest.decode())["sgx"], measured, throwaway_key(), date.today())
    Path(f"{application}.manifest.sgx").write_bytes(manifest)
    Path(f"{application}.sig").write_bytes(signed)
    return measured


def sigstruct(sgx: Mapping[str, Any], measured: bytes, pem: bytes, day: date) -> bytes:
    """`sgx` is that table of the manifest."""
    head = struct.pack("<16s4xI16s88x", _HEADERS[0], int(f"{day:%Y%m%d}", 16), _HEADERS[1])
    flags, (features, fixed) = _64_BIT | _DEBUG * sgx["debug"], _features(sgx["cpu_features"])
    body = struct.pack("<II20xQQQQ", sgx["use_exinfo"], 0xFFFFFFFF, flags, features, _ALL, fixed)
    body += struct.pack("<32s32xHH", measured, sgx["isvprodid"], sgx["isvsvn"])

    # Imported here, since it brings SSH's formats along and only a run on SGX signs.
    from cryptography.hazmat.primitives import serialization

    # Checking a key takes many times as long as signing with it.
    loaded = serialization.load_pem_private_key(pem, None, unsafe_skip_rsa_key_validation=True)
    key = cast(rsa.RSAPrivateKey, loaded)
    signature = int.from_bytes(key.sign(head + body, padding.PKCS1v15(), hashes.SHA256()))
    public = key.public_key().public_numbers()
    # With these two quotients, the processor can cube the signature without dividing.
    first, rest = divmod(signature**2, public.n)
    second = rest * signature // public.n

    def wide(number: int) -> bytes:
        return number.to_bytes(384, "little")

    key_and_signature = wide(public.n) + struct.pack("<I", public.e) + wide(signature)
    return head + key_and_signature + body + bytes(12) + wide(first) + wide(second)


def _features(wishes: Mapping[str, str]) -> tuple[int, int]:
    """The bits of XFRM, and those of them that the node may not choose."""
    features, fixed = _X87_AND_SSE, _ALL ^ _LEFT_TO_THE_NODE
    for name, bits in _FEATURES.items():
        if wishes[name] != "unspecified":
            fixed |= bits
            features = features | bits if wishes[name] == "required" else features & ~bits
    return features, fixed
