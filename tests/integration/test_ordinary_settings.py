"""What users set in Snakemake, or on their machine, without a thought for this plugin."""

import json

import pytest
from lab import is_sealed


@pytest.mark.parametrize("folder", ["profiles/default", "workflow/profiles/default"])
def test_the_workflows_profile_cannot_quietly_replace_the_executor(lab, folder):
    lab.seal("in", "ACGT")
    lab.write(
        folder.replace("profiles/default", "Snakefile"),
        "rule a:\n input: 'in'\n output: 'out'\n shell: 'wc -c < in > out'",
    )
    lab.write(f"{folder}/config.yaml", "executor: local")
    command = ["snakemake", "--profile", "sandbox", "--scheduler", "greedy"]
    message = lab.call(*command, ok=False).stderr
    assert "sets `executor: local`" in message and "Traceback" not in message
    assert "out" not in lab.files()
    lab.call(*command, "--executor", "tee")
    assert lab.unseal("out") == b"4\n"


@pytest.mark.parametrize("inputs", [["in"], []], ids=["confidential", "public"])
def test_threads_may_be_a_function(lab, inputs):
    lab.seal("in", "ACGT")
    lab.rule("echo {threads} > out", inputs, extra="threads: lambda wildcards, attempt: attempt + 1")
    lab.tee("plan")
    lab.run()
    out = lab.project / "out"
    assert is_sealed(out) == bool(inputs)
    assert (lab.unseal("out") if inputs else out.read_bytes()) == b"2\n"


def test_the_latest_attempt_is_shown_after_the_clock_was_set_back(lab):
    lab.seal("in", "ACGT")
    lab.rule("echo earlier; false")
    lab.fail()
    [step] = lab.project.glob(".tee/steps/*")
    record = json.loads((step / "record.json").read_text())
    record |= {field: "2999" + record[field][4:] for field in ("id", "run", "started")}
    (step / "record.json").write_text(json.dumps(record))
    step.rename(step.with_name(record["id"]))

    lab.rule("echo later; cat in > out")
    lab.run()
    assert "later" in lab.tee("logs") and "later" in lab.tee("logs", "step")
    assert [one["status"] for one in json.loads(lab.tee("report", "--json"))] == ["succeeded"]
