"""Rising maps that make skewed columns fit for a kernel with one length scale."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import special

from ..numerics.arrays import Array
from ..numerics.order_statistics import weighted_quantiles

TAIL_LEVELS = np.array([0.05, 0.5, 0.95])
# A column is left alone until one tail is this many times as long as the other, and is made
# fully symmetric from the square of that ratio.
TOLERATED_RATIO = 2.5
# A longer tail than this comes from a heap at one end, which no rising map can spread.
LARGEST_RATIO = 20.0
# The 5% and 95% points are 3.3 standard deviations apart in a normal column. Where they are
# closer than this, a few far values have inflated the standard deviation, and it is not used.
FEWEST_DEVIATIONS = 2.5
# Normal scores are exact at these points and linear between them. Beyond three standard
# deviations they are flat, so that no row can dominate a polynomial in them.
SCORE_KNOTS = np.linspace(-3, 3, 13)
# Values of about unit size that agree to this many decimals are one value, but for rounding.
TIE_DECIMALS = 9


def tail_imbalance(values: Array, weight: Array) -> float:
    """log((q₉₅ − q₅₀) / (q₅₀ − q₀₅)); zero where the median is tied with either."""
    low, middle, high = weighted_quantiles(values, weight, TAIL_LEVELS)
    return math.log((high - middle) / (middle - low)) if low < middle < high else 0.0


@dataclass(frozen=True)
class Warp:
    """x ↦ log(1 + bend · (x − median)) / (bend · scale); linear without a bend.

    Past `edge`, which is on the side of the short tail, the logarithm continues as its tangent.
    """

    median: float = 0.0
    bend: float = 0.0
    edge: float = 0.0
    scale: float = 1.0

    @classmethod
    def fit(cls, values: Array, weight: Array, imbalance: float | None = None) -> "Warp":
        """Undo the column's `tail_imbalance`, or as much as is given, and then scale it."""
        low, median, high = weighted_quantiles(values, weight, TAIL_LEVELS).tolist()
        imbalance = tail_imbalance(values, weight) if imbalance is None else imbalance
        size = min(2 * (abs(imbalance) - math.log(TOLERATED_RATIO)), abs(imbalance), math.log(LARGEST_RATIO))
        warp = cls(median)
        if size > 0:
            edge = (low if imbalance > 0 else high) - median
            warp = cls(median, math.expm1(-size) / edge, edge)
        warped = warp(values)
        spread = math.sqrt(np.average((warped - np.average(warped, weights=weight)) ** 2, weights=weight))
        if low < median < high:
            spread = min(spread, float(np.ptp(warp(np.array([low, high])))) / FEWEST_DEVIATIONS)
        return replace(warp, scale=spread or 1.0)

    def __call__(self, values: Array) -> Array:
        moved = values - self.median
        if self.bend:
            inside = np.maximum(moved, self.edge) if self.bend > 0 else np.minimum(moved, self.edge)
            moved = np.log1p(self.bend * inside) / self.bend + (moved - inside) / (1 + self.bend * self.edge)
        return moved / self.scale

    def inverse(self, warped: Array) -> Array:
        moved = warped * self.scale
        if self.bend:
            edge = math.log1p(self.bend * self.edge) / self.bend
            inside = np.maximum(moved, edge) if self.bend > 0 else np.minimum(moved, edge)
            moved = np.expm1(self.bend * inside) / self.bend + (moved - inside) * (1 + self.bend * self.edge)
        return moved + self.median


def normal_scores(values: Array, weight: Array) -> Callable[[Array], Array]:
    """A rising piecewise linear map from a variable of about unit size to a standard normal."""
    quantiles = weighted_quantiles(values, weight, special.ndtr(SCORE_KNOTS))
    _, first, tie = np.unique(quantiles.round(TIE_DECIMALS), return_index=True, return_inverse=True)
    knots = quantiles[first]
    if len(knots) == 1:  # nearly every row has one value, and the rest must not be lost
        return partial(_interpolated, np.array([values.min(), values.max() + 1]), SCORE_KNOTS[[0, -1]])
    density = np.exp(-(SCORE_KNOTS**2) / 2)
    return partial(_interpolated, knots, np.bincount(tie, density * SCORE_KNOTS) / np.bincount(tie, density))


def _interpolated(knots: Array, scores: Array, values: Array) -> Array:
    return np.asarray(np.interp(values, knots, scores))
