"""The runner's shell under real Gramine, on sealed files, against bash on plain ones."""

import subprocess
from pathlib import Path

import pytest
from lab import SHARED
from shell_generator import generate
from twin import Twin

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
def twin(tmp_path_factory):
    twin = Twin(tmp_path_factory.mktemp("shell"), "gramine")
    subprocess.run(["bash", "-ec", PREPARE], cwd=twin.raw, check=True, capture_output=True)
    return twin.give(public=["ref"])


@pytest.mark.parametrize("command", CASES, ids=lambda command: command[:40])
def test_commands_that_pipelines_use(twin, command):
    twin.compare(command)


@pytest.mark.parametrize("seed", range(30))
def test_generated_commands(twin, seed):
    twin.compare(f"({generate(seed)}\n) || echo status $? >> out")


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
def test_moves_globs_and_wrappers(twin, command):
    twin.compare(command)
