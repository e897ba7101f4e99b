"""A broker in a thread that answers in capitals, and small helpers around it."""

import threading
import time
from contextlib import contextmanager
from types import SimpleNamespace

from snakemake_tee.transport.client import Client
from snakemake_tee.transport.server import serve

NAME = "0" * 32


@contextmanager
def serving(mailbox, answer=bytes.upper):
    broker = SimpleNamespace(asked=[], statuses=[], stop=threading.Event())

    def record(message):
        broker.asked.append(message)
        return answer(message)

    def refuse(reason):
        return f"refused: {reason}".encode()

    arguments = [mailbox, record, refuse, broker.stop, broker.statuses.append]
    thread = threading.Thread(target=serve, args=arguments, daemon=True)
    broker.said = lambda words: until(
        lambda: any(words in status for status in broker.statuses), broker.statuses
    )
    thread.start()
    try:
        yield broker
    finally:
        broker.stop.set()
        thread.join(5)
    assert not thread.is_alive()


def until(condition, explanation=None):
    deadline = time.monotonic() + 15
    while not condition():
        assert time.monotonic() < deadline, explanation
        time.sleep(0.005)


def ask(root, message, on_away=lambda: None, patience=20, **options):
    cancelled = threading.Event()
    timer = threading.Timer(patience, cancelled.set)
    timer.start()
    try:
        return Client(root, **options).ask(message, cancelled=cancelled, on_away=on_away)
    finally:
        timer.cancel()


def messages(root):
    return sorted(
        path.name for path in (root / ".tee" / "mail").iterdir() if path.suffix in (".request", ".reply")
    )
