"""With a remote broker, the owner alone says which other files a job sees, and what a large input holds."""

import os

from parties import Parties

SNAKEFILE = """
rule last:
    input: "middle", "index"
    output: "listing"
    shell: "d=da; echo ${{d}}ta/* f?r${{PATH:0:0}}st > listing; tail -c 4 index >> listing; source act"
rule middle:
    input: "first"
    output: "middle"
    shell: "cat first > middle"
rule first:
    input: "data/a"
    output: "first"
    shell: "cat data/a > first"
"""


def parties_that(act, root):
    parties = Parties(root, "gramine")
    owner = parties.owner
    owner.tee("init")
    owner.write("Snakefile", SNAKEFILE)
    owner.write("act", act)
    owner.write("index", os.urandom(5 << 20) + b"end\n")
    parties.set_policy()
    for name in "ab":
        owner.seal(f"data/{name}", name)
    parties.hand_over()
    parties.approve()
    (parties.cluster.project / "data/b").rename(parties.cluster.project / "data/planted")
    return parties


def test_the_cluster_can_neither_hide_a_name_nor_add_one(tmp_path):
    parties = parties_that("true", tmp_path)
    parties.run()
    assert parties.result("listing").stdout == b"data/a data/b first\nend\n"
    parties.audit()


def test_a_glob_over_files_that_the_job_was_not_given_fails_it(tmp_path):
    parties = parties_that("cat data/* > all || true", tmp_path)
    assert "data/a: the job used this file, which is not among its inputs" in parties.run(ok=False)
