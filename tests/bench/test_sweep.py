"""`snakemake-tee sweep` on real jobs. test_sweep_logic.py has what needs none."""

import json
import os
import shutil
import sys
from hashlib import sha256

from lab import PROFILES, REPOSITORY, is_sealed
from needs import needs

SECRET = b"patient-7731 carries the variant\n"
two_cores = needs("machine", len(os.sched_getaffinity(0)) >= 2, "it sweeps over two threads")


def state(lab):
    """Every file and folder of the user's, with its time and content."""
    return {
        path: path.is_dir() or (path.stat().st_mtime_ns, path.read_bytes())
        for path in lab.project.rglob("*")
        if path.relative_to(lab.project).parts[0] not in (".snakemake", ".tee")
    }


def sweep(lab, *arguments, ok=True):
    done = lab.call("snakemake-tee", "sweep", *arguments, ok=ok)
    assert "Traceback" not in done.stderr
    return done.stdout.decode(), done.stderr


def swept(lab):
    records = (json.loads(path.read_text()) for path in sorted(lab.project.glob(".tee/steps/*/record.json")))
    return [record for record in records if "sweep" in record["backend_details"]]


def test_every_backend_gives_the_plain_output_and_the_results_stay_as_they_were(lab):
    backends = ["plain", "sandbox", *([PROFILES["gramine"][1]] if shutil.which("gramine-direct") else [])]
    lab.seal("in", b"b\na\n")
    lab.write("tee.yaml", "release: [results/count]")
    lab.write(
        "Snakefile",
        """
        rule step:
            input: "in"
            output: "results/count", directory("results/parts"), os.path.abspath("sorted")
            log: "logs/step"
            shell:
                "sort {input} >> {output[2]}; mkdir {output[1]}; echo 1 > {output[1]}/one;"
                "echo 2 >> {output[0]}; echo noted >> {log}; echo extra >> by-product"
        """,
    )
    lab.run()
    shutil.rmtree(lab.project / "logs")
    before = state(lab)
    grid = ["step", "--threads", "1", "--edmm", "off", "--public", lab.raw]

    text, _ = sweep(lab, *grid, "--repeats", "1", "--backends", ",".join(backends), "--json")
    results = json.loads(text)
    assert [cell["backend"] for cell in results["cells"]] == backends
    assert results["same_outputs"] is True
    assert state(lab) == before
    assert not list(lab.project.glob(".tee/work/*"))
    assert "Verified 1 step" in lab.tee("verify")
    [journal] = lab.project.glob(".tee/sweeps/*.json")
    for measurement in json.loads(journal.read_text())["measurements"]:
        assert set(measurement["outputs"]) == {"results/count", "results/parts/one", "sorted"}
    records = [record for record in lab.records() if "sweep" in record["backend_details"]]
    assert sorted(record["backend"] or "plain" for record in records) == sorted(backends)
    assert all(record["peak_memory_bytes"] and record["bytes_in"] == 4 for record in records)

    text, notes = sweep(lab, *grid, "--repeats", "2", "--backends", "plain,sandbox")
    assert "Resuming: 2 of 4 runs are done" in notes
    assert "All 4 runs gave the same output." in text
    assert "none protected the run" in text
    assert len(swept(lab)) == len(backends) + 2

    lab.write("in", b"b\nc\n", lab.raw)
    assert "differs from the sealed in" in lab.refused("sweep", *grid, "--backends", "plain")


@two_cores
def test_sealed_data_is_compared_but_never_runs_plain_or_lies_in_the_clear(lab):
    lab.seal("in", SECRET)
    shutil.rmtree(lab.raw)
    lab.write("tee.yaml", "release: [out]")
    lab.rule("cat in > out; echo @ {threads} >> out; cat in; test {threads} != 3")
    grid = ["step", "--threads", "1,2,4000", "--repeats", "1", "--backends", "plain,sandbox"]

    _, notes = sweep(lab, *grid, ok=False)
    assert "Skipped plain: the job reads the sealed file in" in notes
    assert "Skipped 4000 threads" in notes
    assert "out is the same at equal threads, but differs between sandbox, 1 thread and sandbox, 2" in notes
    leaky = 'tee "$TMPDIR/copy" /dev/stderr | grep -v ^@; ! touch "$1.copy"'
    text, more_notes = sweep(lab, *grid, "--filter", leaky)
    assert "All 2 runs gave the same output, after --filter." in text

    assert [record["backend"] for record in swept(lab)] == ["sandbox"] * 4
    assert lab.files() == {"in", "tee.yaml"}
    written = [path.read_bytes() for path in lab.root.rglob("*") if path.is_file()]
    for content in (*written, (notes + more_notes + text).encode()):
        assert SECRET[:12] not in content
        assert sha256(SECRET).hexdigest().encode() not in content


def test_a_failed_cell_is_named_and_keeps_its_log_sealed(lab):
    lab.seal("in", SECRET)
    lab.rule("cat in > {log}; exit 3", extra="log: 'log'")
    _, notes = sweep(lab, "step", "--threads", "1", "--backends", "sandbox", ok=False)
    assert "sandbox, 1 thread: the command ended with exit status 3" in notes
    [record] = swept(lab)
    assert lab.files() == {"in"}
    assert is_sealed(lab.project / record["logs"][0])
    assert SECRET.decode() in lab.tee("logs", record["id"])


def test_a_public_script_runs_plain_and_cannot_change_the_project(lab):
    lab.write("data/b c", "text")
    lab.write(
        "Snakefile",
        """
        rule all:
            input: "out/a", "out/b c"
        rule step:
            input: "data/{name}"
            output: "out/{name}", directory("more/{name}")
            log: "more/{name}/logs/log"
            script: "step.sh"
        rule inline:
            output: "inline"
            run: Path(output[0]).touch()
        rule foreign:
            output: "foreign"
            handover: True
            shell: "touch {output}"
        """,
    )
    lab.write("data/a", "other")
    lab.write("more/b c/old", "an earlier result")
    lab.write(
        "step.sh",
        """
        cat "${snakemake_input[0]}" > "${snakemake_output[0]}"
        touch "${snakemake_output[1]}/new" "${snakemake_log[0]}"
        for file in data/* Snakefile "$HOME/outside"; do echo spoilt >> "$file" || true; done
        rm -f data/a step.sh
        """,
    )
    before = state(lab)
    grid = ["--threads", "1", "--repeats", "2", "--backends", "plain"]
    text, notes = sweep(lab, "step", "--wildcard", "name=b c", *grid)
    assert "Sweeping step (name=b c)." in notes
    assert "All 2 runs gave the same output" in text
    [journal] = lab.project.glob(".tee/sweeps/*.json")
    assert set(json.loads(journal.read_text())["measurements"][0]["outputs"]) == {"out/b c", "more/b c/new"}
    assert "1 thread: " in sweep(lab, "inline", *grid, "--repeats", "1", "--", "inline")[1]
    assert "uses `handover:`" in lab.refused("sweep", "foreign", *grid, "--", "foreign")
    assert state(lab) == before
    assert not (lab.root / "outside").exists()


@two_cores
def test_the_bowtie2_study_runs_in_one_command(lab):
    study = [sys.executable, REPOSITORY / "workflows/bowtie2-scaling/study.py", "--small", "--reads", "200"]
    done = lab.call(*study, "--repeats", "1", "--backends", "plain,sandbox", cwd=lab.raw)
    assert "Mean gain of sandbox at twice the threads" in done.stdout.decode()
    assert "All 4 runs gave the same output" in done.stdout.decode()
    assert "Skipped EDMM under sandbox" in done.stderr
    assert is_sealed(lab.raw / "small/project/reads/200.fq")
