"""The file format, against Gramine's own files and a second implementation."""

import json
import random
from hashlib import shake_128

import pytest
import reference_reader
from lab import SHARED
from needs import needs

VECTORS = SHARED / "gramine-vectors"
needs_vectors = needs("shared", VECTORS.exists(), "the files that Gramine wrote are absent")


@needs_vectors
def test_every_file_that_gramine_wrote_unseals(lab):
    lab.tee("unseal", "--key-file", VECTORS / "wrap.key", VECTORS / "data", lab.raw / "data")
    vectors = list((VECTORS / "data").iterdir())
    assert len(vectors) >= 9
    for vector in vectors:
        expected = shake_128(vector.stem.encode()).digest(int(vector.stem))
        assert (lab.raw / "data" / vector.name).read_bytes() == expected
        key = (VECTORS / "wrap.key").read_bytes()
        assert reference_reader.read(vector.read_bytes(), key) == (f"data/{vector.name}", expected)


def test_a_second_reader_opens_what_we_write(lab):
    sizes = [0, 1, 3071, 3072, 3073, 7168, 7169, 396288, 396289, 13_000_000]
    contents = {f"{size}.bin": random.Random(size).randbytes(size) for size in sizes}
    for name, content in contents.items():
        lab.write(name, content, lab.raw)
    lab.tee("seal", lab.raw, "data")
    [secret_file] = (lab.root / "config/snakemake-tee").glob("*.key")
    secret = bytes.fromhex(json.loads(secret_file.read_text())["secret"])

    keys = set()
    for name, content in contents.items():
        sealed = (lab.project / "data" / name).read_bytes()
        keys.add(key := reference_reader.file_key(secret, sealed))
        assert reference_reader.read(sealed, key) == (f"data/{name}", content)
    assert len(keys) == len(sizes)


def test_version_1_is_read(lab):
    content = random.Random(1).randbytes(10_000)
    path = lab.seal("old", content)
    new = path.read_bytes()
    path.write_bytes(new[:8] + b"\x01" + new[9:58] + new[59:3943] + b"\0" + new[3943:])
    assert lab.unseal("old") == content


@pytest.mark.parametrize(("offset", "byte", "message"), [(8, 3, "version is 3"), (58, 1, "interrupted")])
def test_headers_that_cannot_be_trusted_are_named(lab, offset, byte, message):
    path = lab.seal("file", "ACGT")
    sealed = bytearray(path.read_bytes())
    sealed[offset] = byte
    path.write_bytes(sealed)
    assert message in lab.refused("unseal", "file", "-")
