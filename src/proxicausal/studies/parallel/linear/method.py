"""The linear method."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from ....data import Layout, Rows
from ....errors import DataError, NotIdentifiedError
from ....features.curvature import Curvature
from ....inference.intervals import Inference
from ....results import Diagnostics, Effect
from ....results.wording import in_words, reasons, with_interval
from ....safeguards import Answer
from ....safeguards.curved_covariates import CurvedCovariates
from ....safeguards.weak_proxies import WeakInstruments
from ..fit import SHARED_SAFEGUARDS, why_unbounded
from ..question import (
    CRUDE_LABEL,
    ParallelMethod,
    ParallelQuestion,
    is_categorical,
    needs_continuous,
    outcome_variables,
    shared_assumptions,
)
from .fit import SkewnessFit
from .moments import ROLES, ResidualMoments
from .result import LinearResult
from .safeguards import CurvedConfounder, DependentErrors, OneSkewedSource, SkewedConfounder, asymmetry

# The factor method is no cure by itself, so whatever points to it says this.
FACTOR_NEEDS = "if most of them are untouched by the treatment, or some are known to be (null_outcomes)"
# The covariance of the second moments grows with the fourth power of the number of outcomes.
MAX_OUTCOMES = 30


@dataclass(frozen=True)
class Linear(ParallelMethod):
    """Two or more continuous outcomes, a skewed confounder U and symmetric errors.

    With X = α₀ U + γ₀'V + ε₀ and Yⱼ = αⱼ U + βⱼ X + γⱼ'V + εⱼ, only U has a third moment, so the
    third moments of (X, Y) give its loadings λ up to scale. Then λ₀ Yₖ − λₖ X holds no U, and is
    an instrument for the effect on every other outcome.
    """

    name = "linear"
    honours = ("dependent_pairs", "n_confounders")
    safeguards = (
        *(CurvedCovariates(), CurvedConfounder(), SkewedConfounder(), OneSkewedSource(), DependentErrors()),
        *(WeakInstruments(), *SHARED_SAFEGUARDS),
    )

    def check_count(self, outcomes: int) -> None:
        if outcomes < 2:
            raise DataError(f"Parallel outcomes need at least two outcomes, but outcomes names {outcomes}.")
        if outcomes > MAX_OUTCOMES:
            raise DataError(
                f"method='linear' takes up to {MAX_OUTCOMES} outcomes, but got {outcomes:,}. Use method='factor' "
                f"for many outcomes, {FACTOR_NEEDS}."
            )

    def fit(self, rows: Rows, question: ParallelQuestion) -> LinearResult:
        layout, alpha = rows.layout, question.alpha
        _check_input(layout, question)
        rows.require(layout.width(*ROLES), spare=2)
        names, treatment = layout.names("outcomes"), layout.variable("treatment").name
        instruments, (_, contrast) = _instruments(question, names), question.dose_step()
        # A curve in the dose's own equation is a second source of skewness too, so it counts as an outcome's.
        curvature = Curvature.of_roles(rows, "treatment", "outcomes")
        stated = SkewnessFit(rows, question, ResidualMoments.of(rows), instruments, curvature=curvature)
        answer = self.guards(question.safeguards).apply(stated)
        fit, moments = answer.fit, answer.fit.moments
        rivals = {name: answer.corrected(fit.slope(name).rival()).infer(alpha)[0] for name in names}
        effects = [
            replace(_effect(answer, name, rivals[name]), treatment=treatment, contrast=contrast) for name in names
        ]
        if len(fit.withheld) == len(names):
            raise NotIdentifiedError("The effects are not identified. " + " ".join(reasons(effects)))

        columns, skewness = [treatment, *names], moments.skewness.infer(alpha)
        dependent = in_words([f"{names[j]} with {names[k]}" for j, k in question.dependent_pairs])
        return LinearResult(
            title="Parallel outcomes, linear",
            method=self.name,
            effects=tuple(effects),
            diagnostics=Diagnostics([*answer.diagnostics, asymmetry(columns, skewness, alpha)]),
            assumptions=(
                *shared_assumptions(layout, f", but for {dependent}" if dependent else ""),
                "There is one confounder, and every relation is linear.",
                f"The skewed part is the confounder, and the errors of {treatment} and of the outcomes are symmetric. "
                f"Were it {treatment}'s own error instead, the effect on {names[0]} would be "
                f"{with_interval(rivals[names[0]])}.",
            ),
            sample=rows.summary,
            alpha=alpha,
            seed=question.seed,
            crude_label=CRUDE_LABEL,
            record=answer.record,
            tables={"Residual asymmetry": _asymmetry_table(columns, skewness)},
            details={"instruments": {name: [names[k] for k in others] for name, others in instruments.items()}},
            slopes=answer.keeping(lambda fit: {name: fit.slope(name) for name in names if name not in fit.withheld}),
            histograms=dict(zip(columns, moments.histograms, strict=True)),
        )


def _check_input(layout: Layout, question: ParallelQuestion) -> None:
    for outcome in filter(is_categorical, outcome_variables(layout)):
        raise needs_continuous(outcome, Linear.name)
    treatment = layout.variable("treatment")
    if treatment.levels or treatment.two_valued:
        raise DataError(
            f"Treatment {treatment.name!r} is categorical, and method='linear' needs a dose, with a symmetric error "
            f"of its own. Use method='factor' for three or more continuous outcomes, {FACTOR_NEEDS}. For categorical "
            "outcomes, use method='discrete'."
        )
    if question.n_confounders not in (None, 1):
        raise DataError(
            f"n_confounders is {question.n_confounders}, but method='linear' allows only one. Use method='factor' "
            f"for three or more outcomes, {FACTOR_NEEDS}."
        )


def _instruments(question: ParallelQuestion, names: list[str]) -> dict[str, list[int]]:
    """For each outcome, those whose errors are independent of its own."""
    allowed = ~np.eye(len(names), dtype=bool)
    for j, k in question.dependent_pairs:
        allowed[j, k] = allowed[k, j] = False
    for name, others in zip(names, allowed, strict=True):
        if not others.any():
            raise DataError(
                f"dependent_pairs ties {name!r} to every other outcome, which leaves it no instrument. Add an "
                "outcome whose error is independent of it, or leave it out."
            )
    return {name: np.flatnonzero(others).tolist() for name, others in zip(names, allowed, strict=True)}


def _effect(answer: Answer[SkewnessFit], name: str, rival: Inference) -> Effect:
    fit = answer.fit
    crude = answer.corrected(fit.slope(name).crude()).infer(fit.alpha)[0]
    reason, extra = fit.withheld.get(name) or why_unbounded(answer), {"rival_estimate": rival.estimate}
    return Effect(name, fit.effect(answer, name), crude, name, reason=reason, extra=extra, label=name)


def _asymmetry_table(columns: list[str], skewness: list[Inference]) -> pd.DataFrame:
    numbers = np.array([(each.estimate, each.std_error, each.p_value) for each in skewness]).T
    return pd.DataFrame({"column": columns, **dict(zip(("skewness", "std_error", "p_value"), numbers, strict=True))})
