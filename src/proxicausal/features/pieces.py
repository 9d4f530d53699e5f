"""Products of lines, hinges and steps, and the stepwise search that finds those which predict some targets.

It is Friedman's (1991) adaptive regression spline, with steps beside the hinges and several targets at once.
Each round scores every knot from sums in bins, and then judges the best candidates exactly.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from scipy import special

from ..data import Block
from ..numerics.arrays import NEW_SHARE, Array, orthonormal_forms

# A column has a bin for this many rows, within this range. A hinge between two knots of so many loses next to nothing.
ROWS_A_BIN, BIN_RANGE = 100, (8, 20)
# Neighbouring knots give nearly the same term, so all of a column's count as this many tests.
TESTS_A_COLUMN = 8
# The chance that noise alone adds a term. It is mild, since a needless term costs one degree of freedom.
ENTRY_LEVEL = 0.2
# A term that was chosen stays while it brings this share of its price.
STAYING_SHARE = 0.5
# Products of more pieces than this mark too few rows to be found.
MOST_PIECES = 3
# The limits of a search's time: its rounds, and in each the terms that are extended and the pairs judged exactly.
ROUNDS, MOST_PARENTS, SHORTLIST = 6, 32, 24
# A later round is the last if it gains less than this many of the cheapest term's price.
SLOW_ROUND = 3
# A term whose variance lies in fewer rows than this would fit their noise.
FEWEST_ROWS = 10
# Candidates that span the same are told apart by their order, and not by rounding error.
TIE_BREAK = 1e-7


class Piece(NamedTuple):
    """A column itself if `side` is 0; otherwise the step or the hinge on that side of the knot."""

    column: int
    side: int = 0
    knot: float = 0.0
    step: bool = False

    def of(self, columns: Array) -> Array:
        if not self.side:
            return columns[:, self.column]
        beyond = self.side * (columns[:, self.column] - self.knot)
        return beyond > 0 if self.step else np.maximum(beyond, 0)


Product: TypeAlias = tuple[Piece, ...]


def product_values(products: Sequence[Product], columns: Array) -> Array:
    """One row a product."""
    pieces = {piece: piece.of(columns) for piece in {piece for product in products for piece in product}}
    out = np.ones((len(products), len(columns)))
    for row, product in zip(out, products, strict=True):
        for piece in product:
            row *= pieces[piece]
    return out


def basis_of(sample: Block, values: Array) -> Array:
    """Columns with the same span, whose weighted products sum to the identity."""
    return (orthonormal_forms(sample.gram(values), np.eye(values.shape[1])).T @ values.T).T


def beyond(sample: Block, values: Array, basis: Array) -> Array:
    """What a `basis` leaves of some `values`, with zeros for rounding error, which would pass for a term."""
    slopes = sample.cross(values, basis) if basis.shape[1] < values.shape[1] else sample.cross(basis, values).T
    net = (slopes @ basis.T).T
    np.subtract(values, net, out=net)
    left = _squares(sample, net)
    net[:, left <= NEW_SHARE * (left + np.sum(slopes**2, axis=1))] = 0
    return net


def _squares(sample: Block, values: Array) -> Array:
    return np.asarray(np.vecdot(values.T, values.T * sample.weight if sample.weighted else values.T))


@dataclass(frozen=True, eq=False)
class PieceSearch:
    """On a sample's standardised `columns`.

    Attributes:
        among: The columns that are searched, the most promising first.
        discounts: For each column, what dependence between rows does to the variance of its scores.
    """

    sample: Block
    columns: Array
    among: Sequence[int]
    discounts: Array

    def find(self, targets: Array, basis: Array, most: int, start: Sequence[Product] = ()) -> list[Product]:
        """For what `basis` leaves: add the product whose χ² most exceeds its price, and drop any that falls short."""
        sample, chosen, targets = self.sample, list(start), beyond(self.sample, targets, basis)
        known: dict[Product, Array] = {}

        def net(products: Sequence[Product]) -> Array:
            """Many candidates come back in later rounds."""
            fresh = [each for each in products if each not in known]
            values = product_values(fresh, self.columns).T
            values /= np.sqrt(_squares(sample, values)).clip(np.finfo(float).tiny)
            known.update(zip(fresh, beyond(sample, values, basis).T, strict=True))
            return np.array([known[each] for each in products]).reshape(-1, len(basis)).T

        for round_ in range(ROUNDS):
            held = basis_of(sample, net(chosen))
            left = beyond(sample, targets, held)
            whitener = orthonormal_forms(sample.gram(left) / sample.weight.sum(), np.eye(left.shape[1]))
            if not whitener.size:
                break
            parents = _parents(chosen) + [(Piece(j),) for j in self.among if not round_]
            offered = self._shortlist(list(dict.fromkeys(parents))[:MOST_PARENTS], left @ whitener)
            pool = [*chosen, *(each for each in offered if each not in chosen)]
            if not pool:
                break
            values = np.vstack([net(pool).T, whitener.T @ targets.T]).T
            old, new, _ = np.hsplit(values, [len(chosen), len(pool)])
            prices = self._prices(pool, chosen, np.hstack([old, beyond(sample, new, held)]), left @ whitener)
            gram = sample.gram(values)
            kept = stepwise(gram, prices, len(chosen), most)
            if kept == list(range(len(chosen))):
                break
            chosen = self._with_best_steps([pool[i] for i in kept], values[:, kept], targets @ whitener)
            fall = whitener.shape[1] * sample.weight.sum() - np.trace(gram[len(pool) :, len(pool) :])
            if round_ and fall < SLOW_ROUND * prices.min():
                break
        return chosen

    def _with_best_steps(self, products: list[Product], net: Array, targets: Array) -> list[Product]:
        """Move each step to its best place among all the rows: a misplaced one leaves an error of first order."""
        sample, found = self.sample, []
        slopes = np.linalg.solve(sample.gram(net), sample.cross(net, targets))
        left = targets - net @ slopes
        for product, own, slope in zip(products, product_values(products, self.columns), slopes, strict=True):
            slope = slope / np.sqrt(sample.sum(own**2))
            left += np.outer(own, slope)
            for i, piece in enumerate(product):
                if piece.step:
                    rest = product_values([product[:i] + product[i + 1 :]], self.columns)[0]
                    gains = sample.weight * rest * (2 * left @ slope - rest * (slope @ slope))
                    distinct, positions = self._sorted[piece.column]
                    cuts = -piece.side * np.cumsum(np.bincount(positions, gains))[:-1]
                    at = int(np.argmax(cuts >= cuts.max() - TIE_BREAK))
                    product = (*product[:i], piece._replace(knot=distinct[at : at + 2].mean()), *product[i + 1 :])
            left -= np.outer(product_values([product], self.columns), slope)
            found.append(product)
        return found

    def _prices(self, products: Sequence[Product], chosen: Sequence[Product], net: Array, left: Array) -> Array:
        """The fall in squares that each must bring: Bonferroni's χ², times its robust variance over the usual one.

        `net` is overwritten.
        """
        sample, squares, tiny = self.sample, np.square(net, out=net), np.finfo(float).tiny
        spread, each = sample.sum(squares), sample.weight**2 / sample.count
        robust = (each * np.mean(left**2, axis=1)) @ squares / spread.clip(tiny)
        rows = spread**2 / (each @ np.square(squares, out=squares)).clip(tiny)
        active = {piece.column for own in chosen for piece in own}
        # A column that is in the model is likelier to be needed again, so it competes with fewer.
        fewer = np.sqrt(len(active) * len(self.among))
        choices = {j: fewer if j in active else len(self.among) for j in self.among}
        tests = [np.prod([choices[p.column] * (TESTS_A_COLUMN if p.side else 1) for p in own[-2:]]) for own in products]
        discounts = [min(self.discounts[piece.column] for piece in own) for own in products]
        prices = special.chdtri(left.shape[1], ENTRY_LEVEL / np.array(tests)) * robust.clip(1) * discounts
        return np.where((rows >= FEWEST_ROWS) & (spread > NEW_SHARE), prices, np.inf)

    @cached_property
    def _sorted(self) -> dict[int, tuple[Array, Array]]:
        """Each searched column's distinct values, and each row's place among them."""
        return {j: np.unique(self.columns[:, j], return_inverse=True) for j in self.among}

    @cached_property
    def _bins(self) -> tuple[Array, Array, Any, Array]:
        """For each searched column, the knot below each bin (NaN if none) and its mean; and the bins' indicators.

        The indicators leave out each column's fullest bin, given last: its sums are what the others leave.
        """
        from scipy import sparse

        weight = self.sample.weight
        count = int(np.clip(self.sample.count.sum() // ROWS_A_BIN, *BIN_RANGE))
        knots, places = np.full((len(self.among), count), np.nan), []
        for i, (distinct, positions) in enumerate(self._sorted.values()):
            below = np.cumsum(np.bincount(positions, weight))
            # An irrational offset keeps the quantiles off the steps, where rounding would decide.
            ends = np.searchsorted(below, np.arange(1, count) * (below[-1] - np.sqrt(1e-5)) / count)
            ends = np.unique(ends.clip(max=len(distinct) - 2)) if len(distinct) > 1 else ends[:0]
            if len(distinct) > 2:
                knots[i, 1 : 1 + len(ends)] = (distinct[ends] + distinct[ends + 1]) / 2
            places.append(i * count + np.searchsorted(ends, np.arange(len(distinct)))[positions])
        cells = np.array(places)
        sizes, totals = (
            np.bincount(cells.ravel(), (each * weight).ravel(), knots.size).reshape(knots.shape)
            for each in (np.ones(cells.shape), self.columns.T[self.among])
        )
        fullest = sizes.argmax(axis=1)
        kept = np.arange(len(knots)) * count + fullest != cells.T
        starts = np.append(0, np.cumsum(kept.sum(axis=1)))
        indicators = sparse.csc_array((np.ones(starts[-1]), cells.T[kept], starts), shape=(knots.size, len(weight)))
        return knots, totals / sizes.clip(np.finfo(float).tiny), indicators, fullest

    def _shortlist(self, parents: Sequence[Product], left: Array) -> list[Product]:
        """For the best pairs of a parent and a column: their product, and the best step and hinge on either side."""
        knots, means, indicators, fullest = self._bins
        factors = np.ascontiguousarray(np.column_stack([left[:, 0], left]))
        sums = np.empty((len(parents), *knots.shape, factors.shape[1]))
        for out, own in zip(sums, product_values(parents, self.columns), strict=True):
            factors[:, 0], weighted = own, own * self.sample.weight
            out[:] = (indicators @ (factors * weighted[:, None])).reshape(out.shape)
            out[range(len(knots)), fullest] = weighted @ factors - out.sum(axis=1)
        line, steps, hinges = _gains(sums, means, knots)
        promise = line + np.maximum(steps.max(axis=2), hinges.max(axis=2))
        for row, own in zip(promise, parents, strict=True):
            row[[self.among.index(piece.column) for piece in own]] = 0
        promise = promise.ravel() * (1 - TIE_BREAK * np.arange(promise.size))
        found: dict[frozenset[Piece], Product] = {}
        for cell in np.argsort(-promise)[: min(SHORTLIST, np.count_nonzero(promise))].tolist():
            i, j = divmod(cell, len(knots))
            pieces = [Piece(self.among[j])] if parents[i] else []
            for gains, step in ((hinges[i, j], False), (steps[i, j], True)):
                if gains.max() > 0:
                    knot = float(knots[j, np.argmax(gains * (1 - TIE_BREAK * np.arange(len(gains))))])
                    outwards = 1 if knot > 0 else -1
                    sides = (outwards, -outwards) if parents[i] else (outwards,)
                    pieces += [Piece(self.among[j], side, knot, step) for side in sides]
            for piece in pieces:
                found.setdefault(frozenset((*parents[i], piece)), (*parents[i], piece))
        return list(found.values())


def _parents(chosen: Sequence[Product]) -> list[Product]:
    """Each chosen product; what is left of it without one piece, so that its knots can move; and its columns."""
    found: list[Product] = [()]
    for own in chosen:
        found += [own, *(own[:i] + own[i + 1 :] for i in range(len(own))), *((Piece(p.column),) for p in own)]
    return [each for each in dict.fromkeys(found) if len(each) < MOST_PIECES]


def _gains(sums: Array, means: Array, knots: Array) -> tuple[Array, Array, Array]:
    """What p·x explains beyond a parent p; and beyond both, p times the step and the hinge at each knot.

    `sums` has Σ p² and then Σ p r, by parent, column and bin. Within a bin, x is taken at its mean.
    """
    x, at, tiny = means[..., None], np.nan_to_num(knots)[..., None], np.finfo(float).tiny
    above = np.triu(np.ones((knots.shape[1],) * 2))
    d0, d1, d2 = (above @ (sums[..., :1] * x**power) for power in range(3))
    n0, n1 = above @ sums[..., 1:], above @ (sums[..., 1:] * x)
    size = d0[:, :, :1].clip(tiny)
    centre = d1[:, :, :1] / size
    spread = np.maximum(d2[:, :, :1] - centre * d1[:, :, :1], NEW_SHARE * size)
    level, slope = n0[:, :, :1] / size, (n1[:, :, :1] - centre * n0[:, :, :1]) / spread

    def gain(score: Array, square: Array, with_parent: Array, with_line: Array) -> Array:
        with_line = with_line - centre * with_parent
        net = square - with_parent**2 / size - with_line**2 / spread
        score = score - level * with_parent - slope * with_line
        explained = np.einsum("...i,...i", score, score)
        usable = (net > NEW_SHARE * size)[..., 0] & ~np.isnan(knots)
        return np.divide(explained, net[..., 0], out=np.zeros_like(explained), where=usable)

    hinges = gain(n1 - at * n0, d2 - 2 * at * d1 + at**2 * d0, d1 - at * d0, d2 - at * d1)
    return np.sum(slope**2 * spread, axis=(2, 3)), gain(n0, d0, d0, d1), hinges


def stepwise(gram: Array, prices: Array, held: int, most: int) -> list[int]:
    """The candidates kept, by Efroymson's (1960) sweeps. The first `held` start in.

    The targets end `gram`, which is swept in place.
    """
    count, kept = len(prices), list[int]()
    prices = prices * (1 + TIE_BREAK * np.arange(count))

    def toggle(j: int) -> None:
        pivot, column = gram[j, j], gram[j].copy()
        gram[:] -= np.outer(column, column / pivot)
        gram[j] = gram[:, j] = column / abs(pivot)
        gram[j, j] = -1 / pivot
        kept.remove(j) if j in kept else kept.append(j)

    for j in range(held):
        if gram[j, j] > NEW_SHARE:
            toggle(j)
    for _ in range(2 * count):
        pivots = np.diag(gram)[:count]
        gains = np.sum(gram[:count, count:] ** 2, axis=1) / np.abs(pivots).clip(np.finfo(float).eps)
        entering, staying = np.where(pivots > NEW_SHARE, gains - prices, 0), (gains - STAYING_SHARE * prices)[kept]
        if kept and staying.min() < 0:
            toggle(kept[int(staying.argmin())])
        elif len(kept) < most and entering.max() > 0:
            toggle(int(entering.argmax()))
        else:
            break
    return kept
