import errno
import os
import resource
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from snakemake_tee.backends import probes
from snakemake_tee.backends.launcher import launcher_for
from snakemake_tee.backends.libos.launcher import LibosLauncher
from snakemake_tee.core import native
from snakemake_tee.core.errors import TeeError
from snakemake_tee.core.project import Project
from snakemake_tee.core.resources import program


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)


@pytest.fixture
def root(tmp_path, monkeypatch):
    """A node with SGX2, whose driver lacks EDMM."""
    write(tmp_path / "proc/cpuinfo", "processor\t: 0\nflags\t\t: fpu fsgsbase sgx sgx_lc\n")
    write(tmp_path / "dev/sgx_enclave", "")
    for number in (0, 1):
        write(tmp_path / f"sys/devices/system/node/node{number}/x86/sgx_total_bytes", f"{1 << 30}\n")
    (tmp_path / "var/run/aesmd").mkdir(parents=True)
    os.mknod(tmp_path / "var/run/aesmd/aesm.socket", stat.S_IFSOCK | 0o600)
    for name in ("sgx/loader", "sgx/libpal.so", "libsysdb.so"):
        write(tmp_path / "lib" / name, "")
    script = (
        f'PAL_CMD={tmp_path}/lib/sgx/loader\nLIBPAL_PATH={tmp_path}/lib/sgx/libpal.so\necho "Gramine 1.9 (x)"'
    )
    write(tmp_path / "bin/gramine-sgx", script)
    write(tmp_path / "bin/is-sgx-available", "#!/bin/sh\necho 'SGX2 (EAUG, EACCEPT, EMODPR, ...): true'")
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    return tmp_path


def test_edmm_is_not_required(root):
    probes.require_sgx(launcher_for("gramine-sgx", None, None).probe_libos(), root)
    found = {
        probe.name: probe
        for probe in probes.probe_node(launcher_for("gramine-sgx", None, None).probe_libos(), root)
    }
    assert [name for name in found if not found[name].ok] == ["EDMM"]
    assert found["EPC size"].finding == "2048 MiB"


def test_the_processor_tells_the_epcs_size_where_the_kernel_does_not(root):
    write(
        root / "bin/is-sgx-available", "#!/bin/sh\necho 'Max enclave size: 0x1'; echo 'EPC size: 0xbc00000'"
    )
    assert (probes.epc_mb(root), probes.epc_mb(root / "older")) == (2048, 188)


def test_edmm_needs_the_driver_and_the_processor(root, monkeypatch):
    def driver(*_):
        raise OSError(errno.EINVAL, "empty range")

    monkeypatch.setattr("fcntl.ioctl", driver)
    assert probes.probe_edmm(root).ok
    write(root / "bin/is-sgx-available", "#!/bin/sh\necho 'SGX2 (EAUG, EACCEPT, EMODPR, ...): false'")
    assert not probes.probe_edmm(root).ok


def test_one_error_lists_all_that_is_missing(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert all(
        probe.remedy and not probe.ok
        for probe in probes.probe_node(launcher_for("gramine-sgx", None, None).probe_libos(), tmp_path)
    )
    with pytest.raises(TeeError, match=r"(?s)cpuinfo.*sgx_enclave.*aesm\.socket.*gramine-sgx"):
        probes.require_sgx(launcher_for("gramine-sgx", None, None).probe_libos(), tmp_path)


def test_device_permissions(root, monkeypatch):
    # File modes do not stop root, who may be running the tests.
    monkeypatch.setattr("os.access", lambda *_: False)
    assert "group" in probes.probe_device(root).remedy


def test_small_epc(root):
    for section in root.glob("sys/**/sgx_total_bytes"):
        section.write_text(str(47 << 20))
    assert probes.probe_epc(root).finding == "only 94 MiB"


def test_a_limit_on_address_space_is_named_before_a_job_starts(monkeypatch, tmp_path):
    launcher = launcher_for("gramine-sgx", Project(tmp_path), None)
    monkeypatch.setattr(LibosLauncher, "check", lambda _: None)
    monkeypatch.setattr("resource.getrlimit", lambda _: (resource.RLIM_INFINITY,) * 2)
    launcher.check()
    monkeypatch.setattr("resource.getrlimit", lambda _: (64 << 30,) * 2)
    with pytest.raises(TeeError, match=r"(?s)only 65,536 MiB.*ulimit -v.*VSizeFactor"):
        launcher.check()


def test_a_folder_above_the_project_that_sgx_could_not_list_is_named_at_once(monkeypatch, tmp_path):
    monkeypatch.setattr(LibosLauncher, "check", lambda _: None)
    monkeypatch.setattr("resource.getrlimit", lambda _: (resource.RLIM_INFINITY,) * 2)
    monkeypatch.setattr("os.access", lambda *asked: asked != (str(tmp_path), os.R_OK))
    launcher_for("gramine-direct", Project(tmp_path / "study"), None).check()
    with pytest.raises(TeeError, match=f"may not list the folder {tmp_path}"):
        launcher_for("gramine-sgx", Project(tmp_path / "study"), None).check()


def test_the_loader_of_a_libos_gets_the_library_path_and_no_other_variable():
    command, variables = (
        [program(native.HOST), "measure", "/usr/bin/env"],
        {"LD_LIBRARY_PATH": "/a", "B": "c"},
    )
    said = subprocess.run(command, env=variables, capture_output=True, text=True, check=True).stdout
    assert [line for line in said.splitlines() if "=" in line] == ["LD_LIBRARY_PATH=/a"]


def test_doctor_shows_only_what_a_profile_needs(lab):
    assert "SGX" not in lab.tee("doctor", "--profile", "sandbox")
    lab.env["PATH"] = f"{Path(sys.executable).parent}:/usr/bin"
    lines = lab.tee("doctor", "--profile", "occlum-sim", ok=False).splitlines()
    assert [line[:20] for line in lines if line.startswith(("ok", "missing"))] == ["missing  occlum-sim:"]
