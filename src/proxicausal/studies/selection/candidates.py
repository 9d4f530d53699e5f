"""The sets of proxies that a rule tries: all of them, or those from a shortlist."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import combinations

import numpy as np

from ...errors import DataError
from ...numerics.arrays import Array
from .moments import SecondMoments
from .structure.effects import Structure

# A shortlist has this many more columns of each kind than there are confounders.
SPARE_COLUMNS = 3


@dataclass(frozen=True)
class Shape:
    """How many treatment proxies, outcome proxies and auxiliary variables a rule takes."""

    treatment_proxies: int
    outcome_proxies: int
    auxiliary: int = 0

    @property
    def size(self) -> int:
        return self.treatment_proxies + self.outcome_proxies + self.auxiliary

    def count(self, columns: int) -> int:
        """The sets that can be drawn from so many columns."""
        orders = math.prod(map(math.factorial, vars(self).values()))
        return math.perm(columns, self.size) // orders


@dataclass(frozen=True)
class CandidateSets:
    """One row a set, holding positions of treatments."""

    treatment_proxies: Array
    outcome_proxies: Array
    auxiliary: Array

    def __len__(self) -> int:
        return len(self.treatment_proxies)

    def __getitem__(self, chosen: Array) -> "CandidateSets":
        return CandidateSets(self.treatment_proxies[chosen], self.outcome_proxies[chosen], self.auxiliary[chosen])


@dataclass(frozen=True)
class Pool:
    """The columns from which one target's sets are drawn. Without `outcome_side`, any column may play any part."""

    treatment_side: Array
    outcome_side: Array | None = None

    def candidates(self, shape: Shape) -> CandidateSets:
        a, b, extra = shape.treatment_proxies, shape.outcome_proxies, shape.auxiliary
        if self.outcome_side is None:
            table = self.treatment_side[_disjoint_subsets(len(self.treatment_side), (a, b, extra))]
            return CandidateSets(*np.split(table, [a, a + b], axis=1))
        left = self.treatment_side[_disjoint_subsets(len(self.treatment_side), (a, extra))]
        right = self.outcome_side[_disjoint_subsets(len(self.outcome_side), (b,))]
        left, right = np.repeat(left, len(right), axis=0), np.tile(right, (len(left), 1))
        return CandidateSets(left[:, :a], right, left[:, a:])


def count_sets(treatments: int, shapes: Sequence[Shape]) -> int:
    """The sets of a full search. Every treatment counts as a target, so that `targets` changes no answer."""
    return treatments * sum(shape.count(treatments - 1) for shape in shapes)


def whole_pool(moments: SecondMoments, target: int) -> Pool:
    """Every other treatment, in the order in which they were listed."""
    listed = np.array([moments.names.index(name) for name in moments.rows.layout.names("treatments")])
    return Pool(listed[listed != target])


def require_short_lists(treatments: int, confounders: int, shapes: Sequence[Shape], max_sets: int) -> None:
    side = np.arange(confounders + SPARE_COLUMNS)
    each = sum(
        Shape(shape.treatment_proxies, 0, shape.auxiliary).count(len(side))
        * math.comb(len(side), shape.outcome_proxies)
        for shape in shapes
    )
    if treatments * each > max_sets:
        raise DataError(
            f"Even from shortlists this search would try {treatments * each:,} sets of proxies, and max_sets is "
            f'{max_sets:,}. Raise it, or use method="auto", whose time grows slowly.'
        )


def short_pool(structure: Structure, target: int, confounders: int) -> Pool:
    """The columns that the fitted structure makes likeliest, and among those the strongest."""
    links, length = structure.fit.links, confounders + SPARE_COLUMNS
    others = np.delete(np.arange(len(links)), target)
    others = others[np.argsort(-structure.fit.relevance[others])]
    acting = ~structure.null & (np.arange(len(links)) != target)
    doubts = 2 * (acting | ~structure.fit.loaded) + links[:, acting].any(axis=1)
    treatment_side = others[np.argsort(doubts[others], kind="stable")[: min(length, (len(others) + 1) // 2)]]
    rest = others[~np.isin(others, treatment_side)]
    doubts = 2 * (links[target] | ~structure.fit.loaded) + links[treatment_side].any(axis=0)
    return Pool(treatment_side, rest[np.argsort(doubts[rest], kind="stable")[:length]])


@cache
def _disjoint_subsets(columns: int, sizes: tuple[int, ...]) -> Array:
    """Every way to draw subsets of these sizes without overlap, side by side in a row."""
    rows: list[tuple[int, ...]] = [()]
    for size in sizes:
        rows = [row + new for row in rows for new in combinations([j for j in range(columns) if j not in row], size)]
    return np.array(rows, dtype=np.intp).reshape(-1, sum(sizes))
