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
from ....inference.intervals import ConfidenceSet, Inference, fieller_level, fieller_p_value, t_quantile
from ....numerics.arrays import Array
from ....numerics.step_functions import StepFunction

# A standard error is the half-width of the ordinary interval of this many, divided by it.
SLOPE_SPAN = 2.0
# The statistic is found by cutting the range up to this size into parts, until it is good to 1e-6.
LARGEST_STATISTIC, PARTS, ROUNDS = 64.0, 400, 3

# The two ends of an interval, at each of some critical values.
Bounds = tuple[Array, Array]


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
    def _noise(self) -> tuple[Array, Array, float]:
        """Fieller's v, s and u, with the largest variances that any safeguard allows."""
        heights = self.heights
        first_stage = heights.first_stage or FirstStage(0.0, np.zeros(2))
        errors = np.max([each.std_errors for each in (heights, *heights.rivals)], axis=0)
        v, s = errors[self._sides] ** 2 * heights.inflation, first_stage.covariances[self._sides] * heights.inflation
        return v[:, None], s[:, None], first_stage.variance * heights.inflation

    @property
    def _sides(self) -> list[int]:
        """Where the curve is 0 or 1 it has no variance, so the other side's is used."""
        return [int(self.estimate == self.curve.values[0]), int(self.estimate < self.curve.values[-1])]

    @property
    def df(self) -> float:
        return min(float(np.max(each.df)) for each in (self.heights, *self.heights.rivals))

    def bounds(self, critical: Array) -> Bounds:
        """The intervals at some critical values on the scale of t.

        At the true quantile the curve is off its level by its own error t, and t² ≤ c² (v + 2 s t + u t²).
        """
        (v, s, u), c = self._noise, critical**2
        curvature = np.where(c * u < 1, 1 - c * u, np.nan)
        reach = np.sqrt((c * s) ** 2 + curvature * c * v) * [[-1], [1]]
        low, high = self.level + (c * s + reach) / curvature
        return np.where(low > 0, self.curve.quantile(low), -np.inf), np.where(
            high < 1, self.curve.quantile(high), np.inf
        )

    @cached_property
    def std_error(self) -> float:
        steps = SLOPE_SPAN * self.heights.std_errors[self._sides] * [-1, 1]
        return float(np.diff(self.curve.quantile(self.level + steps))[0]) / (2 * SLOPE_SPAN)

    def infer(self, alpha: float) -> Inference:
        return Inference(
            self.estimate, self.std_error, confidence_set=_Reference.of([self]).interval(self.bounds, alpha)
        )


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

    def interval(self, bounds: Callable[[Array], Bounds], alpha: float) -> ConfidenceSet:
        low, high = bounds(np.atleast_1d(t_quantile(fieller_level(alpha, self.u, self.excess), self.df)))
        return ConfidenceSet([(low.item(), high.item())])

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

    def link(values: Array | float) -> Array:
        with np.errstate(divide="ignore"):
            return np.log(np.maximum(values, 0)) if ratio else np.asarray(values)

    def spread(one: Array, other: Array) -> Array:
        with np.errstate(invalid="ignore"):
            joined = np.sqrt(np.maximum(one**2 + other**2 - 2 * correlation * one * other, 0))
        return np.where(one + other < np.inf, joined, np.inf)

    def bounds(critical: Array) -> Bounds:
        (low_0, high_0), (low_1, high_1) = (map(link, each.bounds(critical)) for each in (reference, compared))
        return estimate - spread(second - low_1, high_0 - first), estimate + spread(high_1 - second, first - low_0)

    first, second = link(reference.estimate), link(compared.estimate)
    estimate, law = float(second - first), _Reference.of([reference, compared])
    statistic = math.copysign(_reach_of_zero(bounds), estimate) if estimate else 0.0
    errors = np.array([each.std_error / (each.estimate if ratio else 1) for each in (reference, compared)])
    found = Inference(estimate, float(spread(*errors)), statistic, law.p_value(statistic), law.interval(bounds, alpha))
    return found.transformed(np.exp, math.exp(found.estimate)) if ratio else found


def _reach_of_zero(bounds: Callable[[Array], Bounds]) -> float:
    """The least critical value at which the interval holds 0."""
    below, step = 0.0, LARGEST_STATISTIC
    for _ in range(ROUNDS):
        step /= PARTS
        low, high = bounds(below + step * np.arange(1, PARTS))
        below += step * np.count_nonzero((low > 0) | (high < 0))
    return below + step
