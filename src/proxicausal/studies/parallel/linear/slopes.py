"""One outcome's effect, with the other outcomes as its instruments.

The other outcomes' residuals have loadings μ and covariance Ω, so r = μ'Ω⁻¹R shows the confounder
best. Regressing the outcome on x and on r's share of the confounder gives

    β = b − ℓ₀ · Cov(Rⱼ, r) / ℓ_r,

which is two-stage least squares with every combination of x and those outcomes that has no loading.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ....inference.estimates import Estimates, FirstStage
from ....inference.rank import ChiSquare, chi_square
from ....numerics.arrays import Array
from .moments import ResidualMoments, SkewLoadings

# The places of the moments in `Slope.parts`.
CRUDE, TREATMENT_LOADING, OWN_LOADING, OTHERS_LOADING, SHARED, OWN_VARIANCE, OTHERS_VARIANCE = range(7)
# Derivatives are taken by an imaginary step, which has no cancellation however small it is.
COMPLEX_STEP = 1e-30


@dataclass(frozen=True)
class Slope:
    """The few moments on which one outcome's effect depends.

    Attributes:
        parts: b, ℓ₀, ℓⱼ, ℓ_r, Cov(Rⱼ, r), Var(Rⱼ) and Var(r), with their covariance.
        unit: What turns a slope into the effect that was asked for.
        instruments: The positions of the outcomes that make up r.
        strength: The test that none of them has a loading.
        agreement: The test that they all give the same effect, if there are several.
        outlier: The one among them that agrees least.
    """

    parts: Estimates
    unit: float
    instruments: Sequence[int]
    strength: ChiSquare
    agreement: ChiSquare | None
    outlier: int

    @classmethod
    def of(
        cls, moments: ResidualMoments, found: SkewLoadings, outcome: int, instruments: Sequence[int], step: float
    ) -> "Slope":
        covariance, loadings = moments.covariance, found.values
        d_covariance, d_loadings = moments.gradients()
        # R is itself estimated: an error in its slope on x moves its loading.
        d_loadings = np.vstack([d_loadings[0] - loadings[0] * d_covariance[0, 0], d_loadings[1:]])
        d_loadings[1:] -= loadings[0] * d_covariance[0, 1:]
        j, others = outcome + 1, np.add(instruments, 1)
        among = np.ix_(others, others)
        mix = np.linalg.solve(covariance[among], loadings[others])
        mix *= np.sign(mix[np.abs(mix).argmax()])  # r rises with its main outcome, so correlations keep their sign
        values, gradients = zip(
            (moments.slopes[outcome], d_covariance[0, j]),
            (loadings[0], d_loadings[0]),
            (loadings[j], d_loadings[j]),
            (mix @ loadings[others], mix @ d_loadings[others]),
            (mix @ covariance[j, others], mix @ d_covariance[j, others]),
            (covariance[j, j], d_covariance[j, j]),
            (mix @ covariance[among] @ mix, mix @ (mix @ d_covariance[among])),
            strict=True,
        )
        parts = found.sampling.mapped(np.array(values), np.array(gradients))
        strength = _test(found.sampling, loadings[others], d_loadings[others])
        agreement, outlier = None, instruments[0]
        if len(others) > 1 and values[OTHERS_LOADING] != 0:
            ratio = values[SHARED] / values[OTHERS_LOADING]
            gaps = covariance[j, others] - ratio * loadings[others]
            d_gaps = d_covariance[j, others] - ratio * d_loadings[others]
            d_gaps -= np.outer(loadings[others], mix @ d_gaps / values[OTHERS_LOADING])
            sizes = np.abs(gaps) / np.maximum(found.sampling.mapped(gaps, d_gaps).std_errors, np.finfo(float).eps)
            # The gaps sum to zero with weights `mix`, so the one with the largest weight is redundant.
            free = np.arange(len(others)) != np.abs(mix).argmax()
            agreement = _test(found.sampling, gaps[free], d_gaps[free])
            outlier = instruments[int(sizes.argmax())]
        return cls(parts, float(moments.units[outcome] * step), instruments, strength, agreement, outlier)

    def crude(self) -> Estimates:
        return self.parts.linear(np.eye(7)[[CRUDE]] * self.unit)

    @cached_property
    def effect(self) -> Estimates:
        return self.effects(np.zeros(1))

    def effects(self, correlations: Array) -> Estimates:
        """The effect if the outcome's error has each of these correlations with that of r."""
        stepped = self.parts.values[:, None] + 1j * COMPLEX_STEP * np.eye(7)
        found = _slope(stepped, correlations[:, None]) * self.unit
        ratio = self._over(OTHERS_LOADING, excess=len(self.instruments) - 1)
        return ratio.mapped(found[:, 0].real, found.imag / COMPLEX_STEP)

    def compatible(self, correlations: Array) -> Array:
        """Whether each correlation leaves the confounder a variance that is not negative."""
        parts = self.parts.values
        confounded = parts[SHARED] - _error_covariance(parts, correlations)
        return np.asarray((confounded * parts[OWN_LOADING] * parts[OTHERS_LOADING] >= 0) | (correlations == 0))

    def rival(self) -> Estimates:
        """b + ℓⱼ / ℓ₀: the effect if the skewed part is the treatment's own error, and not the confounder."""
        parts, gradient = self.parts.values, np.zeros((1, 7))
        loading = parts[TREATMENT_LOADING] or np.finfo(float).eps
        gradient[0, [CRUDE, OWN_LOADING, TREATMENT_LOADING]] = 1, 1 / loading, -parts[OWN_LOADING] / loading**2
        value = np.array([parts[CRUDE] + parts[OWN_LOADING] / loading])
        return self._over(TREATMENT_LOADING).mapped(value * self.unit, gradient * self.unit)

    def unexplained_link(self) -> float:
        """A z statistic that is large where the outcome is more tied to r than the skewed part can explain.

        The confounder makes at most all of r's variance, so Cov(Rⱼ, r) lies between 0 and ℓⱼ sign(ℓ_r).
        """
        forms = np.zeros((2, 7))
        forms[:, SHARED], forms[1, OWN_LOADING] = 1, -np.sign(self.parts.values[OTHERS_LOADING])
        found = self.parts.linear(forms * np.sign(self.parts.values[SHARED]))
        return float((found.values / np.maximum(found.std_errors, np.finfo(float).eps)).min())

    def _over(self, denominator: int, excess: int = 0) -> Estimates:
        """`parts`, marked so that sets for a ratio with this denominator are Fieller's."""
        value = self.parts.values[denominator] or np.finfo(float).eps
        covariances = self.parts.covariance[denominator] / value
        return replace(self.parts, first_stage=FirstStage(float(covariances[denominator] / value), covariances, excess))


def _slope(parts: Array, correlation: Array) -> Array:
    confounded = parts[SHARED] - _error_covariance(parts, correlation)
    return parts[CRUDE] - parts[TREATMENT_LOADING] * confounded / parts[OTHERS_LOADING]


def _error_covariance(parts: Array, correlation: Array) -> Array:
    """The s with s = ρ σⱼ σ_r, where the errors' variances σⱼ² = A + m s and σ_r² = B + s / m depend on it."""
    if not correlation.any():
        return correlation
    m = (parts[OWN_LOADING] + np.finfo(float).eps) / parts[OTHERS_LOADING]
    variances = parts[OWN_VARIANCE] - parts[SHARED] * m, parts[OTHERS_VARIANCE] - parts[SHARED] / m
    own, others = (np.where(variance.real > 0, variance, 0) for variance in variances)
    middle, left = correlation * (own / m + others * m) / 2, 1 - correlation**2
    return correlation * (middle + np.sqrt(middle**2 + left * own * others)) / left


def _test(sampling: Estimates, values: Array, gradients: Array) -> ChiSquare:
    return chi_square(values, gradients @ sampling.covariance @ gradients.T * sampling.inflation, np.inf)
