"""The names that Snakemake looks for in an executor plugin."""

from typing import Any

from snakemake_tee.integration import contract, executor
from snakemake_tee.integration.settings import ExecutorSettings, common_settings
from snakemake_tee.integration.stacked_profiles import honour_all_profiles

__all__ = ["Executor", "ExecutorSettings", "common_settings"]

if contract.VERSION[:2] < contract.NEWEST:
    honour_all_profiles()


class Executor(executor.Executor):
    """Runs jobs here, unless the settings ask for one side of a Slurm run."""

    def __new__(cls, workflow: Any, logger: Any) -> Any:
        if workflow.executor_settings.slurm:
            from snakemake_tee.integration.slurm.options import submitting_executor

            return submitting_executor(workflow, logger)
        if workflow.executor_settings.order:
            from snakemake_tee.integration.slurm.node import NodeExecutor

            return NodeExecutor(workflow, logger)
        return super().__new__(cls)
