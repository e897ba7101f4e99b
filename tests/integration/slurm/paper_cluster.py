"""Snakemake's real scheduler and the plugin's groups, with a cluster that only makes empty outputs.

It takes Snakemake's arguments, and prints each submission's rules and params.
A job with the resource `fails=1` does so.
"""

import json
import sys
from pathlib import Path

import snakemake.cli
from snakemake.dag import DAG
from snakemake.executors import dryrun
from snakemake_interface_executor_plugins.executors.base import SubmittedJobInfo
from snakemake_interface_executor_plugins.registry import ExecutorPluginRegistry
from snakemake_interface_executor_plugins.settings import CommonSettings

from snakemake_tee.integration.dispatch import Planner
from snakemake_tee.integration.pipes import jobs_of
from snakemake_tee.integration.scheduling import steer_selection
from snakemake_tee.integration.settings import ExecutorSettings
from snakemake_tee.integration.slurm.groups import Groups

common_settings = CommonSettings(
    non_local_exec=True,
    implies_no_shared_fs=False,
    job_deploy_sources=False,
    auto_deploy_default_storage_provider=False,
)


class Executor(dryrun.Executor):
    def __init__(self, workflow, logger):
        super().__init__(workflow, logger)
        settings = ExecutorSettings(backend="sandbox", fuse=True)
        settings.slurm = True
        self._groups = Groups(Planner(workflow, settings))
        steer_selection(workflow, self._groups.select)

    def run_job(self, item):
        jobs, finished = jobs_of(item), set()
        print(json.dumps({job.name: list(job.params) for job in jobs}))
        for job in jobs:
            if job.resources.get("fails") or not all(Path(file).exists() for file in job.input):
                self._groups.keep_finished(item, finished)
                self.report_job_error(SubmittedJobInfo(item))
                return
            for file in job.output:
                Path(file).touch()
            finished.add(job)
        self.report_job_success(SubmittedJobInfo(item))


if __name__ == "__main__":
    # Snakemake builds its groups in the order of a set.
    unordered = DAG.needrun_jobs
    DAG.needrun_jobs = lambda *given, **options: iter(sorted(unordered(*given, **options), key=str))
    ExecutorPluginRegistry().register_plugin("snakemake_executor_plugin_paper", sys.modules[__name__])
    quick = ["--scheduler=greedy", "--latency-wait=0"]
    snakemake.cli.main(["--executor=paper", "--jobs=1", *quick, *sys.argv[1:]])
