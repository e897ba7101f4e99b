"""Tools that share files and pipes, or rely on an ordinary file system, write what they write under bash."""

import random
import re

import pipe_rules
import pytest
from lab import SHARED
from needs import needs_commands
from twin import Twin

CASES_FILE = SHARED / "tool-cases.txt"
CASES = (
    dict(re.findall(r"(?ms)^### (\w+)\n(.*?)(?=^### |\Z)", CASES_FILE.read_text()))
    if CASES_FILE.exists()
    else {}
)
PLACES = {"@I": "data/table.tsv", "@Q": "data/reads.fq", "@O": "results/out", "@D": "results"}


@pytest.fixture(scope="module")
def twin(request, tmp_path_factory):
    twin, rng = Twin(tmp_path_factory.mktemp("tools"), request.param), random.Random(1)
    rows = (
        f"chr{rng.randint(1, 4)}\t{rng.randrange(10**5)}\tid{n}\t{rng.random():.4f}\n" for n in range(3000)
    )
    reads = (f"@r{n}\n{''.join(rng.choices('ACGT', k=50))}\n+\n{'I' * 50}\n" for n in range(3000))
    twin.write(PLACES["@I"], "".join(rows), twin.raw)
    twin.write(PLACES["@Q"], "".join(reads), twin.raw)
    return twin.give()


def command_of(case):
    return re.sub("@[IQOD]", lambda mark: PLACES[mark[0]], CASES[case].strip())


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("twin", ["fuse", "gramine"], indirect=True)
def test_a_case_gives_bashs_bytes(twin, case):
    twin.compare(command_of(case), PLACES["@O"])


@needs_commands("strace")
@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("twin", ["gramine"], indirect=True)
def test_a_case_keeps_the_rules_of_pipes_on_sgx(twin, case, tmp_path):
    with pipe_rules.enforced(tmp_path / "trace") as prefix:
        twin.compare(command_of(case), PLACES["@O"], prefix=prefix)
