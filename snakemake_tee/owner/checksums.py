"""Checksums as sequencing centres and archives send them: one digest, or a list from md5sum and its kin."""

import hashlib
import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from snakemake_tee.core.errors import TeeError

MAX_BYTES = 64 << 20
_ALGORITHMS = {32: "md5", 40: "sha1", 64: "sha256", 128: "sha512"}
_DIGEST = "(?P<digest>" + "|".join(f"[0-9a-fA-F]{{{digits}}}" for digits in _ALGORITHMS) + ")"
_BARE = re.compile(rf"(?i:(?:md5|sha1|sha256|sha512):)?{_DIGEST}(?P<name>)")
_LINES = (
    _BARE,
    re.compile(rf"{_DIGEST}[ \t][ *]?(?P<name>.+)"),
    re.compile(rf"(?:MD5|SHA[\d-]+) ?\((?P<name>.+)\) ?= {_DIGEST}"),
)
_FORMS = "Give an MD5, SHA-1, SHA-256 or SHA-512 in hexadecimal, or a file from `md5sum` or `sha256sum`."


@dataclass(frozen=True)
class Checksum:
    digest: str

    def new_hash(self) -> Any:
        return hashlib.new(_ALGORITHMS[len(self.digest)], usedforsecurity=False)

    def check(self, plaintext: Any, source: Path, encrypted: bool) -> None:
        """An archive may give the checksum of an `encrypted` file itself, which proves as much."""
        if plaintext.hexdigest() == self.digest:
            return
        if encrypted and source.is_file():
            with source.open("rb") as file:
                if hashlib.file_digest(file, self.new_hash).hexdigest() == self.digest:
                    return
        raise TeeError(
            f"{source}: its {plaintext.name.upper()} is {plaintext.hexdigest()}, not {self.digest}",
            "It is incomplete or damaged, and was not sealed. Fetch it again.",
        )


class Checksums:
    def __init__(self, argument: str) -> None:
        self.file = None if _BARE.fullmatch(argument.strip()) else Path(argument)
        self._by_base: dict[str, list[tuple[tuple[str, ...], str]]] = defaultdict(list)
        for number, line in enumerate(self._read(self.file) if self.file else [argument], start=1):
            # md5sum marks a line in whose name it has escaped something.
            escaped, line = line.startswith("\\"), line.strip().removeprefix("\\")
            if not line or line.startswith("#"):
                continue
            if not (found := next(filter(None, (form.fullmatch(line) for form in _LINES)), None)):
                raise TeeError(f"{argument}: line {number} is not a checksum and a file name", _FORMS)
            name = found["name"]
            if escaped:
                name = re.sub(r"\\(.)", lambda escape: {"n": "\n", "r": "\r"}.get(escape[1], escape[1]), name)
            self._by_base[Path(name).name].append((Path(name).parts, found["digest"].lower()))

    @staticmethod
    def _read(file: Path) -> list[str]:
        if not file.exists():
            raise TeeError(f"{file} is neither a checksum nor a file", _FORMS)
        with file.open("rb") as stream:
            content = stream.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES or b"\0" in content:
            raise TeeError(f"{file}: a list of checksums is UTF-8 text of at most 64 MiB", _FORMS)
        return content.decode("utf-8-sig", "surrogateescape").split("\n")

    def of(self, source: Path, alias: Path, alone: bool) -> Checksum:
        """The entry whose path ends most like one of the file's. One without a name fits a file `alone`."""
        fits = [
            (_common_end(path.absolute().parts, parts), -rank, digest)
            for rank, path in enumerate([source, alias])
            for parts, digest in self._by_base.get(path.name, ())
        ]
        if alone:
            fits += ((0, 0, digest) for base in ("", "-") for _, digest in self._by_base.get(base, ()))
        if not fits:
            raise TeeError(
                f"{source}: there is no checksum for this file",
                "Give a list that names each file, or seal this one by itself.",
            )
        best = {digest for *fit, digest in fits if fit == list(max(fits)[:2])}
        if len(best) > 1:
            raise TeeError(f"{source}: {self.file} has several checksums for it", "Keep only the right one.")
        return Checksum(best.pop())


def _common_end(one: tuple[str, ...], other: tuple[str, ...]) -> int:
    pairs = enumerate(zip(reversed(one), reversed(other), strict=False))
    return next((count for count, (a, b) in pairs if a != b), min(len(one), len(other)))
