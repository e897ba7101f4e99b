import csv
import io
import json

import pytest
from invented import record

from snakemake_tee import cli
from snakemake_tee.core.project import PUBLIC_KEY, Project
from snakemake_tee.core.records import Seconds

SECOND = "20260102T000000000-00000002"


@pytest.fixture
def report(tmp_path, monkeypatch, capsys):
    """Saves records in a project, and returns what the command then prints."""
    (tmp_path / PUBLIC_KEY).parent.mkdir()
    (tmp_path / PUBLIC_KEY).touch()
    monkeypatch.chdir(tmp_path)

    def run(arguments, *records, status=0):
        for one in records:
            one.save(Project(tmp_path))
        assert cli.main(["report", "--no-verify", *arguments.split()]) == status
        return capsys.readouterr()[status]

    return run


def test_csv_holds_what_json_holds(report):
    [as_json] = json.loads(report("--json", record(backend="gramine-direct", threads=4)))
    [as_csv] = csv.DictReader(io.StringIO(report("--csv")))
    assert as_csv.pop("wildcards") == "sample=a"
    assert {
        "threads.available",
        "seconds.queue",
        "backend_details.enclave.edmm",
        "verification",
    } < as_csv.keys()
    for name, text in as_csv.items():
        value = as_json
        for key in name.split("."):
            value = value[key]
        assert text == ("" if value in (None, []) else str(value))
    assert as_json.keys() - {name.split(".")[0] for name in as_csv} == {"wildcards", "versions"}


@pytest.mark.parametrize("name", ["=1+1", "+1", "-1", "@A1", " =1", "007", "1e5", "SEPT2", "true"])
def test_a_spreadsheet_takes_names_as_text(report, name):
    one = record(name, sample=name, error="=A1;=A2\r=A3")
    [row] = csv.DictReader(io.StringIO(report("--csv", one)))
    assert (row["rule"], row["wildcards"]) == (f"'{name}", f"sample={name}")
    assert row["error"] == "'=A1;'=A2\\r=A3"
    assert json.loads(report("--json"))[0]["rule"] == name


def test_a_record_alone_cannot_claim_hardware(report):
    [row] = json.loads(report("--json", record(backend="gramine-sgx", hardware_protected=True)))
    assert (row["protection"], row["verification"]) == ("unverified", "unchecked")
    assert report("").splitlines()[1].split()[2:4] == ["gramine-sgx", "unverified"]


def test_rules_sum_up_successful_steps(report):
    steps = [
        record(sample=str(n)).model_copy(
            update={"seconds": Seconds(queue=n, start=1, run=n, total=n + 1, cpu=2)}
        )
        for n in (1, 3, 5)
    ]
    [rule] = json.loads(report("--rules --json", *steps, record(sample="x", mib=900, status="failed")))
    assert (rule["steps"], rule["failed"], rule["peak_memory_mib"]) == (4, 1, 900)
    assert [rule["mean_seconds"][phase] for phase in ("queue", "start", "keys", "total")] == [3, 1, None, 4]
    assert (rule["overhead"], rule["busy_cores"]) == (0.25, 0.5)


def test_a_sweep_does_not_replace_the_latest_attempt(report):
    real, trial = record(), record(run=SECOND, backend_details={"sweep": "0"})
    assert [row["id"] for row in json.loads(report("--json", real, trial))] == [real.id]
    assert [row["verification"] for row in json.loads(report("--json --all"))] == ["unchecked", "trial"]
    assert [row["id"] for row in json.loads(report("--json --run last"))] == [real.id]
    assert [line.split()[2] for line in report("--runs").splitlines()] == ["kind", "workflow", "sweep"]


def test_runs_are_compared_on_the_jobs_that_they_share(report, tmp_path):
    first = [record(seconds=10), record(seconds=999, sample="only"), record("gone")]
    second = [record(seconds=25, threads=2, backend="gramine-direct", run=SECOND, bytes_in=7)]
    align, gone = json.loads(report("--compare --json", *first, *second))
    assert [align[key] for key in ("ratio", "jobs", "unmatched_jobs", "jobs_with_other_input")] == [
        2.5,
        1,
        1,
        1,
    ]
    assert align["b"]["backends"] == "gramine-direct (no hardware protection)"
    assert (gone["ratio"], gone["jobs"]) == (None, 0)
    assert [row["ratio"] for row in csv.DictReader(io.StringIO(report("--compare 20260102 1 --csv")))] == [
        "0.4",
        "",
    ]

    record(seconds=5, confidential=False, backend=None, start=0).save(Project(tmp_path / "plain"))
    assert json.loads(report("--compare plain --json"))[0]["ratio"] == 5
    assert "A is folder plain, under public (no hardware protection)" in report("--compare plain")


def test_mistakes_are_explained_and_lose_nothing(report, tmp_path):
    assert "no step has been recorded" in report("--html page.html", status=1)
    assert report("--json") == "[]\n"
    assert "previous names none of the 1 runs" in report("--compare", record(), status=1)
    assert "no job succeeded in both" in report("--compare", record("other", run=SECOND), status=1)
    assert "Choose one of: sandbox" in report("--advice new --backend gramine-sgx", status=1)
    (tmp_path / "fastp.html").write_text("a result")
    assert "is not a report" in report("--html fastp.html", status=1)
    assert (tmp_path / "fastp.html").read_text() == "a result"
