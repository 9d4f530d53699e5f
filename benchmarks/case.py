"""A method, the data it is timed on, and the peer that it is timed beside."""

import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import proxicausal as pc

# A call is repeated until this much time has gone, and its best time is kept.
TIMING_SECONDS = 0.5
MOST_REPEATS = 30


@dataclass(frozen=True)
class Case:
    """One method. The contract tests run on every case too, at 2,000 rows.

    Attributes:
        simulate: From a number of rows and a factor on the usual number of columns (1 or 10),
            a `pc.datasets.Simulation` on which the method answers.
        function, keywords: The call: `pc.<function>(data, **roles, **keywords)`.
        peer: Does the same job on a `Simulation`. It imports its library itself.
        peer_rows: The most rows on which the peer ends within seconds.
        slow_part: Where a profile shows the time to go, for a method that loses to its peer.
    """

    name: str
    simulate: Callable
    function: str = "proximal"
    keywords: Mapping = field(default_factory=dict)
    peer_name: str = ""
    peer: Callable | None = None
    peer_rows: float = math.inf
    slow_part: str = ""

    def arguments(self, simulation):
        return {**simulation.roles, **self.keywords}

    def fit(self, simulation):
        return getattr(pc, self.function)(simulation.data, **self.arguments(simulation))


def best_time(call):
    """The best of several timings, in seconds. A call that is slow is made only twice."""
    times = []
    while len(times) < 2 or (sum(times[1:]) < TIMING_SECONDS and len(times) < MOST_REPEATS):
        started = time.perf_counter()
        call()
        times.append(time.perf_counter() - started)
    return min(times)


def seconds(value):
    return f"{value * 1000:.3g} ms" if value < 0.9995 else f"{value:.3g} s"
