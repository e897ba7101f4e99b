"""`seal` from pipes, Crypt4GH and Gramine's tool, with checksums; and Crypt4GH out again."""

import hashlib
import io
import random
import subprocess
from pathlib import Path

import pytest
from crypt4gh import CIPHER_SEGMENT_SIZE, header, keys, lib
from crypt4gh.keys import c4gh
from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305
from lab import flip_byte
from machine import needs_root, on_small_disk
from needs import needs_commands

from snakemake_tee.core.errors import TeeError
from snakemake_tee.owner import crypt4gh
from snakemake_tee.owner.checksums import Checksums

READS = random.Random(0).randbytes(300_000)
MD5, OTHER = hashlib.md5(READS).hexdigest(), "0" * 32


def key_pair(folder, name, passphrase=None):
    secret, public = folder / f"{name}.sec", folder / f"{name}.pub"
    c4gh.generate(secret, public, passphrase, None)
    return secret, public


def encrypted(public, content=READS):
    sink = io.BytesIO()
    lib.encrypt([(0, b"s" * 32, keys.get_public_key(public))], io.BytesIO(content), sink)
    return sink.getvalue()


def piped(lab, content, *arguments, ok=True):
    with lab.start("snakemake-tee", "seal", *arguments, stdin=subprocess.PIPE) as process:
        out, err = process.communicate(content, timeout=60)
    assert (process.returncode == 0) == ok and b"Traceback" not in err, err
    return (out if ok else err).decode()


def assert_no_plaintext(lab):
    assert not any(READS[5000:5064] in path.read_bytes() for path in lab.root.rglob("*") if path.is_file())


def test_a_pipe_is_sealed_and_a_bad_one_keeps_the_earlier_version(lab):
    assert "Sealed 1 file" in piped(lab, READS, "-", "reads")
    before = (lab.project / "reads").read_bytes()
    assert "1 unchanged" in piped(lab, READS, "--checksum", MD5.upper(), "-", "reads")
    assert f"not {MD5}" in piped(lab, READS[:-1], "--checksum", MD5, "-", "reads", ok=False)
    assert "nothing came" in piped(lab, b"", "-", "reads", ok=False)
    assert "already sealed" in piped(lab, before, "-", "reads", ok=False)
    assert "no file name" in piped(lab, READS, "-", "data/", ok=False)
    assert ((lab.project / "reads").read_bytes(), lab.files()) == (before, {"reads"})
    assert_no_plaintext(lab)

    piped(lab, READS[:1000], "-", "reads")
    assert lab.unseal("reads") == READS[:1000]
    lab.call("bash", "-c", "snakemake-tee seal <(printf ACGT) substituted")
    assert lab.unseal("substituted") == b"ACGT"


@needs_root
def test_a_full_disk_is_named_when_sealing_a_pipe(lab):
    lab.prefix = on_small_disk(lab.project, "100k")
    assert "disk is full" in piped(lab, READS * 20, "-", "reads", ok=False)
    assert lab.files() == set()


def test_crypt4gh_files_go_in_and_out_with_no_plaintext_on_disk(lab):
    secret, public = key_pair(lab.root, "lab", "pässword".encode())
    lab.write("deep/a.fq.c4gh", encrypted(public), lab.raw)
    lab.write("empty.c4gh", encrypted(public, b""), lab.raw)
    assert "--crypt4gh-key" in lab.refused("seal", lab.raw, "data")
    seal = ["seal", "--crypt4gh-key", secret, lab.raw, "data"]
    assert crypt4gh.PASSPHRASE_FILE in lab.refused(*seal)
    lab.env[crypt4gh.PASSPHRASE_FILE] = str(lab.write("passphrase", "wrong\n", lab.root))
    assert "passphrase does not open" in lab.refused(*seal)
    lab.write("passphrase", "pässword\n", lab.root)
    assert "missing segment" in lab.call("snakemake-tee", *seal).stderr
    assert lab.files() == {"data/deep/a.fq", "data/empty"}
    assert "2 unchanged" in lab.tee(*seal)

    readers = [key_pair(lab.root, name) for name in ("one", "two")]
    lab.tee("unseal", *(f"--recipient={public}" for _, public in readers), "data", lab.root / "out")
    for secret, _ in readers:
        with (lab.root / "out/deep/a.fq.c4gh").open("rb") as file:
            assert lab.call("crypt4gh", "decrypt", "--sk", secret, stdin=file).stdout == READS
    assert_no_plaintext(lab)
    assert "not a Crypt4GH" in lab.refused("unseal", "--recipient", secret, "data", lab.root / "wrong")
    flip_byte(lab.project / "data/deep/a.fq", 200_000)
    assert "damaged" in lab.refused("unseal", "--recipient", public, "data/deep/a.fq", lab.root / "cut")
    assert not (lab.root / "cut").exists()


def test_damaged_crypt4gh_files_are_refused(lab):
    secret, public = key_pair(lab.root, "lab")
    whole = encrypted(public)
    seal = ["--crypt4gh-key", secret, "--checksum", MD5, "-", "reads"]
    one_segment_less = whole[:124] + whole[124 + CIPHER_SEGMENT_SIZE :]
    for message, content in {
        f"not {MD5}": one_segment_less,
        "damaged or cut short": whole[:-5],
        "not encrypted for this": encrypted(key_pair(lab.root, "other")[1]),
    }.items():
        assert message in piped(lab, content, *seal, ok=False)
    assert lab.files() == set()
    piped(lab, whole, *seal)
    assert lab.unseal("reads") == READS
    of_ciphertext = hashlib.sha256(whole).hexdigest()
    lab.tee("seal", *seal[:3], of_ciphertext, lab.write("a.c4gh", whole, lab.raw), "named.c4gh")
    assert lab.unseal("named.c4gh") == READS


@pytest.mark.parametrize(
    ("edits", "kept"),
    [
        ([70_000], READS[70_000:]),
        ([0, 65_536], READS[:65_536]),
        ([10, 70_000, 100_000, 5], READS[10:70_010] + READS[170_010:170_015]),
        ([5, 1 << 60], READS[5:]),
    ],
    ids=["skip", "one segment", "two parts", "beyond the end"],
)
def test_an_edit_list_is_applied(tmp_path, edits, kept):
    secret, public = key_pair(tmp_path, "lab")
    source, output = io.BytesIO(encrypted(public)), io.BytesIO()
    edit = header.encrypt(
        header.make_packet_data_edit_list(edits), [(0, b"s" * 32, keys.get_public_key(public))]
    )
    edited = header.serialize([*header.parse(source), *edit]) + source.read()
    crypt4gh.decrypt(crypt4gh.read_secret_key(secret), io.BytesIO(edited), output.write, "it")
    assert output.getvalue() == kept


@needs_commands("gramine-sgx-pf-crypt")
def test_files_of_gramines_tool_are_sealed_anew(lab):
    key, theirs = lab.root / "wrap.key", lab.root / "theirs"
    lab.write("reads", READS, lab.raw)
    lab.call("gramine-sgx-pf-crypt", "gen-key", "-w", key)
    lab.call("gramine-sgx-pf-crypt", "encrypt", "-w", key, "-i", lab.raw, "-o", theirs)
    assert "--key-file" in lab.refused("seal", theirs, "data")
    assert "key is wrong" in lab.refused(
        "seal", "--key-file", lab.write("k", b"k" * 16, lab.root), theirs, "data"
    )
    lab.tee("seal", "--key-file", key, theirs, "data")
    assert lab.unseal("data/reads") == READS
    assert (lab.project / "data/reads").read_bytes()[-4096:] != (theirs / "reads").read_bytes()[-4096:]
    flip_byte(theirs / "reads", 200_000)
    assert "damaged" in lab.refused("seal", "--key-file", key, theirs, "data")
    assert lab.unseal("data/reads") == READS


def test_a_list_of_checksums_covers_a_folder(lab):
    lab.write("a/reads", READS, lab.raw)
    lab.write("b/reads", "ACGT", lab.raw)
    lab.write("odd\\ name\n", "A", lab.raw)
    sums = lab.write("MD5SUMS", lab.call("sh", "-c", "md5sum */reads odd*", cwd=lab.raw).stdout, lab.raw)
    assert "checksums match" in lab.tee("seal", "--checksum", sums, lab.raw, "data")
    sums.write_text(sums.read_text().replace(MD5, OTHER))
    assert "a/reads: its MD5" in lab.refused("seal", "--checksum", sums, lab.raw, "data")
    lab.write("unlisted", "", lab.raw)
    assert "unlisted: there is no checksum" in lab.refused("seal", "--checksum", sums, lab.raw, "data")


@pytest.mark.parametrize(
    "text",
    [
        f"{MD5}\n",
        f"{MD5}  -\n",
        f"\ufeff{MD5.upper()} *my reads\r\n{OTHER} *other\r\n\r\n",
        f"# made on a Mac\nMD5 (my reads) = {MD5}\n",
        f"{OTHER}  /centre/run1/my reads\n{MD5}\t/centre/run2/my reads",
        f"{OTHER}  my reads\n{MD5}  ./my reads.c4gh\n",
    ],
)
def test_lists_are_read_as_they_are_saved(tmp_path, text):
    (tmp_path / "sums").write_bytes(text.encode())
    source = Path("run2/my reads.c4gh")
    assert Checksums(str(tmp_path / "sums")).of(source, source.with_suffix(""), alone=True).digest == MD5


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (f"{MD5}  a\n".encode("utf-16"), "UTF-8"),
        (f"{MD5[1:]}  a\n".encode(), "line 1"),
        (f"{MD5}  a\n{OTHER}  a\n".encode(), "several checksums"),
        (f"{MD5}\n".encode(), "no checksum"),
    ],
)
def test_bad_lists_are_named(tmp_path, content, message):
    (tmp_path / "sums").write_bytes(content)
    with pytest.raises(TeeError, match=message):
        Checksums(str(tmp_path / "sums")).of(Path("a"), Path("a"), alone=False)


def test_a_crypt4gh_body_without_its_header_is_refused(lab):
    body = encrypted(key_pair(lab.root, "lab")[1])[124:]
    for name in ("a.fq.c4gh", "B.FQ.C4GH"):
        assert "no Crypt4GH header" in lab.refused("seal", lab.write(name, body, lab.raw), "reads")
    assert lab.files() == set()


def decrypted(secret, content):
    pieces = []
    crypt4gh.decrypt(secret, io.BytesIO(content), pieces.append, "file")
    return b"".join(pieces)


def test_an_empty_segment_is_an_empty_file_if_it_is_authentic(tmp_path):
    secret, public = key_pair(tmp_path, "lab")
    key, head = crypt4gh.read_secret_key(secret), encrypted(public, b"")
    [session_key], _ = header.deconstruct(io.BytesIO(head), [(0, key, None)])
    segment = bytes(12) + ChaCha20Poly1305(session_key).encrypt(bytes(12), b"", None)
    assert decrypted(key, head + segment) == b""
    for damaged in (bytes(28), segment[:20], segment[:5]):
        with pytest.raises(TeeError, match="damaged or cut short"):
            decrypted(key, head + damaged)


@pytest.fixture
def passphrase(tmp_path, monkeypatch):
    (tmp_path / "passphrase").write_text("correct horse")
    monkeypatch.setenv(crypt4gh.PASSPHRASE_FILE, str(tmp_path / "passphrase"))
    return "correct horse"


def assert_is_a_pair(secret, public):
    sink = io.BytesIO()
    crypt4gh.encrypt([crypt4gh.read_public_key(public)], io.BytesIO(READS), sink)
    assert decrypted(crypt4gh.read_secret_key(secret), sink.getvalue()) == READS


@needs_commands("openssl")
@pytest.mark.parametrize("algorithm", ["X25519", "ED25519"])
@pytest.mark.parametrize("lock", [[], ["-aes256"]], ids=["open", "locked"])
def test_openssls_keys(algorithm, lock, passphrase, tmp_path):
    secret, public, given = tmp_path / "key.pem", tmp_path / "pub.pem", f"pass:{passphrase}"
    subprocess.run(
        ["openssl", "genpkey", "-algorithm", algorithm, *lock, "-pass", given, "-out", secret], check=True
    )
    subprocess.run(
        ["openssl", "pkey", "-in", secret, "-passin", given, "-pubout", "-out", public], check=True
    )
    assert_is_a_pair(secret, public)


@needs_commands("ssh-keygen")
@pytest.mark.parametrize(
    ("kind", "cipher", "cause"),
    [
        ("ed25519", "aes256-ctr", None),
        ("ed25519", "aes256-gcm@openssh.com", None),
        ("ed25519", "aes128-gcm@openssh.com", "locked with aes128-gcm"),
        ("ed25519", "chacha20-poly1305@openssh.com", "locked with chacha20"),
        ("ecdsa", "aes256-ctr", "not of type Ed25519"),
    ],
)
def test_an_ssh_key_opens_or_the_cause_is_named(kind, cipher, cause, passphrase, tmp_path):
    secret = tmp_path / "key"
    subprocess.run(
        ["ssh-keygen", "-qa1", "-t", kind, "-Z", cipher, "-N", passphrase, "-f", secret], check=True
    )
    if cause:
        with pytest.raises(TeeError, match=cause):
            crypt4gh.read_secret_key(secret)
    else:
        assert_is_a_pair(secret, tmp_path / "key.pub")
