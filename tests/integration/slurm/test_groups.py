"""What is submitted of groups and fused chains, without a cluster."""

import json
import sys
from pathlib import Path

from chains import chain


def submissions(lab, *arguments):
    lab.seal("in", "AC\n")
    printed = lab.call(sys.executable, Path(__file__).with_name("paper_cluster.py"), *arguments).stdout
    return list(map(json.loads, printed.splitlines()))


def test_a_retry_is_not_confused_with_the_group_that_began_with_its_finished_job(lab):
    """Snakemake made a group of `first` alone, merged the others into it, and still has it as `first`'s."""
    fails = "resources: fails=lambda wildcards, attempt, rulename: int((rulename, attempt) == ('second', 1))"
    chain(lab, more=[fails, "group: 'one'"])
    rules = list(map(list, submissions(lab, "--retries=1")))
    assert rules == [["first", "second", "third"], ["second", "third"]]
    assert lab.files() == {"in", "log", "out"}


def test_the_params_of_a_fused_chain_are_not_those_that_snakemake_computed_early(lab):
    chain(lab, more=["params: lambda wildcards: config.get('when', 'early')"])
    with (lab.project / "Snakefile").open("a") as file:
        file.write("onstart: config['when'] = 'due'\n")
    assert submissions(lab) == [{"first": ["due"], "second": ["due"], "third": ["due"]}]
