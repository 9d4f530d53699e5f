"""What a treatment bridge's weights look like, and what they do to each group's means."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ....data import Block
from ....equations.m_estimation import RowValues
from ....numerics.arrays import Array
from ....results.wording import number
from ..parametric.space import Space

# The histogram's bins: eight to each doubling, from 2⁻¹⁰ to 2²⁰. Weights beyond fall in the end bins.
WEIGHT_EDGES = 2.0 ** (np.arange(-80, 161) / 8)


@dataclass(frozen=True)
class Weighting:
    """One row for each group of rows.

    Attributes:
        before, after: The features' means without and with the bridge's weights.
        totals: The sum of the weights.
        effective_rows: Kish's (Σw)² / Σw² for the bridge's weights, times any sampling weights.
        effective_shares: That, over the same for the sampling weights alone.
        histogram: The number of rows in each bin of `WEIGHT_EDGES`.
    """

    names: Sequence[str]
    before: Array
    after: Array
    totals: Array
    effective_rows: Array
    effective_shares: Array
    histogram: Array

    @classmethod
    def of(cls, space: Space, names: Sequence[str], groups: Array, weights: RowValues) -> "Weighting":
        """`groups` holds the indicator of each, one a column."""
        features, bins = space.features, len(WEIGHT_EDGES) - 1

        def sums(block: Block) -> tuple[Array, Array, Array]:
            matrix = features(block)
            members, bridge = groups.T @ matrix.T, weights(block, matrix)
            weight, position = bridge * block.weight, np.searchsorted(WEIGHT_EDGES[1:-1], bridge, side="right")
            histogram = np.array([np.bincount(position, inside * block.count, bins) for inside in members])
            squares = np.square([weight, block.weight]) / block.count
            return (members * weight) @ matrix, squares @ members.T, histogram

        totals, squares, histogram = space.rows.reduce(sums)
        plain = groups.T @ space.gram
        effective, unweighted = np.square([totals[:, 0], plain[:, 0] * space.rows.n]) / squares
        before, after = plain / plain[:, :1], totals / totals[:, :1]
        return cls(names, before, after, totals[:, 0], effective, effective / unweighted, histogram)

    def sizes(self) -> pd.DataFrame:
        rows = np.rint(self.histogram.sum(axis=1)).astype(int)
        return pd.DataFrame({"group": list(self.names), "rows": rows, "effective_rows": self.effective_rows})

    def verdict(self) -> tuple[float, str]:
        """The smallest effective share, and a sentence on it."""
        rows = self.histogram.sum(axis=1)
        worst = int(self.effective_shares.argmin())
        verdict = (
            f"The weights are most uneven for {self.names[worst]}, whose {rows[worst]:,.0f} rows count as "
            f"{number(round(self.effective_rows[worst], 0))}."
        )
        return float(self.effective_shares[worst]), verdict
