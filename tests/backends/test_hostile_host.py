"""Whatever the host does to a running job's files, pipes and processes, it gives the right bytes or fails."""

import ctypes
import os
import random
import shutil
import signal
import socket
import threading
import time
from collections import Counter
from contextlib import ExitStack, suppress
from hashlib import sha256
from pathlib import Path

import psutil
import pytest
from twin import Twin

from snakemake_tee.core.errors import TeeError

# Every tool's failure is ignored, so only the runner can notice.
COMMAND = """
    set +e +o pipefail
    for n in 1 2 3; do grep --line-buffered "$n" in | tee -a all | sort -n > part$n & done; wait
    cp part1 scratch; sleep 0.05; cat part2 >> scratch; sleep 0.05; tac part3 | dd of=scratch conv=notrunc
    ls part? | xargs -n1 md5sum | tee /tmp/sums > out
    wc -c all >> out; sleep 0.05; cat <(md5sum scratch) /tmp/sums >> out; true
"""
POINTS = 200
_PIDFD_GETFD = 438
# Gramine's name for the kernel's socket.
_KERNEL = sha256(b"\0snakemake-tee").hexdigest()


def unshared(path):
    """A listing is a link into the user's cache, which must stay whole."""
    if path.is_symlink():
        shutil.copyfile(path, copy := path.with_name("job.copy"))
        copy.replace(path)
    return path


class Host:
    """Reaches only the files and processes of the one job."""

    def __init__(self, twin, step, rng):
        self.work, self.launcher, self.rng = twin.project / ".tee/work", psutil.Process(step.process.pid), rng

    def files(self):
        paths = (Path(folder, name) for folder, _, names in os.walk(self.work) for name in names)
        return sorted(path for path in paths if not path.name.startswith(("job.", "account.")))

    def process(self):
        return self.rng.choice(
            [
                one
                for one in self.launcher.children(recursive=True)
                if not one.name().startswith(("bwrap", "snakemake"))
            ]
        )

    def roll_back(self):
        earlier = {path: path.read_bytes() for path in self.files()}
        time.sleep(self.rng.uniform(0.01, 0.15))
        path = self.rng.choice([path for path in earlier if path.read_bytes() != earlier[path]])
        path.write_bytes(earlier[path])

    def remove(self):
        self.rng.choice(self.files()).unlink()

    def cut(self):
        path = unshared(self.rng.choice(self.files()))
        os.truncate(path, self.rng.randrange(path.stat().st_size) // 2048 * 2048)

    def swap(self):
        one, other = map(unshared, self.rng.sample(self.files(), 2))
        first, second = one.read_bytes(), other.read_bytes()
        one.write_bytes(second)
        other.write_bytes(first)

    def cut_pipe(self):
        self._cut_socket(of_kernel=True)

    def cut_gramines_own_pipe(self):
        """Gramine may then wait for ever. A host can always stall a job, so the user ends it."""
        self._cut_socket(of_kernel=False)
        # The cut counts, even if it has already ended the job.
        with suppress(psutil.NoSuchProcess):
            if psutil.wait_procs(self.launcher.children(), timeout=20)[1]:
                self.launcher.kill()

    def _cut_socket(self, of_kernel):
        pid = self.process().pid
        with ExitStack() as held:
            process, ends = held.enter_context(open(os.pidfd_open(pid))), []
            for number in sorted(map(int, os.listdir(f"/proc/{pid}/fd"))):
                if os.readlink(f"/proc/{pid}/fd/{number}").startswith("socket:"):
                    copy = ctypes.CDLL(None).syscall(_PIDFD_GETFD, process.fileno(), number, 0)
                    end = held.enter_context(socket.socket(fileno=copy))
                    with suppress(OSError):
                        ends += [end] * (
                            (_KERNEL in str([end.getsockname(), end.getpeername()])) == of_kernel
                        )
            self.rng.choice(ends).shutdown(socket.SHUT_RDWR)

    def kill(self):
        self.process().send_signal(self.rng.choice([signal.SIGKILL, signal.SIGSEGV]))


def outcome(twin, action, seed, seconds):
    """Whether the host found something to do, and what the owner gets."""
    rng, acted, is_over = random.Random(seed), [], threading.Event()

    def act(host, pause):
        while not acted and not is_over.wait(pause):
            pause = 0.005
            # What it aims at may have gone, or not be there yet.
            with suppress(OSError, IndexError, ValueError, psutil.Error):
                action(host)
                acted.append(True)

    try:
        with twin.started(COMMAND) as step:
            thread = threading.Thread(target=act, args=[Host(twin, step, rng), rng.uniform(0, seconds)])
            thread.start()
            try:
                step.finish()
            finally:
                is_over.set()
                thread.join()
    except (TeeError, OSError):
        assert acted
        return True, None
    # After the receipt is signed, it is the owner who notices.
    unsealed = twin.call("snakemake-tee", "unseal", "out", "-", ok=None)
    return bool(acted), None if unsealed.returncode else unsealed.stdout


ON_FILES = [Host.roll_back, Host.remove, Host.cut, Host.swap]
ON_PROCESSES = [Host.cut_pipe, Host.cut_gramines_own_pipe, Host.kill]


@pytest.mark.parametrize(("backend", "actions"), [("fuse", ON_FILES), ("gramine", ON_FILES + ON_PROCESSES)])
def test_each_run_gives_the_right_bytes_or_fails(tmp_path, backend, actions):
    twin = Twin(tmp_path, backend)
    twin.write("in", "".join(f"{n * 7919 % 1000003}\n" for n in range(60_000)), twin.raw)
    expected = twin.give().compare(COMMAND)
    with twin.started(COMMAND) as step:
        began = time.monotonic()
        step.finish()
    seconds, seen, seed = time.monotonic() - began, Counter(), 0
    points = POINTS if backend == "gramine" else POINTS // 4
    while seen.total() < points:
        action, seed = actions[seen.total() % len(actions)], seed + 1
        assert seed < 3 * points, f"the host found too little to do: {seen}"
        acted, result = outcome(twin, action, seed, seconds)
        assert result in (expected, None), f"seed {seed}: {action.__name__} changed the result"
        assert acted or result
        seen[action.__name__, "failed" if result is None else "right"] += acted
    print(sorted(seen.items()))
    assert all(seen[action.__name__, "failed"] for action in actions), seen
