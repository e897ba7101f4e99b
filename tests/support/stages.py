"""Fixtures: a remote run at two stages, restored for each test."""

import pytest
from lab import copy
from parties import Parties


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """The parties after approval, and after a run. Approvals name the cluster's folder, so it cannot move."""
    root = tmp_path_factory.mktemp("remote")
    parties = Parties(root / "live").with_small_workflow()
    copy(root / "live", root / "approved")
    parties.run()
    copy(root / "live", root / "finished")
    trust = parties.trust

    def restore(stage):
        copy(root / stage, root / "live")
        parties.trust = trust
        return parties

    return restore


@pytest.fixture
def approved(saved):
    return saved("approved")


@pytest.fixture
def finished(saved):
    return saved("finished")
