"""Tools that share files and pipes, or rely on an ordinary file system, write what they write under bash."""

import random
import re
import shutil
import subprocess

import pytest
from in_process import local_run
from lab import SHARED, Lab

from snakemake_tee.backends.launcher import launcher_for
from snakemake_tee.core.jobs import Job, Output, Payload
from snakemake_tee.core.policy import Policy
from snakemake_tee.core.project import Project

CASES_FILE = SHARED / "tool-cases.txt"
CASES = (
    dict(re.findall(r"(?ms)^### (\w+)\n(.*?)(?=^### |\Z)", CASES_FILE.read_text()))
    if CASES_FILE.exists()
    else {}
)
ENVIRONMENT = {"PATH": "/usr/bin:/bin", "LANG": "C.UTF-8"}
PLACES = {"@I": "data/table.tsv", "@Q": "data/reads.fq", "@O": "results/out", "@D": "results"}


def write_inputs(lab):
    rng = random.Random(1)
    rows = (
        f"chr{rng.randint(1, 4)}\t{rng.randrange(10**5)}\tid{n}\t{rng.random():.4f}\n" for n in range(3000)
    )
    reads = (f"@r{n}\n{''.join(rng.choices('ACGT', k=50))}\n+\n{'I' * 50}\n" for n in range(3000))
    lab.seal(PLACES["@I"], "".join(rows))
    lab.seal(PLACES["@Q"], "".join(reads))


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    lab = Lab(tmp_path_factory.mktemp("tools"), "fuse")
    lab.tee("init")
    write_inputs(lab)
    return lab


@pytest.mark.parametrize("case", CASES)
def test_a_case_gives_bashs_bytes(lab, case, tmp_path, monkeypatch):
    command = "set -euo pipefail; " + re.sub("@[IQOD]", lambda mark: PLACES[mark[0]], CASES[case].strip())
    plain = shutil.copytree(lab.raw, tmp_path / "data").parent
    for folder in (plain, lab.project):
        shutil.rmtree(folder / PLACES["@D"], ignore_errors=True)
        (folder / PLACES["@D"]).mkdir()
    subprocess.run(["bash", "-c", command], cwd=plain, env=ENVIRONMENT, stdin=subprocess.DEVNULL, check=True)

    monkeypatch.setenv("XDG_CONFIG_HOME", lab.env["XDG_CONFIG_HOME"])
    run = local_run(launcher_for("sandbox", Project(lab.project), Policy()))
    job = Job(case, {}, (PLACES["@I"], PLACES["@Q"]), (Output(PLACES["@O"]),), command=command)
    with run.confidential_step(job, Payload("/bin/bash", command, ENVIRONMENT)) as step:
        step.finish()
    assert lab.unseal(PLACES["@O"]) == (plain / PLACES["@O"]).read_bytes()
