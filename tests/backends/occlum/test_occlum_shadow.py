"""Each `shadow:` mode under real Occlum, against plain Snakemake."""

import pytest
from occlum_lab import OcclumLab, needs_occlum
from shadows import DEPTHS, assert_like_plain

pytestmark = [needs_occlum, pytest.mark.slow]
LOOK = (
    "for name in in data data/in data/sub ref.txt ../../../in {input}; do "
    "if [ -L $name ]; then echo link; elif [ -d $name ]; then echo folder; "
    "elif [ -f $name ]; then echo file; else echo absent; fi; done > {output.seen}; "
    "cat {input} ../../../in >> {output.seen}; "
    "mkdir -p {output.folder}/deep; cp in {output.folder}/deep/copy; ln -s seen {output.link}; "
    "echo logged > {log}; echo x > scratch; echo x > out/{rule}/index; echo x > {params.beyond}"
)
SNAKEFILE = f"""
    rule all:
        input: expand("out/{{depth}}/seen", depth={DEPTHS}), "changed", "far/x"
    for depth in {DEPTHS}:
        rule:
            name: depth
            input: "in", "data/in", "ref.txt", os.path.abspath("data/sub/absolute")
            output:
                seen=f"out/{{depth}}/seen",
                folder=directory(f"out/{{depth}}/d"),
                link=f"out/{{depth}}/link"
            log: f"out/{{depth}}/log"
            params: beyond=os.path.abspath(f"out/{{depth}}/beyond")
            shadow: depth
            shell: {LOOK!r}
    rule changes_its_copy:
        input: "in"
        output: "changed"
        shadow: "copy-minimal"
        shell: "echo more >> in; mv in changed"
    rule writes_to_another_disk:
        input: "in"
        output: directory("far/x")
        shadow: "minimal"
        shell: "mkdir far/x; cp in far/x"
"""


@pytest.fixture
def lab(tmp_path):
    lab = OcclumLab(tmp_path)
    lab.write("tee.yaml", "enclave: {size_mb: 512}")
    lab.tee("init")
    return lab


def test_each_mode_shows_and_keeps_what_snakemake_does(lab):
    lab.write("ref.txt", "public\n")
    lab.write("Snakefile", SNAKEFILE)
    assert_like_plain(lab)
    assert "under occlum-" in lab.tee("verify")


def test_a_failed_job_leaves_its_log_and_no_output(lab):
    lab.seal("in", "ACGT")
    lab.rule("cat in > log; cp in out; exit 3", extra="log: 'log'\n    shadow: 'minimal'")
    lab.fail()
    assert lab.files() == {"in", "log", "tee.yaml"} and lab.unseal("log") == b"ACGT"
