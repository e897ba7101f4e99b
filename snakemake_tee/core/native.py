"""Calls to the Rust program that runs outside any enclave. Keys travel on its standard input."""

import json
import os
import signal
import subprocess
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from itertools import islice
from typing import IO, Any

from snakemake_tee.core.errors import TeeError, from_fault
from snakemake_tee.core.resources import program

HOST = "snakemake-tee-host"
# Few enough files for one message, however long their names are.
_BATCH = 2048
Progress = Callable[[int], None]


def _plain(value: object) -> object:
    return sorted(value) if isinstance(value, frozenset) else str(value)


def encode(message: object) -> bytes:
    try:
        return json.dumps(message, default=_plain, ensure_ascii=False).encode() + b"\n"
    except UnicodeEncodeError as error:
        raise TeeError(
            "a file name, command or environment variable is not valid UTF-8",
            "Rename the file or unset the variable.",
        ) from error


def start(
    verb: str, request: object, stdout: IO[bytes] | int, fds: tuple[int, ...] = ()
) -> "subprocess.Popen[bytes]":
    line, pipe, command = encode(request), subprocess.PIPE, [str(program(HOST)), verb]
    process = subprocess.Popen(command, stdin=pipe, stdout=stdout, stderr=pipe, pass_fds=fds)
    assert process.stdin
    with process.stdin:
        process.stdin.write(line)
    return process


def finish(process: "subprocess.Popen[bytes]", subject: object = None) -> Any:
    """Wait for a verb, and raise its fault, which is about `subject` unless it names a path.

    Returns its answer, if it gave a short one on a pipe that has not been read.
    """
    assert process.stderr
    with process:
        try:
            if said := process.stderr.read():
                if not said.startswith(b'{"fault"'):
                    raise TeeError(f"{HOST} failed: {said.decode()}", "Report this.")
                raise from_fault(json.loads(said)["fault"], subject)
            answer = process.stdout.read() if process.stdout else None
        except BaseException:
            process.kill()
            raise
    if process.returncode == -signal.SIGPIPE:
        raise BrokenPipeError
    if process.returncode:
        raise TeeError(f"{HOST} was ended by signal {-process.returncode}", "Run the command again.")
    return json.loads(answer or b"null")


@contextmanager
def reading(verb: str, request: object, subject: object) -> Iterator[IO[bytes]]:
    """A verb's output, which the block must read to its end. Only then is it known to be whole."""
    with start(verb, request, subprocess.PIPE) as process:
        assert process.stdout
        try:
            yield process.stdout
        except BaseException:
            process.kill()
            raise
        finish(process, subject)


def feed(verb: str, rest: list[object], subject: object, fill: Callable[[IO[bytes]], None]) -> Any:
    """Run a verb whose request is the path of a pipe and then `rest`, and return its answer."""
    theirs, ours = os.pipe()
    with open(theirs, "rb"):
        process = start(verb, [f"/dev/fd/{theirs}", *rest], subprocess.PIPE, (theirs,))
    pipe = open(ours, "wb")  # noqa: SIM115 - closing may fail, and must not hide the block's error.
    try:
        fill(pipe)
        pipe.close()
    except BaseException as error:
        if isinstance(error, BrokenPipeError):
            finish(process, subject)
        with process, suppress(BrokenPipeError), pipe:
            process.kill()
        raise
    return finish(process, subject)


def ask(verb: str, request: object, subject: object = None, fds: tuple[int, ...] = ()) -> Any:
    """Run a verb, and return its answer if it has one."""
    process = start(verb, request, subprocess.PIPE, fds)
    assert process.stdout
    answer = process.stdout.read()
    finish(process, subject)
    return json.loads(answer or b"null")


def ask_about_each(verb: str, requests: Sequence[object]) -> list[Any]:
    """For a verb that takes a list, and answers with one."""
    if len(requests) <= _BATCH:
        return list(ask(verb, requests)) if requests else []
    from concurrent.futures import ThreadPoolExecutor

    batches = (requests[at : at + _BATCH] for at in range(0, len(requests), _BATCH))
    with ThreadPoolExecutor(2) as pool:
        return [answer for answers in pool.map(partial(ask, verb), batches) for answer in answers]


def work_through(
    verb: str, requests: Iterable[object], progress: Progress
) -> Generator[tuple[str, Any], None, None]:
    """For a verb that takes a list, and tells the kind and details of each item's outcome when it is done."""
    unsent = iter(requests)
    following = list(islice(unsent, _BATCH))
    while following:
        with reading(verb, following, None) as answers:
            following = list(islice(unsent, _BATCH))
            for answer in map(json.loads, answers):
                if isinstance(answer, int):
                    progress(answer)
                else:
                    yield from (outcome.popitem() for outcome in answer)
