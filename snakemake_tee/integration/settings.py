"""The plugin's command-line settings."""

from argparse import ArgumentTypeError
from dataclasses import dataclass, field
from typing import Any, Optional

from snakemake_interface_executor_plugins.settings import CommonSettings, ExecutorSettingsBase

from snakemake_tee.backends import BUILT_IN, DEFAULT
from snakemake_tee.core.errors import TeeError
from snakemake_tee.integration import contract
from snakemake_tee.integration.profile_guard import checked_backend

# As a local executor the plugin gets every job. Snakemake would run a remote one's local rules itself.
# `--tee-slurm` changes this, and then takes those rules over.
common_settings = CommonSettings(
    non_local_exec=False,
    implies_no_shared_fs=False,
    job_deploy_sources=False,
    auto_deploy_default_storage_provider=False,
)


# Snakemake does not understand `| None`.
_Text = Optional[str]  # noqa: UP045
_Number = Optional[int]  # noqa: UP045


def _mebibytes(text: str | int) -> int:
    """Snakemake converts a value twice."""
    if not (str(text).isdecimal() and int(text)):
        raise ArgumentTypeError(f"`{text}` is not a size in MiB. Give a whole number, such as 65536.")
    return int(text)


def _option(default: object, text: str, **more: object) -> Any:
    return field(default=default, metadata={"help": text, **more})


@dataclass
class ExecutorSettings(ExecutorSettingsBase):
    backend: str = _option(
        DEFAULT, f"What runs confidential jobs: {', '.join(BUILT_IN)}.", type=checked_backend
    )
    staging: bool = _option(False, "Hold a sandbox job's files in private memory, even where there is FUSE.")
    broker: str = _option(
        "auto",
        "Where keys come from. By default the broker is remote unless the secret key is here.",
        choices=("auto", "in-process", "remote"),
    )
    fuse: bool = _option(False, "Run chains of confidential jobs that temp() files join as one unit.")
    scratch: _Text = _option(None, "A folder for jobs' encrypted working files, in place of .tee/work.")
    slurm: bool = _option(False, "Submit jobs through snakemake-executor-plugin-slurm.")
    partition: _Text = _option(None, "The Slurm partition for confidential jobs.")
    constraint: _Text = _option(None, "The node features that confidential jobs need, as for sbatch.")
    epc_mb: _Number = _option(None, "The MiB of a node's EPC that jobs may take together.", type=_mebibytes)
    order: _Text = _option(None, "Internal: what the submit host decided about this Slurm job.")
    insecure_quote_command: _Text = _option(
        None, "For tests: prints a quote for a MRENCLAVE and report data."
    )

    def __post_init__(self) -> None:
        try:
            contract.check()
        except TeeError as error:
            raise SystemExit(f"snakemake-tee: {error}") from None

        from snakemake_tee.integration.checkpoints import remember_finished_checkpoints
        from snakemake_tee.integration.host_reads import explain_reads_of_sealed_files
        from snakemake_tee.integration.parsed_values import remember_parsed_values

        explain_reads_of_sealed_files()
        remember_finished_checkpoints()
        remember_parsed_values()
        # Snakemake builds the settings before it first asks whether the executor is a local one.
        common_settings.non_local_exec = self.slurm
        common_settings.pass_envvar_declarations_to_cmd = not self.slurm
        if self.slurm:
            from snakemake_tee.integration.slurm.options import adopt_command_line

            self.official = adopt_command_line()
