"""Occlum, on SGX or in simulation mode, where it runs the same image with no protection."""

import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from snakemake_tee.backends import Launch, features, namespaces, sgx
from snakemake_tee.backends.challenge import Challenge
from snakemake_tee.backends.gramine import launcher
from snakemake_tee.backends.gramine.jobfolder import private_copy
from snakemake_tee.backends.occlum import cache, fitness, layout
from snakemake_tee.backends.occlum.diagnosis import diagnose
from snakemake_tee.backends.occlum.installation import Installation, find_occlum
from snakemake_tee.backends.occlum.layout import PRELOAD, RUNNER
from snakemake_tee.core import native
from snakemake_tee.core.errors import TeeError, combined, from_fault
from snakemake_tee.core.jobs import DescribedJob, Job
from snakemake_tee.core.policy import Policy
from snakemake_tee.core.project import PUBLIC_KEY, Project
from snakemake_tee.core.resources import data_folder, program
from snakemake_tee.core.sizing import size_enclave
from snakemake_tee.core.tools import Runtime, ToolFile
from snakemake_tee.toolset import for_job
from snakemake_tee.toolset.activation import activated
from snakemake_tee.toolset.cache import FileCache
from snakemake_tee.toolset.commands import analyse_all


def own_files() -> list[ToolFile]:
    """This installation's runner and preloaded library."""
    sources = {layout.ENTRY_POINT: str(program(RUNNER)), layout.PRELOADED: str(program(PRELOAD))}
    with FileCache() as hashes:
        return [ToolFile(path, source, hashes.facts(source).sha256) for path, source in sources.items()]


def fitted(spec: DescribedJob, policy: Policy, hardware: bool, has_edmm: bool) -> DescribedJob:
    """As for Gramine, but in one enclave, and with glibc's folder searched last, as the system's is."""
    spec = launcher.fitted(spec, policy, has_edmm=True)
    job, tools = spec.job, spec.tools
    assert tools
    settings = policy.enclave_of(job.rule, job.edmm)
    sizing = size_enclave(
        job.threads,
        job.mem_mb,
        extra_threads=tools.extra_threads,
        extra_memory_mb=tools.extra_memory_mb,
        # Simulation has no EDMM, but must not refuse a policy that was written for SGX.
        settings=settings if hardware else settings.model_copy(update={"edmm": "off"}),
        node_has_edmm=has_edmm,
        shared=True,
    )
    environment = {**spec.payload.environment, "LD_LIBRARY_PATH": ":".join(tools.library_folders[1:])}
    return replace(spec, payload=replace(spec.payload, environment=environment), sizing=sizing)


class Occlum:
    def __init__(self, project: Project, policy: Policy, sgx: bool) -> None:
        self.name = "occlum-sgx" if sgx else "occlum-sim"
        self.hardware = sgx
        self._project, self._policy = project, policy

    @cached_property
    def installation(self) -> Installation:
        return find_occlum(sgx=self.hardware)

    @property
    def runtime(self) -> Runtime:
        return self.installation.runtime

    @cached_property
    def has_edmm(self) -> bool:
        return self.hardware and sgx.probe_edmm().ok

    def check(self) -> None:
        if self.hardware:
            sgx.require_occlum_sgx()
        _ = self.runtime
        namespaces.check()

    def refusals(self, jobs: Sequence[Job]) -> Iterator[TeeError]:
        commands = {job.command: job for job in jobs if job.command}
        seen = set()
        for job, analysis in zip(commands.values(), analyse_all(list(commands)), strict=True):
            yield from for_job.refusals(job.rule, analysis)
            # A conda environment may not exist yet. Its tools are checked when the job is due.
            if not job.environment and (job.rule, analysis.commands) not in seen:
                seen.add((job.rule, analysis.commands))
                unfit = self.unfit_tools(analysis.commands, self._project.path(job.folder))
                yield from fitness.in_rule(job.rule, unfit)
        # An owner plans in a stand-in, made of links, on a disk that no job will use.
        is_stand_in = not self._project.contains(self._project.path(PUBLIC_KEY))
        for job in jobs:
            yield from features.refuse(job, self.name)
            if not is_stand_in:
                inputs = map(self._project.path, job.inputs)
                yield from fitness.in_rule(job.rule, fitness.too_little_space(inputs, self._project.work))

    def unfit_tools(self, commands: tuple[str, ...], folder: Path) -> Iterator[TeeError]:
        yield from fitness.unfit_programs(commands, os.environ, folder)
        if shutil.which("occlum"):
            try:
                needs = for_job.Needs((str(program(RUNNER)),), commands, "")
                for_job.find(needs, os.environ, folder, self.runtime, self._policy.tools)
            except TeeError as error:
                yield error

    def adapt(self, spec: DescribedJob) -> DescribedJob:
        payload, folder = spec.payload, self._project.path(spec.job.folder)
        needs = for_job.needs_of(spec.job.rule, payload, folder, enclave=True)
        environment = activated(payload.activation, payload.environment)
        if unfit := list(fitness.unfit_programs(needs.required, environment, folder)):
            raise combined("Occlum cannot run this job:", unfit)
        needs = replace(needs, required=(str(program(RUNNER)), *needs.required))
        tools = for_job.find(needs, environment, folder, self.runtime, self._policy.tools)
        spec = for_job.equipped(spec, self._project, environment, tools)
        spec = fitted(spec, self._policy, self.hardware, self.has_edmm)
        with FileCache() as cached:
            paths = {name: self._project.path(name) for name in spec.public_inputs}
            hashes = {
                name: cached.facts(str(path)).sha256 for name, path in paths.items() if not path.is_dir()
            }
        root, owner = str(self._project.root), self._project.owner
        staging, _ = layout.draw_staging(spec, root, hashes, own_files(), owner, self.hardware)
        return replace(spec, staging=staging)

    def stage(self, challenge: Challenge, raw: Path) -> layout.Image:
        """Gives the runner its copies of the inputs, and returns the image that the ticket will name."""
        spec = challenge.spec
        assert spec.tools and spec.staging
        staging: Mapping[str, Any] = spec.staging
        image = layout.draw_image(
            spec.tools, own_files(), staging["areas"], self._project.owner, self.hardware
        )
        if image.digest != staging["image"]:
            raise TeeError(
                "this node's runner is not the one that the owner expects in the image",
                "Install the same build of snakemake-tee on both machines.",
            )
        inputs = {name: self._project.path(name) for name in (*challenge.inputs, *staging["public"])}
        for error in fitness.too_little_space(inputs.values(), self._project.work):
            raise error
        (raw / layout.ROOT_LAYER).mkdir(parents=True)
        for name, path in inputs.items():
            private_copy(path, raw / layout.copy_name(name))
        return image

    def launch(self, challenge: Challenge, folder: Path) -> Launch:
        occlum, sizing, folder = self.installation, challenge.spec.sizing, folder.resolve()
        assert sizing
        instance, raw = folder / "instance", folder / "raw"
        enclave = cache.enclave_for(occlum, self.stage(challenge, raw), sizing)
        enclave.instantiate(instance)

        command: list[str | Path] = [*namespaces.isolation(), "--bind", folder, folder]
        command += ["--tmpfs", raw / layout.ROOT_LAYER]
        # This is what `occlum run` starts. The job has no network, so its quote comes through aesmd.
        libraries = "build/lib" if self.hardware else f"build/lib:{occlum.simulator}"
        variables = [f"LD_LIBRARY_PATH={libraries}", "OCCLUM_RELEASE_ENCLAVE=1", "SGX_AESM_ADDR=1"]
        if self.hardware:
            command += ["--dev-bind", "/dev/sgx_enclave", "/dev/sgx_enclave"]
            # Occlum makes no quote unless this name exists, though only aesmd uses the device.
            command += ["--dev-bind", "/dev/null", "/dev/sgx_provision"]
        command += ["--chdir", instance, "--", program(native.HOST), "measure"]
        command += ["/bin/bash", data_folder("manifests") / "occlum-launch.sh", *variables]
        command += [occlum.program("occlum-run"), layout.ENTRY_POINT]
        return Launch(
            command,
            details={
                "occlum": occlum.version,
                "enclave": asdict(sizing),
                "mrenclave": enclave.mrenclave.hex(),
            },
            locate=lambda path: raw / os.path.relpath(path, layout.RAW),
            measure=lambda _: enclave.mrenclave,
        )

    def explain(self, spec: DescribedJob, log: str, console: str, status: int) -> TeeError | None:
        if shutil.disk_usage(self._project.work).free < 1 << 18:
            return from_fault(
                {"kind": "disk_full", "path": None, "detail": "the job's scratch has no room left"}
            )
        return diagnose(f"{log}\n{console}", spec.job.rule)
