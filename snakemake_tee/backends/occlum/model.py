"""Occlum, on SGX or in simulation mode, where it runs the same image with no protection."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from snakemake_tee.backends.libos.model import EnclaveJob, LibosModel
from snakemake_tee.backends.model import Blueprint, Surroundings
from snakemake_tee.backends.occlum import layout
from snakemake_tee.backends.occlum.cache import enclave_for
from snakemake_tee.backends.occlum.installation import find_occlum
from snakemake_tee.backends.occlum.layout import RUNNER, Image
from snakemake_tee.core.attestation_policy import AttestationPolicy
from snakemake_tee.core.errors import TeeError
from snakemake_tee.core.jobs import Job
from snakemake_tee.core.policy import Policy
from snakemake_tee.core.resources import program
from snakemake_tee.core.sizing import EnclaveSettings, Sizing
from snakemake_tee.core.tools import Runtime, ToolSet
from snakemake_tee.protocol.messages import InputFacts
from snakemake_tee.toolset.for_job import Shell


@dataclass(frozen=True)
class OcclumBlueprint(Blueprint):
    tools: ToolSet
    sizing: Sizing
    staging: dict[str, Any]
    owner: str
    hardware: bool

    def image(self) -> Image:
        return layout.draw_image(self.tools, self.staging["areas"], bytes.fromhex(self.owner), self.hardware)

    def mrenclave(self, tool_root: Path | None = None) -> bytes:
        """The owner measures an image of its own making, built from its own copies of the tools."""
        return enclave_for(find_occlum(sgx=self.hardware), self.image(), self.sizing, tool_root).mrenclave


class OcclumJob(EnclaveJob):
    @cached_property
    def staging(self) -> dict[str, Any]:
        return layout.draw_staging(self)

    def draw(self, nonce: str, sealed: Mapping[str, InputFacts], around: Surroundings) -> Blueprint:
        owner = self.site.owner.hex()
        return OcclumBlueprint(nonce, self.tools, self.sizing, self.staging, owner, self.hardware)


class OcclumModel(LibosModel):
    # Occlum asks the processor for this only with EDMM.
    requires_exinfo = False
    shares_enclave = True
    shell = Shell.OWN
    blueprint_type = OcclumBlueprint
    job_type = OcclumJob
    lock_section = "occlum"

    @property
    def commits_memory(self) -> bool:
        """In simulation too."""
        return True

    def admit(self, policy: AttestationPolicy) -> None:
        if not policy.allow_occlum:
            raise TeeError(
                f"the owner's policy does not accept {self.name}, whose quote does not prove which code runs",
                "Use gramine-sgx, or read SECURITY.md and set `attestation.allow_occlum` in tee.yaml.",
            )

    def runtime(self, for_sgx: bool) -> Runtime:
        return find_occlum(sgx=self.hardware).runtime

    def library_path(self, tools: ToolSet) -> Sequence[str]:
        """Without glibc's folder, which is then searched last, as the system's is."""
        return tools.library_folders[1:]

    def enclave_settings(self, job: Job, policy: Policy) -> EnclaveSettings:
        """Simulation has no EDMM, but must not refuse a policy that was written for SGX."""
        settings = super().enclave_settings(job, policy)
        return settings if self.hardware else settings.model_copy(update={"edmm": "off"})

    def own_files(self, for_sgx: bool) -> dict[str, Path]:
        return {"runner": program(RUNNER)}


_LAUNCHER = "snakemake_tee.backends.occlum.launcher:OcclumLauncher"
SIMULATION = OcclumModel("occlum-sim", _LAUNCHER)
SGX = OcclumModel("occlum-sgx", _LAUNCHER, hardware=True)
