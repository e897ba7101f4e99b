"""`verify`, on good results and on each way of forging them."""

import json
import shutil
import subprocess
from base64 import b64decode, b64encode

import pytest
from lab import flip_byte


def test_an_auditor_follows_the_chain_with_two_public_values(finished):
    assert not (finished.cluster.project / "trimmed/a").exists()
    report = finished.audit()
    assert "Verified 6 steps" in report and "with a quote from a test root" in report
    assert "from data/a" in report and "(sealed by the owner)" in report and "(released)" in report
    assert "plot: public, unverified" in report
    assert "hardware was required" in finished.audit("--require-hardware", ok=False)
    assert "proves nothing" in finished.cluster.refused("verify")
    assert "Verified 6 steps" in finished.owner.tee("verify", finished.cluster.project)

    joint = finished.result("joint")
    assert (joint.stdout, joint.stderr) == (b"AAAA\nref\nthreads 2\nindex\nCCCC\nref\nthreads 2\nindex\n", "")
    assert {
        (r["broker"], r["hardware_protected"]) for r in finished.cluster.records() if r["confidential"]
    } == {("remote", False)}


def forge_receipts(project):
    for path in project.glob(".tee/steps/*/receipt.json"):
        archive = json.loads(path.read_text())
        statement = b64decode(archive["receipt"]["payload"]).replace(b'"size":2}', b'"size":3}')
        archive["receipt"]["payload"] = b64encode(statement).decode()
        path.write_text(json.dumps(archive))


def drop_receipts(project, rule):
    for path in project.glob(".tee/steps/*/record.json"):
        if json.loads(path.read_text())["rule"] == rule:
            shutil.rmtree(path.parent)


FORGERIES = {
    "released file": (
        lambda p: (p / "summary").write_text("9\n"),
        "summary: no authentic receipt names this",
    ),
    "receipt": (forge_receipts, "the receipt does not carry the expected signature"),
    "restamped": (lambda p: flip_byte(p / "joint", 4095), "joint: no authentic receipt names this"),
    "swapped results": (
        lambda p: shutil.copy(p / "aligned/a", p / "aligned/b"),
        "aligned/b: no authentic receipt",
    ),
    "swapped samples": (lambda p: shutil.copy(p / "data/a", p / "data/b"), "data/b is not the input"),
    "skipped step": (lambda p: drop_receipts(p, "trim"), "trim (s=a) has no receipt"),
    "file made a folder": (lambda p: ((p / "joint").unlink(), (p / "joint").mkdir()), "no longer a file"),
    "emptied result": (lambda p: (p / "joint").write_text(""), "joint: no authentic receipt"),
    "swapped index": (lambda p: shutil.copy(p / "aligned/a.bai", p / "aligned/b.bai"), "aligned/b.bai"),
    "missing result": (lambda p: (p / "joint").unlink(), "joint is missing"),
    "collateral": (lambda p: shutil.rmtree(p / ".tee/collateral"), "is missing, is not a file"),
    "approval": (lambda p: shutil.rmtree(p / ".tee/approvals"), "These results were not made under it"),
    "owner.pub": (
        lambda p: (p / "keys/owner.pub").write_text(
            (p / "keys/owner.pub").read_text().replace('9": "', '9": "00')
        ),
        "not the owner's",
    ),
}


@pytest.mark.parametrize("forgery", FORGERIES)
def test_a_forgery_does_not_verify(finished, forgery):
    forge, message = FORGERIES[forgery]
    forge(finished.cluster.project)
    assert message in finished.audit(ok=False)


def test_an_intermediate_from_an_earlier_run_does_not_verify(finished):
    aligned = finished.cluster.project / "aligned/a"
    earlier = aligned.read_bytes()
    finished.run("--forcerun", "aligned/a")
    finished.audit()
    aligned.write_bytes(earlier)
    assert "aligned/a is not the version that call read" in finished.audit(ok=False)


def test_a_whole_older_run_does_not_verify_and_unseal_warns(finished):
    project, older = finished.cluster.project, finished.cluster.root / "older"
    subprocess.run(["cp", "-a", project, older], check=True)
    finished.owner.seal("data/a", "GGGG\n")
    finished.approve()
    shutil.copy(finished.owner.project / "data/a", project / "data/a")
    finished.run()
    finished.audit()
    subprocess.run(["cp", "-a", f"{older}/.", project], check=True)
    assert "it ran under an older approval" in finished.audit(ok=False)
    assert "does not verify" in finished.result("joint").stderr


def test_samples_can_be_added_and_withdrawn_without_keeping_the_reads(finished):
    owner, cluster = finished.owner, finished.cluster
    shutil.move(owner.seal("data/c", "TTTT\n"), cluster.project / "data/c")
    shutil.rmtree(owner.project / "data")
    for lab in (owner, cluster):
        lab.write("samples", "a b c")
    changes = finished.approve()
    assert "+ trim (s=c)" in changes and "~ call" in changes and "(s=a)" not in changes
    assert "Nothing has changed" in finished.approve()
    before = finished.tickets()
    finished.run("-c1")
    assert finished.tickets() - before == 4
    assert b"TTTT\nref\nthreads 1\n" in finished.result("joint").stdout
    assert "Verified 8 steps" in finished.audit()

    for lab in (owner, cluster):
        lab.write("samples", "a c")
    assert "- trim (s=b)" in finished.approve()
    finished.run()
    assert "Verified 6 steps" in finished.audit()


def test_a_run_with_the_broker_in_process_verifies_and_says_so(lab):
    lab.seal("in", "ACGT")
    lab.write(
        "Snakefile",
        """
        rule last:
            input: "link", "folder"
            output: "out", touch("done")
            log: "log"
            shell: "cat link folder/x > out 2> log"
        rule first:
            input: "in"
            output: "link", directory("folder")
            shell: "ln -s in link; mkdir folder; cp in folder/x; cp in folder/y"
        """,
    )
    lab.run()
    assert "2 steps: the broker ran in process" in lab.tee("verify")
    assert "hardware was required" in lab.refused("verify", "--require-hardware")
    assert lab.call("snakemake-tee", "unseal", "out", "log", "-").stderr == ""
    (lab.project / "folder/y").unlink()
    assert "folder/y is missing" in lab.refused("verify")


def test_unseal_warns_about_a_result_linked_to_another_and_a_forged_release(finished):
    project = finished.cluster.project
    (project / "aligned/a").unlink()
    (project / "aligned/a").symlink_to("b")
    assert "aligned/a does not verify" in finished.result("aligned/a").stderr
    subprocess.run(["cp", "-a", project / ".tee", finished.owner.project], check=True)
    finished.owner.write("summary", "9\n")
    warnings = finished.owner.call("snakemake-tee", "unseal", ".", finished.owner.root / "back").stderr
    assert "summary does not verify" in warnings


def test_a_bundle_carries_the_approval_and_the_collateral(finished, tmp_path):
    bundle = tmp_path / "bundle"
    finished.owner.tee("unseal", "--bundle", finished.cluster.project / "joint", bundle)
    assert "with a quote from a test root" in finished.audit(bundle)
    shutil.rmtree(bundle / ".tee/collateral")
    assert "is missing" in finished.audit(bundle, ok=False)


def test_an_auditor_follows_the_owners_mv_but_no_swap(finished):
    owner, project = finished.owner, finished.cluster.project
    owner.tee("mv", "joint", "final/joint", cwd=project)
    assert "which the owner moved to final/joint" in finished.audit()
    assert "secret key is not on this machine" in finished.audit("--deep", ok=False)
    shutil.copy(project / "aligned/a", project / "aligned/b")
    owner.tee("mv", "aligned/b", "aligned/b", cwd=project)
    assert "aligned/b was made as aligned/a" in finished.audit(ok=False)


def test_the_owner_notices_a_whole_earlier_run_under_the_same_approval(finished):
    project, older = finished.cluster.project, finished.cluster.root / "older"
    subprocess.run(["cp", "-a", project, older], check=True)
    finished.run("--forcerun", "summary", "call")
    assert "Verified 6 steps" in finished.owner.tee("verify", project)
    assert "out of date: joint is from step" in finished.owner.refused("verify", older)
    assert "Removed 3 superseded" in finished.cluster.tee("clean", "--superseded")
    assert "Verified 6 steps" in finished.audit()


def test_the_owner_notices_a_result_that_the_broker_never_heard_of(finished):
    finished.run("--forcerun", "summary", "call")
    [journal] = (finished.owner.root / "config/snakemake-tee").glob("*.journal")
    journal.write_text("\n".join(journal.read_text().split("\n")[:-2]))
    assert "joint" in finished.owner.refused("verify", finished.cluster.project)


def test_an_earlier_result_that_was_moved_does_not_stand_for_a_missing_one(finished):
    project = finished.cluster.project
    finished.owner.tee("mv", "joint", "archive", cwd=project)
    finished.run("--forcerun", "call")
    finished.audit()
    (project / "joint").unlink()
    assert "joint is from step" in finished.audit(ok=False)


def test_a_job_without_outputs_must_have_run_as_approved(approved):
    def approve(word):
        rule = f'rule check:\n input: "data/a"\n log: "checked"\n shell: "grep {word} data/a > checked"'
        approved.owner.write("Snakefile", rule)
        approved.hand_over()
        approved.approve()

    approve("AAAA")
    approved.run()
    assert "Verified 1 step" in approved.audit()
    approve("CCCC")
    approved.run("--forceall", ok=False)
    assert "check is not as approved" in approved.audit(ok=False)
