"""What the plugin assumes of Snakemake's private API. Check these before widening the version range."""

import inspect
import subprocess
import sys
from importlib import import_module

from lab import REPOSITORY
from snakemake.executors import local


def test_every_command_starts_at_one_call():
    source = inspect.getsource(import_module("snakemake.shell"))
    assert source.count("sp.Popen(") == 1
    assert "import subprocess as sp" in source


def test_the_local_executor_sends_every_job_through_the_methods_that_we_replace():
    for method in (local.Executor.run_job, local.Executor.run_group_job):
        assert "self.run_single_job(" in inspect.getsource(method)
    assert inspect.getsource(local.Executor.run_single_job).count("self.cached_or_run") == 2
    assert "self.spawn_job" in inspect.getsource(local.Executor.run_single_job)
    assert "conda_env" in inspect.signature(local.run_wrapper).parameters


def test_a_confidential_command_and_its_environment_equal_a_plain_runs(lab):
    lab.seal("in", "ACGT")
    lab.write(
        "inner.smk",
        """
        shell.prefix("set -eu; PREFIX=yes; ")
        rule step:
            input: "in"
            output: "out"
            threads: 2
            shell: "echo $PREFIX $OMP_NUM_THREADS $TMPDIR $PWD $- $0 > out"
        """,
    )
    lab.write("Snakefile", "module m:\n snakefile: 'inner.smk'\nuse rule * from m")
    lab.call("snakemake", "-c2", "out")
    expected = (lab.project / "out").read_bytes()
    lab.run("out", "--force")
    assert lab.unseal("out").split()[:-1] == expected.split()[:-1]


def test_only_the_integration_package_imports_snakemake():
    importers = [
        path.relative_to(REPOSITORY / "snakemake_tee").parts[0]
        for path in (REPOSITORY / "snakemake_tee").rglob("*.py")
        if any(
            line.strip().startswith(("import snakemake\n", "from snakemake.", "from snakemake_interface"))
            for line in path.open()
        )
    ]
    assert set(importers) - {"data"} == {"integration"}


def test_plain_snakemake_does_not_pay_for_the_plugin():
    code = "import sys, snakemake_executor_plugin_tee; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert "snakemake_tee.integration.executor" in loaded
    assert "snakemake_tee.core.jobs" not in loaded
