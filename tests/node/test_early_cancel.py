"""A job that is given up while its runner starts leaves nothing behind, and nothing waits for it."""

import psutil
from lab import wait_until
from twin import Twin


def test_a_child_that_is_not_yet_bound_to_its_launcher_ends_with_it(tmp_path):
    """So is bubblewrap's, for its first moments."""
    twin, mark = Twin(tmp_path, "fuse").give(), tmp_path / "outlived"
    launcher = ["sh", "-c", '{ sleep 30; touch "$0"; } & wait', str(mark)]
    with twin.started("true > out", prefix=launcher) as step:
        wait_until(lambda: len(psutil.Process(step.process.pid).children(recursive=True)) == 2)
    assert not mark.exists()
