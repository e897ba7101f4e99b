import signal

import pytest
from lab import PROFILES, Lab
from needs import pytest_configure, pytest_runtest_makereport  # noqa: F401
from reruns import done  # noqa: F401
from stages import approved, finished, saved  # noqa: F401

# A background job ignores Ctrl-C, and so would every command that the tests start from it.
signal.signal(signal.SIGINT, signal.default_int_handler)


def new_lab(root, backend):
    lab = Lab(root, backend)
    lab.tee("init")
    return lab


@pytest.fixture
def lab(tmp_path):
    """A new project, for what does not depend on the backend."""
    return new_lab(tmp_path, None)


@pytest.fixture
def fuse_lab(tmp_path):
    return new_lab(tmp_path, "fuse")


@pytest.fixture
def gramine_lab(tmp_path):
    return new_lab(tmp_path, "gramine")


@pytest.fixture(params=["fuse", "memory"])
def sandbox_lab(tmp_path, request):
    return new_lab(tmp_path, request.param)


@pytest.fixture(params=PROFILES)
def any_lab(tmp_path, request):
    return new_lab(tmp_path, request.param)


# `make test-quick` leaves out these files, which run Snakemake or a LibOS many times.
SLOW = {
    *("test_examples", "test_packaging", "test_variant_calling", "test_features", "test_real_slurm"),
    *("test_jobs", "test_leaks", "test_many_inputs", "test_sandbox", "test_tool_cases", "test_sweep"),
    *("test_compare", "test_public_reads", "test_scratch", "test_shadow"),
    *("test_approving", "test_key_release", "test_keeping_work", "test_approved_units", "test_unit_receipts"),
    *("test_gramine_backend", "test_shell_under_gramine", "test_tools_under_gramine", "test_like_linux"),
    *("test_gramine_units", "test_run_globals", "test_touched_outputs", "test_start_handler"),
    "test_block_config",
    *("test_remote_runs", "test_pipes", "test_units", "test_unit_settings"),
    *("test_hostile_host", "test_containers", "test_whole_environments", "test_hardened_nodes"),
    *("test_occlum_runs", "test_occlum_remote", "test_occlum_staging", "test_shell_under_occlum"),
}


def pytest_itemcollected(item):
    if item.path.stem in SLOW or "[gramine" in item.name:
        item.add_marker("slow")
