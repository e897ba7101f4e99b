"""After a run without an approval, good results pass, and each fault gets its own verdict."""

import json
import os
import random
import re
import shutil

import pytest
from lab import Lab, copy, flip_byte
from reruns import steps

from snakemake_tee.audit import archive
from snakemake_tee.audit.spot_checks import unverified
from snakemake_tee.core.project import Project
from snakemake_tee.core.sealed import sealed_length
from snakemake_tee.owner.approvals import own_trust

FORGED, OUTDATED, UNCHECKABLE = "forged or damaged", "out of date", "cannot be checked"
SNAKEFILE = """
rule last:
    input: "mid/a", "mid/folder"
    output: "out", "count", touch("done")
    log: "log"
    shell: "cat mid/a mid/folder/x > out 2> log; wc -c < out > count"
rule first:
    input: "data/a", "ref"
    output: "mid/a", directory("mid/folder")
    shell: "cp data/a mid/a; o=mid/a; echo index > $o.bai; mkdir mid/folder; cp data/a mid/folder/x; "
           "ln -s $PWD/data/a mid/folder/sealed; ln -s $PWD/ref mid/folder/public"
"""


@pytest.fixture(scope="module")
def twice_run(tmp_path_factory):
    """`first` has run once and `last` twice. `earlier` is the project between the two."""
    root = tmp_path_factory.mktemp("verdicts")
    lab = Lab(root / "live")
    lab.tee("init")
    lab.seal("data/a", "ACGT" * 5000)
    lab.write("ref", "ref")
    lab.write("tee.yaml", "release: [count]")
    lab.write("Snakefile", SNAKEFILE)
    lab.run()
    copy(lab.project, lab.root / "earlier")
    lab.run("--forcerun", "last")
    copy(lab.root, root / "saved")
    return lab


def verdicts(lab, *arguments, **options):
    return set(re.findall(r"^  - ([a-z ]+): ", lab.refused("verify", *arguments, **options), re.MULTILINE))


def beside_the_key(lab, suffix):
    [path] = (lab.root / "config/snakemake-tee").glob(f"*.{suffix}")
    return path


def put_back(lab, *names):
    for name in names:
        shutil.copy(lab.root / "earlier" / name, lab.project / name)


REPLACEMENTS = {
    "another result": lambda lab: shutil.copy(lab.project / "mid/a", lab.project / "out"),
    "plain text": lambda lab: lab.write("out", "benign"),
    "a released file": lambda lab: lab.write("count", "7\n"),
}


@pytest.mark.parametrize("replacement", REPLACEMENTS)
def test_a_result_cannot_hide_by_losing_its_step(done, replacement):
    for step in steps(done)[1:]:
        shutil.rmtree(step)
    for name in ("out", "count", "done", "log"):
        (done.project / name).unlink()
    assert "Verified 1 step" in done.tee("verify")
    REPLACEMENTS[replacement](done)
    assert verdicts(done) == {UNCHECKABLE}


def test_without_a_journal_a_sealed_file_still_needs_a_receipt(done):
    beside_the_key(done, "journal").unlink()
    assert "no journal" in done.tee("verify")
    for step in steps(done)[1:]:
        shutil.rmtree(step)
    assert "out has no receipt" in done.refused("verify")


def test_a_spare_copy_is_no_fault_while_the_journal_shows_that_it_is_none(done):
    shutil.copy(done.project / "out", done.project / "backup")
    assert "backup, since it is only a copy of out" in done.call("snakemake-tee", "verify").stderr
    beside_the_key(done, "journal").unlink()
    assert verdicts(done) == {UNCHECKABLE}


def test_an_earlier_result_is_out_of_date_and_deleting_the_later_step_does_not_help(done):
    put_back(done, "out", "log")
    assert verdicts(done) == {OUTDATED}
    assert "has made it again" in done.call("snakemake-tee", "unseal", "out", "-").stderr
    shutil.rmtree(steps(done)[-1])
    assert verdicts(done) == {UNCHECKABLE}
    assert "Verified 2 steps" in done.tee("verify", cwd=done.root / "earlier")


def test_renaming_a_steps_folder_does_not_change_the_order(done):
    steps(done)[1].rename(done.project / ".tee/steps/99999999T000000000-00000000")
    assert "Verified 2 steps" in done.tee("verify")


@pytest.mark.parametrize("name", ["out", "mid/folder/x", "data/a"])
def test_a_truncated_file_fails_and_deep_finds_damage_within(done, name):
    flip_byte(done.project / name, 10_000)
    assert "--deep also reads" in done.tee("verify")
    assert verdicts(done, "--deep") == {FORGED} and name in done.refused("verify", "--deep")
    os.truncate(done.project / name, (done.project / name).stat().st_size - 1)
    assert f"{name} is truncated" in done.refused("verify")
    states = {step["verification"] for step in json.loads(done.tee("report", "--json"))}
    assert ("unverified" in states) == (name != "data/a")


def test_deep_passes_whole_files(done):
    assert "All the content of 7 sealed files is intact" in done.tee("verify", "--deep")


def test_the_length_of_a_sealed_file_follows_from_its_size(lab):
    sizes = [0, 3072, 3073, 3072 + 96 * 4096, 3073 + 96 * 4096, *random.Random(0).sample(range(1 << 20), 5)]
    for size in sizes:
        lab.write(str(size), bytes(size), lab.raw)
    lab.tee("seal", lab.raw, "data")
    assert [(lab.project / f"data/{size}").stat().st_size for size in sizes] == list(
        map(sealed_length, sizes)
    )


@pytest.mark.parametrize("name", ["out", "count", "mid/a.bai", "mid/folder/x", "data/a", "log"])
def test_a_changed_file_is_forged(done, name):
    flip_byte(done.project / name, 0 if name == "count" else 100)
    assert FORGED in verdicts(done)


def test_a_link_that_leads_elsewhere_is_forged(done):
    (done.project / "mid/folder/sealed").unlink()
    (done.project / "mid/folder/sealed").symlink_to("../a")
    assert verdicts(done) == {FORGED}


def test_a_renamed_rule_verifies(done):
    done.write("Snakefile", SNAKEFILE.replace("rule first", "rule renamed"))
    done.run("--forceall")
    assert "renamed: " in done.tee("verify")


def test_an_output_that_has_become_public_verifies(done):
    done.rule("echo plain > out", inputs=["ref"])
    done.run("--forceall")
    assert "Verified" in done.tee("verify")


@pytest.mark.parametrize("move", ["out kept/out", "data reads", "mid elsewhere", "mid/a mid/a", "data/a b"])
def test_our_own_mv_verifies_also_in_a_bundle(done, move):
    source, target = move.split()
    done.tee("mv", source, target)
    assert "Verified 2 steps" in done.tee("verify")
    result = target if source == "out" else "out"
    assert done.call("snakemake-tee", "unseal", result, "-").stderr == ""
    done.tee("unseal", "--bundle", result, done.root / "bundle")
    owner = Project(done.project).owner.hex()
    assert "Verified 2 steps" in done.tee("verify", done.root / "bundle", "--owner", owner)


def test_a_moved_result_can_be_read_by_a_later_job_but_not_moved_by_others(done):
    done.tee("mv", "out", "once")
    done.tee("mv", "once", "twice")
    done.rule("cat twice > new", inputs=["twice"], outputs=["new"])
    done.run()
    assert "which the owner moved to twice" in done.tee("verify")
    [move, _] = done.project.glob(".tee/moves/*")
    move.write_text(move.read_text().replace('"payload": "e', '"payload": "f'))
    assert FORGED in verdicts(done)


def test_a_lost_inventory_cannot_be_checked(done):
    beside_the_key(done, "inventory").unlink()
    assert verdicts(done) == {UNCHECKABLE} and "inventory rebuild" in done.refused("verify")
    done.tee("inventory", "rebuild", "--yes")
    assert "Verified 2 steps" in done.tee("verify")


def test_sealing_in_another_copy_leaves_this_one_good(done):
    other = done.root / "other"
    copy(done.project, other)
    done.tee("seal", done.raw / "a", "data/a", cwd=other)
    done.tee("seal", done.write("a", "changed", done.raw), "data/a", cwd=other)
    assert "Verified 2 steps" in done.tee("verify")
    assert verdicts(done, cwd=other) == {OUTDATED}

    done.tee("seal", done.raw / "a", "data/a")
    assert verdicts(done) == {OUTDATED}
    put_back(done, "data/a")
    assert verdicts(done) == {OUTDATED}


def test_a_moved_project_verifies_although_its_links_dangle(done):
    moved = done.project.rename(done.root / "moved")
    assert not (moved / "mid/folder/sealed").exists()
    assert "Verified 2 steps" in done.tee("verify", cwd=moved)


def test_links_of_ones_own_and_other_projects_inside_are_no_fault(done):
    (done.project / "latest").symlink_to("mid")
    copy(done.root / "earlier", done.project / "inner")
    said = done.call("snakemake-tee", "verify")
    assert b"Verified 2 steps" in said.stdout and "Not checked: inner" in said.stderr


def test_clean_removes_only_attempts_that_nothing_rests_on(done):
    first, _, last = steps(done)
    assert "Removed 0 folders" in done.tee("clean") and len(steps(done)) == 3
    put_back(done, "log")
    assert "Removed 0 superseded" in done.tee("clean", "--superseded")
    (done.project / "log").unlink()
    assert "Removed 1 superseded" in done.tee("clean", "--superseded")
    assert steps(done) == [first, last] and "Verified 2 steps" in done.tee("verify")


def test_clean_keeps_the_step_behind_a_temporary_file_that_was_made_again(lab):
    lab.seal("in", "ACGT")
    lab.write(
        "Snakefile",
        """
        rule use:
            input: "between"
            output: "out{n}"
            shell: "cat between > {output}"
        rule make:
            input: "in"
            output: temp("between")
            shell: "cat in > between"
        """,
    )
    for target in ("out1", "out2"):
        lab.run(target)
    assert "Removed 0 superseded" in lab.tee("clean", "--superseded")
    assert "Verified 4 steps" in lab.tee("verify")
    (lab.project / "out1").unlink()
    assert "Removed 1 superseded" in lab.tee("clean", "--superseded")
    assert "Verified 2 steps" in lab.tee("verify")


def test_opening_one_result_reads_only_the_receipts_behind_it(done, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", done.env["XDG_CONFIG_HOME"])
    read, real, project = [], archive._read_step, Project(done.project)
    monkeypatch.setattr(archive, "_read_step", lambda owner, path: read.append(path) or real(owner, path))
    files = [done.project / "mid/a", done.project / "mid/a.bai"]
    assert not list(unverified(project, own_trust(project), files))
    assert read == [steps(done)[0] / "receipt.json"]


def test_a_plain_file_in_the_place_of_an_undeclared_index_is_forged(done):
    done.write("mid/a.bai", "index")
    assert verdicts(done) == {FORGED}


def test_snakemakes_own_and_public_jobs_plain_files_are_no_forgery(lab):
    lab.seal("in", "text")
    lab.write(
        "Snakefile",
        """
        rule public:
            output: "scratch"
            shell: "echo public > scratch"
        rule step:
            input: "in"
            output: directory("out")
            benchmark: "out/times.tsv"
            shadow: "minimal"
            shell: "mkdir -p out; cp in out/x; f=scr; cp in ${{f}}atch"
        """,
    )
    lab.run("step")
    lab.run("public")
    assert "Not checked: out/times.tsv" in lab.call("snakemake-tee", "verify").stderr
    lab.write("out/planted.tsv", "text")
    assert verdicts(lab) == {FORGED}
