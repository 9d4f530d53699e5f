"""The factor method."""

import numbers
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from ....data import Layout, Rows, level_text
from ....errors import DataError
from ....features.curvature import Curvature
from ....numerics.arrays import Array
from ....results import Diagnostics
from ....results.estimand import arm_pairs
from ....results.wording import in_words, plural
from ....safeguards import Answer
from ....safeguards.curved_covariates import CurvedCovariates
from ..fit import SHARED_SAFEGUARDS
from ..question import (
    CRUDE_LABEL,
    ParallelMethod,
    ParallelQuestion,
    is_categorical,
    needs_continuous,
    outcome_variables,
    shared_assumptions,
)
from .count import MANY_OUTCOMES, SPARE_DF, NestedFactorModels
from .fit import SparseEffectsFit
from .holes import DESIGN
from .result import EIGENVALUES_KEPT, FactorResult
from .safeguards import (
    Calibration,
    DetectionLimits,
    FalseNulls,
    FurtherFactors,
    IdentifyingNulls,
    ModeratedVariances,
    PooledVariances,
)
from .varying_loadings import VaryingLoadings

SHARED_CHECKS = ("linearity", "hidden_factors", "detection_limits")
# Three samples against three leave this many degrees of freedom beside one covariate.
FEWEST_DF = 3
WHY_MISSING = (
    "Whether a cell is missing does not depend on its own value, given the rest of its row; or, where the missing "
    "cells lean to low values, it lies below a limit of detection."
)


@dataclass(frozen=True)
class Factor(ParallelMethod):
    """Many continuous outcomes that share a few hidden factors, most of them unaffected.

    With Y = β X + Γ U + covariates + ε, least squares gives β + G δ, and factor analysis of its
    residuals gives G. Then δ comes from `null_outcomes`, or else from the largest set of outcomes
    that it leaves with no effect (Wang, Zhao, Hastie and Owen 2017).

    Attributes:
        fdr: The false discovery rate at which an outcome is marked as a discovery.
        calibrate: Widen the standard errors if the bulk of the statistics is wider than theory
            says. By default, done for 100 outcomes or more.
    """

    fdr: float = 0.1
    calibrate: bool | None = None

    name = "factor"
    honours = ("null_outcomes", "n_confounders")
    pairwise_checks = False
    takes_holes = True
    least_rows = 2 + FEWEST_DF
    safeguards = (
        CurvedCovariates(),
        VaryingLoadings(),
        FurtherFactors(),
        PooledVariances(),
        ModeratedVariances(),
        IdentifyingNulls(),
        FalseNulls(),
        Calibration(),
        DetectionLimits(),
        *SHARED_SAFEGUARDS,
    )

    def __post_init__(self) -> None:
        if not isinstance(self.fdr, numbers.Real) or not 0 < self.fdr < 1:
            raise DataError(f"fdr is {self.fdr!r}; it must be between 0 and 1, such as 0.1.")
        if self.calibrate not in (None, True, False):
            raise DataError(f"calibrate is {self.calibrate!r}; it must be True, False or None.")

    def check_count(self, outcomes: int) -> None:
        if outcomes < 3:
            raise DataError(
                f"method='factor' needs at least three outcomes, and is meant for many, but got {outcomes}. Two are "
                "enough for method='linear'."
            )

    def fit(self, rows: Rows, question: ParallelQuestion) -> FactorResult:
        layout, guards = rows.layout, self.guards(question.safeguards)
        _check_outcomes(rows)
        models = NestedFactorModels.of_observed(rows, question.n_confounders)
        stated = models.counts(question.n_confounders)[0]
        # Only a curve that the treatment follows can confound it, so a wide table is spared the outcomes' tests.
        tested = ("treatment", "outcomes") if layout.width("outcomes") < MANY_OUTCOMES else ("treatment",)
        curvature = Curvature.of_roles(models.residuals.rows, *tested)
        settings = (
            PooledVariances.name in guards,
            ModeratedVariances.name in guards and models.is_small,
            models.outcomes >= MANY_OUTCOMES if self.calibrate is None else self.calibrate,
        )
        answers = {
            label: guards.apply(
                SparseEffectsFit(
                    models.residuals.rows, question, models, contrast, stated, *settings, curvature=curvature
                )
            )
            for label, contrast in _contrasts(layout, question)
        }
        first = next(iter(answers.values()))
        nulls = in_words([question.outcomes.columns[j] for j in question.outcomes.nulls], most=4)
        return FactorResult(
            title="Parallel outcomes, factor",
            method=self.name,
            effects=tuple(row for label, each in answers.items() for row in each.fit.effects(each, label, self.fdr)),
            diagnostics=_diagnostics(answers),
            assumptions=(
                *shared_assumptions(layout),
                "The outcomes are linear in the treatment, the covariates and the hidden factors.",
                f"The treatment has no effect on {nulls}."
                if nulls
                else "Most outcomes are not affected at all. Many effects too small to stand out, or a majority "
                "that follows the loadings, would pass for confounding.",
                *[WHY_MISSING] * bool(rows.summary.holes),
            ),
            sample=rows.summary.noting(*_holes_note(rows)),
            alpha=question.alpha,
            seed=question.seed,
            crude_label=CRUDE_LABEL,
            record=replace(first.record, adjustments=sum((each.record.adjustments for each in answers.values()), ())),
            tables=first.fit.across_factors(self.fdr),
            details={"n_confounders": first.fit.factors, "fdr": self.fdr, "calibration": first.fit.shift.calibration},
            eigenvalues=first.fit.models.spectrum.values[: first.fit.factors + EIGENVALUES_KEPT],
            noise_edge=first.fit.models.noise_edge,
        )


def _diagnostics(answers: dict[str, Answer[SparseEffectsFit]]) -> Diagnostics:
    """The checks that all contrasts share, and then each contrast's own."""
    shared = [each for each in next(iter(answers.values())).diagnostics if each.name in SHARED_CHECKS]
    own = (
        replace(each, verdict=f"For {label}: " * (len(answers) > 1) + each.verdict)
        for label, answer in answers.items()
        for each in answer.diagnostics
        if each.name not in SHARED_CHECKS
    )
    return Diagnostics([*shared, *own])


def _holes_note(rows: Rows) -> list[str]:
    holes = rows.summary.holes
    cells = sum(holes.values())
    share = cells / (rows.n * rows.layout.width("outcomes"))
    note = f"Cells missing: {cells:,} ({share:.1%}), in {plural(len(holes), 'outcome')}. The observed ones are used."
    return [note] * bool(holes)


def _check_outcomes(rows: Rows) -> None:
    outcomes = outcome_variables(rows.layout)
    categorical = list(filter(is_categorical, outcomes))
    # Among many measurements, a few may take only a floor value and one or two others.
    tolerated = len(outcomes) // 2 if len(outcomes) >= MANY_OUTCOMES else 0
    for outcome in categorical:
        if outcome.levels or len(categorical) > tolerated:
            raise needs_continuous(outcome, Factor.name)
    rows.require(1 + rows.layout.width(*DESIGN), spare=FEWEST_DF if len(outcomes) >= MANY_OUTCOMES else SPARE_DF + 1)


def _contrasts(layout: Layout, question: ParallelQuestion) -> Iterator[tuple[str, Array]]:
    """Each contrast's name, and its combination of the treatment's coefficients."""
    treatment, unit = layout.variable("treatment"), np.eye(layout.width("treatment"))
    if not treatment.levels:
        step, label = question.dose_step()
        yield label, unit[0] * step / treatment.scale
        return
    arms = np.vstack([0 * unit[0], unit])
    for reference, compared in arm_pairs(treatment, question.contrast):
        label = f"{level_text(treatment.levels[compared])} vs {level_text(treatment.levels[reference])}"
        yield label, arms[compared] - arms[reference]
