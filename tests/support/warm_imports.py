"""What warm_start's server imports once: Snakemake and its libraries, but nothing of the product."""

import os
from importlib import import_module

# Threads would not survive the fork, and the Slurm plugin must find no cluster when it is imported.
os.environ.update(OPENBLAS_NUM_THREADS="1", SLURM_CONF=os.devnull)
for name in (
    "snakemake.cli",
    "snakemake.report.html_reporter",
    "snakemake.script",
    "snakemake_executor_plugin_slurm",
    "pytest",
    "nbformat",
    "pulp",
    "smart_open",
    "pydantic.main",
    "rich.console",
    "cryptography.x509",
):
    import_module(name)
