"""A sweep's grid, order, resumption and arithmetic, without running a job."""

import json
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
from lab import REPOSITORY

from snakemake_tee.backends import probes
from snakemake_tee.backends.model import Model
from snakemake_tee.backends.probes import Probe
from snakemake_tee.bench.sweep import cells, summary
from snakemake_tee.bench.sweep.cells import Cell, Grid, Series
from snakemake_tee.bench.sweep.measuring import Journal, Measurement, Sweep, only_sweep
from snakemake_tee.bench.sweep.subject import Subject
from snakemake_tee.cli import main
from snakemake_tee.core import stored
from snakemake_tee.core.errors import TeeError
from snakemake_tee.core.jobs import DescribedJob, Job, Payload
from snakemake_tee.core.policy import Policy
from snakemake_tee.core.project import Project

PLAIN, SGX = Series("plain"), Series("gramine-sgx", "on")


def subject(root, policy=None, sealed=("in",), reason="reads the sealed file in"):
    job = Job("align", {}, ("in",), (), command="true")
    spec = DescribedJob(job, Payload("/bin/sh", "true", {}), dict.fromkeys(sealed, True), (), frozenset(), "")
    return Subject(Project(root), Policy.model_validate(policy or {}), {1: spec, 2: spec}, reason, 0, {})


def measured(series, threads, seconds=1.0, digest="same"):
    outputs = {"out": digest} if digest else {}
    return Measurement(
        **series._asdict(), threads=threads, repeat=0, step="", seconds=seconds, outputs=outputs
    )


def test_plain_cells_need_public_data(tmp_path):
    copies = Path("copies")
    assert subject(tmp_path, sealed=(), reason=None).why_not_plain(None) is None
    assert subject(tmp_path).why_not_plain(copies) is None
    assert "--public" in subject(tmp_path).why_not_plain(None)
    assert "tee.yaml" in subject(tmp_path, {"confidential": ["align"]}).why_not_plain(copies)
    downstream = subject(tmp_path, sealed=(), reason="reads in, from the confidential rule trim")
    assert "trim" in downstream.why_not_plain(copies)


@pytest.mark.parametrize("has_edmm", [True, False])
def test_edmm_is_swept_on_hardware_that_has_it(tmp_path, monkeypatch, has_edmm):
    def create(name, project, policy):
        def check():
            if name == "absent":
                raise TeeError("it is not installed", "")

        enclave = policy.enclave_of("align")
        return SimpleNamespace(
            model=Model(name, "", hardware=name == "sgx"), check=check, refusals=lambda _: [], enclave=enclave
        )

    monkeypatch.setattr(cells, "launcher_for", create)
    monkeypatch.setattr(probes, "probe_edmm", lambda: Probe("EDMM", has_edmm, "no SGX2"))
    policy = {"enclave": {"size_mb": 512}, "rules": {"align": {"enclave": {"edmm": "off"}}}}
    grid = cells.lay_out(subject(tmp_path, policy), ["plain", "direct", "sgx", "absent"], [], [1], None)

    settings = ["on", "off"] if has_edmm else ["off"]
    assert list(grid.series) == [PLAIN, Series("direct"), *(Series("sgx", one) for one in settings)]
    for setting in settings:
        enclave = grid.series[Series("sgx", setting)].enclave
        assert (enclave.edmm, enclave.size_mb) == (setting, 512)
    assert grid.skipped == {"absent": "it is not installed"} | (
        {} if has_edmm else {"sgx with EDMM on": "no SGX2"}
    )


def test_each_round_has_every_cell_in_an_order_of_its_own():
    grid = Grid({PLAIN: None, SGX: None}, [1, 2, 4, 8])
    order = list(grid.order(5, "seed"))
    rounds = [tuple(cell for cell, _ in order[start : start + 8]) for start in range(0, 40, 8)]
    assert all(set(one) == set(grid.cells) for one in rounds)
    assert len(set(rounds)) == 5
    assert list(grid.order(3, "seed")) == order[:24]


def test_an_interrupted_sweep_runs_only_what_is_missing(tmp_path):
    attempts = []

    @contextmanager
    def attempt(spec, backend):
        attempts.append(backend)
        if len(attempts) == 4:
            raise KeyboardInterrupt
        yield SimpleNamespace(
            products={}, record=SimpleNamespace(id="", seconds=SimpleNamespace(total=2, run=1))
        )

    trials, digester = SimpleNamespace(attempt=attempt), SimpleNamespace(of_products=lambda *_, sealed: {})
    grid = Grid({PLAIN: None, SGX: "sgx"}, [1, 2])
    sweep = Sweep(subject(tmp_path), grid, trials, digester, tmp_path / "journal.json")
    with pytest.raises(KeyboardInterrupt):
        sweep.complete(2, print)
    measurements, failures = sweep.complete(2, print)
    assert (len(attempts), failures) == (9, {})
    assert [(one.cell, one.repeat) for one in measurements] == list(grid.order(2, "journal"))


def test_timings_are_not_pooled_across_a_change(tmp_path):
    stored.write(tmp_path / "keys/owner.pub", "public key", {"ed25519": "00" * 32})
    (tmp_path / "in").write_text("a")
    one = subject(tmp_path)
    edited = replace(one, specs={1: replace(one.specs[1], job=replace(one.job, command="false"))})
    resized = subject(tmp_path, {"enclave": {"size_mb": 512}})
    names = [one.identity(None), one.identity("sort"), edited.identity(None), resized.identity(None)]
    assert one.identity(None) == names[0]
    (tmp_path / "in").write_text("ab")
    assert len({*names, one.identity(None)}) == 5


def test_only_one_sweep_runs_at_a_time(tmp_path):
    project = Project(tmp_path)
    with only_sweep(project), pytest.raises(TeeError, match="another sweep"), only_sweep(project):
        pass


def test_the_ratios_are_of_medians():
    times = {
        (PLAIN, 1): [9, 10, 50],
        (PLAIN, 2): [5],
        (SGX, 1): [16],
        (SGX, 2): [8],
        (SGX, 4): [6],
        (SGX, 5): [4],
    }
    measurements = [measured(*cell, seconds) for cell, group in times.items() for seconds in group]
    rows = list(summary.rows([*(Cell(*cell) for cell in times), Cell(SGX, 8)], measurements))
    assert (rows[0].median, rows[0].fastest, rows[0].slowest) == (10, 9, 50)
    assert [row.slowdown for row in rows] == [None, None, 1.6, 1.6, None, None]
    assert [row.scaling for row in rows] == [1, 2, 1, 2, 16 / 6, 4]
    assert [row.gain for row in rows] == [None, None, None, pytest.approx(0.2), pytest.approx(-0.2), None]


@pytest.mark.parametrize(
    ("odd", "cause"),
    [
        (measured(PLAIN, 1, digest="other"), "differs between repeats of plain, 1 thread"),
        (
            measured(SGX, 1, digest="other"),
            "differs at equal threads, between plain, 1 thread and gramine-sgx",
        ),
        (measured(SGX, 1, digest=None), "differs at equal threads"),
        (measured(SGX, 4, digest="other"), "is the same at equal threads"),
    ],
)
def test_a_different_output_is_traced_to_its_setting(odd, cause):
    agreeing = [measured(PLAIN, 1), measured(PLAIN, 2), measured(SGX, 2)]
    assert not list(summary.disagreements(agreeing))
    [difference] = summary.disagreements([odd, *agreeing])
    assert cause in difference.cause


@pytest.mark.parametrize(
    "options",
    ["--threads 0", "--threads 1,,2", "--repeats 1e9", "--backends sgx", "--edmm yes", "--wildcard a"],
)
def test_a_bad_option_is_named(capsys, options):
    with pytest.raises(SystemExit):
        main(["sweep", "align", *options.split()])
    assert f"argument {options.split()[0]}: " in capsys.readouterr().err


def test_the_first_format_of_the_journal_opens():
    path = REPOSITORY / "tests/fixtures/v1/sweep.json"
    assert stored.document("sweep", Journal.read(path).model_dump()) == json.loads(path.read_text())
