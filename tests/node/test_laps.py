"""Each job of a unit gets its own usage figures, or none."""

import os
import socket
from contextlib import ExitStack

from snakemake_tee.node import laps


def test_a_late_answer_is_not_given_to_another_job_and_later_jobs_get_theirs(monkeypatch):
    monkeypatch.setattr(laps, "_PATIENCE_SECONDS", 0.05)
    with ExitStack() as resources:
        unit = laps.Laps(resources)
        watcher = resources.enter_context(socket.socket(fileno=os.dup(*unit.popen_options()["pass_fds"])))
        unit.note_launch()
        unit.note_start([0])
        watcher.sendall(b'"fir')
        assert unit.usage_at_end(0) is None
        unit.note_start([1])
        watcher.sendall(b'st"\n')
        assert unit.usage_at_end(1) is None
        unit.note_start([2])
        watcher.sendall(b'"between"\n"third"\n')
        assert unit.usage_at_end(2) == "third"
        unit.note_start([3])
        watcher.close()
        assert unit.usage_at_end(3) is None
