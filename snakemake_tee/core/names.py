"""Project names: normalised paths, relative to the project or absolute, compared as text."""

from collections.abc import Container, Iterable, Iterator


def folders_above(name: str) -> Iterator[str]:
    """Nearest first, without the project's own folder or `/`."""
    while name := name.rpartition("/")[0]:
        yield name


def lies_in(name: str, places: Container[str]) -> bool:
    """Whether the name is one of `places`, or lies below one."""
    return name in places or any(folder in places for folder in folders_above(name))


def within(path: str, folders: Iterable[str]) -> bool:
    """As `lies_in`, for absolute paths, among which `/` may be."""
    return any(f"{path}/".startswith(f"{folder.rstrip('/')}/") for folder in folders)


def is_regular(path: str) -> bool:
    """Absolute, and with nothing that could lead out of a folder that it is placed in."""
    return path.startswith("/") and not {"", ".", ".."}.intersection(path[1:].split("/"))
