"""Tail probabilities where the normal approximation fails: skewed sums, and the least of dependent p-values."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import special

from ..numerics.arrays import Array

# Tilts, in inverse standard deviations, between which every saddlepoint lies unless the sum is at its largest.
TILTS = (1e-3, 1e4)
# A p-value of 1 would add minus infinity to Cauchy's statistic, and cancel any evidence.
LARGEST_P = 0.99


@dataclass(frozen=True)
class IndependentSum:
    """A sum of independent terms with mean zero, in groups that are alike.

    Attributes:
        counts: The number of terms in each group.
        values, probabilities: The distribution of a group's terms, one row a group.
    """

    counts: Array
    values: Array
    probabilities: Array

    def normal_score(self, observed: float) -> float:
        """The z whose two-sided normal p-value is P(|sum| ≥ |observed|)."""
        spread = math.sqrt(self.counts @ np.vecdot(self.probabilities, self.values**2))
        values, size = self.values * math.copysign(1 / spread, observed), abs(observed) / spread
        log_p = self._log_tail(values, size)
        if self.counts @ -values.min(axis=1) >= size:
            log_p = np.logaddexp(log_p, self._log_tail(-values, size))
        return math.copysign(special.ndtri_exp(min(log_p, 0) - math.log(2)), observed)

    def _log_tail(self, values: Array, size: float) -> float:
        """log P(sum ≥ size) by Barndorff-Nielsen's (1986) saddlepoint formula.

        With K the cumulant generating function, K′(t) = size and r² = 2 (t size − K), the tail is
        Φ(−r − log(t √K″ / r) / r). It never exceeds Chernoff's bound exp(−r² / 2), which is exact at
        the sum's largest value, where the formula breaks down.
        """
        from scipy.optimize import brentq

        tops = values.max(axis=1)
        shortfalls = values - tops[:, None]
        size = min(size - self.counts @ tops, 0)

        def cumulants(tilt: float) -> Array:
            terms = self.probabilities * np.exp(tilt * shortfalls)
            totals = terms.sum(axis=1)
            means = np.vecdot(terms, shortfalls) / totals
            variances = np.vecdot(terms, (shortfalls - means[:, None]) ** 2) / totals
            return np.asarray(np.array([np.log(totals), means, variances]) @ self.counts)

        def gap(log_tilt: float) -> float:
            return float(cumulants(math.exp(log_tilt))[1] - size)

        low, high = map(math.log, TILTS)
        tilt = math.exp(brentq(gap, low, high, xtol=1e-6) if gap(high) > 0 else high)
        level, _, curvature = cumulants(tilt)
        root = math.sqrt(2 * (tilt * size - level))
        with np.errstate(divide="ignore"):
            score = root + np.log(tilt * math.sqrt(curvature) / root) / root
        return min(float(special.log_ndtr(-score)), -(root**2) / 2)


def cauchy_combination(p_values: Array, weights: Array) -> float:
    """One p-value from many, however they depend on each other (Liu and Xie 2020).

    Each becomes a Cauchy variable, and their weighted mean has about a Cauchy tail.
    """
    if len(p_values) == 1:
        return float(p_values[0])
    angles = math.pi * p_values.clip(np.finfo(float).tiny, LARGEST_P)
    return math.atan2(1, weights / weights.sum() @ (1 / np.tan(angles))) / math.pi
