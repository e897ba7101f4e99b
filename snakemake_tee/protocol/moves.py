"""The owner's signed word that `mv` gave files new names, and sealed ones new identities too."""

from hashlib import sha256
from typing import Literal, Self

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from snakemake_tee.core import stored
from snakemake_tee.core.project import Project
from snakemake_tee.protocol import dsse
from snakemake_tee.protocol.messages import Hex32, Message

MOVE_TYPE = "application/vnd.snakemake-tee.move.v1+json"
Place = tuple[str, Hex32 | None]
"""A name, and the version under it: an identity, or a plain file's hash. A folder or a link has none."""


class Move(Message):
    version: Literal[1] = 1
    files: list[tuple[Place, Place]]
    """Each before and after."""

    @property
    def digest(self) -> str:
        return sha256(self.model_dump_json().encode()).hexdigest()

    def save(self, project: Project, key: Ed25519PrivateKey) -> None:
        envelope = dsse.sign(MOVE_TYPE, self.model_dump_json().encode(), key)
        stored.write(project.moves / f"{self.digest}.json", "move", {"move": envelope})

    @classmethod
    def verify(cls, envelope: dsse.Envelope, owner: bytes, what: str) -> Self:
        return cls.model_validate_json(dsse.verify(envelope, MOVE_TYPE, owner, what))
