"""What travels over ssh: frames of a kind, a request's name, a length and a body.

This file is also sent to the far end of ssh, so it needs only Python 3.6 and its standard library.
"""

import struct
from collections.abc import Callable

from snakemake_tee.transport.folder import (
    MAX_BYTES_PER_POLL,
    MAX_REPLY_BYTES,
    MAX_REQUEST_BYTES,
    MAX_REQUESTS_PER_POLL,
    Request,
)

GREETING = b"\0snakemake-tee relay 1\n"
POLL, REPLY, REQUEST, PROBLEM, END = b"P", b"A", b"Q", b"X", b"E"
MAX_PROBLEM_BYTES = 200
TO_RELAY = {POLL: 0, REPLY: MAX_REPLY_BYTES}
FROM_RELAY = {REQUEST: MAX_REQUEST_BYTES, PROBLEM: MAX_PROBLEM_BYTES, END: 0}
# A name travels as 16 bytes and is used as their hex, so it cannot be a path.
HEADER = struct.Struct(">c16sI")


class FrameError(Exception):
    """The stream cannot be followed any further."""


def encode(kind: bytes, name: str = "", body: bytes = b"") -> bytes:
    return HEADER.pack(kind, bytes.fromhex(name), len(body)) + body


def read_frame(read: "Callable[[int], bytes]", limits: "dict[bytes, int]") -> "tuple[bytes, str, bytes]":
    """`read(n)` gives fewer than `n` bytes only at the end. A length is checked before it is waited for."""
    header = read(HEADER.size)
    if len(header) < HEADER.size:
        raise FrameError("a truncated frame")
    kind, name, size = HEADER.unpack(header)
    if kind not in limits:
        raise FrameError("a frame of an unknown kind")
    if size > limits[kind]:
        raise FrameError(f"an oversized frame ({size} bytes)")
    body = read(size)
    if len(body) < size:
        raise FrameError("a truncated frame")
    return kind, name.hex(), body


def encode_batch(requests: "list[Request]") -> bytes:
    frames = [
        encode(PROBLEM, name, problem.encode()[:MAX_PROBLEM_BYTES])
        if problem
        else encode(REQUEST, name, body)
        for name, body, problem in requests
    ]
    return b"".join(frames) + encode(END)


def read_batch(read: "Callable[[int], bytes]") -> "list[Request]":
    """The relay's answer to one poll."""
    requests: dict[str, Request] = {}
    size = 0
    while True:
        full = len(requests) == MAX_REQUESTS_PER_POLL or size >= MAX_BYTES_PER_POLL
        kind, name, body = read_frame(read, FROM_RELAY)
        if kind == END:
            return list(requests.values())
        if full:
            raise FrameError("more requests than one poll allows")
        if name in requests:
            raise FrameError("the same request twice")
        if not body:
            raise FrameError("an empty frame")
        if kind == REQUEST:
            requests[name] = Request(name, body)
            size += len(body)
        else:
            requests[name] = Request(name, b"", body.decode("ascii", "replace"))
