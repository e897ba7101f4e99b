"""A receipt that lacks an output counts only while that output has `touch()`."""

import pytest
from chains import rule, write
from parties import Parties

from snakemake_tee.core.project import Project
from snakemake_tee.owner import approvals, keystore
from snakemake_tee.protocol.approval import Approval

LACKING = "first is not as approved: it did not make flag, which no longer has touch()"


def workflow(parties, flag, made):
    for lab in (parties.owner, parties.cluster):
        write(
            lab,
            rule("first", "in", f"{flag}('flag'), {made}('made')", "cp in made"),
            rule("second", "flag made", "'out'", "cat flag made > out"),
        )


@pytest.fixture
def parties(tmp_path):
    parties = Parties(tmp_path)
    parties.owner.tee("init")
    workflow(parties, "touch", "touch")
    parties.set_policy()
    parties.owner.seal("in", "a")
    parties.hand_over()
    parties.approve()
    parties.run()
    return parties


def test_removing_touch_outdates_only_a_job_that_did_not_make_the_file(parties):
    workflow(parties, "touch", "str")
    assert "- touch() on: made" in parties.approve()
    parties.owner.tee("verify", parties.cluster.project)

    workflow(parties, "str", "str")
    parties.approve()
    assert LACKING in parties.owner.refused("verify", parties.cluster.project)
    assert "first has not run as approved" in parties.run("--forcerun", "second", ok=False)


def test_an_approval_without_the_marks_stands_until_a_result_depends_on_one(parties, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", parties.owner.env["XDG_CONFIG_HOME"])
    project = Project(parties.owner.project)
    marked = approvals.current(project.owner)
    released = Approval.model_validate(marked.model_dump(exclude={"jobs": {"__all__": {"touched"}}}))
    assert [job.digest for job in released.jobs.values()] == [job.digest for job in marked.jobs.values()]
    approvals.make_current(released, keystore.load(project))
    assert "Nothing has changed" in parties.approve()

    workflow(parties, "str", "str")
    parties.approve()
    assert LACKING in parties.owner.refused("verify", parties.cluster.project)
