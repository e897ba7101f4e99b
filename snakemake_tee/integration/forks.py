"""Copies of this process as it was at one moment, so that the workflow's Python can be made to forget."""

import os
import pickle
import signal
import socket
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from logging import StreamHandler
from multiprocessing.connection import Connection, Pipe
from typing import IO, Any, Concatenate, Generic, ParamSpec, TypeVar

from snakemake.exceptions import format_exception_to_string
from snakemake.logging import logger

from snakemake_tee.core.errors import TeeError
from snakemake_tee.core.text import printable

Subject = TypeVar("Subject")
Result = TypeVar("Result")
Arguments = ParamSpec("Arguments")
_MOST_SHOWN = 1 << 16
_FAILED = TeeError(
    "the owner's workflow failed on the checkpoint's result, and the broker's output says why",
    "Its functions can see the names of a checkpoint's files, and read its released outputs. "
    "Correct the workflow, and approve again.",
)


class Fork(Generic[Subject]):
    """It ends when it is closed, or when this process does."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def call(
        self,
        method: Callable[Concatenate[Subject, Arguments], Result],
        *arguments: Arguments.args,
        **options: Arguments.kwargs,
    ) -> Result:
        """On its copy of the subject. What it prints or raises may quote a released file, so is escaped."""
        try:
            self._connection.send((method, arguments, options))
            reply, printed = self._connection.recv()
        except (EOFError, OSError):
            raise _ended() from None
        for line in printed.splitlines():
            print(f"  | {printable(line)}", file=sys.stderr, flush=True)
        result: Result | TeeError = pickle.loads(reply)
        if isinstance(result, TeeError):
            raise TeeError(_escaped(result.cause), _escaped(result.remedy))
        return result

    def close(self) -> None:
        self._connection.close()


class Origin(Generic[Subject]):
    """A process that only waits and forks. Make it before the broker has its threads, locks and pipes."""

    def __init__(self, subject: Subject, workflow: Any) -> None:
        self._socket, theirs = socket.socketpair()
        sys.stdout.flush()
        sys.stderr.flush()
        self._pid = _in_child(lambda: self._fork_on_demand(theirs, subject, workflow))
        theirs.close()

    def fork(self) -> Fork[Subject]:
        ours, theirs = socket.socketpair()
        with ours, theirs:
            try:
                socket.send_fds(self._socket, [b"."], [theirs.fileno()])
            except OSError:
                raise _ended() from None
            return Fork(Connection(ours.detach()))

    def close(self) -> None:
        self._socket.shutdown(socket.SHUT_RDWR)
        self._socket.close()
        os.waitpid(self._pid, 0)

    def _fork_on_demand(self, requests: socket.socket, subject: Subject, workflow: Any) -> None:
        def serve() -> None:
            requests.close()
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            threading.Thread(target=_end_with, args=[origin], daemon=True).start()
            _serve(Connection(descriptors[0]), subject, workflow)

        origin = os.getpid()
        self._socket.close()
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        while descriptors := socket.recv_fds(requests, 1, 1)[1]:
            _in_child(serve)
            os.close(descriptors[0])


def in_a_copy(workflow: Any, work: Callable[[], Result]) -> Result:
    """Runs the workflow's Python once, and forgets all that it changed or printed."""

    def answer() -> None:
        threading.Thread(target=_end_with, args=[parent], daemon=True).start()
        _inherited = _renew_threads(workflow)
        with open(os.devnull, "w", errors="replace") as nowhere:
            _streams = _print_to(nowhere)
            try:
                theirs.send(work())
            except TeeError as error:
                theirs.send(TeeError(error.cause, error.remedy))

    parent, (ours, theirs) = os.getpid(), Pipe(duplex=False)
    with ours:
        with theirs:
            child = _in_child(answer)
        try:
            result: Result | TeeError = ours.recv()
        except EOFError:
            result = TeeError(
                "a job's input or params function failed when it was called apart from all other jobs'",
                "Snakemake calls it so for a `run:` block. It must not depend on what another has stored.",
            )
    os.waitpid(child, 0)
    if isinstance(result, TeeError):
        raise result
    return result


def _end_with(parent: int) -> None:
    """A fork that is busy in the workflow's code would not notice that its connection has closed."""
    while os.getppid() == parent:
        time.sleep(0.5)
    os._exit(0)


def _in_child(work: Callable[[], None]) -> int:
    """The child never unwinds, since that would remove the parent's temporary files."""
    if pid := os.fork():
        return pid
    try:
        work()
    finally:
        os._exit(0)


def _renew_threads(workflow: Any) -> object:
    """They do not survive a fork. Hold on to the parent's event loops, since closing would alter them."""
    inherited, workflow._async_runners = workflow._async_runners, {}
    workflow._async_executor = ThreadPoolExecutor()
    return inherited


def _print_to(output: IO[str]) -> object:
    """Another thread may have been writing at the fork. Hold on to its streams, which stay locked."""
    inherited = sys.stdout, sys.stderr, logger.handlers
    os.dup2(output.fileno(), 1)
    os.dup2(output.fileno(), 2)
    sys.stdout = sys.stderr = output
    logger.handlers = [StreamHandler(output)]
    return inherited


def _serve(connection: Connection, subject: object, workflow: Any) -> None:
    _inherited = _renew_threads(workflow)
    with tempfile.TemporaryFile("a+", 1, "utf-8", errors="backslashreplace") as output, suppress(EOFError):
        _streams = _print_to(output)
        while True:
            method, arguments, options = connection.recv()
            try:
                result = pickle.dumps(method(subject, *arguments, **options))
            except TeeError as error:
                result = pickle.dumps(TeeError(error.cause, error.remedy))
            except (Exception, SystemExit) as error:
                # Its text could hold anything on this machine, so the cluster is not told.
                print(format_exception_to_string(error, workflow.linemaps))
                result = pickle.dumps(_FAILED)
            output.seek(0)
            connection.send((result, output.read(_MOST_SHOWN)))
            output.truncate(0)


def _escaped(text: str) -> str:
    return "\n".join(map(printable, text.split("\n")))


def _ended() -> TeeError:
    return TeeError(
        "the process that evaluates the owner's workflow has ended",
        "It may have lacked memory. Restart the broker.",
    )
