"""Gramine, on SGX or in direct mode, where it runs the same manifest with no protection."""

import os
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path

from snakemake_tee.backends import Launch, features, namespaces, sgx
from snakemake_tee.backends.challenge import Challenge
from snakemake_tee.backends.gramine import blueprint, jobfolder, signing
from snakemake_tee.backends.gramine.blueprint import Blueprint, Site, TrustedFile
from snakemake_tee.backends.gramine.diagnosis import diagnose
from snakemake_tee.backends.gramine.installation import Installation, find_gramine
from snakemake_tee.core import native
from snakemake_tee.core.errors import TeeError, from_fault
from snakemake_tee.core.jobs import DescribedJob, Job
from snakemake_tee.core.policy import Policy
from snakemake_tee.core.project import Project
from snakemake_tee.core.resources import program
from snakemake_tee.core.sizing import size_enclave
from snakemake_tee.toolset import for_job
from snakemake_tee.toolset.activation import activated
from snakemake_tee.toolset.cache import FileCache
from snakemake_tee.toolset.commands import analyse_all

RUNNER, PRELOAD = "snakemake-tee-runner", "tee_preload.*so"
_SHELLS = ("bash", "sh")


def fitted(spec: DescribedJob, policy: Policy, has_edmm: bool) -> DescribedJob:
    """Sizes a job whose tools are known, and gives it the variables that they need inside."""
    job, payload, tools = spec.job, spec.payload, spec.tools
    assert tools
    if os.path.basename(payload.shell) not in _SHELLS:
        raise TeeError(
            f"rule {job.rule} runs under {payload.shell}, and an enclave has only bash", "Use bash."
        )
    sizing = size_enclave(
        job.threads,
        job.mem_mb,
        extra_threads=tools.extra_threads,
        extra_memory_mb=tools.extra_memory_mb,
        settings=policy.enclave_of(job.rule, job.edmm),
        node_has_edmm=has_edmm,
    )
    environment = {
        **{
            name: value
            for name, value in payload.environment.items()
            if not name.startswith(("LD_", "BASH_"))
        },
        **tools.environment,
        "LD_LIBRARY_PATH": ":".join((blueprint.COMMON_LIBRARIES, *tools.library_folders)),
        "MALLOC_ARENA_MAX": str(sizing.malloc_arenas),
    }
    return replace(spec, payload=replace(payload, environment=environment), sizing=sizing)


class Gramine:
    def __init__(self, project: Project, policy: Policy, sgx: bool) -> None:
        self.name = "gramine-sgx" if sgx else "gramine-direct"
        self.hardware = sgx
        self._project, self._policy = project, policy

    @cached_property
    def installation(self) -> Installation:
        return find_gramine(sgx=self.hardware)

    @cached_property
    def has_edmm(self) -> bool:
        """Direct mode has no use for EDMM, and must not refuse a policy that was written for SGX."""
        settings = (self._policy.enclave, *(rule.enclave for rule in self._policy.rules.values()))
        return sgx.probe_edmm().ok if self.hardware else any(one.edmm == "on" for one in settings)

    @cached_property
    def _has_fuse(self) -> bool:
        return namespaces.fuse_obstacle() is None

    def check(self) -> None:
        if self.hardware:
            sgx.require_sgx()
        _ = self.installation.runtime
        namespaces.check()

    def refusals(self, jobs: Sequence[Job]) -> Iterator[TeeError]:
        commands = {job.command: job.rule for job in jobs if job.command}
        for rule, analysis in zip(commands.values(), analyse_all(list(commands)), strict=True):
            yield from for_job.refusals(rule, analysis)
        for job in jobs:
            yield from features.refuse(job, self.name)

    def adapt(self, spec: DescribedJob) -> DescribedJob:
        payload, folder = spec.payload, self._project.path(spec.job.folder)
        needs = for_job.needs_of(spec.job.rule, payload, folder, enclave=True)
        needs = replace(needs, required=(str(program(RUNNER)), *needs.required))
        environment = activated(payload.activation, payload.environment)
        tools = for_job.find(needs, environment, folder, self.installation.runtime, self._policy.tools)
        spec = for_job.equipped(spec, self._project, environment, tools)
        return fitted(spec, self._policy, self.has_edmm)

    def draw(self, challenge: Challenge) -> Blueprint:
        spec = challenge.spec
        with FileCache() as cache:

            def trusted(path: Path) -> TrustedFile:
                return TrustedFile(str(path), cache.facts(str(path)).sha256, path.stat().st_size)

            paths = {name: self._project.path(name) for name in spec.public_inputs}
            public = {name: trusted(path) for name, path in paths.items() if not path.is_dir()}
            own = map(trusted, (self.installation.libsysdb, program(RUNNER), program(PRELOAD)))
            site = Site(str(self._project.root), *own)
        return blueprint.draw(
            step=challenge.nonce,
            owner=self._project.owner,
            spec=spec,
            sealed=challenge.inputs,
            public=public,
            site=site,
            sgx=self.hardware,
        )

    def launch(self, challenge: Challenge, folder: Path) -> Launch:
        drawn, folder = challenge.blueprint or self.draw(challenge), folder.resolve()
        binds = jobfolder.build(drawn, self._project, folder, lambda: self._has_fuse)
        details: dict[str, object] = {
            "gramine": self.installation.version,
            "enclave": asdict(drawn.sizing),
        }
        if self.hardware:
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
            measure=lambda _: signing.expected_mrenclave(drawn.manifest.encode(), find_gramine(sgx=True)),
        )

    def explain(self, spec: DescribedJob, log: str, console: str, status: int) -> TeeError | None:
        if shutil.disk_usage(self._project.work).free < 1 << 16:
            return from_fault({"kind": "disk_full", "path": None, "detail": "the job could not write a file"})
        # Only Gramine's own messages quote names, so without quotes nothing of a tool's output is repeated.
        unquoted = console.replace("'", "").replace('"', "")
        return diagnose(f"{log}\n{unquoted}", status, spec.job.rule)
