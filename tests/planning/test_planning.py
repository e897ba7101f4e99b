"""Which jobs are confidential, and what stops a run before its first job."""

import pytest
from lab import is_sealed

from snakemake_tee.core import policy, settings_file
from snakemake_tee.core.errors import TeeError

CHAIN = """
    rule all:
        input: expand("counts/{s}", s=["a", "b"]), "plot", "public"
    rule public:
        output: "public"
        shell: "echo reference > {output}"
    rule trim:
        input: "data/{s}", "public"
        output: "trimmed/{s}"
        shell: "cat {input} > {output}"
    rule count:
        input: "trimmed/{s}"
        output: "counts/{s}"
        shell: "wc -c < {input} > {output}"
    rule plot:
        input: "counts/a"
        output: "plot"
        shell: "cat {input} > {output}"
"""


@pytest.fixture
def chain(lab):
    lab.write("Snakefile", CHAIN)
    lab.seal("data/a", "AAAA")
    lab.seal("data/b", "CC")
    return lab


def classes(lab):
    rows = [line.split() for line in lab.tee("plan").split("\n\n")[0].splitlines()[1:]]
    return {row[0]: row[3] for row in rows}


def test_confidentiality_follows_the_data(chain):
    assert classes(chain) == {"public": "public"} | dict.fromkeys(["trim", "count", "plot"], "confidential")
    assert chain.files() == {"data/a", "data/b"}
    assert "No hardware protects" in chain.run()
    assert {name for name in chain.files() if not is_sealed(chain.project / name)} == {"public"}


def test_released_outputs_are_plain_and_end_the_chain(chain):
    chain.write("tee.yaml", "release: ['counts/{sample}']")
    assert classes(chain)["plot"] == "public"
    chain.run()
    assert (chain.project / "plot").read_text() == "14\n"
    assert is_sealed(chain.project / "trimmed/a")


def test_the_policy_can_make_a_rule_confidential(chain):
    chain.write("tee.yaml", "confidential: [public]")
    chain.run()
    assert chain.unseal("public") == b"reference\n"


def test_a_sealed_file_named_only_in_params_makes_a_job_confidential(lab):
    lab.seal("panel.txt", "ACGT")
    lab.rule("cat {params} > out", inputs=[], extra="params: 'panel.txt'")
    lab.run()
    assert lab.unseal("out") == b"ACGT"


def test_a_sample_left_unsealed_stops_the_run(chain):
    chain.write("data/b", "CC")
    for message in (chain.fail(), chain.refused("plan")):
        assert "trim (s=b) reads only plain files: data/b" in message
        assert "count (s=b)" not in message
    assert chain.files() == {"data/a", "data/b"}
    chain.write("tee.yaml", "allow_mixed: [trim, count]")
    chain.run()


def test_a_plain_file_where_files_are_sealed_stops_the_run(chain):
    chain.write("data/forgotten", "GG")
    chain.write("tee.yaml", "sealed: [data]")
    assert "data/forgotten is not sealed" in chain.fail()
    chain.write("tee.yaml", "sealed: [data, dtaa]\nallow_plain: [data/forg*]")
    assert "`dtaa` matches no file" in chain.run()


def test_plaintext_left_by_a_plain_run_stops_the_run(chain):
    chain.write("trimmed/a", "AAAA")
    chain.write("public", "reference")
    (chain.project / "trimmed/a").touch()
    assert "trimmed/a is a plain file" in chain.fail()
    chain.run("--forcerun", "trim")
    assert is_sealed(chain.project / "trimmed/a")


def test_all_that_cannot_be_protected_is_refused_at_once(lab):
    lab.seal("in", "ACGT")
    lab.write(
        "Snakefile",
        f"""
        rule all:
            input: "first", "a", "b", "c", "d", "{"/".join(["d" * 200] * 4)}"
        rule first:
            output: "first"
            shell: "touch first"
        rule python:
            input: "in"
            output: "a"
            run: open("a", "w").write(str(checkpoints))
        rule handing_over:
            input: "in"
            output: "b"
            handover: True
            shell: "cat in > b"
        rule serving:
            input: "in"
            output: service("p")
            shell: "cat in > p"
        rule served:
            input: "p"
            output: "c"
            shell: "cat p > c"
        rule updated:
            input: "in"
            output: update("d")
            shell: "cat in > d"
        rule deep:
            input: "in"
            output: "{"/".join(["d" * 200] * 4)}"
            shell: "cat in > {{output}}"
        """,
    )
    message = lab.fail()
    for rule, feature in {
        "python": "run: with the live object checkpoints",
        "handing_over": "handover:",
        "served": "service()",
        "updated": "update()",
    }.items():
        assert f"rule {rule} is confidential and uses `{feature}`" in message
    assert "path is too long" in message
    assert lab.files() == {"in"}


def test_jobs_that_a_checkpoint_adds_are_protected(lab):
    lab.seal("in", "a\nb\n")
    lab.write(
        "Snakefile",
        """
        def parts(_):
            folder = checkpoints.split.get().output[0]
            return expand("upper/{p}", p=sorted(glob_wildcards(folder + "/x{p}").p))
        rule join:
            input: parts
            output: "out"
            shell: "cat {input} > out"
        checkpoint split:
            input: "in"
            output: directory("parts")
            shell: "mkdir parts; split -l 1 in parts/x"
        rule upper:
            input: "parts/x{p}"
            output: "upper/{p}"
            shell: "tr a-z A-Z < {input} > {output}"
        """,
    )
    lab.run()
    assert lab.unseal("out") == b"A\nB\n"
    assert is_sealed(lab.project / "upper/aa")


def test_a_bad_policy_stops_the_run(chain):
    chain.write("tee.yaml", "confidential: [trimm]")
    assert "Did you mean `trim`?" in chain.fail()
    assert chain.files() == {"data/a", "data/b", "tee.yaml"}


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("tee.yaml", "relase: [a]", "Did you mean `release`?"),
        ("tee.yaml", "Sealed: [a]", "Did you mean `sealed`?"),
        ("tee.yaml", "sealed: data", "`sealed`: Input should be a valid list"),
        ("tee.yaml", "sealed: [a]\nsealed: [b]", "`sealed` is given twice"),
        ("tee.yaml", "sealed:\n  - *.fq", "line 2"),
        ("tee.yaml", "release: ['../x']", "without `..`"),
        ("tee.yaml", "version: 2", "`version`"),
        ("tee.yaml", "- a", "must hold settings"),
        pytest.param("tee.yaml", "#" * (settings_file.MAX_BYTES + 1), "larger than 1 MiB", id="huge"),
        ("tee.yml", "sealed: [a]", "Rename it"),
    ],
)
def test_policy_mistakes_are_named(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(TeeError) as error:
        policy.load(tmp_path)
    assert message in str(error.value)


@pytest.mark.parametrize(
    ("pattern", "inside", "outside"),
    [
        ("./qc/", "qc/deep/x", "qc2/x"),
        ("qc/*.txt", "qc/a.txt", "qc/deep/a.txt"),
        ("**/*.txt", "a.txt", "a.txt.gz"),
        ("qc/{sample}.txt", "qc/a b.txt", "qc/.txt"),
        ("a+[1].txt", "a+[1].txt", "aa1.txt"),
    ],
)
def test_patterns(pattern, inside, outside):
    settings = policy.Policy(release=[pattern])
    assert settings.releases(inside)
    assert not settings.releases(outside)
