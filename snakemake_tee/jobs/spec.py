"""Jobs as plain data. Every path is a project name: relative to the project, or absolute."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from snakemake_tee.tools.toolset import ToolSet


@dataclass(frozen=True)
class Output:
    path: str
    required: bool = True
    log: bool = False


@dataclass(frozen=True, eq=False)
class Job:
    """A job as the workflow declares it."""

    rule: str
    wildcards: Mapping[str, str]
    inputs: tuple[str, ...]
    outputs: tuple[Output, ...]
    folder: str = "."
    command: str | None = None
    """The text of a `shell:` rule."""
    params: tuple[str, ...] = ()
    features: frozenset[str] = frozenset()
    """What the rule uses that a backend may have to refuse, such as `run:`."""
    pending: bool = True
    threads_requested: int | None = None
    threads: int = 1
    mem_mb: int | None = None
    attempt: int = 1

    @property
    def label(self) -> str:
        values = ", ".join(f"{name}={value}" for name, value in self.wildcards.items())
        return f"{self.rule} ({values})" if values else self.rule


@dataclass(frozen=True)
class Payload:
    """What Snakemake would have started on the host."""

    shell: str
    command: str
    environment: Mapping[str, str]
    scripts: Mapping[str, str] = field(default_factory=dict)
    """Generated script files, relative to the job's folder."""
    sources: tuple[str, ...] = ()
    """Absolute folders from which the scripts may import."""
    activation: str = ""
    """The start of `command` that activates a conda or module environment."""
    prefix: str | None = None
    """The conda environment's folder."""


@dataclass(frozen=True)
class JobSpec:
    """All that one attempt at a confidential job is given."""

    job: Job
    payload: Payload
    sealed_inputs: Mapping[str, bool]
    """Whether the workflow declares each, or it was only found beside an input or in the command."""
    public_inputs: tuple[str, ...]
    released: frozenset[str]
    console: str
    tools: "ToolSet | None" = None
    """For backends that measure them."""
