"""What is decided before a job starts. None of this needs Occlum."""

import shutil
import subprocess
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
from occlum_lab import OnLinux, hosts_glibc

from snakemake_tee.backends import probes
from snakemake_tee.backends.launcher import launcher_for
from snakemake_tee.backends.model import Site, Surroundings
from snakemake_tee.backends.occlum import layout
from snakemake_tee.backends.occlum.building import bom, occlum_json
from snakemake_tee.backends.occlum.installation import find_occlum
from snakemake_tee.backends.occlum.model import SGX, SIMULATION
from snakemake_tee.core.attestation_policy import AttestationPolicy
from snakemake_tee.core.errors import TeeError
from snakemake_tee.core.jobs import DescribedJob, Job, Output, Payload
from snakemake_tee.core.policy import Policy
from snakemake_tee.core.project import Project
from snakemake_tee.core.sizing import EnclaveSettings, Sizing
from snakemake_tee.core.tools import ToolFile, ToolSet
from snakemake_tee.owner.approving.lock_checks import refuse_if_deceptive
from snakemake_tee.protocol.lock import Environment, LibosPaths, Lock
from snakemake_tee.protocol.messages import PublicFile

NOT_PIE = "is not a position-independent executable (PIE), so Occlum cannot load it"
TOOLS = ToolSet(
    tuple(
        ToolFile(path, path, "11" * 32) for path in ("/glibc/libc.so.6", "/usr/bin/sort", "/study/bin/tool")
    ),
    *((), ("/glibc",), {}, {}, {}, (), (), 0, 0),
)


def spec_of(inputs=("in",), outputs=("out",), tools=TOOLS, threads=1):
    job = Job("step", {}, inputs, tuple(map(Output, outputs)), threads=threads)
    return DescribedJob(
        job, Payload("/bin/bash", "", {}), dict.fromkeys(inputs, True), (), frozenset(), "c"
    ), tools


def prepared(spec, model=SGX, public=None, owner=b"o" * 32, policy=None, has_edmm=False):
    public = {name: PublicFile(sha256=digest, size=0) for name, digest in (public or {}).items()}
    return model.prepare(*spec, public, Site("/study", owner, has_edmm, {}, True), policy or Policy())


def drawn(spec, hardware=True, **options):
    blueprint = prepared(spec, SGX if hardware else SIMULATION, **options).draw(
        "", {}, Surroundings(Path("/project"))
    )
    return blueprint.staging, blueprint.image()


def refusals(project, *commands, inputs=()):
    jobs = [Job(f"rule{n}", {}, inputs, (), command=command) for n, command in enumerate(commands)]
    return "\n".join(error.cause for error in OnLinux(SIMULATION, Project(project), Policy()).refusals(jobs))


def test_plan_names_each_tool_that_occlum_cannot_run(tmp_path):
    for name, *flags in (("fine", "-pie", "-fPIE"), ("fixed", "-no-pie"), ("static", "-static-pie")):
        source = b"int fork(); int main(int count) { return count > 9 && fork(); }"
        subprocess.run(["cc", "-w", *flags, "-xc", "-o", tmp_path / name, "-"], input=source, check=True)
    (tmp_path / "script").write_text(f"#!/usr/bin/env {tmp_path}/fixed\n")
    (tmp_path / "script").chmod(0o755)
    assert not refusals(tmp_path, "./fine | sort")
    assert refusals(tmp_path, "./fixed", "./static", "ls | xargs cat", "./script").splitlines() == [
        f"rule rule0: {tmp_path}/fixed {NOT_PIE}",
        f"rule rule1: {tmp_path}/static is linked statically, so Occlum cannot load it",
        f"rule rule2: {shutil.which('xargs')} needs fork, and Occlum has none",
        f"rule rule3: {tmp_path}/fixed {NOT_PIE}",
    ]


def test_plan_names_a_tool_that_needs_a_newer_glibc(tmp_path, monkeypatch):
    (tmp_path / "occlum").touch(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:/usr/bin:/bin")
    monkeypatch.setattr(
        OnLinux, "runtime", replace(hosts_glibc(), symbol_versions=frozenset({"GLIBC_2.2.5"}))
    )
    assert "but the enclave's glibc ends at GLIBC_2.2.5" in refusals(tmp_path, "sort")


def test_plan_refuses_inputs_that_the_scratch_cannot_hold(tmp_path, monkeypatch):
    with open(tmp_path / "reads", "wb") as reads:
        reads.truncate(100 << 20)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=200 << 20))
    assert not refusals(tmp_path, "true")
    assert "needs 264 MiB of scratch space" in refusals(tmp_path, "true", inputs=("reads",))


def test_one_image_serves_a_tool_set_whatever_the_job():
    staging, image = drawn(spec_of())
    other, same = drawn(
        spec_of(("/data/reads",), ("deep/out", "/results/x"), threads=8), public={"ref/a": "22" * 32}
    )
    assert same == image and other["image"] == staging["image"] == image.digest
    assert (other["areas"], other["kept"]) == (
        ["/data", "/results", "/study", "/tmp"],
        ["/results", "/study"],
    )
    assert "/.tee/covered/study/bin/tool" in image.files

    upgraded = replace(TOOLS, files=(*TOOLS.files[:-1], replace(TOOLS.files[-1], sha256="33" * 32)))
    variants = [
        drawn(spec_of(tools=upgraded)),
        drawn(spec_of(), owner=b"p" * 32),
        drawn(spec_of(), hardware=False),
    ]
    assert len({image.digest, *(variant.digest for _, variant in variants)}) == 4


@pytest.mark.parametrize(
    ("spec", "public", "cause"),
    [
        (spec_of(outputs=("/out",)), {}, "has files in /, where"),
        (spec_of(outputs=("/.tee/raw/out",)), {}, "has files in /.tee/raw"),
        (spec_of(inputs=("bin/tool",)), {}, "both in the tool set"),
        (spec_of(), {"bin/tool": "44" * 32}, "both in the tool set"),
    ],
)
def test_a_jobs_files_may_not_take_the_images_place(spec, public, cause):
    with pytest.raises(TeeError, match=cause):
        drawn(spec, public=public)


def test_settings_leave_the_host_no_way_in_and_follow_the_sizes():
    settings = occlum_json(Sizing(size_mb=4096, thread_slots=40, malloc_arenas=2, edmm=True))
    assert settings["entry_points"] == [layout.ENTRY_POINT] and not settings["env"]["untrusted"]
    assert settings["metadata"]["debuggable"] is False and settings["feature"]["enable_edmm"] is True
    assert settings["mount"][0]["options"]["layers"][1]["options"] == {"temporary": True}
    limits = settings["resource_limits"]
    assert (limits["user_space_max_size"], limits["max_num_of_threads"]) == ("3800MB", 40)
    with pytest.raises(TeeError, match="too small"):
        occlum_json(Sizing(size_mb=256, thread_slots=128, malloc_arenas=1, edmm=False))
    [target] = bom({"/usr/bin/a": "/opt/b"})["targets"]
    assert target == {
        "target": "/usr/bin",
        "copy": [{"files": [{"name": "/opt/b", "rename": "a", "autodep": False}]}],
    }


def test_edmm_is_required_on_hardware_and_left_out_in_simulation():
    policy = Policy(enclave=EnclaveSettings(edmm="on"))
    assert prepared(spec_of(), SGX, policy=policy, has_edmm=True).sizing.edmm
    assert not prepared(spec_of(), SIMULATION, policy=policy, has_edmm=False).sizing.edmm
    with pytest.raises(TeeError, match="does not support EDMM"):
        prepared(spec_of(), SGX, policy=policy, has_edmm=False)


def test_a_missing_occlum_or_processor_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path / "build/bin"))
    with pytest.raises(TeeError, match=r"(?s)SGX processor.*occlum is not on PATH"):
        probes.require_sgx(launcher_for("occlum-sgx", None, None).probe_libos(), tmp_path)
    for folder in ("build/bin", "include"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "build/bin/occlum").touch(0o755)
    parts = {"MAJOR": 0, "MINOR": 29, "PATCH": 7}
    header = "".join(f"#define OCCLUM_{part}_VERSION    {number}\n" for part, number in parts.items())
    (tmp_path / "include/occlum_version.h").write_text(header)
    with pytest.raises(TeeError, match=r"Occlum 0\.29\.7, which is not supported"):
        find_occlum(sgx=False)


def test_an_owner_must_allow_occlum_and_a_lock_cannot_disguise_it():
    with pytest.raises(TeeError, match="allow_occlum"):
        SGX.admit(AttestationPolicy(allow_simulated=True))
    SGX.admit(AttestationPolicy(allow_occlum=True))
    paths = LibosPaths(runner="/runner", edmm=False)
    lock = Lock(
        backend="occlum-sgx",
        project="/p",
        python="",
        python_path=[],
        gramine=None,
        occlum=paths,
        environments={},
    )
    refuse_if_deceptive(lock)
    with pytest.raises(TeeError, match="describes another LibOS"):
        refuse_if_deceptive(lock.model_copy(update={"backend": "gramine-sgx"}))


@pytest.mark.parametrize("path", ["//home/owner/x", "/usr/../../x"])
def test_a_lock_cannot_place_a_file_outside_the_image(path):
    for tools in (replace(TOOLS, files=(ToolFile(path, "/key", ""),)), replace(TOOLS, shells=(path,))):
        with pytest.raises(TeeError, match="irregular path"):
            drawn(spec_of(tools=tools))
        environments = {"": Environment(variables={}, tools={"sort": tools})}
        lock = Lock(
            backend="sandbox",
            project="/p",
            python="",
            python_path=[],
            gramine=None,
            environments=environments,
        )
        with pytest.raises(TeeError, match="irregular path"):
            refuse_if_deceptive(lock)
