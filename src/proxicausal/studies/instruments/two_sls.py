"""Two-stage least squares."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ...data import Block, Rows, listing
from ...equations.iv import IVInference, LinearIV, iv_inference
from ...errors import DataError, NotIdentifiedError
from ...inference.estimates import Estimates
from ...inference.intervals import Inference
from ...inference.rank import ChiSquare
from ...numerics.arrays import Array, residual_forms
from ...results import Diagnostics, FittedBridge, LinearCurve, Result
from ...results.estimand import Estimand
from ...safeguards import Answer
from ...safeguards.absorbed_clusters import AbsorbedClusters, fixed_effects_assumed
from ...safeguards.confounding import confounding
from ...safeguards.overidentification import Overidentification
from ...safeguards.small_samples import FewEvents, FewUnits, LeverageCorrection, SmallSample, may_be_scarce
from ...safeguards.weak_proxies import Strength, WeakInstruments
from .question import ROLES, InstrumentMethod, InstrumentQuestion, instrument_assumptions, reading_assumptions
from .readings import READING_ROLES, ReadingAgreement, Readings, check_readings

CURVE_POINTS = 21
# Each instrument that is left out costs a pass, so no more than these most suspect ones are.
MAX_LEFT_OUT = 20


@dataclass(frozen=True)
class TwoStageLeastSquares(InstrumentMethod):
    """Two-stage least squares: Y on (1, X, W), with instruments (1, Z, W).

    Errors in the readings do not bias a linear fit, so two readings are simply averaged; without
    instruments, the second is the instrument of the first. The standard error is HC0, or clustered.
    """

    name = "2sls"
    honours = ("absorb",)
    safeguards = (
        AbsorbedClusters(),
        ReadingAgreement(),
        SmallSample(),
        WeakInstruments(),
        FewUnits(),
        FewEvents(),
        Overidentification("instruments"),
    )

    def fit(self, rows: Rows, question: InstrumentQuestion) -> Result:
        layout, by_reading = rows.layout, question.by_reading
        if by_reading:
            check_readings(rows, "instruments")
        answer = self.guards(question.safeguards).apply(TwoStageFit.of(rows, question))
        fit = answer.fit
        own, crude = answer.estimates(lambda each: each.estimates), answer.corrected(fit.inference[1].estimates)
        effects = fit.estimand.effects(lambda _: fit.means(own), lambda _: fit.means(crude))
        change = fit.inference[0].change.linear(fit.main_row).infer(fit.alpha)[0]
        moved = confounding(change, effects[0], fit.alpha, "two readings" if by_reading else "instruments")
        arms = bool(layout.variable("treatment").levels)
        linear = "the covariates" if arms else "the treatment and the covariates"
        return Result(
            title="Two-stage least squares" + ", from two readings" * by_reading,
            method=self.name,
            effects=tuple(effects),
            diagnostics=Diagnostics([*fit.readings.diagnostics(layout), *answer.diagnostics, moved]),
            assumptions=(
                *(reading_assumptions if by_reading else instrument_assumptions)(layout),
                f"The effect is the same for everyone, and the outcome is linear in {linear}."
                + " If it varies, this is an average among those whom the instruments move." * (not by_reading),
                *fixed_effects_assumed(rows),
            ),
            sample=fit.rows.summary,
            alpha=fit.alpha,
            seed=layout.seed,
            crude_label="From one reading" if by_reading else "Without instruments",
            record=answer.record,
            details={"strength": fit.estimates.strength},
            dose_response=None if arms else fit.curve(own),
            outcome_bridge=fit.structural_function(),
        )


def _features(block: Block) -> Array:
    return block.matrix(*ROLES)


@dataclass(frozen=True, eq=False)
class TwoStageFit:
    """The mean outcome where the treatment's columns are 0, and their coefficients, in standard units.

    Its variables are forms in the columns of all the roles.

    Attributes:
        treatment: The indicators of the arms, or the average of the readings.
        unbiased: The same from the first reading alone, which fixes where the true doses lie.
    """

    rows: Rows
    estimand: Estimand
    readings: Readings
    exogenous: Array
    treatment: Array
    unbiased: Array
    instruments: Array
    outcome: Array

    @classmethod
    def of(cls, rows: Rows, question: InstrumentQuestion) -> "TwoStageFit":
        layout, readings = rows.layout, Readings.of(rows)
        needed, given = layout.width("treatment"), layout.width("instruments")
        if given < needed:
            raise DataError(
                f"A treatment with {needed + 1} levels needs {needed} instruments, but there are {given}. Merge "
                "levels, or give the treatment as a number."
            )
        columns = np.eye(1 + layout.width(*ROLES))
        rows.require(len(columns))
        first, second, instruments = (columns[:, layout.positions(*ROLES)[r]] for r in (*READING_ROLES, "instruments"))
        treatment = first
        if readings.repeated:
            treatment = np.hstack([first, second]) @ (readings.shares * readings.spreads)[:, None]
        exogenous, unbiased = columns[:, : 1 + layout.width("covariates")], first * readings.spreads[0]
        return cls(
            rows, question.estimand_in(layout), readings, exogenous, treatment, unbiased, instruments, columns[-1]
        )

    @property
    def alpha(self) -> float:
        return self.estimand.alpha

    @property
    def gram(self) -> Array:
        return self.rows.role_gram(*ROLES)

    @property
    def features(self) -> Callable[[Block], Array]:
        return self.rows.net(*ROLES) or _features

    def sampled_as(self, rows: Rows) -> "TwoStageFit":
        return replace(self, rows=rows)

    @cached_property
    def model(self) -> LinearIV:
        try:
            return LinearIV.solve(self.gram, self.outcome, self.exogenous, self.treatment, self.instruments)
        except NotIdentifiedError as error:
            raise NotIdentifiedError(
                f"The instruments ({listing(self.rows.layout.names('instruments'))}) must move the treatment, beyond "
                "the covariates, and here they do not at all."
            ) from error

    @property
    def _targets(self) -> Array:
        return np.column_stack([self.exogenous @ self.exogenous.T @ self.gram[0], np.linalg.pinv(self.treatment).T])

    @cached_property
    def inference(self) -> list[IVInference]:
        """Of this fit, and of least squares."""
        crude = LinearIV.least_squares(self.gram, self.outcome, np.hstack([self.exogenous, self.treatment]))
        fits, averaged = [self.model, crude], np.hstack([self.exogenous, self.treatment - self.unbiased])
        forms = np.array([averaged @ fit.coefficients for fit in fits])
        forms[:, 0] -= forms @ self.gram[0]
        residuals = np.array([fit.residual for fit in fits]) if self.rows.absorbed else None

        def averaging(block: Block, row: Array) -> list[Array]:
            if residuals is None:
                return list((forms @ row.T)[:, None])
            # What a residual loses to the fixed effects is the row's own effect, which is averaged too.
            return list(((forms + residuals) @ _features(block).T - residuals @ row.T)[:, None])

        return iv_inference(self.rows, self.features, fits, self._targets, averaging)

    @property
    def estimates(self) -> Estimates:
        return self.inference[0].estimates

    @property
    def _to_means(self) -> Array:
        """Turns the estimates into each arm's mean; for a dose, it leaves them as they are."""
        basis = np.eye(1 + self.treatment.shape[1])
        basis[1:, 0] = bool(self.rows.layout.variable("treatment").levels)
        return basis

    @property
    def _basis(self) -> Array:
        """Turns the estimates into the mean at each of the estimand's values, or into the slope."""
        if self.rows.layout.variable("treatment").levels:
            return self._to_means
        doses = self.readings.standardise(np.array(self.estimand.values, dtype=float))
        return np.column_stack([np.ones(2), doses]) if len(doses) else np.array([[0, 1 / self.readings.scale]])

    @property
    def main_row(self) -> Array:
        return np.diff(self._basis[list(self.estimand.pairs[0])], axis=0) if self.estimand.values else self._basis

    def means(self, estimates: Estimates, basis: Array | None = None) -> Estimates:
        outcome, basis = self.rows.layout.variable("outcome"), self._basis if basis is None else basis
        return estimates.linear(basis * outcome.scale, outcome.centre * basis[:, 0])

    def main(self, answer: Answer["TwoStageFit"]) -> Inference:
        return self.estimand.compare(self.means(answer.estimates(lambda fit: fit.estimates)))

    @property
    def prediction(self) -> Callable[[Block], Array]:
        features, form = self.features, (self.treatment - self.model.first_stage_residuals)[:, 0]
        return lambda block: features(block) @ form

    @property
    def strength(self) -> Strength:
        return Strength.of(self.estimates.linear(self.main_row), self.alpha, self.inference[0].rank)

    @cached_property
    def leverage(self) -> LeverageCorrection | None:
        if not may_be_scarce(self.rows, "instruments"):
            return None
        leverages = self.model.leverage @ (self.model.regressors.T @ self._targets)
        return LeverageCorrection.of(self.rows, self.features, leverages, self._to_means, self.model.residual)

    @property
    def main_positions(self) -> Array:
        return np.flatnonzero(self.main_row)

    @property
    def overidentification(self) -> ChiSquare | None:
        return self.inference[0].overidentification

    def without_each_instrument(self) -> Iterator["TwoStageFit"]:
        """It becomes a covariate, or its direct effect would pass to the instruments that it is correlated with."""
        net = residual_forms(self.gram, self.instruments, self.exogenous)
        suspicion = (self.model.residual @ self.gram @ net) ** 2 / np.diag(net.T @ self.gram @ net)
        for j in np.argsort(-suspicion)[:MAX_LEFT_OUT]:
            exogenous = np.column_stack([self.exogenous, self.instruments[:, j]])
            yield replace(self, exogenous=exogenous, instruments=np.delete(self.instruments, j, axis=1))

    def curve(self, estimates: Estimates) -> LinearCurve:
        """A reading's range is wider than the true treatment's, by the ratio of their spreads."""
        reading, centre = self.rows.layout.variable("treatment"), self.readings.centre
        reach = (np.linspace(reading.low, reading.high, CURVE_POINTS) - centre) * self.readings.reliabilities[0] ** 0.5
        return LinearCurve(self.means(estimates, np.diag([1, 1 / self.readings.scale])), centre, centre + reach)

    def structural_function(self) -> FittedBridge:
        layout, roles = self.rows.layout, ROLES[:2]
        outcome = layout.variable("outcome")
        form = np.hstack([self.exogenous, self.unbiased]) @ self.model.coefficients * outcome.scale
        form[0] += outcome.centre
        return FittedBridge(layout, roles, Combination(roles, form[: 1 + layout.width(*roles)]))


@dataclass(frozen=True)
class Combination:
    roles: Sequence[str]
    form: Array

    def __call__(self, block: Block) -> Array:
        return block.matrix(*self.roles) @ self.form
