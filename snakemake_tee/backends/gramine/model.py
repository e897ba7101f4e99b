"""Gramine, on SGX or in direct mode, where it runs the same manifest with no protection."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from os.path import basename
from pathlib import Path, PurePosixPath

from snakemake_tee.backends.gramine import blueprint
from snakemake_tee.backends.gramine.blueprint import NodeFiles, TrustedFile
from snakemake_tee.backends.gramine.installation import find_gramine
from snakemake_tee.backends.libos.model import EnclaveJob, LibosModel
from snakemake_tee.backends.model import Drawing, Site
from snakemake_tee.core.jobs import DescribedJob
from snakemake_tee.core.policy import Policy
from snakemake_tee.core.resources import program
from snakemake_tee.core.tools import Runtime, ToolSet
from snakemake_tee.protocol.lock import GraminePaths
from snakemake_tee.protocol.messages import InputFacts, PublicFile

RUNNER, PRELOAD = "snakemake-tee-runner", "tee_preload.*so"


@dataclass(frozen=True, kw_only=True)
class GramineJob(EnclaveJob):
    public: Mapping[str, PublicFile]
    site: Site

    def draw(self, nonce: str, sealed: Mapping[str, InputFacts]) -> Drawing:
        site, paths = self.site, GraminePaths.model_validate(self.site.libos)
        own = (paths.libsysdb, paths.runner, paths.preload)
        drawn = blueprint.draw(
            step=nonce,
            owner=site.owner,
            fitted=self,
            sealed=sealed,
            public={
                name: TrustedFile(str(PurePosixPath(site.project, name)), file.sha256, file.size)
                for name, file in self.public.items()
            },
            site=NodeFiles(site.project, *(TrustedFile(path, site.hashes[basename(path)]) for path in own)),
            sgx=site.for_sgx,
        )
        return Drawing(drawn, lambda _: drawn.mrenclave())


class GramineModel(LibosModel):
    proves_code = True
    lock_section = "gramine"

    def runtime(self, for_sgx: bool) -> Runtime:
        return find_gramine(sgx=for_sgx).runtime

    def library_path(self, tools: ToolSet) -> Sequence[str]:
        return blueprint.COMMON_LIBRARIES, *tools.library_folders

    def own_files(self, libos: object, for_sgx: bool) -> dict[str, Path]:
        paths = GraminePaths.model_validate(libos)
        return {
            basename(paths.libsysdb): find_gramine(sgx=for_sgx).libsysdb,
            basename(paths.runner): program(RUNNER),
            basename(paths.preload): program(PRELOAD),
        }

    def prepare(
        self, spec: DescribedJob, tools: ToolSet, public: Mapping[str, PublicFile], site: Site, policy: Policy
    ) -> GramineJob:
        fitted = self.fit(spec, tools, policy, GraminePaths.model_validate(site.libos).edmm)
        return GramineJob(**vars(fitted), public=public, site=site)


_LAUNCHER = "snakemake_tee.backends.gramine.launcher:GramineLauncher"
DIRECT = GramineModel("gramine-direct", _LAUNCHER)
SGX = GramineModel("gramine-sgx", _LAUNCHER, hardware=True)
