"""Reads what the dynamic loader would read from an ELF file, without running anything."""

import mmap
import struct
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeVar

MAGIC = b"\x7fELF"

_PT_LOAD, _PT_DYNAMIC, _PT_INTERP = 1, 2, 3
_DT_NEEDED, _DT_STRTAB, _DT_RPATH, _DT_RUNPATH = 1, 5, 15, 29
_DT_VERDEF, _DT_VERNEED = 0x6FFFFFFC, 0x6FFFFFFE
_VER_FLG_WEAK = 2
_DT_SYMTAB, _SYMBOL_SIZE = 6, 24
# The tags for the address and the size of each table of relocations.
_RELOCATIONS = ((7, 8), (23, 2))
_ET_DYN = 3
_Facts = TypeVar("_Facts")


class Elf(NamedTuple):
    """A 64-bit x86 program or library. A static program has no interpreter and needs nothing."""

    interpreter: str | None
    needed: list[str]
    rpath: list[str]
    runpath: list[str]
    #: The GLIBC_* symbol versions that it must find, by library.
    glibc_needed: dict[str, list[str]]
    glibc_defined: list[str]


class Program(NamedTuple):
    """What decides whether a LibOS with one address space can run it."""

    dynamic: bool
    pie: bool
    #: The symbols that the loader looks up for it.
    imports: frozenset[str]


def parse_elf(data: bytes | mmap.mmap) -> Elf | None:
    """None for anything but a well-formed x86-64 ELF file."""
    return _parse(data, _Reader.read)


def parse_program(path: str) -> Program | None:
    with open(path, "rb") as file:
        if file.read(len(MAGIC)) != MAGIC:
            return None
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            return _parse(data, _Reader.program)


def _parse(data: bytes | mmap.mmap, read: Callable[["_Reader"], _Facts]) -> _Facts | None:
    if data[:6] != MAGIC + b"\x02\x01" or data[18:20] != b"\x3e\x00":
        return None
    try:
        return read(_Reader(data))
    except (struct.error, LookupError, OverflowError):
        return None


class _Reader:
    """Uses program headers only, as the loader does, since section headers can be stripped."""

    def __init__(self, data: bytes | mmap.mmap) -> None:
        self.data = data
        start, size, count = struct.unpack_from("<32xQ14xHH", data)
        # Type, file offset, address and size in the file.
        self.segments = [struct.unpack_from("<I4xQQ8xQ", data, start + n * size) for n in range(count)]
        self.tags: dict[int, list[int]] = {}
        for kind, offset, _, length in self.segments:
            if kind == _PT_DYNAMIC:
                for tag, value in struct.iter_unpack("<qQ", data[offset : offset + length]):
                    if tag == 0:
                        break
                    self.tags.setdefault(tag, []).append(value)

    def read(self) -> Elf:
        interpreters = [self.text(offset) for kind, offset, _, _ in self.segments if kind == _PT_INTERP]
        runpath = self.folders(_DT_RUNPATH)
        return Elf(
            interpreter=interpreters[0] if interpreters else None,
            needed=[self.name(value) for value in self.tags.get(_DT_NEEDED, [])],
            rpath=[] if runpath else self.folders(_DT_RPATH),
            runpath=runpath,
            glibc_needed=self.versions_needed(),
            glibc_defined=self.versions_defined(),
        )

    def program(self) -> Program:
        symbols = set()
        for table, size in _RELOCATIONS:
            if table in self.tags:
                entries = self.data[self.offset(table) : self.offset(table) + self.tags[size][0]]
                symbols |= {symbol for (symbol,) in struct.iter_unpack("<12xI8x", entries) if symbol}
        places = (self.offset(_DT_SYMTAB) + symbol * _SYMBOL_SIZE for symbol in symbols)
        return Program(
            dynamic=any(kind == _PT_INTERP for kind, *_ in self.segments),
            pie=self.data[16] == _ET_DYN,
            imports=frozenset(self.name(struct.unpack_from("<I", self.data, at)[0]) for at in places),
        )

    def versions_needed(self) -> dict[str, list[str]]:
        needed: dict[str, list[str]] = {}
        if _DT_VERNEED in self.tags:
            for at, (library, first) in self.chain(self.offset(_DT_VERNEED), "<4xIII"):
                for _, (flags, name) in self.chain(at + first, "<4xH2xII"):
                    if self.name(name).startswith("GLIBC_") and not flags & _VER_FLG_WEAK:
                        needed.setdefault(self.name(library), []).append(self.name(name))
        return needed

    def versions_defined(self) -> list[str]:
        if _DT_VERDEF not in self.tags:
            return []
        records = self.chain(self.offset(_DT_VERDEF), "<12xII")
        names = (self.name(struct.unpack_from("<I", self.data, at + first)[0]) for at, (first,) in records)
        return [name for name in names if name.startswith("GLIBC_")]

    def chain(self, at: int, layout: str) -> Iterator[tuple[int, list[int]]]:
        """Records whose last field is the distance to the next."""
        while True:
            *fields, step = struct.unpack_from(layout, self.data, at)
            yield at, fields
            if step == 0:
                return
            at += step

    def offset(self, tag: int) -> int:
        address = self.tags[tag][0]
        for kind, offset, start, length in self.segments:
            if kind == _PT_LOAD and start <= address < start + length:
                return int(offset + address - start)
        raise LookupError(address)

    def folders(self, tag: int) -> list[str]:
        return [folder for value in self.tags.get(tag, []) for folder in self.name(value).split(":")]

    def name(self, index: int) -> str:
        return self.text(self.offset(_DT_STRTAB) + index)

    def text(self, offset: int) -> str:
        return self.data[offset : self.data.find(b"\0", offset)].decode(errors="surrogateescape")
