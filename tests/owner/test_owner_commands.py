"""init, seal, unseal, mv, keys and profiles."""

import os
import pty
import random
import shutil
import stat

import pytest
from lab import Lab, flip_byte, is_sealed
from machine import needs_root, on_small_disk

from snakemake_tee.core import atomic
from snakemake_tee.core.errors import TeeError
from snakemake_tee.core.project import Project
from snakemake_tee.owner import keystore
from snakemake_tee.owner.sealing import Sealer

READS = random.Random(0).randbytes(1_000_000)


def test_init_keeps_the_secret_outside_and_warns(tmp_path):
    lab = Lab(tmp_path)
    assert "you lose the data" in lab.tee("init")
    [secret] = (tmp_path / "config/snakemake-tee").glob("*.key")
    assert stat.S_IMODE(secret.stat().st_mode) == 0o600
    assert [path.name for path in lab.project.rglob("*") if path.is_file()] == ["owner.pub"]
    before = secret.read_bytes()
    assert "unchanged" in lab.tee("init")
    assert secret.read_bytes() == before


def test_init_refuses_to_put_the_secret_in_the_project(tmp_path):
    assert "inside the project" in Lab(tmp_path).refused("init", cwd=tmp_path)


def test_a_passphrase_protects_the_secret(tmp_path):
    lab = Lab(tmp_path)
    passphrase = lab.write("passphrase", "correct hörse\n", tmp_path)
    lab.env["SNAKEMAKE_TEE_PASSPHRASE_FILE"] = str(passphrase)
    lab.tee("init", "--passphrase")
    lab.seal("in", "ACGT")
    lab.rule("cat in > out")
    lab.run()
    assert lab.unseal("out") == b"ACGT"
    passphrase.write_text("wrong")
    assert "passphrase does not open" in lab.refused("unseal", "out", "-")
    del lab.env["SNAKEMAKE_TEE_PASSPHRASE_FILE"]
    assert "no terminal" in lab.refused("unseal", "out", "-")


def test_a_missing_or_exposed_secret_is_named(lab):
    lab.seal("in", "ACGT")
    [secret] = (lab.root / "config/snakemake-tee").glob("*.key")
    secret.chmod(0o644)
    assert "chmod 600" in lab.refused("unseal", "in", "-")
    secret.unlink()
    assert "backup" in lab.refused("unseal", "in", "-")
    assert "backup" in lab.refused("init")


def test_edited_profiles_are_kept_unless_forced(lab):
    profile = lab.root / "config/snakemake/sandbox/config.yaml"
    profile.write_text(edited := profile.read_text().replace("cores: all", "cores: 1"))
    assert "was kept" in lab.tee("profiles", "install")
    assert profile.read_text() == edited
    profile.write_text("cores: 1")
    assert "PROTECTS NOTHING" in lab.tee("profiles", "install")
    assert profile.read_text() == "cores: 1"
    lab.tee("profiles", "install", "--force")
    assert "executor: tee" in profile.read_text()


def test_folders_round_trip_and_sources_stay(lab):
    files = {"a b.fq": READS, 'deep/l\'été "x".fq': b"ACGT", "deep/er/empty": b""}
    for name, content in files.items():
        lab.write(name, content, lab.raw)
    lab.tee("seal", lab.raw, "data")
    lab.tee("unseal", "data", lab.root / "back")
    for name, content in files.items():
        assert is_sealed(lab.project / "data" / name)
        assert (lab.raw / name).read_bytes() == (lab.root / "back" / name).read_bytes() == content
        assert stat.S_IMODE((lab.root / "back" / name).stat().st_mode) == 0o600


def test_destinations_are_read_as_cp_reads_them(lab):
    a, b = lab.write("a", "1", lab.raw), lab.write("b", "2", lab.raw)
    (lab.project / "existing").mkdir()
    for arguments in (
        [a, "named"],
        [a, "new/"],
        [a, b, "both"],
        [lab.raw, "existing"],
        [f"{lab.raw}/.", "."],
    ):
        lab.tee("seal", *arguments)
    assert lab.files() == {"named", "new/a", "both/a", "both/b", "existing/raw/a", "existing/raw/b", "a", "b"}


def test_only_changed_files_are_sealed_again(lab):
    same, touched, changed = (lab.write(name, READS, lab.raw) for name in ("same", "touched", "changed"))
    lab.tee("seal", lab.raw, "data")
    before = {
        path.name: (path.read_bytes(), path.stat().st_mtime_ns) for path in (lab.project / "data").iterdir()
    }
    touched.touch()
    times = changed.stat()
    flip_byte(changed, 900_000)
    os.utime(changed, ns=(times.st_atime_ns, times.st_mtime_ns))
    lab.write("added", "new", lab.raw)

    assert "Sealed 2 files; 2 unchanged" in lab.tee("seal", lab.raw, "data")
    for path in (lab.project / "data" / source.name for source in (same, touched)):
        assert (path.read_bytes(), path.stat().st_mtime_ns) == before[path.name]
    assert lab.unseal("data/changed") == changed.read_bytes()
    flip_byte(lab.project / "data/same", 500_000)
    assert "Sealed 1 file;" in lab.tee("seal", lab.raw, "data")


def test_nothing_is_overwritten_by_accident(lab):
    plain, sealed = lab.write("plain", "precious"), lab.seal("sealed", "ACGT")
    twin = lab.write("twin/sealed", "other", lab.raw)
    before = sealed.read_bytes()
    assert "both a source and a target" in lab.refused("seal", "plain", "plain")
    assert "plain file is in the way" in lab.refused("seal", twin, "plain")
    assert "already sealed" in lab.refused("seal", "sealed", "twice")
    assert "would both become" in lab.refused("seal", twin, lab.raw / "sealed", "data")
    assert "both a source and a target" in lab.refused("unseal", "sealed", "sealed")
    assert "already exists" in lab.refused("mv", "sealed", "plain")
    assert "already exists" in lab.refused("keys", "export", "sealed", "-o", "plain")
    assert (plain.read_text(), sealed.read_bytes(), lab.files()) == ("precious", before, {"plain", "sealed"})


DAMAGE = {
    "header is damaged": lambda path: flip_byte(path, 100),
    "key is wrong": lambda path: flip_byte(path, 4095),
    "truncated: it has 500000 bytes": lambda path: os.truncate(path, 500_000),
    "less than a header": lambda path: os.truncate(path, 100),
    "block at byte 897024": lambda path: flip_byte(path, 900_000),
    "not a sealed file": lambda path: path.write_text("ACGT"),
}


@pytest.mark.parametrize("message", DAMAGE)
def test_damage_is_named_and_leaves_no_output(lab, message):
    DAMAGE[message](lab.seal("reads", READS))
    (lab.root / "out").mkdir()
    assert message in lab.refused("unseal", "reads", lab.root / "out")
    assert list((lab.root / "out").iterdir()) == []


def test_a_path_too_long_for_the_format_is_refused(lab):
    assert "too long" in lab.refused("seal", lab.write("a", "1", lab.raw), "/".join(["d" * 200] * 4))
    assert [path.name for path in lab.project.iterdir()] == ["keys"]


@needs_root
def test_a_full_disk_keeps_the_earlier_version(lab):
    lab.seal("reads", "earlier")
    lab.prefix = on_small_disk(lab.project, "500k")
    assert "disk is full" in lab.refused("seal", lab.write("reads", READS, lab.raw), "reads")
    assert lab.files() == {"reads"}
    assert lab.unseal("reads") == b"earlier"


def test_a_file_unseals_wherever_it_lies(lab):
    shutil.move(lab.seal("in", READS), lab.root / "elsewhere")
    assert lab.unseal(lab.root / "elsewhere") == READS


def test_mv_binds_files_to_their_new_paths(lab):
    path = lab.seal("old/in", READS)
    path.chmod(0o444)
    before = path.stat()
    lab.tee("mv", "old", "new")
    after = (lab.project / "new/in").stat()
    assert (after.st_mode, after.st_mtime_ns) == (before.st_mode, before.st_mtime_ns)
    lab.rule("cat {input} > out", inputs=["new/in"])
    lab.run()
    assert lab.unseal("out") == READS


def test_an_exported_key_opens_only_its_file(lab):
    lab.seal("one", "1")
    lab.seal("two", "2")
    key = lab.root / "key"
    lab.tee("keys", "export", "one", "-o", key)
    assert (key.stat().st_size, stat.S_IMODE(key.stat().st_mode)) == (16, 0o600)
    assert lab.tee("unseal", "--key-file", key, "one", "-") == "1"
    assert "key is wrong" in lab.refused("unseal", "--key-file", key, "two", "-")


def test_a_restamped_file_does_not_get_another_files_key_exported(lab):
    one, two = lab.seal("one", "1"), lab.seal("two", "2")
    one.write_bytes(one.read_bytes()[:4064] + two.read_bytes()[4064:])
    assert "key is wrong" in lab.refused("keys", "export", "one", "-o", lab.root / "key")
    assert not (lab.root / "key").exists()


def test_a_progress_bar_is_shown_on_a_terminal_only(lab):
    source = lab.write("big", READS, lab.raw)
    assert lab.call("snakemake-tee", "seal", source, "quiet").stderr == ""
    screen, terminal = pty.openpty()
    lab.env["TERM"] = "xterm"
    lab.start("snakemake-tee", "seal", source, "shown", stderr=terminal).communicate()
    assert b"Sealing" in os.read(screen, 1 << 16)


def test_only_released_plain_files_are_taken_from_a_folder(lab):
    lab.seal("results/sealed", "ACGT")
    lab.seal("results/emptied", "ACGT").write_text("")
    lab.write("results/summary", "1")
    lab.write("tee.yaml", "release: [results/summary]")
    warning = lab.call("snakemake-tee", "unseal", "results", lab.root / "back").stderr
    assert "results/emptied is not sealed" in warning
    assert sorted(path.name for path in (lab.root / "back").iterdir()) == ["sealed", "summary"]


def test_more_files_than_one_batch_round_trip_with_their_times(lab):
    for number in range(2100):
        os.utime(lab.write(f"{number % 3}/{number}", str(number), lab.raw), (number, number))
    assert "Sealed 2,100 files" in lab.tee("seal", lab.raw, "data")
    lab.tee("unseal", "data", lab.root / "back")
    back = [path for path in (lab.root / "back").rglob("*") if path.is_file()]
    assert len(back) == 2100 and all(p.read_text() == p.name == str(int(p.stat().st_mtime)) for p in back)


def test_a_file_that_another_command_is_writing_is_left_alone(lab):
    with atomic.replacing(lab.project / "in") as file:
        file.write(b"theirs")
        assert "another command is writing it" in lab.refused("seal", lab.write("in", "ours", lab.raw), "in")
    assert (lab.project / "in").read_text() == "theirs"


def test_a_source_that_changes_after_it_was_checked_is_refused(lab, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", lab.env["XDG_CONFIG_HOME"])
    project, source = Project(lab.project), lab.write("in", "half", lab.raw)
    sealer = Sealer(project, keystore.load(project))
    planned = sealer.plan([str(source)], str(lab.project / "new/in"))
    source.write_text("the whole")
    with pytest.raises(TeeError, match="changed while it was read"):
        list(sealer.seal(planned, print))
    assert os.listdir(lab.project) == ["keys"]
