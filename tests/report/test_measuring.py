"""A record against figures from the very same execution, so that load changes nothing."""

import json
import subprocess
import sys

import pytest

from snakemake_tee.backends import namespaces
from snakemake_tee.core import native
from snakemake_tee.core.resources import program

LOAD = """
import mmap, threading, time
memory, untouched = bytearray(b"x") * 400_000_000, mmap.mmap(-1, 1 << 30)
threads = [threading.Thread(target=time.sleep, args=[1]) for _ in range(8)]
for thread in threads:
    thread.start()
sum(range(20_000_000))
"""
# Like Gramine, the parent ignores SIGCHLD, so the kernel keeps no account of the children.
UNWAITED = """
import os, signal, sys, time
signal.signal(signal.SIGCHLD, signal.SIG_IGN)
for _ in range(8):
    if not os.fork():
        while time.process_time() < 0.15:
            pass
        os._exit(0)
    try:
        os.wait()
    except ChildProcessError:
        pass
print(8 * 0.15 + time.process_time(), file=sys.stderr)
"""


def test_a_sandbox_record_agrees_with_time(lab):
    lab.write("load.py", LOAD)
    lab.write("tee.yaml", "confidential: [step]")
    lab.rule("/usr/bin/time -o out -f '%U %S %M' /usr/bin/python3 load.py", inputs=["load.py"])
    lab.run()
    user, system, kibibytes = map(float, lab.unseal("out").split())
    [record] = lab.records()
    assert record["seconds"]["cpu"] == pytest.approx(user + system, rel=0.1)
    assert record["peak_memory_bytes"] == pytest.approx(kibibytes * 1024, rel=0.1)
    assert record["peak_address_bytes"] > record["peak_memory_bytes"] + (1 << 30)
    assert 9 <= record["threads"]["peak"] <= 11


def test_short_processes_that_nobody_waits_for_are_counted():
    command = [*namespaces.isolation(), program(native.HOST), "measure", sys.executable, "-Sc", UNWAITED]
    done = subprocess.run(command, capture_output=True, check=True, timeout=150)
    assert json.loads(done.stdout)["usage"]["cpu_seconds"] == pytest.approx(float(done.stderr), rel=0.1)
