"""A method, the data it is timed on, and the peer that it is timed beside."""

import math
import sys
import time
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache, lru_cache, partial

import proxicausal as pc
from validation.pages import Figure

# A call is repeated until this much time has gone, and its best time is kept.
TIMING_SECONDS = 0.25
MOST_REPEATS = 30
# A call that takes longer than this is made only once.
SLOW_SECONDS = 2


@dataclass(frozen=True, eq=False)
class Case:
    """One method. The contract tests run on every case too, at 2,000 rows.

    Attributes:
        simulate: From a number of rows and a factor on the usual number of columns (1 or 10),
            a `pc.datasets.Simulation` on which the method answers.
        function, keywords: The call: `pc.<function>(data, **roles, **keywords)`.
        peer: Does the same job on a `Simulation`. It imports its library itself.
        peer_rows: The most rows on which the peer ends within seconds. A wide table's count ten times.
        narrow_peer_rows: A lower limit for the usual columns, where more of them make the peer no slower.
    """

    name: str
    simulate: Callable
    function: str = "proximal"
    keywords: Mapping = field(default_factory=dict)
    peer_name: str = ""
    peer: Callable | None = None
    peer_rows: float = math.inf
    narrow_peer_rows: float = math.inf

    def arguments(self, simulation):
        return {**simulation.roles, **self.keywords}

    def fit(self, simulation):
        return getattr(pc, self.function)(simulation.data, **self.arguments(simulation))


@cache
def simulated_time(case, rows, widen, peer):
    """The seconds of the case or, given one, of a `peer`. Each is measured once, for the table and the figures."""
    with warnings.catch_warnings(action="ignore"):
        return best_time(partial(peer or case.fit, simulated(case, rows, widen)))


@lru_cache(maxsize=1)
def simulated(case, rows, widen):
    return case.simulate(rows, widen)


def race(case, rows, what, target, peer=None):
    """The figure of a case's speed-up over its own peer, or over another."""
    ours, theirs = (simulated_time(case, rows, 1, each) for each in (None, peer or case.peer))
    measured = f"{theirs / ours:.1f}× ({seconds(ours)} against {seconds(theirs)})"
    return Figure(f"`{case.name}` beside {what}, {rows:,} rows", measured, f"{target}×", theirs >= target * ours)


def best_time(call):
    """The best of several timings, in seconds. A slow call is made only once, unless it had to import something."""
    times, modules = [], len(sys.modules)
    while len(times) < 2 or (sum(times[1:]) < TIMING_SECONDS and len(times) < MOST_REPEATS):
        started = time.perf_counter()
        call()
        times.append(time.perf_counter() - started)
        if times[-1] > SLOW_SECONDS and len(sys.modules) == modules:
            break
    return min(times)


def seconds(value):
    return f"{value * 1000:.3g} ms" if value < 0.9995 else f"{value:.3g} s"
