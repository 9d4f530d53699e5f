"""A warning filter for the length of a block, which threads do not leave behind."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

# The process has one list of filters, and pandas and matplotlib swap it too inside these blocks.
_TURN = threading.RLock()


@contextmanager
def filtered(action: Literal["error", "ignore"], message: str) -> Iterator[None]:
    """`catch_warnings` swaps the list, so overlapping threads restore each other's. This edits it in place."""
    with _TURN:
        filters: list[object] = warnings.filters  # type: ignore[assignment]
        before = list(filters)
        warnings.filterwarnings(action, message)
        try:
            yield
        finally:
            filters[:] = before
