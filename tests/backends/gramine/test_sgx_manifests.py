"""The allow-list, and agreement with Gramine's own signer and checker. None of it needs SGX hardware."""

import subprocess
import tomllib
from pathlib import Path

import pytest
import tomli_w
from needs import needs_commands

from snakemake_tee.backends.gramine.installation import find_gramine
from snakemake_tee.backends.gramine.safety import check_manifest
from snakemake_tee.backends.gramine.signing import expected_mrenclave, sign
from snakemake_tee.core.errors import TeeError
from snakemake_tee.core.resources import data_folder

HASH = "ab" * 32
SIGNER = needs_commands("gramine-sgx", "gramine-direct", "gramine-sgx-sign")


@pytest.fixture
def safe():
    base, sgx = (
        tomllib.loads((data_folder("manifests") / f"gramine{n}.toml").read_text()) for n in ("", "-sgx")
    )
    base["sgx"] |= sgx["sgx"] | {"trusted_files": [{"uri": "file:/usr/bin/cat", "sha256": HASH}]}
    base["sgx"]["allowed_files"] = ["file:../raw/"]
    base["loader"]["entrypoint"] = {"uri": "file:/libsysdb.so", "sha256": HASH}
    base["fs"]["mounts"] = [{"type": "encrypted", "path": "/job", "uri": "file:job", "key_name": "job"}]
    return base


def test_base_settings_are_safe_and_allowed_files_need_the_callers_word(safe):
    check_manifest(safe, allowed_files=["file:../raw/"])
    with pytest.raises(TeeError, match="nothing authenticates"):
        check_manifest(safe, allowed_files=[])


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("sgx.debug", True),
        ("sgx.debug", 0),
        ("sgx.enable_stats", True),
        ("sgx.file_check_policy", "allow_all_but_log"),
        ("sgx.insecure__rpc_thread_num", 2),
        ("sgx.insecure__allow_memfaults_without_exinfo", True),
        ("sgx.seal_key", {"flags_mask": "0x0"}),
        ("sgx.profile", {"enable": "all"}),
        ("sgx.from_the_future", 1),
        ("sgx.trusted_files", ["file:/usr/"]),
        ("sgx.trusted_files", [{"uri": "file:/usr/bin/cat"}]),
        ("sys.allowed_ioctls", []),
        ("sys.enable_sigterm_injection", True),
        ("sys.debug__mock_syscalls", []),
        ("sys.insecure__allow_eventfd", True),
        ("sys.experimental__enable_flock", True),
        ("loader.log_level", "warning"),
        ("loader.log_file", "log"),
        ("loader.argv_src_file", "file:argv"),
        ("loader.insecure__use_cmdline_argv", True),
        ("loader.insecure__use_host_env", True),
        ("loader.env", {"HOME": {"passthrough": True}}),
        ("loader.entrypoint", {"uri": "file:/libsysdb.so"}),
        ("fs.insecure__keys", {"job": "5ec2e7"}),
        ("fs.mounts", [{"type": "untrusted_shm", "path": "/dev/shm", "uri": "dev:/dev/shm"}]),
        ("fs.mounts", [{"path": "/dev/x", "uri": "dev:/dev/x"}]),
        ("fs.mounts", [{"type": "encrypted", "path": "/j", "uri": "file:j", "key_name": "_sgx_mrsigner"}]),
    ],
)
def test_unsafe_setting_is_refused_by_name(safe, name, value):
    table, key = name.split(".")
    safe[table][key] = value
    with pytest.raises(TeeError, match=name) as error:
        check_manifest(safe, allowed_files=["file:../raw/"])
    assert "5ec2e7" not in str(error.value)


@pytest.mark.parametrize("uri", ["file:/", "file:/usr", "file://usr/./bin/", "file:/a/../usr/bin/cat"])
def test_an_allowed_prefix_may_not_cover_a_trusted_file(safe, uri):
    safe["sgx"]["allowed_files"] = ["file:/usr/bin/ca", uri]
    with pytest.raises(TeeError, match="overrides the hash") as error:
        check_manifest(safe, allowed_files=safe["sgx"]["allowed_files"])
    assert error.value.cause.count("overrides") == 1


def measurable(manifest, **sgx):
    manifest["libos"] = {"entrypoint": "/usr/bin/cat"}
    manifest["sgx"] |= {"enclave_size": "256M", "max_threads": 10, "edmm_enable": True} | sgx
    check_manifest(manifest, allowed_files=["file:../raw/"])
    return manifest


@SIGNER
@pytest.mark.parametrize("edmm", [True, False])
def test_gramines_tools_agree(safe, edmm, tmp_path):
    def run(*argv):
        return subprocess.run(argv, cwd=tmp_path, check=True, capture_output=True, text=True).stdout

    gramine = find_gramine(sgx=True)
    manifest = tomli_w.dumps(measurable(safe, edmm_enable=edmm)).encode()
    expected = expected_mrenclave(manifest, gramine)
    assert sign(manifest, tmp_path / "ours", gramine) == expected
    assert expected.hex() in run("gramine-sgx-sigstruct-view", "ours.sig")
    run("gramine-manifest-check", "ours.manifest.sgx")
    run("gramine-sgx-gen-private-key", "key.pem")
    signer = ["gramine-sgx-sign", "--key", "key.pem", "-m", "ours.manifest.sgx", "-o", "theirs", "-s", "sig"]
    assert expected.hex() in run(*signer)


@SIGNER
def test_measuring_opens_no_trusted_file_and_covers_its_hash(safe):
    measurements = set()
    for sha256 in (HASH, "cd" * 32):
        manifest = measurable(safe, trusted_files=[{"uri": "file:/only/on/the/node", "sha256": sha256}])
        measurements.add(expected_mrenclave(tomli_w.dumps(manifest).encode(), find_gramine(sgx=True)))
    assert len(measurements) == 2


@SIGNER
def test_too_many_slots_for_the_size(safe):
    manifest = tomli_w.dumps(measurable(safe, max_threads=4000)).encode()
    with pytest.raises(TeeError, match="too small"):
        expected_mrenclave(manifest, find_gramine(sgx=True))


@pytest.mark.parametrize(
    ("script", "message"),
    [
        (None, "not on PATH"),
        ("exec other", "own launch script"),
        ('echo "Gramine 1.8 (x)"', "1.8, which is not"),
    ],
)
def test_unusable_installation(script, message, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    if script:
        Path(tmp_path, "gramine-sgx").write_text(script)
        Path(tmp_path, "gramine-sgx").chmod(0o755)
    with pytest.raises(TeeError, match=message):
        find_gramine(sgx=True)
