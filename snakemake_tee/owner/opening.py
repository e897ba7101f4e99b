"""Finds a sealed file's key, and proves it by opening the header."""

import subprocess
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

from snakemake_tee.core import native
from snakemake_tee.core.errors import TeeError, explanation, from_fault
from snakemake_tee.core.sealed import first_node, key_id_in
from snakemake_tee.owner.keys import OwnerKey

Keys = OwnerKey | bytes
"""The owner's secret, or one raw key as Gramine's tools use."""
RAW_KEY_BYTES = 16
_LARGEST_LOG = 16 << 20


@dataclass(slots=True)
class Opened:
    """A sealed file whose header `key` has opened."""

    path: str | Path
    key: bytes = field(repr=False)
    key_id: bytes
    identity: str
    bound_to: str
    size: int

    @property
    def request(self) -> dict[str, object]:
        return {"path": self.path, "key": self.key.hex()}

    def reading(self) -> AbstractContextManager[IO[bytes]]:
        """Its plaintext, which the block must read to the end."""
        return native.reading("unseal", self.request, self.path)


def read_raw_key(path: Path) -> bytes:
    with path.open("rb") as file:
        key = file.read(RAW_KEY_BYTES + 1)
    if len(key) != RAW_KEY_BYTES:
        raise TeeError(
            f"{path}: a raw key has exactly {RAW_KEY_BYTES} bytes",
            "Use one from `snakemake-tee keys export` or `gramine-sgx-pf-crypt gen-key`.",
        )
    return key


def try_opening(keys: Keys, paths: Sequence[str | Path], root: Path | None = None) -> list[Opened | TeeError]:
    """Open many headers at once. Relative paths start from `root`."""
    results: dict[str | Path, Opened | TeeError] = {}
    candidates = []
    for path in paths:
        location = root / path if root else path
        try:
            key_id = key_id_in(first_node(location), path)
            candidates.append(
                (path, location, key_id, keys if isinstance(keys, bytes) else keys.file_key(key_id))
            )
        except (TeeError, OSError) as error:
            results[path] = explanation(error)

    requests = [{"path": location, "key": key.hex()} for _, location, _, key in candidates]
    answers = native.ask_about_each("inspect", requests)
    for (path, location, key_id, key), answer in zip(candidates, answers, strict=True):
        if "fault" not in answer:
            results[path] = Opened(location, key, key_id, answer["identity"], answer["name"], answer["size"])
        elif answer["fault"]["kind"] == "wrong_key" and isinstance(keys, OwnerKey) and not any(key_id):
            results[path] = TeeError(
                f"{path}: its header names no key, as when Gramine's own tools wrote it",
                "Give its raw key with --key-file.",
            )
        else:
            results[path] = from_fault(answer["fault"], path)
    return [results[path] for path in paths]


def open_all(keys: Keys, paths: Sequence[str | Path]) -> list[Opened]:
    opened = []
    for result in try_opening(keys, paths):
        if isinstance(result, TeeError):
            raise result
        opened.append(result)
    return opened


def read_through(keys: Keys, paths: Sequence[Path], root: Path) -> list[TeeError]:
    """Decrypts all of each file, keeps nothing, and returns what is wrong."""
    results = dict(zip(paths, try_opening(keys, paths, root), strict=True))
    opened = {path: file for path, file in results.items() if isinstance(file, Opened)}
    faults = native.ask_about_each("read", [file.request for file in opened.values()])
    damaged = (from_fault(fault, path) for path, fault in zip(opened, faults, strict=True) if fault)
    return [*(error for error in results.values() if isinstance(error, TeeError)), *damaged]


def log_tails(key: OwnerKey, logs: Sequence[Path]) -> str:
    """The ends of a failed job's logs, to find the cause in. They must not be shown or stored."""
    tails = []
    for log in try_opening(key, logs):
        if isinstance(log, Opened) and log.size <= _LARGEST_LOG:
            with native.start("unseal", log.request, subprocess.PIPE) as reader:
                tails.append(reader.stdout.read()[-(1 << 16) :] if reader.stdout else b"")
    return b"\n".join(tails).decode(errors="replace")
