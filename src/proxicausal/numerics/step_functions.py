"""Distribution functions of values whose weights may be negative."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .arrays import Array
from .order_statistics import STEP_TOLERANCE


@dataclass(frozen=True)
class StepFunction:
    """F(y) = Σ wᵢ 1{yᵢ ≤ y} / Σ wᵢ, at each distinct value.

    Negative weights can make F fall or leave [0, 1]. Its rearrangement sorts the heights, which
    never moves it further from any true distribution function (Chernozhukov, Fernández-Val and
    Galichon 2009). Quantiles are those of the rearrangement, and are always among the values.
    """

    values: Array
    heights: Array

    @classmethod
    def several(cls, values: Array, *weights: Array) -> list["StepFunction"]:
        """One function for each set of weights, from one sort."""
        order = np.argsort(values)
        ordered = values[order]
        last = np.flatnonzero(np.append(ordered[1:] != ordered[:-1], True))
        sums = [np.cumsum(weight[order])[last] for weight in weights]
        return [cls(ordered[last], own / own[-1]) for own in sums]

    @cached_property
    def _rearranged(self) -> Array:
        return np.clip(np.sort(self.heights), 0, 1)

    def raw(self, points: Array) -> Array:
        return self._read(self.heights, self.values.searchsorted(points, "right"))

    def __call__(self, points: Array) -> Array:
        """The rearranged function."""
        return self._read(self._rearranged, self.values.searchsorted(points, "right"))

    def quantile(self, levels: Array | float) -> Array:
        """The least value at which the rearranged function reaches each level."""
        return self.values.take(self._rearranged.searchsorted(levels - STEP_TOLERANCE), mode="clip")

    def before(self, points: Array) -> Array:
        """The largest value below each point, or −∞."""
        return self._read(self.values, self.values.searchsorted(points), -np.inf)

    @staticmethod
    def _read(table: Array, passed: Array, first: float = 0.0) -> Array:
        return np.where(passed > 0, table[passed - 1], first)
