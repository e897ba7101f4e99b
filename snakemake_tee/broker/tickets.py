"""A ticket: one job's command and keys, encrypted to that job and signed by the owner."""

from collections.abc import Mapping

from cryptography.hazmat.primitives import hpke
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PublicKey

from snakemake_tee import native
from snakemake_tee.broker import dsse
from snakemake_tee.broker.messages import Evidence
from snakemake_tee.jobs.spec import JobSpec
from snakemake_tee.owner.keys import OwnerKey, new_batch_id
from snakemake_tee.owner.opening import Opened

TICKET_TYPE = "application/vnd.snakemake-tee.ticket.v1"
SUITE = hpke.Suite(hpke.KEM.X25519, hpke.KDF.HKDF_SHA256, hpke.AEAD.CHACHA20_POLY1305)


def issue(owner: OwnerKey, spec: JobSpec, inputs: Mapping[str, Opened], evidence: Evidence) -> dsse.Envelope:
    batch_id = new_batch_id()
    ticket = {
        "job": spec.job.label,
        "shell": spec.payload.shell,
        "command": spec.payload.command,
        "environment": spec.payload.environment,
        "folder": spec.job.folder,
        "scripts": spec.payload.scripts,
        "inputs": [
            {
                "path": name,
                "identity": file.identity,
                "key": file.key.hex(),
                "declared": spec.sealed_inputs[name],
            }
            for name, file in inputs.items()
        ],
        "outputs": [
            {"path": out.path, "required": out.required, "log": out.log, "release": out.path in spec.released}
            for out in spec.job.outputs
        ],
        "console": spec.console,
        "batch_id": batch_id.hex(),
        "batch_key": owner.batch_key(batch_id).hex(),
    }
    recipient = X25519PublicKey.from_public_bytes(bytes.fromhex(evidence.encryption_key))
    encrypted = SUITE.encrypt(native.encode(ticket), recipient, info=evidence.report_data)
    return dsse.sign(TICKET_TYPE, encrypted, owner.signing_key)
