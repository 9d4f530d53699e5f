"""Two-stage least squares on a Gram matrix, with weak-instrument sets and diagnostics.

Every variable is a *form*: a column c that stands for f'c, where f holds a row's features and the
Gram matrix is Eₙ f f'. Fitting needs that matrix alone, and one more pass gives all the inference.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..data import Block, Rows
from ..errors import NotIdentifiedError
from ..inference.estimates import Estimates, FirstStage
from ..inference.intervals import chi2_tail
from ..inference.rank import ChiSquare, chi_square
from ..numerics.arrays import (
    COLLINEAR_SHARE,
    Array,
    canonical_forms,
    combined_rows,
    inner_products,
    residual_forms,
    row_products,
)

# More products than this would make their covariance cost more than the whole fit.
MAX_JOINT_PRODUCTS = 400
# A test of some of the products gains enough power to repay a second test if it has this many times fewer.
FOCUS_RATIO = 3


@dataclass(frozen=True)
class LinearIV:
    """The solution b of Eₙ R̂ (y − R'b) = 0, where R̂ is R projected on the instruments.

    Attributes:
        regressors: R, the exogenous forms and then the endogenous ones.
        fitted, residual: R'b and y − R'b.
        leverage: R̂ (Eₙ R̂ R̂')⁻¹, whose product with the residual is the influence of b.
        first_stage_residuals: The endogenous forms less their projections.
        weakest_correlation: The smallest canonical correlation of the endogenous forms with the
            excluded instruments, net of the exogenous forms.
        weakest_residual: The first-stage residual of that canonical variate.
        spare_instruments: Its partner, then the instruments that predict no regressor.
        judges_strength: Whether its scores include those of the first stage, which cost most.
        excess: The surplus instruments behind its weakest direction, where the columns to spare do not tell.
    """

    regressors: Array
    coefficients: Array
    fitted: Array
    residual: Array
    leverage: Array
    first_stage_residuals: Array
    weakest_correlation: float
    weakest_residual: Array
    spare_instruments: Array
    judges_strength: bool = True
    excess: int | None = None

    @classmethod
    def least_squares(cls, gram: Array, outcome: Array, regressors: Array) -> "LinearIV":
        nothing = regressors[:, :0]
        return cls(*_solve(gram, outcome, regressors, regressors), nothing, 1.0, nothing, nothing)

    @classmethod
    def solve(cls, gram: Array, outcome: Array, exogenous: Array, endogenous: Array, instruments: Array) -> "LinearIV":
        """`instruments` are the excluded ones; redundant ones among them are ignored."""
        needed = endogenous.shape[1]
        net = residual_forms(gram, np.hstack([endogenous, instruments]), exogenous)
        sizes = [np.vecdot(forms.T, forms.T @ gram) for forms in (net, np.hstack([endogenous, instruments]))]
        net[:, sizes[0] <= COLLINEAR_SHARE * sizes[1]] = 0
        left, right, correlations = canonical_forms(gram, net[:, needed:], net[:, :needed])
        if len(correlations) < needed or correlations[-1] ** 2 <= COLLINEAR_SHARE:
            raise NotIdentifiedError("The first stage is singular: the instruments do not move every regressor.")
        unexplained = net[:, :needed] - left @ (left.T @ gram @ net[:, :needed])
        regressors = np.hstack([exogenous, endogenous])
        solution = _solve(gram, outcome, regressors, np.hstack([exogenous, endogenous - unexplained]))
        weakest = right[:, -1:] - correlations[-1] * left[:, needed - 1 : needed]
        return cls(*solution, unexplained, float(correlations[-1]), weakest, left[:, needed - 1 :])

    @property
    def n_endogenous(self) -> int:
        return int(self.first_stage_residuals.shape[1])

    def among(self, positions: Array, width: int) -> "LinearIV":
        """The same fit, where its features have these positions among `width`."""
        if width == len(positions):
            return self
        moved = {}
        for name, forms in vars(self).items():
            if isinstance(forms, np.ndarray) and name != "coefficients":
                moved[name] = np.zeros((width, *forms.shape[1:]))
                moved[name][positions] = forms
        return replace(self, **moved)  # type: ignore[arg-type]

    def score_forms(self, targets: Array) -> Array:
        """The forms whose values `scores` needs, for the estimates `targets.T @ fitted`."""
        leverage = self.leverage @ (self.regressors.T @ targets)
        own = self.leverage[:, self.leverage.shape[1] - self.n_endogenous :]
        strength = [own, self.first_stage_residuals, self.weakest_residual, self.spare_instruments[:, :1]]
        return np.column_stack(
            [self.residual, leverage, *strength * self.judges_strength, self.spare_instruments[:, 1:]]
        )

    def scores(self, values: Array, n_targets: int) -> list[Array]:
        """From the values of `score_forms` (one row a form), rows of scores.

        They are the targets' influence, that of the log first-stage determinant, the rank test's
        moments, and the over-identifying moments.
        """
        residual, start, m = values[0], 1 + n_targets, self.n_endogenous
        influence = values[1:start] * residual
        if not m:
            return [influence]
        if not self.judges_strength:
            return [influence, values[start:] * residual]
        determinant = np.einsum("ij,ij->j", values[start : start + m], values[start + m : start + 2 * m])
        weakest, spare = values[start + 2 * m], values[start + 2 * m + 1 :]
        return [influence, determinant[None], spare * weakest, spare[1:] * residual]


def _solve(
    gram: Array, outcome: Array, regressors: Array, projected: Array
) -> tuple[Array, Array, Array, Array, Array]:
    leverage = combined_rows(projected.T, np.linalg.inv(inner_products(gram, projected)))
    coefficients = leverage.T @ (gram @ outcome)
    fitted = regressors @ coefficients
    return regressors, coefficients, fitted, outcome - fitted, leverage


class Interacted:
    """Features that are some columns and their products, which need not be formed to evaluate a form."""

    def evaluate(self, forms: Array, block: Block) -> tuple[Array, Array]:
        """The leading features, and the values of some `forms` (one row each)."""
        raise NotImplementedError


@dataclass(frozen=True)
class IVInference:
    """One fit's targets, with its diagnostics.

    Attributes:
        change: The targets less those of the last fit that was judged with it.
        rank: The robust (Kleibergen–Paap) test that the instruments miss some endogenous direction.
        overidentification: Hansen's J, where there are instruments to spare.
    """

    estimates: Estimates
    change: Estimates
    rank: ChiSquare | None = None
    overidentification: ChiSquare | None = None


def iv_inference(
    rows: Rows,
    features: Callable[[Block], Array] | Interacted,
    fits: Sequence[LinearIV],
    targets: Array,
    averaging: Callable[[Block, Array], Sequence[Array]] | None = None,
    excess: Sequence[int] | None = None,
    inflations: Sequence[float] | None = None,
) -> list[IVInference]:
    """Inference for `targets.T @ fit.fitted`, for several fits in one pass.

    Args:
        averaging: Where the targets are themselves sample means, gives from a block and its
            features the influence that this adds for each fit, one row for each leading target.
        excess: Each fit's surplus of instruments, if not the number of columns to spare.
        inflations: Each fit's small-sample factor, if not n / (n − number of coefficients).
    """
    t = targets.shape[1]
    forms = [fit.score_forms(targets) for fit in fits]
    stacked, cuts = np.hstack(forms).T, np.cumsum([0, *(each.shape[1] for each in forms)])

    def scores(block: Block) -> Array:
        if isinstance(features, Interacted):
            matrix, values = features.evaluate(stacked, block)
        else:
            values = stacked @ (matrix := features(block)).T
        parts = [fit.scores(values[cuts[i] : cuts[i + 1]], t) for i, fit in enumerate(fits)]
        for own, added in zip(parts, averaging(block, matrix) if averaging else (), strict=False):
            own[0][: len(added)] += added
        return np.vstack([own[0] for own in parts] + [check for own in parts for check in own[1:]]).T

    sandwich = rows.sandwich(scores, width=len(targets) // 2 if rows.split_by else len(targets))
    start = t * len(fits)
    values = np.concatenate([targets.T @ fit.fitted for fit in fits])
    candidates = None if sandwich.candidates is None else sandwich.candidates[:, :start, :start]
    joint = Estimates(values, sandwich.covariance[:start, :start], sandwich.df[:start], candidates=candidates)
    choose = np.eye(start).reshape(len(fits), t, start)
    judged = []
    for i, fit in enumerate(fits):
        factor = inflations[i] if inflations else rows.sampling.small_sample_factor(fit.regressors.shape[1])
        own, rank, overidentification = replace(joint, inflation=factor), None, None
        spare = fit.spare_instruments.shape[1]
        if fit.n_endogenous and fit.judges_strength:
            determinant = sandwich.covariance[start]
            surplus = spare - 1 if excess is None else excess[i]
            variance = float(determinant[start])
            noise_share = max(surplus - 1, 0) * variance / fit.n_endogenous
            own = replace(own, first_stage=FirstStage(variance, determinant[: len(values)], surplus, noise_share))
            ranks = slice(start + 1, start + 1 + spare)
            rank = chi_square(np.eye(spare)[0] * fit.weakest_correlation, sandwich.covariance[ranks, ranks], rows.units)
            start += 1 + spare
        if spare > 1:
            others = slice(start, start := start + spare - 1)
            overidentification = chi_square(
                sandwich.mean[others],
                sandwich.covariance[others, others],
                rows.units,
                rows.joint_df(sandwich.df[others]),
            )
        judged.append(IVInference(own.linear(choose[i]), own.linear(choose[i] - choose[-1]), rank, overidentification))
    return judged


def rank_tests(
    rows: Rows, features: Callable[[Block], Array], left: Array, right: Array, focus: tuple[Array, Array] | None = None
) -> list[ChiSquare]:
    """For j = 1, 2, …, the robust test that two sets of canonical variates share only j factors.

    Under that null, every product of a left and a right variate beyond the j-th has mean zero.
    `focus` holds some combinations of the left variates, and one of the right. A factor that only they reflect is
    lost among many products, so theirs are tested too, at a share of the level.
    """
    k, m = left.shape[1] - 1, right.shape[1] - 1
    if min(k, m) < 1:
        return []

    def products(block: Block) -> Array:
        matrix = features(block).T
        return row_products((left[:, 1:].T @ matrix).T, (right[:, 1:].T @ matrix).T)

    grid = np.arange(k * m).reshape(k, m)
    beyond = [grid[j:, j:].ravel() for j in range(min(k, m))]
    if k * m > MAX_JOINT_PRODUCTS:
        parts = [rows.sandwich(lambda block, i=i: products(block)[:, i], k * m) for i in grid]  # type: ignore[misc]
        squares = np.concatenate([part.mean**2 / np.diag(part.covariance) for part in parts])
        return [ChiSquare(total := float(squares[i].sum()), len(i), chi2_tail(total, len(i))) for i in beyond]
    sandwich = rows.sandwich(products, width=max(k * m, len(left)))
    tests = []
    for j, i in enumerate(beyond):
        mean, covariance = sandwich.mean[i], sandwich.covariance[np.ix_(i, i)]
        tests.append(chi_square(mean, covariance, rows.units, rows.joint_df(sandwich.df[i])))
        if focus is None:
            continue
        of_left, of_right = (each[1 + j :].T for each in focus)
        narrower = [np.kron(of_left, np.eye(m - j)), np.kron(of_left, of_right)][: m - j]
        narrower = [each for each in narrower if FOCUS_RATIO * len(each) <= len(i)]
        for chosen in narrower:
            own = chi_square(chosen @ mean, chosen @ covariance @ chosen.T, rows.units)
            own = replace(own, p_value=(1 + len(narrower)) * own.p_value)
            tests[j] = min(tests[j], own, key=lambda test: test.p_value)
    return tests
