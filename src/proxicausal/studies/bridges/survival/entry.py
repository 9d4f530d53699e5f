"""Weights that make one arm's times of entry unrelated to its covariates and proxies.

Entry times are cut into strata, and stratum k has the chance g(k | V) ∝ g(k) exp(Bₖ'Γ V). Once V is known, a
row's exit says only that it entered earlier, so the likelihood is that of its stratum among those that ended
before its exit. A row then weighs g(k) / g(k | V).
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from ....errors import NotIdentifiedError
from ....numerics.arrays import Array, row_products
from ....numerics.newton import newton
from .censoring import RIDGE, Censoring
from .spells import Some, Spells

# Of the late entries. Ten leave a few hundredths of what the time of entry shares with a covariate.
STRATA = 10


@dataclass(frozen=True, eq=False)
class Entry:
    """A fitted model.

    Attributes:
        lost: The share for which no weight makes up, since rows like them hardly ever enter at some times.
        columns: (1, V).
        residuals: Each row's B less its mean: over all strata, and then as in the likelihood's scores.
        whitening: The map to units in which the information is the identity.
    """

    weights: Array
    lost: float
    columns: Array
    residuals: tuple[Array, Array]
    whitening: Array

    @classmethod
    def fit(cls, spells: Spells, censoring: Censoring, columns: Array) -> "Entry":
        entered = np.cumsum(np.bincount(spells.entered, spells.count))
        ends = np.unique(np.searchsorted(entered, np.linspace(entered[0], entered[-1], STRATA + 1)))
        ends, every = ends[entered[ends] > 0], np.arange(len(columns))
        own, passed = np.searchsorted(ends, spells.entered).clip(max=len(ends) - 1), np.searchsorted(ends, spells.last)
        # Those who entered earlier had longer in which to be censored.
        uncensored = censoring.weights(slice(None))[censoring.period[ends[passed - 1] + 1], every]
        used, possible = uncensored * (own < passed) * spells.observed, np.arange(len(ends)) < passed.clip(1)[:, None]
        weight, shares = spells.weight * used, _shares(own, possible, spells.weight * used)
        terms = _terms(spells, own, shares)
        scale, width = weight.sum() + RIDGE, terms.shape[1]

        def chances(slopes: Array, among: Array | bool) -> Array:
            logits = np.log(shares) + columns @ (terms @ slopes.reshape(width, -1)).T
            return np.asarray(special.softmax(np.where(among, logits, -np.inf), axis=1))

        def evaluate(slopes: Array) -> tuple[Array, Array, tuple[Array, Array]]:
            chance = chances(slopes, possible)
            means = chance @ terms
            spreads = ((chance @ row_products(terms, terms) - row_products(means, means)).T * weight).reshape(
                width, width, -1
            )
            information = np.block([[columns.T * each @ columns for each in row] for row in spreads])
            information += RIDGE * np.eye(len(slopes))
            residuals = terms[own] - means
            score = (residuals.T * weight @ columns).ravel() - RIDGE * slopes
            return -score / scale, information / scale, (residuals * used[:, None], information)

        search = newton(evaluate, np.zeros(width * columns.shape[1]))
        if not search.converged:
            raise NotIdentifiedError("The model of entry did not converge. Look for extreme values in the columns.")
        chance, (residuals, information) = chances(search.point, True), search.kept
        least = np.sqrt(shares / spells.count.sum())  # no weight passes the root of its stratum's size
        lost = np.average(np.maximum(1 - chance / least, 0) @ shares, weights=spells.weight)
        weights, whitening = shares[own] / np.maximum(chance[every, own], least[own]), np.linalg.cholesky(information)
        return cls(weights, float(lost), columns, (terms[own] - chance @ terms, residuals), np.linalg.inv(whitening))

    def scores(self, rows: Some, fitted: bool) -> Array:
        """One column a row: those that were `fitted`, or else the slopes of its −log weight."""
        return np.asarray(self.whitening @ row_products(self.residuals[fitted][rows], self.columns[rows]).T)


def _shares(own: Array, possible: Array, weight: Array) -> Array:
    """g(k), from the product-limit estimator in reversed time (Lynden-Bell 1971). Half a row keeps each positive."""
    strata = np.arange(possible.shape[1])
    hazards = (np.bincount(own, weight, len(strata)) + 0.5) / (weight @ (possible & (own[:, None] <= strata)) + 1)
    return np.append(1, hazards[1:]) * np.append(np.cumprod(1 - hazards[:0:-1])[::-1], 1)


def _terms(spells: Spells, own: Array, shares: Array) -> Array:
    """B: whether a stratum is the first, and a parabola in its mean time."""
    times = np.bincount(own, spells.weight * spells.times[spells.entered]) / np.bincount(own, spells.weight)
    times -= shares @ times
    times /= np.sqrt(shares @ times**2) or 1.0
    return np.column_stack([np.arange(len(times)) == 0, times, times**2])
