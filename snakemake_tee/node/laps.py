"""What each job of a unit uses, where only the runner's processes as a whole can be measured.

The program that watches them tells what they have used since it was last asked. That is one job's own only if
no other ran meanwhile.
"""

import json
import os
import socket
from collections.abc import Collection
from contextlib import ExitStack, suppress
from typing import Any

_VARIABLE = "SNAKEMAKE_TEE_LAPS"
_PATIENCE_SECONDS = 5


class Laps:
    """It is not safe for several threads at once."""

    def __init__(self, resources: ExitStack) -> None:
        self._ours, self._theirs = map(resources.enter_context, socket.socketpair())
        self._ours.settimeout(_PATIENCE_SECONDS)
        self._received = b""
        self._running: set[int] = set()
        self._alone: int | None = None
        self._has_begun, self._is_behind, self._unread = False, False, 0

    def popen_options(self) -> dict[str, Any]:
        number = self._theirs.fileno()
        return {"pass_fds": [number], "env": os.environ | {_VARIABLE: str(number)}}

    def note_launch(self) -> None:
        self._theirs.close()

    def note_start(self, members: Collection[int]) -> None:
        self._running.update(members)
        self._alone = min(members) if len(self._running) == 1 else None
        if self._is_behind:
            self._last_answer()
            # The watcher ends a lap when it answers, so a late answer would take some of this job's usage.
            self._alone = None if self._is_behind else self._alone
        # The first job bears the runner's start.
        if self._has_begun and self._alone is not None:
            self._end_lap()
        self._has_begun = True

    def usage_at_end(self, member: int) -> Any:
        """None if it did not run alone."""
        was_alone = member in self._running and member == self._alone
        self._running.discard(member)
        if not was_alone:
            return None
        self._end_lap()
        return self._last_answer()

    def _last_answer(self) -> Any:
        """None if it does not come in time."""
        with suppress(OSError):
            while self._received.count(b"\n") < self._unread and (more := self._ours.recv(1 << 16)):
                self._received += more
        *answers, self._received = self._received.split(b"\n", self._unread)
        self._unread -= len(answers)
        self._is_behind = self._unread > 0
        return None if self._is_behind else json.loads(answers[-1])

    def _end_lap(self) -> None:
        self._unread += 1
        # The watcher tells of the last lap unasked, as it ends.
        with suppress(OSError):
            self._ours.send(b"?")
