"""Imputing a covariate or a dose on which the outcome curves.

No regression of such a column X on the outcome Y can follow it: a high Y may mean either end of X. So X is
drawn from p(X | the rest) p(Y | X, the rest), as in Bartlett, Seaman, White and Carpenter (2015).
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ..numerics.arrays import Array
from .draws import RIDGE, draw_numbers

# Each round chooses among a cell's value and this many new ones, which is a valid step whatever their number.
CANDIDATES = 20
# The outcome's spread, or its chance, is followed over at most this many groups of predictions, of this many rows.
MOST_GROUPS, GROUP_ROWS = 20, 100


@dataclass(frozen=True)
class OutcomeModel:
    """The `outcome` on some `others`, and on the terms of a column with its latest `values`.

    Attributes:
        own: From values of the column, the column itself and then its bends.
        partners: The columns that it is multiplied by.
    """

    outcome: Array
    others: Array
    partners: Array
    values: Array
    own: Callable[[Array], Array]

    def _terms(self, values: Array, rows: Array | slice = slice(None)) -> Array:
        own = self.own(values)
        return np.hstack([own, own[:, :1] * self.partners[rows]])

    def _fit(self, terms: Array, weight: Array) -> tuple[Array, Array]:
        """The slopes of the `terms`, and the fitted values."""
        columns = np.hstack([np.ones((len(terms), 1)), self.others, terms])
        weighted = columns.T * weight
        slopes = np.linalg.solve(weighted @ columns + RIDGE * np.eye(len(weighted)), weighted @ self.outcome)
        return slopes[-terms.shape[1] :], columns @ slopes

    def curvature(self) -> Array:
        """The χ² of the bends and products, and its degrees of freedom."""
        terms, size = self._terms(self.values), len(self.values)
        line, curve = (
            np.sum((self.outcome - self._fit(each, np.ones(size))[1]) ** 2) for each in (terms[:, :1], terms)
        )
        free = size - self.others.shape[1] - terms.shape[1]
        return np.array([free * (line - curve) / curve if np.ptp(self.outcome) else 0, terms.shape[1] - 1])

    def draw(self, wanted: Array, weight: Array, rng: np.random.Generator) -> Array:
        """New values in the `wanted` rows. Both regressions use every row, since who has a value may depend on Y."""
        fresh = draw_numbers(self.others, self.values, weight, self.others[wanted], rng, CANDIDATES)
        candidates = np.vstack([self.values[wanted], fresh.reshape(CANDIDATES, -1)])
        slopes, fitted = self._fit(self._terms(self.values), weight)
        parts = np.array([self._terms(each, wanted) @ slopes for each in candidates])
        chances = self._log_density(fitted, weight, fitted[wanted] + parts - parts[0], self.outcome[wanted])
        chosen = np.argmax(chances + rng.gumbel(size=chances.shape), axis=0)
        return np.asarray(candidates[chosen, np.arange(len(chosen))])

    def _log_density(self, fitted: Array, weight: Array, predicted: Array, outcome: Array) -> Array:
        """Bernoulli's for two values, and else normal. The chance or the variance is that of rows with a like fit."""
        count = np.clip(len(fitted) // GROUP_ROWS, 2, MOST_GROUPS)
        group = np.argsort(np.argsort(fitted, kind="stable")) * count // len(fitted)
        sizes = np.bincount(group, weight)

        def near(values: Array) -> Array:
            """With one row's worth of the overall mean, which keeps a chance or a variance off zero."""
            means = (np.bincount(group, weight * values) + values.mean()) / (sizes + 1)
            return np.interp(predicted, np.bincount(group, weight * fitted) / sizes, means)

        if len(np.unique(self.outcome)) <= 2:
            high = self.outcome.max()
            return np.log(np.abs(near(self.outcome == high) - (outcome < high)))
        variance = near((self.outcome - fitted) ** 2)
        return np.asarray(-((outcome - predicted) ** 2 / variance + np.log(variance)) / 2)
