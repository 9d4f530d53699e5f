"""Random choices of rows, made by hashing their values.

A choice therefore depends on the seed and on which rows the table holds, but not on their order,
on the columns' order, names or units, or on whether repeated rows are counted or written out.
Copies of a row cannot be told apart, so they are chosen together, and common rows need care.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from ..numerics.arrays import Array
from ..numerics.merging import scramble
from .block import Block
from .profile import PERSON, TABLE
from .sampling import Passes, Sampling

# Distances are cut into this many steps for each row of the table: few rows share a step, and rounding
# error moves few across one.
STEPS_A_ROW = 4
# Keys are counted in at most this many buckets (2 MB).
MOST_BUCKETS = 2**18
# A bucket holds a common row if it exceeds the mean by this many rows, plus this many Poisson deviations.
CROWD_ROWS, CROWD_DEVIATIONS = 2, 4
# A row is ordinary within this many standard deviations, as nine in ten are in each column.
ORDINARY_SCORE = 1.7


def _distances(block: Block) -> Array:
    return sum(_standard_scores(block), np.zeros(len(block)))


def _standard_scores(block: Block) -> Iterator[Array]:
    """Their sizes, column by column; a category's is that of its level's indicator."""
    for name, variable in block.layout.variables.items():
        if variable.levels:
            counts = np.array(variable.counts or range(1, 1 + len(variable.levels)))  # a study may have made the levels
            yield np.sqrt((counts.sum() - counts) / np.maximum(counts, 1))[block.column(name)]
        elif (name, 0) not in block.layout.redundant:
            # fmax passes over a missing cell
            yield np.fmax(np.abs(np.subtract(block.column(name), variable.centre, dtype=float)) / variable.scale, 0)


@dataclass(frozen=True)
class RowKeys:
    """A key for each row of a table of `n`. `crowding` is about how many copies a row has, by bucket of keys."""

    n: float
    seed: int
    crowding: Array

    @classmethod
    def of(cls, rows: Passes, n: float, seed: int) -> "RowKeys":
        """One pass."""
        keys = cls(n, seed, np.ones(min(int(STEPS_A_ROW * n) + 1, MOST_BUCKETS)))
        counts = rows.reduce(keys._bucket_counts)
        usual = n / len(counts)
        crowded = counts > usual + CROWD_ROWS + CROWD_DEVIATIONS * np.sqrt(usual)
        return replace(keys, crowding=np.where(crowded, counts / max(usual, 1), 1))

    def __call__(self, block: Block) -> Array:
        if block.stacked:  # a fit must not learn a person from another imputed table
            return scramble(block.column(PERSON), self.seed)
        # An irrational offset keeps round values off the steps.
        return scramble(_distances(block) * (STEPS_A_ROW * self.n) + np.sqrt(0.5), self.seed)

    def copies(self, keys: Array) -> Array:
        return self.crowding[self._buckets(keys)]

    def thinned(self, block: Block, share: float) -> Block:
        """That `share` of the ordinary rows and more of the others, counted so that every sum is unbiased.

        The chance grows with the square of a row's weight and of its farthest column, as its part in a variance
        does. Outliers and rare levels are therefore all kept.
        """
        keys, farthest = self(block), reduce(np.maximum, _standard_scores(block))
        size = np.maximum(farthest / ORDINARY_SCORE, 1) * np.maximum(block.weight / block.count, 1)
        chance = np.minimum(share * size**2 * self.copies(keys), 1)
        chosen = np.flatnonzero(_uniform(scramble(keys, self.seed)) < chance)  # not the rows that a fit was tuned on
        return block.take(chosen).counted(block.count[chosen] / chance[chosen])

    def _buckets(self, keys: Array) -> Array:
        return (keys % np.uint64(len(self.crowding))).astype(np.intp)

    def _bucket_counts(self, block: Block) -> Array:
        return np.bincount(self._buckets(self(block)), block.count, len(self.crowding))


@dataclass(frozen=True)
class Folds:
    """Each row's fold, below `count`. A cluster, a PSU or a stretch of a series is never split.

    A common row gets `count` itself, and is never held out: the other folds would not represent the
    population without it, and no one copy of it can sway a fit.
    """

    keys: RowKeys
    count: int
    sampling: Sampling

    def __call__(self, block: Block) -> Array:
        if (groups := self.sampling.groups(block)) is not None:
            return (scramble(groups, self.keys.seed) % np.uint64(self.count)).astype(np.intp)
        keys = self.keys(block)
        return np.where(self.keys.copies(keys) > 1, self.count, (_uniform(keys) * self.count).astype(np.intp))


@dataclass(frozen=True)
class Drawn:
    """The rows of a sample, as a summary that merges."""

    blocks: tuple[Block, ...]

    @classmethod
    def of(cls, keys: RowKeys, share: float, imputations: int, block: Block) -> "Drawn":
        """A common row is the likelier to be drawn, and its count is scaled down to match."""
        if block.stacked:  # each person once
            block = block.take(block.column(PERSON) % imputations == block.column(TABLE))
            block = block.counted(block.count * imputations)
        own = keys(block)
        chance = np.minimum(share * keys.copies(own), 1)
        chosen = np.flatnonzero(_uniform(scramble(own, keys.seed + 1)) < chance)  # in every fold alike
        return cls((block.take(chosen).counted(block.count[chosen] * (share / chance[chosen])),))

    def merge(self, other: "Drawn") -> "Drawn":
        joined = Drawn(self.blocks + other.blocks)
        pending = sum(map(len, joined.blocks[1:]))
        return Drawn((joined.distinct(),)) if pending > 2 * len(self.blocks[0]) else joined

    def distinct(self) -> Block:
        block = Block.concatenate(self.blocks)
        _, first, position = np.unique(block.fingerprints(), return_index=True, return_inverse=True)
        return block.take(first).counted(np.bincount(position, block.count))

    def in_order(self, keys: RowKeys) -> Block:
        block = self.distinct()
        return block.take(np.lexsort([_distances(block), keys(block)]))


def _uniform(keys: Array) -> Array:
    return (keys >> np.uint64(11)) / 2.0**53
