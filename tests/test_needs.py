"""A green run with TEE_REQUIRE has skipped nothing that it names."""

import os
import subprocess
import sys

import pytest
from lab import REPOSITORY

TESTS = """
import pytest
from needs import needs, skip_without

@needs("gramine", False, "absent")
def test_marked(): pass

@pytest.fixture
def cluster(): skip_without("slurm", "absent")

def test_through_a_fixture(cluster): pass

@pytest.mark.parametrize("case", [])
def test_without_cases(case): pass

def test_that_does_not_apply(): pytest.skip("this machine has SGX")
"""


@pytest.mark.parametrize(
    ("required", "status", "said"),
    [
        ("", 0, "4 skipped"),
        ("occlum", 0, "4 skipped"),
        ("Gramine, slurm", 1, "2 skipped, 2 errors"),
        ("all", 1, "1 skipped, 3 errors"),
        ("gramin", 4, "TEE_REQUIRE names gramin"),
    ],
)
def test_a_required_skip_fails(tmp_path, required, status, said):
    (tmp_path / "test_it.py").write_text(TESTS)
    support = str(REPOSITORY / "tests/support")
    variables = {"TEE_REQUIRE": required, "PYTHONPATH": support, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    command = [sys.executable, "-m", "pytest", "-p", "needs"]
    done = subprocess.run(command, cwd=tmp_path, env=os.environ | variables, capture_output=True, text=True)
    assert done.returncode == status and said in done.stdout + done.stderr
