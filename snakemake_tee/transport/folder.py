"""The mailbox as files in a project's `.tee/mail`, which a hostile party may rearrange at any moment.

A node writes `NAME.request` and the broker adds `NAME.reply`; a request without a reply is pending. The node
removes both, the request first. Files appear by renaming, and nothing is reached through a symbolic link.

This file is also sent to the far end of ssh, so it needs only Python 3.6 and its standard library.
"""

import os
import re
import stat
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from typing import NamedTuple

MAX_REQUEST_BYTES = 4 << 20
MAX_REPLY_BYTES = 64 << 20
MAX_REQUESTS_PER_POLL = 64
# A poll takes no further request once it holds this much.
MAX_BYTES_PER_POLL = 16 << 20
MAX_ENTRIES_PER_POLL = 100_000
POLL_SECONDS = 0.25
BEAT_SECONDS = 1.0
ABANDONED_SECONDS = 600.0
HEARTBEAT, REQUEST, REPLY, PARTIAL = "heartbeat", ".request", ".reply", ".partial"

_NAME = re.compile("[0-9a-f]{32}")
_READ_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
# Folders above the mailbox may allow passing but not listing.
_PASS_FOLDER = _READ_FOLDER | getattr(os, "O_PATH", 0)


class Unusable(Exception):
    """A file that is not a message. The text completes "the message ..."."""


class Request(NamedTuple):
    name: str
    body: bytes
    problem: str = ""


def pause(idle: float, longest: float) -> float:
    """How long to sleep after `idle` seconds without news."""
    return min(max(idle / 10, 0.001), longest)


def _partial_name() -> str:
    return os.urandom(16).hex() + PARTIAL


def _enter(parent: int, name: str, flags: int, project: os.stat_result) -> int:
    """Open a folder. A new one is shared like its parent or the project, for the other side's user."""
    with suppress(FileNotFoundError):
        return os.open(name, flags, dir_fd=parent)
    above = os.fstat(parent)
    # Under another name at first, so that nobody meets it before it has its mode.
    partial = _partial_name()
    os.mkdir(partial, dir_fd=parent)
    made = os.open(partial, _READ_FOLDER, dir_fd=parent)
    with suppress(OSError):
        _share(made, above if above.st_mode & 0o022 else project)
    os.close(made)
    try:
        os.rename(partial, name, src_dir_fd=parent, dst_dir_fd=parent)
    except OSError:
        os.rmdir(partial, dir_fd=parent)
    return os.open(name, flags, dir_fd=parent)


def _share(made: int, model: os.stat_result) -> None:
    if os.listdir(made):
        # Another folder was renamed into its place.
        return
    # Never sticky, since each side removes the other's files.
    mode = model.st_mode & 0o2777 | 0o700
    try:
        os.fchown(made, -1, model.st_gid)
    except OSError:
        # It keeps another group, which gets what everyone gets.
        mode = mode & 0o707 | (mode & 0o7) << 3
    os.fchmod(made, mode)


class MailFolder:
    """The open folder."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor

    def names(self) -> "list[str]":
        if os.scandir not in os.supports_fd:
            return os.listdir(self._descriptor)[:MAX_ENTRIES_PER_POLL]
        with os.scandir(self._descriptor) as entries:
            return [entry.name for entry in islice(entries, MAX_ENTRIES_PER_POLL)]

    def has(self, name: str) -> bool:
        try:
            os.lstat(name, dir_fd=self._descriptor)
        except FileNotFoundError:
            return False
        return True

    def read(self, name: str, limit: int) -> bytes:
        # Before opening, which can wake a device; and after, since the name may have changed hands.
        _check(os.lstat(name, dir_fd=self._descriptor), limit)
        flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY
        descriptor = os.open(name, flags, dir_fd=self._descriptor)
        try:
            status = os.fstat(descriptor)
            _check(status, limit)
            with open(descriptor, "rb", closefd=False) as file:
                body = file.read(status.st_size + 1)
        finally:
            os.close(descriptor)
        if len(body) != status.st_size:
            raise Unusable("changed while it was read")
        return body

    def write(self, name: str, body: bytes) -> None:
        partial = _partial_name()
        descriptor = os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o644, dir_fd=self._descriptor)
        try:
            with open(descriptor, "wb") as file:
                # Whatever the umask: the folder decides who may read, and messages hold no secret.
                with suppress(OSError):
                    os.fchmod(descriptor, 0o644)
                file.write(body)
            os.rename(partial, name, src_dir_fd=self._descriptor, dst_dir_fd=self._descriptor)
        except BaseException:
            self.remove(partial)
            raise

    def remove(self, name: str) -> bool:
        try:
            os.unlink(name, dir_fd=self._descriptor)
        except OSError as error:
            return isinstance(error, FileNotFoundError)
        return True


def _check(status: os.stat_result, limit: int) -> None:
    # A second hard link could be to a file outside the mailbox.
    if not stat.S_ISREG(status.st_mode) or status.st_nlink > 1:
        raise Unusable("is not a regular file with one name")
    if status.st_size > limit:
        raise Unusable(f"is larger than {limit >> 20} MiB")


@contextmanager
def opened(root: str) -> "Iterator[MailFolder]":
    """The mailbox of the project at the real path `root`, created if need be.

    It is opened anew for each look, which also makes NFS drop its memory of missing names.
    """
    descriptor = os.open("/", _PASS_FOLDER)
    try:
        for name in filter(None, root.split("/")):
            parent, descriptor = descriptor, os.open(name, _PASS_FOLDER, dir_fd=descriptor)
            os.close(parent)
        project = os.fstat(descriptor)
        for name, flags in ((".tee", _PASS_FOLDER), ("mail", _READ_FOLDER)):
            parent, descriptor = descriptor, _enter(descriptor, name, flags, project)
            os.close(parent)
        yield MailFolder(descriptor)
    finally:
        os.close(descriptor)


class FolderMailbox:
    """The broker's side of a mailbox on a file system that it can reach."""

    def __init__(self, project_root: "str | os.PathLike[str]", idle_pause: float = 0.02) -> None:
        self._idle_pause = idle_pause
        # Links are followed this once, so the cluster cannot redirect a running broker.
        self._root = os.path.realpath(project_root)
        self._last_beat = self._last_news = float("-inf")
        self._last_sweep = time.monotonic()
        self._leftovers: set[str] = set()

    def __str__(self) -> str:
        return os.path.join(self._root, ".tee", "mail")

    @contextmanager
    def connect(self, stop: object = None) -> "Iterator[FolderMailbox]":
        with opened(self._root) as folder:
            # An unwritable mailbox is better found now than after a request has been answered.
            probe = _partial_name()
            folder.write(probe, b"")
            folder.remove(probe)
        yield self

    def poll(self) -> "list[Request]":
        """Some pending requests, oldest first, waiting up to `POLL_SECONDS` for one."""
        deadline = time.monotonic() + POLL_SECONDS
        while True:
            with opened(self._root) as folder:
                self._beat(folder)
                names = folder.names()
                requests = _pending(folder, names)
                self._sweep(folder, names)
            now = time.monotonic()
            if requests:
                self._last_news = now
            if requests or now >= deadline:
                return requests
            time.sleep(pause(now - self._last_news, self._idle_pause))

    def reply(self, name: str, body: bytes) -> None:
        if not _NAME.fullmatch(name):
            raise ValueError("not the name of a request")
        with opened(self._root) as folder:
            self._beat(folder)
            try:
                folder.write(name + REPLY, body)
            except OSError:
                if not folder.has(name + REPLY):
                    raise
            if not folder.has(name + REQUEST):
                folder.remove(name + REPLY)
        self._last_news = time.monotonic()

    def _beat(self, folder: MailFolder) -> None:
        if time.monotonic() - self._last_beat >= BEAT_SECONDS:
            self._last_beat = time.monotonic()
            with suppress(OSError):
                folder.write(HEARTBEAT, os.urandom(16).hex().encode())

    def _sweep(self, folder: MailFolder, names: "list[str]") -> None:
        """Clear what killed nodes left. One that was only suspended asks again."""
        if time.monotonic() - self._last_sweep < ABANDONED_SECONDS:
            return
        self._last_sweep = time.monotonic()
        leftovers = {name for name in names if _NAME.fullmatch(name[:32]) and name[32:] in (REPLY, PARTIAL)}
        for name in leftovers & self._leftovers:
            if folder.remove(name[:32] + REQUEST):
                folder.remove(name)
        self._leftovers = leftovers


def _pending(folder: MailFolder, names: "list[str]") -> "list[Request]":
    asked = {name[:32] for name in names if name[32:] == REQUEST and _NAME.fullmatch(name[:32])}
    answered = {name[:32] for name in names if name[32:] == REPLY}
    requests, size = [], 0
    for name in sorted(asked - answered):
        try:
            if folder.has(name + REPLY):
                continue
            body = folder.read(name + REQUEST, MAX_REQUEST_BYTES)
            requests.append(Request(name, body, "" if body else "is empty"))
            size += len(body)
        except FileNotFoundError:
            continue
        except Unusable as error:
            requests.append(Request(name, b"", str(error)))
        except OSError as error:
            requests.append(Request(name, b"", f"cannot be read: {error.strerror}"))
        if len(requests) == MAX_REQUESTS_PER_POLL or size >= MAX_BYTES_PER_POLL:
            break
    return requests
