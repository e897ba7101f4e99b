"""Times commands that take turns on the machine, so that each meets the same changes in its speed.

Only one runs at a time, with all the cores. Its time is the sum of its turns.
"""

import os
import select
import shlex
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from itertools import cycle
from pathlib import Path

import psutil

# Long beside a wait for the disk, which goes on between turns, and short beside the machine's changes.
TURN_SECONDS = float(os.environ.get("TURN_SECONDS", 0.25))
# On a virtual machine, the first to ask for much memory gets it more quickly. This settles who that is.
HEAD_START_SECONDS = 1.5


class Contender:
    """A command that runs only during its turns."""

    def __init__(self, command: Sequence[str | Path], folder: Path) -> None:
        self._command, self._folder, self._log = command, folder, folder.with_suffix(".log")
        self._processes: dict[psutil.Process, int] = {}
        """Each with its pidfd. psutil signals so slowly that a run with more processes would lose by it."""
        self.seconds, self.has_ended = 0.0, False

    def take_turn(self, seconds: float) -> None:
        if self.has_ended:
            # Otherwise the last to end would be the only one whose own sleeps count in full.
            time.sleep(seconds)
            return
        self._check_pause()
        began = time.perf_counter()
        if not self._processes:
            self._start()
        self.signal(signal.SIGCONT)
        self.has_ended = bool(select.select([self._processes[self._first]], [], [], seconds)[0])
        self.signal(signal.SIGSTOP)
        ended = time.perf_counter()
        if self.has_ended:
            self._finish()
        elif self._stop_new_processes():
            ended = time.perf_counter()
        # Gramine wakes its own threads with SIGCONT, which now and then undoes the first stop.
        self.signal(signal.SIGSTOP)
        self.seconds += ended - began

    def signal(self, number: int) -> None:
        for descriptor in self._processes.values():
            with suppress(ProcessLookupError):
                signal.pidfd_send_signal(descriptor, number)

    def _start(self) -> None:
        with self._log.open("wb") as log:
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            self._first = psutil.Popen(self._command, cwd=self._folder, **streams)
        self._processes[self._first] = os.pidfd_open(self._first.pid)

    def _stop_new_processes(self) -> bool:
        """Whether there were any, which have run until now."""
        known = len(self._processes)
        while new := set(self._first.children(recursive=True)) - self._processes.keys():
            for process in new:
                with suppress(ProcessLookupError):
                    self._processes[process] = os.pidfd_open(process.pid)
            self.signal(signal.SIGSTOP)
        return len(self._processes) > known

    def _check_pause(self) -> None:
        for process in filter(psutil.Process.is_running, self._processes):
            with suppress(psutil.NoSuchProcess):
                if process.status() in (psutil.STATUS_RUNNING, psutil.STATUS_SLEEPING):
                    sys.exit(f"{process.name()} ran on between its turns. Set TURN_SECONDS=3600.")

    def _finish(self) -> None:
        while self._processes:
            os.close(self._processes.popitem()[1])
        if self._first.wait():
            sys.exit(f"{shlex.join(map(str, self._command))} failed:\n{self._log.read_text()[-3000:]}")


def take_turns(contenders: Sequence[Contender]) -> None:
    """The first has a head start, so a fair comparison runs them in both orders."""
    try:
        for turn, one in enumerate(cycle(contenders)):
            if all(other.has_ended for other in contenders):
                return
            one.take_turn(TURN_SECONDS + (0 if turn else HEAD_START_SECONDS))
    finally:
        for one in contenders:
            one.signal(signal.SIGCONT)
