"""What belongs to an installed package: a conda program's files, and the Python that a script can reach."""

import glob
import json
import os
import re
from collections.abc import Sequence
from functools import partial
from importlib.metadata import distributions
from typing import NamedTuple

from snakemake_tee.toolset.surveys import remembered

# Smaller packages always come along, since others often try to import them without saying so.
_LARGE_FILES = 100
_METADATA = ("RECORD", "METADATA", "PKG-INFO", "entry_points.txt", "requires.txt")
_FOR_DEVELOPERS = re.compile(r"""extra\s*==\s*["'](?:dev|doc|test|lint|typ|check|build|bench)""")


class _Package(NamedTuple):
    name: str
    folders: list[str]
    commands: list[str]
    requires: list[str]
    is_large: bool


def unreachable(search_path: Sequence[str], text: str) -> set[str]:
    """Folders of packages that `text` does not mention, and no mentioned one asks for, even as an extra.

    Each file takes time to find and to list, in every job.
    """
    packages = [
        _Package(*package)
        for entry in search_path
        for package in remembered(["packages", entry], partial(_installed, entry))
    ]
    reached = [
        package
        for package in packages
        if any(name in text for name in (*map(os.path.basename, package.folders), *package.commands))
    ]
    for package in reached:
        reached += [other for other in packages if other.name in package.requires and other not in reached]
    kept = {folder for one in packages if one in reached or not one.is_large for folder in one.folders}
    return {folder for package in packages for folder in package.folders} - kept


def _installed(folder: str, grounds: list[str]) -> list[_Package]:
    records = glob.glob(os.path.join(glob.escape(folder), "*[.-][Ii][Nn][Ff][Oo]"))
    grounds += (folder, *records, *(os.path.join(record, name) for record in records for name in _METADATA))
    packages = []
    for found in distributions(path=[folder]):
        files = [line for line in (found.read_text("RECORD") or "").splitlines() if ".pyc," not in line]
        tops = {line.partition("/")[0] for line in files}
        asked = (line for line in found.requires or () if not _FOR_DEVELOPERS.search(line))
        packages.append(
            _Package(
                name=_canonical(found.name or ""),
                folders=[os.path.join(folder, top) for top in tops if top.isidentifier()],
                commands=list(found.entry_points.select(group="console_scripts").names),
                requires=list(set(map(_canonical, asked))),
                is_large=len(files) >= _LARGE_FILES,
            )
        )
    return packages


def _canonical(requirement: str) -> str:
    return re.sub(r"[-_.]+", "-", re.split(r"[^\w.-]", requirement)[0]).lower()


_UNUSED = ("include/", "man/", "share/man/", "share/doc/", "share/info/", "lib/pkgconfig/", "lib/cmake/")


def package_files(program: str) -> list[str]:
    """The data, helpers and libraries of the package that owns `program`; nothing outside conda."""
    prefix = os.path.dirname(os.path.dirname(program))
    name = os.path.relpath(program, prefix)
    quoted = json.dumps(name).encode()
    for record in sorted(glob.glob(os.path.join(glob.escape(prefix), "conda-meta", "*.json"))):
        with open(record, "rb") as file:
            data = file.read()
        # Records are large, and most can be ruled out without parsing.
        if quoted in data and name in (files := json.loads(data).get("files", [])):
            wanted = (file for file in files if not file.startswith(_UNUSED))
            paths = (os.path.join(prefix, file) for file in wanted if not file.endswith((".a", ".pyc")))
            return [path for path in paths if os.path.isfile(path)]
    return []
