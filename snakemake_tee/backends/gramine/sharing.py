"""Stores once what the indexes of a unit would repeat. `runner/gramine/src/measured.rs` undoes it."""

import json
from collections import defaultdict
from collections.abc import Iterable
from typing import Any


def pooled(indexes: Iterable[dict[str, Any]]) -> dict[str, Any]:
    """The description's `indexes`, without their withheld names and files, and `shared`, which has those."""
    rests: list[dict[str, Any]] = []
    seers = defaultdict[tuple[str, int | None], int](int)
    files: dict[str, int] = {}
    file_lists = []
    for job, index in enumerate(indexes):
        for entry in index["withheld"].items():
            seers[entry] |= 1 << job
        file_lists.append([files.setdefault(json.dumps(file), len(files)) for file in index["files"]])
        rests.append(index | {"withheld": {}, "files": []})

    names_by_seers = defaultdict[int, dict[str, int | None]](dict)
    for (name, size), jobs in seers.items():
        names_by_seers[jobs][name] = size
    withheld = [
        {"jobs": [job for job in range(len(rests)) if jobs >> job & 1], "names": names}
        for jobs, names in names_by_seers.items()
    ]
    shared = {"withheld": withheld, "files": list(map(json.loads, files)), "file_lists": file_lists}
    return {"indexes": rests, "shared": shared}


def withheld_names(description: dict[str, Any]) -> set[str]:
    """Those that any job of a unit sees. A job on its own shares none."""
    return {name for group in description.get("shared", {}).get("withheld", ()) for name in group["names"]}


def indexes_with_files(description: dict[str, Any]) -> list[dict[str, Any]]:
    if not (shared := description.get("shared")):
        return list(description["indexes"])
    lists = ([shared["files"][place] for place in places] for places in shared["file_lists"])
    return [index | {"files": files} for index, files in zip(description["indexes"], lists, strict=True)]
