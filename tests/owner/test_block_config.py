"""Version 0.1.0 approved a `run:` job with the values that all jobs' functions had left."""

from parties import Parties

from snakemake_tee.core.project import Project
from snakemake_tee.owner import approvals, keystore
from snakemake_tee.protocol.approval import Approval
from snakemake_tee.protocol.digests import digest

SNAKEFILE = """
CACHE, SEEN, LAST = {}, set(), None
def looked_up(name):
    return CACHE.setdefault(name, "in")
def remembered(wildcards):
    global LAST
    LAST = wildcards.s
    return "in"
rule all:
    input: expand("{rule}/{s}", rule=config["rules"].split(), s=["a", "b"])
rule cached:
    input: lambda wildcards: looked_up(wildcards.s)
    output: "cached/{s}"
    params: lambda wildcards: SEEN.add(wildcards.s)
    run: open(output[0], "w").write(looked_up(wildcards.s))
rule last:
    input: remembered
    output: "last/{s}"
    run: open(output[0], "w").write(LAST)
"""


def approved_as_released(root, monkeypatch, rule, values):
    parties = Parties(root)
    parties.owner.tee("init")
    parties.owner.write("Snakefile", f"config['rules'] = {rule!r}{SNAKEFILE}")
    parties.set_policy()
    parties.owner.seal("in", "a")
    parties.hand_over()
    parties.approve()
    monkeypatch.setenv("XDG_CONFIG_HOME", parties.owner.env["XDG_CONFIG_HOME"])
    project = Project(parties.owner.project)
    fields = approvals.current(project.owner).model_dump()
    for job in fields["jobs"].values():
        job["config"] = digest(values)
    approvals.make_current(Approval.model_validate(fields), keystore.load(project))
    return parties


def test_an_approval_stands_if_a_cache_only_held_more(tmp_path, monkeypatch):
    values = '{"CACHE": {"a": "in", "b": "in"}, "SEEN": ["a", "b"]}'
    parties = approved_as_released(tmp_path, monkeypatch, "cached", values)
    assert "Nothing has changed" in parties.approve()
    parties.run()
    parties.owner.tee("verify", parties.cluster.project)


def test_a_job_that_got_another_jobs_value_is_approved_anew(tmp_path, monkeypatch):
    shown = approved_as_released(tmp_path, monkeypatch, "last", '{"LAST": "b"}').approve()
    assert "~ last (s=a)" in shown and "~ last (s=b)" not in shown
