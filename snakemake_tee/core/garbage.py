"""Spares Python's search for cycles among objects that live until the end, such as modules."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def without_garbage_collection() -> Iterator[None]:
    """All that exists when the block ends is also left out of later searches, and of the one at exit."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
