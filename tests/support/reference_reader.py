"""A second reader of the format and the key schedule, written from docs/formats.md alone."""

from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.ciphers.algorithms import AES
from cryptography.hazmat.primitives.cmac import CMAC
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF


def file_key(secret, sealed):
    batch_id, file_id = sealed[4064:4080], sealed[4080:4096]
    batch_key = HKDF(SHA256(), 32, None, b"snakemake-tee/1 batch key" + batch_id).derive(secret)
    return HKDF(SHA256(), 16, None, b"snakemake-tee/1 file key" + file_id).derive(batch_key)


def _decrypt(entry, ciphertext):
    return AESGCM(entry[:16]).decrypt(bytes(12), ciphertext + entry[16:32], None)


def read(sealed, key):
    """The bound path and the plaintext."""
    assert sealed[:10] == b"GRAFS_PF\x02\x00" and sealed[58] == 0
    mac = CMAC(AES(key))
    label = b"SGX-PROTECTED-FS-METADATA-KEY".ljust(64, b"\0")
    mac.update((1).to_bytes(4, "little") + label + sealed[10:42] + (128).to_bytes(4, "little"))
    header = _decrypt(mac.finalize() + sealed[42:58], sealed[59:3943])
    size = int.from_bytes(header[772:780], "little")

    def node(number):
        return sealed[number * 4096 : (number + 1) * 4096]

    tree, parts = [], [header[812:]]
    for block in range(-(-(size - 3072) // 4096)):
        group, slot = divmod(block, 96)
        if slot == 0:
            parent, child = divmod(group - 1, 32)
            entry = tree[parent][(96 + child) * 32 :] if group else header[780:]
            tree.append(_decrypt(entry, node(1 + 97 * group)))
        parts.append(_decrypt(tree[group][slot * 32 :], node(2 + block + group)))
    return header[:772].rstrip(b"\0").decode(), b"".join(parts)[:size]
