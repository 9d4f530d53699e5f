"""How near to singular the tables behind a discrete bridge are, as one denominator for Fieller's set."""

from dataclasses import dataclass

import numpy as np

from ..numerics.arrays import Array
from ..numerics.tables import Correspondence, reciprocal
from .ratio_sums import pooled_excess, variance_shares

# Tables that may be singular can hide all of their confounding, whatever their variance. Past
# this share of the rows, that could be a large part of the answer.
MOST_SINGULAR = 0.2
# A table with less of the variance than this has no part in the estimate, but for rounding.
NO_SHARE = 1e-12


@dataclass(frozen=True)
class Denominator:
    """The weighted sum of some tables' log determinants, each over its k leading directions.

    Attributes:
        slopes: Its slope in each cell, with the axes of the tables.
        excess: The surplus instruments behind it.
    """

    slopes: Array
    excess: float

    @classmethod
    def of(cls, tables: Array, scores: Correspondence, rank: int, rows: Array, variances: Array) -> "Denominator":
        """For a stack of `tables` with these effective `rows`, each of which adds its `variances` to an estimate.

        A table is weighted by its share of the variance, so one that is nearly singular takes over.
        Among many thin tables one always is by chance, and its variance is then overstated
        already; so its slope is taken at the correlation that the others lead one to expect.
        """
        used = variance_shares(variances) > NO_SHARE
        own, rows = scores.correlations[:, rank - 1], rows * used
        expected = np.maximum(own, _shrunk(own, rows))
        spare = [np.maximum((tables.sum(axis=other) > 0).sum(axis=1) - rank, 0) for other in (1, 2)]
        singular = used & (rows * expected**2 < _noise(*spare))
        shares = variance_shares(variances * (singular if rows @ singular > MOST_SINGULAR * rows.sum() else used))
        slopes = scores.inverse(rank).mT - rank * reciprocal(tables.sum(axis=(1, 2), keepdims=True))
        weights = shares * own * reciprocal(expected)
        excess = pooled_excess(shares, _excess(spare[0], spare[1], rows * own**2))
        return cls(weights[:, None, None] * slopes, float(excess))


def _excess(spare_rows: Array, spare_columns: Array, strength: Array) -> Array:
    """The surplus instruments of a ratio whose denominator is a table's k-th canonical correlation ρ.

    The table has `spare_rows` and `spare_columns` beyond k, and `strength` is n ρ². Each spare row
    or column biases a strong ρ as one instrument does. A ρ that noise alone could give may also
    have drawn on every spare cell.
    """
    noise = _noise(spare_rows, spare_columns)
    return np.asarray(spare_rows + spare_columns + spare_rows * spare_columns * noise / np.maximum(strength, noise))


def _noise(spare_rows: Array, spare_columns: Array) -> Array:
    """About the largest n ρ² that a table of rank k − 1 gives by chance."""
    return np.asarray((np.sqrt(spare_rows + 1) + np.sqrt(spare_columns + 1)) ** 2)


def _shrunk(correlations: Array, rows: Array) -> Array:
    """James and Stein's estimates, for correlations with variances of 1 / rows.

    Of m tables, 2 (m − 3) is the strongest pull towards the mean that never adds to the total
    error. Three tables or fewer are left as they are, and so are tables that clearly differ.
    """
    pull = 2 * (np.count_nonzero(rows) - 3)
    if pull <= 0:
        return correlations
    departures = correlations - np.average(correlations, weights=rows)
    return np.asarray(correlations - departures * pull / max(rows @ departures**2, pull))
