"""Jobs as plain data. Every path is a project name: relative to the project, or absolute."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from snakemake_tee.core.containers import Container, Mounts
from snakemake_tee.core.project import console_name

UNDECIDED = "<TBD>"
"""What Snakemake puts for a value that depends on a file that is not there yet."""
NO_BYTECODE = {"PYTHONDONTWRITEBYTECODE": "1"}
"""Every confidential job gets this, since Python's caches would be kept as sealed outputs."""


@dataclass(frozen=True)
class Ensure:
    non_empty: bool
    checksum: tuple[str, str] | None
    """The algorithm, and the value."""


@dataclass(frozen=True)
class Output:
    path: str
    required: bool = True
    log: bool = False
    temporary: bool = False
    ensure: Ensure | None = None
    piped: bool = False
    directory: bool = False


@dataclass(frozen=True)
class Shadow:
    """`shadow:`. It holds only the rule's relative paths, which start at the job's folder."""

    depth: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    """With the logs."""


class NamedJob:
    """Whatever has a `rule` and `wildcards`."""

    @property
    def key(self: Any) -> str:
        return json.dumps([self.rule, dict(self.wildcards)], sort_keys=True, ensure_ascii=False)

    @property
    def label(self: Any) -> str:
        values = ", ".join(f"{name}={value}" for name, value in self.wildcards.items())
        return f"{self.rule} ({values})" if values else str(self.rule)


@dataclass(frozen=True, eq=False)
class Job(NamedJob):
    """A job as the workflow declares it."""

    rule: str
    wildcards: Mapping[str, str]
    inputs: tuple[str, ...]
    outputs: tuple[Output, ...]
    folder: str = "."
    command: str | None = None
    """The text of a `shell:` rule."""
    params: tuple[str, ...] = ()
    """The texts among its params."""
    params_text: str = "[]"
    """All its params, the same on every machine."""
    environment: str = ""
    """Names its conda environment, modules and container, if they are in use."""
    container: Container | None = None
    features: frozenset[str] = frozenset()
    """What the rule uses that a backend may have to refuse, such as `run:`."""
    shadow: Shadow | None = None
    pending: bool = True
    threads_requested: int | None = None
    threads: int = 1
    mem_mb: int | None = None
    edmm: bool | None = None
    """The resource `tee_edmm`."""
    attempt: int = 1
    by_products: frozenset[str] = frozenset()
    """What earlier runs of it left undeclared. It may replace these, and is not given them."""
    stored: Mapping[str, str] = field(default_factory=dict)
    """For the local copy of each file of a storage plugin, its name in the Snakefile."""
    benchmark: str | None = None
    scratch: tuple[str, ...] = ()
    """The paths outside the project that its params give it for temporary files."""
    references: tuple[str, ...] = ()
    """The files that its lists of files and the headers of its CRAMs lead to."""
    keyless: bool = False
    """A public job that runs attested. It gets no sealed file's key, and all that it leaves is plain."""
    processes: int | None = None
    """The resource `tee_processes`."""
    piped: tuple[str, ...] = ()
    """The inputs that another job writes through `pipe()`. As it runs, only those that are streams."""

    def policy_name(self, name: str) -> str:
        return self.stored.get(name, name)

    @property
    def logs(self) -> list[str]:
        return [output.path for output in self.outputs if output.log]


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
    source: str = ""
    """The rule's unformatted command, or its script without the preamble."""
    config: str | None = None
    """As text: the config for a script that mentions it, or the Snakefile's values that `run:` uses."""
    activation: str = ""
    """The start of `command` that activates a conda or module environment."""
    prefix: str | None = None
    """The conda environment's folder."""
    mounts: Mounts | None = None
    """Its container's files. The other fields then describe the command within it."""

    @property
    def without_activation(self) -> str:
        return self.command.removeprefix(self.activation)


@dataclass(frozen=True)
class Handover:
    """Where a job gets an input that does not exist yet when its unit starts."""

    maker: int | None
    """The place of an earlier job in the unit. None for a stream from a public job on the host."""
    stream: bool = False
    declared: bool = True


@dataclass(frozen=True)
class DescribedJob:
    """One attempt at a confidential job, with its command and its files. A backend prepares it next."""

    job: Job
    payload: Payload
    sealed_inputs: Mapping[str, bool]
    """Whether the job is certain to need each, or it is only guessed from a name."""
    public_inputs: tuple[str, ...]
    released: frozenset[str]
    step: str
    index_sizes: Mapping[str, int] = field(default_factory=dict)
    """Of the inputs that a tool may hold in memory. A sealed one has the length of its ciphertext."""
    handed: Mapping[str, Handover] = field(default_factory=dict)
    """Further inputs, each a file, a folder or a stream."""

    @property
    def console(self) -> str:
        return console_name(self.step)
