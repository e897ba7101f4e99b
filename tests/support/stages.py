"""Fixtures: a remote run at two stages, restored for each test."""

import subprocess

import pytest
from parties import Parties


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """The parties after approval, and after a run. Approvals name the cluster's folder, so it cannot move."""
    root = tmp_path_factory.mktemp("remote")
    parties = Parties(root / "live").with_small_workflow()
    subprocess.run(["cp", "-a", root / "live", root / "approved"], check=True)
    parties.run()
    subprocess.run(["cp", "-a", root / "live", root / "finished"], check=True)
    trust = parties.trust

    def restore(stage):
        subprocess.run(["rm", "-rf", root / "live"], check=True)
        subprocess.run(["cp", "-a", root / stage, root / "live"], check=True)
        parties.trust = trust
        return parties

    return restore


@pytest.fixture
def approved(saved):
    return saved("approved")


@pytest.fixture
def finished(saved):
    return saved("finished")
