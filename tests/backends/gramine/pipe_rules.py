"""Holds a job in direct mode to the rules that only SGX imposes, from a trace of its host system calls.

On SGX each of Gramine's pipes is a TLS session, and a child gets a copy of its state. So once another
process has used a session, the earlier user must never use it again, and no write may exceed one record.
The third rule, that the host can end a pipe at any moment, is tested in `test_hostile_host.py`.
"""

import re
import struct
from contextlib import contextmanager

RECORD = 16_384
_HELLO = "".join(f"\\x{byte:02x}" for byte in struct.pack("<I", 900))
_LINE = re.compile(r"(\d+) +(?:<\.\.\. \w+ resumed>)?(.*?)( <unfinished \.\.\.>)?")
_THREAD = re.compile(r"clone\(.*CLONE_THREAD.*/\* (\d+) in strace")
_TRANSFER = re.compile(r'(read|write|recvmsg|sendmsg)\(\d+<([^>]*)>, [^"]*"([^"]*)".*= (\d+)')
_SOCKET = "".join(f"\\x{byte:02x}" for byte in b"socket:")


@contextmanager
def enforced(trace):
    """Gives the command to start the job under."""
    calls = "--trace=clone,read,write,recvmsg,sendmsg"
    form = ["-xx", "-s4", "--decode-fds=path", "--decode-pids=pidns"]
    yield ["strace", "-fqq", "--seccomp-bpf", calls, *form, "-o", trace]
    assert breaches(trace.read_text()) == []


def _calls(trace):
    begun = {}
    for line in trace.splitlines():
        thread, text, is_unfinished = _LINE.fullmatch(line).groups()
        text = begun.pop(thread, "") + text
        if is_unfinished:
            begun[thread] = text
        else:
            yield thread, text


def breaches(trace):
    calls = list(_calls(trace))
    makers = {found[1]: thread for thread, text in calls if (found := _THREAD.match(text))}
    users, sessions, found = {}, set(), []
    for process, text in calls:
        if not (transfer := _TRANSFER.match(text)) or not transfer[2].startswith(_SOCKET):
            continue
        while process in makers:
            process = makers[process]
        call, socket, start, count = transfer.groups()
        earlier = users.setdefault(socket, [process])
        if process in earlier[:-1]:
            found.append(f"a session has two users: {text}")
        earlier += [] if process == earlier[-1] else [process]
        sessions |= {socket} if start == _HELLO else set()
        # Gramine's own sessions, for its messages and checkpoints, go on after a short write.
        if socket in sessions and call in ("write", "sendmsg") and int(count) > RECORD:
            found.append(f"a write is longer than a record: {text}")
    return found if sessions else ["the trace shows no connection to the job's kernel"]
