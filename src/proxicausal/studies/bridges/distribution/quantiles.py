"""Intervals for quantiles and their differences, read off estimated distribution functions.

A quantile's interval holds the values at which the curve is near enough to its level (Woodruff
1952), so it needs no density and stays valid at ties. Two such intervals make one for the
difference by the method of variance estimates recovery (Zou and Donner 2008).
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ....inference.estimates import Estimates, FirstStage
from ....inference.intervals import ConfidenceSet, Inference, fieller_level, fieller_p_value, fieller_set, t_quantile
from ....numerics.step_functions import StepFunction

# A standard error is the half-width of the ordinary interval of this many, divided by it.
SLOPE_SPAN = 2.0
# The statistic is found by halving the range up to this size, until it is good to 1e-6.
LARGEST_STATISTIC, HALVINGS = 64.0, 26

Bounds = tuple[float, float]


@dataclass(frozen=True)
class Quantile:
    """A curve's quantile at `level`. `heights` are the curve's estimates just below it and at it."""

    curve: StepFunction
    level: float
    heights: Estimates

    @cached_property
    def estimate(self) -> float:
        return float(self.curve.quantile(self.level))

    @cached_property
    def _noise(self) -> tuple[list[float], list[float], float]:
        """Fieller's v, s and u, with the largest variances that any safeguard allows."""
        heights = self.heights
        first_stage = heights.first_stage or FirstStage(0.0, np.zeros(2))
        errors = np.max([each.std_errors for each in (heights, *heights.rivals)], axis=0)
        v, s = errors[self._sides] ** 2 * heights.inflation, first_stage.covariances[self._sides] * heights.inflation
        return v.tolist(), s.tolist(), first_stage.variance * heights.inflation

    @property
    def _sides(self) -> list[int]:
        """Where the curve is 0 or 1 it has no variance, so the other side's is used."""
        return [int(self.estimate == self.curve.values[0]), int(self.estimate < self.curve.values[-1])]

    @property
    def df(self) -> float:
        return min(float(np.max(each.df)) for each in (self.heights, *self.heights.rivals))

    def bounds(self, critical: float) -> Bounds:
        """The interval at a critical value on the scale of t."""
        v, s, u = self._noise
        if critical**2 * u >= 1:
            return -math.inf, math.inf
        # At the true quantile the curve is off its level by its own error, which Fieller's set bounds.
        low = self.level - fieller_set(0.0, v[0], s[0], u, critical**2).high
        high = self.level - fieller_set(0.0, v[1], s[1], u, critical**2).low
        return (
            float(self.curve.quantile(low)) if low > 0 else -math.inf,
            float(self.curve.quantile(high)) if high < 1 else math.inf,
        )

    @cached_property
    def std_error(self) -> float:
        steps = SLOPE_SPAN * self.heights.std_errors[self._sides] * [-1, 1]
        return float(np.diff(self.curve.quantile(self.level + steps))[0]) / (2 * SLOPE_SPAN)

    def infer(self, alpha: float) -> Inference:
        pieces = ConfidenceSet([self.bounds(_Reference.of([self]).critical(alpha))])
        return Inference(self.estimate, self.std_error, confidence_set=pieces)


@dataclass(frozen=True)
class _Reference:
    """The law of the statistic, taken from the weakest of some curves."""

    u: float
    excess: int
    df: float

    @classmethod
    def of(cls, quantiles: Sequence[Quantile]) -> "_Reference":
        heights = [quantile.heights for quantile in quantiles]
        excess = max((each.first_stage.excess for each in heights if each.first_stage), default=0)
        return cls(max(1 / each.strength for each in heights), excess, min(quantile.df for quantile in quantiles))

    def critical(self, alpha: float) -> float:
        return float(t_quantile(fieller_level(alpha, self.u, self.excess), self.df))

    def p_value(self, statistic: float) -> float:
        return fieller_p_value(statistic, self.u, self.excess, self.df)


def compare_quantiles(
    reference: Quantile, compared: Quantile, correlation: float, alpha: float, ratio: bool
) -> Inference:
    """The difference or the ratio of two quantiles; NaN for a ratio with a quantile that is not positive.

    `correlation` is that of the two curves' estimates there. Ratios are formed on the log scale.
    """
    if ratio and min(reference.estimate, compared.estimate) <= 0:
        return Inference()
    link: Callable[[float], float] = (lambda y: math.log(y) if y > 0 else -math.inf) if ratio else float
    first, second = link(reference.estimate), link(compared.estimate)

    def spread(one: float, other: float) -> float:
        return (
            math.sqrt(max(one**2 + other**2 - 2 * correlation * one * other, 0)) if one + other < math.inf else math.inf
        )

    def bounds(critical: float) -> Bounds:
        (low_0, high_0), (low_1, high_1) = (map(link, each.bounds(critical)) for each in (reference, compared))
        return second - first - spread(second - low_1, high_0 - first), second - first + spread(
            high_1 - second, first - low_0
        )

    law = _Reference.of([reference, compared])
    statistic = math.copysign(_reach_of_zero(bounds), second - first) if second != first else 0.0
    std_error = spread(*(each.std_error / (each.estimate if ratio else 1) for each in (reference, compared)))
    found = Inference(
        second - first, std_error, statistic, law.p_value(statistic), ConfidenceSet([bounds(law.critical(alpha))])
    )
    return found.transformed(np.exp, math.exp(found.estimate)) if ratio else found


def _reach_of_zero(bounds: Callable[[float], Bounds]) -> float:
    """The least critical value at which the interval holds 0."""
    below, above = 0.0, LARGEST_STATISTIC
    for _ in range(HALVINGS):
        middle = (below + above) / 2
        low, high = bounds(middle)
        below, above = (below, middle) if low <= 0 <= high else (middle, above)
    return above
