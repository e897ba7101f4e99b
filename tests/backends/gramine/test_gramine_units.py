"""Several jobs in one Gramine runner, under a host that the tests play."""

import os
import random
import re
import shutil
import subprocess
import time
from dataclasses import replace
from functools import partial
from hashlib import md5

import pipe_rules
import psutil
import pytest
from lab import flip_byte, wait_until
from needs import needs_commands
from unit_host import FEED, Part, UnitHost, stream

from snakemake_tee.backends.gramine.unit_size import most_at_once
from snakemake_tee.backends.model import Member, Surroundings
from snakemake_tee.core.jobs import Handover
from snakemake_tee.node import broker_client

MARK = "GATTACA" * 5


@pytest.fixture
def lab(gramine_lab):
    return gramine_lab


@pytest.fixture
def unit(lab, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", lab.env["XDG_CONFIG_HOME"])
    hosts = []

    def begin(*parts):
        hosts.append(UnitHost(lab, parts))
        return hosts[-1]

    yield begin
    for host in hosts:
        host.close()


def gramines(host):
    children = psutil.Process(host.process.pid).children(recursive=True)
    return [
        one
        for one in children
        if one.status() != "zombie" and not one.name().startswith(("bwrap", "snakemake"))
    ]


def test_a_chain_hands_on_moved_and_unmoved_files_and_folders(lab, unit):
    lab.seal("in", "b\na\n")
    host = unit(
        Part("sort in > sorted; echo scratch > /tmp/x", ("sorted",), sealed=("in",), temporary=True),
        Part("mkdir -p parts/empty; split -l1 sorted parts/", ("parts",), {"sorted": Handover(0)}),
        Part("find parts | sort > out; cat parts/a? >> out", ("out",), {"parts": Handover(1)}),
    )
    host.start(0)
    host.deliver(0, leave=["sorted"])
    assert host.leftovers() == [host.staged(0, "sorted").name]
    assert host.run(1, unmoved=["sorted"]) == [0] and host.run(2) == [0]
    assert lab.unseal("out") == b"parts\nparts/aa\nparts/ab\nparts/empty\na\nb\n"
    assert host.receipt(1).predicate.inputs == {"sorted": host.receipt(0).versions["sorted"]}
    assert [heard["ran"]["processes"] for heard in host.heard] == [2, 2, 3]
    assert host.report()["exit_status"] == 0


def test_jobs_that_run_side_by_side_see_nothing_of_each_other(lab, unit):
    lab.seal("in", MARK)
    first = """echo 1 > /tmp/own; echo 1 > undeclared; sleep 600 & echo $$ $! > pids.pipe
        read _ < gate; kill -0 $!; kill $!; echo first; cat /tmp/own in > one"""
    second = """read shell tool < pids.pipe; echo second; exec > two
        for path in /tmp/own undeclared /proc/$shell /proc/$tool; do [ ! -e $path ]; done
        for pid in $shell $tool -1; do if kill -9 -- $pid 2> /dev/null; then echo $pid; fi; done
        echo ${OWN-unset}; echo 2 > /tmp/own"""
    os.mkfifo(lab.project / "gate")
    host = unit(
        Part(first, ("pids.pipe", "one"), {"gate": FEED}, ("in",), {"OWN": "1"}),
        Part(second, ("two",), {"pids.pipe": stream(0)}),
        Part("cat in > three || true", ("three",)),
    )
    host.start(0, 1)
    assert host.run(2) == ["undeclared_input"]
    while "ran" not in host.heard[1]:
        host.heard[1] |= host.hear()
    (lab.project / "gate").write_text("\n")
    assert [host.outcome(0), host.outcome(1)] == [0, 0]
    assert (lab.unseal("one"), lab.unseal("two")) == (f"1\n{MARK}".encode(), b"unset\n")
    assert (host.console(0), host.console(1)) == ("first\n", "second\n")


@pytest.mark.parametrize("others", [None, {"extra": 99, "gone": 1}], ids=["listed", "remote"])
def test_what_a_job_is_not_handed_is_seen_and_cannot_be_opened(lab, unit, monkeypatch, others):
    monkeypatch.setattr(broker_client, "Surroundings", partial(Surroundings, others=others))
    handed = {"made": Handover(0), "absent": Handover(0, declared=False)}
    host = unit(
        Part("echo 1 | tee made extra > by-product", ("made", "extra")),
        Part("echo b* e* m* > listing; [ ! -e absent ]", ("listing", "gone.log"), handed),
        Part("cat by-product || true", (), handed),
    )
    assert host.run(0) + host.run(1, 2) == [0, 0, "undeclared_input"]
    assert lab.unseal("listing") == b"by-product extra made\n"


def test_the_description_has_each_name_once_and_each_job_sees_its_own_sizes(lab, unit, monkeypatch):
    def member(job, sealed, _):
        number = int(job.described.job.rule[-1])
        others = {"n-all": 5, f"n-own{number}": 1, "n-grown": number // 2} | {
            f"n-out{n}": 9 for n in range(3)
        }
        return Member(job, sealed, Surroundings(lab.project, others))

    monkeypatch.setattr(broker_client, "Member", member)
    host = unit(
        *(Part(f"stat -c '%n %s' n-* > out{n}; : > n-out{n}", (f"out{n}", f"n-out{n}")) for n in range(3))
    )
    description = (host.folder / "raw/job.json").read_text()
    assert [description.count(f'/{name}"') for name in ("n-all", "n-own1", "n-out1")] == [1, 1, 1]
    assert description.count('"path": "/bin/sh"') == 1
    assert host.run(0, 1, 2) == [0, 0, 0]
    for n in range(3):
        outputs = [f"n-out{other} 9" for other in range(3) if other != n]
        seen = lab.unseal(f"out{n}").decode().splitlines()
        assert seen == ["n-all 5", f"n-grown {n // 2}", *outputs, f"n-own{n} 1"]


def test_the_enclave_has_room_for_the_names_of_each_job_that_may_run_at_once(lab, unit, monkeypatch):
    names = {f"{number:0200}": 1 for number in range(10_000)}
    monkeypatch.setattr(broker_client, "Surroundings", partial(Surroundings, others=names))

    def begun(handed):
        host = unit(*(Part(f": > out{n}", (f"out{n}",), handed(n), mem_mb=16) for n in range(8)))
        return host, host.members[0].blueprint.sizing

    _, side_by_side = begun(lambda _: {})
    host, in_turn = begun(lambda n: {f"out{n - 1}": Handover(n - 1)} if n else {})
    assert (in_turn.size_mb, side_by_side.size_mb) == (512, 1024)
    # A job that has ended leaves its room to the next.
    held = []
    for number in range(8):
        assert host.run(number) == [0]
        held += [max(one.memory_info().rss for one in gramines(host))] if number in (1, 6) else []
    assert held[1] - held[0] < 20 << 20


def test_a_job_that_never_starts_hides_no_file_that_the_owner_knows(unit, monkeypatch):
    monkeypatch.setattr(broker_client, "Surroundings", partial(Surroundings, others={"known": 1}))
    host = unit(Part("echo > known", ("known",)), Part("cat k* || true"))
    assert host.run(1) == ["undeclared_input"]


@pytest.mark.parametrize("unmoved", [[], ["a", "b"]], ids=["moved", "unmoved"])
def test_a_handed_file_that_the_host_changes_fails_its_reader(lab, unit, unmoved):
    names = ["swapped", "damaged", "removed", "cut", "stale", "intact"]
    unmoved = names if unmoved else []
    old = shutil.move(lab.seal("stale", "old"), lab.raw / "old")
    host = unit(
        Part(f"seq 200000 | tee {' '.join(names)} > /dev/null", tuple(names), temporary=True),
        *(
            Part(f"md5sum < {name} > {name}.sum || true", (f"{name}.sum",), {name: Handover(0)})
            for name in names
        ),
    )
    host.start(0)
    host.deliver(0, leave=unmoved)
    place = {name: host.staged(0, name) if unmoved else lab.project / name for name in names}
    shutil.copy(place["intact"], place["swapped"])
    flip_byte(place["damaged"], 900_000)
    place["removed"].unlink()
    os.truncate(place["cut"], 1 << 19)
    shutil.copy(old, place["stale"])
    outcomes = host.run(*range(1, 7), unmoved=unmoved)
    assert outcomes == ["changed_input", "damaged", "io", "truncated", "changed_input", 0]
    assert [path.name for path in lab.project.glob("*.sum")] == ["intact.sum"]


def test_an_undeclared_input_that_has_gone_fails_only_a_job_that_uses_it(lab, unit):
    gone = lab.seal("gone", "ACGT")
    host = unit(Part("true", guessed=("gone",)), Part("cat gone || true", guessed=("gone",)))
    gone.unlink()
    assert host.run(0, 1) == [0, "undeclared_input"]


def test_a_stream_flows_while_its_writer_runs_and_leaves_nothing(lab, unit):
    lab.seal("in", MARK + "\n")
    os.mkfifo(lab.project / "gate")
    writer = "[ -p s.pipe ]; { cat in; read _ < gate; seq 500000; } > s.pipe"
    reader = "[ -p s.pipe ]; exec < s.pipe; read first; head -c 1M /dev/zero > /tmp/sign; md5sum > out"
    host = unit(
        Part(writer, ("s.pipe",), {"gate": FEED}, ("in",)), Part(reader, ("out",), {"s.pipe": stream(0)})
    )
    host.start(0, 1)
    wait_until(host.leftovers)
    assert not any(MARK.encode() in path.read_bytes() for path in host.folder.glob("raw/file-*"))
    (lab.project / "gate").write_text("\n")
    assert [host.outcome(0), host.outcome(1)] == [0, 0]
    expected = md5("".join(f"{n}\n" for n in range(1, 500001)).encode()).hexdigest()
    assert lab.unseal("out").split()[0].decode() == expected
    assert host.receipt(0).predicate.streams_written == host.receipt(1).predicate.streams_read == ["s.pipe"]
    assert not host.leftovers() and not (lab.project / "s.pipe").exists()


STOPPED, FORSAKEN, MISUSED = "partner_failed", "forsaken_pipe", "misused_pipe"
TIES = {
    "early reader": ("yes > P", "head -n1 P > /dev/null; sleep 600", [141, STOPPED]),
    "tolerated early reader": ("yes > P || [ $? = 141 ]", "head -n1 P", [0, 0]),
    "reader never opens": ("sleep 0.5; seq 9 > P", "true", [FORSAKEN, STOPPED]),
    "writer never opens": ("true", "cat P; sleep 600", [STOPPED, FORSAKEN]),
    "writer replaces it": ("echo > new; mv new P", "cat P; sleep 600", ["unusable_output", STOPPED]),
    "writer removes it": ("echo > P; rm P", "cat P; sleep 600", ["unusable_output", STOPPED]),
    "writer fails late": ("echo > P; sleep 0.5; exit 3", "cat P", [3, STOPPED]),
    "writer needs no reader": ("echo x 1<> P", "[ -p P ]", [0, 0]),
    "reader opens again": ("echo x > P", "cat P; cat P || true; sleep 600", [STOPPED, FORSAKEN]),
    "busy shell": ("echo > P; while :; do :; done", "cat P; exit 4", [STOPPED, 4]),
    "busy tool": ("echo > P; awk 'BEGIN { while (1); }'", "cat P; sleep 0.5; exit 4", [STOPPED, 4]),
    "forking shell": ("echo > P; while :; do sort /dev/null; done", "cat P; sleep 0.3; false", [STOPPED, 1]),
    "shell waits to open": ("sleep 0.2; exit 5", "cat < P; sleep 600", [5, STOPPED]),
    "failing reader": ("yes > P", "head -n1 P; exit 6", [STOPPED, 6]),
    "killed shell": ("echo > P; kill $$", "cat P; sleep 600", [143, STOPPED]),
    "open that does not wait": ("echo x > P", "cat P; sleep 0.2; dd iflag=nonblock if=$(echo P)", [0, 0]),
}


def test_the_ends_of_a_stream_succeed_or_fail_together_and_never_hang(lab, unit):
    parts = []
    for case, (writer, reader, _) in enumerate(TIES.values()):
        # They meet at another pipe first, so that both have written their logs.
        pipes = (f"{case}.pipe", f"{case}met.pipe")
        start = "echo kept | tee {0}.log > {0}; : {1} {2}; ".format
        writer = start(f"{case}w", ">", pipes[1]) + writer.replace(" P", f" {pipes[0]}")
        reader = start(f"{case}r", "<", pipes[1]) + reader.replace(" P", f" {pipes[0]}")
        parts.append(Part(writer, (*pipes, f"{case}w", f"{case}w.log")))
        parts.append(Part(reader, (f"{case}r", f"{case}r.log"), dict.fromkeys(pipes, stream(2 * case))))
    host = unit(*parts, Part("true"))
    for case, (name, (_, _, expected)) in enumerate(TIES.items()):
        assert host.run(2 * case, 2 * case + 1) == expected, name
        for end in "wr":
            assert (lab.project / f"{case}{end}.log").exists(), name
            assert (lab.project / f"{case}{end}").exists() == (expected == [0, 0]), name
    assert lab.unseal("10w.log") == b"kept\n" and not host.leftovers()
    # Only the runner, the spawner and the spare are left, and the runner has used its shells' threads again.
    wait_until(lambda: len(gramines(host)) == 3, 20)
    assert max(process.num_threads() for process in gramines(host)) <= 8


# The jobs take turns by meeting at the pipes `a`, `b` and `c`.
TURNS = {
    "tail after the end": (
        "echo 1 > p; : > a; echo 2 >> p; : > b",
        "{ cat; : < a; : < b; } < p",
        MISUSED,
    ),
    "tail refused after the end": (
        "echo 1 > p; : > a; exec 3> p; : > b; : > c; (echo 2 >&3) || true",
        "{ cat; : < a; : < b; } < p; : < c",
        MISUSED,
    ),
    "tail that is read": (
        "echo 1 > p; : > a; seq 2 9 >> p; : > b",
        "{ cat; : < a; : < b; read n; [ $n = 2 ]; } < p",
        0,
    ),
    "all before the reader": ("echo 1 1<> p; : > a", ": < a; cat p", FORSAKEN),
    "head before the reader": ("echo 1 1<> p; : > a; echo 2 > p", ": < a; cat p", MISUSED),
    "read-write open in time": ("{ echo 1; : > a; } 1<> p", "{ : < a; read n; [ $n = 1 ]; } < p", 0),
    "reader writes": ("exec 3<> p; : > a", "echo x > p || true; : < a", MISUSED),
    "reader opens both ways": ("true", "true <> p || true", MISUSED),
    "writer opens to read": ("cat p || true", "true", MISUSED),
    "writer reads": ("exec 3<> p; echo 1 >&3; read n <&3 || true", "true", MISUSED),
}


def test_a_stream_flows_one_way_and_loses_nothing_to_timing(unit):
    parts = []
    for case, (writer, reader, _) in enumerate(TURNS.values()):
        pipes = tuple(f"{case}{name}.pipe" for name in "abcp")
        named = partial(re.sub, r" ([abcp])\b", rf" {case}\1.pipe")
        parts += [Part(named(writer), pipes), Part(named(reader), (), dict.fromkeys(pipes, stream(2 * case)))]
    host = unit(*parts)
    for case, (name, (_, _, expected)) in enumerate(TURNS.items()):
        assert set(host.run(2 * case, 2 * case + 1)) - {STOPPED} == {expected}, name


@pytest.mark.parametrize("victim", ["tool", "spawner"])
def test_a_stream_whose_writer_the_host_kills_is_not_taken_for_whole(lab, unit, victim):
    # The reader starts no tool. One that was starting would die with the spawner, and might be missed first.
    host = unit(
        Part("awk 'BEGIN { print 1; fflush(); while (1); }' > s.pipe || true", ("s.pipe",)),
        Part("{ read _; echo > /tmp/sign; ! read _; } < s.pipe > out", ("out",), {"s.pipe": stream(0)}),
        Part("sort /dev/null > later", ("later",)),
    )
    host.start(0, 1)
    wait_until(host.leftovers)
    sorted(gramines(host), key=lambda process: process.pid)[2 if victim == "tool" else 1].kill()
    assert host.outcome(0) == "lost_process" and host.outcome(1) in (STOPPED, "lost_process")
    assert host.run(2) == [0 if victim == "tool" else "lost_process"]
    assert not (lab.project / "out").exists()


def settled_with_a_spare(host):
    """The runner, the spawner and the spare, once the last tool has gone."""

    def settled():
        found = sorted(gramines(host), key=lambda process: process.pid)
        time.sleep(0.5)
        return len(found) == 3 and set(found) == set(gramines(host)) and found

    return wait_until(settled)


def test_the_next_tool_takes_the_spare_process_and_no_other_is_kept_beside_it(unit):
    endless = """awk 'BEGIN { print > "/tmp/sign"; close("/tmp/sign"); while (1); }'"""
    host = unit(Part("sort /dev/null"), Part(endless), Part("true"))
    assert host.run(0) == [0]
    before = settled_with_a_spare(host)
    host.start(1)
    wait_until(host.leftovers)
    assert set(gramines(host)) == set(before)


def test_the_loss_of_the_spare_process_costs_no_job(lab, unit):
    host = unit(Part("sort /dev/null"), Part("true"), Part("seq 2 | tac > out", ("out",)))
    assert host.run(0) == [0]
    *_, spare = settled_with_a_spare(host)
    spare.kill()
    wait_until(lambda: spare not in gramines(host))
    assert host.run(1) == host.run(2) == [0] and lab.unseal("out") == b"2\n1\n"


def test_a_feed_arrives_whole_although_the_job_lists_its_folder_and_opens_it_twice(lab, unit):
    data = lab.write("data", random.Random(0).randbytes(3_000_000), lab.raw)
    os.mkfifo(lab.project / "feed")
    with subprocess.Popen(["sh", "-c", f"exec cat {data} > feed"], cwd=lab.project) as writer:
        host = unit(
            Part("ls -l > /dev/null; [ -p feed ]; : < feed; md5sum feed > out", ("out",), {"feed": FEED})
        )
        assert host.outcome(0) == 0
    assert writer.returncode == 0 and host.receipt(0).predicate.streams_read == ["feed"]
    assert lab.unseal("out").split()[0].decode() == md5(data.read_bytes()).hexdigest()


def test_small_calls_pass_a_feed_and_a_stream_whole_and_a_borrowers_failure_fails_both(lab, unit):
    data = lab.write("data", random.Random(0).randbytes(1_000_000), lab.raw)
    os.mkfifo(lab.project / "feed")
    with subprocess.Popen(["sh", "-c", f"exec cat {data} > feed"], cwd=lab.project):
        host = unit(
            Part("dd bs=50 < feed > a.pipe", ("a.pipe",), {"feed": FEED}),
            Part("dd bs=70 < a.pipe | md5sum > out", ("out",), {"a.pipe": stream(0)}),
            Part("perl -e 'syswrite STDOUT, 1 for 1..9e3; sleep 600' > b.pipe", ("b.pipe",)),
            Part("dd bs=1 count=9000 < b.pipe > lost; exit 3", ("lost",), {"b.pipe": stream(2)}),
        )
        assert host.run(0, 1) == [0, 0] and host.run(2, 3) == [STOPPED, 3]
    assert lab.unseal("out").split()[0].decode() == md5(data.read_bytes()).hexdigest()


def test_a_feeds_writer_gets_sigpipe_when_its_reader_has_ended(lab, unit):
    os.mkfifo(lab.project / "feed")
    with subprocess.Popen(["sh", "-c", "exec yes > feed"], cwd=lab.project) as writer:
        host = unit(Part("head -n2 feed > out", ("out",), {"feed": FEED}), Part("true"))
        assert host.run(0) == [0] and writer.wait(60) == -13
    assert lab.unseal("out") == b"y\ny\n"


@pytest.mark.parametrize(
    "message",
    [{"start": [0]}, {"start": [0, 1, 2]}, {"feed": "s.pipe", "bytes": 1 << 40}, {"other": 1}],
    ids=["half a tie", "before its maker", "vast piece", "unknown"],
)
def test_the_runner_refuses_a_host_that_breaks_the_order(unit, message):
    host = unit(
        Part("echo > s.pipe", ("s.pipe",)),
        Part("cat s.pipe > out", ("out",), {"s.pipe": stream(0)}),
        Part("cat out", (), {"out": Handover(1)}),
    )
    host.send(message)
    assert host.hear()["fault"]["kind"] == "message" and host.report()["exit_status"] == 1


def test_the_host_cannot_write_into_a_stream_between_jobs(lab, unit):
    host = unit(
        Part("sleep 0.5; echo true > s.pipe", ("s.pipe",)),
        Part("cat s.pipe > out", ("out",), {"s.pipe": stream(0)}),
    )
    lab.write("s.pipe", "false\n")
    host.start(0, 1)
    host.send({"feed": "s.pipe", "bytes": 6})
    host.process.stdin.write(b"false\n")
    assert [host.outcome(0), host.outcome(1)] == [0, 0] and lab.unseal("out") == b"true\n"


@needs_commands("strace")
def test_a_unit_keeps_the_rules_of_pipes_on_sgx(lab, unit):
    with pipe_rules.enforced(lab.root / "trace") as lab.prefix:
        host = unit(
            Part("seq 20000 | sort > s.pipe", ("s.pipe",)),
            Part("wc -l < s.pipe > count", ("count",), {"s.pipe": stream(0)}),
            Part("xargs echo < count > out", ("out",), {"count": Handover(1)}),
        )
        assert host.run(0, 1) + host.run(2) == [0, 0, 0]
        host.process.wait(60)
    lab.prefix = []
    assert lab.unseal("out") == b"20000\n"


def test_how_many_jobs_may_run_at_once():
    def width(*sources):
        spec = Part("").described(0)
        return most_at_once([replace(spec, handed=dict(enumerate(own))) for own in sources])

    assert width([], [Handover(0)], [Handover(1), Handover(0)]) == 1
    assert width([], [Handover(0)], [Handover(0)], [Handover(1), Handover(2)]) == 2
    assert width([], [stream(0)], [stream(1)], [FEED]) == 4


def test_jobs_with_the_same_tools_get_only_the_folders_that_their_own_commands_name(lab, unit, monkeypatch):
    folders = {name: str(lab.write(f"{name}/table", name, lab.root).parent) for name in ("ONE", "TWO")}
    for name, folder in folders.items():
        monkeypatch.setenv(name, folder)
    host = unit(
        *(Part(f"sort ${name}/table > {name}", (name,), environment=folders) for name in folders),
        Part(f"cd {lab.root}; sort ON?/table > {lab.project}/none", ("none",), environment=folders),
    )
    assert [host.run(number) for number in range(2)] == [[0], [0]]
    assert [lab.unseal(name) for name in folders] == [b"ONE\n", b"TWO\n"]
    host.start(2)
    assert not host.receipt(2).succeeded
