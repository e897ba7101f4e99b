import pytest
from handmade import launch, manifest_for, private_cache, tools_for  # noqa: F401
from needs import needs_commands

from snakemake_tee.backends.gramine.launcher import diagnose


def explain(result):
    return diagnose((result.stderr + result.stdout).decode(), result.returncode, "align")


@pytest.mark.parametrize(
    ("stderr", "status", "setting"),
    [
        (
            "error: There are no available TCS pages left for a new thread.\nCannot allocate memory",
            1,
            "thread_slots",
        ),
        ("[P1:T1:x] error: Out-of-memory in library OS", 1, "size_mb"),
        ("error: EDMM feature was requested in manifest, but CPU doesn't support it", 255, "edmm: off"),
        ("error: failed sending PAL handles as part of checkpoint: Broken pipe", 1, "malloc_arenas"),
    ],
)
def test_remedy_names_the_setting_and_the_rule(stderr, status, setting):
    remedy = diagnose(stderr, status, "align").remedy
    assert setting in remedy
    assert "rules: {align: {enclave" in remedy


def test_a_kill_is_explained_without_text():
    assert "mem_mb" in diagnose("", -9, "align").remedy


def test_success_and_a_tools_own_failure_are_not_explained():
    assert diagnose("Permission denied", 0, "align") is None
    assert diagnose("truncated file", 1, "align") is None


def test_a_tools_text_is_not_repeated():
    assert "GATTACA" not in str(diagnose("cat: GATTACA: Permission denied", 1, "align"))


@needs_commands("gramine-direct")
@pytest.mark.parametrize(
    ("changed", "cause"),
    [
        ("/cat", "first program has changed"),
        ("/libc.so.6", "libc.so.6 has changed"),
        ("/LC_COLLATE", "LC_COLLATE has changed"),
        ("/gzip", "a public input has changed"),
    ],
)
def test_changed_trusted_file(changed, cause, tmp_path):
    tools = tools_for(["cat", "gzip"], tmp_path)
    manifest = manifest_for(tools, "/usr/bin/cat", ["cat", "/usr/bin/gzip"], tmp_path)
    (file,) = (file for file in manifest["sgx"]["trusted_files"] if file["uri"].endswith(changed))
    file["sha256"] = "0" * 64
    assert cause in explain(launch(manifest, tmp_path)).cause


@needs_commands("gramine-direct")
def test_unlisted_file(tmp_path):
    manifest = manifest_for(tools_for(["cat"], tmp_path), "/usr/bin/cat", ["cat", "/usr/bin/gzip"], tmp_path)
    assert "`tools`" in explain(launch(manifest, tmp_path)).remedy


@needs_commands("gramine-direct")
def test_out_of_memory(tmp_path):
    argv = ["dd", "bs=1P", "count=1", "if=/dev/null", "of=/dev/null"]
    manifest = manifest_for(tools_for(["dd"], tmp_path), "/usr/bin/dd", argv, tmp_path)
    assert "size_mb" in explain(launch(manifest, tmp_path)).remedy
