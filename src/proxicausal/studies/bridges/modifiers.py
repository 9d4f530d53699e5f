"""The covariates with which the confounding varies, so that a bridge needs its own slope in W along them.

A bridge that lacks the term W·g(X) is biased by the product of two moments: that of its residual with Z·g(X),
which shows the term, and that of the effect's leverage with W·g(X), which shows that the treatment is out of
balance in it. As in double selection (Belloni, Chernozhukov and Hansen 2014), either is reason to fit the term.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import special

from ...data import Block
from ...features.curvature import BALANCED, CURVE_LEVEL
from ...features.pieces import stepwise
from ...features.screening import MOST_TERMS, PooledBridge
from ...numerics.arrays import NEW_SHARE, Array, independent_columns, inner_products, residual_forms
from ...safeguards.weak_proxies import STRONG_F
from .factors import ROLES, Factors

# One index for the outcome and one for each of three further arms. Their products with each other are terms too.
MOST_INDICES = 4


def modifying_indices(factors: Factors, count: int, fitted: Array) -> list[Array]:
    """One pass: for each of W's first `count` scores, the indices of the covariates that should multiply it.

    The first score is already multiplied by the `fitted` indices.
    """
    gram, (x, w, z, y, a) = factors.gram, map(factors.forms, ROLES)
    found = [x[:, :0]] * count
    if not x.size:
        return found
    a, y, w, z, scores, predictions = map(factors.net, (a, y[:, :1], w, z, *factors.scores(count)))
    pilot = PooledBridge.of_forms(gram, a, y, w, z, factors.rows.effective_n)
    instruments = predictions - a @ np.linalg.pinv(a.T @ gram @ a, hermitian=True) @ a.T @ gram @ predictions
    left = np.hstack([np.tile(pilot.residual, count), np.repeat(pilot.leverage, count, axis=1)])
    right = np.hstack([instruments, np.tile(scores, a.shape[1])])
    moments = _Moments.of(factors, left, right)
    for target in range(left.shape[1]):
        score = target % count
        given = np.hstack([np.eye(len(gram), 1), fitted if score == 0 else fitted[:, :0], found[score]])
        if found[score].shape[1] < MOST_INDICES:
            index = moments.index(target, given, least=0 if target < count else BALANCED**2)
            found[score] = np.hstack([found[score], index])
    return found


@dataclass(frozen=True)
class _Moments:
    """Of some standardised products t, with each covariate x that has the rows for a first stage of its own.

    Attributes:
        crosses: E[f t] for every feature f, though only 1 and the covariates are filled in.
        inflations: E[x² t²] / E[x²], but at least 1: what unequal spread does to the variance of E[x t].
    """

    factors: Factors
    candidates: Array
    crosses: Array
    inflations: Array

    @classmethod
    def of(cls, factors: Factors, left: Array, right: Array) -> "_Moments":
        rows, gram, end = factors.rows, factors.gram, 1 + factors.rows.layout.width("covariates")
        centres = gram[0, 1:end]
        sums = rows.reduce(partial(_sums, factors.features, centres, left, right))
        crosses, of_squares, fourth_powers, squares = (each / rows.n for each in sums)
        variances, squares = (each.clip(np.finfo(float).tiny) for each in (np.diag(gram)[1:end] - centres**2, squares))
        usable = _has_first_stage(factors, variances**2 / fourth_powers.clip(np.finfo(float).tiny))
        return cls(
            factors,
            factors.forms("covariates")[:, usable] / np.sqrt(variances[usable]),
            np.eye(len(gram), end) @ crosses / np.sqrt(squares),
            np.maximum(of_squares[usable] / variances[usable, None] / squares, 1),
        )

    def index(self, target: int, given: Array, least: float) -> Array:
        """The regression of a product on the covariates that predict it, beyond `given`, as one column or none.

        Those are the few that are clear alone, or all if the rest are clear together. Its R² must pass `least`.
        """
        gram, rows = self.factors.gram, self.factors.rows.effective_n
        given = given[:, independent_columns(inner_products(gram, given), NEW_SHARE)]
        net, inflations = residual_forms(gram, self.candidates, given), self.inflations[:, target]
        inner, cross = inner_products(gram, net), net.T @ self.crosses[:, target]
        every = np.flatnonzero((np.diag(inner) > NEW_SHARE) & independent_columns(inner, NEW_SHARE))
        if not every.size:
            return net[:, :0]

        def slopes(columns: Array) -> Array:
            return np.linalg.solve(inner[columns][:, columns], cross[columns])

        def explained(columns: Array) -> float:
            return float(slopes(columns) @ cross[columns])

        level = CURVE_LEVEL / self.crosses.shape[1]
        prices = special.chdtri(1, level / len(every)) * inflations / rows
        chosen = np.array(stepwise(np.block([[inner, cross[:, None]], [cross, 1]]), prices, 0, MOST_TERMS), dtype=int)
        rest = rows * (explained(every) - explained(chosen)) / inflations.mean()
        if len(every) > len(chosen) and rest > special.chdtri(len(every) - len(chosen), level):
            chosen = every
        if explained(chosen) <= least:
            return net[:, :0]
        return np.asarray(net[:, chosen] @ slopes(chosen)[:, None] / np.sqrt(explained(chosen)))


def _has_first_stage(factors: Factors, shares: Array) -> Array:
    """Whether columns that each rest on some share of the rows have enough of them in the smallest arm."""
    counts = factors.rows.layout.variable("treatment").counts
    smallest = min(counts) / sum(counts) if factors.rows.layout.variable("treatment").levels else 1
    return np.asarray(shares * smallest * factors.rows.effective_n * factors.variates[2][0] ** 2 >= STRONG_F)


def _sums(
    features: Callable[[Block], Array], centres: Array, left: Array, right: Array, block: Block
) -> tuple[Array, ...]:
    """Of (1, x) t, x² t², x⁴ and t², with x centred in the powers."""
    matrix = features(block).T
    products = (left.T @ matrix) * (right.T @ matrix)
    weighted = products * block.weight
    x = matrix[: 1 + len(centres)]
    squares = np.square(x[1:] - centres[:, None])
    of_squares = weighted * products
    fourth_powers = np.vecdot(squares * block.weight if block.weighted else squares, squares)
    return x @ weighted.T, squares @ of_squares.T, fourth_powers, of_squares.sum(axis=1)
