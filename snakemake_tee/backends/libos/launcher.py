"""Finds on the node all that an enclave must measure."""

import os
import re
import shutil
import tomllib
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

from snakemake_tee.backends import namespaces, probes
from snakemake_tee.backends.launcher import Launcher
from snakemake_tee.backends.libos.model import LibosModel
from snakemake_tee.backends.model import PreparedJob
from snakemake_tee.backends.probes import Probe
from snakemake_tee.backends.rehearsal import rehearsed
from snakemake_tee.core.errors import TeeError, of_kind, raised_by
from snakemake_tee.core.jobs import DescribedJob
from snakemake_tee.core.resources import data_folder
from snakemake_tee.core.tools import Runtime, ToolSet
from snakemake_tee.protocol.messages import PublicFile
from snakemake_tee.toolset import for_job
from snakemake_tee.toolset.activation import activated
from snakemake_tee.toolset.cache import public_files
from snakemake_tee.toolset.commands import analyse_ahead
from snakemake_tee.toolset.finder import Needs, find_tools
from snakemake_tee.toolset.trees import Store
from snakemake_tee.toolset.view import View

# With less left, a full disk is taken for the cause of a failure.
_FULL_DISK_BYTES = 1 << 18


class LibosLauncher(Launcher):
    model: LibosModel
    title: ClassVar[str]
    simulation: ClassVar[str]

    @abstractmethod
    def describe_installation(self) -> str: ...

    def diagnose(self, rule: str, log: str, console: str, status: int) -> TeeError | None:
        return known_cause(self.title.lower(), f"{log}\n{console}", rule)

    @property
    def runtime(self) -> Runtime:
        return self.model.runtime(self.model.hardware)

    @cached_property
    def has_edmm(self) -> bool:
        """A simulation has no use for EDMM, and must not refuse a policy that was written for SGX."""
        if not self.model.hardware:
            return self.policy.demands_edmm
        return probes.probe_edmm().ok if self.edmm is None else self.edmm

    def probe_libos(self) -> Probe:
        name = self.title if self.model.hardware else f"{self.title} in {self.simulation}"
        errors = raised_by(self.describe_installation)
        return Probe.of(name, "" if errors else self.describe_installation(), errors)

    def check(self) -> None:
        if self.model.hardware:
            probes.require_sgx(self.probe_libos())
        _ = self.runtime
        self.check_isolation()

    def check_isolation(self) -> None:
        namespaces.check_private_network()

    def lock_section(self) -> dict[str, Any]:
        own = self.model.own_files(self.model.hardware)
        return {role: str(path) for role, path in own.items()} | {"edmm": self.has_edmm}

    def find_tools(self, needs: Needs, environment: Mapping[str, str], folder: Path) -> ToolSet:
        return find_tools(needs, environment, folder, self.runtime, self.policy.tools)

    def check_tools(self, commands: Sequence[str], environment: Mapping[str, str], folder: Path) -> None:
        """Raises if the LibOS cannot load one."""

    def prepare_unit(self, specs: Sequence[DescribedJob]) -> list[PreparedJob]:
        """Each command is analysed for its tools, and as the rule gives it for its number of processes."""
        raw = (spec.job.command for spec in specs if spec.job.command and not self.model.shares_enclave)
        analyse_ahead([*(spec.payload.without_activation for spec in specs), *raw])
        found: dict[str, ToolSet] = {}
        return [self._prepare(spec, found) for spec in specs]

    def prepare(self, spec: DescribedJob) -> PreparedJob:
        return self._prepare(spec, {})

    def narrowed(self, needs: Needs) -> Needs:
        """Without what has no bearing on the tools, so that more of a unit's jobs share one search."""
        return needs

    def _prepare(self, spec: DescribedJob, found: dict[str, ToolSet]) -> PreparedJob:
        """An enclave has neither conda nor `module`, so the job arrives activated."""
        project, payload, folder = self.project, spec.payload, self.project.path(spec.job.folder)
        needs = for_job.needs_of(spec.job.rule, payload, folder, self.model.shell)
        environment = activated(payload.activation, payload.environment)
        site = self.model.site(str(project.root), project.owner, self.lock_section(), self.model.hardware)
        needs, search = rehearsed(needs, environment, project, spec.job.folder)
        self.check_tools(needs.required, search, folder)
        needs = self.narrowed(replace(needs, required=(site.files["runner"].path, *needs.required)))
        if (question := repr((needs, search, folder))) not in found:
            found[question] = self.find_tools(needs, search, folder)
        tools = found[question]
        names = dict.fromkeys((*spec.public_inputs, *map(project.name, for_job.python_modules(payload))))
        if mounts := payload.mounts:
            # A command may name a file of its image that the host has too.
            names = {name: None for name in names if name[0] != "/" or mounts.is_the_hosts(name)}
        public = public_files(project, names)
        for name in self._among_tools(tools, public):
            del names[name], public[name]
        payload = replace(payload, command=payload.without_activation, environment=environment, activation="")
        spec = replace(spec, payload=payload, public_inputs=tuple(names))
        return self.model.prepare(spec, tools, public, site, self.policy)

    def _among_tools(self, tools: ToolSet, public: Mapping[str, PublicFile]) -> list[str]:
        """Given as an input too, a link such as /usr/share/java/picard.jar would turn into a plain file."""
        outside = [name for name in public if os.path.isabs(name)]
        if not (outside and tools.whole):
            return []
        view = View(replace(tools, files=()), Store.of(self.project.root).listing)
        return [name for name in outside if view.find(name).sha256 == public[name].sha256]

    def explain(self, spec: DescribedJob, log: str, console: str, status: int) -> TeeError | None:
        if shutil.disk_usage(self.project.work).free < _FULL_DISK_BYTES:
            return of_kind("disk_full", "the job has no room left for its files")
        return self.diagnose(spec.job.rule, log, console, status)


def known_cause(libos: str, said: str, rule: str) -> TeeError | None:
    """By the LibOS's list of symptoms in `manifests`."""
    names = {"rule": rule, "enclave": f"`rules: {{{rule}: {{enclave: ...}}}}`"}
    for one in tomllib.loads((data_folder("manifests") / f"{libos}-symptoms.toml").read_text())["symptom"]:
        if match := re.search(one["pattern"], said):
            return TeeError(one["cause"].format(*match.groups(), **names), one["remedy"].format(**names))
    return None
