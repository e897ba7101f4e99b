"""Stands in for one of Snakemake's objects, without changing it."""

from typing import Any


class Overlay:
    """An object with some attributes replaced."""

    def __init__(self, real: Any, **changes: Any) -> None:
        self.__dict__.update(changes, real=real)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.real, name)
