"""A `run:` block sees the values that it would in a plain run, which reads the Snakefile again for it."""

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
