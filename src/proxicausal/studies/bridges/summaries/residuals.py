"""The proxies, the treatment and the outcome net of the covariates, and their Gram matrix in each fold."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from operator import methodcaller
from typing import Any

import numpy as np

from ....data import Block, Folds, Rows
from ....data.panels import clustered_by
from ....errors import DataError
from ....numerics.arrays import COLLINEAR_SHARE, Array
from ....numerics.merging import merge_all, scramble

FOLDS = 5
# Up to this many columns of a kind, the folds' Gram matrices cost less than the passes that would avoid them.
EXACT_COLUMNS = 400
# A wider kind is searched within this many principal components, and this many further directions for each fold.
COMPONENTS, SEARCHED = 48, 12
# Steps of subspace iteration. Each multiplies a factor's lead over the noise by the ratio of their sizes.
STEPS = 3
# A column whose variance rests on r rows counts r / (r + the first) times, and under the second not at all.
# One person with two rare codes would otherwise be the strongest link between the two kinds.
HALF_WEIGHT_ROWS, FEWEST_ROWS = 10, 5
# Residuals of no more numbers than this (128 MB) are kept between passes.
HELD_CELLS = 2**24
# Each column has an effect for each absorbed level; this many take 256 MB.
MAX_EFFECT_CELLS = 2**25

# The rows of each fold as columns, scaled so that the products of all folds add up to a correlation matrix.
ByFold = dict[int, Array]


@dataclass(frozen=True, eq=False)
class Residuals:
    """The encoded columns of `roles`, less their regression on the `given` ones and any fixed effects.

    The first two roles are the proxies.

    Attributes:
        net: Gives them for a block, one row a column.
        trust: How much each counts: less for a rare proxy, and 0 where nothing is left.
        factors: That, over its standard deviation.
        sketch: Each one's products with `COMPONENTS` columns of noise. Only copies share a row of it.
    """

    rows: Rows
    roles: tuple[str, ...]
    folds: Folds
    net: Callable[[Block], Array]
    trust: Array
    factors: Array
    sketch: Array

    @classmethod
    def of(cls, rows: Rows, roles: tuple[str, ...], given: tuple[str, ...]) -> "Residuals":
        layout, absorbed, size = rows.layout, rows.absorbed, 1 + rows.layout.width(*given)
        if absorbed and absorbed.coefficients(()) * layout.width(*roles) > MAX_EFFECT_CELLS:
            raise DataError(f"The proxies' fixed effects are over {MAX_EFFECT_CELLS:,} numbers. Use fewer columns.")
        # The rows of a level share their residuals' noise, so they are held out together.
        apart = absorbed.clusters[:1] if absorbed and not rows.sampling.clustered else []
        folds = (clustered_by(rows, apart) if apart else rows).folds(FOLDS)
        matrix = rows.net(*given, *roles) or methodcaller("matrix", *given, *roles)
        cross, squares, fourths = (each / rows.n for each in rows.reduce(partial(_first_sums, matrix, size, folds)))
        own, cross, squares = cross[:size], cross[size:], squares[size:]
        slopes = np.linalg.lstsq(own[:, :size], cross[:, :size].T)[0].T
        left = squares - np.vecdot(cross[:, :size], slopes)
        varies = (left > COLLINEAR_SHARE * squares) & ~getattr(matrix, "explained", np.zeros(1, bool))[-len(left) :]
        support = rows.n * squares**2 / fourths[size:].clip(np.finfo(float).tiny)
        trust = varies * (support >= FEWEST_ROWS) * support / (support + HALF_WEIGHT_ROWS)
        trust[layout.width(*roles[:2]) :] = varies[layout.width(*roles[:2]) :]
        factors = trust / np.sqrt(np.where(varies, left, 1))
        sketch = (cross[:, size:] - slopes @ own[:, size:]) * factors[:, None]
        return cls(rows, roles, folds, partial(_net, matrix, slopes), trust, factors, sketch)

    def span(self, *roles: str) -> slice:
        """Where some neighbouring roles lie."""
        start = self.rows.layout.width(*self.roles[: self.roles.index(roles[0])])
        return slice(start, start + self.rows.layout.width(*roles))

    def reduce(self, summarise: Callable[[ByFold], Any]) -> Any:
        if self.rows.stored_rows * len(self.factors) <= HELD_CELLS:
            return merge_all(map(summarise, self._held))
        return self._pass(summarise)

    @cached_property
    def _held(self) -> list[ByFold]:
        return self._pass(lambda folds: [folds])  # type: ignore[no-any-return]

    def _pass(self, summarise: Callable[[ByFold], Any]) -> Any:
        by_fold = partial(_by_fold, self.net, self.factors / np.sqrt(self.rows.n), self.folds)
        return self.rows.reduce(lambda block: summarise(by_fold(block)))


def _first_sums(matrix: Callable[[Block], Array], given: int, folds: Folds, block: Block) -> tuple[Array, ...]:
    noise = scramble(folds.keys(block)[:, None] + np.arange(COMPONENTS, dtype=np.uint64), 0) / 2.0**63 - 1
    columns = matrix(block)
    cross, squares = block.cross(columns, np.hstack([columns[:, :given], noise])), np.square(columns)
    return cross, block.sum(squares), (block.weight**2 / block.count) @ np.square(squares)


def _net(matrix: Callable[[Block], Array], slopes: Array, block: Block) -> Array:
    given, own = np.vsplit(matrix(block).T, [slopes.shape[1]])
    fitted = slopes @ given
    return np.asarray(np.subtract(own, fitted, out=fitted))


def _by_fold(net: Callable[[Block], Array], factors: Array, folds: Folds, block: Block) -> ByFold:
    residuals, fold = net(block), folds(block)
    residuals *= factors[:, None]
    if block.weighted:
        residuals *= np.sqrt(block.weight)
    return {int(each): residuals.compress(fold == each, axis=1) for each in np.unique(fold)}


@dataclass(frozen=True)
class Basis:
    """The directions in which one kind of proxy is searched: all of them, where `axes` is `None`.

    Otherwise the first `COMPONENTS` axes serve every fit, and each fit has `SEARCHED` more, found
    without the fold that it holds out. Fit number `FOLDS` holds out nothing.
    """

    span: slice
    axes: Array | None = None

    @property
    def size(self) -> int:
        return self.span.stop - self.span.start if self.axes is None else self.axes.shape[1]

    def open_to(self, fit: int) -> Array:
        if self.axes is None:
            return np.arange(self.size)
        return np.r_[:COMPONENTS, COMPONENTS + fit * SEARCHED + np.arange(SEARCHED)]

    def __call__(self, residuals: Array) -> Array:
        return residuals[self.span] if self.axes is None else self.axes.T @ residuals[self.span]

    def in_columns(self, forms: Array) -> Array:
        return forms if self.axes is None else self.axes @ forms


def searched(residuals: Residuals, z: slice, w: slice, causes: slice, outcome: slice) -> list[Basis]:
    """Subspace iteration (Halko, Martinsson and Tropp 2011), so that time and memory are linear in the columns.

    Each kind's leading components whiten it, roughly, and each fit's own directions follow its
    covariances with the other kind's and with the treatment (for W) or the outcome (for Z).
    """
    bases = [Basis(span) for span in (z, w)]
    if max(each.size for each in bases) <= EXACT_COLUMNS:
        return bases
    components = [np.linalg.qr(residuals.sketch[span])[0] for span in (z, w)]
    own = [np.tile(each[:, :SEARCHED], (FOLDS + 1, 1, 1)) for each in components]
    for _ in range(STEPS):
        sums = residuals.reduce(partial(_step, (z, w), (outcome, causes), tuple(components), tuple(own)))
        for side, (spread, cross) in enumerate(sums):
            components[side], variances, _ = np.linalg.svd(spread, full_matrices=False)
            shrunk = components[side] * np.maximum(1 - 2 / (1 + variances), 0)
            own[side] = np.linalg.qr(cross - shrunk @ (components[side].T @ cross))[0][:, :, :SEARCHED]
    for side, basis in enumerate(bases):
        if basis.size > EXACT_COLUMNS:
            beyond = [np.linalg.qr(np.hstack([components[side], each]))[0][:, COMPONENTS:] for each in own[side]]
            bases[side] = Basis(basis.span, np.hstack([components[side], *beyond]))
    return bases


def _step(
    sides: Sequence[slice], targets: Sequence[slice], components: Sequence[Array], own: Sequence[Array], folds: ByFold
) -> tuple[tuple[Array, Array], ...]:
    residuals = np.hstack(list(folds.values()))
    fold = np.repeat(list(folds), [each.shape[1] for each in folds.values()])
    fits = np.arange(FOLDS + 1)[:, None, None]
    trains = (fold != fits) | (fits == FOLDS)
    found = []
    for side, other in ((0, 1), (1, 0)):
        columns, target = residuals[sides[side]], residuals[targets[side]][: SEARCHED // 4]
        theirs = (np.hstack(list(own[other])).T @ residuals[sides[other]]).reshape(FOLDS + 1, -1, len(fold))
        partners = np.concatenate([np.tile(target, (FOLDS + 1, 1, 1)), theirs], axis=1)[:, :SEARCHED] * trains
        cross = (partners.reshape(-1, len(fold)) @ columns.T).reshape(FOLDS + 1, -1, len(columns))
        found.append((columns @ (components[side].T @ columns).T, cross.mT))
    return tuple(found)


def fold_grams(residuals: Residuals, bases: Sequence[Basis]) -> Array:
    """One for each fold, and a last for the rows that are never held out."""
    found = residuals.reduce(partial(_grams, bases))
    size = sum(each.size for each in bases)
    return np.array([found.get(fold, np.zeros((size, size))) for fold in range(FOLDS + 1)])


def _grams(bases: Sequence[Basis], folds: ByFold) -> dict[int, Array]:
    values = {fold: np.vstack([basis(residuals) for basis in bases]) for fold, residuals in folds.items()}
    return {fold: each @ each.T for fold, each in values.items()}
