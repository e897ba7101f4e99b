"""The installed package is whole, and the demo runs from it."""

import os
from pathlib import Path

import pytest
from lab import REPOSITORY, Lab, is_sealed

from snakemake_tee.core.resources import data_folder, program


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and "__pycache__" not in path.parts)
    return {path.relative_to(folder): path.read_bytes() for path in files}


@pytest.mark.parametrize("name", ["manifests", "profiles", "workflows"])
def test_the_package_holds_every_data_file(name):
    expected = contents(REPOSITORY / name)
    assert expected
    assert contents(data_folder(name)) == expected


@pytest.mark.parametrize(
    "name", ["snakemake-tee-host", "snakemake-tee-runner", "snakemake-tee-layer", "tee_preload*.so"]
)
def test_the_package_holds_the_rust_products(name):
    assert program(name).read_bytes().startswith(b"\x7fELF")
    assert os.access(program(name), os.R_OK if name.endswith(".so") else os.X_OK)


def test_the_demo_gives_the_variants_of_a_plain_run(tmp_path):
    lab = Lab(tmp_path)
    shown = lab.call(REPOSITORY / "scripts/demo", "demo").stdout.decode()
    assert "variant records equal those of the plain run" in shown
    assert is_sealed(lab.project / "demo/project/results/variants/filtered.vcf.gz")
    assert not Path(lab.env["XDG_CONFIG_HOME"]).exists(), "the demo touched the user's own settings"
