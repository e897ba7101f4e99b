"""The files that conda installed together with a program."""

import glob
import json
import os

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
