"""Small reads and writes of a pipe go to the kernel in batches, and still give what Linux gives."""

import re
import shutil
from collections import Counter
from pathlib import Path

import pipe_rules
import pytest
from needs import needs_commands
from twin import Twin, python

# As in runner/layer/src/wire.rs.
READ, WRITE, RENEW, RECALL_LOAN = 908, 909, 917, 934
# `warm` leaves the caller with a loan on each end of a pipe. The pause lets its helper start.
START = '''
import fcntl, os, select, signal, socket, subprocess, threading, time
def repeat(call):
    for _ in range(40): call()
    time.sleep(0.05)
    for _ in range(10): call()
def warm():
    r, w = os.pipe()
    repeat(lambda: os.write(w, b"0123456789")); repeat(lambda: os.read(r, 1)); os.write(w, b"last")
    return r, w
def post(w):
    """Leaves a batch on its way, with the answer unread."""
    repeat(lambda: os.write(w, b"-")); os.write(w, b"batch" * 7000)
def rest(r): print(b"".join(iter(lambda: os.read(r, 7), b"")))
'''
CASES = {
    "killed writer": "r, w = os.pipe()\nif not os.fork(): repeat(lambda: os.write(w, b'ab')); "
    "os.kill(os.getpid(), 9)\nos.wait(); os.close(w); rest(r)",
    "killed reader": "r, w = warm()\nif not os.fork(): repeat(lambda: os.read(r, 3)); "
    "os.kill(os.getpid(), 9)\nos.wait(); os.close(w); rest(r)",
    "fork": "r, w = warm()\nif not os.fork(): os.write(w, os.read(r, 5)); os._exit(0)\n"
    "os.wait(); os.write(w, os.read(r, 5)); os.close(w); rest(r)",
    "spawn": "r, w = warm(); subprocess.run(['head', '-c9'], stdin=r, stdout=w); os.close(w); rest(r)",
    "exec": "r, w = warm(); os.dup2(r, 0); os.execvp('cat', ['cat'])",
    "descriptor used again": "r, w = warm(); os.dup2(1, w); os.write(w, b'not in the pipe'); rest(r)",
    "writer that waits for an answer": "r, w = os.pipe(); back = os.pipe()\n"
    "if not os.fork(): repeat(lambda: os.write(w, b'a')); os.read(back[0], 1); os._exit(0)\n"
    "repeat(lambda: os.read(r, 1)); os.write(back[1], b'!'); print(os.wait()[1])",
    "reader that waits for its writer": "r, w = os.pipe(); os.write(w, bytes(1 << 16))\n"
    "if not (child := os.fork()): os.write(w, bytes(8192)); os._exit(0)\n"
    "for _ in range(2): repeat(lambda: os.read(r, 85))\nprint(os.wait()[1])",
    "capacity": "r, w = os.pipe(); os.set_blocking(w, False)\ndef fill(count=0):\n try:\n"
    "  while True: count += os.write(w, bytes(512))\n except BlockingIOError: print(count)\n"
    "repeat(lambda: os.write(w, bytes(512))); fill(); repeat(lambda: os.read(r, 4096 // 8))\n"
    "for _ in range(6): os.read(r, 512)\nfill()",
    "smaller pipe": "r, w = warm(); fcntl.fcntl(w, fcntl.F_SETPIPE_SZ, 8192); os.set_blocking(w, False)\n"
    "os.read(r, 9999)\ntry:\n for count in range(99): os.write(w, bytes(512))\nexcept OSError: print(count)",
    "signal during a read": "r, w = warm(); os.read(r, 9999); repeat(lambda: os.write(w, b'a'))\n"
    "os.read(r, 50); os.write(w, b'b'); os.read(r, 1)\nsignal.signal(signal.SIGALRM, lambda *_: 1 / 0)\n"
    "try: signal.setitimer(0, 0.005); os.read(r, 1)\nexcept ZeroDivisionError: print('interrupted')",
    "batch, then a kill": "r, w = os.pipe()\nif not os.fork(): post(w); os.kill(os.getpid(), 9)\n"
    "os.wait(); os.close(w); rest(r)",
    "batch, then fork": "r, w = os.pipe(); post(w)\n"
    "if not os.fork(): post(1); os.write(w, b'c'); os._exit(0)\n"
    "os.wait(); os.write(w, b'p'); os.close(w); rest(r)",
    "batch, then exec": "r, w = os.pipe(); os.dup2(r, 0); post(w); os.execvp('cat', ['cat'])",
    "batch, then no reader": "r, w = os.pipe(); post(w); os.close(r)\n"
    "try: os.write(w, b'a')\nexcept OSError as error: print(error)",
    "batch, then another writer": "r, w = os.pipe(); go = os.pipe()\n"
    "if not os.fork(): post(w); os.write(go[1], b'!'); time.sleep(0.2); os._exit(0)\n"
    "os.read(go[0], 1); os.write(w, b'after'); os.close(w); rest(r)",
    "edge-triggered epoll": "r, w = warm(); e = select.epoll()\n"
    "e.register(r, select.EPOLLIN | select.EPOLLET)\n"
    "print(len(e.poll(0)), e.poll(0)); repeat(lambda: os.write(w, b'a')); e.poll(0); os.write(w, b'b')\n"
    "print(len(e.poll(0)))",
    "passed descriptor": "a, b = socket.socketpair()\n"
    "if not os.fork(): r, w = warm(); socket.send_fds(a, [b'x'], [r]); a.recv(1); os._exit(0)\n"
    "print(os.read(socket.recv_fds(b, 1, 1)[1][0], 999)); b.send(b'!'); os.wait()",
    "killed by another": "r, w = os.pipe(); go = os.pipe()\n"
    "if not (child := os.fork()): repeat(lambda: os.write(w, b'ab')); os.write(go[1], b'!'); time.sleep(60)\n"
    "os.read(go[0], 1); os.kill(child, 9); os.close(w); rest(r)",
    "threads": """
r, w = os.pipe(); got = []
def say(n): [os.write(w, b'%d%07d' % (n, i)) for i in range(5000)]
def hear(): got.extend(iter(lambda: os.read(r, 8), b''))
writers = [threading.Thread(target=say, args=[n]) for n in (1, 2)]
readers = [threading.Thread(target=hear) for _ in (1, 2)]
[one.start() for one in writers + readers]; [one.join() for one in writers]
os.close(w); [one.join() for one in readers]; print(*sorted(got))
""",
}


@pytest.fixture(scope="module")
def twin(tmp_path_factory):
    twin = Twin(tmp_path_factory.mktemp("loans"), "gramine")
    twin.write("in", "".join(f"{n * 7919 % 1000003}\n" for n in range(300_000)), twin.raw)
    shutil.copy(Path(__file__).with_name("pipe_calls.py"), twin.raw)
    return twin.give(public=["pipe_calls.py"])


@pytest.mark.parametrize("seed", range(6))
def test_generated_pipe_calls_from_several_processes(twin, seed):
    assert twin.compare(f"python3 pipe_calls.py {seed} > out").endswith(b"0 done 30\n")


@pytest.mark.parametrize("case", CASES)
def test_a_loan_changes_no_result(twin, case):
    assert twin.compare(python(START + CASES[case]))


@pytest.mark.parametrize(
    "command",
    [
        "dd bs=100 < in | dd bs=100 count=15000 conv=sync | cksum",
        "{ grep --line-buffered 1 in & grep --line-buffered 2 in; wait; } | sort | cksum",
        "dd bs=50 < in | { dd bs=50 count=9000 | cksum; head -c 99; cksum; }",
        "dd bs=100 count=2800 < in | dd bs=100 count=2000 | cksum",
        "dd bs=64k < in | dd bs=48k | dd bs=70000 | cksum",
    ],
    ids=["whole blocks", "two writers", "readers in turn", "broken pipe", "large blocks"],
)
def test_tools_see_what_they_see_on_linux(twin, command):
    twin.compare(f"{command} > out || echo $? >> out")


GROWTH = """
import fcntl, os
def size_after(count, r, w):
    for _ in range(count): assert os.write(w, bytes(1 << 15)) == len(os.read(r, 1 << 15))
    return fcntl.fcntl(w, fcntl.F_GETPIPE_SZ) >> 10
plain, sized = os.pipe(), os.pipe(); fcntl.fcntl(sized[1], fcntl.F_SETPIPE_SZ, 1 << 17)
os.mkfifo("named"); named = [os.open("named", os.O_RDWR)] * 2; os.remove("named")
print(size_after(511, *plain), size_after(1, *plain), size_after(600, *sized), size_after(600, *named))
"""


def test_only_a_long_stream_whose_pipe_has_no_name_and_no_set_size_grows(twin):
    assert twin.confidential(python(GROWTH)) == b"64 512 128 64\n"


@pytest.mark.parametrize(
    "readers",
    [
        "dd bs=4k | cksum",
        "{ head -c 20M | cksum; head -c 999 | cksum; dd bs=70000 | cksum; }",
        "head -c 20M | cksum",
    ],
    ids=["whole", "in turn", "broken pipe"],
)
def test_a_grown_pipe_gives_what_linux_gives(twin, readers):
    twin.compare(f"cat{' in' * 12} | dd bs=3000 | {readers} > out || echo $? >> out")


def test_a_process_that_works_on_under_a_loan_is_no_idle_straggler(twin):
    code = """
import os, threading, time
r, w = os.pipe(); os.write(w, bytes(700)); os.close(w)
if os.fork(): os._exit(0)
threading.Thread(target=os.read, args=[os.pipe()[0], 1], daemon=True).start()
print(len([time.sleep(0.01) for _ in iter(lambda: os.read(r, 1), b"")]))
"""
    assert twin.confidential(python(code)) == b"700\n"


def messages(twin, command, trace):
    """How many of each call were sent. The job must keep the rules of SGX."""
    with pipe_rules.enforced(trace) as prefix:
        twin.compare(command, prefix=prefix)
    starts = re.findall(r' write\(\d+<[^>]*>, "\\x(..)\\x03\\x00\\x00"', trace.read_text())
    return Counter(0x300 + int(low, 16) for low in starts)


@needs_commands("strace")
class TestMessages:
    def test_are_shared_by_small_calls(self, twin, tmp_path):
        sent = messages(twin, "dd bs=20 < in | dd bs=20 > out", tmp_path / "trace")
        assert sent[RENEW] and sent[READ] + sent[WRITE] < (twin.raw / "in").stat().st_size / 20 / 2

    def test_recall_few_loans_of_questions_and_answers(self, twin, tmp_path):
        code = """
import os
(r, w), (back_r, back_w) = os.pipe(), os.pipe()
if not os.fork():
    for _ in range(1000): os.write(back_w, os.read(r, 99))
    os._exit(0)
print(sum(os.write(w, b"?") + len(os.read(back_r, 99)) for _ in range(1000)))
"""
        assert 1 <= messages(twin, python(code), tmp_path / "trace")[RECALL_LOAN] <= 12

    @pytest.mark.parametrize("case", ["fork", "exec", "batch, then fork", "batch, then exec"])
    def test_keep_to_their_sessions_when_a_borrower_is_copied(self, twin, tmp_path, case):
        sent = messages(twin, python(START + CASES[case]), tmp_path / "trace")
        assert sent[RECALL_LOAN] + sent[RENEW]
