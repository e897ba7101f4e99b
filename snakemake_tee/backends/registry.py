"""Finds a backend's model by name: a built-in one, or an entry point of another installed package."""

from functools import cache
from importlib.metadata import entry_points
from pkgutil import resolve_name

from snakemake_tee.backends import BUILT_IN
from snakemake_tee.backends.model import Model
from snakemake_tee.core.errors import TeeError

ENTRY_POINTS = "snakemake_tee.backends"


@cache
def _installed() -> dict[str, str]:
    return BUILT_IN | {
        one.name: one.value for one in entry_points(group=ENTRY_POINTS) if one.name not in BUILT_IN
    }


def names() -> list[str]:
    return list(_installed())


@cache
def find(name: str) -> Model:
    if not (place := BUILT_IN.get(name) or _installed().get(name)):
        raise TeeError(f"there is no backend called {name}", f"Choose one of: {', '.join(names())}.")
    model: Model = resolve_name(place)
    return model


def recorded(name: str) -> Model:
    """For a name in a record or a receipt. A backend that is not installed here promises nothing."""
    return find(name) if name in BUILT_IN or name in _installed() else Model(name, launcher="")
