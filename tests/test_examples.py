"""Each example's README is run as written: its `sh` blocks must print the lines of its `text` blocks."""

import contextlib
import os
import re
import signal

import pytest
from lab import REPOSITORY, Lab


def blocks(page, language):
    return "".join(re.findall(rf"^```{language}\n(.*?)^```", page, re.DOTALL | re.MULTILINE))


@pytest.mark.parametrize("name", ["one-rule", "porting", "remote-owner"])
def test_an_example_does_what_its_readme_says(tmp_path, name):
    lab, page = Lab(tmp_path), (REPOSITORY / "examples" / name / "README.md").read_text()
    # Not the repository itself, where Python would find the unbuilt package.
    (lab.project / "examples").symlink_to(REPOSITORY / "examples")
    with (
        (tmp_path / "printed").open("wb") as log,
        lab.start("bash", "-e", "-o", "pipefail", "-c", blocks(page, "sh"), stdout=log, stderr=log) as shell,
    ):
        try:
            shell.wait(timeout=300)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)
    printed, promised = (tmp_path / "printed").read_text(), blocks(page, "text").splitlines()
    assert shell.returncode == 0, printed
    assert promised
    # A table's padding depends on the name of this machine's Python.
    printed = re.sub(" +", " ", printed)
    for line in (re.sub(" +", " ", line) for line in promised):
        assert line in printed
        printed = printed.partition(line)[2]
