"""A ticket: one job's command and keys, encrypted to that job and signed by the owner."""

import time
from collections.abc import Mapping
from dataclasses import asdict
from hashlib import sha256
from typing import Any

from cryptography.hazmat.primitives import hpke
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PublicKey

from snakemake_tee.core import native
from snakemake_tee.core.jobs import DescribedJob
from snakemake_tee.owner.keys import OwnerKey, new_batch_id
from snakemake_tee.protocol import dsse
from snakemake_tee.protocol.grants import Definition, Grant
from snakemake_tee.protocol.messages import Evidence, InputFacts, Issued

TICKET_TYPE = "application/vnd.snakemake-tee.ticket.v1"
SUITE = hpke.Suite(hpke.KEM.X25519, hpke.KDF.HKDF_SHA256, hpke.AEAD.CHACHA20_POLY1305)


def issue(
    owner: OwnerKey, spec: DescribedJob, inputs: Mapping[str, InputFacts], evidence: Evidence, **granted: Any
) -> Issued:
    """The key ids in `inputs` must be authentic. `granted` are the grant's remaining fields."""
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
                "key": owner.file_key(bytes.fromhex(file.key_id)).hex(),
                "declared": spec.sealed_inputs[name],
            }
            for name, file in inputs.items()
        ],
        "outputs": [
            {
                "path": out.path,
                "required": out.required,
                "log": out.log,
                "release": out.path in spec.released,
                "ensure": out.ensure and asdict(out.ensure),
            }
            for out in spec.job.outputs
        ],
        "console": spec.console,
        "staging": spec.staging,
        "batch_id": batch_id.hex(),
        "batch_key": owner.batch_key(batch_id).hex(),
    }
    recipient = X25519PublicKey.from_public_bytes(bytes.fromhex(evidence.encryption_key))
    encrypted = SUITE.encrypt(native.encode(ticket), recipient, info=evidence.report_data)
    granted.setdefault("time", int(time.time()))
    grant = Grant(
        definition=Definition.of(spec),
        threads=spec.job.threads,
        mem_mb=spec.job.mem_mb,
        command_sha256=sha256(spec.payload.command.encode()).hexdigest(),
        inputs={name: file.identity for name, file in inputs.items()},
        batch_id=batch_id.hex(),
        report_data=evidence.report_data.hex(),
        **granted,
    )
    return Issued(ticket=dsse.sign(TICKET_TYPE, encrypted, owner.signing_key), grant=grant.sign(owner))
