"""One arm's follow-up to a horizon, in steps of time."""

from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np

from ....numerics.arrays import Array
from ....numerics.tables import reciprocal

# An arm with more distinct times has neighbours tied, which moves a risk by about 1e-5.
MOST_STEPS = 8192

# Some of the rows.
Some: TypeAlias = slice | Array


@dataclass(frozen=True, eq=False)
class Spells:
    """Rows in the order of their times. Step 0 is the start, and the last step is the horizon.

    Attributes:
        times: The time of each step.
        entered, last: A row is at risk after the first of these steps, and through the second.
        known: Whether its outcome is known: it had an event, or was followed to the horizon.
        observed: Whether it was ever at risk. If not, it has no weight.
    """

    times: Array
    entered: Array
    last: Array
    known: Array
    observed: Array
    weight: Array
    count: Array

    @classmethod
    def of(cls, horizon: float, entry: Array, time: Array, known: Array, weight: Array, count: Array) -> "Spells":
        """`time` rises, and is cut at the horizon."""
        distinct = time[np.append(time[1:] > time[:-1], True)]
        times = np.union1d(distinct[:: -(-len(distinct) // MOST_STEPS)], horizon)
        observed, last = (entry < time) | (entry == 0), np.searchsorted(times, time, "right")
        entered, late = np.zeros_like(last), np.flatnonzero(entry)
        # Where times are tied to a step before them, so are the entries that they would pass.
        entered[late] = np.minimum(np.searchsorted(times, entry[late], "right"), last[late] - observed[late])
        return cls(
            np.append(0.0, times), entered, last, known & observed, observed, weight * observed, count * observed
        )

    @cached_property
    def delayed(self) -> bool:
        return bool(self.entered.any())

    @property
    def censored(self) -> Array:
        return self.observed & ~self.known

    def from_each_step(self, steps: Array, values: Array) -> Array:
        """For each step, the sum of the values whose own step is that or later."""
        return np.cumsum(np.bincount(steps, values, len(self.times))[::-1])[::-1]

    def at_risk(self, weight: Array) -> Array:
        return self.from_each_step(self.last, weight) - self.from_each_step(self.entered, weight)

    @cached_property
    def censoring_hazard(self) -> Array:
        """At each step. Events leave the risk set before the rows that are censored at the same time."""
        known, censored = (
            np.bincount(self.last, self.weight * each, len(self.times)) for each in (self.known, self.censored)
        )
        return np.clip(censored * reciprocal(np.maximum(self.at_risk(self.weight) - known, censored)), 0, 1)

    @property
    def uncensored(self) -> Array:
        """The Kaplan–Meier chance of not being censored before each step."""
        return np.append(1, np.cumprod(1 - self.censoring_hazard)[:-1])
