"""Loadings from the characteristic function, which weigh the bulk of the rows where third moments weigh the tail.

Symmetric errors have a real characteristic function. So the tilted mean m(t) = E[W exp(itq)] / E[exp(itq)]
has its real part along ℓ at every frequency t, and third moments are the limit as t → 0. If the
confounder acts on a curve, that direction is an average of its slope, and changes with t. For a gamma
confounder and a parabola, it misses the least-squares slope, which the effects need, in proportion to
(1 − u) / (1 + u), where u = (t / t*)² and t* = 2 / skewness. Other curves leave some bias at t* too.
"""

from dataclasses import dataclass

import numpy as np

from ....numerics.arrays import Array

# From π / 2 on, the characteristic function of a variable with unit variance can vanish.
HIGHEST_FREQUENCY = 1.5
# At frequency t, n rows are worth about n exp(−t²). A frequency above 1 must leave this many.
LEAST_TILTED_ROWS = 300


def best_frequency(covariance: Array, loadings: Array, kappa: float, n: float) -> float:
    """As near to t* as the rows allow. Without a curve every t gives the same loadings, so its error adds none to them.

    In the units of q, t* = 2 ρ² / κ. Its correlation ρ with U has Cov(Rⱼ, Rₖ) = ℓⱼ ℓₖ ρ² / (1 − ρ² ℓ₀²).
    A curve adds to κ in the tail alone, so t stays at 1 or more. The exception is a rare binary
    confounder, whose signal is greatest near π / κ and gone at twice that.
    """
    products = np.triu(np.outer(loadings[1:], loadings[1:]), 1)
    link = max(np.vdot(products, covariance[1:, 1:]), 0)
    reliability = link / (np.vdot(products, products) + link * loadings[0] ** 2 + np.finfo(float).tiny)
    highest = np.sqrt(np.clip(np.log(n / LEAST_TILTED_ROWS), 1, HIGHEST_FREQUENCY**2))
    return float(np.clip(2 * min(reliability, 1) / kappa, min(1, np.pi / kappa), highest))


def waves(frequency: float, q: Array) -> Array:
    """The cosine and sine of t q, and then of t q / 2. One tangent gives all four, in a fraction of their time."""
    tangent = np.tan(q * (frequency / 4))
    scale = 2 / (1 + tangent * tangent)
    cosine, sine = scale - 1, scale * tangent
    return np.array([1 - 2 * sine * sine, 2 * sine * cosine, cosine, sine])


@dataclass(frozen=True)
class TiltedMeans:
    """m at a frequency and at half of it, one row each, and the characteristic function of q = `skewed` · W there."""

    frequency: float
    skewed: Array
    means: Array
    characteristic: Array

    @classmethod
    def of(cls, frequency: float, skewed: Array, means: Array, totals: Array) -> "TiltedMeans":
        """From the means of the waves times W, and of the waves alone."""
        characteristic = totals[::2] + 1j * totals[1::2]
        return cls(frequency, skewed, (means[::2] + 1j * means[1::2]) / characteristic[:, None], characteristic)

    @property
    def sizes(self) -> Array:
        """The real part of q's own tilted means, which is zero without skewness."""
        sizes = self.means.real @ self.skewed
        return np.where(sizes == 0, np.finfo(float).eps, sizes)

    @property
    def loadings(self) -> Array:
        return np.asarray(self.means.real / self.sizes[:, None])

    def influence(self, values: Array, q: Array) -> list[Array]:
        """That of each frequency's loadings, allowing for the centring."""
        found, pairs = [], waves(self.frequency, q).reshape(2, 2, -1)
        parts = zip(self.means, self.loadings, self.sizes, 1 / self.characteristic, pairs, strict=True)
        for mean, loadings, size, inverse, wave in parts:
            real, imaginary = np.array([[inverse.real, -inverse.imag], [inverse.imag, inverse.real]]) / size @ wave
            aside = mean.imag - loadings * (mean.imag @ self.skewed)
            found.append((values - loadings[:, None] * q) * (real - 1 / size) + aside[:, None] * imaginary)
        return found
