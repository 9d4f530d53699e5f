"""The sampling error of a plan's answer, and what the data say about its bridges."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ...data import Sandwich
from ...data.sampling import POPULATION_ROWS
from ...equations.tables import CountTable
from ...inference.estimates import Estimates, FirstStage
from ...inference.table_rank import GroupedChiSquare, table_rank_test
from ...inference.weak_tables import Denominator
from ...numerics.arrays import Array
from ...numerics.tables import reciprocal
from ...safeguards.small_samples import LeverageCorrection, Leveraged
from .evaluation import Inversion
from .steps import Names
from .tables import Table, gradients

# The rank test holds a slope for each moment and cell; this many take about 30 MB.
MAX_SLOPES = 4_000_000


@dataclass(frozen=True, eq=False)
class EstimatedLaw:
    """The outcome's `law` under some arms, which was made from the observed `shares` through these `bridges`.

    Attributes:
        arms: Positions among the flattened treatment values.
    """

    counts: CountTable
    shares: Table
    law: Table
    arms: list[int]
    bridges: Sequence[Inversion] = ()

    def means(self, scores: Array) -> Leveraged:
        """The mean of each row of `scores`, and within it under each arm, by the delta method through every step."""
        slopes = self._slopes(scores)
        values = slopes.reshape(len(slopes), -1) @ self.law.values.ravel()
        [own] = gradients({self.law: slopes}, [self.shares])
        if self.bridges:
            denominator, excess = self._denominator
            sandwich = self.counts.sandwich(_influence(self.shares, np.concatenate([own, denominator])))
            joint = sandwich.covariance
            found = Estimates(
                values, joint[:-1, :-1], sandwich.df[:-1], FirstStage(joint[-1, -1], joint[:-1, -1], excess)
            )
        else:
            sandwich = self.counts.sandwich(_influence(self.shares, own))
            found = Estimates(values, sandwich.covariance, sandwich.df)
        event = np.ptp(scores) * (len(np.unique(scores)) == 2)
        return self.leverage(event).carried_by(found, list(range(len(self.arms))) * len(scores))

    def leverage(self, event: float) -> LeverageCorrection:
        return LeverageCorrection.of_means(self.counts.rows, self._squared_leverages, event)

    def _slopes(self, scores: Array) -> Array:
        chosen = np.eye(self.law.values.size // self.law.values.shape[-1])[self.arms]
        return np.einsum("fy,ia->fiay", scores, chosen).reshape(-1, *self.law.values.shape)

    @cached_property
    def _squared_leverages(self) -> Sandwich:
        """A row's leverage on an arm is how far a change of its outcome moves that arm's probabilities."""
        [slopes] = gradients({self.law: self._slopes(np.eye(1, self.law.values.shape[-1]))}, [self.shares])
        moves = np.ptp(slopes, axis=1 + self.shares.nodes.index(self.law.nodes[-1]), keepdims=True)
        leverages = np.broadcast_to(moves, slopes.shape).reshape(len(self.arms), -1)
        return self.counts.squared(np.column_stack([*leverages, np.ones(leverages.shape[1])]))

    @cached_property
    def _denominator(self) -> tuple[Array, int]:
        """The slopes of one log denominator in the shares, and its surplus instruments.

        The answer is a product over bridges of sums over strata, each term divided by its table's
        determinant. Strata are weighed by their part in the whole law, which has no units.
        """
        whole = self._slopes(np.eye(self.law.values.shape[-1]))
        leverages = gradients({self.law: whole}, [bridge.proxies for bridge in self.bridges])
        seeds, excess = {}, 0.0
        for bridge, leverage in zip(self.bridges, leverages, strict=True):
            variances = np.einsum("swz,qswz->s", bridge.matrices, bridge.stacked(leverage) ** 2)
            rows, usable = _rows_by(self.counts, self.shares, bridge.cells), bridge.scores.ranks >= bridge.rank
            pooled = Denominator.of(bridge.matrices, bridge.scores, bridge.rank, rows, variances * usable)
            seeds[bridge.proxies], excess = (
                pooled.slopes.reshape(1, *bridge.proxies.values.shape),
                excess + pooled.excess,
            )
        return gradients(seeds, [self.shares])[0], math.ceil(round(excess, 6))


def bridge_rank_test(
    counts: CountTable, shares: Table, bridge: Inversion, rank: int, is_population: bool
) -> GroupedChiSquare | None:
    """The stronger of two tests that the hidden nodes have no more levels, corrected for the choice.

    In each stratum, the table of W by (the node, Z) has that rank. So has that of (W, the node's
    effects) by Z, in each arm.
    """
    step, source, z = bridge.step, bridge.source, bridge.step.treatment_proxies
    sides = (step.strata, step.outcome_proxies, (step.node, *z)), (bridge.cells, source.others(bridge.cells, z), z)
    tests = [test for each in sides if (test := _rank_test(counts, shares, source, each, rank, is_population))]
    best = min(tests, key=lambda test: test.p_value, default=None)
    return best and replace(best, p_value=min(1.0, len(tests) * best.p_value))


def _rank_test(
    counts: CountTable, shares: Table, source: Table, sides: Sequence[Names], rank: int, is_population: bool
) -> GroupedChiSquare | None:
    """`sides` has the nodes that pick a table, its rows and its columns. The largest that fit in memory are tested."""
    table = source.margin([node for side in sides for node in side])
    shape = tuple(map(table.size_of, sides))
    matrices, rows = np.maximum(table.values.reshape(shape), 0), _rows_by(counts, shares, sides[0])
    defined = (table.gaps.reshape(shape).max(axis=(1, 2)) == 0) & (rows > 0)
    tested = np.argsort(-rows * defined, kind="stable")[: min(defined.sum(), MAX_SLOPES // matrices[0].size ** 2)]
    if not len(tested):
        return None

    def covariance_of(slopes: Array) -> Array:
        """An earlier step has reweighted the rows, which is a design effect like any other."""
        spread = np.zeros((slopes.shape[-1], len(matrices), matrices[0].size))
        spread[:, tested] = slopes.transpose(2, 0, 1)
        [by_cell] = gradients({table: spread.reshape(-1, *table.values.shape)}, [shares])
        return counts.covariance(_influence(shares, by_cell))

    each = matrices.sum(axis=(1, 2)) * reciprocal(np.full(len(rows), POPULATION_ROWS) if is_population else rows)
    variances = matrices * each[:, None, None]
    return table_rank_test(matrices[tested], variances[tested], rank, None if is_population else covariance_of)


def _rows_by(counts: CountTable, shares: Table, nodes: Names) -> Array:
    return counts.rows.effective_n * shares.margin(nodes).values.ravel()


def _influence(shares: Table, slopes: Array) -> Array:
    by_cell = slopes.reshape(len(slopes), -1).T
    return np.asarray(by_cell - shares.values.ravel() @ by_cell)
