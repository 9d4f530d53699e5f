"""Two-stage least squares."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ...data import Block, Layout, Rows, listing
from ...equations.iv import IVInference, LinearIV, iv_inference
from ...errors import DataError, NotIdentifiedError
from ...inference.estimates import Estimates
from ...numerics.arrays import Array
from ...results import Diagnostics, Effect, FittedBridge, LinearCurve, Result
from ...results.estimand import arm_pairs, dose_pair
from ...safeguards.confounding import confounding
from .. import checks
from . import verdicts
from .question import ROLES, InstrumentMethod, Question, instrument_assumptions
from .readings import READING_ROLES, Readings

CURVE_POINTS = 21
# Contradictory instruments are left out one at a time, if there are no more than this.
MAX_LEFT_OUT = 20


@dataclass(frozen=True)
class TwoStageLeastSquares(InstrumentMethod):
    """Two-stage least squares: Y on (1, X, W), with instruments (1, Z, W).

    Errors in the readings do not bias a linear fit, so two readings are simply averaged. The
    standard error is HC0, or clustered; the interval is Fieller's set, valid with weak instruments.
    """

    name = "2sls"

    def fit(self, rows: Rows, question: Question) -> Result:
        layout, alpha = rows.layout, question.alpha
        model = _Model.of(rows)
        fit = model.solve(model.instruments)
        main, crude = model.iv_inference(rows, [fit, model.least_squares()])
        estimates, remedy = main.estimates, ""
        if checks.contradicts(main.overidentification):
            estimates, remedy = _allow_for_an_invalid_instrument(rows, model, estimates)
        effects = _effects(model, question, estimates, crude.estimates)
        change = main.change.linear(_main_difference(layout, question)).infer(alpha)[0]
        assert main.rank is not None
        diagnostics = [
            verdicts.instrument_strength(estimates.strength, main.rank.p_value, change.confidence_set.bounded),
            *model.readings.diagnostics(rows, model.prediction(fit), alpha),
            checks.overidentification(main.overidentification, alpha, "instruments", remedy),
            confounding(change, effects[0], alpha, "instruments"),
        ]
        arms = bool(layout.variable("treatment").levels)
        linear = "the covariates" if arms else "the treatment and the covariates"
        return Result(
            title="Two-stage least squares",
            method=self.name,
            effects=effects,
            diagnostics=Diagnostics(diagnostics),
            assumptions=(
                *instrument_assumptions(layout),
                f"The effect is the same for everyone, and the outcome is linear in {linear}. If it varies, this "
                "is an average among those whom the instruments move.",
            ),
            sample=rows.summary,
            alpha=alpha,
            seed=question.seed,
            crude_label="Without instruments",
            details={"strength": estimates.strength},
            dose_response=None if arms else model.curve(estimates),
            outcome_bridge=model.structural_function(fit),
        )


def _features(block: Block) -> Array:
    return block.matrix(*ROLES)


@dataclass(frozen=True)
class _Model:
    """The model's variables, as forms in the columns of all the roles.

    Attributes:
        treatment: The indicators of the arms, or the average of the readings in standard units.
        unbiased: The same from the first reading alone, which fixes where the true doses lie.
    """

    layout: Layout
    readings: Readings
    gram: Array
    exogenous: Array
    treatment: Array
    unbiased: Array
    instruments: Array

    @classmethod
    def of(cls, rows: Rows) -> "_Model":
        layout, readings, gram = rows.layout, Readings.of(rows), rows.role_gram(*ROLES)
        needed, given = layout.width("treatment"), layout.width("instruments")
        if given < needed:
            raise DataError(
                f"A treatment with {needed + 1} levels needs {needed} instruments, but there are {given}. Merge "
                "levels, or give the treatment as a number."
            )
        rows.require(len(gram))
        columns = np.eye(len(gram))
        first, second, instruments = (columns[:, layout.positions(*ROLES)[r]] for r in (*READING_ROLES, "instruments"))
        treatment = first
        if readings.repeated:
            treatment = np.hstack([first, second]) @ (readings.shares * readings.spreads)[:, None]
        exogenous = columns[:, : 1 + layout.width("covariates")]
        return cls(layout, readings, gram, exogenous, treatment, first * readings.spreads[0], instruments)

    @property
    def _outcome(self) -> Array:
        return np.eye(len(self.gram))[-1]

    def least_squares(self) -> LinearIV:
        return LinearIV.least_squares(self.gram, self._outcome, np.hstack([self.exogenous, self.treatment]))

    def solve(self, instruments: Array) -> LinearIV:
        try:
            return LinearIV.solve(self.gram, self._outcome, self.exogenous, self.treatment, instruments)
        except NotIdentifiedError as error:
            raise NotIdentifiedError(
                f"The instruments ({listing(self.layout.names('instruments'))}) must move the treatment, beyond "
                "the covariates, and here they do not at all."
            ) from error

    def iv_inference(self, rows: Rows, fits: Sequence[LinearIV]) -> list[IVInference]:
        """Inference for the mean outcome where the treatment's columns are 0, and for their coefficients."""
        level = self.exogenous @ self.exogenous.T @ self.gram[0]
        targets = np.column_stack([level, np.linalg.pinv(self.treatment).T])
        averaged = np.hstack([self.exogenous, self.treatment - self.unbiased])
        forms = np.array([averaged @ fit.coefficients for fit in fits])
        forms[:, 0] -= forms @ self.gram[0]
        return iv_inference(rows, _features, fits, targets, lambda _, features: list((forms @ features.T)[:, None]))

    def prediction(self, fit: LinearIV) -> "_Combination":
        """The first stage's prediction of a dose."""
        return _Combination(ROLES, (self.treatment - fit.first_stage_residuals)[:, 0])

    def means(self, estimates: Estimates, basis: Array) -> Estimates:
        """Combinations of the level and the coefficients, in the outcome's units."""
        outcome = self.layout.variable("outcome")
        return estimates.linear(basis * outcome.scale, outcome.centre * basis[:, 0])

    def curve(self, estimates: Estimates) -> LinearCurve:
        """A reading's range is wider than the true treatment's, by the ratio of their spreads."""
        reading, centre = self.layout.variable("treatment"), self.readings.centre
        reach = (np.linspace(reading.low, reading.high, CURVE_POINTS) - centre) / max(self.readings.spreads[0], 1)
        return LinearCurve(self.means(estimates, np.diag([1, 1 / self.readings.scale])), centre, centre + reach)

    def structural_function(self, fit: LinearIV) -> FittedBridge:
        outcome, roles = self.layout.variable("outcome"), ROLES[:2]
        form = np.hstack([self.exogenous, self.unbiased]) @ fit.coefficients * outcome.scale
        form[0] += outcome.centre
        return FittedBridge(self.layout, roles, _Combination(roles, form[: 1 + self.layout.width(*roles)]))


@dataclass(frozen=True)
class _Combination:
    roles: Sequence[str]
    form: Array

    def __call__(self, block: Block) -> Array:
        return block.matrix(*self.roles) @ self.form


def _allow_for_an_invalid_instrument(rows: Rows, model: _Model, estimates: Estimates) -> tuple[Estimates, str]:
    unbounded = replace(estimates, informative=False), "The effect cannot be bounded."
    count = model.instruments.shape[1]
    if count > MAX_LEFT_OUT:
        return unbounded
    try:
        subsets = [model.solve(np.delete(model.instruments, j, axis=1)) for j in range(count)]
    except NotIdentifiedError:
        return unbounded
    remedy = "The interval is widened to cover the answers with each left out, which is enough if just one is at fault."
    return replace(estimates, rivals=tuple(each.estimates for each in model.iv_inference(rows, subsets))), remedy


def _main_difference(layout: Layout, question: Question) -> Array:
    """The first contrast of arms, or else the slope, as one row of weights on the level and the coefficients."""
    treatment = layout.variable("treatment")
    reference, compared = arm_pairs(treatment, question.contrast)[0] if treatment.levels else (0, 1)
    arms = _arm_basis(1 + layout.width("treatment"))
    return arms[[compared]] - arms[[reference]]


def _arm_basis(arms: int) -> Array:
    basis = np.eye(arms)
    basis[:, 0] = 1
    return basis


def _effects(model: _Model, question: Question, own: Estimates, crude: Estimates) -> tuple[Effect, ...]:
    layout = model.layout
    treatment = layout.variable("treatment")
    if treatment.levels:
        means, crude_means = (model.means(each, _arm_basis(len(treatment.levels))) for each in (own, crude))
        return question.effects(layout, treatment.levels, means, crude_means, arm_pairs(treatment, question.contrast))
    lines = model.curve(own), model.curve(crude)
    if question.contrast is not None:
        doses = dose_pair(question.contrast)
        means, crude_means = (line.estimates(np.array(doses)) for line in lines)
        return question.effects(layout, doses, means, crude_means)
    if question.scale != "difference":
        raise DataError(f"A ratio needs two doses of {treatment.name!r} to compare; give them as contrast.")
    slope, without = (line.level_and_slope.infer(question.alpha)[1] for line in lines)
    return (Effect(treatment.name, slope, without, layout.variable("outcome").name, treatment.name, "per unit"),)
