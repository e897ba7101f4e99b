"""What the plugin assumes of Snakemake's private API."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import snakemake
from lab import PROFILES, REPOSITORY

from snakemake_tee.integration import contract


def test_this_snakemake_has_the_parts_that_we_use():
    assert list(contract.breaches()) == []


def other_snakemake(lab, version, file="shell.py", old="", new=""):
    """An edited copy of the installed one comes first on the path."""
    copy = shutil.copytree(Path(snakemake.__file__).parent, lab.root / "other/snakemake")
    with (copy / "__init__.py").open("a") as start:
        start.write(f"\n__version__ = {version!r}\n")
    text = (copy / file).read_text()
    assert old in text
    (copy / file).write_text(text.replace(old, new))
    lab.prefix = ["env", f"PYTHONPATH={copy.parent}"]
    lab.seal("in", b"text")
    lab.rule("cat in > out")


def test_a_newer_snakemake_with_those_parts_runs(lab):
    other_snakemake(lab, "10.1.0")
    assert "Snakemake 10.1.0 is newer than" in lab.run()
    assert lab.unseal("out") == b"text"


@pytest.mark.parametrize(
    ("version", "change", "cause"),
    [
        ("9.17.3", (), "9.17.3 is too old"),
        (
            "9.99.0",
            ("shell.py", "proc = sp.Popen(", "proc = __import__('subprocess').Popen("),
            "`sp.Popen(` in",
        ),
        ("10.0.0", ("wrapper.py", "get_script", "fetch_script"), "cannot import name 'get_script'"),
    ],
)
def test_an_unfit_snakemake_is_named_before_any_job(lab, version, change, cause):
    other_snakemake(lab, version, *change)
    for message in (lab.fail(), lab.refused("plan")):
        assert cause in message and "pip install 'snakemake>=9.18.2" in message
    assert lab.files() == {"in"}


@pytest.fixture
def oldest(lab):
    """The oldest supported release, which `scripts/setup` unpacks beside the one in use."""
    folder = Path(sys.prefix, "oldest-snakemake")
    if not folder.exists():
        pytest.skip("`scripts/setup test` has not unpacked the oldest Snakemake")
    lab.env["PYTHONPATH"], lab.prefix = str(folder), ["env"]
    assert lab.call("snakemake", "--version").stdout.decode().strip() == ".".join(map(str, contract.OLDEST))
    lab.seal("in", b"text")
    return lab


def test_the_oldest_snakemake_has_the_parts_and_runs_every_kind_of_rule(oldest):
    oldest.call(
        "python", "-c", "from snakemake_tee.integration.contract import *; assert not list(breaches())"
    )
    oldest.write("third.py", "open(snakemake.output[0], 'w').write(open(snakemake.input[0]).read() + '!')")
    oldest.write(
        "Snakefile",
        """
        rule third:
            input: "second"
            output: "out"
            script: "third.py"
        rule second:
            input: "first"
            output: "second"
            run: open(output[0], "w").write(open(input[0]).read().upper())
        rule first:
            input: "in"
            output: "first"
            shell: "cat {input} {input} > {output}"
        """,
    )
    oldest.run()
    assert oldest.unseal("out") == b"TEXTTEXT!"
    oldest.tee("verify")


def test_the_oldest_snakemake_drops_no_profile_of_ours(oldest):
    oldest.rule("cat in > out")
    oldest.write("mine/config.yaml", "cores: 1")
    oldest.write("broken/config.yaml", "snakefile: missing")
    oldest.call("snakemake", "--profile", "sandbox", "--profile=mine", *PROFILES[oldest.backend][2:])
    assert oldest.unseal("out") == b"text"
    planned = oldest.call("snakemake-tee", "plan", "--profile", "gramine-sgx", "--profile", "mine", ok=None)
    assert b"gramine-sgx" in planned.stdout
    # Other runs stay as that release would have them.
    oldest.call("snakemake", "-n", "--profile", "broken", "--profile", "mine")


def test_a_confidential_command_and_its_environment_equal_a_plain_runs(lab):
    lab.seal("in", "ACGT")
    lab.write(
        "inner.smk",
        """
        shell.prefix("set -eu; PREFIX=yes; ")
        rule step:
            input: "in"
            output: "out"
            threads: 2
            shell: "echo $PREFIX $OMP_NUM_THREADS $TMPDIR $PWD $- $0 > out"
        """,
    )
    lab.write("Snakefile", "module m:\n snakefile: 'inner.smk'\nuse rule * from m")
    lab.call("snakemake", "-c2", "out")
    expected = (lab.project / "out").read_bytes()
    lab.run("out", "--force")
    assert lab.unseal("out").split()[:-1] == expected.split()[:-1]


def test_only_the_integration_package_imports_snakemake():
    importers = [
        path.relative_to(REPOSITORY / "snakemake_tee").parts[0]
        for path in (REPOSITORY / "snakemake_tee").rglob("*.py")
        if any(
            line.strip().startswith(("import snakemake\n", "from snakemake.", "from snakemake_interface"))
            for line in path.open()
        )
    ]
    assert set(importers) - {"data"} == {"integration"}


def test_plain_snakemake_does_not_pay_for_the_plugin():
    code = "import sys, snakemake_executor_plugin_tee; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert "snakemake_tee.integration.executor" in loaded
    assert "snakemake_tee.core.jobs" not in loaded
