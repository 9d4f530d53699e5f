"""One contrast's effects on every outcome: adjusted, checked, calibrated and put in the user's units."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

import numpy as np
import pandas as pd

from ....inference.intervals import UNINFORMATIVE, Inference, wald
from ....numerics.arrays import Array
from ....results import Diagnostic, Effect
from ..question import Question, outcome_variables
from ..tables import LazyTable
from . import gates
from .adjustment import Adjustment, Slopes
from .null_search import q_values
from .nulls import Nulls
from .residuals import Residuals

Value = TypeVar("Value")

# Variances that change by less than this share move the cutoff too little to search again.
SLIGHT_INFLATION = 0.1
NEEDED_NULL = "It is needed as a null outcome to find the confounding, so its own effect cannot be checked."


@dataclass(frozen=True)
class Analysis:
    """The adjustment that passed the gates.

    Attributes:
        rivals: Answers with other nulls, or another factor, that may be right; the intervals hold theirs too.
        shift_widening: The factor on the variance of δ, where the nulls disagree.
    """

    residuals: Residuals
    question: Question
    label: str
    found: Adjustment
    rivals: list[Adjustment]
    checks: list[Diagnostic]
    calibrated: bool
    shift_widening: float

    @classmethod
    def of(
        cls,
        residuals: Residuals,
        factors: gates.Factors,
        contrast: Array,
        label: str,
        question: Question,
        calibrated: bool,
    ) -> "Analysis":
        variance = float(contrast @ residuals.inverse @ contrast)
        slopes = Slopes(contrast @ residuals.coefficients, variance, factors.model, residuals.df)
        if question.outcomes.nulls:
            nulls = np.isin(residuals.used, question.outcomes.nulls)
            judged = Nulls.named(Adjustment(slopes.robust(residuals, contrast, nulls), nulls))
        else:
            # The sandwich needs a first answer, and may then change which outcomes pass for nulls.
            nulls = slopes.problem.search(question.seed)
            slopes = slopes.robust(residuals, contrast, nulls)
            if np.abs(slopes.inflation - 1).max() >= SLIGHT_INFLATION:
                nulls = slopes.problem.search(question.seed)
            judged = Nulls.searched(Adjustment(slopes, nulls), question.seed)
        found, checks, rivals = judged.found, [*judged.checks], [*judged.rivals]
        if calibrated or len(residuals.used) >= gates.MANY_OUTCOMES:
            checks.append(gates.calibration(found.spread, calibrated))
        if factors.doubtful and found.spare > 0:
            rivals.append(found.with_factors(factors.model.factors + 1, keep_nulls=bool(question.outcomes.nulls)))
        return cls(residuals, question, label, found, rivals, checks, calibrated, judged.shift_widening)

    @property
    def widening(self) -> float:
        """The calibration's factor on every standard error."""
        return _widening(self.found, self.calibrated)

    def named_checks(self, several: bool) -> list[Diagnostic]:
        return [replace(each, verdict=f"For {self.label}: {each.verdict}") if several else each for each in self.checks]

    def effects(self, fdr: float) -> list[Effect]:
        layout, (own, crude) = self.residuals.rows.layout, self._inferences()
        names, treatment = layout.names("outcomes"), layout.variable("treatment").name
        nulls = self._by_outcome(self.found.nulls.tolist(), False)
        own_q, crude_q = (q_values(np.array([each.p_value for each in found])).tolist() for found in (own, crude))
        effects = []
        for j, inference in enumerate(own):
            reason, q_value = None, own_q[j]
            if math.isnan(inference.estimate):
                inference, reason = Inference(), NEEDED_NULL if nulls[j] else f"It {self.residuals.unusable[j]}."
            extra = {
                "q_value": q_value,
                "discovery": q_value <= fdr,
                "used_as_null": nulls[j],
                "crude_q_value": crude_q[j],
            }
            effects.append(
                Effect(names[j], inference, crude[j], names[j], treatment, self.label, reason=reason, extra=extra)
            )
        return effects

    def _inferences(self) -> tuple[list[Inference], list[Inference]]:
        """The adjusted and the crude effect on each outcome that was asked for."""
        residuals, slopes, alpha = self.residuals, self.found.slopes, self.question.alpha
        scales = np.array([outcome.scale for outcome in outcome_variables(residuals.rows.layout)])
        units = scales[residuals.used] * residuals.spread

        def adjusted(found: Adjustment) -> list[Inference]:
            estimates, std_errors = found.estimates(self.widening, self.shift_widening)
            return wald(estimates * units, std_errors * units, alpha, slopes.df)

        own = adjusted(self.found)
        for rival in self.rivals:
            pairs = zip(own, adjusted(rival), strict=True)
            own = [mine.widened(UNINFORMATIVE if math.isnan(other.estimate) else other) for mine, other in pairs]
        std_errors = np.sqrt(slopes.crude_variance * slopes.inflation) * units
        crude = wald(slopes.crude * units, std_errors, alpha, min(residuals.df, slopes.most_df))
        return self._by_outcome(own, Inference()), self._by_outcome(crude, Inference())

    def _by_outcome(self, values: list[Value], missing: Value) -> list[Value]:
        """From one value for each outcome that was used, one for each that was asked for."""
        found = dict(zip(self.residuals.used.tolist(), values, strict=True))
        return [found.get(j, missing) for j in range(self.question.outcomes.reported)]

    def across_factors(self, fdr: float) -> LazyTable:
        outcomes = self.question.outcomes
        settings = self.residuals.used < outcomes.reported, bool(outcomes.nulls), self.calibrated, fdr
        return LazyTable("With other numbers of factors", partial(_across_factors, self.found, *settings))


def _widening(found: Adjustment, calibrated: bool) -> float:
    return max(found.spread, 1.0) if calibrated else 1.0


def _across_factors(own: Adjustment, reported: Array, named: bool, calibrated: bool, fdr: float) -> pd.DataFrame:
    """The answer with one factor fewer and up to two more, each one step of factor analysis from the fit."""
    model, (estimates, std_errors) = own.slopes.model, own.estimates()
    most = min(model.directions.shape[1], (len(estimates) - 1) // 2, model.factors + own.spare)
    records = []
    for factors in range(max(model.factors - 1, 1), min(model.factors + 2, most) + 1):
        found = own if factors == model.factors else own.with_factors(factors, named)
        discoveries = np.sum(q_values(found.p_values(_widening(found, calibrated))[reported]) <= fdr)
        move = np.median(np.nan_to_num(np.abs(found.estimates()[0] - estimates) / std_errors))
        records.append((factors, int(found.nulls.sum()), int(discoveries), move))
    return pd.DataFrame(records, columns=["factors", "nulls", "discoveries", "median_move_in_std_errors"])
