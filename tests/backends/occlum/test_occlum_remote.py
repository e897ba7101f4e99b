"""A remote broker under Occlum: the owner builds the image too, and expects its own measurement."""

import shutil

import yaml
from occlum_lab import OcclumLab, needs_occlum
from parties import Parties


@needs_occlum
def test_the_owner_accepts_occlum_only_by_policy_and_only_its_own_image(tmp_path):
    parties = Parties(tmp_path)
    owner = parties.owner
    parties.cluster = cluster = OcclumLab(tmp_path / "occlum-cluster")
    cluster.profile, parties.reach = "occlum-sim", [cluster.project]
    owner.tee("init")
    owner.write("ref", "ref\n")
    owner.rule("tools/order in ref > out", inputs=["in", "ref"])
    (owner.project / "tools").mkdir()
    shutil.copy("/usr/bin/sort", owner.project / "tools/order")
    owner.seal("in", "z\na\n")
    parties.set_policy()
    parties.hand_over()
    assert "attestation.allow_occlum" in owner.refused("approve", "--yes")

    # The owner's copy of the tool lies where the policy says.
    own_copy = owner.root / "tools" / cluster.project.relative_to("/") / "tools/order"
    own_copy.parent.mkdir(parents=True)
    shutil.copy("/usr/bin/tac", own_copy)
    attestation = parties.authority.settings | {"allow_occlum": True, "tool_root": "../tools"}
    owner.write("tee.yaml", yaml.safe_dump({"attestation": attestation}))
    parties.approve()
    assert "is not the file that the job's tool set names" in parties.run(ok=False)
    shutil.copy("/usr/bin/sort", own_copy)

    [measurement] = cluster.root.glob("cache/snakemake-tee/occlum-v1/*/*/mrenclave")
    honest = measurement.read_text()
    measurement.write_text("00" * 32)
    assert "the broker refused" in parties.run(ok=False) and parties.tickets() == 0
    measurement.write_text(honest)

    parties.run()
    assert parties.result("out").stdout == b"a\nref\nz\n"
    assert "under occlum-sim, with a quote from a test root" in parties.audit()
