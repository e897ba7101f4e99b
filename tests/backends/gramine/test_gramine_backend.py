"""What is particular to the Gramine backend: refusals, measured files, sizing and SGX manifests."""

import os
import random
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from in_process import STEP, local_broker
from lab import Lab, flip_byte, is_sealed, wait_until
from machine import needs_root, on_small_disk
from needs import needs, needs_commands

from snakemake_tee.backends import namespaces, probes, registry
from snakemake_tee.backends.gramine import jobfolder
from snakemake_tee.backends.gramine.installation import find_gramine
from snakemake_tee.backends.gramine.signing import expected_mrenclave
from snakemake_tee.backends.launcher import launcher_for
from snakemake_tee.backends.model import Site
from snakemake_tee.core.errors import TeeError
from snakemake_tee.core.jobs import DescribedJob, Job, Output, Payload
from snakemake_tee.core.policy import Policy
from snakemake_tee.core.project import Project
from snakemake_tee.core.tools import ToolFile, ToolSet
from snakemake_tee.owner import keystore
from snakemake_tee.protocol.messages import InputFacts, PublicFile

READS = random.Random(0).randbytes(1_000_000)
without_sgx = pytest.mark.skipif(probes.probe_device().ok, reason="this machine has SGX")


def tamper_before_start(lab, statement):
    """Acts as a hostile host: runs Python after the job is measured, with its folder in `folder`."""
    hook = f"""
import os, shutil
from snakemake_tee.core.errors import TeeError
from snakemake_tee.backends.gramine import jobfolder
def build(blueprint, project, folder, can_lend, build=jobfolder.build):
    binds = build(blueprint, project, folder, can_lend)
    {statement}
    return binds
jobfolder.build = build
"""
    lab.write("Snakefile", hook + (lab.project / "Snakefile").read_text())


def test_constructs_are_refused_before_the_first_job(lab):
    lab.seal("in", "ACGT")
    lab.rule("cat in > x\nmkfifo pipe; cat in > out")
    message = lab.refused("plan", "--profile", "gramine-direct")
    assert "rule step, line 2" in message and "mkfifo" in message and "Rewrite:" in message


@without_sgx
def test_sgx_stops_at_once_without_hardware(lab):
    lab.seal("in", "ACGT")
    lab.write(
        "Snakefile",
        "rule a:\n input: 'in', 'public'\n output: 'out'\n shell: 'cat in > out'\n"
        "rule b:\n output: 'public'\n shell: 'touch public'",
    )
    message = lab.call("snakemake", "--profile", "gramine-sgx", ok=False).stderr
    assert "SGX device" in message and "aesmd" in message
    assert lab.files() == {"in"}


@without_sgx
def test_doctor_names_what_is_missing(lab):
    report = lab.tee("doctor")
    for check in ("Namespaces", "FUSE", "SGX device", "EDMM", "EPC size", "aesmd", "Gramine"):
        assert check in report
    assert "missing  SGX device" in lab.tee("doctor", "--profile", "gramine-sgx", ok=False)


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("open('tool', 'a').write('x')", "tool has changed since it was measured"),
        ("open('ref', 'w').write('TTTT')", "ref has changed since it was measured"),
        ("shutil.copy('../raw/stale', folder / 'input-0')", "in: it is not the version"),
        ("shutil.copy('other', folder / 'input-0')", "in: it is not the version"),
        ("os.remove(folder / 'input-1')", "other: No such file"),
        (
            "os.remove(folder / 'job/other'); os.symlink(folder / 'input-0', folder / 'job/other')",
            "Permission denied",
        ),
        ("(folder / 'job/planted').write_text('x')", "does not open"),
        ("(folder / 'job.json').write_text('{}')", "job.json has changed"),
    ],
    ids=["tool", "reference", "stale", "swapped", "hidden", "swapped for tools", "added", "description"],
)
def test_what_the_host_changes_stops_the_job(gramine_lab, statement, message):
    lab = gramine_lab
    shutil.copy(lab.seal("in", "old"), lab.raw / "stale")
    lab.seal("in", "new")
    lab.seal("other", "other")
    lab.write("ref", "ACGT")
    shutil.copy("/usr/bin/sort", lab.project / "tool")
    lab.rule("./tool in other ref > out", ["in", "other", "ref"])
    lab.run()
    tamper_before_start(lab, statement)
    assert message in lab.fail("--force")
    assert "out" not in lab.files()


@pytest.mark.parametrize("reader", ["md5sum in", "sort in", 'python3 -c \'open("in", "rb").read()\''])
def test_a_tool_that_meets_a_damaged_block_fails_the_job(gramine_lab, reader):
    flip_byte(gramine_lab.seal("in", READS), 900_000)
    gramine_lab.env["PATH"] = "/usr/bin:" + gramine_lab.env["PATH"]
    gramine_lab.rule(f"{reader} > out || true")
    assert "in: the block at byte 897024" in gramine_lab.fail()


@needs_root
@pytest.mark.parametrize("writer", ["sort -o out", "tee out > /dev/null", "awk '{{print > \"out\"}}'"])
def test_a_write_that_fails_only_at_close_fails_the_job(gramine_lab, writer):
    lab = gramine_lab
    lab.seal("in", "ACGT")
    # Gramine holds up to 48 nodes of a file in memory, and writes them when it is closed.
    lab.rule(f"head -c 5M /dev/zero | dd of=/tmp/fill bs=1M || true; seq 20000 | {writer} || true")
    lab.prefix = on_small_disk(lab.project, "2m")
    assert "disk is full" in lab.fail()
    assert lab.files() == {"in"}


def test_a_file_size_limit_fails_the_job(gramine_lab):
    lab = gramine_lab
    lab.seal("in", "ACGT")
    lab.rule("seq 25000 | dd of=out status=none || true")
    lab.prefix = ["prlimit", "--fsize=100000"]
    assert "could not read or write a file in full" in lab.fail()
    assert lab.files() == {"in"}


def test_large_unused_neighbours_are_not_hashed(gramine_lab):
    lab = gramine_lab
    lab.seal("in", "ACGT\n")
    lab.write("ref/genome.fa", "TTTT\n")
    os.truncate(lab.write("ref/genome.fa.bwt", ""), 40 << 20)
    lab.rule("sort in ref/genome.fa > out", ["in", "ref/genome.fa"])
    tamper_before_start(lab, "open('ref/genome.fa.bwt', 'r+').write('x')")
    lab.run()
    assert lab.unseal("out") == b"ACGT\nTTTT\n"


def test_a_nested_shell_that_fails_unnoticed_fails_the_job(gramine_lab):
    gramine_lab.seal("in", "ACGT")
    gramine_lab.rule("""perl -e 'system("mk" . "fifo p; true")'; cat in > out""")
    assert "a nested shell failed" in gramine_lab.fail()


def test_the_hosts_terminal_is_refused(gramine_lab):
    gramine_lab.seal("in", "ACGT")
    gramine_lab.rule("tee /dev/tty < in > out")
    assert "the host's terminal" in gramine_lab.fail()


@pytest.mark.parametrize("order", [("fuse", "gramine"), ("gramine", "fuse")])
def test_a_run_can_change_backends(gramine_lab, order):
    lab = gramine_lab
    lab.seal("in", READS)
    lab.write(
        "Snakefile",
        "rule a:\n input: 'half'\n output: 'out'\n shell: 'gzip -d < half | dd of=out'\n"
        "rule b:\n input: 'in'\n output: 'half'\n shell: 'gzip < in | dd of=half'",
    )
    for lab.backend, target in zip(order, ("half", "out"), strict=True):
        lab.run(target)
    assert lab.unseal("out") == READS
    assert len({record["backend"] for record in lab.records()}) == 2


def test_sizing_is_set_per_rule_and_recorded(gramine_lab):
    lab = gramine_lab
    lab.seal("in", "ACGT")
    lab.write(
        "tee.yaml", "enclave: {edmm: off, malloc_arenas: 3}\nrules: {step: {enclave: {thread_slots: 40}}}"
    )
    lab.rule("printenv MALLOC_ARENA_MAX > out", extra="resources: mem_mb=5000")
    lab.run()
    assert lab.unseal("out") == b"3\n"
    sizing = {"size_mb": 8192, "thread_slots": 40, "malloc_arenas": 3, "edmm": False}
    assert lab.records()[0]["backend_details"]["enclave"] == sizing


def test_a_module_environment_is_activated_on_the_host(any_lab):
    lab = any_lab
    lab.seal("in", "b\na\n")
    (lab.root / "module/bin").mkdir(parents=True)
    shutil.copy("/usr/bin/sort", lab.root / "module/bin/order")
    lab.env["BASH_FUNC_module%%"] = f'() {{ [ $1 = purge ] || export PATH="{lab.root}/$2/bin:$PATH"; }}'
    lab.backend = "fuse" if lab.backend == "memory" else lab.backend
    lab.rule("order in > out", extra="envmodules: 'module'")
    lab.run("--use-envmodules")
    assert lab.unseal("out") == b"a\nb\n"


@needs_commands("PicardCommandLine")
def test_picard_gives_a_plain_runs_records(gramine_lab):
    lab = gramine_lab
    bam = subprocess.check_output(["samtools", "view", "-b", "/usr/share/samtools/test/dat/mpileup.1.sam"])
    lab.seal("in.bam", bam)
    command = (
        "PicardCommandLine MarkDuplicates -I in.bam -O out.bam -M metrics --VALIDATION_STRINGENCY SILENT"
    )
    lab.rule(f"{command} 2> log; samtools view out.bam > out", ["in.bam"])
    plain = lab.plain_copy()
    lab.call("snakemake", "-c1", cwd=plain)
    lab.run()
    assert lab.unseal("out") == (plain / "out").read_bytes() != b""
    assert is_sealed(lab.project / "metrics")


@needs_commands("gramine-sgx-pf-crypt")
def test_gramines_own_tool_and_ours_open_each_others_files(lab):
    lab.seal("data/in", READS)
    key = lab.root / "key"
    lab.tee("keys", "export", "data/in", "-o", key)
    lab.call(
        "gramine-sgx-pf-crypt", "decrypt", "--verify", "-w", key, "-i", "data/in", "-o", lab.raw / "back"
    )
    assert (lab.raw / "back").read_bytes() == READS
    lab.call("gramine-sgx-pf-crypt", "encrypt", "-w", key, "-i", lab.raw / "back", "-o", "theirs")
    assert lab.call("snakemake-tee", "unseal", "--key-file", key, "theirs", "-").stdout == READS


@needs_commands("gramine-sgx-sign", "gramine-manifest-check")
@pytest.mark.parametrize("command", ["sort 'l\"é {{x}}' > out", f"{sys.executable} -c pass; samtools > out"])
def test_a_jobs_sgx_manifest_is_accepted_and_measured_as_gramine_does(tmp_path, monkeypatch, command):
    lab = Lab(tmp_path, "gramine")
    lab.tee("init")
    name = 'l"é {{x}}'
    lab.seal(name, "ACGT")
    for variable in ("XDG_CONFIG_HOME", "XDG_CACHE_HOME"):
        monkeypatch.setenv(variable, lab.env[variable])
    project, job = Project(lab.project), Job("a", {}, (name,), (Output("out"),), mem_mb=100)
    spec = DescribedJob(
        job, Payload("/bin/bash", command, {"PATH": "/usr/bin"}), {name: True}, (), frozenset(), STEP
    )
    sgx, direct = (launcher_for(f"gramine-{mode}", project, Policy()) for mode in ("sgx", "direct"))
    granted = local_broker(project).begin(spec, sgx)
    (folder := tmp_path / "work").mkdir()
    launch = sgx.launch(granted, folder)

    text = (folder / "job.manifest.sgx").read_text()
    assert launch.details["mrenclave"] == expected_mrenclave(text.encode(), find_gramine(sgx=True)).hex()
    lab.call("gramine-manifest-check", folder / "job.manifest.sgx")
    lab.call("gramine-sgx-gen-private-key", tmp_path / "signer.pem")
    (tmp_path / "theirs.manifest").write_text(text)
    options = ["--key", tmp_path / "signer.pem", "--manifest", tmp_path / "theirs.manifest"]
    lab.call("gramine-sgx-sign", *options, "--output", tmp_path / "theirs.manifest.sgx", cwd=folder / "job")
    assert (tmp_path / "theirs.sig").read_bytes()[960:992].hex() == launch.details["mrenclave"]

    drawn = direct.prepare(spec).draw(granted.nonce, granted.inputs)
    with_sgx, without = tomllib.loads(text), tomllib.loads(drawn.manifest)
    assert with_sgx | {"sgx": {key: with_sgx["sgx"][key] for key in without["sgx"]}} == without
    assert keystore.load(project).file_key((lab.project / name).read_bytes()[4064:4096]).hex() not in text


def draw(spec, tools, public):
    own = dict.fromkeys(("libsysdb", "runner", "preload"), ToolFile("/opt/file", "/opt/file", "0" * 64))
    site = Site("/project", bytes(32), False, own, for_sgx=True)
    sealed = {name: InputFacts(name, "1" * 64, "3" * 64, 4) for name in spec.sealed_inputs}
    return registry.find("gramine-sgx").prepare(spec, tools, public, site, Policy()).draw("1", sealed)


def test_a_blueprint_needs_no_gramine_and_keeps_names_as_text(tmp_path):
    name = 'data/"]\n[loader]\ninsecure__use_host_env = true'
    job = Job("a", {}, (name, "ref.fa"), (Output("results/out"), Output("/scratch/out")))
    spec = DescribedJob(
        job, Payload("bash", "", {"LD_LIBRARY_PATH": "/lib"}), {name: True}, ("ref.fa",), frozenset(), "c"
    )
    drawn = draw(spec, ToolSet(), {"ref.fa": PublicFile(sha256="2" * 64, size=0)})
    manifest = tomllib.loads(drawn.manifest)
    assert "insecure__use_host_env" not in manifest["loader"]
    encrypted = {
        mount["path"]: mount["key_name"] for mount in manifest["fs"]["mounts"] if "key_name" in mount
    }
    areas = [f"{root}{area}" for root in ("", "/.tee/again") for area in ("/project", "/tmp", "/scratch")]
    assert encrypted == dict.fromkeys(areas, "job") | {f"/project/{name}": "input-0"}
    assert {"uri": "file:/project/ref.fa", "sha256": "2" * 64} in manifest["sgx"]["trusted_files"]
    assert manifest["sgx"]["allowed_files"] == ["file:../raw", "file:../raw/"]

    (source := tmp_path / "project" / name).parent.mkdir(parents=True)
    source.write_text("ciphertext")
    (folder := tmp_path / "work").mkdir()
    jobfolder.build(drawn, Project(tmp_path / "project"), folder, lambda: False)
    assert Path(folder, "job", name).read_text() == (folder / "raw/input-0").read_text() == "ciphertext"


@pytest.mark.parametrize("path", ["/project/in", "/project/ref", "/project/out"])
def test_a_tool_cannot_stand_in_for_a_jobs_file(path):
    tools = ToolSet((ToolFile(path, "/usr/bin/sort", "9" * 64),))
    job = Job("a", {}, ("in", "ref"), (Output("out"),))
    spec = DescribedJob(job, Payload("bash", "", {}), {"in": True}, (), frozenset(), "c")
    with pytest.raises(TeeError, match="both in the tool set"):
        draw(spec, tools, {"ref": PublicFile(sha256="0" * 64, size=0)})


@needs("fuse", not namespaces.fuse_obstacle(), "FUSE is not available")
def test_a_large_input_is_lent_and_cannot_be_changed(gramine_lab):
    lab, data = gramine_lab, random.Random(1).randbytes(33 << 20)
    sealed = lab.seal("in", data)
    sealed.chmod(0o444)
    before = sealed.read_bytes()
    lab.rule("tail -c 5000 in > out; cat in > whole")
    with lab.start(*lab.snakemake_command()) as run:
        lent = wait_until(lambda: list(lab.project.glob(".tee/work/*/job.manifest*")))[0].parent
        assert (lent / "lent/input-0").is_symlink() and not (lent / "input-0").exists()
        assert run.wait() == 0, run.stderr.read()
    assert (lab.unseal("out"), lab.unseal("whole")) == (data[-5000:], data)

    lab.rule("echo x | dd of=in conv=notrunc; echo > out")
    lab.fail("--force")
    assert sealed.read_bytes() == before
