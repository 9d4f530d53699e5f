"""The covariates with which the confounding varies, so that a bridge needs its own slope in W along them.

A bridge that lacks the term W·g(X) is biased by the product of two moments: that of its residual with Z·g(X),
which shows the term, and that of the effect's leverage with W·g(X), which shows that the treatment is out of
balance in it. As in double selection (Belloni, Chernozhukov and Hansen 2014), each is searched for an index g.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import special

from ...data import Block
from ...features.curvature import CURVE_LEVEL, design_effects
from ...features.pieces import stepwise
from ...features.screening import BRIDGE_ROLES, MOST_TERMS, PooledBridge
from ...numerics.arrays import NEW_SHARE, Array, independent_columns, inner_products, residual_forms
from ...safeguards.weak_proxies import STRONG_F
from .factors import Factors

# Two indices for the outcome, and one for each of two further arms. Their products with each other are terms too.
MOST_INDICES = 4
# Where Z predicts W at only one end of an index, their product has little first stage of its own. An estimate of
# under this share is too uncertain to divide by.
LEAST_OWN_STAGE = 0.25


@dataclass(frozen=True)
class Modifiers:
    """What one pass shows of W's leading scores.

    Where the outcome shows an index, the treatment's are fitted too, so that errors in the first do not bias the
    effect. Where it shows none, they would mostly add noise; yet a term too faint to be seen can still bias it.

    Attributes:
        indices: For each score, the indices of the covariates that should multiply it, one a column.
        unbalanced: How much further those that are left out would move a pilot's effect, as a share of what the
            proxies moved it, and at most as much again.
    """

    indices: list[Array]
    unbalanced: float = 0.0

    @classmethod
    def of(cls, factors: Factors, count: int, fitted: Array) -> "Modifiers":
        """For the first `count` scores. The first of all is already multiplied by the `fitted` indices."""
        gram, rows, none = factors.gram, factors.rows, factors.forms("covariates")[:, :0]
        if not rows.layout.width("covariates"):
            return cls([none] * count)
        net, a = factors.net(factors.forms(*BRIDGE_ROLES)), factors.net(factors.forms("treatment"))
        pilot = PooledBridge.of_gram(inner_products(gram, net), rows.layout, rows.effective_n)
        leverage, least_squares = net @ pilot.leverage, a @ np.linalg.pinv(a.T @ gram @ a, hermitian=True)
        scores, predictions = map(factors.net, factors.scores(count))
        instruments = predictions - least_squares @ a.T @ gram @ predictions
        left = np.hstack([np.repeat(np.hstack([net @ pilot.residual[:, :1], leverage]), count, axis=1), instruments])
        moments = _Moments.of(factors, _Products(left, np.hstack([instruments, np.tile(scores, a.shape[1] + 1)])))

        indices, moves = [], np.zeros(a.shape[1])
        for score, first_stage in enumerate(np.diag(instruments.T @ gram @ scores).clip(NEW_SHARE)):
            of_slope, *of_balance, of_stage = range(score, left.shape[1], count)
            given = np.hstack([np.eye(len(gram), 1), none if score else fitted])
            # The clearest covariate stands alone: where the slope differs by arm, the pilot's index is not quite it.
            found = moments.index(of_slope, given, alone=True)
            found = np.hstack([found, moments.index(of_slope, np.hstack([given, found]))])
            for arm, target in enumerate(of_balance):
                index = moments.index(target, np.hstack([given, found]))
                if 0 < found.shape[1] < MOST_INDICES:
                    found = np.hstack([found, index])
                else:
                    own_stage = max(1 - (moments.cross(index, of_stage) / first_stage) ** 2, LEAST_OWN_STAGE)
                    slope = moments.cross(index, of_slope) / (first_stage * own_stage)
                    moves[arm] -= slope * moments.cross(index, target)
            indices.append(found)
        arm = int(np.argmax(np.abs(moves) / pilot.errors.clip(np.finfo(float).tiny)))
        removed = (leverage - least_squares)[:, arm] @ gram @ factors.forms("outcome")[:, 0]
        return cls(indices, float(moves[arm] * np.sign(removed) / max(abs(removed), abs(moves[arm]), NEW_SHARE)))


@dataclass(frozen=True)
class _Products:
    """Of each `left` form with its `right` one."""

    left: Array
    right: Array

    @property
    def count(self) -> int:
        return int(self.left.shape[1])

    def __call__(self, matrix: Array) -> Array:
        return np.asarray((self.left.T @ matrix) * (self.right.T @ matrix))


@dataclass(frozen=True)
class _Moments:
    """Of some products t, with each covariate x that has the rows for a first stage of its own.

    Attributes:
        candidates: Those covariates' forms, of variance 1.
        crosses: E[f t] for every feature f, though only 1 and the covariates are filled in.
        variances: Those of the estimates of E[x t]. Unequal spread and clusters can only raise them.
    """

    gram: Array
    candidates: Array
    crosses: Array
    variances: Array

    @classmethod
    def of(cls, factors: Factors, products: _Products) -> "_Moments":
        rows, gram, end = factors.rows, factors.gram, 1 + factors.rows.layout.width("covariates")
        centres, tiny = gram[0, 1:end], np.finfo(float).tiny
        sums = rows.reduce(partial(_sums, factors, centres, products))
        crosses, of_squares, fourth_powers, squares = (each / rows.n for each in sums)
        spreads, squares = (np.diag(gram)[1:end] - centres**2).clip(tiny), squares.clip(tiny)
        usable = np.flatnonzero(_has_first_stage(factors, spreads**2 / fourth_powers.clip(tiny)))
        of_columns, within = design_effects(rows, factors.features, (1 + usable).tolist(), products)
        variances = np.maximum(of_squares[usable] / spreads[usable, None], squares)
        return cls(
            gram,
            factors.forms("covariates")[:, usable] / np.sqrt(spreads[usable]),
            np.eye(len(gram), end) @ crosses,
            variances * (1 + np.outer(of_columns - 1, within)) / rows.effective_n,
        )

    def index(self, target: int, given: Array, alone: bool = False) -> Array:
        """A product's regression on the covariates that predict it beyond `given`, as one column or none.

        Those are the few that are clear one by one, or all if the rest are clear together; or the clearest `alone`.
        """
        given = given[:, independent_columns(inner_products(self.gram, given), NEW_SHARE)]
        net, variances = residual_forms(self.gram, self.candidates, given), self.variances[:, target]
        inner, cross = inner_products(self.gram, net), net.T @ self.crosses[:, target]
        every = np.flatnonzero(np.diag(inner) > NEW_SHARE)
        if not every.size:
            return net[:, :0]
        every = every[independent_columns(inner[every][:, every], NEW_SHARE)]

        def slopes(columns: Array) -> Array:
            return np.linalg.solve(inner[columns][:, columns], cross[columns])

        prices = special.chdtri(1, CURVE_LEVEL / len(every)) * variances
        swept = np.block([[inner, cross[:, None]], [cross, 1]])
        chosen = np.array(stepwise(swept, prices, 0, 1 if alone else MOST_TERMS), dtype=int)
        rest = (slopes(every) @ cross[every] - slopes(chosen) @ cross[chosen]) / variances.mean()
        if not alone and len(every) > len(chosen) and rest > special.chdtri(len(every) - len(chosen), CURVE_LEVEL):
            chosen = every
        index = net[:, chosen] @ slopes(chosen)
        return index[:, None] / np.sqrt(index @ self.gram @ index) if chosen.size else net[:, :0]

    def cross(self, index: Array, target: int) -> float:
        """E[g t] for an index g, or 0 for none."""
        return float(np.sum(self.crosses[:, target] @ index))


def _has_first_stage(factors: Factors, shares: Array) -> Array:
    """Whether columns that each rest on some share of the rows have enough of them in the smallest arm."""
    treatment = factors.rows.layout.variable("treatment")
    smallest = min(treatment.counts) / sum(treatment.counts) if treatment.levels else 1
    return np.asarray(shares * smallest * factors.rows.effective_n * factors.variates[2][0] ** 2 >= STRONG_F)


def _sums(factors: Factors, centres: Array, products: _Products, block: Block) -> tuple[Array, ...]:
    """Of (1, x) t, x² t², x⁴ and t², with x centred in the powers."""
    matrix = factors.features(block).T
    values, x = products(matrix), matrix[: 1 + len(centres)]
    weighted, squares = values * block.weight, np.square(x[1:] - centres[:, None])
    of_squares = weighted * values
    fourth_powers = np.vecdot(squares * block.weight if block.weighted else squares, squares)
    return x @ weighted.T, squares @ of_squares.T, fourth_powers, of_squares.sum(axis=1)
