"""The broker's loop: take requests from a mailbox, answer them, and outlast whatever the cluster does."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Protocol

from snakemake_tee.core.text import printable
from snakemake_tee.transport.folder import MAX_REPLY_BYTES, Request

FIRST_RETRY_SECONDS = 0.25
LONGEST_RETRY_SECONDS = 30.0


Answer = Callable[[bytes], bytes]
Refuse = Callable[[str], bytes]
OnStatus = Callable[[str], None]


class Session(Protocol):
    """Both methods raise `OSError` when the mailbox is lost."""

    def poll(self) -> list[Request]: ...

    def reply(self, name: str, body: bytes) -> None: ...


class Mailbox(Protocol):
    def connect(self, stop: threading.Event) -> AbstractContextManager[Session]: ...


def serve(
    mailbox: Mailbox, answer: Answer, refuse: Refuse, stop: threading.Event, on_status: OnStatus
) -> None:
    """Answer requests, one at a time, until `stop` is set.

    A request comes again if its reply did not arrive, so `answer` must be idempotent. `refuse` makes the
    reply to one that cannot be answered. `on_status` gets printable lines, never the same twice in a row.
    """
    last_status = ""

    def say(status: str) -> None:
        nonlocal last_status
        if status != last_status:
            last_status = status
            on_status(printable(status[:1000]))

    def respond(request: Request) -> bytes:
        if request.problem:
            reason = printable(f"the request {request.problem[:1000]}")
        else:
            try:
                reply = answer(request.body)
            except Exception as error:
                # The request would come again after a restart, and stop the broker each time.
                say(f"failed to answer a request: {type(error).__name__}: {error}")
                return refuse("the broker failed on this request; its own output says why")
            if len(reply) <= MAX_REPLY_BYTES:
                return reply
            reason = f"the reply would be larger than {MAX_REPLY_BYTES >> 20} MiB"
        say(f"refused: {reason}")
        return refuse(reason)

    delay = FIRST_RETRY_SECONDS
    while not stop.is_set():
        connected = None
        try:
            with mailbox.connect(stop) as session:
                connected = time.monotonic()
                say(f"serving {mailbox}")
                while not stop.is_set():
                    for request in session.poll():
                        if not stop.is_set():
                            session.reply(request.name, respond(request))
        except OSError as error:
            if stop.is_set():
                return
            if connected and time.monotonic() - connected > LONGEST_RETRY_SECONDS:
                delay = FIRST_RETRY_SECONDS
            say(f"{'lost' if connected else 'cannot reach'} {mailbox}: {error}; trying again in {delay:g} s")
            stop.wait(delay)
            delay = min(delay * 2, LONGEST_RETRY_SECONDS)


@contextmanager
def serving(mailbox: Mailbox, answer: Answer, refuse: Refuse, on_status: OnStatus) -> Iterator[None]:
    """As `serve`, on a thread that ends with the block."""
    stop = threading.Event()
    thread = threading.Thread(target=serve, args=(mailbox, answer, refuse, stop, on_status), daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
