"""Turns `--tee-slurm` into a cluster run with the official plugin's own settings."""

import inspect
import shutil
from argparse import Namespace
from typing import Any

from snakemake.exceptions import WorkflowError
from snakemake_interface_executor_plugins.registry import ExecutorPluginRegistry
from snakemake_interface_executor_plugins.settings import SharedFSUsage


def adopt_command_line() -> Any:
    """The official plugin's settings, or None without it. Call it while Snakemake builds this plugin's.

    Snakemake builds only the chosen plugin's settings, and shows the parsed options to no plugin.
    """
    frame = inspect.currentframe()
    while frame and frame.f_code.co_name != "get_settings":
        frame = frame.f_back
    options: Namespace | None = frame.f_locals["args"] if frame else None
    if options and options.cores == 0:
        # A profile cannot otherwise take back the `cores` of the one before it.
        options.cores = None
    registry = ExecutorPluginRegistry()
    if not registry.is_installed("slurm"):
        return None
    plugin = registry.get_plugin("slurm")
    return plugin.get_settings(options) if options else plugin.settings_cls()


def submitting_executor(workflow: Any, logger: Any) -> Any:
    if workflow.executor_settings.official is None:
        raise WorkflowError(
            "snakemake-executor-plugin-slurm is not installed\n"
            "  Run `pip install 'snakemake-executor-plugin-slurm>=2.8,<2.9'`."
        )
    if not shutil.which("sbatch"):
        raise WorkflowError(
            "there is no sbatch here\n  Run on a submit host, or leave out the slurm profile."
        )
    if workflow.remote_execution_settings.immediate_submit:
        raise WorkflowError(
            "--immediate-submit would end Snakemake while its jobs still need it\n"
            "  Leave it out, and keep Snakemake running, as under tmux."
        )
    if SharedFSUsage.INPUT_OUTPUT not in workflow.storage_settings.shared_fs_usage:
        raise WorkflowError(
            "the nodes must share the project's folder with the submit host\n"
            "  Add `input-output` to --shared-fs-usage."
        )
    from snakemake_tee.integration.slurm.submitting import SubmittingExecutor

    return SubmittingExecutor(workflow, logger)
