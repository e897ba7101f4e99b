"""Each command starts in a fresh process. Most other tests start from one that has Snakemake imported."""

import subprocess
import sys

import pytest

from snakemake_tee.cli import VERBS


@pytest.mark.parametrize("verb", VERBS)
def test_a_command_starts(verb):
    code = "import sys; from snakemake_tee.cli import main; sys.exit(main())"
    done = subprocess.run([sys.executable, "-c", code, verb, "--help"], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "") and f"snakemake-tee {verb}" in done.stdout
