"""Small reads and writes of a pipe go to the kernel in batches, and still give what Linux gives."""

import shutil
from pathlib import Path

import pipe_rules
import pytest
from needs import needs_commands
from twin import Twin

# `warm` leaves the caller with a loan on each end of a pipe. The pause lets its helper start.
START = """
import fcntl, os, signal, subprocess, threading, time
def repeat(call):
    for _ in range(40): call()
    time.sleep(0.05)
    for _ in range(10): call()
def warm():
    r, w = os.pipe()
    repeat(lambda: os.write(w, b"0123456789")); repeat(lambda: os.read(r, 1)); os.write(w, b"last")
    return r, w
def rest(r): print(b"".join(iter(lambda: os.read(r, 7), b"")))
"""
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
    assert twin.compare(f"python3 - > out <<'END'\n{START}\n{CASES[case]}\nEND")


@pytest.mark.parametrize(
    "command",
    [
        "dd bs=100 < in | dd bs=100 count=15000 conv=sync | cksum",
        "{ grep --line-buffered 1 in & grep --line-buffered 2 in; wait; } | sort | cksum",
        "dd bs=50 < in | { dd bs=50 count=9000 | cksum; head -c 99; cksum; }",
        "dd bs=100 count=2800 < in | dd bs=100 count=2000 | cksum",
    ],
    ids=["whole blocks", "two writers", "readers in turn", "broken pipe"],
)
def test_tools_see_what_they_see_on_linux(twin, command):
    twin.compare(f"{command} > out || echo $? >> out")


@needs_commands("strace")
def test_small_calls_share_messages_that_keep_the_rules_of_sgx(twin, tmp_path):
    calls = 2 * (twin.raw / "in").stat().st_size // 20
    with pipe_rules.enforced(tmp_path / "trace") as prefix:
        twin.compare("dd bs=20 < in | dd bs=20 > out", prefix=prefix)
    assert (tmp_path / "trace").read_text().count(" write(") < calls / 4
