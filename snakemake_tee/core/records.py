"""The record of one attempt at a job. A value that was not measured is null."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import datetime
from hashlib import sha256
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field

from snakemake_tee.core import stored
from snakemake_tee.core.errors import TeeError
from snakemake_tee.core.jobs import job_key
from snakemake_tee.core.project import Project

FILE_NAME = "record.json"


class _Part(BaseModel):
    model_config = ConfigDict(extra="forbid", defer_build=True)


class Threads(_Part):
    requested: int | None
    allocated: int
    available: int | None = None
    peak: int | None = None


class Seconds(_Part):
    queue: float | None = None
    prepare: float | None = None
    start: float | None = None
    keys: float | None = None
    run: float | None = None
    commit: float | None = None
    total: float | None = None
    cpu: float | None = None


class Record(_Part):
    id: str
    run: str
    started: datetime
    rule: str
    wildcards: dict[str, str]
    attempt: int
    confidential: bool
    backend: str | None = None
    hardware_protected: bool = False
    broker: str | None = None
    key_on_host: bool | None = None
    backend_details: dict[str, Any] = {}
    threads: Threads
    processes: int | None = None
    seconds: Seconds = Field(default_factory=Seconds)
    peak_memory_bytes: int | None = None
    peak_address_bytes: int | None = None
    bytes_in: int | None = None
    bytes_out: int | None = None
    status: Literal["succeeded", "failed", "cancelled"] = "failed"
    exit_status: int | None = None
    error: str | None = None
    logs: list[str]
    by_products: list[str] = []
    host: str
    slurm_job: str | None = None
    versions: dict[str, str]

    def save(self, project: Project) -> None:
        stored.write(project.steps / self.id / FILE_NAME, "record", self.model_dump(mode="json"))
        if self.by_products and not by_products(project, self.rule, self.wildcards) >= set(self.by_products):
            index = _index(project, self.rule, self.wildcards)
            index.mkdir(parents=True, exist_ok=True)
            (index / self.id).touch()

    @classmethod
    def read(cls, path: Path) -> Self:
        with stored.reading(path, "record") as fields:
            return cls.model_validate(fields)


def _index(project: Project, rule: str, wildcards: Mapping[str, str]) -> Path:
    """Its empty files are named after the steps in which this job left something new undeclared."""
    return project.by_products / sha256(ascii(job_key(rule, wildcards)).encode()).hexdigest()[:32]


def by_products(project: Project, rule: str, wildcards: Mapping[str, str]) -> frozenset[str]:
    """What earlier runs of a job left undeclared. Without a step's record, the job may only replace less."""
    found: set[str] = set()
    for step in _index(project, rule, wildcards).glob("*"):
        with suppress(TeeError, OSError):
            found.update(Record.read(project.steps / step.name / FILE_NAME).by_products)
    return frozenset(found)


def read_all(project: Project) -> Iterator[Record]:
    """Oldest first."""
    return map(Record.read, sorted(project.steps.glob(f"*/{FILE_NAME}")))
