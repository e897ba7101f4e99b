"""Project names: normalised paths, relative to the project or absolute, compared as text."""

from collections.abc import Container, Iterator


def folders_above(name: str) -> Iterator[str]:
    """Nearest first, without the project's own folder or `/`."""
    while name := name.rpartition("/")[0]:
        yield name


def lies_in(name: str, places: Container[str]) -> bool:
    """Whether the name is one of `places`, or lies below one."""
    return name in places or any(folder in places for folder in folders_above(name))
