"""The runner's shell under real Gramine, on sealed files, against bash on plain ones."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
from in_process import local_run
from lab import PROFILES, SHARED, Lab
from shell_generator import generate

from snakemake_tee.backends.launcher import launcher_for
from snakemake_tee.core.jobs import Job, Output, Payload
from snakemake_tee.core.policy import Policy
from snakemake_tee.core.project import Project

EXAMPLES = Path("/usr/share/doc/bowtie2/examples")
CASES_FILE = SHARED / "shell-cases.txt"
CASES = (
    [line for line in CASES_FILE.read_text().splitlines() if line[:1] != "#"] if CASES_FILE.exists() else []
)
PREPARE = f"""
    seq 1 50000 > a.txt; seq 50001 100000 > b.txt; cp {EXAMPLES}/reads/reads_[12].fq.gz .
    mkdir ref; zcat {EXAMPLES}/reference/lambda_virus.fa.gz > ref/ref.fa
    samtools faidx ref/ref.fa; bwa index ref/ref.fa; bowtie2-build -q ref/ref.fa ref/ref
"""


@pytest.fixture(scope="module")
def compare(tmp_path_factory):
    """Runs a command both ways, through the backend but without Snakemake, and compares `out`."""
    lab = Lab(tmp_path_factory.mktemp("shell"), "gramine")
    subprocess.run(["bash", "-ec", PREPARE], cwd=lab.raw, check=True, capture_output=True)
    lab.tee("init")
    sealed = sorted(path.name for path in lab.raw.iterdir() if path.is_file())
    lab.tee("seal", *(lab.raw / name for name in sealed), ".")
    shutil.copytree(lab.raw / "ref", lab.project / "ref")
    given = {*os.listdir(lab.project), ".tee"}
    environment = {"PATH": "/usr/bin:/bin", "LANG": "C.UTF-8"}

    def compare(command, folder):
        command = f"set -euo pipefail; {command}"
        shutil.copytree(lab.raw, folder / "plain")
        subprocess.run(
            ["bash", "-c", command], cwd=folder / "plain", env=environment, capture_output=True, check=True
        )
        subprocess.run(
            ["rm", "-rf", "--", *set(os.listdir(lab.project)) - given], cwd=lab.project, check=True
        )
        job = Job("case", {}, tuple(sealed), (Output("out"),), command=command, threads=2)
        with run.confidential_step(job, Payload("/bin/bash", command, environment)) as step:
            step.finish()
        assert lab.unseal("out") == (folder / "plain/out").read_bytes()

    with pytest.MonkeyPatch.context() as patch:
        for name in ("XDG_CONFIG_HOME", "XDG_CACHE_HOME"):
            patch.setenv(name, lab.env[name])
        project = Project(lab.project)
        run = local_run(launcher_for(PROFILES["gramine"][1], project, Policy()))
        yield compare


@pytest.mark.parametrize("command", CASES, ids=lambda command: command[:40])
def test_commands_that_pipelines_use(compare, command, tmp_path):
    compare(command, tmp_path)


@pytest.mark.parametrize("seed", range(30))
def test_generated_commands(compare, seed, tmp_path):
    compare(f"({generate(seed)}\n) || echo status $? >> out", tmp_path)


@pytest.mark.parametrize(
    "command",
    [
        "mkdir t; echo a > g; mv g t; cd t; mv g ..; cd ..; mv g t/; ls t > out",
        "split -l 30000 a.txt p_; gzip -n p_a?; gunzip p_aa.gz; tar -cf - p_* | tar -tf - > out",
        "t=$(mktemp -d); seq 5000 > $t/x; mv $t z; cp -r z w; rm -r z; cat w/* > out",
        "echo *.txt ref/*.fai > out; ls *.txt ref/ref.fa.fai >> out",
        "bowtie2 --no-unal --un unaligned -x ref/ref -U reads_1.fq.gz > out; cat unaligned >> out",
        "bowtie2 -u 100 -x ref/ref -U reads_1.fq.gz > out",
    ],
    ids=lambda command: command[:40],
)
def test_what_the_runner_supplies(compare, command, tmp_path):
    compare(command, tmp_path)
