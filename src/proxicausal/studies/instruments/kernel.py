"""Kernel instrumental regression, for a treatment that is seen (KIV) or hidden (MEKIV)."""

import math
import numbers
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ...data import Block, Rows
from ...errors import DataError
from ...numerics.arrays import Array
from ...progress import track
from ...results import Diagnostic, Diagnostics, FittedBridge, Result
from ...results.dose_response import Doses
from ...safeguards import Answer
from ...safeguards.overidentification import Overidentification
from ...safeguards.overlap import Overlap
from ...safeguards.small_samples import FewEvents, FewUnits, SmallSample
from ...safeguards.smoothing_bias import SmoothingBias
from ..calls import require_whole
from .kernel_fit import DivergingSeries, KernelFit, TunedStages, VisibleBends, WeakCurveInstruments
from .kiv.crude_bends import ControlFunctions, CrudeBends
from .kiv.embedding import Embedding
from .kiv.laws import Law, ObservedLaw, TakenAsGiven
from .kiv.plan import FitSizes
from .kiv.published import PublishedKIV
from .kiv.second_stage import SecondStage
from .kiv.sums import Sums, Variables
from .kiv.surface import MeanCurve, Modifiers, Surface, kernel_lengths, spaced_frequencies
from .mekiv.law import RecoveredLaw
from .question import InstrumentMethod, InstrumentQuestion, instrument_assumptions
from .readings import ReadingAgreement, Readings
from .result import InstrumentedCurve, StructuralFunction
from .two_sls import TwoStageLeastSquares

# Each column brings about four features to each stage; beyond this many, a fit takes minutes.
MAX_COLUMNS = 250
# Fewer rows cannot tell a curve's shape from its noise.
MIN_ROWS = 50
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
    safeguards = (
        TunedStages(),
        SmoothingBias(),
        ReadingAgreement(),
        SmallSample(),
        WeakCurveInstruments(),
        FewUnits(),
        FewEvents(),  # for a treatment with arms
        VisibleBends(),
        DivergingSeries(),
        Overidentification("instruments"),
        Overlap(offers_att=False),
    )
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

    def fit(self, rows: Rows, question: InstrumentQuestion) -> Result:
        readings, treatment = Readings.of(rows), rows.layout.variable("treatment")
        if self.order is not None and not readings.repeated:
            raise DataError("order is a setting for a hidden treatment; give second_reading, or leave it out.")
        if treatment.levels or treatment.two_valued:
            return self._fit_arms(rows, question)
        _check_size(rows)
        *_, result = track(self._steps(rows, question, readings), "Fitting the curve", 4)
        assert result is not None
        return result

    def _steps(self, rows: Rows, question: InstrumentQuestion, readings: Readings) -> Iterator[Result | None]:
        """Yields `None` after each of the three steps, for the progress bar, and then the result."""
        plan, guards = FitSizes.of(rows, self.landmarks, self.order), self.guards(question.safeguards)
        sample, embedding = plan.sample, Embedding.fit(rows, plan, readings)
        frequencies = spaced_frequencies(readings.average(sample), sample.weight, plan.highest_frequency)
        yield None
        seen = ObservedLaw.fit(rows, plan, embedding, frequencies)
        hidden = RecoveredLaw.fit(rows, plan, embedding) if readings.repeated else None
        values = hidden.pseudo_treatments(sample) if hidden else sample.values("treatment")
        doses = Doses.of(values, sample.weight, rows.n)
        estimand = question.estimand_in(rows.layout, doses.quartiles)
        yield None
        surface = Surface.of(frequencies, Modifiers.fit(plan, embedding))
        lengths = kernel_lengths(frequencies) if self.length is None else np.array([float(self.length)])

        def fitted(law: Law, judge_bends: bool = False) -> KernelFit:
            sums, bends = Sums.of(rows, Variables(law, surface), plan.n), None
            if judge_bends:
                terms = hidden.given_second_reading if hidden else ControlFunctions.fit(sample, embedding)
                bends = CrudeBends.of(rows, sums, terms, lengths, embedding.features.size)
            stage = SecondStage.fit(rows, plan, sums, lengths, bends)
            curve = MeanCurve(stage.curve, surface.dose_functions)
            return KernelFit(rows, plan, estimand, doses, stage, curve)

        fit = fitted(hidden or seen, VisibleBends.name in guards)
        function: Callable[[Block, Array], Array] = partial(surface.at, fit.stage.coefficients)
        if TunedStages.name not in guards:
            function = published = PublishedKIV.fit(rows, plan, hidden or seen, frequencies, values)
            curve = replace(published.curve, coefficients=fit.stage.noise.attached_to(published.curve.coefficients))
            fit = replace(fit, curve=curve, tuned=False)
        yield None
        crude = fitted(seen if hidden else TakenAsGiven(embedding))
        fit = replace(fit, crude=crude.with_smoothing_bias() if SmoothingBias.name in guards else crude)
        answer = guards.apply(replace(fit, overidentification=fit.stage.overidentification(rows, sample)))
        bridge = FittedBridge(rows.layout, ("covariates", "treatment"), StructuralFunction(function, readings))
        yield _result(answer, bridge)

    def _fit_arms(self, rows: Rows, question: InstrumentQuestion) -> Result:
        name = rows.layout.variable("treatment").name
        if self != Kernel():
            raise DataError(f"The kernel's settings are for a dose, but {name!r} has arms. Leave them out.")
        guards = self.guards(question.safeguards)
        shared = [each.name for each in TwoStageLeastSquares.safeguards if each.name in guards]
        result = TwoStageLeastSquares().fit(rows, replace(question, safeguards=shared))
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


def _result(answer: Answer[KernelFit], bridge: FittedBridge) -> InstrumentedCurve:
    fit = answer.fit
    assert fit.crude is not None
    layout, readings, hidden, crude = fit.rows.layout, fit.readings, fit.hidden, answer.of_other(fit.crude)
    effects = fit.estimand.effects(lambda _: fit.means(answer), lambda _: fit.means(crude))
    if not fit.doses.supported(np.array(fit.estimand.values)).all():
        reason = "The data have few or no rows near one of these doses, so this is an extrapolation."
        effects[0] = replace(effects[0], reason=effects[0].reason or reason)
    return InstrumentedCurve(
        title="Kernel instrumental regression" + (" for a mismeasured treatment" if hidden else ""),
        method=Kernel.name,
        effects=tuple(effects),
        diagnostics=Diagnostics([*readings.diagnostics(layout), *answer.diagnostics, *_few_values(fit.plan.sample)]),
        assumptions=(
            *instrument_assumptions(layout),
            "The hidden confounder adds to the outcome, and does not change the shape of the curve.",
            "The curve is smooth, and confounding does not happen to undo bends that the instruments cannot show: "
            "they give only its averages, in which fine detail cancels.",
        ),
        sample=fit.rows.summary,
        alpha=fit.alpha,
        seed=layout.seed,
        crude_label="Averaged readings" if hidden else "Without instruments",
        record=answer.record,
        details={"strength": fit.strength.f, "length": fit.stage.length * readings.scale}
        | ({"reliability": readings.reliabilities.tolist(), "order": fit.plan.order} if hidden else {}),
        dose_response=fit.guarded(answer),
        outcome_bridge=bridge,
        doses=fit.doses,
        crude_curve=fit.guarded(crude),
        layout=layout,
        law=hidden,
    )


def _few_values(sample: Block) -> list[Diagnostic]:
    instruments = sample["instruments"]
    values = len(np.unique(instruments, axis=0)) if instruments.shape[1] < FEW_VALUES else math.inf
    verdict = (
        f"The instruments take only {values} values, which fix only {values} averages of the curve. Its bends are "
        "not identified, and the band allows for those that the regression on the dose shows."
    )
    return [Diagnostic("instrument_values", values, math.nan, verdict, concern=True)] if values <= FEW_VALUES else []
