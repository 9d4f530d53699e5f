"""Imputing a covariate or a dose on which the outcome curves.

No regression of such a column X on the outcome Y can follow it: a high Y may mean either end of X. So X is
drawn from p(X | the rest) p(Y | X, the rest), as in Bartlett, Seaman, White and Carpenter (2015).
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import special

from ..numerics.arrays import Array, weighted_gram
from ..numerics.newton import newton
from .draws import RIDGE, draw_numbers

# Each round chooses among a cell's value and this many new ones, which is a valid step whatever their number.
CANDIDATES = 20
# The outcome's spread is followed over at most this many groups of predictions, of this many rows.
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

    def _columns(self, terms: Array) -> Array:
        return np.hstack([np.ones((len(terms), 1)), self.others, terms])

    def curvature(self) -> Array:
        """The χ² of the bends and products, and its degrees of freedom."""
        terms, y = self._terms(self.values), self.outcome
        fits = (self._columns(each) for each in (terms[:, :1], terms))
        line, curve = (np.sum((y - each @ _linear(each, y, np.ones(len(y)))) ** 2) for each in fits)
        free = len(y) - self.others.shape[1] - terms.shape[1]
        return np.array([free * (line - curve) / curve if np.ptp(y) else 0, terms.shape[1] - 1])

    def draw(self, wanted: Array, weight: Array, rng: np.random.Generator) -> Array:
        """New values in the `wanted` rows. Both regressions use every row, since who has a value may depend on Y."""
        fresh = draw_numbers(self.others, self.values, weight, self.others[wanted], rng, CANDIDATES)
        candidates = np.vstack([self.values[wanted], fresh.reshape(CANDIDATES, -1)])
        columns, y = self._columns(self._terms(self.values)), self.outcome
        high = y == y.max()
        binary = np.all(high | (y == y.min()))
        slopes = _logistic(columns, high, weight) if binary else _linear(columns, y, weight)
        fitted = columns @ slopes
        parts = np.array([self._terms(each, wanted) @ slopes[1 + self.others.shape[1] :] for each in candidates])
        predicted = fitted[wanted] + parts - parts[0]
        if binary:
            chances = special.log_expit(np.where(high[wanted], predicted, -predicted))
        else:
            variance = _variance(fitted, (y - fitted) ** 2, weight, predicted)
            chances = -((y[wanted] - predicted) ** 2 / variance + np.log(variance)) / 2
        chosen = np.argmax(chances + rng.gumbel(size=chances.shape), axis=0)
        return np.asarray(candidates[chosen, np.arange(len(chosen))])


def _linear(columns: Array, outcome: Array, weight: Array) -> Array:
    gram = weighted_gram(columns, weight) + RIDGE * np.eye(columns.shape[1])
    return np.linalg.solve(gram, weight * outcome @ columns)


def _logistic(columns: Array, outcome: Array, weight: Array) -> Array:
    def evaluate(slopes: Array) -> tuple[Array, Array, None]:
        chance = special.expit(columns @ slopes)
        information = weighted_gram(columns, weight * chance * (1 - chance)) + RIDGE * np.eye(len(slopes))
        return (weight * (chance - outcome) @ columns + RIDGE * slopes) / len(weight), information / len(weight), None

    return newton(evaluate, np.zeros(columns.shape[1])).point


def _variance(fitted: Array, squares: Array, weight: Array, predicted: Array) -> Array:
    """That of the rows with a like fit. One row's worth of the overall variance keeps it off zero."""
    count = np.clip(len(fitted) // GROUP_ROWS, 1, MOST_GROUPS)
    group = np.argsort(np.argsort(fitted, kind="stable")) * count // len(fitted)
    sizes, places, totals = (np.bincount(group, weight * each) for each in (1, fitted, squares))
    return np.asarray(np.interp(predicted, places / sizes, (totals + squares.mean()) / (sizes + 1)))
