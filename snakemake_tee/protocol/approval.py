"""The plan that an owner signs: each job's command, tools, inputs and released outputs."""

from functools import cached_property
from hashlib import sha256
from pathlib import Path
from typing import Any, Literal, Self

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from pydantic import Field

from snakemake_tee.core import stored
from snakemake_tee.core.attestation_policy import AttestationPolicy
from snakemake_tee.core.errors import TeeError
from snakemake_tee.core.models import Frozen
from snakemake_tee.core.names import lies_in
from snakemake_tee.protocol import dsse
from snakemake_tee.protocol.bounds import Bounds
from snakemake_tee.protocol.digests import job_digest
from snakemake_tee.protocol.grants import Definition
from snakemake_tee.protocol.messages import InputFacts, PublicFile, Receipt

APPROVAL_TYPE = "application/vnd.snakemake-tee.approval.v1+json"


class ApprovedJob(Frozen):
    definition: Definition
    command: str
    """With the most threads that are allowed."""
    config: str | None
    """A digest of the workflow's config, for a script that may read it."""
    max_threads: int
    programs: dict[str, str]
    """The hash of each program that the command names."""
    tools: str
    """A digest of all its tools' files, and of its environment."""
    sealed: dict[str, InputFacts]
    public: dict[str, PublicFile]
    made_by: dict[str, str]
    """Outputs of other jobs that it reads, and those jobs' keys."""
    may_read: dict[str, str]
    """Undeclared files that it gets if the job with this key has made them."""
    upstream: list[str]
    """The digests of the jobs in `made_by`, so that a change anywhere above is a change here."""
    temporary: list[str]
    folders: list[str]
    variables: dict[str, str] = Field(default_factory=dict)
    """Digests of the values under `envvars:`. `tools` covers them too, but they are parameters."""
    keyless: bool = False
    """A public job that runs attested, since an approved one reads its results. All of those are plain."""
    public_work: bool = False
    """It is keyless, and nothing that it reads descends from sealed data."""
    unattested: list[str] = Field(default_factory=list)
    """What ordinary jobs leave before it. It sees these, and can open only those in `public`."""
    touched: list[str] | None = None
    """The outputs with `touch()`, which it need not make. Earlier releases' approvals do not say."""

    @cached_property
    def digest(self) -> str:
        return job_digest(self)

    def lacking(self, receipt: Receipt) -> str | None:
        """An output that a good receipt is without, since it had `touch()` then."""
        if self.touched is None or not receipt.succeeded:
            return None
        said, excused = receipt.predicate, {*self.touched, *receipt.predicate.streams_written}
        made = {*receipt.versions, *said.links, *said.folders}
        absent = (name for name in self.definition.outputs if name not in made and name not in excused)
        return next((name for name in absent if not any(lies_in(one, [name]) for one in made)), None)


class Approval(Frozen):
    version: Literal[1, 2, 3] = 3
    time: int
    arguments: list[str]
    backend: str
    project: str
    """Where the project lies on the cluster."""
    lock: str
    policy: str
    max_mem_mb: int
    attestation: AttestationPolicy
    """Without its paths, which mean nothing on an auditor's machine."""
    insecure_test_root: str | None
    """In hexadecimal."""
    jobs: dict[str, ApprovedJob]
    """By key, each after those that it depends on."""
    public_results: list[str]
    previous: str | None = None
    """The approval that this one replaced, unless the owner gave up all earlier tools' results."""
    kept: dict[str, dict[str, str]] = Field(default_factory=dict)
    """By job: its digests under earlier tools, whose results the owner keeps, each with its approval."""
    later: Bounds | None = None
    """If a confidential checkpoint will add jobs."""
    keeps_later: bool = False
    """Whether the owner also keeps those jobs' results of earlier tools."""
    units: list[list[str]] = Field(default_factory=list)
    """The keys of the jobs that may share a runner, in whole or in part. No job is in two."""
    streams: list[str] = Field(default_factory=list)
    """The pipes that are never stored, so that their two jobs must run in one unit."""

    @cached_property
    def digest(self) -> str:
        """Of the signed bytes, which later versions of this class must not change."""
        return sha256(self._signed).hexdigest()

    @cached_property
    def _signed(self) -> bytes:
        return self.model_dump_json().encode()

    @property
    def wildcard_values(self) -> set[str]:
        return {value for job in self.jobs.values() for value in job.definition.wildcards.values()}

    def same_plan(self, other: "Approval") -> bool:
        apart: Any = dict.fromkeys(("version", "time", "previous", "kept", "keeps_later"), True)
        apart["jobs"] = {"__all__": {"variables", "touched"}}
        if self.model_dump(exclude=apart) != other.model_dump(exclude=apart):
            return False
        marks = ((job.touched, other.jobs[key].touched) for key, job in self.jobs.items())
        return all(ours == theirs for ours, theirs in marks if None not in (ours, theirs))

    def covers(self, draft: "Approval") -> bool:
        """Whether a broker with this draft may serve it. One from before version 3 has no say on units."""
        as_here = {"units": self.units, "streams": self.streams} if self.version < 3 else {}
        return self.same_plan(draft.model_copy(update=as_here))

    def accepted_digests(self, key: str) -> list[str]:
        """Those under which a receipt of this job counts."""
        return [self.jobs[key].digest, *self.kept.get(key, ())]

    def accounts_for(self, reader: ApprovedJob, name: str, receipt: Receipt) -> bool:
        """Whether this good receipt of its maker tells what `reader` finds at one of its `made_by`."""
        said, maker = receipt.predicate, self.jobs[reader.made_by[name]].definition
        if name in said.streams_written:
            # Only a folder that holds a stream can be read without it.
            return name in self.streams and name not in reader.definition.inputs
        # A job succeeds without an output only under touch(). A folder can do without a log.
        if name in maker.outputs or (name in maker.logs and name not in reader.definition.inputs):
            return True
        return any(lies_in(made, [name]) for made in (*receipt.versions, *said.links, *said.folders))

    def sign(self, key: Ed25519PrivateKey) -> dsse.Envelope:
        return dsse.sign(APPROVAL_TYPE, self._signed, key)

    @classmethod
    def read(cls, folder: Path, expected: str, owner: bytes) -> Self:
        """The approval with this digest, if this owner signed it."""
        path = folder / f"{expected}.json"
        if not path.is_file():
            raise TeeError(
                f"the approval {expected} is not in {folder}",
                "These results were not made under it. Run the workflow with its broker.",
            )
        with stored.reading(path, "approval") as fields:
            signed = dsse.verify(fields["approval"], APPROVAL_TYPE, owner, "the approval")
            if sha256(signed).hexdigest() != expected:
                raise TeeError(f"{path} holds another approval than its name says", "It has been replaced.")
            approval = cls.model_validate_json(signed)
        vars(approval)["_signed"] = signed
        return approval


def save_approval(folder: Path, name: str, envelope: dict[str, Any]) -> None:
    stored.write(folder / f"{name}.json", "approval", {"approval": envelope})
