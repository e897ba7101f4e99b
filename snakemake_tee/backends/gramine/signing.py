"""Measures and signs finished manifests with Gramine's library, which belongs to another Python.

The manifest's bytes are used as they are: no trusted file is opened, and nothing is added. The processor
demands a signature, but trust rests on MRENCLAVE alone, so the key is made in memory and thrown away.
"""

import os
import subprocess
import tempfile
from pathlib import Path

from snakemake_tee.backends.gramine.installation import Installation
from snakemake_tee.backends.libos.files import throwaway_key
from snakemake_tee.core.errors import TeeError

_ENCLAVE_HASH = slice(960, 992)


def expected_mrenclave(manifest: bytes, gramine: Installation) -> bytes:
    """The measurement of an enclave started from `manifest` and this installation's `libpal.so`."""
    with tempfile.NamedTemporaryFile(suffix=".manifest.sgx") as file:
        file.write(manifest)
        file.flush()
        return _run_signer(gramine, "measure", Path(file.name), b"")


def sign(manifest: bytes, application: Path, gramine: Installation) -> bytes:
    """Write `application.manifest.sgx` and `application.sig`, and return the MRENCLAVE that was signed."""
    path = Path(f"{application}.manifest.sgx")
    path.write_bytes(manifest)
    sigstruct = _run_signer(gramine, "sign", path, throwaway_key())
    Path(f"{application}.sig").write_bytes(sigstruct)
    return sigstruct[_ENCLAVE_HASH]


def _run_signer(gramine: Installation, action: str, manifest: Path, key: bytes) -> bytes:
    tool = gramine.commands / "gramine-sgx-sign"
    if not gramine.sgx or not tool.is_file():
        raise TeeError("This Gramine cannot measure SGX enclaves.", "Install Gramine with SGX support.")
    with tool.open("rb") as file:
        python = os.fsdecode(file.readline()).removeprefix("#!").split()
    script = Path(__file__).with_name("_signer.py")
    result = subprocess.run(
        [*python, script, action, manifest, gramine.libpal], input=key, capture_output=True
    )
    if result.returncode == 0:
        return result.stdout
    reason = result.stderr.decode(errors="replace").strip().rpartition("\n")[2]
    if "not large enough" in reason:
        raise TeeError(
            "The enclave is too small for its thread slots.",
            "Raise `size_mb` or lower `thread_slots` under `enclave` in tee.yaml.",
        )
    raise TeeError(f"Gramine could not {action} the manifest: {reason}", f"Check that `{tool} --help` runs.")
