"""Finds on the node all that an enclave must measure."""

import shutil
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import ClassVar

from snakemake_tee.backends import namespaces, sgx
from snakemake_tee.backends.launcher import Launcher
from snakemake_tee.backends.libos.model import LibosModel
from snakemake_tee.backends.model import PreparedJob, Site
from snakemake_tee.backends.probes import Probe
from snakemake_tee.core.errors import TeeError, from_fault
from snakemake_tee.core.jobs import DescribedJob
from snakemake_tee.core.tools import Runtime, ToolSet
from snakemake_tee.protocol.lock import LibosPaths
from snakemake_tee.protocol.messages import PublicFile
from snakemake_tee.toolset import for_job
from snakemake_tee.toolset.activation import activated
from snakemake_tee.toolset.cache import hashes_of
from snakemake_tee.toolset.for_job import Needs


class LibosLauncher(Launcher):
    model: LibosModel
    least_free_bytes: ClassVar[int]
    """With less left, a full disk is taken for the cause of a failure."""

    @abstractmethod
    def describe_libos(self) -> LibosPaths: ...

    @abstractmethod
    def probe_libos(self) -> Probe: ...

    @abstractmethod
    def diagnose(self, rule: str, log: str, console: str, status: int) -> TeeError | None: ...

    @property
    def runtime(self) -> Runtime:
        return self.model.runtime(self.model.hardware)

    @cached_property
    def has_edmm(self) -> bool:
        """A simulation has no use for EDMM, and must not refuse a policy that was written for SGX."""
        if not self.model.hardware:
            return self.policy.demands_edmm
        return sgx.probe_edmm().ok if self.edmm is None else self.edmm

    def check(self) -> None:
        if self.model.hardware:
            sgx.require_sgx(self.probe_libos())
        _ = self.runtime
        namespaces.check()

    def find_tools(self, needs: Needs, environment: Mapping[str, str], folder: Path) -> ToolSet:
        return for_job.find(needs, environment, folder, self.runtime, self.policy.tools)

    def check_tools(self, commands: Sequence[str], environment: Mapping[str, str], folder: Path) -> None:
        """Raises if the LibOS cannot load one."""

    def prepare(self, spec: DescribedJob) -> PreparedJob:
        """An enclave has neither conda nor `module`, so the job arrives activated."""
        project, payload, folder = self.project, spec.payload, self.project.path(spec.job.folder)
        needs = for_job.needs_of(spec.job.rule, payload, folder, enclave=True)
        environment, libos = activated(payload.activation, payload.environment), self.describe_libos()
        self.check_tools(needs.required, environment, folder)
        tools = self.find_tools(replace(needs, required=(libos.runner, *needs.required)), environment, folder)
        command = payload.command.removeprefix(payload.activation)
        names = dict.fromkeys((*spec.public_inputs, *map(project.name, for_job.python_modules(payload))))
        spec = replace(
            spec,
            payload=replace(payload, command=command, environment=environment, activation=""),
            public_inputs=tuple(names),
        )
        hashes = hashes_of({name: project.path(name) for name in names if not project.path(name).is_dir()})
        public = {
            name: PublicFile(sha256=hashes[name], size=project.path(name).stat().st_size) for name in hashes
        }
        own = hashes_of(self.model.own_files(libos, self.model.hardware))
        site = Site(str(project.root), project.owner, libos, own, self.model.hardware)
        return self.model.prepare(spec, tools, public, site, self.policy)

    def explain(self, spec: DescribedJob, log: str, console: str, status: int) -> TeeError | None:
        if shutil.disk_usage(self.project.work).free < self.least_free_bytes:
            return from_fault(
                {"kind": "disk_full", "path": None, "detail": "the job has no room left for its files"}
            )
        return self.diagnose(spec.job.rule, log, console, status)
