"""Compares outputs without writing them in the clear.

Plaintext passes only through pipes. Digests are keyed, since the host could test guesses against a hash.
"""

import hashlib
import hmac
import os
import resource
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from snakemake_tee.backends import namespaces
from snakemake_tee.core.errors import TeeError
from snakemake_tee.owner.keys import OwnerKey
from snakemake_tee.owner.opening import open_all


class Digester:
    def __init__(self, key: OwnerKey, context: str = "", output_filter: str | None = None) -> None:
        """Digests of different `context`s cannot be compared."""
        self._key, self._context, self._filter = key, context, output_filter
        # A limit of 1 also stops the dumps that the kernel pipes to a program, which 0 does not.
        limit = 1 if resource.getrlimit(resource.RLIMIT_CORE)[1] else 0
        resource.setrlimit(resource.RLIMIT_CORE, (limit, limit))

    def of_products(self, products: Mapping[str, Path], sealed: bool) -> dict[str, str]:
        return {name: self.of_file(path, sealed, name) for name, path in products.items()}

    def of_file(self, path: Path, sealed: bool, output: str | None = None) -> str:
        """An `output`, given by its name, passes through the filter, and may be a link."""
        if output and path.is_symlink():
            digest = b"link " + os.fsencode(path.readlink())
        else:
            with self._reading(path, sealed) as stream:
                digest = self._filtered(stream, output) if output and self._filter else _hash(stream)
        return hmac.digest(
            self._key.digest_key, f"{self._context}\0{output}\0".encode() + digest, "sha256"
        ).hex()

    @contextmanager
    def _reading(self, path: Path, sealed: bool) -> Iterator[Any]:
        if not sealed:
            with path.open("rb") as file:
                yield file
            return
        with open_all(self._key, [path])[0].reading() as stream:
            yield stream
            # A filter may have stopped reading early.
            while stream.read(1 << 20):
                pass

    def _filtered(self, stream: Any, output: str) -> bytes:
        """The filter has no network and writes only to private memory. Its complaints could quote data."""
        shell = ["--setenv", "TMPDIR", "/dev/shm", "--", "bash", "-o", "pipefail", "-c", str(self._filter)]
        command = [*namespaces.isolation(), *shell, "filter", output]
        with subprocess.Popen(
            command, stdin=stream, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
        ) as run:
            digest = _hash(run.stdout)
        if run.returncode:
            raise TeeError(
                f"--filter ended with exit status {run.returncode} on {output}",
                "It reads an output on standard input, has its name in $1, and can write only to $TMPDIR.",
            )
        return digest


def _hash(stream: Any) -> bytes:
    return hashlib.file_digest(stream, "sha256").digest()
