"""Calls to the Rust program that runs outside any enclave. Keys travel on its standard input."""

import json
import os
import signal
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import IO, Any

from snakemake_tee.core.errors import TeeError, from_fault
from snakemake_tee.core.resources import program

HOST = "snakemake-tee-host"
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
    verb: str, request: object, stdout: IO[bytes] | int, fds: tuple[int, ...] = (), progress: bool = False
) -> "subprocess.Popen[bytes]":
    """With `progress`, call `finish` at once: the verb waits while its reports are not read."""
    line, pipe = encode(request), subprocess.PIPE
    command = [str(program(HOST)), verb, *(["--progress"] if progress else [])]
    process = subprocess.Popen(command, stdin=pipe, stdout=stdout, stderr=pipe, pass_fds=fds)
    assert process.stdin
    with process.stdin:
        process.stdin.write(line)
    return process


def finish(
    process: "subprocess.Popen[bytes]", subject: object = None, progress: Progress | None = None
) -> Any:
    """Wait for a verb, and raise its fault, which is about `subject` unless it names a path.

    Returns its answer, if it gave a short one on a pipe that has not been read.
    """
    assert process.stderr
    with process:
        try:
            for line in process.stderr:
                if not line.startswith(b"{"):
                    raise TeeError(
                        f"{HOST} failed: {(line + process.stderr.read()).decode()}", "Report this."
                    )
                message = json.loads(line)
                if "fault" in message:
                    raise from_fault(message["fault"], subject)
                if progress:
                    progress(message["bytes"])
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


def ask(verb: str, request: object, subject: object = None) -> Any:
    """Run a verb, and return its answer if it has one."""
    process = start(verb, request, subprocess.PIPE)
    assert process.stdout
    answer = process.stdout.read()
    finish(process, subject)
    return json.loads(answer or b"null")
