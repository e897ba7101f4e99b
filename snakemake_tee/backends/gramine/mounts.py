"""Turns a tool set into few mounts.

A trusted file with a mount of its own is hashed at start, whether or not it is used. Under a folder's mount
it is hashed when it is first looked up, and its unlisted neighbours can be seen but not opened.
"""

import os
from collections.abc import Iterable

from snakemake_tee.core.names import shown_at, within
from snakemake_tee.core.tools import ToolFile, ToolSet

# Showing these whole would make programs try, and fail, to read the host's settings.
_NEVER_WHOLE = ("/", "/etc", "/usr/local/etc")


def plan_mounts(tools: ToolSet, reserved: Iterable[str] = ()) -> dict[str, str]:
    """The host's folders that hold the tools, or single files where those would get in the way.

    `reserved` are the folders that the caller mounts for the job to write to. No mount covers one, and
    within one only the tool set's trees are mounted whole.
    """
    reserved = tuple(reserved)
    by_folder: dict[tuple[str, str], list[ToolFile]] = {}
    single: list[ToolFile] = []
    for file in tools.files:
        (inside, name), (host, host_name) = os.path.split(file.path), os.path.split(file.source)
        if file.pinned or name != host_name:
            single.append(file)
        else:
            by_folder.setdefault((inside, host), []).append(file)

    mounts: dict[str, str] = {}
    # Where two host folders meet inside, the one with more files is mounted.
    for (inside, host), files in sorted(by_folder.items(), key=lambda item: (item[0][0], -len(item[1]))):
        if shown_at(inside, mounts) == host:
            continue
        if inside in mounts or not _may_mount(inside, reserved, tools.trees):
            single += files
        else:
            mounts[inside] = host
    mounts.update((file.path, file.source) for file in single)
    return dict(sorted(mounts.items()))


def _may_mount(folder: str, reserved: tuple[str, ...], trees: tuple[str, ...]) -> bool:
    if folder in _NEVER_WHOLE or any(within(other, [folder]) for other in reserved):
        return False
    around = [other for other in reserved if within(folder, [other])]
    return all(
        any(within(folder, [tree]) and not within(other, [tree]) for tree in trees) for other in around
    )
