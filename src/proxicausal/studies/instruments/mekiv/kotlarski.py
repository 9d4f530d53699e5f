"""Characteristic functions: the Gram–Charlier series, and Kotlarski's identity.

Arrays here have one row a frequency or an order, and one column a unit.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from ....numerics.arrays import Array, weighted_gram
from ..kiv.surface import from_parts, real_rows, waves

# Neighbouring frequencies give nearly the same equation; this share of the mean variance keeps them invertible.
FREQUENCY_RIDGE = 1e-4
# A combination of equations with less than this share of the best one's information is rounding error.
SMALLEST_INFORMATION = 1e-10


def series_scales(variance: Array, orders: Array) -> Array:
    """σʲ / √j!, the factor of the j-th term in the series."""
    return np.exp(np.outer(orders / 2, np.log(variance)) - special.gammaln(orders + 1)[:, None] / 2)


def normal_envelope(frequencies: Array, variance: Array) -> Array:
    return np.exp(np.outer(-(frequencies**2) / 2, variance))


def gram_charlier(frequencies: Array, variance: Array, orders: Array, coefficients: Array) -> Array:
    """ψ(t) = exp(−σ²t²/2) (1 + Σⱼ cⱼ (iσt)ʲ / √j!), held inside the unit circle.

    It is the transform of a normal density times a series of orthonormal Hermite polynomials, so
    with enough terms it comes as close as one likes to any law of mean zero that has a density.
    """
    powers, terms = (1j * frequencies[:, None]) ** orders, coefficients * series_scales(variance, orders)
    real, imaginary = 1 + powers.real @ terms, powers.imag @ terms
    envelope = normal_envelope(frequencies, variance)
    real *= envelope
    imaginary *= envelope
    found, squares = from_parts(real, imaginary), real * real + imaginary * imaginary
    outside = squares > 1
    found[outside] /= np.sqrt(squares[outside])
    return found


@dataclass(frozen=True)
class Kotlarski:
    """Linear equations for the series of a hidden u, from readings a = u + noise and b = u + noise.

    If the first noise has mean zero given the rest, and the second is independent of u, then

        E[exp(itb) (−i ψ'(t) − a ψ(t))] = 0   at every t.

    This is Kotlarski's identity with its denominators cleared, so it also holds where ψ or the
    noise's characteristic function is zero, and it is linear in the coefficients of ψ's series.
    The frequencies are combined into the few equations that say most about those coefficients.

    Attributes:
        combinations: One row of complex weights for each equation. Their noises are uncorrelated,
            with unit variance when u is normal.
    """

    frequencies: Array
    orders: Array
    combinations: Array

    @classmethod
    def fit(cls, a: Array, b: Array, variance: Array, weight: Array, orders: Array, n: float) -> "Kotlarski":
        """Choose the equations from a sample of a table of `n` rows, given a first guess at u's variance.

        The frequencies reach to where a normal b's characteristic function would be n^(−1/8): ever
        further as the rows grow, and ever further above its sampling noise of n^(−1/2). At higher
        ones the terms that the series leaves out matter, and would distort those that it keeps.
        """
        share, count = weight / weight.sum(), 2 * len(orders)
        reach = np.sqrt(np.log(n) / 4 / (share @ np.maximum(b * b, variance)))
        frequencies = np.arange(1, count + 1) / count * reach
        it, turned = 1j * frequencies[:, None], waves(b, frequencies)
        noise = weighted_gram(real_rows(turned * (it * variance - a)).T, share)
        slopes = real_rows(orders * it ** (orders - 1) * ((turned * share) @ series_scales(variance, orders).T))
        best = np.linalg.solve(noise + FREQUENCY_RIDGE * np.trace(noise) / len(noise) * np.eye(len(noise)), slopes)
        information, turns = np.linalg.eigh(best.T @ noise @ best)
        kept = information > SMALLEST_INFORMATION * information[-1]
        weights = (best @ turns[:, kept] / np.sqrt(information[kept])).T
        return cls(frequencies, orders, weights[:, :count] - 1j * weights[:, count:])

    def equations(self, a: Array, b: Array, variance: Array) -> tuple[Array, Array]:
        """R and r, by order, equation and unit, such that E[r − Σⱼ cⱼ Rⱼ] = 0.

        Divided by the normal envelope, the identity's j-th term is σʲ/√j! times
        (σ² (it)ʲ⁺¹ − a (it)ʲ + j (it)ʲ⁻¹) exp(itb).
        """
        j = self.orders
        weights = self.combinations * (1j * self.frequencies) ** np.arange(j[-1] + 2)[:, None, None]
        flat = np.concatenate([weights.real, -weights.imag], axis=2).reshape(-1, 2 * len(self.frequencies))
        sums = (flat @ real_rows(waves(b, self.frequencies))).reshape(len(weights), -1, len(a))
        terms = np.empty_like(sums[: len(j)])
        for own, order, scale in zip(terms, j.tolist(), series_scales(variance, j), strict=True):
            np.einsum(
                "kei,ki->ei", sums[order - 1 : order + 2], scale * [np.full(len(a), order), -a, variance], out=own
            )
        return terms, a * sums[0] - variance * sums[1]
