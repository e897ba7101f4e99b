"""Occlum, on SGX or in simulation mode, where it runs the same image with no protection."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from os.path import basename
from pathlib import Path
from typing import Any

from snakemake_tee.backends.libos.model import EnclaveJob, LibosModel
from snakemake_tee.backends.model import Drawing, Site
from snakemake_tee.backends.occlum import layout
from snakemake_tee.backends.occlum.cache import enclave_for
from snakemake_tee.backends.occlum.installation import find_occlum
from snakemake_tee.backends.occlum.layout import PRELOAD, RUNNER, Image
from snakemake_tee.core.attestation_policy import AttestationPolicy
from snakemake_tee.core.errors import TeeError
from snakemake_tee.core.jobs import DescribedJob, Job
from snakemake_tee.core.policy import Policy
from snakemake_tee.core.resources import program
from snakemake_tee.core.sizing import EnclaveSettings, Sizing
from snakemake_tee.core.tools import Runtime, ToolFile, ToolSet
from snakemake_tee.protocol.lock import LibosPaths
from snakemake_tee.protocol.messages import InputFacts, PublicFile
from snakemake_tee.toolset.cache import FileCache


def runner_files() -> list[ToolFile]:
    """This installation's runner and preloaded library."""
    sources = {layout.ENTRY_POINT: str(program(RUNNER)), layout.PRELOADED: str(program(PRELOAD))}
    with FileCache() as hashes:
        return [ToolFile(path, source, hashes.facts(source).sha256) for path, source in sources.items()]


@dataclass(frozen=True)
class ImagePlan:
    """What a node needs to build the image that is expected, and to stage the job."""

    tools: ToolSet
    sizing: Sizing
    staging: dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class OcclumJob(EnclaveJob):
    staging: dict[str, Any]
    image: Image
    hardware: bool

    def draw(self, nonce: str, sealed: Mapping[str, InputFacts]) -> Drawing:
        return Drawing(ImagePlan(self.tools, self.sizing, self.staging), self._measure)

    def _measure(self, tool_root: Path | None) -> bytes:
        """The owner measures an image of its own making, built from its own copies of the tools."""
        return enclave_for(find_occlum(sgx=self.hardware), self.image, self.sizing, tool_root).mrenclave


class OcclumModel(LibosModel):
    # Occlum asks the processor for this only with EDMM.
    requires_exinfo = False
    shares_enclave = True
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

    def own_files(self, libos: object, for_sgx: bool) -> dict[str, Path]:
        return {basename(LibosPaths.model_validate(libos).runner): program(RUNNER)}

    def prepare(
        self, spec: DescribedJob, tools: ToolSet, public: Mapping[str, PublicFile], site: Site, policy: Policy
    ) -> OcclumJob:
        fitted = self.fit(spec, tools, policy, LibosPaths.model_validate(site.libos).edmm)
        hashes = {name: file.sha256 for name, file in public.items()}
        staging, image = layout.draw_staging(
            fitted.described, tools, site.project, hashes, runner_files(), site.owner, self.hardware
        )
        return OcclumJob(
            fitted.described,
            tools,
            sizing=fitted.sizing,
            staging=staging,
            image=image,
            hardware=self.hardware,
        )


_LAUNCHER = "snakemake_tee.backends.occlum.launcher:OcclumLauncher"
SIMULATION = OcclumModel("occlum-sim", _LAUNCHER)
SGX = OcclumModel("occlum-sgx", _LAUNCHER, hardware=True)
