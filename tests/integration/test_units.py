"""Jobs that share a runner, by `group:` or `--tee-fuse`."""

import json
import os
import re
import signal
from datetime import datetime, timedelta

import psutil
import pytest
from chains import chain, rule, runners, write
from lab import PROFILES, is_sealed, wait_until

FUSE, GROUP, ALL = "--tee-fuse", "group: 'one'", ["first", "second", "third"]
RESULT = b"     1\tCA\n     2\tTG\n"


@pytest.fixture
def sealed(any_lab):
    any_lab.seal("in", "GT\nAC\n")
    return any_lab


@pytest.fixture
def one(lab):
    lab.seal("in", "GT\nAC\n")
    return lab


@pytest.mark.parametrize("how", [FUSE, GROUP])
def test_a_chain_has_one_start_and_a_record_for_each_job(sealed, how):
    chain(sealed, more=[GROUP] * (how == GROUP))
    sealed.run(*[FUSE] * (how == FUSE))
    records = sealed.records()
    assert sealed.unseal("out") == RESULT and sealed.unseal("log") == b"one\n"
    assert runners(records) == [ALL] and sealed.files() == {"in", "log", "out"}
    assert [bool(record["seconds"]["keys"]) for record in records] == [True, False, False]
    assert all(record["seconds"]["run"] and record["bytes_in"] == 6 for record in records)
    receipts = (sealed.project / ".tee/steps" / record["id"] / "receipt.json" for record in records)
    assert len({json.loads(path.read_text())["evidence"]["nonce"] for path in receipts}) == 1
    assert {record["verification"] for record in json.loads(sealed.tee("report", "--json"))} == {"verified"}
    assert not any((sealed.project / ".tee/work").iterdir())
    assert "Nothing to be done" in sealed.run(FUSE)


def test_each_job_of_a_chain_is_measured_by_itself(sealed):
    heavy = "perl -e '$x = q(a) x 2e8; $n += $_ for 1..3e7'; rev a > b"
    chain(sealed, second=heavy, third="sleep 0.2; nl b > out")
    sealed.run(FUSE)
    first, second, third = sealed.records()
    assert runners([first, second, third]) == [ALL] and third["threads"]["peak"]
    for light in (first, third):
        assert light["peak_memory_bytes"] < 150e6 < second["peak_memory_bytes"]
    assert 0 < 2 * third["seconds"]["cpu"] < second["seconds"]["cpu"]


@pytest.mark.parametrize("option", [[], ["--tee-fuse", "--notemp"]])
def test_nothing_is_fused_unasked_and_notemp_keeps_every_file(one, option):
    chain(one)
    one.run(*option)
    assert runners(one.records()) == ([ALL] if option else [[name] for name in ALL])
    assert one.files() == {"in", "log", "out", *["a", "b"] * bool(option)}


def test_after_a_failure_only_the_rest_is_run(sealed):
    chain(sealed, third="{config[tool]} b > out")
    sealed.fail(FUSE, "--config", "tool=false")
    assert sealed.files() == {"in", "log", "b"} and is_sealed(sealed.project / "b")
    sealed.run(FUSE, "--config", "tool=nl")
    assert sealed.unseal("out") == RESULT and runners(sealed.records()) == [ALL, ["third"]]
    sealed.tee("verify")


def test_a_retry_repeats_only_the_job_that_failed(one):
    memory = "resources: mem_mb=lambda wildcards, attempt: 100 * attempt"
    chain(one, second="test {resources.mem_mb} = 200; rev a > b", more=[memory])
    one.run(FUSE, "--retries=1")
    assert one.unseal("out") == RESULT and runners(one.records()) == [ALL[:2], ALL[1:]]
    one.tee("verify")


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
def test_a_fused_file_stays_out_of_the_project_and_a_kill_loses_nothing(sealed, how):
    chain(sealed, second="sleep {config[pause]}; rev a > b")
    command = sealed.snakemake_command(FUSE, "--config", "pause=600")
    with sealed.start(*command) as run:
        try:
            wait_until(lambda: b"rule second" in run.stderr.readline(), 120)
            assert sealed.files() == {"in", "log"}
        finally:
            os.killpg(run.pid, how)
        run.communicate(timeout=60)
    wait_until(lambda: not sealed.processes())
    sealed.run("--unlock")
    sealed.run(FUSE, "--rerun-incomplete", "--config", "pause=0")
    assert sealed.unseal("out") == RESULT and sealed.files() == {"in", "log", "out"}
    assert [record["rule"] for record in sealed.records()].count("first") == 1 + (how == signal.SIGKILL)
    sealed.tee("verify")


@pytest.mark.parametrize("cores", [1, 2])
def test_independent_jobs_of_a_group_run_side_by_side_within_its_cores(sealed, cores):
    write(
        sealed,
        *(rule(name, "in", repr(name), "sleep 2; cp in {output}", GROUP) for name in ("left", "right")),
        rule("both", "left right", "'out'", "cat {input} > out", GROUP),
    )
    sealed.run(f"-c{cores}")
    records = sealed.records()
    assert sealed.unseal("out") == b"GT\nAC\n" * 2 and len(runners(records)) == 1
    early, late = sorted(records[:2], key=lambda record: record["started"])
    ended = datetime.fromisoformat(early["started"]) + timedelta(seconds=early["seconds"]["total"])
    assert (datetime.fromisoformat(late["started"]) < ended) == (cores == 2)


def test_a_job_is_shown_only_its_own_inputs(sealed):
    sealed.seal("other", "secret\n")
    # Under staging, a file that a job is not given is absent, in a unit as for a job alone.
    ending = "" if sealed.backend == "memory" else " || true"
    write(
        sealed,
        rule("first", "in other", "temp('a'), 'aside'", "cp in a; cp other aside; cp other /tmp/left"),
        rule("second", "a", "'out'", "test ! -e /tmp/left; f={config[name]}; cat ${{f#x}} > out" + ending),
    )
    for name in ("other", "aside"):
        said = sealed.fail(FUSE, "--forceall", "--config", f"name=x{name}")
        assert (name if ending else "exit status 1") in said.partition("second failed")[2]
        assert "out" not in sealed.files()
    assert runners(sealed.records()) == [["first", "second"]] * 2


@pytest.mark.parametrize(
    ("output", "first", "second", "shares"),
    [
        ("temp('a')", "cp in a; n=a; rev in > $n.bai", "n=a; cat a $n.bai > out", False),
        ("temp('a')", "ln -s in a", "cat a > out; rev a >> out", False),
        ("temp('a'), 'a.bai'", "cp in a; rev in > a.bai", "n=a; cat a $n.bai > out", True),
        (
            "temp(directory('a'))",
            "mkdir -p a/e; cp in a/x; rev in > a/y",
            "test -d a/e; cat a/[xy] > out",
            False,
        ),
    ],
)
def test_a_job_gets_all_that_it_would_get_alone(sealed, output, first, second, shares):
    write(sealed, rule("first", "in", output, first), rule("second", "a", "'out'", second))
    sealed.run(FUSE)
    assert sealed.unseal("out") == b"GT\nAC\nTG\nCA\n"
    assert len(runners(sealed.records())) == (1 if shares else 2)
    sealed.tee("verify")


def test_a_prefix_that_covers_an_earlier_temp_file_does_not_part_a_chain(one):
    write(
        one,
        rule("first", "in", "temp('s.1')", "cp in {output}"),
        rule("second", "s.1", "temp('t')", "cp {input} t"),
        rule("third", "t", "'out'", "echo s | cat - t > out"),
    )
    one.run(FUSE)
    assert runners(one.records()) == [ALL]


def test_a_job_between_sees_the_temp_files_and_folders_of_a_plain_run(one):
    write(
        one,
        rule("first", "in", "temp('d/a1'), temp('d/a2')", "tee {output} < in", GROUP),
        rule("second", "d/a1", "'b'", "ls $(dirname {input}) > b", GROUP),
        rule("third", "b d/a2", "'d/later/out'", "cp b {output}", GROUP),
    )
    one.run()
    assert one.unseal("b") == b"a1\na2\n" and runners(one.records()) == [ALL]


def test_a_fused_file_is_kept_if_snakemake_rejects_its_reader(one):
    write(
        one, rule("first", "in", "temp('a')", "cp in a"), rule("second", "a", "'out'", "mkdir out; cp a out")
    )
    assert "ImproperOutputException" in one.run(FUSE, ok=False)
    assert one.unseal("a") == b"GT\nAC\n" and runners(one.records()) == [ALL[:2]]


def test_a_public_writer_in_the_middle_of_a_group(sealed):
    write(
        sealed,
        rule("first", "in", "'a'", "cp in a", GROUP),
        rule("public", "", "pipe('p')", "echo x > p", GROUP),
        rule("last", "a p", "'out'", "cat a p > out", GROUP),
    )
    sealed.run()
    assert sealed.unseal("out") == b"GT\nAC\nx\n"


def test_the_jobs_of_units_take_only_their_own_cores_and_resources(one):
    write(
        one,
        rule("narrow", "in", "'a{n}'", "cp in {output}", GROUP),
        rule("wide", "a{n}", "'b{n}'", "cp {input} {output}", "resources: disks=1", "threads: 2", GROUP),
        "rule all:\n    input: 'b1', 'b2'\n",
    )
    said = one.run("-c4", "--resources", "disks=1")
    events = re.findall(r"(?m)^localrule (\w+)|^Finished jobid: \d+ \(Rule: (wide)", said)
    assert [started or "done" for started, _ in events] == [*["narrow"] * 2, *["wide", "done"] * 2, "all"]
    assert runners(one.records()) == [["narrow", "wide"]] * 2


def test_a_runner_that_is_killed_fails_only_the_job_that_was_running(one):
    write(
        one,
        rule("slow", "in", "'a'", "sleep 600; cp in a", "priority: 1", GROUP),
        rule("other", "in", "'b'", "cp in b", GROUP),
        rule("both", "a b", "'out'", "cat a b > out", GROUP),
    )
    with one.start(*one.snakemake_command("-c1", "--keep-going")) as run:
        try:
            wait_until(lambda: any(found.info["cmdline"][-1:] == ["600"] for found in one.processes()))
            for child in psutil.Process(run.pid).children():
                child.kill()
            run.communicate(timeout=60)
        finally:
            run.kill()
    assert one.files() == {"in", "b"}


def test_a_command_that_depends_on_an_earlier_result_is_not_foreseen_wrongly(one):
    size = "params: size=lambda wildcards, input: os.path.getsize(input[0]) > 0"
    write(
        one,
        rule("first", "in", "temp('a')", "cp in a", GROUP),
        rule("second", "a", "'out'", "echo {params.size} > out", size, GROUP),
    )
    for _ in range(2):
        one.run("--forceall", "--notemp")
        assert one.unseal("out") == b"True\n"


def test_a_group_is_divided_at_a_public_job_and_keeps_going_past_a_failure(one):
    one.write("tee.yaml", "release: [count]")
    write(
        one,
        rule("first", "in", "'a'", "cp in a", GROUP),
        rule("counting", "a", "'count'", "wc -l < a > count", GROUP),
        rule("public", "count", "'twice'", "cat count count > twice", GROUP),
        rule("failing", "a", "'never'", "false", GROUP),
        rule("after", "never", "'nor'", "cp never nor", GROUP),
        rule("last", "twice a", "'out'", "cat twice a > out", GROUP),
    )
    one.fail("--keep-going", "--", "out", "nor")
    assert one.unseal("out") == b"2\n2\nGT\nAC\n"
    assert sorted(map(sorted, runners(one.records()))) == [["counting", "failing", "first"], ["last"]]


def test_each_rule_keeps_its_own_threads_and_script_with_default_resources(sealed):
    sealed.write("count.py", "open('out', 'w').write(open('b').read() + str(snakemake.threads))")
    script = "rule third:\n    input: 'b'\n    output: 'out'\n    script: 'count.py'\n"
    write(
        sealed,
        rule("first", "in", "temp('a')", "echo $OMP_NUM_THREADS > a", "threads: 2"),
        rule("second", "a", "temp('b')", "cat a > b; echo $OMP_NUM_THREADS >> b"),
        script,
    )
    sealed.run(FUSE, "--default-resources")
    assert sealed.unseal("out") == b"2\n1\n1" and runners(sealed.records()) == [ALL]


def test_a_pipes_reader_that_looks_at_its_default_resources_keeps_them(one):
    """It is due while its writer is still pending, and so is unlike any other job that waits."""
    write(
        one,
        rule("first", "in", "'a'", "cp in a", "resources: mem_mb=500", GROUP),
        rule("writer", "a", "pipe('p')", "cat a > p", GROUP),
        rule("reader", "p", "'out'", "cat p > out; echo {resources.mem_mb} >> out", GROUP),
    )
    one.run("--default-resources", "mem_mb=attempt * 300")
    assert one.unseal("out") == b"GT\nAC\n300\n"


def test_plan_shows_the_units_and_what_each_saves(one):
    chain(one)
    arguments = ["plan", FUSE, *PROFILES[one.backend]]
    assert (
        "first + second + third" in (text := one.tee(*arguments))
        and "2 starts, moving 2 temp() files" in text
    )
    assert "Units" not in one.tee("plan")
    one.run()
    [unit] = json.loads(one.tee(*arguments, "--json", "--forceall"))["units"]
    assert (unit["jobs"], unit["cause"], unit["fused_files"]) == ([0, 1, 2], "fuse", ["a", "b"])
    assert unit["saved_starts"] == 2 and unit["saved_seconds"] > 0
