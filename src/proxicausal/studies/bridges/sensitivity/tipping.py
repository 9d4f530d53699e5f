"""The main effect as a violation grows, and the sizes at which it is overturned."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from ....data import Rows
from ....numerics.arrays import Array
from ....results import Effect
from ....safeguards.rules import UNFITTABLE
from .violations import ForbiddenEffect

# Each curve runs this far past the violation that cancels the estimate, so that the crossing shows.
CURVE_REACH = 1.25
# ... but no further than this many standard deviations, beyond which no violation is credible.
LARGEST_STANDARD_VIOLATION = 2.0
# Each point is a fit, and the curves are nearly straight.
CURVE_POINTS = 9
# The search starts this many standard deviations out, and ends within this share of the distance to no effect.
FIRST_STEP, TOLERANCE, MOST_STEPS = 0.05, 1e-4, 10


@dataclass(frozen=True)
class Path:
    """The estimate and the ends of its set, on the log scale for a ratio, for each size of one violation.

    Attributes:
        reported: The fit's own main effect. The path starts there, and moves as `refit` does.
    """

    violation: ForbiddenEffect
    refit: Callable[[Rows], Effect]
    reported: Effect
    _seen: dict[float, Array] = field(default_factory=dict)

    def __call__(self, size: float) -> Array:
        with np.errstate(invalid="ignore"):
            gaps = np.nan_to_num(self._numbers(self.reported) - self._fitted(0.0), posinf=np.inf, neginf=-np.inf)
            return np.asarray(self._fitted(size) + gaps)

    def _fitted(self, size: float) -> Array:
        if size not in self._seen:
            try:
                self._seen[size] = self._numbers(self.refit(self.violation.removed(size)))
            except UNFITTABLE:
                self._seen[size] = np.full(3, np.nan)
        return self._seen[size]

    def _numbers(self, effect: Effect) -> Array:
        numbers = np.array(effect.inference.estimate_and_bounds)
        with np.errstate(divide="ignore"):
            return np.log(numbers) if effect.no_effect else numbers

    @cached_property
    def cancelling(self) -> float:
        """The violation at which the estimate is that of no effect; NaN if none was found."""
        return _secant(lambda size: self(size)[0], FIRST_STEP * self.violation.standard)

    @property
    def overturning(self) -> float:
        """The violation, on the way to `cancelling`, at which the set first holds no effect."""
        estimate = self(0.0)[0]
        end = 1 if estimate > 0 else 2
        if not self(0.0)[end] * estimate > 0:
            return 0.0
        search = partial(_secant, lambda size: self(size)[end])
        if not math.isfinite(self.cancelling):
            return search(FIRST_STEP * self.violation.standard)
        size = search(self.cancelling * self(0.0)[end] / estimate)
        # An uneven path can lead the search astray; the set holds no effect at `cancelling`, which brackets it.
        return size if 0 < size / self.cancelling <= 1 else search(self.cancelling)

    def tipping_point(self) -> dict[str, Any]:
        size = self.overturning
        return {
            "violation": self.violation.name,
            "interval_reaches_zero": size,
            "standardised": size / self.violation.standard,
            "estimate_reaches_zero": self.cancelling,
            "observed_association": self.violation.observed,
        }

    def curve(self) -> pd.DataFrame:
        standard = self.violation.standard
        reach = np.fmin(CURVE_REACH * abs(self.cancelling), LARGEST_STANDARD_VIOLATION * standard)
        sizes = np.linspace(-1, 1, CURVE_POINTS) * reach
        numbers = np.array([self(size) for size in sizes.tolist()])
        table = pd.DataFrame(
            np.exp(numbers) if self.reported.no_effect else numbers, columns=["estimate", "conf_low", "conf_high"]
        )
        return pd.DataFrame({"violation": self.violation.name, "size": sizes, "standardised": sizes / standard}).join(
            table
        )


def _secant(function: Callable[[float], float], start: float) -> float:
    """A root of a nearly straight function, from 0 and `start`. Once bracketed, it stays so; NaN if it never is."""
    (near, at_near), (far, at_far) = (0.0, function(0.0)), (start, function(start))
    tolerance = TOLERANCE * abs(at_near)
    for _ in range(MOST_STEPS):
        if abs(at_far) <= tolerance:
            return far
        if at_far == at_near:
            break
        finite = math.isfinite(at_far)
        step = far - at_far * (far - near) / (at_far - at_near) if finite else (near + far) / 2
        at_step = function(step)
        if finite and (at_near * at_far > 0 or at_step * at_far < 0):
            near, at_near = far, at_far
        elif not finite and at_step * at_near > 0:
            near, at_near = step, at_step
            continue
        far, at_far = step, at_step
    return far if at_near * at_far < 0 else math.nan
