"""One contrast's effects on every outcome, in the user's units."""

import math
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TypeVar

import numpy as np
import pandas as pd

from ....data import Rows
from ....errors import NotIdentifiedError
from ....inference.estimates import Estimates
from ....inference.intervals import UNINFORMATIVE, Inference, wald
from ....numerics.arrays import Array
from ....results import Effect
from ....results.lazy_table import LazyTable
from ....results.wording import plural
from ....safeguards import Answer
from ....safeguards.small_samples import FEW_UNITS, LeverageCorrection
from ..fit import ParallelFit, why_unbounded
from .count import NestedFactorModels
from .holes import unfilled
from .shift import CrudeSlopes, Shift

Value = TypeVar("Value")

NEEDED_NULL = "It is needed as a null outcome to find the confounding, so its own effect cannot be checked."


@dataclass(frozen=True)
class SparseEffectsFit(ParallelFit):
    """The estimator with some number of factors.

    Attributes:
        contrast: Its combination of the treatment's coefficients.
        pooled: Whether the outcomes' sandwich variances are shrunk towards each other.
        moderated: Whether their noises are too, as in a small experiment.
        calibrate: Whether the settings ask for calibration.
        chosen: What a safeguard has put in place of the shift as stated.
        truncated: Whether the holes are taken to be each outcome's lowest values.
    """

    models: NestedFactorModels
    contrast: Array
    factors: int
    pooled: bool
    moderated: bool
    calibrate: bool
    chosen: Shift | None = None
    truncated: bool = False

    plenty = FEW_UNITS  # a small arm's noise is seen in every outcome

    @property
    def named(self) -> bool:
        """Whether the user named the nulls."""
        return bool(self.question.outcomes.nulls)

    @cached_property
    def leverage(self) -> LeverageCorrection | None:
        """A small experiment's variances come from all the outcomes, and calibration sees a noisier arm."""
        plain = self.rows.effective_n == self.rows.n and not self.rows.sampling.clustered
        return None if self.moderated and self.calibrate and plain else super().leverage

    def on(self, rows: Rows) -> "SparseEffectsFit":
        """The `rows` had their holes filled for fewer covariates, so that is done afresh."""
        models = NestedFactorModels.of_observed(unfilled(rows), self.question.n_confounders)
        return replace(
            self, rows=models.residuals.rows, models=models, factors=models.counts(self.question.n_confounders)[0]
        )

    @cached_property
    def shift(self) -> Shift:
        if self.chosen is not None:
            return self.chosen
        residuals = self.models.residuals
        contrast = np.concatenate([np.zeros(len(residuals.inverse) - len(self.contrast)), self.contrast])
        if not self.models[self.factors].settled:
            raise NotIdentifiedError(
                f"The effects are not identified: the fit of {plural(self.factors, 'factor')} did not converge, as "
                "some are too weak to be found. Set a smaller n_confounders."
            )
        variance = float(contrast @ residuals.inverse @ contrast)
        slopes = CrudeSlopes(contrast @ residuals.coefficients, variance, self.models[self.factors], residuals.df)
        if self.moderated:
            slopes = slopes.moderated(residuals)
        if self.named:
            nulls = np.isin(residuals.used, self.question.outcomes.nulls)
            if nulls.sum() < self.factors:
                raise NotIdentifiedError(
                    f"The effects are not identified: {plural(self.factors, 'hidden factor')} need as many null "
                    f"outcomes, and null_outcomes names too few ({nulls.sum()}). Name more, or none to let the method "
                    "find them."
                )
            return Shift(slopes.robust(residuals, contrast, slopes.problem.solve(nulls), self.pooled), nulls)
        # The sandwich needs a first answer, and the search needs the sandwich.
        slopes = slopes.robust(residuals, contrast, slopes.problem.least_absolute(), self.pooled)
        return Shift(slopes, slopes.problem.search(self.question.seed))

    def main(self, answer: Answer["SparseEffectsFit"]) -> Inference:
        return self._own(answer, slice(1))[0]

    def effects(self, answer: Answer["SparseEffectsFit"], label: str, fdr: float) -> list[Effect]:
        residuals, slopes = self.models.residuals, self.shift.slopes
        names, treatment = residuals.rows.layout.names("outcomes"), residuals.rows.layout.variable("treatment").name
        plain = slopes.crude, np.sqrt(slopes.crude_variance * slopes.inflation)
        own = self._by_outcome(self._own(answer, slice(None)), Inference())
        crude = self._by_outcome(
            self._sets(answer, *plain, np.minimum(residuals.df - residuals.holes, slopes.most_df), slice(None)),
            Inference(),
        )
        nulls, unbounded = self._by_outcome(self.shift.nulls.tolist(), False), why_unbounded(answer)
        own_q, crude_q = (_q_values(np.array([each.p_value for each in found])).tolist() for found in (own, crude))
        effects = []
        for j, inference in enumerate(own):
            reason, q = unbounded, own_q[j]
            if math.isnan(inference.estimate):
                inference, reason = Inference(), NEEDED_NULL if nulls[j] else f"It {residuals.unusable[j]}."
            extra = {"q_value": q, "discovery": q <= fdr, "used_as_null": nulls[j], "crude_q_value": crude_q[j]}
            effects.append(
                Effect(names[j], inference, crude[j], names[j], treatment, label, reason=reason, extra=extra)
            )
        return effects

    def across_factors(self, fdr: float) -> LazyTable:
        reported = self.models.residuals.used < self.question.outcomes.reported
        return LazyTable(
            "With other numbers of factors", partial(_across_factors, self.shift, reported, self.named, fdr)
        )

    @property
    def _estimates(self) -> tuple[Array, Array]:
        (values, errors), residuals = self.shift.estimates, self.models.residuals
        if not (self.truncated and residuals.filling and residuals.filling.losses):
            return values, errors
        factors = residuals.filling.untruncating(residuals.filling.losses.cells / self.rows.n)[residuals.used]
        return values * factors, errors * factors

    def _own(self, answer: Answer["SparseEffectsFit"], which: slice) -> list[Inference]:
        own, *rivals = (
            self._sets(answer, *fit._estimates, fit.shift.slopes.own_df, which) for fit in (self, *answer.rivals)
        )
        for rival in rivals if answer.bounded else [[UNINFORMATIVE] * len(own)]:
            pairs = zip(own, rival, strict=True)
            own = [mine.widened(UNINFORMATIVE if math.isnan(other.estimate) else other) for mine, other in pairs]
        return own

    def _sets(
        self, answer: Answer["SparseEffectsFit"], values: Array, errors: Array, df: Array, which: slice
    ) -> list[Inference]:
        """The outcomes are too many for a joint covariance, so the corrections are read off one unit estimate."""
        unit = answer.corrected(Estimates(np.zeros(1), np.eye(1), df.max()))
        widest = (unit, *unit.rivals)[-1]  # a correction that adds a rival only ever widens
        values, errors = (each[which] * self._units[which] for each in (values, errors))
        found = wald(
            values,
            errors * widest.std_errors,
            self.alpha,
            np.where(np.isinf(widest.df), np.inf, np.minimum(widest.df, df[which])),
        )
        return (
            found
            if widest is unit
            else [replace(each, std_error=se) for each, se in zip(found, errors.tolist(), strict=True)]
        )

    @cached_property
    def _units(self) -> Array:
        return self.models.residuals.units

    def _by_outcome(self, values: list[Value], missing: Value) -> list[Value]:
        """From one value for each outcome that was used, one for each that was asked for."""
        found = dict(zip(self.models.residuals.used.tolist(), values, strict=True))
        return [found.get(j, missing) for j in range(self.question.outcomes.reported)]


def _q_values(p_values: Array) -> Array:
    """Benjamini and Hochberg's (1995) adjusted p-values, among the outcomes that have a test.

    SciPy has them in `scipy.stats`, whose import takes longer than most fits.
    """
    tested = np.argsort(p_values)[: np.count_nonzero(~np.isnan(p_values))]
    scaled = p_values[tested] * len(tested) / np.arange(1, len(tested) + 1)
    found = np.full(len(p_values), np.nan)
    found[tested] = np.minimum.accumulate(scaled[::-1])[::-1]
    return found


def _across_factors(own: Shift, reported: Array, named: bool, fdr: float) -> pd.DataFrame:
    """The answer with one factor fewer and up to two more, each one step of factor analysis from the fit."""
    model, (estimates, std_errors) = own.slopes.model, own.estimates
    most = min(model.directions.shape[1], (len(estimates) - 1) // 2, model.factors + own.spare)
    records = []
    for factors in range(max(model.factors - 1, 1), min(model.factors + 2, most) + 1):
        found = own if factors == model.factors else own.with_factors(factors, named)
        if found.spare < 0:  # too few nulls are left to fix δ
            continue
        discoveries = np.sum(_q_values(found.p_values()[reported]) <= fdr)
        move = np.median(np.nan_to_num(np.abs(found.estimates[0] - estimates) / std_errors))
        records.append((factors, int(found.nulls.sum()), int(discoveries), move))
    return pd.DataFrame(records, columns=["factors", "nulls", "discoveries", "median_move_in_std_errors"])
