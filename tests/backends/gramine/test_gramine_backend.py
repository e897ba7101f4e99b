"""What is particular to the Gramine backend: refusals, measured files, sizing and SGX manifests."""

import json
import os
import random
import shutil
import subprocess
import sys
import tomllib
from hashlib import sha256
from pathlib import Path

import pytest
from in_process import STEP, local_broker
from lab import Lab, flip_byte, is_sealed
from machine import needs_root, on_small_disk
from needs import needs_commands

from snakemake_tee.backends import probes, registry
from snakemake_tee.backends.gramine.blueprint import runners_libraries
from snakemake_tee.backends.gramine.installation import find_gramine
from snakemake_tee.backends.gramine.signing import expected_mrenclave
from snakemake_tee.backends.launcher import launcher_for
from snakemake_tee.backends.model import Member, Site, Surroundings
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
def build(blueprint, folder, store, build=jobfolder.build):
    build(blueprint, folder, store)
    {statement}
jobfolder.build = build
"""
    lab.write("Snakefile", hook + (lab.project / "Snakefile").read_text())


def test_plan_says_which_rules_run_under_the_real_shell(gramine_lab):
    lab = gramine_lab
    lab.seal("in", "ACGT")
    lab.rule("cat in > out")
    assert "real, measured bash" not in lab.tee("plan", "--profile", "gramine-direct")
    lab.rule("trap 'cat in > out' USR1; kill -USR1 $$")
    assert "real, measured bash, which starts more enclaves: step" in lab.tee(
        "plan", "--profile", "gramine-direct"
    )
    lab.run()
    assert lab.unseal("out") == b"ACGT"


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
        ("open('tool', 'a').write('x')", "tool: it has changed since it was measured"),
        ("open('ref', 'w').write('TTTT')", "ref: it has changed since it was measured"),
        ("shutil.copy('../raw/stale', 'in')", "in: it is not the version"),
        ("shutil.copy('other', 'in')", "in: it is not the version"),
        ("os.remove('other')", "other: No such file"),
        ("(folder / 'raw/job.json').write_text('{}')", "not the description that was measured"),
        ("(folder / 'raw/account.json').write_text('[{\"user\": \"a:b\"}]')", "characters that no name has"),
    ],
    ids=["tool", "reference", "stale", "swapped", "hidden", "description", "account"],
)
def test_what_the_host_changes_stops_the_job(gramine_lab, statement, message):
    lab = gramine_lab
    shutil.copy(lab.seal("in", "old"), lab.raw / "stale")
    lab.seal("in", "new")
    lab.seal("other", "other")
    lab.write("ref", "ACGT")
    shutil.copy("/usr/bin/sort", lab.project / "tool")
    lab.rule("./tool in other ref > out || true", ["in", "other", "ref"])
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
    lab.rule(f"head -c 5M /dev/zero | dd of=/tmp/fill bs=1M || true; seq 20000 | {writer} || true")
    lab.prefix = on_small_disk(lab.project, "2m")
    assert "disk is full" in lab.fail()
    assert lab.files() == {"in"}


def test_a_file_size_limit_fails_the_job(gramine_lab):
    lab = gramine_lab
    lab.seal("in", "ACGT")
    lab.rule("seq 25000 | dd of=out status=none || true")
    lab.prefix = ["prlimit", "--fsize=100000"]
    assert "file-size limit" in lab.fail()
    assert lab.files() == {"in"}


@pytest.mark.parametrize(
    ("reader", "is_noticed"), [("head -c 9", False), ("tail -c 9", True), ("cksum", True)]
)
def test_a_large_public_input_is_checked_block_by_block(gramine_lab, reader, is_noticed):
    lab = gramine_lab
    lab.seal("in", "ACGT")
    os.truncate(lab.write("index", "123456789"), 40 << 20)
    lab.rule(f"{reader} index > out || true", ["in", "index"])
    tamper_before_start(lab, "os.pwrite(os.open('index', os.O_WRONLY), b'x', (40 << 20) - 1)")
    if is_noticed:
        assert "index: it has changed since it was measured" in lab.fail()
    else:
        lab.run()
        assert lab.unseal("out") == b"123456789"


@pytest.mark.parametrize("other", ["sealed", "plain"])
def test_a_file_that_the_job_was_not_given_is_listed_and_fails_it_by_name(gramine_lab, other):
    lab = gramine_lab
    lab.seal("data/a/in", "ACGT")
    lab.seal("data/b/in", "TTTT") if other == "sealed" else lab.write("data/b/in", "TTTT")
    lab.rule('d=da; echo $d"ta"/*/* > out', ["data/a/in"])
    lab.run()
    assert lab.unseal("out") == b"data/a/in data/b/in\n"
    lab.rule('d=da; cat $d"ta"/*/* > out || true', ["data/a/in"])
    assert "data/b/in: the job used this file, which is not among its inputs" in lab.fail("--force")


def test_the_manifest_does_not_grow_with_the_tool_set():
    spec = DescribedJob(Job("a", {}, (), ()), Payload("bash", "", {}), {}, (), frozenset(), "c")
    many = tuple(ToolFile(f"/opt/{n}", f"/opt/{n}", "9" * 64) for n in range(1000))
    assert len(draw(spec, many, {}).manifest) == len(draw(spec, (), {}).manifest)


def test_a_refusal_in_mid_run_fails_the_job_even_in_a_nested_shell(gramine_lab):
    gramine_lab.seal("in", "ACGT")
    gramine_lab.write("code", "shopt -s lastpipe")
    gramine_lab.rule("""perl -e 'system(q(eval "$(cat code)"; true))'; cat in > out""", ["in", "code"])
    assert "a shell that a tool started stopped" in gramine_lab.fail()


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
    details = lab.records()[0]["backend_details"]
    assert {name: details["enclave"][name] for name in sizing} == sizing
    assert (details["enclaves"], details["total_mb"]) == (2, 2 * 8192)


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
    [granted] = local_broker(project).begin_unit([spec], sgx)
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

    member = Member(direct.prepare(spec), granted.inputs, Surroundings(lab.project))
    drawn = direct.model.draw(granted.nonce, [member])
    with_sgx, without = tomllib.loads(text), tomllib.loads(drawn.manifest)
    assert with_sgx | {"sgx": {key: with_sgx["sgx"][key] for key in without["sgx"]}} == without
    assert keystore.load(project).file_key((lab.project / name).read_bytes()[4064:4096]).hex() not in text


@needs_commands("gramine-sgx-sign")
@pytest.mark.parametrize("folder", ["project/data", "project/reference", "tools"])
def test_under_sgx_a_folder_that_cannot_be_listed_is_named_before_the_job(tmp_path, monkeypatch, folder):
    lab = Lab(tmp_path, "gramine")
    lab.tee("init")
    lab.seal("data/in", "ACGT")
    lab.write("reference/genome", "ACGT")
    lab.write("tools/one/bin/tool", "#!/bin/sh", tmp_path).chmod(0o755)
    for variable in ("XDG_CONFIG_HOME", "XDG_CACHE_HOME"):
        monkeypatch.setenv(variable, lab.env[variable])
    project, job = Project(lab.project), Job("a", {}, ("data/in", "reference/genome"), (Output("out"),))
    payload = Payload("/bin/bash", "tool > out", {"PATH": f"{tmp_path}/tools/one/bin:/usr/bin"})
    spec = DescribedJob(job, payload, {"data/in": True}, ("reference/genome",), frozenset(), STEP)
    sgx = launcher_for("gramine-sgx", project, Policy())
    [granted] = local_broker(project).begin_unit([spec], sgx)
    # Root may list any folder.
    closed, access = (str(tmp_path / folder), os.R_OK), os.access
    monkeypatch.setattr(os, "access", lambda *asked, **how: asked != closed and access(*asked, **how))
    (work := tmp_path / "work").mkdir()
    with pytest.raises(TeeError, match=f"may not list the folder {tmp_path / folder}"):
        sgx.launch(granted, work)


def draw(spec, files, public):
    own = dict.fromkeys(
        ("libsysdb", "runner", "layer", "preload"), ToolFile("/opt/file", "/opt/file", "0" * 64)
    )
    site = Site("/project", bytes(32), False, own, for_sgx=True)
    libraries = [f"/lib/{name}" for name in runners_libraries()]
    tools = ToolSet(
        (*files, *(ToolFile(path, path, "8" * 64) for path in libraries)), library_folders=("/lib",)
    )
    sealed = {name: InputFacts(name, "1" * 64, "3" * 64, 4) for name in spec.sealed_inputs}
    model, around = (
        registry.find("gramine-sgx"),
        Surroundings(Path("/project"), {"other": 7, "results/out": 1}),
    )
    return model.draw("1", [Member(model.prepare(spec, tools, public, site, Policy()), sealed, around)])


def test_a_blueprint_needs_no_gramine_and_keeps_names_as_text():
    name = 'data/"]\n[loader]\ninsecure__use_host_env = true'
    job = Job("a", {}, (name, "ref.fa"), (Output("results/out"), Output("/scratch/out")))
    spec = DescribedJob(
        job, Payload("bash", "", {"LD_LIBRARY_PATH": "/lib"}), {name: True}, ("ref.fa",), frozenset(), "c"
    )
    drawn = draw(spec, (), {"ref.fa": PublicFile(sha256="2" * 64, size=0)})
    manifest = tomllib.loads(drawn.manifest)
    assert manifest["loader"]["argv"][1] == sha256(drawn.description.encode()).hexdigest()
    assert "insecure" not in drawn.manifest
    [index] = json.loads(drawn.description)["indexes"]
    assert [file["path"] for file in index["sealed"]] == [f"/project/{name}"]
    assert {"path": "/project/ref.fa", "sha256": "2" * 64, "size": 0} in index["files"]
    assert [area for area, is_kept in index["areas"].items() if is_kept] == ["/scratch", "/project"]
    assert (index["withheld"], index["listed"]) == ({"/project/other": 7}, None)


@pytest.mark.parametrize("path", ["/project/in", "/project/ref", "/project/out"])
def test_a_tool_cannot_stand_in_for_a_jobs_file(path):
    tools = (ToolFile(path, "/usr/bin/sort", "9" * 64),)
    job = Job("a", {}, ("in", "ref"), (Output("out"),))
    spec = DescribedJob(job, Payload("bash", "", {}), {"in": True}, (), frozenset(), "c")
    with pytest.raises(TeeError, match="both in the tool set"):
        draw(spec, tools, {"ref": PublicFile(sha256="0" * 64, size=0)})


def test_an_input_is_read_in_place_and_cannot_be_changed(gramine_lab):
    lab, data = gramine_lab, random.Random(1).randbytes(33 << 20)
    sealed = lab.seal("in", data)
    sealed.chmod(0o444)
    before = sealed.read_bytes()
    lab.rule("tail -c 5000 in > out; cat in > whole")
    lab.run()
    assert (lab.unseal("out"), lab.unseal("whole")) == (data[-5000:], data)

    lab.rule("echo x | dd of=in conv=notrunc; echo > out")
    assert "the job changed this input" in lab.fail("--force")
    assert sealed.read_bytes() == before
