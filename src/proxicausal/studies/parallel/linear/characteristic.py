"""Loadings from the characteristic function, which weigh the bulk of the rows where third moments weigh the tail.

Symmetric errors have a real characteristic function. So the tilted mean m(t) = E[W exp(itq)] / E[exp(itq)]
has its real part along ℓ at every frequency t, and third moments are the limit as t → 0. If the
confounder acts on a curve, that direction is an average of its slope, and changes with t. For a gamma
confounder and a parabola, it is the least-squares slope, which the effects need, at t = 2 / skewness.
"""

from dataclasses import dataclass

import numpy as np

from ....numerics.arrays import Array

# Right for a skewness of 2, about the least that is of use in a thousand rows. Noise grows as exp(t² / 2),
# and from π / 2 on, the characteristic function of a variable with unit variance can vanish.
FREQUENCY = 1.0


@dataclass(frozen=True)
class TiltedMeans:
    """m at `FREQUENCY` and at half of it, one row each, and the characteristic function of q = `skewed` · W there."""

    skewed: Array
    means: Array
    characteristic: Array

    @classmethod
    def of(cls, skewed: Array, means: Array, totals: Array) -> "TiltedMeans":
        """From the means of `waves` times W, and of `waves` alone."""
        characteristic = totals[::2] + 1j * totals[1::2]
        return cls(skewed, (means[::2] + 1j * means[1::2]) / characteristic[:, None], characteristic)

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
        found, pairs = [], waves(q).reshape(2, 2, -1)
        parts = zip(self.means, self.loadings, self.sizes, 1 / self.characteristic, pairs, strict=True)
        for mean, loadings, size, inverse, wave in parts:
            real, imaginary = np.array([[inverse.real, -inverse.imag], [inverse.imag, inverse.real]]) / size @ wave
            aside = mean.imag - loadings * (mean.imag @ self.skewed)
            found.append((values - loadings[:, None] * q) * (real - 1 / size) + aside[:, None] * imaginary)
        return found


def waves(q: Array) -> Array:
    """The cosine and sine of t q, and then of t q / 2. One tangent gives all four, in a fraction of their time."""
    tangent = np.tan(q * (FREQUENCY / 4))
    scale = 2 / (1 + tangent * tangent)
    cosine, sine = scale - 1, scale * tangent
    return np.array([1 - 2 * sine * sine, 2 * sine * cosine, cosine, sine])
