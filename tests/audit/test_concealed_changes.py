"""Changes that leave every remaining signature good, and honest histories that resemble them."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
from lab import Lab, copy
from reruns import steps

from snakemake_tee import cli
from snakemake_tee.audit import chain
from snakemake_tee.audit.findings import Verdict
from snakemake_tee.audit.survey import Survey
from snakemake_tee.core.project import Project
from snakemake_tee.owner import unsealing
from snakemake_tee.owner.approvals import own_trust

FORGED, OUTDATED, UNCHECKABLE = (verdict.value for verdict in Verdict)
SNAKEFILE = """
rule make:
    input: "data/a", "data/b", "sub/data/a", "setting"
    output: "res/out", "res/count", directory("res/parts"), "res/link", directory("res/all")
    shell:
        "grep -qv fail setting; cat data/a setting > res/out; cat setting > res/count; "
        "o=res/out; cat setting > $o.bai; ln -s ../sub/data/a res/link; "
        "mkdir res/all; ln -s ../../data res/all/data; "
        "mkdir res/parts; if grep -qv none setting; then cp data/a res/parts/x; cp data/b res/parts/y; fi"
"""


def run_with(lab, setting, **options):
    lab.write("setting", setting)
    lab.run("--forceall", **options)


@pytest.fixture(scope="module")
def twice_run(tmp_path_factory):
    """The first run, which `earlier` holds, left `res/parts` empty."""
    root = tmp_path_factory.mktemp("concealed")
    lab = Lab(root / "live")
    lab.tee("init")
    for name in ("data/a", "data/b", "sub/data/a"):
        lab.seal(name, name)
    lab.write("tee.yaml", "release: ['*/count']")
    lab.write("Snakefile", SNAKEFILE)
    run_with(lab, "none")
    copy(lab.project, lab.root / "earlier")
    run_with(lab, "second")
    assert "Verified 1 step" in lab.tee("verify")
    copy(lab.root, root / "saved")
    return lab


def remove(path):
    subprocess.run(["rm", "-rf", path], check=True)
    return path


def roll_back(lab, name="res"):
    copy(lab.root / "earlier" / name, lab.project / name)


def journal(lab):
    [path] = (lab.root / "config/snakemake-tee").glob("*.journal")
    return path


def warnings(lab, *sources):
    return lab.call("snakemake-tee", "unseal", *sources, lab.root / "plain").stderr


def in_process(lab, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", lab.env["XDG_CONFIG_HOME"])
    monkeypatch.chdir(lab.project)


CHANGES = {
    "emptied file": (lambda res: (res / "parts/x").write_text(""), FORGED),
    "emptied folder": (lambda res: remove(res / "parts").mkdir(), "parts"),
    "lost file": (lambda res: remove(res / "parts/x"), "parts/x is missing"),
    "added file": (lambda res: (res / "parts/z").write_text("z"), "parts/z"),
    "added link": (lambda res: (res / "parts/z").symlink_to("x"), "parts/z"),
    "added dead link": (lambda res: (res / "parts/z").symlink_to("/later"), "parts/z"),
    "added partial file": (lambda res: (res / "parts/z.tee-partial").write_text("z"), "parts/z"),
    "filled marker": (lambda res: (res / "parts/.snakemake_timestamp").write_text("z"), "timestamp"),
    "edited release": (lambda res: (res / "count").write_text("7"), FORGED),
    "plain result": (lambda res: (res / "out").write_text("benign"), FORGED),
    "other result": (lambda res: shutil.copy(res / "parts/y", res / "out"), FORGED),
    "link made a folder": (lambda res: remove(res / "link").mkdir(), "link"),
    "link to a namesake": (lambda res: remove(res / "link").symlink_to("../data/a"), "link"),
    "linked folder in part": (
        lambda res: (remove(res / "all/data").mkdir(), shutil.copy(res / "../data/a", res / "all/data")),
        "all/data",
    ),
}


@pytest.mark.parametrize("place", ["res", "kept"])
@pytest.mark.parametrize("change", CHANGES)
def test_a_changed_result_fails_wherever_the_owner_has_put_it(done, change, place):
    if place != "res":
        done.tee("mv", "res", place)
    alter, message = CHANGES[change]
    alter(done.project / place)
    if (change, place) == ("emptied folder", "kept"):
        (done.project / "kept/parts/x").write_text("benign")
    assert message in done.refused("verify")


def test_moved_results_and_a_copy_that_follows_links_verify(done):
    followed = done.root / "followed"
    subprocess.run(["cp", "-rL", done.project, followed], check=True)
    assert "Verified 1 step" in done.tee("verify", cwd=followed)
    done.tee("mv", "res", "kept")
    done.tee("mv", "kept", "final")
    assert "Verified 1 step" in done.tee("verify")
    assert warnings(done, "final") == ""


def test_mv_leaves_the_files_behind_a_linked_folder_alone(done):
    before = (done.project / "data/a").read_bytes()
    done.tee("mv", "res", "kept")
    assert (done.project / "data/a").read_bytes() == before


def test_a_moved_result_cannot_hide_by_losing_its_move(done):
    done.tee("mv", "res/out", "final")
    remove(done.project / ".tee/moves")
    done.write("final", "benign")
    assert f"{UNCHECKABLE}: final" in done.refused("verify")


def test_the_releases_of_two_moved_runs_cannot_be_swapped(done):
    done.tee("mv", "res", "one")
    run_with(done, "third")
    done.tee("mv", "res", "two")
    assert "Verified 2 steps" in done.tee("verify")
    done.write("two/count", "second")
    assert f"{FORGED}: two/count" in done.refused("verify")


def test_an_earlier_move_to_the_same_place_is_out_of_date(done):
    done.tee("mv", "res/out", "final")
    earlier = (done.project / "final").read_bytes()
    run_with(done, "third")
    remove(done.project / "final")
    done.tee("mv", "res/out", "final")
    done.tee("verify")
    done.write("final", earlier)
    assert f"{OUTDATED}: final" in done.refused("verify")


def test_an_index_from_an_earlier_run_is_out_of_date(done):
    roll_back(done, "res/out.bai")
    assert f"{OUTDATED}: res/out.bai" in done.refused("verify")
    assert "res/out.bai does not verify" in warnings(done, "res/out.bai")


def test_a_failed_attempt_does_not_cover_for_a_deleted_step(done):
    run_with(done, "fail", ok=False)
    roll_back(done)
    remove(steps(done)[1])
    assert "has no receipt here" in done.refused("verify")


def test_moving_the_project_does_not_cover_for_a_deleted_step(done):
    roll_back(done)
    remove(steps(done)[1])
    moved = done.project.rename(done.root / "moved")
    assert "has no receipt here" in done.refused("verify", cwd=moved)


def test_the_owners_journal_orders_attempts_whatever_their_ids(done):
    """An earlier attempt that was given a high id: the same, seen from the journal."""
    first, second = journal(done).read_text().split("\n")[1:]
    journal(done).write_text(f"\n{second}\n{first}")
    assert OUTDATED in done.refused("verify")
    roll_back(done)
    assert "Verified 1 step" in done.tee("verify")


def test_results_are_out_of_date_once_the_owner_swaps_their_inputs(done):
    for move in ("data/a spare", "data/b data/a", "spare data/b"):
        done.tee("mv", *move.split())
    remove(done.project / "res/all")
    assert f"{OUTDATED}: data/a is not the version that make read" in done.refused("verify")


def test_an_input_that_was_moved_aside_cannot_be_put_back(done):
    done.tee("mv", "res", "old")
    remove(done.project / "old/all")
    done.tee("mv", "data/a", "old/a")
    done.seal("data/a", "new")
    run_with(done, "third")
    assert "Verified 2 steps" in done.tee("verify")
    remove(done.project / "res")
    roll_back(done, "data/a")
    assert f"{OUTDATED}: data/a" in done.refused("verify")


def test_moving_an_input_leaves_a_backup_good(done):
    copy(done.project, done.root / "backup")
    done.tee("mv", "data/b", "b")
    assert "Verified 1 step" in done.tee("verify", cwd=done.root / "backup")


def test_a_job_that_was_given_plain_text_for_a_sealed_input_is_out_of_date(done):
    done.write("data/b", "benign")
    remove(done.project / "res")
    done.rule("cat data/a data/b > out", inputs=["data/a", "data/b"])
    done.run()
    roll_back(done, "data/b")
    assert f"{OUTDATED}: data/b" in done.refused("verify")


def test_an_index_of_another_job_does_not_stand_for_a_folder(done):
    done.rule("p=res/parts/x; echo i > $p.bai; echo > out", inputs=["res/parts"])
    done.run()
    assert "Verified 2 steps" in done.tee("verify")
    for name in ("x", "y"):
        remove(done.project / "res/parts" / name)
    assert f"{OUTDATED}: res/parts" in done.refused("verify")


def test_a_flag_inside_a_folder_of_results_verifies_also_when_moved(lab):
    lab.seal("in", "ACGT")
    rule = 'rule a:\n input: "in"\n output: directory("d"), touch("d/done")\n shell: "mkdir -p d; cp in d/x"'
    lab.write("Snakefile", rule)
    lab.run()
    assert "Verified 1 step" in lab.tee("verify")
    lab.tee("mv", "d", "kept")
    assert "Verified 1 step" in lab.tee("verify")


def test_an_unreadable_input_is_no_forgery(done, monkeypatch):
    def refuse(path):
        if Path(path) == done.project / "data/b":
            raise PermissionError(13, "Permission denied", str(path))
        return stamp_of(path)

    in_process(done, monkeypatch)
    stamp_of, project = chain.stamp_of, Project(done.project)
    monkeypatch.setattr(chain, "stamp_of", refuse)
    findings = Survey(chain.Chain(project, own_trust(project))).findings
    assert {finding.verdict for finding in findings} == {Verdict.UNCHECKABLE}


def test_clean_keeps_the_step_of_a_result_that_was_moved_by_hand(done):
    (done.project / "res/out").rename(done.project / "old")
    run_with(done, "third")
    assert "Removed 0 superseded" in done.tee("clean", "--superseded")
    remove(done.project / "old")
    assert "Removed 1 superseded" in done.tee("clean", "--superseded")


def test_clean_removes_nothing_while_a_signed_document_is_damaged(done):
    done.tee("mv", "res", "kept")
    run_with(done, "third")
    [move] = done.project.glob(".tee/moves/*")
    move.write_text("damaged")
    assert move.name in done.refused("clean", "--superseded") and len(steps(done)) == 3


@pytest.mark.parametrize("planted", ["link", "project"])
def test_inputs_that_were_planted_among_results_do_not_leave_unnoticed(done, planted):
    if planted == "link":
        (done.project / "res/extra").symlink_to("../sub")
    else:
        (done.project / "res/extra").mkdir()
        for folder in ("keys", "sub"):
            copy(done.project / folder, done.project / "res/extra" / folder)
    assert "data/a does not verify" in warnings(done, "res")
    assert "res/extra" in done.refused("unseal", "--bundle", "res", done.root / "bundle")


def test_a_link_does_not_bring_a_file_of_the_owners_machine_among_the_releases(done):
    remove(done.project / "res/count").symlink_to(done.write("private", "private", done.root))
    assert "res/count" in warnings(done, "res")
    assert not (done.root / "plain/count").exists()


def test_results_in_a_linked_folder_on_another_disk_are_handed_out(done):
    (done.project / "res").rename(done.root / "disk")
    (done.project / "res").symlink_to(done.root / "disk")
    assert "count" not in warnings(done, "res")
    assert (done.root / "plain/count").read_text() == "second"


def test_a_folder_that_has_lost_a_file_is_not_handed_out_as_whole(done):
    remove(done.project / "res/parts/y")
    assert "res/parts/y is missing" in warnings(done, "res")
    assert "res/parts/y is missing" in done.refused("unseal", "--bundle", "res", done.root / "bundle")
    done.tee("unseal", "--bundle", "res/parts/x", done.root / "bundle")


def test_the_owner_does_not_sign_a_release_that_changes_while_it_is_bundled(done, monkeypatch):
    def change_first(*arguments):
        done.write("res/count", "7")
        return unseal(*arguments)

    in_process(done, monkeypatch)
    unseal = unsealing.unseal
    monkeypatch.setattr(unsealing, "unseal", change_first)
    status = cli.main(["unseal", "--bundle", "res/count", str(done.root / "bundle")])
    assert status == 1 and not list(done.root.glob("*bundle*"))


def test_the_next_unseal_removes_what_a_killed_bundle_left(done):
    die = "import os; from snakemake_tee.audit.bundle import Packer; Packer.finish = lambda *_: os._exit(1)"
    start = f"{die}; from snakemake_tee.cli import main; main()"
    done.call("python", "-c", start, "unseal", "--bundle", "res/out", done.raw / "out/bundle", ok=False)
    assert list(done.raw.glob("out/.*/out"))
    done.tee("unseal", "res/out", done.raw / "out/other")
    assert os.listdir(done.raw / "out") == ["other"]


def test_unseal_does_not_take_an_unreadable_file_for_a_plain_one(done, monkeypatch, capsys):
    def refuse(path, *arguments, **options):
        if str(path) == "res/parts/y":
            raise PermissionError(13, "Permission denied", str(path))
        return real_open(path, *arguments, **options)

    in_process(done, monkeypatch)
    real_open = open
    monkeypatch.setattr("builtins.open", refuse)
    status = cli.main(["unseal", "res/parts", str(done.root / "plain")])
    assert status == 1 and "res/parts/y: Permission denied" in capsys.readouterr().err
