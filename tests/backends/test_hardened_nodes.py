"""Jobs on nodes that allow no network namespaces, or no user namespaces."""

import errno
import os
import re
import shlex
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from chains import rule, runners, write
from lab import Lab, wait_until
from listeners import CALLER, listening
from machine import needs_root, without_namespaces
from needs import needs_commands

ISOLATION = {None: "namespaces", "net": "namespaces+seccomp", "user": "seccomp"}
NODES = [("fuse", "net"), ("memory", "net"), ("gramine", "net"), ("gramine", "user")]
TOOL = re.compile(r"tail|rev|\S*/(loader|libpal.so) ")
OWN_PIPES = """
one, other = socket.socketpair()
one.send(sys.stdin.buffer.read())
print(other.recv(99).decode(), end="")
"""
LOOPBACK = """
import socket
server = socket.create_server(("127.0.0.1", 0))
socket.create_connection(server.getsockname()).send(b"heard")
print(server.accept()[0].recv(9).decode(), end="")
"""


def node(root, backend, lacking):
    lab = Lab(root, backend)
    lab.tee("init")
    lab.seal("in", "ACGT\n")
    lab.prefix = without_namespaces(lacking) if lacking else []
    return lab


@pytest.mark.parametrize(("backend", "lacking"), [(None, None), *NODES])
def test_a_job_has_its_own_pipes_and_reaches_no_listener(tmp_path, backend, lacking):
    lab = node(tmp_path, backend, lacking)
    lab.write("call.py", CALLER + OWN_PIPES)
    with listening(tmp_path) as listeners:
        call = f"/usr/bin/python3 -S call.py {shlex.quote(listeners.as_argument())}"
        lab.rule(f"mkfifo /tmp/f; rev in > /tmp/f & {call} < /tmp/f | tr T U > out; wait", ("in", "call.py"))
        lab.run()
        assert not listeners.reached()
    lab.prefix = []
    assert lab.unseal("out") == b"UGCA\n"
    [record] = lab.records()
    assert record["isolation"] == ISOLATION[lacking]
    assert record["seconds"]["cpu"] > 0


@pytest.mark.parametrize("lacking", ["net", "user"])
def test_under_gramine_a_unit_carries_streams_and_fused_files(tmp_path, lacking):
    lab = node(tmp_path, "gramine", lacking)
    write(
        lab,
        rule("public", "", "pipe('feed')", "seq 3 > feed"),
        rule("first", "in feed", "pipe('stream')", "sort in feed > stream"),
        rule("second", "stream", "temp('fused')", "tac stream > fused"),
        rule("third", "fused", "'out'", "rev fused > out"),
    )
    lab.run("--tee-fuse", "--cores", "3")
    assert not lab.processes()
    lab.prefix = []
    assert lab.unseal("out") == b"TGCA\n3\n2\n1\n"
    assert runners(lab.records()) == [["first", "second", "third"]]
    measured = [record["rule"] for record in lab.records() if record["peak_memory_bytes"]]
    assert measured == ["third"], "only it ran alone"


def test_under_gramine_a_job_keeps_its_loopback(tmp_path):
    lab = node(tmp_path, "gramine", "user")
    lab.write("talk.py", LOOPBACK)
    lab.rule("/usr/bin/python3 -S talk.py > out", ("in", "talk.py"))
    lab.run()
    assert lab.unseal("out") == b"heard"


def test_the_sandbox_says_why_a_job_has_no_loopback(tmp_path):
    lab = node(tmp_path, None, "net")
    lab.write("talk.py", LOOPBACK)
    lab.rule("/usr/bin/python3 -S talk.py > out", ("in", "talk.py"))
    assert "on a node without network namespaces" in lab.fail()
    assert "ok       Namespaces: bubblewrap and seccomp" in lab.tee("doctor", "--profile", "sandbox")


def test_the_sandbox_refuses_a_node_without_user_namespaces(tmp_path):
    lab = node(tmp_path, None, "user")
    lab.rule("cat in > out")
    assert "user.max_user_namespaces" in lab.fail()
    assert "out" not in lab.files()
    assert "missing  Namespaces" in lab.tee("doctor", "--profile", "sandbox", ok=False)


@pytest.mark.parametrize("lacking", ["net", "user"])
def test_under_gramine_source_is_tried_in_isolation_or_refused(tmp_path, lacking):
    lab = node(tmp_path, "gramine", lacking)
    lab.write("env.sh", "touch ran; export WORD=set")
    lab.rule("source env.sh; echo $WORD > out", ("in", "env.sh"))
    if lacking == "net":
        lab.run()
        assert lab.unseal("out") == b"set\n"
    else:
        assert "`source env.sh` must be tried in isolation" in lab.fail()
        assert lab.files() == {"in", "env.sh"}


@needs_commands("strace")
def test_gramine_refuses_a_node_where_it_cannot_be_traced(tmp_path):
    lab = node(tmp_path, "gramine", "user")
    doctor = ("doctor", "--profile", "gramine-direct")
    assert "ok       Gramine's isolation: seccomp and ptrace" in lab.tee(*doctor)
    # A process can have only one tracer.
    lab.prefix += ["strace", "-f", "--seccomp-bpf", "-e", "trace=acct", "-o", os.devnull]
    assert "ptrace_scope" in lab.tee(*doctor, ok=False)


def endless_job(lab):
    """Its processes, once both tools have started. Gramine has one more, for the runner."""
    found = [one for one in lab.processes() if TOOL.match(" ".join(one.info["cmdline"] or ()))]
    return found if len(found) == (3 if lab.backend == "gramine" else 2) else None


@needs_root
@pytest.mark.parametrize(("backend", "lacking"), [NODES[0], *NODES[2:]])
def test_no_second_user_connects_to_a_job_and_kill_9_leaves_nothing(tmp_path, backend, lacking):
    lab = node(tmp_path, backend, lacking)
    lab.rule("if [ {config[wait]} = 1 ]; then tail -f in | rev; fi; cat in > out")
    with lab.start(*lab.snakemake_command("--config", "wait=1")) as snakemake:
        try:
            job = wait_until(lambda: endless_job(lab), 120)
            names = {one.laddr for process in job for one in process.net_connections("unix")} - {""}
            if backend == "gramine":
                assert names and all(name.startswith("../pipes/") for name in names)
                assert_private(lab.project / ".tee/work")
            else:
                assert not names
        finally:
            snakemake.kill()
    wait_until(lambda: not lab.processes())
    assert str(tmp_path) not in Path("/proc/mounts").read_text()
    assert os.listdir(lab.project / ".tee/work")
    lab.run("--nolock", "--rerun-incomplete", "--config", "wait=0")
    assert not os.listdir(lab.project / ".tee/work")


def assert_private(work):
    """A caller of the wrong type learns whether it may reach a socket, and does not disturb it."""
    work.chmod(0o755)
    files = [str(path.relative_to(work)) for path in work.glob("*/pipes/*")]
    code = f"""
import socket, sys
print(*(socket.socket({socket.AF_UNIX:d}, {socket.SOCK_DGRAM:d}).connect_ex(file) for file in sys.argv[1:]))
"""

    def outcomes(user):
        said = subprocess.check_output(["/usr/bin/python3", "-c", code, *files], cwd=work, user=user)
        return set(map(int, said.split()))

    assert errno.EPROTOTYPE in outcomes("root")
    assert outcomes("nobody") == {errno.EACCES}


def test_occlum_refuses_a_node_without_network_namespaces():
    code = "import snakemake_tee.backends.launcher as l; l.launcher_for('occlum-sim', 0, 0).check_isolation()"
    done = subprocess.run(
        [*without_namespaces("net"), sys.executable, "-c", code], capture_output=True, text=True
    )
    assert "user.max_net_namespaces" in done.stderr
