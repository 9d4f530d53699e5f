"""One BLAS thread for the length of a call, but for passes that are wide enough to gain by more.

On small matrices idle threads spin, so two processes that fit at once would slow each other severalfold.
Long passes over narrower blocks share the blocks among threads of their own, which wait without spinning.
The limit belongs to the whole process, so overlapping calls share it, and the last to end lifts it.
"""

import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import copy_context
from functools import cache
from typing import Any

# Python runs one thread at a time between NumPy's calls, so more than this would mostly wait.
MOST_THREADS = 4

_TURN = threading.Lock()
_OPEN: Counter[bool] = Counter()  # the blocks that are running, by whether they are wide
_LIMITS: list[Any] = []  # the one that is in force, if any, with the setting that it replaced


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


def allowed_threads() -> int:
    """As many as the user allows BLAS, so that one setting governs both."""
    with _TURN:
        return min(_LIMITS[0][1] if _LIMITS else _blas_setting(), MOST_THREADS)


def _blas_setting() -> int:
    return int(min((each["num_threads"] for each in _libraries().info()), default=1))


def in_threads(function: Callable[[Any], Any], items: Iterable[Any], threads: int) -> Iterator[Any]:
    """`map`, in order, under the caller's settings for floating-point errors."""
    if threads == 1:
        yield from map(function, items)
        return
    context = copy_context()
    with ThreadPoolExecutor(threads) as pool:
        yield from pool.map(lambda item: context.copy().run(function, item), items)


def _count(wide: bool, change: int) -> None:
    with _TURN:
        _OPEN[wide] += change
        limited = _OPEN[False] > 0 and _OPEN[True] == 0
        if limited and not _LIMITS:
            allowed = _blas_setting()
            _LIMITS.append((_libraries().limit(limits=1), allowed))
        elif _LIMITS and not limited:
            _LIMITS.pop()[0].restore_original_limits()
