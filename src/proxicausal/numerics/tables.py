"""Correspondence analysis of two-way tables, and their rank-k inverses, many tables at a time."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .arrays import Array

# A canonical correlation below this is rounding error: counts rounded to whole numbers out of
# 10¹² leave about 1e-11, and no sample could tell such a correlation from zero.
ZERO_CORRELATION = 1e-9


def reciprocal(values: Array) -> Array:
    """1 / values, and 0 where a value is 0: an empty cell then drops out of every sum."""
    return np.divide(1.0, values, out=np.zeros(np.shape(values)), where=values != 0)


@dataclass(frozen=True)
class Correspondence:
    """Tables J of shape (..., r, c), as D_r^(−1/2) J D_c^(−1/2) = L S R' with D their margins.

    An empty row or column has scores of zero. Multiplying a table by a constant leaves S as it is.

    Attributes:
        left: D_r^(−1/2) L, of shape (..., r, r): one column of scores for each direction.
        correlations: S, of shape (..., min(r, c)): 1, then the canonical correlations, falling.
        right: D_c^(−1/2) R, of shape (..., c, c).
    """

    left: Array
    correlations: Array
    right: Array

    @classmethod
    def of(cls, tables: Array) -> "Correspondence":
        """`tables` holds shares or counts, none of them negative."""
        rows = np.sqrt(reciprocal(tables.sum(axis=-1)))[..., :, None]
        columns = np.sqrt(reciprocal(tables.sum(axis=-2)))[..., :, None]
        left, correlations, right = np.linalg.svd(tables * rows * columns.mT)
        return cls(rows * left, correlations, columns * right.mT)

    def __getitem__(self, tables: Any) -> "Correspondence":
        """Some of the tables, by an index on the leading axes."""
        return Correspondence(self.left[tables], self.correlations[tables], self.right[tables])

    @property
    def ranks(self) -> Array:
        """Each table's rank, up to rounding error."""
        return np.asarray((self.correlations > ZERO_CORRELATION).sum(axis=-1))

    def inverse(self, rank: int) -> Array:
        """G = D_c^(−1/2) R_k S_k⁻¹ L_k' D_r^(−1/2), of shape (..., c, r); it is J⁻¹ where J is k × k.

        Directions past the k-th are noise when J has rank k in truth, and are left out, as are
        those past a table's own rank: check `ranks` first. Constants stay exact: G J 1 = 1.
        """
        kept = self.correlations[..., :rank]
        factors = reciprocal(np.where(kept > ZERO_CORRELATION, kept, 0))
        rank = kept.shape[-1]
        return np.asarray((self.right[..., :rank] * factors[..., None, :]) @ self.left[..., :rank].mT)


def bridge_inverse(tables: Array, scores: Correspondence, rank: int) -> Array:
    """The `inverse` of tables of W by Z, in which a level of W that a table lacks is given that table's mean."""
    seen = tables.sum(axis=-1)[..., None, :] > 0
    return np.where(seen, scores.inverse(rank), reciprocal(tables.sum(axis=(-2, -1), keepdims=True)))


def levels_seen(table: Array) -> Array:
    """How many of a table's rows, and how many of its columns, are not empty."""
    return np.array([np.count_nonzero(table.sum(axis=other)) for other in (1, 0)])
