"""For modules whose fixture `twice_run` leaves a copy of its lab in `saved`."""

import pytest
from lab import copy


@pytest.fixture
def done(twice_run):
    copy(twice_run.root.with_name("saved"), twice_run.root)
    return twice_run


def steps(lab):
    return sorted(lab.project.glob(".tee/steps/*"))
