"""Least squares on the indicators of several factors, solved among their levels (Gaure 2013; Correia 2017)."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..errors import NotIdentifiedError
from .arrays import Array
from .merging import merge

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


@dataclass
class LevelSums:
    """Rows summed by level, as a summary that merges. They wait until they rival the levels in number.

    The sums may be the largest array of a fit, so they are handed on and not copied. That spends the summary.
    """

    levels: int
    waiting: tuple[tuple[Array, Array], ...]
    summed: Array | None = None

    def merge(self, other: "LevelSums") -> "LevelSums":
        summed = merge(self._spend(), other._spend())
        joined = LevelSums(self.levels, self.waiting + other.waiting, summed)
        crowded = summed is not None or sum(len(codes) for codes, _ in joined.waiting) > self.levels / 2
        return LevelSums(self.levels, (), joined.totals()) if crowded else joined

    def totals(self) -> Array:
        """One row a level."""
        if (summed := self._spend()) is None:
            summed = np.zeros((self.levels, self.waiting[0][1].shape[1]))
        totals = np.require(summed, requirements=["C", "W"])
        width = totals.shape[1]
        for codes, values in self.waiting:
            np.add.at(totals.reshape(-1), (codes * width + np.arange(width)[:, None]).ravel(), values.T.ravel())
        return totals

    def _spend(self) -> Array | None:
        """A second use raises an error, where it would otherwise count rows twice."""
        summed: Array | None = vars(self).pop("summed")
        return summed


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

    def solve(self, sums: Sequence[Array], squares: Array) -> Array:
        """Overwrite each factor's D'Wf (a row a level, a column a variable) with its effects, to save memory.

        `squares` holds each variable's f'Wf, and the answer is what the effects leave of it.
        """
        left = squares.copy()
        for start in range(0, len(squares), COLUMNS_AT_ONCE):
            some = slice(start, start + COLUMNS_AT_ONCE)
            for own, found in zip(sums, self._solve([each[:, some] for each in sums], squares[some]), strict=True):
                left[some] -= np.einsum("lj,lj->j", found, own[:, some])
                own[:, some] = found
        return left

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
