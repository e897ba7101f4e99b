"""A public job's command, started under the native watcher that sees each file that it opens."""

import json
import os
import selectors
import signal
import subprocess
import threading
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from snakemake_tee.core.errors import TeeError
from snakemake_tee.core.native import HOST
from snakemake_tee.core.resources import program

_PATIENCE_SECONDS = 5


@dataclass(frozen=True)
class Report:
    sealed: str | None = None
    """The sealed file for whose opening the command was stopped."""
    privileged: str | None = None
    """The program for whose start it was stopped, since a watched job cannot gain privileges."""
    unseen: str | None = None
    """Why it may have opened files unseen."""


class WatchedCommand:
    """As much of a `subprocess.Popen` with `shell=True` as Snakemake uses."""

    def __init__(self, command: str, executable: str | None = None, **options: Any) -> None:
        ours, theirs = os.pipe()
        self._channel = open(ours, "rb", buffering=0)  # noqa: SIM115 - `report` closes it.
        self._status: int | None = None
        with open(theirs, "wb"):
            arguments = [str(program(HOST)), "watch", str(theirs), executable or "/bin/sh", "-c", command]
            options.update(shell=False, pass_fds=[theirs])
            watcher = subprocess.Popen(arguments, **options)
        # The watcher stays for as long as any process that the command leaves behind.
        threading.Thread(target=watcher.wait, daemon=True).start()
        self.pid: int = self._next_answer()

    def _next_answer(self) -> Any:
        if (line := self._channel.readline()).strip():
            return json.loads(line)
        self._channel.close()
        raise TeeError(f"{HOST}, which watches a public job, ended before it", "Run again.")

    def wait(self) -> int:
        self._status = status = int(self._next_answer())
        return status

    def report(self) -> Report:
        """It gives processes that the command left behind a little time to end."""
        with self._channel, selectors.DefaultSelector() as selector:
            selector.register(self._channel, selectors.EVENT_READ)
            if self._status is not None and selector.select(_PATIENCE_SECONDS):
                return Report(**self._next_answer())
        return Report(unseen="a command left a process running")

    def kill(self, number: int = signal.SIGKILL) -> None:
        if self._status is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self) -> None:
        self.kill(signal.SIGTERM)
