"""The names that Snakemake looks for in an executor plugin."""

from snakemake_tee.integration.executor import Executor
from snakemake_tee.integration.settings import ExecutorSettings, common_settings

__all__ = ["Executor", "ExecutorSettings", "common_settings"]
