"""The factor method."""

import numbers
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ....data import Layout, Rows, level_text
from ....errors import DataError
from ....numerics.arrays import Array
from ....results import Diagnostics
from ....results.estimand import arm_pairs
from ....results.wording import in_words
from ..question import (
    CRUDE_LABEL,
    ParallelMethod,
    Question,
    is_categorical,
    needs_continuous,
    outcome_variables,
    shared_assumptions,
)
from . import gates
from .analysis import Analysis
from .factor_analysis import Spectrum, noise_edge
from .gates import MANY_OUTCOMES
from .residuals import DESIGN, Residuals
from .result import EIGENVALUES_KEPT, FactorResult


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

    def fit(self, rows: Rows, question: Question) -> FactorResult:
        layout = rows.layout
        residuals = _checked_residuals(rows)
        spectrum = Spectrum.of(residuals.root)
        factors = gates.Factors.of(residuals, spectrum, question.n_confounders)
        calibrated = len(residuals.used) >= MANY_OUTCOMES if self.calibrate is None else self.calibrate
        analyses = [
            Analysis.of(residuals, factors, contrast, label, question, calibrated)
            for label, contrast in _contrasts(layout, question)
        ]
        checks = [check for each in analyses for check in each.named_checks(several=len(analyses) > 1)]
        nulls = in_words([question.outcomes.columns[j] for j in question.outcomes.nulls], most=4)
        return FactorResult(
            title="Parallel outcomes, factor",
            method=self.name,
            effects=tuple(effect for each in analyses for effect in each.effects(self.fdr)),
            diagnostics=Diagnostics([factors.check, *checks]),
            assumptions=(
                *shared_assumptions(layout),
                "The outcomes are linear in the treatment, the covariates and the hidden factors.",
                f"The treatment has no effect on {nulls}."
                if nulls
                else "Most outcomes are not affected at all. Many effects too small to stand out, or a majority "
                "that follows the loadings, would pass for confounding.",
            ),
            sample=rows.summary,
            alpha=question.alpha,
            seed=question.seed,
            crude_label=CRUDE_LABEL,
            tables=analyses[0].across_factors(self.fdr),
            details={"n_confounders": factors.model.factors, "fdr": self.fdr, "calibration": analyses[0].widening},
            eigenvalues=spectrum.values[: factors.model.factors + EIGENVALUES_KEPT],
            noise_edge=noise_edge(len(residuals.used), residuals.effective_df),
        )


def _checked_residuals(rows: Rows) -> Residuals:
    outcomes = outcome_variables(rows.layout)
    categorical = list(filter(is_categorical, outcomes))
    # Among many measurements, a few may take only a floor value and one or two others.
    tolerated = len(outcomes) // 2 if len(outcomes) >= MANY_OUTCOMES else 0
    for outcome in categorical:
        if outcome.levels or len(categorical) > tolerated:
            raise needs_continuous(outcome, Factor.name)
    rows.require(1 + rows.layout.width(*DESIGN), spare=gates.SPARE_DF + 1)
    residuals = Residuals.of(rows)
    for position, problem in residuals.unusable.items():
        if len(outcomes) < MANY_OUTCOMES or len(residuals.used) < 3:
            raise DataError(f"Outcome {outcomes[position].name!r} {problem}, so it adds nothing. Leave it out.")
    return residuals


def _contrasts(layout: Layout, question: Question) -> Iterator[tuple[str, Array]]:
    """Each contrast's name, and its combination of the coefficients of (1, covariates, treatment)."""
    treatment, unit = layout.variable("treatment"), np.eye(1 + layout.width(*DESIGN))
    if not treatment.levels:
        step, label = question.dose_step()
        yield label, unit[-1] * step / treatment.scale
        return
    arms = np.vstack([0 * unit[0], unit[1 - len(treatment.levels) :]])
    for reference, compared in arm_pairs(treatment, question.contrast):
        label = f"{level_text(treatment.levels[compared])} vs {level_text(treatment.levels[reference])}"
        yield label, arms[compared] - arms[reference]
