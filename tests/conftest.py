import signal

import pytest
from lab import PROFILES, Lab
from needs import pytest_configure, pytest_runtest_makereport  # noqa: F401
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
