"""The plugin's command-line settings."""

from dataclasses import dataclass, field
from typing import Optional

from snakemake_interface_executor_plugins.settings import CommonSettings, ExecutorSettingsBase

from snakemake_tee.backends import BUILT_IN, DEFAULT

# As a local executor the plugin gets every job. Snakemake would run a remote one's local rules itself.
# `--tee-slurm` changes this, and then takes those rules over.
common_settings = CommonSettings(
    non_local_exec=False,
    implies_no_shared_fs=False,
    job_deploy_sources=False,
    auto_deploy_default_storage_provider=False,
)


@dataclass
class ExecutorSettings(ExecutorSettingsBase):
    backend: str = field(
        default=DEFAULT, metadata={"help": f"What runs confidential jobs: {', '.join(BUILT_IN)}."}
    )
    staging: bool = field(
        default=False,
        metadata={"help": "Hold a sandbox job's files in private memory, even where FUSE is available."},
    )
    broker: str = field(
        default="auto",
        metadata={
            "help": "Where keys come from. By default the broker is remote unless the secret key is here.",
            "choices": ("auto", "in-process", "remote"),
        },
    )
    scratch: Optional[str] = field(  # noqa: UP045
        default=None,
        metadata={"help": "A folder for jobs' encrypted working files, in place of .tee/work."},
    )
    slurm: bool = field(
        default=False, metadata={"help": "Submit jobs through snakemake-executor-plugin-slurm."}
    )
    partition: Optional[str] = field(  # noqa: UP045
        default=None, metadata={"help": "The Slurm partition for confidential jobs."}
    )
    constraint: Optional[str] = field(  # noqa: UP045
        default=None, metadata={"help": "The node features that confidential jobs need, as for sbatch."}
    )
    order: Optional[str] = field(  # noqa: UP045
        default=None, metadata={"help": "Internal: what the submit host decided about this Slurm job."}
    )
    insecure_quote_command: Optional[str] = field(  # noqa: UP045 - Snakemake does not understand `| None`.
        default=None,
        metadata={"help": "For tests: prints a quote for the MRENCLAVE and report data that it is given."},
    )

    def __post_init__(self) -> None:
        from snakemake_tee.integration.host_reads import explain_reads_of_sealed_files

        explain_reads_of_sealed_files()
        # Snakemake builds the settings before it first asks whether the executor is a local one.
        common_settings.non_local_exec = self.slurm
        common_settings.pass_envvar_declarations_to_cmd = not self.slurm
        if self.slurm:
            from snakemake_tee.integration.slurm.options import adopt_command_line

            self.official = adopt_command_line()
