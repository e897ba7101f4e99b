"""Starts Gramine on a job's blueprint."""

import json
import os
import signal
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path
from typing import Any, cast

from snakemake_tee.backends import namespaces
from snakemake_tee.backends.gramine import blueprint, confinement, jobfolder, reach, sharing, signing
from snakemake_tee.backends.gramine.installation import Installation, find_gramine
from snakemake_tee.backends.launcher import Launch
from snakemake_tee.backends.libos.launcher import LibosLauncher, known_cause
from snakemake_tee.backends.model import GrantedJob
from snakemake_tee.backends.probes import Probe, probe_address_space, probe_node
from snakemake_tee.core import native
from snakemake_tee.core.containers import Container
from snakemake_tee.core.errors import TeeError
from snakemake_tee.core.resources import program
from snakemake_tee.core.tools import ToolSet
from snakemake_tee.toolset import image_glibc
from snakemake_tee.toolset.apptainer import Inside
from snakemake_tee.toolset.environments import Environments
from snakemake_tee.toolset.finder import Needs, find_tools, narrowed_for_whole_folders
from snakemake_tee.toolset.image_tools import ImageTools, system_of
from snakemake_tee.toolset.trees import Store


def diagnose(said: str, status: int, rule: str) -> TeeError | None:
    """A negative `status` is a signal, as in `subprocess`."""
    cause = known_cause("gramine", said, rule) if status else None
    if not cause and status in (-signal.SIGKILL, 128 + signal.SIGKILL):
        return TeeError(
            "The job was killed, which usually means that the node or the scheduler had no memory for it.",
            "Raise the rule's `mem_mb`. Without EDMM, each process takes the enclave's whole size.",
        )
    return cause


class GramineLauncher(LibosLauncher):
    title, simulation = "Gramine", "direct mode"
    shares_tools = True

    @cached_property
    def installation(self) -> Installation:
        return find_gramine(sgx=self.model.hardware)

    @cached_property
    def _package(self) -> dict[str, object]:
        return self.installation.package()

    def describe_installation(self) -> str:
        return f"version {self.installation.version} in {self.installation.commands}"

    def lock_section(self) -> dict[str, Any]:
        paths = {role: path for role, path in super().lock_section().items() if role != "layer"}
        return paths | self._package

    def probes(self) -> list[Probe]:
        if not self.model.hardware:
            return [self.probe_libos(), confinement.probe(self.project.work)]
        return [*probe_node(self.probe_libos()), probe_address_space(), confinement.probe(self.project.work)]

    def check_isolation(self) -> None:
        confinement.check(self.project.work)

    def caveat(self) -> str | None:
        return namespaces.shortfall()

    def check(self) -> None:
        super().check()
        # Only its SGX half reserves that much, and opens each folder on a path.
        if self.model.hardware:
            if not (room := probe_address_space()).ok:
                raise TeeError(room.finding, room.remedy)
            reach.check([f"{self.project.root}/", str(program(blueprint.RUNNER))])

    def check_container(self, container: Container) -> Inside:
        inside, root = super().check_container(container), self.project.root
        image_glibc.check(inside.mounts, inside.shell, inside.environment, self.runtime)
        system_of(inside.mounts, Store.of(root), str(root))
        return inside

    def narrowed(self, needs: Needs) -> Needs:
        return needs if needs.mounts else narrowed_for_whole_folders(needs)

    def find_tools(self, needs: Needs, environment: Mapping[str, str], folder: Path) -> ToolSet:
        if needs.mounts:
            root, recipes = self.project.root, self.policy.tools
            image = ImageTools(needs.mounts, environment, str(folder), str(root), Store.of(root), recipes)
            return image.find(needs, self.runtime, self.lock_section()["runner"])
        whole = self._whole_folders(Store.of(self.project.root), environment, folder)
        return find_tools(needs, environment, folder, self.runtime, self.policy.tools, whole)

    def look_at_shared_tools(self) -> None:
        store = replace(Store.of(self.project.root), is_beside_jobs=True)
        self._whole_folders(store, dict(os.environ), Path.cwd()).linked_files()

    def _whole_folders(self, store: Store, environment: Mapping[str, str], folder: Path) -> Environments:
        whole = Environments(store, str(self.project.root), environment)
        whole.add_system(self.runtime)
        whole.add_search_paths(environment, str(folder))
        return whole

    def launch(self, granted: GrantedJob, folder: Path) -> Launch:
        return self.launch_unit([granted], folder)

    def launch_unit(self, members: Sequence[GrantedJob], folder: Path) -> Launch:
        drawn, folder = cast(blueprint.GramineBlueprint, members[0].blueprint), folder.resolve()
        jobfolder.build(drawn, folder, Store.of(self.project.root))
        details: dict[str, object] = {"gramine": self.installation.version, "enclave": asdict(drawn.sizing)}
        if self.model.hardware:
            reach.check(reach.sources(sharing.indexes_with_files(json.loads(drawn.description))))
            details["mrenclave"] = signing.sign(
                drawn.manifest.encode(), folder / "job", self.installation
            ).hex()
        else:
            (folder / "job.manifest").write_text(drawn.manifest)

        handed = (item for member in members for item in member.described.handed.items())
        feeds = [name for name, source in handed if source.maker is None]
        command: list[str | Path] = (
            [program(native.HOST), "feed", self.project.root, *feeds, ""] if feeds else []
        )
        command += confinement.prefix(folder, sgx=self.model.hardware)
        command += self.installation.command(str(folder / "job"))
        return Launch(
            command,
            details=details,
            locate=lambda path: folder / "raw" / os.path.relpath(path, blueprint.RAW),
            measure=drawn.mrenclave,
            isolation=namespaces.level(),
            measures_laps=True,
        )

    def diagnose(self, rule: str, log: str, console: str, status: int) -> TeeError | None:
        # Only Gramine's own messages quote names, so without quotes nothing of a tool's output is repeated.
        unquoted = console.replace("'", "").replace('"', "")
        return diagnose(f"{log}\n{unquoted}", status, rule)
