"""The runner's shell under real Occlum, on sealed files, against bash on plain ones."""

import shutil
import subprocess

import pytest
from occlum_lab import ENVIRONMENT, SMALL, OcclumLab, jobs_in, needs_occlum
from test_shell_under_gramine import CASES, PREPARE

from snakemake_tee.core.errors import TeeError
from snakemake_tee.core.policy import Policy
from snakemake_tee.core.sizing import EnclaveSettings
from snakemake_tee.toolset.elf import parse_program

pytestmark = needs_occlum
MEDIUM, LARGE = (Policy(enclave=EnclaveSettings(size_mb=size)) for size in (1024, 2048))
ALL_TOOLS = (
    "bcftools; bowtie2; bwa; cat; cp; grep; gzip; head; ln; mkdir; mktemp; mv; paste; samtools; sed; "
    "sort; tail; tee; touch; wc; zcat"
)


@pytest.fixture(scope="module")
def jobs(tmp_path_factory):
    lab = OcclumLab(tmp_path_factory.mktemp("shell"))
    subprocess.run(["bash", "-ec", PREPARE], cwd=lab.raw, check=True, capture_output=True)
    lab.tee("init")
    sealed = sorted(path.name for path in lab.raw.iterdir() if path.is_file())
    lab.tee("seal", *(lab.raw / name for name in sealed), ".")
    shutil.copytree(lab.raw / "ref", lab.project / "ref")
    with jobs_in(lab, on_linux=False) as jobs:
        jobs.sealed = sealed
        yield jobs


@pytest.mark.parametrize("command", CASES, ids=lambda command: command[:40])
def test_commands_that_pipelines_use(jobs, command, tmp_path):
    tool = command.split()[0]
    if tool in ("awk", "python3") and not parse_program(f"/usr/bin/{tool}").pie:
        with pytest.raises(TeeError, match=f"{tool} is not a position-independent"):
            jobs.run(command, jobs.sealed)
        return
    plain = shutil.copytree(jobs.lab.raw, tmp_path / "plain")
    subprocess.run(
        ["bash", "-c", f"set -euo pipefail; {command}"],
        cwd=plain,
        env=ENVIRONMENT,
        capture_output=True,
        check=True,
    )
    # Naming every command's tools gives all cases one image.
    jobs.run(
        f"{command}\nexit; {ALL_TOOLS}",
        jobs.sealed,
        policy=LARGE if "sort -o" in command else MEDIUM if "ref/" in command else SMALL,
    )
    assert jobs.read("out") == (plain / "out").read_bytes()


LINKED = "mkdir -p a/b; echo x > a/f; ln -s a/b deep; ln -s a/f file; ln -s absent dangling"
LINK_CASES = {
    "tests": "for n in deep deep/ file dangling a none; do [ -L $n ] && [[ -h $n ]] && echo $n; done",
    "physical": "cd deep; pwd; pwd -P; cd ..; cd -P deep/..; pwd",
    "tools": "cd deep; /bin/pwd; realpath . ../f; cat ../f; sh -c 'pwd -P'",
    "chdir": "env -C deep/.. realpath .; perl -MCwd -e 'opendir D, q(deep); chdir D; print getcwd'",
    "move": "mv deep moved; readlink moved; mv a /tmp/$$-a; cat /tmp/$$-a/f; mv /tmp/$$-a c; ls c",
    # Each scratch numbers its inodes from the start, so some of these pairs have the same number.
    "copy": "for n in {1..20}; do echo $n > /tmp/$$-$n; echo old > a/$n; done; "
    "for n in {1..20}; do cp /tmp/$$-* a/b; cp /tmp/$$-$n a/$n; done; "
    "cp -a a /tmp/$$.a; cp -r /tmp/$$.a c; cat c/{1..20}; rm -r /tmp/$$[-.]*",
    "descriptors": "zcat <(gzip < a/f); gzip < a/f | gzip -dc /dev/stdin; gzip < a/f > a/0; gzip -dc a/0",
    "same": "cp a/f file || cp -r a deep || mv file a/f || cat a/f",
}


@pytest.mark.parametrize("case", LINK_CASES)
def test_links_and_working_folders(jobs, case, tmp_path):
    command = f'{LINKED}; ({LINK_CASES[case]}; true) | sed "s|$PWD|.|" > out; rm -f deep file dangling moved'
    subprocess.run(["bash", "-c", f"set -euo pipefail; {command}"], cwd=tmp_path, env=ENVIRONMENT, check=True)
    jobs.run(f"{command}\nexit; /bin/pwd; cp; env; ls; mv; perl; readlink; realpath; zcat", jobs.sealed[:1])
    assert jobs.read("out") == (tmp_path / "out").read_bytes()
