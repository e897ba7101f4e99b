"""The plugin's command-line settings."""

from dataclasses import dataclass, field
from typing import Optional

from snakemake_interface_executor_plugins.settings import CommonSettings, ExecutorSettingsBase

from snakemake_tee.backends import NAMES

# As a local executor the plugin gets every job. Snakemake would run a remote one's local rules itself.
common_settings = CommonSettings(
    non_local_exec=False,
    implies_no_shared_fs=False,
    job_deploy_sources=False,
    auto_deploy_default_storage_provider=False,
)


@dataclass
class ExecutorSettings(ExecutorSettingsBase):
    backend: str = field(
        default="sandbox", metadata={"help": "What runs confidential jobs.", "choices": NAMES}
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
    insecure_quote_command: Optional[str] = field(  # noqa: UP045 - Snakemake does not understand `| None`.
        default=None,
        metadata={"help": "For tests: prints a quote for the MRENCLAVE and report data that it is given."},
    )
