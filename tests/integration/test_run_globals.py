"""A `run:` block sees the values that it would in a plain run, which reads the Snakefile again for it."""

import sys

import pytest

SNAKEFILE = """
STARTED, OTHERS, LAST, CHOSEN, IS_LOADED = "parsed", [], None, None, False
TABLE, UNDONE = {}, {}
def own(wildcards):
    global LAST, IS_LOADED
    LAST = UNDONE["sample"] = wildcards.s
    if not IS_LOADED:
        TABLE.update(loaded=True)
        IS_LOADED = True
    return "in"
def after_the_checkpoint(wildcards):
    global CHOSEN
    CHOSEN = open(checkpoints.choose.get().output[0]).read()
    return "in"
onstart:
    global STARTED
    STARTED = config["when"] = "started"
    UNDONE.clear()
rule all:
    input: "own/a", "own/b", "undone/a", "later", "bare", lambda _: OTHERS.append(1) or []
rule bare:
    input: "in"
    output: "bare"
    run: open(output[0], "w").write(repr([STARTED, config, OTHERS[:1]]))
rule with_a_function:
    input: own
    output: "own/{s}"
    run: open(output[0], "w").write(repr([LAST, TABLE]))
rule with_a_value_that_was_put_back:
    input: own
    output: "undone/{s}"
    run: open(output[0], "w").write(repr(UNDONE))
checkpoint choose:
    output: "chosen"
    shell: "printf x > {output}"
rule later:
    input: after_the_checkpoint
    output: "later"
    run: open(output[0], "w").write(repr(CHOSEN))
"""
COUNTING = """
CALLS = []
rule step:
    input: lambda _: CALLS.append(1) or "in"
    output: "out"
    run: open(output[0], "w").write(repr(CALLS))
"""
WITH_PARAMS = """
import time
CALLS = []
onstart: config["when"] = "started"
rule step:
    input: "in"
    output: "out"
    params: lambda _: %s
    run: open(output[0], "w").write(params[0])
"""
SPAWNED = """
import os
config.update(when="parsed", other="parsed")
onstart: config["when"] = os.environ["WHEN"] = "started"
rule step:
    input: "in"
    output: "out"
    %s
"""
AFTER_A_CHECKPOINT = """
config["when"] = "parsed"
onstart: config["when"] = "started"
rule all:
    input: lambda _: checkpoints.choose.get() and "out"
checkpoint choose:
    output: touch("chosen")
rule step:
    input: "in"
    output: "out"
    shadow: "minimal"
    shell: "echo {config[when]} > {output}"
"""
MODULE = """
rule step:
    input: "in"
    output: "out"
    shadow: "minimal"
    shell: "echo {config[when]} > {output}"
"""
WITH_A_MODULE = """
config.update(when="main", part={"when": "parsed"})
onstart: %s["when"] = "started"
module part:
    snakefile: "part.smk"
    config: config["part"]
use rule * from part
"""
PRINTING = """
import os, signal, sys, threading, types
from snakemake_tee.integration.forks import in_a_copy
reading, writing = os.pipe()
sys.stderr = open(writing, "w")
threading.Thread(target=sys.stderr.write, args=["x" * (1 << 22)], daemon=True).start()
os.read(reading, 1)
def work():
    signal.alarm(10)
    print("a function's warning", file=sys.stderr, flush=True)
    return "answered"
try:
    print(in_a_copy(types.SimpleNamespace(_async_runners={}), work), flush=True)
finally:
    os._exit(0)
"""


def assert_as_in_a_plain_run(lab, arguments, expected):
    lab.seal("in", "AC\n")
    lab.write("Snakefile", SNAKEFILE)
    plain = lab.plain_copy()
    lab.call("snakemake", "-c2", "--scheduler=greedy", *arguments, cwd=plain)
    lab.run(*arguments)
    assert {name: (plain / name).read_text() for name in expected} == expected
    assert {name: lab.unseal(name).decode() for name in expected} == expected


def test_a_block_sees_only_what_its_own_jobs_functions_change(lab):
    expected = {"bare": "['parsed', {}, []]", "undone/a": "{'sample': 'a'}", "later": "'x'"}
    expected |= {f"own/{sample}": repr([sample, {"loaded": True}]) for sample in "ab"}
    assert_as_in_a_plain_run(lab, [], expected)


def test_with_threads_a_block_sees_the_values_of_the_moment(lab):
    expected = {"bare": "['started', {'when': 'started'}, []]"}
    assert_as_in_a_plain_run(lab, ["bare", "--force-use-threads"], expected)


def test_a_value_that_counts_the_calls_of_a_function_is_refused(lab):
    lab.seal("in", "AC\n")
    lab.write("Snakefile", COUNTING)
    assert "rule step uses `CALLS`, which its own functions change each time" in lab.fail()
    assert lab.files() == {"in"}


def test_params_functions_may_count_their_calls_and_tell_the_time(lab):
    lab.seal("in", "AC\n")
    lab.write("Snakefile", WITH_PARAMS % "CALLS.append(1) or 'own', lambda _: time.time_ns()")
    lab.run()
    assert lab.unseal("out") == b"own"


def test_params_that_depend_on_the_start_handler_are_refused(lab):
    lab.seal("in", "AC\n")
    lab.write("Snakefile", WITH_PARAMS % "config.get('when', 'parsed')")
    assert "the params of rule step depend on what `onstart`" in lab.fail()
    assert lab.files() == {"in"}


@pytest.mark.parametrize(
    "directives",
    [
        'shadow: "minimal"\n    shell: "echo {config[when]} > {output}"',
        'shadow: "minimal"\n    params: lambda _: config["when"]\n    shell: "echo {params} > {output}"',
        'params: all=config\n    run: open(output[0], "w").write(params.all["when"])',
    ],
)
def test_a_job_that_a_plain_run_would_spawn_is_refused_if_it_would_see_the_start_handler(lab, directives):
    lab.seal("in", "AC\n")
    lab.write("Snakefile", SPAWNED % directives)
    assert "which `onstart` changes, but a plain run builds" in lab.fail()
    assert lab.files() == {"in"}


def test_a_shadow_job_that_a_checkpoint_adds_is_refused_too(lab):
    lab.seal("in", "AC\n")
    lab.write("Snakefile", AFTER_A_CHECKPOINT)
    assert 'rule step depends on `config["when"]`, which `onstart` changes' in lab.fail()
    assert lab.files() == {"in", "chosen"}


def test_a_modules_shadow_job_goes_by_the_modules_own_config(lab):
    lab.seal("in", "AC\n")
    lab.write("part.smk", MODULE)
    lab.write("Snakefile", WITH_A_MODULE % 'config["part"]')
    assert 'rule step depends on `config["when"]`' in lab.fail("out")
    lab.write("Snakefile", WITH_A_MODULE % "config")
    lab.run("out")
    assert lab.unseal("out") == b"parsed\n"


def test_a_shadow_job_inherits_the_environment_that_the_start_handler_sets(lab):
    lab.seal("in", "AC\n")
    lab.write("Snakefile", SPAWNED % 'shadow: "minimal"\n    shell: "echo {config[other]} $WHEN > {output}"')
    lab.run()
    assert lab.unseal("out") == b"parsed started\n"


def test_a_function_may_print_in_a_fork_that_was_made_while_another_thread_printed(lab):
    assert lab.call(sys.executable, "-c", PRINTING).stdout == b"answered\n"
