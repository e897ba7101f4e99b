"""A job in an enclave: the shell that it gets, its size and its environment."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from snakemake_tee.backends.model import Model, PreparedJob
from snakemake_tee.core.errors import TeeError
from snakemake_tee.core.jobs import DescribedJob, Job
from snakemake_tee.core.policy import Policy
from snakemake_tee.core.sizing import EnclaveSettings, Sizing, size_enclave
from snakemake_tee.core.tools import Runtime, ToolSet
from snakemake_tee.toolset import for_job
from snakemake_tee.toolset.commands import Analysis, analyse_all

SHELL_PATHS = ("/bin/sh", "/bin/bash", "/usr/bin/sh", "/usr/bin/bash")


@dataclass(frozen=True, kw_only=True)
class EnclaveJob(PreparedJob):
    sizing: Sizing


class LibosModel(Model, ABC):
    has_enclaves = True

    @abstractmethod
    def runtime(self, for_sgx: bool) -> Runtime: ...

    @abstractmethod
    def library_path(self, tools: ToolSet) -> Sequence[str]: ...

    def runtime_files(self, for_sgx: bool) -> dict[str, Path]:
        runtime = self.runtime(for_sgx)
        return {name: Path(runtime.folder, name) for name in runtime.libraries}

    def refusals(self, jobs: Sequence[Job]) -> Iterator[TeeError]:
        for job, analysis in analyses(jobs):
            yield from for_job.refusals(job.rule, analysis)
        yield from super().refusals(jobs)

    def enclave_settings(self, job: Job, policy: Policy) -> EnclaveSettings:
        return policy.enclave_of(job.rule, job.edmm)

    def fit(self, spec: DescribedJob, tools: ToolSet, policy: Policy, has_edmm: bool) -> EnclaveJob:
        """Sizes the job, and gives it the variables that its tools need inside."""
        job, payload = spec.job, spec.payload
        if os.path.basename(payload.shell) not in ("bash", "sh"):
            raise TeeError(
                f"rule {job.rule} runs under {payload.shell}, and an enclave has only bash", "Use bash."
            )
        sizing = size_enclave(
            job.threads,
            job.mem_mb,
            extra_threads=tools.extra_threads,
            extra_memory_mb=tools.extra_memory_mb,
            settings=self.enclave_settings(job, policy),
            node_has_edmm=has_edmm,
            shared=self.shares_enclave,
        )
        own = {
            name: text for name, text in payload.environment.items() if not name.startswith(("LD_", "BASH_"))
        }
        environment = {
            **own,
            **tools.environment,
            "LD_LIBRARY_PATH": ":".join(self.library_path(tools)),
            "MALLOC_ARENA_MAX": str(sizing.malloc_arenas),
        }
        return EnclaveJob(
            replace(spec, payload=replace(payload, environment=environment)), tools, sizing=sizing
        )


def analyses(jobs: Sequence[Job]) -> Iterator[tuple[Job, Analysis]]:
    """What the enclave's shell makes of each distinct command."""
    by_command = {job.command: job for job in jobs if job.command}
    return zip(by_command.values(), analyse_all(list(by_command)), strict=True)
