"""The plugin's command-line settings."""

from dataclasses import dataclass, field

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
