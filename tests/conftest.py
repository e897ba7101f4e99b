import pytest
from lab import PROFILES, Lab

from snakemake_tee.backends import namespaces


def new_lab(root, backend):
    if backend == "fuse" and (obstacle := namespaces.fuse_obstacle()):
        pytest.skip(obstacle)
    lab = Lab(root, backend)
    lab.tee("init")
    return lab


@pytest.fixture
def lab(tmp_path):
    """A new project, for what does not depend on the backend."""
    return new_lab(tmp_path, "memory" if namespaces.fuse_obstacle() else "fuse")


@pytest.fixture
def fuse_lab(tmp_path):
    return new_lab(tmp_path, "fuse")


@pytest.fixture(params=["fuse", "memory"])
def sandbox_lab(tmp_path, request):
    return new_lab(tmp_path, request.param)


@pytest.fixture(params=PROFILES)
def any_lab(tmp_path, request):
    return new_lab(tmp_path, request.param)
