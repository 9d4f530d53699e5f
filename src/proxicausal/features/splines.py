"""Covariates as an additive block beside a kernel, which many columns would drown."""

from dataclasses import dataclass

import numpy as np

from ..numerics.arrays import Array, orthonormal_forms, weighted_gram
from ..numerics.order_statistics import weighted_quantiles

# Harrell's four knots: two bends a column, and a straight line through each tail.
KNOT_LEVELS = (0.05, 0.35, 0.65, 0.95)


@dataclass(frozen=True)
class AdditiveBlock:
    """Natural cubic splines of each column: the column itself, and its bends.

    In the sample that fixed them, a column's bends have unit variance, and are uncorrelated with
    each other, with the column and with the constant. A column with few values has fewer, or none.

    Attributes:
        width: The number of columns.
        curved: The columns that have bends.
        knots: One row for each of those.
        forms: For each of those, its bends as combinations of (1, x, the raw spline terms).
        kept: Which of those bends exist.
    """

    width: int
    curved: Array
    knots: Array
    forms: Array
    kept: Array

    @classmethod
    def fit(
        cls, columns: Array, weight: Array | None = None, levels: tuple[float, ...] = KNOT_LEVELS
    ) -> "AdditiveBlock":
        """`columns` holds a sample of standardised columns, one row a row."""
        weight = np.ones(len(columns)) if weight is None else weight
        knots = np.array([_knots(column, weight, levels) for column in columns.T]).reshape(-1, len(levels))
        curved = np.flatnonzero(np.all(np.diff(knots, axis=1) > 0, axis=1))
        forms = np.zeros((len(curved), len(levels) - 2, len(levels)))
        for own, terms in zip(forms, _spline_terms(columns[:, curved], knots[curved]), strict=True):
            bends = orthonormal_forms(weighted_gram(terms.T, weight / weight.sum()), np.eye(len(levels)))[:, 2:]
            own[: bends.shape[1]] = bends.T
        return cls(columns.shape[1], curved, knots[curved], forms, np.abs(forms).sum(axis=2) > 0)

    @property
    def owners(self) -> Array:
        """The column that each feature belongs to."""
        return np.concatenate([np.arange(self.width), self.curved[np.nonzero(self.kept)[0]]])

    @property
    def size(self) -> int:
        return self.width + int(self.kept.sum())

    def bends(self, columns: Array) -> Array:
        return (self.forms @ _spline_terms(columns[:, self.curved], self.knots))[self.kept].T

    def __call__(self, columns: Array) -> Array:
        """The columns, and then all their bends."""
        return np.vstack([columns.T, self.bends(columns).T]).T


def _knots(column: Array, weight: Array, levels: tuple[float, ...]) -> Array:
    """Quantiles; where ties merge them, those of the distinct values. An indicator's stay merged."""
    knots = weighted_quantiles(column, weight, np.array(levels))
    if np.all(np.diff(knots) > 0):
        return knots
    distinct = np.unique(column)
    return np.quantile(distinct, levels) if len(distinct) > 2 else np.zeros(len(levels))


def _spline_terms(columns: Array, knots: Array) -> Array:
    """For each column, (1, x, truncated cubics that are linear beyond the outer knots) by rows."""
    beyond = np.maximum(columns.T[:, None, :] - knots[:, :, None], 0)
    cubes = beyond * beyond * beyond
    slopes = (cubes[:, :-1] - cubes[:, -1:]) / (knots[:, -1:] - knots[:, :-1])[:, :, None]
    terms = np.empty_like(cubes)
    terms[:, 0], terms[:, 1], terms[:, 2:] = 1, columns.T, slopes[:, :-1] - slopes[:, -1:]
    return terms
