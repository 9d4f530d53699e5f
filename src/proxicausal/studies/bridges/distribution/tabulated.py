"""The bridges of the count table, looked up row by row."""

from dataclasses import dataclass

import numpy as np

from ....data import Block
from ....equations.tables import Cells
from ....numerics.arrays import Array
from ..discrete.bridge import TableBridge, cells_of
from ..discrete.effects import Target
from ..discrete.strata import TABLE_ROLES
from .laws import Fitted


@dataclass(frozen=True)
class TabulatedBridges:
    """`Bridges` for categorical proxies and covariates.

    Attributes:
        cells, occupied: All combinations of levels, and those of the covariates that are strata.
        inverse: G for the target's arms, with axes (arm, stratum, z, w).
        weights, denominator: q and the influence of the log determinant, with axes (stratum, arm, z, w).
    """

    target: Target
    share: float
    excess: Array
    inflation: Array
    cells: Cells
    occupied: Array
    inverse: Array
    weights: Array
    denominator: Array
    width: int = 0

    @classmethod
    def of(cls, bridge: TableBridge, target: Target) -> "TabulatedBridges":
        strata, population = bridge.strata, target.population
        terms = [bridge.terms(population, arm) for arm in target.arms]
        return cls(
            target,
            share=float(strata.table.shares[strata.members(population)].sum()),
            excess=np.array([own.excess for own in terms]),
            inflation=np.array([own.inflation for own in terms]),
            cells=cells_of(strata.layout, *TABLE_ROLES),
            occupied=strata.occupied,
            inverse=bridge.inverse.swapaxes(0, 1)[target.arms],
            weights=np.sum([own.influence[..., 1] for own in terms], axis=0),
            denominator=np.sum([own.denominator for own in terms], axis=0),
        )

    def treatment_bridge(self, block: Block) -> Array:
        return self.weights.take(self._cell(block))

    def moments(self, block: Block, thresholds: Array) -> Array:
        """With axes (arm, threshold, stratum and z)."""
        size, _, z_levels, _ = self.weights.shape
        stratum, arms, z, _ = np.unravel_index(self._cell(block), self.weights.shape)
        instrument, found = stratum * z_levels + z, []
        for arm, own in zip(self.target.arms, thresholds, strict=True):
            rows, ordered = np.flatnonzero(arms == arm), np.sort(own)
            # Each row is counted once, under the first threshold that it does not exceed.
            bins = ordered.searchsorted(block.values("outcome")[rows]) * size * z_levels + instrument[rows]
            sums = np.bincount(bins, block.weight[rows], (len(own) + 1) * size * z_levels)
            found.append(sums.reshape(len(own) + 1, -1).cumsum(axis=0)[ordered.searchsorted(own)])
        return np.array(found)

    def fitted(self, block: Block, moments: Array) -> Fitted:
        cell, (size, _, z_levels, w_levels) = self._cell(block), self.weights.shape
        bridges = np.einsum("atsz,aszw->atsw", moments.reshape(*moments.shape[:2], size, z_levels), self.inverse)
        position = cell // self.weights[0].size * w_levels + cell % w_levels
        at_rows = bridges.reshape(*moments.shape[:2], -1).take(position, axis=2)
        return Fitted(self.weights.take(cell), at_rows, self.denominator.take(cell))

    def _cell(self, block: Block) -> Array:
        combination, rest = np.divmod(self.cells.of(block), self.weights[0].size)
        return np.asarray(self.occupied.searchsorted(combination) * self.weights[0].size + rest)
