"""A node's side of the mailbox: leave a request, and wait for the broker's reply."""

import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from snakemake_tee.core.errors import FREE_SPACE, TeeError, explanation
from snakemake_tee.transport import folder
from snakemake_tee.transport.folder import HEARTBEAT, REPLY, REQUEST, MailFolder, Unusable

_LONGEST_PAUSE_SECONDS = 0.04
_CHECK_SECONDS = 0.25
# Errors come and go on a network file system, and when several nodes create the mailbox at once.
_TROUBLE_SECONDS = 1.0


class Cancelled(TeeError):
    def __init__(self) -> None:
        super().__init__("cancelled while waiting for the broker", "Run again.")


class Client:
    """Any number of threads, processes and nodes may ask at once."""

    def __init__(self, project_root: Path, *, away_after: float = 10) -> None:
        self._root = os.path.realpath(project_root)
        self._away_after = away_after
        self._alive_at = float("-inf")

    def ask(self, message: bytes, *, cancelled: threading.Event, on_away: Callable[[], None]) -> bytes:
        """Wait for as long as it takes. `on_away` is called at most once, if the heartbeat stands still."""
        if not 0 < len(message) <= folder.MAX_REQUEST_BYTES:
            raise TeeError(
                f"a message to the broker has {len(message)} bytes, and must have from 1 to 4 MiB",
                "Split the job, so that it has fewer files.",
            )
        # The clock only makes older requests sort first.
        name = f"{time.time_ns() >> 20:012x}{os.urandom(10).hex()}"
        try:
            return self._wait(name, message, cancelled, on_away)
        finally:
            with suppress(OSError), folder.opened(self._root) as mail:
                if mail.remove(name + REQUEST):
                    mail.remove(name + REPLY)

    def await_broker(self, on_away: Callable[[], None]) -> None:
        """Wait until the heartbeat moves, unless it did a moment ago. `on_away` is called at most once."""
        started, told = time.monotonic(), False
        if started - self._alive_at < self._away_after:
            return
        first = self._look()
        while self._look() in (first, None):
            if not told and time.monotonic() - started > self._away_after / (1 if first else 5):
                told = True
                on_away()
            time.sleep(_CHECK_SECONDS)
        self._alive_at = time.monotonic()

    def _look(self) -> bytes | None:
        with folder.opened(self._root) as mail:
            return _heartbeat(mail)

    def _wait(
        self, name: str, message: bytes, cancelled: threading.Event, on_away: Callable[[], None]
    ) -> bytes:
        started = changed = failing_since = next_check = time.monotonic()
        beat, told, failing = None, False, False
        while not cancelled.is_set():
            now = time.monotonic()
            try:
                with folder.opened(self._root) as mail:
                    with suppress(FileNotFoundError):
                        return mail.read(name + REPLY, folder.MAX_REPLY_BYTES)
                    if now >= next_check:
                        # The first time, and again if someone has cleared the folder.
                        if not mail.has(name + REQUEST):
                            mail.write(name + REQUEST, message)
                        if (latest := _heartbeat(mail)) != beat:
                            beat, changed = latest, now
                        next_check = now + _CHECK_SECONDS
                failing = False
            except Unusable as error:
                raise TeeError(
                    f"the broker's reply {error}", "Something else is writing to .tee/mail."
                ) from None
            except OSError as error:
                if not failing:
                    failing, failing_since = True, now
                elif now - failing_since > _TROUBLE_SECONDS:
                    raise self._explain(error) from error
            # Without any heartbeat, no broker has ever been here.
            if not told and not failing and now - changed > self._away_after / (1 if beat else 5):
                told = True
                on_away()
            cancelled.wait(folder.pause(now - started, _LONGEST_PAUSE_SECONDS))
        raise Cancelled

    def _explain(self, error: OSError) -> TeeError:
        full = explanation(error).remedy == FREE_SPACE
        return TeeError(
            f"cannot use {self._root}/.tee/mail: {error.strerror}",
            FREE_SPACE
            if full
            else "It must be a folder that both Snakemake and the broker can write, not a link.",
        )


def _heartbeat(mail: MailFolder) -> bytes | None:
    try:
        return mail.read(HEARTBEAT, 64)
    except (OSError, Unusable):
        return None
