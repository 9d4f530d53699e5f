"""Least squares on the indicators of several factors, solved among their levels (Gaure 2013; Correia 2017)."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..errors import NotIdentifiedError
from .arrays import Array

# A column's equations are solved to this share of its size, which leaves eight digits even in a sparse network.
TOLERANCE = 1e-11
# Only a chain of thousands of levels, each linked to the next by a row or two, needs more steps.
MOST_STEPS = 20_000
# A level's numbers for this many columns fill a cache line. More at once take memory and save no time.
COLUMNS_AT_ONCE = 8


def nested(inner: Array, outer: Array) -> bool:
    """Whether rows that share a level of `inner`, numbered from 0, also share a value of `outer`."""
    values = np.empty(inner.max() + 1, outer.dtype)
    values[inner] = outer
    return bool(np.array_equal(values[inner], outer))


def singletons(factors: Sequence[Array], counts: Array | None) -> Array:
    """Mark the rows that are alone in a level, or come to be as others are marked (Correia 2015)."""
    marked = np.zeros(len(factors[0]), dtype=bool)
    sizes = [np.bincount(codes, counts) for codes in factors]
    while lone := [(size == 1)[codes] for size, codes in zip(sizes, factors, strict=True) if (size == 1).any()]:
        rows = np.flatnonzero(np.logical_or.reduce(lone) & ~marked)
        marked[rows] = True
        for size, codes in zip(sizes, factors, strict=True):
            np.subtract.at(size, codes[rows], 1)
    return marked


@dataclass(frozen=True)
class LevelSums:
    """Rows summed by level, as a summary that merges. They wait until they rival the levels in number."""

    levels: int
    waiting: tuple[tuple[Array, Array], ...]
    summed: Array | float = 0.0

    def merge(self, other: "LevelSums") -> "LevelSums":
        joined = LevelSums(self.levels, self.waiting + other.waiting, _added(self.summed, other.summed))
        crowded = sum(len(codes) for codes, _ in joined.waiting) > self.levels / 2
        return LevelSums(self.levels, (), joined.totals()) if crowded else joined

    def totals(self) -> Array:
        """One row a level."""
        if not self.waiting:
            return np.asarray(self.summed)
        codes, totals = (
            np.concatenate([codes for codes, _ in self.waiting]),
            np.empty((self.waiting[0][1].shape[1], self.levels)),
        )
        for j, total in enumerate(totals):
            total[:] = np.bincount(codes, np.concatenate([values[:, j] for _, values in self.waiting]), self.levels)
        return np.add(totals.T, self.summed, out=totals.T)


def _added(first: Array | float, second: Array | float) -> Array | float:
    return first if np.isscalar(second) else first + second


@dataclass(frozen=True)
class NormalEquations:
    """D'WD x = D'Wf, for the indicators D of some factors, the one with most levels first.

    That factor is eliminated exactly, and the others are found by conjugate gradients, preconditioned by their sizes.

    Attributes:
        sizes: For each factor, the weight in each of its levels.
        shared: For factors i < j, the weight in each pair of their levels, as a sparse matrix.
    """

    sizes: Sequence[Array]
    shared: dict[tuple[int, int], Any]

    @classmethod
    def of(cls, factors: Sequence[Array], weight: Array) -> "NormalEquations":
        from scipy import sparse

        pairs = [(i, j) for j in range(len(factors)) for i in range(j)]
        shared = {(i, j): sparse.csr_array((weight, (factors[i], factors[j]))) for i, j in pairs}
        return cls([np.bincount(codes, weight)[:, None] for codes in factors], shared)

    def solve(self, sums: Sequence[Array], squares: Array) -> list[Array]:
        """Each factor's effects, from its D'Wf (a row a level, a column a variable) and each variable's f'Wf."""
        effects = [np.empty(each.shape) for each in sums]
        for start in range(0, len(squares), COLUMNS_AT_ONCE):
            some = slice(start, start + COLUMNS_AT_ONCE)
            for own, found in zip(effects, self._solve([each[:, some] for each in sums], squares[some]), strict=True):
                own[:, some] = found
        return effects

    def _solve(self, sums: Sequence[Array], squares: Array) -> list[Array]:
        means = sums[0] / self.sizes[0]
        if len(sums) == 1:
            return [means]
        others = self._split(self._conjugate_gradients(np.vstack(sums[1:]) - self._from_first(means), squares))
        means -= self._in_first(others)
        return [means, *others.values()]

    def _conjugate_gradients(self, residual: Array, squares: Array) -> Array:
        sizes, solution = np.vstack(self.sizes[1:]), np.zeros_like(residual)
        going, direction, last = np.arange(len(squares)), np.zeros_like(residual), np.ones(len(squares))
        for _ in range(MOST_STEPS):
            energy = (residual**2 / sizes).sum(axis=0)
            # The equations are singular, so a column that is solved must stop, or rounding error would drive it.
            keep = energy > TOLERANCE**2 * squares[going]
            if not keep.any():
                return solution
            direction = residual / sizes + direction * (energy / last)
            going, direction, residual, last = going[keep], direction[:, keep], residual[:, keep], energy[keep]
            image = self._reduced(np.ascontiguousarray(direction))
            step = last / (direction * image).sum(axis=0)
            solution[:, going] += step * direction
            residual = residual - step * image
        raise NotIdentifiedError(
            "The absorbed columns are linked by too few rows for their effects to be told apart. Absorb their "
            "combination as one column, or leave one of them out."
        )

    def _reduced(self, stacked: Array) -> Array:
        """The Schur complement of the first factor, times the other factors' effects."""
        effects = self._split(stacked)
        image = {j: self.sizes[j] * own for j, own in effects.items()}
        for (i, j), weights in self.shared.items():
            if i:
                image[i] += weights @ effects[j]
                image[j] += weights.T @ effects[i]
        return np.vstack(list(image.values())) - self._from_first(self._in_first(effects))

    def _split(self, stacked: Array) -> dict[int, Array]:
        return dict(enumerate(np.split(stacked, np.cumsum([len(each) for each in self.sizes[1:-1]], dtype=int)), 1))

    def _in_first(self, effects: dict[int, Array]) -> Array:
        return np.asarray(sum(self.shared[0, j] @ own for j, own in effects.items()) / self.sizes[0])

    def _from_first(self, means: Array) -> Array:
        return np.vstack([self.shared[0, j].T @ means for j in range(1, len(self.sizes))])
