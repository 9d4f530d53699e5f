"""Tests and confidence sets, for ordinary estimates and for ratios with a weak denominator."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy import special

from ..numerics.arrays import Array

# The Monte Carlo error of a 95% critical value is then about 0.01.
BAND_DRAWS = 20_000
# Enough to resolve the edge of the integrand in `_excess_tail` at any strength met in practice.
QUADRATURE_NODES = 64


class ConfidenceSet(tuple[tuple[float, float], ...]):
    """Disjoint (low, high) pieces in rising order: an interval, two rays, the line or nothing."""

    __slots__ = ()

    @classmethod
    def union(cls, pieces: Iterable[tuple[float, float]]) -> "ConfidenceSet":
        joined: list[tuple[float, float]] = []
        for low, high in sorted(pieces):
            if joined and low <= joined[-1][1]:
                joined[-1] = (joined[-1][0], max(high, joined[-1][1]))
            else:
                joined.append((low, high))
        return cls(joined)

    @property
    def low(self) -> float:
        return self[0][0] if self else math.nan

    @property
    def high(self) -> float:
        return self[-1][1] if self else math.nan

    @property
    def bounded(self) -> bool:
        return math.isfinite(self.low) and math.isfinite(self.high)

    def __contains__(self, value: object) -> bool:
        return any(low <= value <= high for low, high in self)  # type: ignore[operator]


WHOLE_LINE = ConfidenceSet([(-math.inf, math.inf)])


@dataclass(frozen=True, slots=True)
class Inference:
    """An estimate, with the test of no effect that its confidence set inverts. NaN where unknown."""

    estimate: float = math.nan
    std_error: float = math.nan
    statistic: float = math.nan
    p_value: float = math.nan
    confidence_set: ConfidenceSet = ConfidenceSet()  # noqa: RUF009 (a tuple)

    @property
    def estimate_and_bounds(self) -> tuple[float, float, float]:
        return self.estimate, self.confidence_set.low, self.confidence_set.high

    def transformed(self, rising: Callable[[float], float], slope: float) -> "Inference":
        """The same inference through a rising function whose derivative at the estimate is `slope`."""
        with np.errstate(over="ignore"):
            pieces = ConfidenceSet((float(rising(low)), float(rising(high))) for low, high in self.confidence_set)
            estimate = float(rising(self.estimate))
        return Inference(estimate, self.std_error * slope, self.statistic, self.p_value, pieces)

    def widened(self, *others: "Inference") -> "Inference":
        """Keep the estimate, and hold the others' sets and whatever lies between the estimates."""
        every = (self, *others)
        weakest = max(every, key=lambda inference: inference.p_value)
        if min(each.statistic for each in every) < 0 < max(each.statistic for each in every):
            weakest = UNINFORMATIVE
        held = [each.estimate for each in every if each.estimate in each.confidence_set]
        between = [(min(held), max(held))] if held else []
        pieces = ConfidenceSet.union([*between, *(piece for each in every for piece in each.confidence_set)])
        return Inference(self.estimate, self.std_error, weakest.statistic, weakest.p_value, pieces)


UNINFORMATIVE = Inference(statistic=0.0, p_value=1.0, confidence_set=WHOLE_LINE)


def t_quantile(alpha: float, df: Array | float) -> Array:
    """The two-sided critical value of Student's t; `df` may be infinite."""
    return -special.stdtrit(df, alpha / 2)


def chi2_tail(statistic: float, df: float) -> float:
    return float(special.chdtrc(df, max(statistic, 0.0)))


def wald_test(values: Array, covariance: Array) -> tuple[float, float]:
    """v' Σ⁺ v and its χ² p-value, on as many degrees of freedom as Σ has rank."""
    eigenvalues, vectors = np.linalg.eigh(covariance)
    kept = eigenvalues > eigenvalues[-1] * len(values) * 1e-13  # smaller ones are rounding error
    if not kept.any():
        return 0.0, 1.0
    statistic = float(np.sum((vectors[:, kept].T @ values) ** 2 / eigenvalues[kept]))
    return statistic, chi2_tail(statistic, int(kept.sum()))


def wald(estimates: Array, std_errors: Array, alpha: float, df: Array | float = math.inf) -> list[Inference]:
    """estimate ± t · standard error, for each estimate."""
    with np.errstate(divide="ignore", invalid="ignore"):
        statistics = estimates / std_errors
    p_values = 2 * special.stdtr(df, -np.abs(statistics))
    margins = t_quantile(alpha, df) * std_errors
    table = np.column_stack([estimates, std_errors, statistics, p_values, estimates - margins, estimates + margins])
    return [Inference(b, se, t, p, ConfidenceSet([(low, high)])) for b, se, t, p, low, high in table.tolist()]


def fieller_set(estimate: float, v: float, s: float, u: float, critical: float) -> ConfidenceSet:
    """{estimate − t : t² ≤ c (v + 2 s t + u t²)}.

    v is the variance of a ratio, u that of the log of its denominator, and s their covariance.
    The set is bounded exactly when 1/u exceeds the critical value c, and is never empty.
    """
    if critical == math.inf:
        return WHOLE_LINE
    curvature = 1 - critical * u
    discriminant = (critical * s) ** 2 + curvature * critical * v
    if curvature == 0 or (curvature < 0 and discriminant <= 0):
        return WHOLE_LINE
    root = math.sqrt(discriminant)
    low, high = sorted(estimate - (critical * s + side) / curvature for side in (root, -root))
    return ConfidenceSet([(low, high)] if curvature > 0 else [(-math.inf, low), (high, math.inf)])


def fieller_p_value(statistic: float, u: float, excess: int, df: float) -> float:
    """The two-sided p-value of Fieller's statistic, with `excess` instruments more than needed."""
    tail = float(special.stdtr(df, -abs(statistic)))
    if excess == 0 or tail == 0 or math.isnan(tail):
        return 2 * tail
    return _excess_tail(float(special.ndtri(tail)) ** 2, u, excess)


def fieller_level(alpha: float, u: float, excess: int) -> float:
    """The level at which a t test has size `alpha` despite `excess` surplus instruments.

    Its χ² critical value c solves P(χ²₁ + min(1, c u) χ²_excess > c) = α: surplus instruments
    are harmless when strong (u → 0), and each adds a degree of freedom when irrelevant.
    """
    if excess == 0:
        return alpha
    low, high = (math.log(special.chdtri(df, alpha)) for df in (1, 1 + excess))

    def gap(log_critical: float) -> float:
        return math.log(max(_excess_tail(math.exp(log_critical), u, excess), np.finfo(float).tiny) / alpha)

    if gap(low) <= 0 or gap(high) >= 0:
        return chi2_tail(math.exp(low if gap(low) <= 0 else high), 1)
    from scipy.optimize import brentq

    return chi2_tail(math.exp(brentq(gap, low, high, xtol=1e-10)), 1)


def _excess_tail(critical: float, u: float, excess: int) -> float:
    """P(χ²₁ + min(1, c u) χ²_excess > c), integrating over the normal variate √c sin θ."""
    if critical * u >= 1:
        return chi2_tail(critical, 1 + excess)
    if u <= 0:
        return chi2_tail(critical, 1)
    sines, cosines, weights = _quarter_circle()
    density = np.exp(-critical * sines**2 / 2) * math.sqrt(2 * critical / math.pi) * cosines
    return chi2_tail(critical, 1) + float(weights @ (density * special.chdtrc(excess, cosines**2 / u)))


@cache
def _quarter_circle() -> tuple[Array, Array, Array]:
    nodes, weights = np.polynomial.legendre.leggauss(QUADRATURE_NODES)
    angles = (nodes + 1) * math.pi / 4
    return np.sin(angles), np.cos(angles), weights * math.pi / 4


def uniform_critical_value(covariance: Array, alpha: float, seed: int, scale: Array | None = None) -> float:
    """The 1 − α point of maxⱼ |Gⱼ| / scaleⱼ for G ~ N(0, covariance); the scale defaults to G's."""
    spread = np.sqrt(np.maximum(np.diag(covariance), 0))
    scale = spread if scale is None else scale
    varies = (spread > 0) & (scale > 0)
    if not varies.any():
        return 0.0
    eigenvalues, vectors = np.linalg.eigh(covariance[varies][:, varies] / np.outer(scale[varies], scale[varies]))
    kept = eigenvalues > 1e-6 * eigenvalues[-1]  # the rest cannot move the maximum visibly
    # An eigenvector's sign is arbitrary, and must not decide which draws are used.
    vectors = vectors[:, kept] * np.sign(np.sqrt(np.arange(1, len(vectors) + 1)) @ vectors[:, kept])
    draws = np.random.default_rng(seed).standard_normal((int(kept.sum()), BAND_DRAWS))
    paths = (vectors * np.sqrt(eigenvalues[kept]))[:, ::-1] @ draws
    return float(np.quantile(np.abs(paths, out=paths).max(axis=0), 1 - alpha))
