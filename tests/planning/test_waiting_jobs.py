"""Jobs that cannot be known in full until others have run."""

import json

import pytest
from lab import PROFILES, is_sealed
from parties import Parties

LATE_VALUES = """
    import functools

    @functools.cache
    def number():
        with open("./number") as file:
            return int(file.read())

    rule late:
        input: {inputs}
        output: "out"
        threads: lambda wildcards: number() // 100
        resources: mem_mb=lambda wildcards: number(), tee_edmm=lambda wildcards: number() % 2
        params: half=lambda wildcards: int(open("number").read()) / 2
        message: "with {{params.half}} and {{resources.mem_mb}}"
        shell: "echo {{threads}} {{resources.mem_mb}} {{params.half:.1f}} > out"
    rule first:
        output: "number"
        shell: "echo 200 > number"
"""
CHECKPOINT = """
    def chosen(wildcards):
        with open(checkpoints.choose.get().output[0]) as names:
            return expand("upper/{name}", name=names.read().split())

    rule last:
        input: "out"
        output: "last"
        shell: "wc -l < out > last"
    rule join:
        input: chosen
        output: "out"
        shell: "cat {input} > out"
    rule upper:
        input: "data/{name}"
        output: "upper/{name}"
        shell: "tr a-z A-Z < {input} > {output}"
    checkpoint choose:
        input: "sheet"
        output: "names"
        shell: "cat sheet > names"
    rule sheet:
        output: "sheet"
        shell: "echo a > sheet"
"""


@pytest.fixture(params=["sandbox", "gramine"])
def either(request):
    return request.getfixturevalue("lab" if request.param == "sandbox" else "gramine_lab")


def planned(lab, *arguments):
    return json.loads(lab.tee("plan", "--json", *PROFILES[lab.backend], "-c2", *arguments))


def classes(plan):
    return {job["rule"]: job["confidential"] for job in plan["jobs"]}


def test_functions_see_the_file_that_is_made_upstream(either):
    either.seal("in", "ACGT")
    either.write("Snakefile", LATE_VALUES.format(inputs=["in", "number"]))
    plan = planned(either)
    assert [rule["threads"] for rule in plan["rules"]] == [1, None]
    assert "rule late could not be checked yet" in plan["warnings"][0]
    assert "with 100.0 and 200" in either.run()
    assert either.unseal("out") == b"2 200 100.0\n"


def test_a_public_jobs_functions_never_see_the_old_version_of_that_file(lab):
    lab.write("Snakefile", LATE_VALUES.format(inputs=["number"]))
    lab.write("number", "100")
    lab.run("--forceall")
    assert (lab.project / "out").read_text() == "2 200 100.0\n"


def test_a_job_whose_params_will_name_a_sealed_file_is_undecided(lab):
    lab.seal("in", "ACGT")
    lab.write("tee.yaml", "sealed: [out]")
    lab.write(
        "Snakefile",
        """
        rule late:
            input: "name"
            output: "out"
            params: lambda wildcards, input: open(input[0]).read().strip()
            shell: "cat {params} > out"
        rule first:
            output: "name"
            shell: "echo i n | tr -d ' ' > name"
        """,
    )
    lab.write("name", "an old version")
    assert classes(planned(lab, "--forceall")) == {"first": False, "late": None}
    lab.run("--forceall")
    assert lab.unseal("out") == b"ACGT"


def test_a_function_that_reads_a_sealed_file_still_stops_the_run_at_once(lab):
    lab.seal("number", "200")
    text = LATE_VALUES.format(inputs=["made"]).replace('output: "number"', 'output: "made"')
    text = text.replace('int(open("number").read())', "2")
    lab.write("Snakefile", text.replace("> number", "> made"))
    assert "number is sealed" in lab.run(ok=False)
    assert lab.files() == {"number"}


def test_jobs_after_a_public_checkpoint_are_undecided_until_it_has_run(either):
    either.seal("data/a", "acgt\n")
    either.write("Snakefile", CHECKPOINT)
    either.write("tee.yaml", "sealed: [out, last]")
    before = planned(either)
    assert classes(before) == {"sheet": False, "choose": False, "join": None, "last": None}
    assert before["rules"][-1]["why"] == "waits for the checkpoint choose"
    assert before["visible"]["public_outputs"] == ["names", "sheet"]
    assert before["visible"]["undecided_outputs"] == ["last", "out"]

    assert "2 more may be" in either.run()
    assert (either.unseal("out"), either.unseal("last")) == (b"ACGT\n", b"1\n")
    after = planned(either)
    assert classes(after) == {"sheet": False, "choose": False, "upper": True, "join": True, "last": True}
    needs = {job["rule"]: {after["jobs"][at]["rule"] for at in job["needs"]} for job in after["jobs"]}
    assert (needs["join"], needs["choose"]) == ({"choose", "upper"}, {"sheet"})
    assert not after["warnings"] and not any(job["to_run"] for job in after["jobs"])


def test_an_undecided_job_that_proves_public_may_not_write_where_files_are_sealed(lab):
    lab.write("data/a", "acgt\n")
    lab.write("Snakefile", CHECKPOINT)
    lab.write("tee.yaml", "sealed: [last]")
    assert "undecided" in lab.tee("plan") and '"join\\nundecided"' in lab.tee("plan", "--dag")
    assert "rule last is public, but writes where" in lab.fail()
    assert "last" not in lab.files()


def test_a_confidential_checkpoint_is_still_shown_and_checked_after_it_has_run(lab):
    lab.seal("data/a", "acgt\n")
    lab.write("Snakefile", CHECKPOINT)
    lab.write("tee.yaml", "confidential: [sheet]\nrelease: [names]")
    assert classes(planned(lab)) == {"sheet": True, "choose": True, "join": None, "last": None}
    lab.run()
    assert is_sealed(lab.project / "last") and classes(planned(lab))["choose"] is True
    lab.write("tee.yaml", "confidential: [sheet]")
    assert "names is a plain file, but the confidential rule choose makes it" in lab.fail()


@pytest.mark.parametrize(
    ("directives", "refusal"),
    [
        ("resources: mem_mb=number\n    shell: 'cat first > out'", None),
        ("threads: number\n    shell: 'cat first > out'", "does not exist yet, for its threads"),
        ("resources: n=number\n    run: print(resources.n, file=open('out', 'w'))", "for its resource n"),
        (
            "resources: n=number\n    shell: 'echo {resources.n} > out'",
            "depend on files that do not exist yet",
        ),
    ],
    ids=["memory", "threads", "script", "command"],
)
def test_only_the_memory_may_be_left_open_in_an_approval(tmp_path, directives, refusal):
    parties = Parties(tmp_path)
    parties.owner.tee("init")
    parties.set_policy(release=["first"])
    parties.owner.seal("in", "200")
    rules = [
        "def number(wildcards): return int(open('./first').read())",
        f"rule late:\n    input: 'in', 'first'\n    output: 'out'\n    {directives}",
        "rule first:\n    input: 'in'\n    output: 'first'\n    shell: 'cat in > first'",
    ]
    parties.owner.write("Snakefile", "\n".join(rules))
    parties.hand_over()
    if refusal:
        assert refusal in parties.owner.refused("approve", "--yes")
    else:
        parties.approve()
        parties.run()
        assert parties.result("out").stdout == b"200"
