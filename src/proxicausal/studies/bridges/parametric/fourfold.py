"""An odds ratio from the fourfold tables of the outcome and a two-valued proxy, whatever the confounder's law.

At given (A, X, Z), the log odds of cell (y, w) are y (βA + a'X) + w b'X + δyw + K(θy + γw), where K is the cumulant
generating function of the confounder in cell (0, 0). Let L be Y's log odds averaged over the two values of W, M be
W's averaged over those of Y, and D be the table's log odds ratio. Expanding K about the table's centre gives

    L = βA + λ'X + r M + (1/r − r) (D − δ) D′ / 12 + terms in the fifth cumulant,        r = θ / γ,

where D′ is the slope of D in M as A and Z move the confounder. Its variance cancels, and the last term shown is its
skewness. Two stages need instead that neither changes with (A, Z), which is false of any two-valued confounder.

L, M and D are not seen. Each row has a working value for each, as in iteratively reweighted least squares, whose
mean is right up to the square of the working model's error. Two-stage least squares on those gives β.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ....data import Block
from ....equations.iv import LinearIV
from ....equations.m_estimation import Features, Quantities
from ....errors import NotIdentifiedError
from ....numerics.arrays import NEW_SHARE, Array, independent_columns, residual_forms, weighted_gram
from .fit import Stack
from .space import Space
from .stages import Stages

# In standard deviations. The working model's curves end here, so that a few far rows cannot swing them.
FURTHEST_INDEX = 3
# A level without events has infinite log odds. At this limit its rows weigh next to nothing.
LARGEST_LOG_ODDS = 12
# The working model is settled when a step moves it by less than this, whose square is the error that remains.
SETTLED, MOST_STEPS = 0.03, 30
# The rows of the rarest cell, for each coefficient. With fewer, the two stages' bias is small beside their error.
LEAST_ROWS = 8


@dataclass(frozen=True)
class Tables:
    """A working model of each row's table.

    Attributes:
        features: Those of a space, in which `outcome`, `proxy` and `index` are forms.
        outcome, proxy: Y, and a W between 0 and 1, which is the share of the row that lies in the second column.
        index: How A and Z move the confounder, standardised. Its square and its cube follow the features.
        model: The forms of L, M and D in all those, one a row.
        moved: The centred part of M that is not the covariates'.
    """

    features: Features
    outcome: Array
    proxy: Array
    index: Array
    model: Array
    moved: Array

    def columns(self, block: Block, features: Array) -> tuple[Array, Array]:
        """The model's regressors, `moved` with its square and cube, and the working L, M and D; and the weights."""
        known = self.model.shape[1]
        found = np.empty((known + 6, len(features)))
        found[: known - 2] = features.T
        outcome, proxy, index = np.array([self.outcome, self.proxy, self.index]) @ features.T
        index = index.clip(-FURTHEST_INDEX, FURTHEST_INDEX)
        found[known - 2 : known] = index * index, index * index * index
        moved = self.moved @ found[:known]
        found[known:-3] = moved, moved * moved, moved * moved * moved
        fitted = found[-3:] = (self.model @ found[:known]).clip(-LARGEST_LOG_ODDS, LARGEST_LOG_ODDS)
        row, column, both = np.exp(fitted / [[2], [2], [4]])
        alike, unlike = row * column, row / column
        alike, unlike = alike + 1 / alike, unlike + 1 / unlike
        total = alike * both + unlike / both
        y = outcome - 0.5
        # Each of the row's two cells, over its chance.
        inverse, lean = total * np.exp(-y * fitted[0]), np.exp((fitted[1] + y * fitted[2]) / 2)
        first, second = (1 - proxy) * inverse * lean, proxy * inverse / lean
        found[-3:] += y * (second + first), (second - first) / 2, 2 * y * (second - first)
        return found.T, 1 / (total * (alike / both + unlike * both))

    def cells(self, block: Block) -> Array:
        """How many rows lie in each."""
        outcome, proxy = np.array([self.outcome, self.proxy]) @ self.features(block).T
        return np.asarray(np.array([1 - outcome, outcome]) * block.count @ np.array([1 - proxy, proxy]).T)

    def gram(self, block: Block) -> Array:
        columns, weight = self.columns(block, self.features(block))
        return weighted_gram(columns, weight * block.weight)

    def products(self, pairs: Sequence[tuple[Array, Array]], block: Block, features: Array) -> Array:
        """The weighted sum, over the pairs, of some forms (one a row) times one other."""
        columns, weight = self.columns(block, features)
        return np.asarray(sum((left.T @ columns.T) * (columns @ right * weight) for left, right in pairs))


def fourfold_stack(stages: Stages, fitted: Array) -> Stack:
    """`fitted` is the two stages' predictor of the outcome."""
    space = stages.space
    tables, gram = _settled(space, _start(stages, fitted))
    unit, size = np.eye(len(gram)), len(space.gram)
    plain, instruments = (unit[:, :size] @ forms for forms in (stages.plain, space.forms("treatment_proxies")))
    fit = partial(LinearIV.solve, gram, exogenous=plain, endogenous=unit[:, -2:-1], instruments=instruments)
    powers = unit[:, -6:-3]
    curve = LinearIV.least_squares(gram, unit[-1], np.hstack([unit[:, :size] @ _adjusted(space), powers[:, :2]]))
    term, slopes = _skewness_term(fit(unit[-3]).coefficients[-1], *curve.coefficients[-2:])
    iv = fit(unit[-3] - powers[:, 1:] @ term)
    through_curve = -curve.leverage[:, -2:] @ slopes @ powers[:, 1:].T @ gram

    def quantities(values: Array, forms: Array) -> list[Quantities]:
        pairs = (forms, iv.residual), (through_curve @ forms, curve.residual)
        return [Quantities(values, own=partial(tables.products, pairs))] if len(values) else []

    width, spare = space.layout.width("treatment"), iv.spare_instruments[:, 1:]
    determinant = partial(tables.products, [(iv.leverage[:, -1:], iv.first_stage_residuals[:, 0])])
    return Stack(
        estimates=quantities(iv.coefficients[:width], iv.leverage[:, :width]),
        denominators=[Quantities(np.zeros(1), own=determinant)],
        size=len(iv.coefficients),
        excess=spare.shape[1],
        spare=quantities(spare.T @ gram @ iv.residual, spare),
        coefficients=quantities(iv.coefficients, iv.leverage),
    )


def _adjusted(space: Space) -> Array:
    return np.hstack([space.constant, space.forms("covariates")])


def _start(stages: Stages, fitted: Array) -> Tables:
    space, first = stages.space, stages.first
    proxies, movers = space.forms("outcome_proxies"), space.forms("treatment", "treatment_proxies")
    parts = np.column_stack([movers @ movers.T @ first.scores(1)[0].form, proxies @ proxies.T @ fitted])
    index, own = residual_forms(space.gram, parts, space.constant).T
    model = np.zeros((3, len(space.gram) + 2))
    model[0, :-2] = fitted - own
    if len(first.responses) == 1:
        proxy, log_ratio = space.indicators[first.held[0]], first.solutions[0].coefficients[-1]
        model[1, :-2] = first.predictions[0].form
        model[1:, 0] += log_ratio / 2, log_ratio
    else:
        proxy = _from_zero_to_one(space, proxies @ stages.views[0].leading(1)[:, 0])
    outcome = space.indicators[space.positions["outcome"][0]]
    return Tables(space.features, outcome, proxy, index / np.sqrt(index @ space.gram @ index), model, 0 * model[0])


def _from_zero_to_one(space: Space, form: Array) -> Array:
    """One pass. A combination of several proxies is then the chance of a coin, which is itself a two-valued proxy."""
    features = space.features
    ends = space.rows.reduce(lambda block: [(values := features(block) @ form).min(), values.max()])
    return np.asarray((form - min(ends) * space.constant[:, 0]) / np.ptp(ends))


def _settled(space: Space, tables: Tables) -> tuple[Tables, Array]:
    """One pass for each step. L and M are lines plus a cubic in the index, and D is a quadratic in it."""
    size, rows = len(space.gram), space.rows
    unit = np.eye(size + 8)
    given, curves = unit[:, :size] @ _adjusted(space), unit[:, size : size + 2]
    wide = np.hstack([given, unit[:, :size] @ space.forms("treatment", "treatment_proxies"), curves])
    narrow = np.column_stack([unit[0], unit[:, :size] @ tables.index, curves[:, 0]])
    if rows.reduce(tables.cells).min() < LEAST_ROWS * wide.shape[1]:
        raise NotIdentifiedError("The tables of the outcome and its proxy are too sparse.")
    last, share = np.inf, 1.0
    for step in range(MOST_STEPS):
        gram = rows.reduce(tables.gram, len(unit)) / rows.n
        model = np.hstack([_fitted(gram, unit[:, -3:-1], wide), _fitted(gram, unit[:, -1:], narrow)])
        current = unit[:, : size + 2] @ tables.model.T
        change = model - current
        move = np.vecdot(change.T, change.T @ gram)[:2].max() / gram[0, 0]
        if step and move < SETTLED**2:
            return tables, gram
        if not step or move < last:
            last, origin, direction = move, current, change
        else:  # a step overshoots where a cell is far more common than the model says
            last, share = 2 * last, share / 2
        model = origin + share * direction
        moved = residual_forms(gram, model[:, 1] - given @ given.T @ model[:, 1], given[:, :1])
        tables = replace(tables, model=model[: size + 2].T, moved=moved[: size + 2])
    raise NotIdentifiedError("The model of the tables of the outcome and its proxy did not settle.")


def _fitted(gram: Array, targets: Array, regressors: Array) -> Array:
    kept = regressors[:, independent_columns(regressors.T @ gram @ regressors, NEW_SHARE)]
    return np.asarray(targets - residual_forms(gram, targets, kept))


def _skewness_term(ratio: float, first: float, second: float) -> tuple[Array, Array]:
    """Its coefficients of M² and M³ where D = d₀ + d₁ M + d₂ M², and their slopes in d₁ and d₂ (one a row).

    The shape −d₂ / r is 0 for a normal confounder and 1 for a two-valued one, the most by Pearson's inequality.
    """
    shape, factor = float(np.clip(-second / ratio, -1, 1)), (1 - ratio**2) / 12
    in_second = np.array([3 * first / ratio, -4 * shape]) * (abs(shape) < 1)
    return factor * shape * np.array([-3 * first, 2 * shape * ratio]), factor * np.array([[-3 * shape, 0], in_second])
