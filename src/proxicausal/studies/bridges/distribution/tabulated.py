"""Distributions from the bridges of the count table, which are looked up row by row."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from ....data import Block, Rows, SampleSummary
from ....equations.tables import MAX_CELLS, CellRows, Cells, CountTable
from ....inference.rank import ChiSquare
from ....numerics.arrays import Array
from ....results.estimand import Estimand
from ....safeguards.overlap import Extrapolation, Overlap
from ....safeguards.small_samples import INTERVALS, LeverageCorrection
from ....safeguards.weak_proxies import Strength
from ..discrete.bridge import TableBridge, levels_assumption
from ..discrete.categories import with_codes_as_levels
from ..discrete.means import Regression
from ..discrete.restrictions import LevelTests, TableLevels
from ..discrete.strata import PROXY_ROLES, TABLE_ROLES, Strata, level_counts, most_cells, outcome_values
from .effects import Report
from .fit import DistributionFit
from .laws import Fitted, LawBatch, Target

# A number with no more values than this is a code or a short scale, such as 0 to 10.
FEW_CODES = 12
# More strata than the first number get a table each only if they average the second in rows.
FEW_STRATA, ROWS_A_STRATUM = 12, 200


@dataclass(frozen=True, eq=False)
class TabulatedBridges:
    """`Bridges` for categorical proxies and covariates.

    Attributes:
        inverse: G, with axes (arm, stratum, instrument, regressor). Those are z and w, or both are (z, w).
        weights, denominator: q and the influence of the log determinant, with axes (stratum, arm, z, w).
    """

    arms: list[int]
    share: float
    excess: Array
    inflation: Array
    cells: Cells
    inverse: Array
    weights: Array
    denominator: Array

    @classmethod
    def of(cls, model: TableBridge | Regression, target: Target) -> "TabulatedBridges":
        strata, population = model.strata, target.population
        terms = [model.terms(population, arm) for arm in target.arms]
        return cls(
            target.arms,
            share=float(strata.table.shares[strata.members(population)].sum()),
            excess=np.array([own.excess for own in terms]),
            inflation=np.array([own.inflation for own in terms]),
            cells=strata.table.cells,
            inverse=model.inverse.swapaxes(0, 1)[target.arms],
            weights=np.sum([own.influence[..., 1] for own in terms], axis=0),
            denominator=np.sum([own.denominator + np.zeros(strata.shape) for own in terms], axis=0),
        )

    @cached_property
    def _places(self) -> tuple[Array, Array]:
        """Each cell's instrument and regressor, counted across the strata."""
        (size, arms, z, w), (instruments, regressors) = self.weights.shape, self.inverse.shape[2:]
        stratum, _, rest = np.indices((size, arms, z * w)).reshape(3, -1)
        return stratum * instruments + rest // (z * w // instruments), stratum * regressors + rest % regressors

    def treatment_bridge(self, block: Block) -> Array:
        return self.weights.take(self.cells.of(block))

    def moments(self, block: Block, thresholds: Array) -> Array:
        """With axes (arm, threshold, stratum and instrument)."""
        size, instrument, found = math.prod(self.inverse.shape[1:3]), self._places[0].take(self.cells.of(block)), []
        for arm, own in zip(self.arms, thresholds, strict=True):
            rows, ordered = np.flatnonzero(block.values("treatment") == arm), np.sort(own)
            # Each row is counted once, under the first threshold that it does not exceed.
            bins = ordered.searchsorted(block.values("outcome")[rows]) * size + instrument[rows]
            sums = np.bincount(bins, block.weight[rows], (len(own) + 1) * size)
            found.append(sums.reshape(len(own) + 1, -1).cumsum(axis=0)[ordered.searchsorted(own)])
        return np.array(found)

    def fitted(self, block: Block, moments: Array) -> Fitted:
        cell, lead = self.cells.of(block), moments.shape[:2]
        bridges = np.einsum("atsi,asir->atsr", moments.reshape(*lead, *self.inverse.shape[1:3]), self.inverse)
        at_rows = bridges.reshape(*lead, -1).take(self._places[1].take(cell), axis=2)
        return Fitted(self.weights.take(cell), at_rows, self.denominator.take(cell))


@dataclass(frozen=True, eq=False)
class TabulatedFit(DistributionFit):
    """The discrete bridge of 1{Y ≤ t}, at every t."""

    method = "discrete"
    safeguards = (*INTERVALS, TableLevels(), Overlap())

    tests: LevelTests
    _comparators: dict[LawBatch, Sequence[TabulatedBridges]] = field(default_factory=dict)
    _other_ranks: dict[int, "TabulatedFit"] = field(default_factory=dict, init=False)

    @classmethod
    def of(cls, rows: Rows, estimand: Estimand, report: Report, hidden_levels: int | None) -> "TabulatedFit | None":
        """`None` unless all proxies and covariates are categories, and the strata are not too thin."""
        table = _table(rows)
        if table is None:
            return None
        tests, rows = LevelTests(Strata.from_table(table)), table.rows
        strata = tests.strata
        roomy = strata.shape[0] <= max(FEW_STRATA, rows.effective_n / ROWS_A_STRATUM)
        if not (roomy or strata.is_population or hidden_levels):
            return None
        by_cell = rows.layout.variable("outcome").levels and rows.layout.sampling.weights is None
        batch = cls.batch_for(rows, CellRows.of(table) if by_cell else rows, estimand, estimand.populations[0])
        return cls(estimand, report, batch, hidden_levels or tests.ranks[-1], hidden_levels is not None, tests)

    @property
    def strata(self) -> Strata:
        return self.tests.strata

    @cached_property
    def _needed(self) -> Array:
        return self.strata.needed(self.target.population, self.target.arms)

    @cached_property
    def _bridge(self) -> TableBridge:
        return TableBridge.of(self.strata, self.rank, self._needed)

    @cached_property
    def bridges(self) -> TabulatedBridges:
        return TabulatedBridges.of(self._bridge, self.target)

    @property
    def comparators(self) -> Sequence[TabulatedBridges]:
        if self.batch not in self._comparators:
            models = replace(self._bridge, rank=1), Regression(self.strata, on_proxies=True)
            self._comparators[self.batch] = [TabulatedBridges.of(model, self.target) for model in models]
        return self._comparators[self.batch]

    @property
    def brief(self) -> Report:
        return self.full if len(self.ranks) == 1 else self.report.main

    @property
    def ranks(self) -> range:
        return self.tests.ranks

    def test_beyond(self, rank: int) -> ChiSquare | None:
        return self.tests.beyond(rank)

    def with_rank(self, rank: int) -> "TabulatedFit":
        return self._other_ranks.setdefault(rank, replace(self, rank=rank))

    @property
    def strength(self) -> Strength:
        return replace(super().strength, advice=self._bridge.weakest(self._needed))

    @property
    def leverage(self) -> LeverageCorrection | None:
        return None if self.strata.is_population else super().leverage

    @property
    def extrapolation(self) -> Extrapolation:
        return self.strata.extrapolation(self.target.population, self.target.arms)

    def described(self) -> tuple[str, SampleSummary, dict[str, Any]]:
        details = {"hidden_levels": self.rank, "strata": self.strata.shape[0]}
        return levels_assumption(self.rank), self.strata.sample(), details


def _table(rows: Rows) -> CountTable | None:
    """A categorical outcome is one more axis, so that no further pass is needed."""
    proxies = [rows.layout.variables[name] for name in rows.layout.inputs(*PROXY_ROLES)]
    if not all(each.levels or each.values for each in proxies):
        return None
    rows = with_codes_as_levels(rows, TABLE_ROLES, FEW_CODES)
    layout = rows.layout
    roles = (*TABLE_ROLES, "outcome") if layout.variable("outcome").levels else TABLE_ROLES
    sizes = [math.prod(level_counts(layout, role)) for role in roles]
    if not 0 < math.prod(sizes) <= MAX_CELLS or math.prod(sizes[1:4]) > most_cells(sizes[0]):
        return None
    return CountTable.of(rows, layout.inputs(*roles), outcome_values)
