"""The requests that a cluster may send the broker, and the broker's replies."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, StringConstraints, TypeAdapter, ValidationError

from snakemake_tee.backends.gramine.blueprint import Blueprint
from snakemake_tee.core.errors import TeeError
from snakemake_tee.core.sizing import Sizing
from snakemake_tee.core.tools import ToolSet
from snakemake_tee.protocol.grants import Definition
from snakemake_tee.protocol.messages import Evidence, Hex32, InputFacts, Message

StepId = Annotated[str, StringConstraints(pattern=r"^[0-9]{8}T[0-9]{9}-[0-9a-f]{8}$")]


class Begin(Message):
    """Only the job's name, attempt, threads, memory and EDMM are used. The rest is only compared."""

    kind: Literal["begin"] = "begin"
    version: Literal[1] = 1
    step: StepId
    definition: Definition
    attempt: Annotated[int, Field(ge=1, le=1000)]
    threads: Annotated[int, Field(ge=0, le=1 << 20)]
    mem_mb: Annotated[int, Field(ge=0, le=1 << 40)] | None
    edmm: bool | None = None
    owner: Hex32
    backend: str
    project: str
    policy: Hex32


class Attest(Message):
    kind: Literal["attest"] = "attest"
    evidence: Evidence


class Report(Message):
    kind: Literal["report"] = "report"
    nonce: Hex32
    receipt: dict[str, Any]


class AskApproval(Message):
    kind: Literal["approval"] = "approval"


Request = Begin | Attest | Report | AskApproval
_REQUEST: TypeAdapter[Request] = TypeAdapter(Annotated[Request, Field(discriminator="kind")])


def parse_request(message: bytes) -> Request:
    try:
        return _REQUEST.validate_json(message)
    except ValidationError as error:
        problem = error.errors(include_input=False, include_context=False)[0]
        raise TeeError(
            f"the request is malformed ({problem['type']})", "Use the same snakemake-tee on both machines."
        ) from None


class OcclumTerms(BaseModel):
    """What a node needs to build the image that the owner expects, and to stage the job."""

    tools: ToolSet
    sizing: Sizing
    staging: dict[str, Any]


class Consent(BaseModel):
    """The reply to `Begin`: a nonce, and the files that the job must have."""

    nonce: str
    approval: str
    sealed: dict[str, InputFacts]
    required: list[str]
    public: dict[str, str]
    folders: list[str]
    tools: dict[str, str]
    blueprint: Blueprint | None
    occlum: OcclumTerms | None = None
