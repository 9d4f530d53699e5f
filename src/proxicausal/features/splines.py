"""Natural cubic splines, column by column."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import special

from ..data import Block, Rows, Variable
from ..numerics.arrays import Array, orthonormal_forms, weighted_gram
from ..numerics.histograms import histograms, quantile_sample
from ..numerics.order_statistics import weighted_quantiles

# Harrell's four knots: two bends a column, and a straight line through each tail.
KNOT_LEVELS = (0.05, 0.35, 0.65, 0.95)
# Knots grow as the seventh root of the rows, which suits a smooth curve: four at 1,000 rows, and seven at 50,000.
KNOT_GROWTH = 1.5
# The outer knots leave at least this share of the rows in each straight tail.
THINNEST_TAIL = 0.005


@dataclass(frozen=True)
class AdditiveBlock:
    """Natural cubic splines of each column: the column itself, and its bends.

    In the sample that fixed them, a column's bends have unit variance, and are uncorrelated with
    each other, with the column and with the constant. A column with few values has fewer, or none.

    Attributes:
        width: The number of columns.
        curved: The columns that have bends.
        knots: One row for each of those.
        forms: For each of those, its bends as combinations of (1, x, the raw spline terms).
        kept: Which of those bends exist.
    """

    width: int
    curved: Array
    knots: Array
    forms: Array
    kept: Array

    @classmethod
    def fit(
        cls, columns: Array, weight: Array | None = None, levels: tuple[float, ...] = KNOT_LEVELS
    ) -> "AdditiveBlock":
        """`columns` holds a sample of standardised columns, one row a row."""
        weight = np.ones(len(columns)) if weight is None else weight
        knots = np.array([_knots(column, weight, levels) for column in columns.T]).reshape(-1, len(levels))
        curved = np.flatnonzero(np.all(np.diff(knots, axis=1) > 0, axis=1))
        forms = np.zeros((len(curved), len(levels) - 2, len(levels)))
        for own, terms in zip(forms, _spline_terms(columns[:, curved], knots[curved]), strict=True):
            bends = orthonormal_forms(weighted_gram(terms.T, weight / weight.sum()), np.eye(len(levels)))[:, 2:]
            own[: bends.shape[1]] = bends.T
        return cls(columns.shape[1], curved, knots[curved], forms, np.abs(forms).sum(axis=2) > 0)

    @property
    def owners(self) -> Array:
        """The column that each feature belongs to."""
        return np.concatenate([np.arange(self.width), self.curved[np.nonzero(self.kept)[0]]])

    @property
    def size(self) -> int:
        return self.width + int(self.kept.sum())

    def of_columns(self, start: int, end: int) -> "AdditiveBlock":
        """The splines of a run of the columns."""
        own = self.only((self.curved >= start) & (self.curved < end))
        return replace(own, width=end - start, curved=own.curved - start)

    def only(self, own: Array) -> "AdditiveBlock":
        """With the bends of just some of the `curved` columns."""
        return AdditiveBlock(self.width, self.curved[own], self.knots[own], self.forms[own], self.kept[own])

    def bends(self, columns: Array) -> Array:
        x = columns.T[self.curved][:, None]
        beyond = np.maximum(x - self.knots[:, :, None], 0)
        terms = np.empty((len(x), 2 + beyond.shape[1], len(columns)))
        terms[:, :1], terms[:, 1:2] = 1, x
        np.multiply(np.square(beyond, out=terms[:, 2:]), beyond, out=terms[:, 2:])
        found = self._of_cubes @ terms
        return (found.reshape(self.kept.size, len(columns)) if self.kept.all() else found[self.kept]).T

    @cached_property
    def _of_cubes(self) -> Array:
        """The bends as combinations of 1, x and the cube beyond each knot, which spares work on every row."""
        unit = np.broadcast_to(np.eye(self.knots.shape[1]), (*self.knots.shape, self.knots.shape[1]))
        return np.concatenate([self.forms[..., :2], self.forms[..., 2:] @ _natural(unit, self.knots)], axis=2)

    def __call__(self, columns: Array) -> Array:
        """The columns, and then all their bends."""
        return np.vstack([columns.T, self.bends(columns).T]).T


def _knots(column: Array, weight: Array, levels: tuple[float, ...]) -> Array:
    """Quantiles. Where ties merge some, they are spread between the rest, so that none moves out into a thin tail.

    A column that nearly always has one value gets the quantiles of its distinct values. An indicator's stay merged.
    """
    if np.all((column == column.min()) | (column == column.max())):
        return np.zeros(len(levels))
    knots = np.unique(weighted_quantiles(column, weight, np.array(levels)))
    if len(knots) == len(levels):
        return knots
    if len(knots) > 1:
        return np.quantile(knots, np.linspace(0, 1, len(levels)))
    return np.quantile(np.unique(column), levels)


def _spline_terms(columns: Array, knots: Array) -> Array:
    """For each column, (1, x, truncated cubics that are linear beyond the outer knots) by rows."""
    beyond = np.maximum(columns.T[:, None, :] - knots[:, :, None], 0)
    return np.concatenate([np.ones_like(beyond[:, :1]), columns.T[:, None], _natural(beyond**3, knots)], axis=1)


def _natural(cubes: Array, knots: Array) -> Array:
    """The combinations of truncated cubes whose squares and cubes cancel beyond the last knot."""
    slopes = (cubes[:, :-1] - cubes[:, -1:]) / (knots[:, -1:] - knots[:, :-1])[:, :, None]
    return np.asarray(slopes[:, :-1] - slopes[:, -1:])


class Heap(NamedTuple):
    """A column's floor (`side` −1) or ceiling (1), and the share of the rows on it. No spline follows a jump there."""

    name: str
    side: int
    end: float
    share: float = 0.0

    def step(self, values: Array) -> Array:
        return values >= self.end if self.side > 0 else values <= self.end


def fit_splines(rows: Rows, columns: Callable[[Block], Array], most_knots: int) -> AdditiveBlock:
    return splines_and_heaps(rows, columns, most_knots)[0]


def splines_and_heaps(
    rows: Rows,
    columns: Callable[[Block], Array],
    most_knots: int,
    fineness: float = 1,
    variables: Sequence[Variable] = (),
) -> tuple[AdditiveBlock, list[Heap]]:
    """One pass: splines of some standardised `columns`, and what lies on both ends of some numeric `variables`.

    There are more knots, further out, as the rows grow. They are equally spaced in normal scores, and do not
    depend on the order of the rows.
    """
    ends = [Heap(each.name, side, end) for each in variables for side, end in ((-1, each.low), (1, each.high))]

    def sums(block: Block) -> tuple[Array, Array]:
        on_ends = np.array([block.weight[end.step(block.column(end.name))].sum() for end in ends])
        return histograms(columns(block).T, block.weight if block.weighted else None), on_ends

    counts, on_ends = rows.reduce(sums)
    knots = int(np.clip(round(fineness * KNOT_GROWTH * rows.effective_n ** (1 / 7)), len(KNOT_LEVELS), most_knots))
    outer = special.ndtri(np.clip(rows.effective_n**-0.5, THINNEST_TAIL, KNOT_LEVELS[0]))
    levels = special.ndtr(np.linspace(outer, -outer, knots))
    splines = AdditiveBlock.fit(quantile_sample(counts, round(5 / THINNEST_TAIL)), levels=tuple(levels))
    return splines, [end._replace(share=total / rows.n) for end, total in zip(ends, on_ends.tolist(), strict=True)]
