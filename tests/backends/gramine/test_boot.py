"""How the layer starts the runner, and the programs of a unit."""

import shutil

import pytest
from lab import flip_byte

from snakemake_tee.backends.gramine.blueprint import RUNNER, runners_libraries
from snakemake_tee.backends.gramine.installation import find_gramine
from snakemake_tee.core.resources import program

# The host decides what a path leads to. Here the pinned one leads to a copy.
REDIRECTION = """
from dataclasses import replace
from snakemake_tee.backends.gramine import blueprint
def draw(*arguments, draw=blueprint.draw):
    drawn = draw(*arguments)
    return replace(drawn, manifest=drawn.manifest.replace(' {original}"', ' {copy}"'))
blueprint.draw = draw
"""
CHANGES = {
    "has changed since it was measured": (
        lambda path: flip_byte(path, path.stat().st_size // 2),
        lambda path: path.write_bytes(path.read_bytes() + b"\0"),
    ),
    "is missing on the node": (lambda path: path.unlink(),),
}


@pytest.mark.parametrize("name", [RUNNER, *sorted(runners_libraries())])
def test_nothing_runs_unless_the_runner_and_its_libraries_are_as_pinned(gramine_lab, name):
    lab, copy = gramine_lab, gramine_lab.raw / "copy"
    original = program(name) if name == RUNNER else find_gramine(sgx=False).runtime_folder / name
    lab.seal("in", "ACGT")
    lab.rule("cat in > out")
    rules = (lab.project / "Snakefile").read_text()
    lab.write("Snakefile", REDIRECTION.format(original=original, copy=copy) + rules)
    for message, changes in CHANGES.items():
        for change in changes:
            change(shutil.copy(original, copy))
            assert f"{copy} {message}" in lab.fail()
            assert "out" not in lab.files()
    shutil.copy(original, copy)
    lab.run()
    assert lab.unseal("out") == b"ACGT"


def test_each_program_of_a_unit_gets_random_bytes_of_its_own(gramine_lab):
    lab = gramine_lab
    lab.seal("in", "ACGT")
    lab.write(
        "seed.py",
        """
        import ctypes
        getauxval, AT_RANDOM = ctypes.CDLL(None).getauxval, 25
        getauxval.restype = ctypes.c_void_p
        print(ctypes.string_at(getauxval(AT_RANDOM), 16).hex())
        """,
    )
    lab.write(
        "Snakefile",
        """
        rule second:
            input: "half", "seed.py"
            output: "out"
            shell: "(cat half; /usr/bin/python3 seed.py) > out"
        rule first:
            input: "in", "seed.py"
            output: temp("half")
            shell: "(/usr/bin/python3 seed.py; /usr/bin/python3 seed.py) > half"
        """,
    )
    lab.run("--tee-fuse")
    assert [record["unit"]["members"] for record in lab.records()] == [2, 2]
    assert len(set(lab.unseal("out").split())) == 3
