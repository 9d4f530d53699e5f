"""One BLAS thread for the length of a call, but for passes that are wide enough to gain by more.

On small matrices idle threads spin, so two processes that fit at once would slow each other severalfold.
The limit belongs to the whole process, so overlapping calls share it, and the last to end lifts it.
"""

import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

_TURN = threading.Lock()
_OPEN: Counter[bool] = Counter()  # the blocks that are running, by whether they are wide
_LIMITS: list[Any] = []  # the one that is in force, if any


@cache
def _libraries() -> Any:
    import scipy.special  # noqa: F401 (SciPy brings a BLAS of its own, which must be loaded to be found)
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


@contextmanager
def blas_threads(wide: bool = False) -> Iterator[None]:
    """One thread; or, if `wide`, as many as the user has allowed."""
    _count(wide, 1)
    try:
        yield
    finally:
        _count(wide, -1)


def _count(wide: bool, change: int) -> None:
    with _TURN:
        _OPEN[wide] += change
        limited = _OPEN[False] > 0 and _OPEN[True] == 0
        if limited and not _LIMITS:
            _LIMITS.append(_libraries().limit(limits=1))
        elif _LIMITS and not limited:
            _LIMITS.pop().restore_original_limits()
