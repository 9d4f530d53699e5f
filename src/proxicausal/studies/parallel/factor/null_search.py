"""Regression in which an unknown minority of the points is shifted: y = β + g δ + noise, with β mostly zero."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from ....numerics.arrays import Array

# A point is never called shifted at fewer standard errors than this, however few the points.
LEAST_CUTOFF = 2.5
# Exact fits through random points. With 40% shifted and five factors, 15 of them are clean.
SUBSETS = 200
# Those fits are scored on at most this many points, and the best few are refined on all.
SCORED_POINTS, REFINED = 1000, 5
# Reweighting gets near enough to the least absolute deviations for a start in this many steps.
ABSOLUTE_STEPS = 10
# The set of nulls settles in a few steps, or else cycles among nearly equal ones.
MOST_STEPS = 50
# A residual below this many standard errors is rounding error.
EXACT = 1e-5
# No more than this share of a factor's loadings is taken for error, or a spurious one would get any δ at all.
MOST_ERROR = 0.75


@dataclass(frozen=True)
class NullSearch:
    """Finds δ and the unshifted points.

    Attributes:
        slopes, loadings: y and g, scaled so that the noise of y has variance 1.
        loading_noise: The covariance of the error in each row of g, which adds δ' Σ δ to that variance.
        attenuated: Whether that error is large enough to shrink least squares' δ.
    """

    slopes: Array
    loadings: Array
    loading_noise: Array
    attenuated: bool = False

    @cached_property
    def cutoff(self) -> float:
        """The universal threshold, which pure noise seldom exceeds anywhere."""
        return max(LEAST_CUTOFF, float(np.sqrt(2 * np.log(len(self.slopes)))))

    @property
    def majority(self) -> float:
        """At most one δ leaves this many points unshifted, if any r rows of g are independent."""
        return sum(self.loadings.shape) / 2

    def variance(self, shift: Array) -> float:
        return float(1 + shift @ self.loading_noise @ shift)

    def standardised(self, shift: Array) -> Array:
        return np.asarray((self.slopes - self.loadings @ shift) / np.sqrt(self.variance(shift)))

    def solve(self, weights: Array) -> Array:
        """Weighted least squares; `weights` may mark the nulls."""
        weighted = self.loadings.T * weights
        gram, cross = weighted @ self.loadings, weighted @ self.slopes
        if self.attenuated:
            gram = gram - self._error_in(gram, cross, float(weights @ self.slopes**2))
        return np.asarray(gram_inverse(gram) @ cross)

    def _error_in(self, gram: Array, cross: Array, square: float) -> Array:
        """The part of Σ g g' that is error, by total least squares (Fuller 1987)."""
        root = np.linalg.cholesky(self.loading_noise)
        whiten = np.linalg.inv(root)
        inner, side = whiten @ gram @ whiten.T, whiten @ cross
        error = np.linalg.eigvalsh(np.block([[inner, side[:, None]], [side, square]]))[0]
        values, vectors = np.linalg.eigh(inner)
        return np.asarray(root @ vectors * np.minimum(error, MOST_ERROR * values) @ (root @ vectors).T)

    def search(self, seed: int) -> Array:
        """The nulls with the least truncated sum of squares, from many starts."""
        # Sorting makes the draws independent of the order of the points.
        order, (points, factors) = np.argsort(np.abs(self.slopes)), self.loadings.shape
        rng = np.random.default_rng(seed)
        scored = order if points <= SCORED_POINTS else rng.choice(order, SCORED_POINTS, replace=False)
        # Consecutive points of a few shuffles make subsets without repeats.
        shuffles = rng.permuted(np.tile(scored, (-(-SUBSETS // (len(scored) // factors)), 1)), axis=1)
        subsets = shuffles[:, : len(scored) // factors * factors].reshape(-1, factors)[:SUBSETS]
        loadings = self.loadings[subsets]
        starts = (gram_inverse(loadings.mT @ loadings) @ loadings.mT @ self.slopes[subsets, None])[..., 0]
        squares = np.square(self.slopes[scored] - starts @ self.loadings[scored].T)
        exact = (squares < EXACT**2).sum(axis=1)
        if exact.max() >= (len(scored) + factors) / 2:  # a population, where even the smallest shift is no noise
            return np.asarray(np.abs(self.standardised(starts[exact.argmax()])) < EXACT)
        best = np.argsort(np.minimum(squares, self.cutoff**2).sum(axis=1))[:REFINED]
        return min(map(self.refine, [self.least_absolute(), *starts[best]]), key=self._loss)

    def refine(self, shift: Array, cutoff: float | None = None) -> Array:
        """Alternate between the points within the cutoff and least squares on them."""
        nulls = np.zeros(len(self.slopes), dtype=bool)
        for _ in range(MOST_STEPS):
            previous, nulls = nulls, np.abs(self.standardised(shift)) < (cutoff or self.cutoff)
            if np.array_equal(nulls, previous):
                break
            shift = self.solve(nulls)
        return nulls

    def spread(self, standardised: Array, df: float) -> float:
        """The scale of the t distribution that has the same median size as the values within the cutoff."""
        sizes = np.abs(standardised)
        sizes = sizes[sizes < self.cutoff]
        if not len(sizes):
            return 1.0
        median, scale = max(float(np.median(sizes)), EXACT), 1.0
        for _ in range(3):  # the truncation matters little, so this settles at once
            scale = median / float(special.stdtrit(df, 0.25 + special.stdtr(df, self.cutoff / scale) / 2))
        return scale

    def least_absolute(self) -> Array:
        shift = self.solve(np.ones(len(self.slopes)))
        for _ in range(ABSOLUTE_STEPS):
            shift = self.solve(1 / np.maximum(np.abs(self.slopes - self.loadings @ shift), 1))
        return shift

    def _loss(self, nulls: Array) -> float:
        return float(np.minimum(self.standardised(self.solve(nulls)) ** 2, self.cutoff**2).sum())


def gram_inverse(gram: Array) -> Array:
    """The inverse, or the pseudo-inverse if there is none: a singular draw is then merely a poor one."""
    try:
        return np.linalg.inv(gram)
    except np.linalg.LinAlgError:
        return np.linalg.pinv(gram, hermitian=True)
