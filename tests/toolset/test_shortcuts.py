"""Bowtie2's shortcut against the installed wrapper, with aligners that print their argv."""

import random
import shutil

import pytest
from handmade import rewrite, run_plain
from needs import needs_commands

from snakemake_tee.core.recipe import builtin_recipe

SHORTCUTS = builtin_recipe("bowtie2").shortcuts
ORDINARY = [
    "-p 2",
    "--local",
    "-S o.sam",
    "--rg SM:a",
    "--rg-id=x",
    "-u 5",
    "--mp 6,2",
    "-a",
    "-U -",
    "-U u,v",
]
ORDINARY += ["-1 a.gz -2 b.gz", "--interleaved i", "--tab5 t", "-b c.bam", "--score-min L,-1,0", "--mm"]
AWKWARD = ["--un u", "--al-gz=a", "--no-unal", "-Uu", "-U u v", "-U u -", "--reads u", "--U u", "--", "+keep"]
AWKWARD += ["--large-index", "--verbose", "--rg $HOME", "--keep", "-keep", "-un", "--bam", "--tab6=t", "u"]


@pytest.mark.parametrize(
    "words", ["--un u", "--no-unal", "-U a.bz2", "-U a b", "-U a -U b", "-U", "--rg a$b"]
)
def test_the_wrapper_is_kept(words, tmp_path):
    (tmp_path / "ref.1.bt2").touch()
    assert rewrite(SHORTCUTS, ["-x", "ref"], tmp_path) is not None
    assert rewrite(SHORTCUTS, ["-x", "ref", *words.split()], tmp_path) is None


def test_the_wrapper_is_kept_to_look_for_an_index(tmp_path):
    assert rewrite(SHORTCUTS, ["-x", "ref", "-U", "a"], tmp_path) is None


@needs_commands("bowtie2", "perl")
def test_a_shortcut_builds_the_wrappers_argv(tmp_path):
    shutil.copy(shutil.which("bowtie2"), tmp_path)
    for size in "sl":
        (tmp_path / f"bowtie2-align-{size}").write_text('#!/bin/sh\nprintf "%s\\n" "$0" "$@"\n')
        (tmp_path / f"bowtie2-align-{size}").chmod(0o755)
    for name in ("small.1.bt2", "large.1.bt2l", "both.1.bt2", "both.1.bt2l"):
        (tmp_path / name).touch()
    draw = random.Random(3)
    compared = 0
    for _ in range(250):
        parts = [*draw.sample(ORDINARY, 4), *draw.sample(AWKWARD, draw.randrange(2))]
        parts.insert(draw.randrange(5), f"-x {draw.choice(['small', 'large', 'both'])}")
        arguments = " ".join(draw.sample(parts, len(parts))).split()
        if argv := rewrite(SHORTCUTS, arguments, tmp_path):
            argv[0] = argv[0].replace("{home}", str(tmp_path))
            assert run_plain([tmp_path / "bowtie2", *arguments], tmp_path).stdout.decode().split() == argv
            compared += 1
    assert compared > 80
