"""Damage and kills strand no data and leave nothing behind."""

import json
import os
import random
import shutil
import signal

import pytest

from snakemake_tee.core import atomic
from snakemake_tee.core.sealed import is_sealed
from snakemake_tee.node import workfolder


def inventory_of(lab):
    [path] = (lab.root / "config/snakemake-tee").glob("*.inventory")
    return path


def spoil_an_entry(path):
    fields = json.loads(path.read_text())
    fields["files"]["data/a"]["key_id"] = "zz"
    path.write_text(json.dumps(fields))


@pytest.mark.parametrize("damage", [lambda path: os.truncate(path, 40), spoil_an_entry], ids=["cut", "entry"])
def test_a_damaged_inventory_stops_no_unsealing_and_can_be_rebuilt(lab, damage):
    lab.write("a", "ACGT", lab.raw)
    lab.tee("seal", lab.raw, "data")
    lab.rule("cat data/a > out", inputs=["data/a"])
    lab.run()
    damage(inventory_of(lab))
    damaged = inventory_of(lab).read_bytes()

    done = lab.call("snakemake-tee", "unseal", "out", "-")
    assert done.stdout == b"ACGT" and "could not be verified" in done.stderr
    assert "inventory rebuild" in lab.refused("seal", "--force", lab.raw, "data")
    assert "inventory rebuild" in lab.refused("mv", "data/a", "b")
    assert lab.files() == {"data/a", "out"}
    assert "was not changed" in lab.refused("inventory", "rebuild")
    assert inventory_of(lab).read_bytes() == damaged

    shutil.copy(lab.project / "data/a", lab.project / "copy")
    done = lab.call("snakemake-tee", "inventory", "rebuild", "--yes")
    assert "left out copy" in done.stderr
    assert list(json.loads(inventory_of(lab).read_text())["files"]) == ["data/a"]
    assert [path.read_bytes() for path in inventory_of(lab).parent.glob("*.inventory-*")] == [damaged]
    assert "Verified 1 step" in lab.tee("verify")
    assert "0 files; 1 unchanged" in lab.tee("seal", lab.raw, "data")


def test_a_damaged_record_hides_only_its_own_step(lab):
    lab.seal("in", "ACGT")
    lab.rule("echo hello; cat in > out")
    lab.run()
    lab.run("--forceall")
    first, second = sorted(lab.project.glob(".tee/steps/*/record.json"))
    first.write_text("{")
    report, logs = (lab.call("snakemake-tee", *verb) for verb in (["report", "--json", "--all"], ["logs"]))
    assert [record["id"] for record in json.loads(report.stdout)] == [second.parent.name]
    assert b"hello" in logs.stdout
    assert first.parent.name in report.stderr and first.parent.name in logs.stderr


def test_a_killed_seal_resumes_in_the_same_place(lab):
    for number in range(60):
        lab.write(f"{number:02}", "ACGT", lab.raw)
    with lab.start("snakemake-tee", "seal", lab.raw, "data") as process:
        while not (lab.project / "data").exists():
            assert process.poll() is None
        os.killpg(process.pid, signal.SIGKILL)
    lab.tee("seal", lab.raw, "data")
    assert lab.files() == {f"data/{number:02}" for number in range(60)}
    lab.tee("seal", lab.write("more/00", "other", lab.root).parent, "data")
    assert (lab.unseal("data/00"), lab.unseal("data/more/00")) == (b"ACGT", b"other")


def test_plaintext_has_no_name_until_it_is_whole(tmp_path):
    with atomic.replacing_unseen(tmp_path / "plain") as file:
        file.write(b"ACGT")
        file.flush()
        assert os.listdir(tmp_path) == []
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"ACGT"]


def test_plaintext_is_written_where_files_must_have_names(tmp_path, monkeypatch):
    monkeypatch.delattr(os, "O_TMPFILE")
    with atomic.replacing_unseen(tmp_path / "plain") as file:
        file.write(b"ACGT")
    assert [(path.read_bytes(), path.stat().st_mode & 0o777) for path in tmp_path.iterdir()] == [
        (b"ACGT", 0o600)
    ]


def test_unseal_removes_what_a_killed_one_left_but_not_what_another_is_writing(lab):
    lab.seal("in", "ACGT")
    out = lab.root / "out"
    lab.write(atomic.partial_path(out / "abandoned").name, "patient", out)
    with atomic.replacing(out / "busy"):
        lab.tee("unseal", "in", out)
    assert sorted(os.listdir(out)) == ["busy", "in"]


def test_clean_removes_the_folder_of_a_job_that_died_before_it_had_its_lock(lab):
    work = lab.project / ".tee/work"
    lab.write("early/new", "", work)
    (work / "earlier").mkdir()
    with workfolder.held(work / "alive"):
        assert "Removed 2 folders" in lab.tee("clean")
        assert os.listdir(work) == ["alive"]
    assert os.listdir(work) == []


def test_a_job_whose_new_folder_is_swept_makes_it_again(tmp_path, monkeypatch):
    def sweep_once(descriptor):
        monkeypatch.undo()
        assert workfolder.sweep(tmp_path) == [tmp_path / "job"]

    monkeypatch.setattr(workfolder, "try_lock", sweep_once)
    with workfolder.held(tmp_path / "job") as folder:
        assert (workfolder.sweep(tmp_path), os.listdir(folder)) == ([], ["lock"])


@pytest.mark.parametrize("lost", [1, 8, 512])
def test_an_input_whose_first_bytes_are_damaged_is_not_taken_for_plain(lab, lost):
    with lab.seal("in", "ACGT").open("r+b") as file:
        file.write(bytes(lost))
    lab.rule("wc -c in > out")
    assert "first bytes are damaged" in lab.fail()
    assert "first bytes are damaged" in lab.refused("unseal", "in", "-")
    assert "already sealed" in lab.refused("seal", "in", "again")
    assert lab.files() == {"in"}
    assert "Sealed 1 file" in lab.tee("seal", lab.raw / "in", "in")


def test_an_input_whose_header_is_lost_whole_is_known_by_its_length(lab):
    with lab.seal("in", "ACGT" * 5000).open("r+b") as file:
        file.write(bytes(8192))
    lab.rule("wc -c in > out")
    assert "its header has since been overwritten" in lab.fail()
    lab.write("in", "plain on purpose")
    lab.run()


def test_plain_files_with_padding_are_not_taken_for_sealed(tmp_path):
    noise = random.Random(0).randbytes(4096)
    for content in (
        noise,
        bytes(4096),
        noise[:3943] + bytes(153),
        bytes(4064) + noise,
        noise[:3900] + bytes(164) + noise,
    ):
        (tmp_path / "file").write_bytes(content)
        assert not is_sealed(tmp_path / "file")


def test_new_files_keep_their_times_and_a_replaced_one_reruns_its_jobs(lab):
    def write(name, text, time):
        os.utime(lab.write(name, text, lab.raw), (time, time))

    def times(folder):
        return [(folder / name).stat().st_mtime for name in ("a.bam", "a.bai")]

    write("a.bam", "reads", 1000)
    write("a.bai", "index", 2000)
    lab.tee("seal", lab.raw, "data")
    lab.tee("unseal", "data", lab.root / "back")
    assert times(lab.project / "data") == times(lab.root / "back") == [1000, 2000]
    lab.rule("cat data/a.bam > out", inputs=["data/a.bam"])
    lab.run()

    write("a.bam", "other reads", 1001)
    write("a.bai", "other index", 2001)
    shutil.rmtree(lab.project / "data")
    lab.tee("seal", lab.raw, "data")
    data, index = times(lab.project / "data")
    lab.run()
    assert data <= index and lab.unseal("out") == b"other reads"
