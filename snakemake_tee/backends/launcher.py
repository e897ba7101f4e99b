"""The node's half of a backend: probe the machine, describe it, launch a job, explain a failure."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, ClassVar

from snakemake_tee.backends import registry
from snakemake_tee.backends.features import CONTAINER
from snakemake_tee.backends.model import GrantedJob, Model, PreparedJob
from snakemake_tee.backends.probes import Probe
from snakemake_tee.core.containers import Container
from snakemake_tee.core.errors import TeeError, raised_by
from snakemake_tee.core.jobs import DescribedJob, Job
from snakemake_tee.core.policy import Policy
from snakemake_tee.core.project import Project
from snakemake_tee.core.records import Isolation
from snakemake_tee.core.tools import ToolSet
from snakemake_tee.toolset import for_job
from snakemake_tee.toolset.apptainer import Inside, call_for, look_inside
from snakemake_tee.toolset.finder import Needs


@dataclass(frozen=True)
class Launch:
    """A program that speaks the job protocol on its standard input and output."""

    command: Sequence[str | Path]
    preface: Sequence[object] = ()
    """Messages that it expects before the broker's nonce."""
    details: Mapping[str, object] = field(default_factory=dict)
    """For the step's record."""
    locate: Callable[[str], Path] = Path
    """The host's path for a file that the runner names."""
    measure: Callable[[], bytes] | None = None
    """What a processor would measure of the enclave that is really started, for a test quote."""
    isolation: Isolation | None = None
    """For the step's record."""
    measures_laps: bool = False
    """It cannot tell a unit's jobs apart, but tells on request what all its processes have lately used."""


@dataclass(frozen=True, eq=False)
class Launcher(ABC):
    model: Model
    project: Project
    policy: Policy
    staging: bool = False
    """Hold a job's files in memory, if the backend has that choice."""
    edmm: bool | None = None
    """Whether the nodes have EDMM, if this machine is not one of them."""
    shares_tools: ClassVar[bool] = False
    """Every job outside a container gets the same whole folders, which the first must wait for."""

    @abstractmethod
    def check(self) -> None:
        """Raises unless this machine can run jobs."""

    @abstractmethod
    def launch(self, granted: GrantedJob, folder: Path) -> Launch: ...

    def launch_unit(self, members: Sequence[GrantedJob], folder: Path) -> Launch:
        """There are several only if the model `runs_units`."""
        [only] = members
        return self.launch(only, folder)

    def probes(self) -> list[Probe]:
        """What `doctor` shows."""
        return []

    def caveat(self) -> str | None:
        """What a run should say of a machine that passed `check`."""
        return None

    def refusals(self, jobs: Sequence[Job]) -> Iterator[TeeError]:
        """Why these confidential jobs could not run here."""
        yield from self.model.refusals(jobs)
        contained = {job.container: job for job in jobs if CONTAINER in job.features & self.model.features}
        for container, job in contained.items():
            if container and not container.is_awaited:
                yield from (e.about(f"rule {job.rule}") for e in raised_by(self.check_container, container))

    def check_container(self, container: Container) -> Inside:
        """Raises if no job could run in it. This also unpacks its image, for nodes that cannot."""
        return look_inside(call_for(container), os.environ)

    def lock_section(self) -> dict[str, Any]:
        """What a lock file says of this node's LibOS."""
        return {}

    def find_tools(self, needs: Needs, environment: Mapping[str, str], folder: Path) -> ToolSet:
        return for_job.programs_only(needs, environment, folder)

    def look_at_shared_tools(self) -> None:  # noqa: B027 - only a launcher that `shares_tools` has any.
        """Does now, beside other jobs, what the first of its own would."""

    def prepare_unit(self, specs: Sequence[DescribedJob]) -> list[PreparedJob]:
        return list(map(self.prepare, specs))

    def prepare(self, spec: DescribedJob) -> PreparedJob:
        return PreparedJob(spec, ToolSet())

    def explain(self, spec: DescribedJob, log: str, console: str, status: int) -> TeeError | None:
        """The cause of a failure, from the launcher's log and the command's output. It quotes no data."""
        return None


def launcher_for(
    name: str, project: Project, policy: Policy, staging: bool = False, edmm: bool | None = None
) -> Launcher:
    model = registry.find(name)
    launcher: Launcher = resolve_name(model.launcher)(model, project, policy, staging, edmm)
    return launcher
