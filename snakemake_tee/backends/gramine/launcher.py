"""Starts Gramine on a job's blueprint."""

import os
from dataclasses import asdict
from functools import cached_property
from pathlib import Path

from pydantic import TypeAdapter

from snakemake_tee.backends import namespaces
from snakemake_tee.backends.gramine import blueprint, jobfolder, signing
from snakemake_tee.backends.gramine.blueprint import Blueprint
from snakemake_tee.backends.gramine.diagnosis import diagnose
from snakemake_tee.backends.gramine.installation import Installation, find_gramine
from snakemake_tee.backends.gramine.model import PRELOAD, RUNNER
from snakemake_tee.backends.launcher import Launch
from snakemake_tee.backends.libos.launcher import LibosLauncher
from snakemake_tee.backends.model import GrantedJob
from snakemake_tee.backends.probes import Probe
from snakemake_tee.backends.sgx import probe_node
from snakemake_tee.core import native
from snakemake_tee.core.errors import TeeError
from snakemake_tee.core.resources import program
from snakemake_tee.protocol.lock import GraminePaths

_BLUEPRINT = TypeAdapter(Blueprint)


def probe_gramine(*, sgx: bool) -> Probe:
    def find() -> str:
        gramine = find_gramine(sgx=sgx)
        return f"version {gramine.version} in {gramine.commands}"

    return Probe.of("Gramine" if sgx else "Gramine in direct mode", find)


class GramineLauncher(LibosLauncher):
    least_free_bytes = 1 << 16

    @cached_property
    def installation(self) -> Installation:
        return find_gramine(sgx=self.model.hardware)

    @cached_property
    def _has_fuse(self) -> bool:
        return namespaces.fuse_obstacle() is None

    def probe_libos(self) -> Probe:
        return probe_gramine(sgx=self.model.hardware)

    def probes(self) -> list[Probe]:
        return probe_node(self.probe_libos()) if self.model.hardware else [self.probe_libos()]

    def describe_libos(self) -> GraminePaths:
        return GraminePaths(
            libsysdb=str(self.installation.libsysdb),
            runner=str(program(RUNNER)),
            preload=str(program(PRELOAD)),
            edmm=self.has_edmm,
        )

    def launch(self, granted: GrantedJob, folder: Path) -> Launch:
        drawn, folder = _BLUEPRINT.validate_python(granted.blueprint), folder.resolve()
        binds = jobfolder.build(drawn, self.project, folder, lambda: self._has_fuse)
        details: dict[str, object] = {"gramine": self.installation.version, "enclave": asdict(drawn.sizing)}
        if self.model.hardware:
            details["mrenclave"] = signing.sign(
                drawn.manifest.encode(), folder / "job", self.installation
            ).hex()
            binds.append((Path("/dev/sgx_enclave"), Path("/dev/sgx_enclave")))
        else:
            (folder / "job.manifest").write_text(drawn.manifest)

        lent = folder / jobfolder.LENT
        command: list[str | Path] = [program(native.HOST), "lend", lent] if lent.exists() else []
        command += namespaces.isolation()
        for source, place in binds:
            command += ["--dev-bind" if source.is_char_device() else "--bind", source, place]
        command += ["--chdir", folder / "job", "--", program(native.HOST), "measure"]
        command += self.installation.command(str(folder / "job"))
        return Launch(
            command,
            details=details,
            locate=lambda path: folder / "raw" / os.path.relpath(path, blueprint.RAW),
            measure=lambda _: drawn.mrenclave(),
        )

    def diagnose(self, rule: str, log: str, console: str, status: int) -> TeeError | None:
        # Only Gramine's own messages quote names, so without quotes nothing of a tool's output is repeated.
        unquoted = console.replace("'", "").replace('"', "")
        return diagnose(f"{log}\n{unquoted}", status, rule)
