"""Gramine, on SGX or in direct mode, where it runs the same manifest with no protection."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from snakemake_tee.backends.gramine import blueprint
from snakemake_tee.backends.gramine.installation import find_gramine
from snakemake_tee.backends.libos.model import EnclaveJob, LibosModel
from snakemake_tee.backends.model import Blueprint
from snakemake_tee.core.resources import program
from snakemake_tee.core.tools import Runtime, ToolSet
from snakemake_tee.protocol.messages import InputFacts

RUNNER, PRELOAD = "snakemake-tee-runner", "tee_preload.*so"


class GramineJob(EnclaveJob):
    def draw(self, nonce: str, sealed: Mapping[str, InputFacts]) -> Blueprint:
        return blueprint.draw(self, nonce, sealed)


class GramineModel(LibosModel):
    proves_code = True
    blueprint_type = blueprint.GramineBlueprint
    job_type = GramineJob
    lock_section = "gramine"

    def runtime(self, for_sgx: bool) -> Runtime:
        return find_gramine(sgx=for_sgx).runtime

    def library_path(self, tools: ToolSet) -> Sequence[str]:
        return blueprint.COMMON_LIBRARIES, *tools.library_folders

    def own_files(self, for_sgx: bool) -> dict[str, Path]:
        libsysdb = find_gramine(sgx=for_sgx).libsysdb
        return {"libsysdb": libsysdb, "runner": program(RUNNER), "preload": program(PRELOAD)}


_LAUNCHER = "snakemake_tee.backends.gramine.launcher:GramineLauncher"
DIRECT = GramineModel("gramine-direct", _LAUNCHER)
SGX = GramineModel("gramine-sgx", _LAUNCHER, hardware=True)
