"""Kernel instrumental regression, for a treatment that is seen (KIV) or hidden (MEKIV)."""

import math
import numbers
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from ...data import Layout, Rows, listing
from ...errors import DataError, NotIdentifiedError
from ...inference.estimates import FirstStage
from ...inference.intervals import chi2_tail
from ...inference.rank import ChiSquare
from ...progress import track
from ...results import Diagnostic, Diagnostics, FittedBridge, Result
from ...results.dose_response import Doses
from ...results.estimand import dose_pair
from ...results.wording import number
from .. import checks
from ..calls import require_whole
from . import verdicts
from .embedding import Embedding
from .laws import Law, ObservedLaw, RecoveredLaw, TakenAsGiven
from .linear import TwoStageLeastSquares
from .plan import Plan
from .question import InstrumentMethod, Question, instrument_assumptions
from .readings import Readings
from .result import InstrumentedCurve, StructuralFunction, WaveCurve
from .second_stage import StructuralFit, fit_structure
from .surface import Modifiers, Surface, kernel_lengths, spaced_frequencies

# Each column brings about four features to each stage; beyond this many, a fit takes minutes.
MAX_COLUMNS = 250
# Fewer rows cannot tell a curve's shape from its noise.
MIN_ROWS = 50
# A curve needs this first-stage F, which irrelevant instruments reach in under one sample in a hundred.
MIN_STRENGTH = 10
# An instrument with no more values than this fixes too few averages of a curve to show its shape.
FEW_VALUES = 3
# Limits of the settings. No table could show terms of the series beyond this order.
MAX_LANDMARKS, MAX_ORDER, LENGTH_LIMITS = 1000, 20, (0.1, 10.0)


@dataclass(frozen=True)
class Kernel(InstrumentMethod):
    """Kernel instrumental regression: KIV, or MEKIV given a second reading.

    Step 1 regresses the treatment on the instruments and covariates. Step 2 finds its conditional
    characteristic function: by regression if it is seen, and otherwise from Kotlarski's identity.
    Step 3 regresses the outcome on the kernel mean embedding that this gives.

    Attributes:
        landmarks: The most landmarks of each kernel on instruments or covariates. By default
            they grow with the rows.
        length: The length of the kernel on the treatment, in its standard deviations. By default
            the fit is averaged over lengths.
        order: The highest order of the series for a hidden treatment's conditional law; 2 keeps
            to its variance. By default it grows with the rows.
    """

    name = "kernel"
    landmarks: int | None = None
    length: float | None = None
    order: int | None = None

    def __post_init__(self) -> None:
        if self.landmarks is not None:
            require_whole("landmarks", self.landmarks, 1, MAX_LANDMARKS)
        if self.order is not None:
            require_whole("order", self.order, 2, MAX_ORDER)
        low, high = LENGTH_LIMITS
        if self.length is not None and not (isinstance(self.length, numbers.Real) and low <= self.length <= high):
            raise DataError(f"length is {self.length!r}; it must be from {low:g} to {high:g} standard deviations.")

    def fit(self, rows: Rows, question: Question) -> Result:
        readings, treatment = Readings.of(rows), rows.layout.variable("treatment")
        if self.order is not None and not readings.repeated:
            raise DataError("order is a setting for a hidden treatment; give second_reading, or leave it out.")
        if treatment.levels or treatment.two_valued:
            return self._fit_arms(rows, question)
        _check_size(rows)
        pair = None if question.contrast is None else dose_pair(question.contrast)
        plan = Plan.of(rows, question.seed, self.landmarks, self.order)
        *_, analysis = track(_Analysis.steps(rows, plan, readings, self.length, question.alpha), "Fitting the curve", 4)
        assert analysis is not None
        return analysis.result(question, pair)

    def _fit_arms(self, rows: Rows, question: Question) -> Result:
        name = rows.layout.variable("treatment").name
        if self != Kernel():
            raise DataError(f"The kernel's settings are for a dose, but {name!r} has arms. Leave them out.")
        result = TwoStageLeastSquares().fit(rows, question)
        note = f"{name!r} has arms and so no curve to bend: it was fitted by two-stage least squares."
        return replace(result, sample=result.sample.noting(note))


def _check_size(rows: Rows) -> None:
    width = rows.layout.width("covariates", "instruments")
    if width > MAX_COLUMNS:
        raise DataError(
            f"The covariates and instruments make {width:,} columns, and the kernel method's limit is {MAX_COLUMNS}. "
            "Use fewer, or method='2sls'."
        )
    needed = MIN_ROWS + 2 * width
    if rows.effective_n < needed:
        raise DataError(
            f"{rows.effective_n:,.0f} effective rows are too few for a flexible curve, which needs {needed:,} here. "
            "Use method='2sls'."
        )


@dataclass(frozen=True)
class _Analysis:
    """The fit, beside the crude one: from the averaged readings, or else without the instruments."""

    rows: Rows
    plan: Plan
    law: Law
    surface: Surface
    own: StructuralFit
    crude: StructuralFit
    checks: list[Diagnostic]
    overidentification: ChiSquare | None

    @classmethod
    def steps(
        cls, rows: Rows, plan: Plan, readings: Readings, length: float | None, alpha: float
    ) -> Iterator["_Analysis | None"]:
        """Yields `None` after each of the three steps, for the progress bar, and then the analysis."""
        embedding = Embedding.fit(rows, plan, readings)
        checks = readings.diagnostics(rows, embedding.predict, alpha)
        frequencies = spaced_frequencies(readings.average(plan.sample), plan.sample.weight, plan.highest_frequency)
        yield None
        seen = ObservedLaw.fit(rows, plan, embedding, frequencies)
        law: Law = RecoveredLaw.fit(rows, plan, embedding) if readings.repeated else seen
        crude_law: Law = seen if readings.repeated else TakenAsGiven(readings)
        yield None
        surface = Surface.of(frequencies, Modifiers.fit(plan, embedding))
        lengths = kernel_lengths(frequencies) if length is None else np.array([float(length)])
        own = fit_structure(rows, plan, law, surface, lengths)
        _require_relevance(rows.layout, own.strength)
        yield None
        crude = fit_structure(rows, plan, crude_law, surface, lengths)
        yield cls(rows, plan, law, surface, own, crude, checks, own.overidentification(rows, plan.sample))

    def result(self, question: Question, pair: tuple[float, float] | None) -> InstrumentedCurve:
        layout, readings, own = self.rows.layout, self.law.readings, self.own
        recovered = self.law if isinstance(self.law, RecoveredLaw) else None
        doses = self._doses(recovered)
        curve, crude = self._curve(own, doses), self._curve(self.crude, doses)
        pair = pair or doses.quartiles
        effects = question.effects(layout, pair, curve.estimates(np.array(pair)), crude.estimates(np.array(pair)))
        if not doses.supported(np.array(pair)).all():
            reason = "The data have few or no rows near one of these doses, so this is an extrapolation."
            effects = (replace(effects[0], reason=effects[0].reason or reason), *effects[1:])
        return InstrumentedCurve(
            title="Kernel instrumental regression" + (" for a mismeasured treatment" if recovered else ""),
            method=Kernel.name,
            effects=effects,
            diagnostics=Diagnostics(self._diagnostics(question.alpha)),
            assumptions=(
                *instrument_assumptions(layout),
                "The hidden confounder adds to the outcome, and does not change the shape of the curve.",
                "The curve is smooth: the instruments show only its averages, and fine detail cancels in them.",
            ),
            sample=self.rows.summary,
            alpha=question.alpha,
            seed=question.seed,
            crude_label="Averaged readings" if recovered else "Without instruments",
            details={"strength": own.strength, "length": own.length * readings.scale}
            | ({"reliability": readings.reliabilities.tolist(), "order": self.plan.order} if recovered else {}),
            dose_response=curve,
            outcome_bridge=self._structural_function(),
            doses=doses,
            crude_curve=crude,
            layout=layout,
            law=recovered,
        )

    def _doses(self, recovered: RecoveredLaw | None) -> Doses:
        sample, readings = self.plan.sample, self.law.readings
        if recovered is None:
            return Doses.of(sample.values("treatment"), sample.weight, self.rows.n)
        values = readings.centre + readings.scale * recovered.pseudo_treatments(sample)
        return Doses.of(values, sample.weight, self.rows.n)

    def _curve(self, fit: StructuralFit, doses: Doses) -> WaveCurve:
        """Weak instruments widen every interval as Fieller's does; contradictory ones leave it unbounded."""
        outcome, constant = self.rows.layout.variable("outcome"), np.eye(len(fit.curve.values))[0]
        estimates = replace(
            fit.curve.linear(np.eye(len(constant)) * outcome.scale, outcome.centre * constant),
            first_stage=FirstStage(1 / max(fit.strength, 1), np.zeros(len(constant))),
            informative=fit is self.crude or not checks.contradicts(self.overidentification),
        )
        return WaveCurve(estimates, self.surface.frequencies, self.law.readings, doses)

    def _structural_function(self) -> FittedBridge:
        outcome = self.rows.layout.variable("outcome")
        table = self.surface.table(self.own.coefficients) * outcome.scale
        table[0, 0] += outcome.centre
        function = StructuralFunction(self.surface, table, self.law.readings)
        return FittedBridge(self.rows.layout, ("covariates", "treatment"), function)

    def _diagnostics(self, alpha: float) -> list[Diagnostic]:
        strength = self.own.strength
        found = [
            verdicts.instrument_strength(strength, chi2_tail(strength, 1), bounded=True),
            *self.checks,
            checks.overidentification(self.overidentification, alpha, "instruments", "The curve cannot be bounded."),
        ]
        instruments = self.plan.sample["instruments"]
        values = len(np.unique(instruments, axis=0)) if instruments.shape[1] < FEW_VALUES else math.inf
        if values <= FEW_VALUES:
            verdict = (
                f"The instruments take only {values} values, which fix only {values} averages of the curve. Its "
                "bends are not identified, and the band allows for those of ordinary size."
            )
            found.append(Diagnostic("instrument_values", values, math.nan, verdict, concern=True))
        return found


def _require_relevance(layout: Layout, strength: float) -> None:
    if not strength >= MIN_STRENGTH:
        raise NotIdentifiedError(
            f"The instruments ({listing(layout.names('instruments'))}) move the treatment too little to trace a "
            f"curve (F = {number(round(strength, 1))}, where {MIN_STRENGTH} is needed). method='2sls' gives an "
            "interval for a straight line that stays valid however weak they are."
        )
