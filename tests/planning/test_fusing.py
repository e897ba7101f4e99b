"""Which jobs form a unit."""

import random
from graphlib import TopologicalSorter

import pytest

from snakemake_tee.core.jobs import Job, Output
from snakemake_tee.core.policy import Policy
from snakemake_tee.planning import fusing, units


def job(name, *inputs, threads=1, mem_mb=None, temporary=True):
    return Job(name, {}, inputs, (Output(name, temporary=temporary),), threads=threads, mem_mb=mem_mb)


def graph(jobs, public=(), wanted=(), groups=None, **policy):
    needs = {one: [other for other in jobs if other.rule in one.inputs] for one in jobs}
    confidential = {one for one in jobs if one.rule not in public}
    return units.Graph(needs, confidential, Policy(**policy), groups or {}, wanted, lambda _: True)


def fused(found, slurm=False, run=None, start=None):
    costs = fusing.Costs(slurm, slurm, lambda: fusing.Times(run or {}, start))
    parts = (part for chain in fusing.chains(found) for part in fusing.worthwhile(found, chain, costs))
    return ["".join(tie[0].rule for tie in part) for part in parts if len(part) > 1]


@pytest.mark.parametrize(
    ("jobs", "options", "expected"),
    [
        ([job("a"), job("b", "a"), job("c", "b")], {}, ["abc"]),
        ([job("a", temporary=False), job("b", "a"), job("c", "b")], {}, ["bc"]),
        ([job("a"), job("b", "a"), job("c", "b"), job("d", "a")], {}, ["bc"]),
        ([job("a"), job("b", "a"), job("c", "b")], {"wanted": ["b"]}, ["ab"]),
        ([job("a"), job("b", "a"), job("c", "b")], {"public": "a"}, ["bc"]),
        ([job("a"), job("b", "a"), job("c", "b")], {"release": ["a"]}, ["bc"]),
        ([job("a"), job("b"), job("c", "a", "b")], {}, []),
        ([job("i", temporary=False), job("a"), job("b", "a", "i"), job("c", "b", "i")], {}, ["bc"]),
        ([job("a"), job("b", "a", threads=2), job("c", "b")], {}, ["bc"]),
    ],
)
def test_chains(jobs, options, expected):
    assert fused(graph(jobs, **options)) == expected


def test_what_lies_idle_is_weighed_against_the_start():
    widening = graph([job("a"), job("b", "a", threads=8)])
    assert fused(widening, run={"a": 1}, start=2) == ["ab"] and fused(widening, run={"a": 3}, start=2) == []
    narrowing = graph([job("a", threads=8), job("b", "a")])
    assert fused(narrowing, run={"b": 100}, start=2) == ["ab"] and fused(narrowing, slurm=True) == []
    assert fused(narrowing, slurm=True, run={"b": 100}, start=600) == ["ab"]
    hungry = graph([job("a", mem_mb=64000), job("b", "a", mem_mb=1000)])
    assert fused(hungry) == ["ab"] and fused(hungry, slurm=True) == []


@pytest.mark.parametrize("seed", range(30))
def test_no_unit_of_a_group_waits_for_itself(seed):
    chance, jobs = random.Random(seed), []
    for name in "abcdefghijkl":
        jobs.append(job(name, *(one.rule for one in jobs if chance.random() < 0.3)))
    groups = {one: units.Group("g", 9) for one in jobs if chance.random() < 0.7}
    found = graph(jobs, public=chance.sample("abcdefghijkl", 2), groups=groups)
    parts = [part for group in units.grouped(found) for part in units.divided(found, group)]
    unit_of = {tie: (tie,) for tie in found.before} | {tie: part for part in parts for tie in part}
    order = TopologicalSorter()
    for tie, before in found.before.items():
        order.add(unit_of[tie], *{unit_of[other] for other in before} - {unit_of[tie]})
    order.prepare()
    assert {tie[0] for part in parts for tie in part} == groups.keys() & found.confidential


def test_the_order_that_an_owner_signs_does_not_follow_that_of_the_jobs():
    jobs = [*map(job, "abcdef"), job("g", *"abcdef"), job("h", "g", "a")]
    orders = {tuple(graph(random.Random(seed).sample(jobs, len(jobs))).before) for seed in range(5)}
    assert orders == {tuple((one,) for one in jobs)}


def test_no_records_are_read_for_a_chain_that_leaves_nothing_idle():
    found = graph([job("a", threads=2), job("b", "a"), job("c", "b")])
    [chain] = fusing.chains(found)
    costs = fusing.Costs(False, False, lambda: pytest.fail("the records were read"))
    assert list(fusing.worthwhile(found, chain, costs)) == [tuple(chain)]
