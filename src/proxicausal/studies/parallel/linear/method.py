"""The linear method."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from ....data import Layout, Rows
from ....errors import DataError, NotIdentifiedError
from ....inference.intervals import Inference
from ....results import Diagnostics, Effect
from ....results.wording import in_words, reasons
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
from .moments import ROLES, Moments
from .result import LinearResult
from .slopes import Slope

# The covariance of the second moments grows with the fourth power of the number of outcomes.
MAX_OUTCOMES = 30


@dataclass(frozen=True)
class Linear(ParallelMethod):
    """Two or more continuous outcomes, a skewed confounder U and symmetric errors.

    With X = α₀ U + γ₀'V + ε₀ and Yⱼ = αⱼ U + βⱼ X + γⱼ'V + εⱼ, only U has a third moment, so the
    third moments of (X, Y) give its loadings λ up to scale. Then λ₀ Yₖ − λₖ X holds no U, and is
    an instrument for the effect on every other outcome. Intervals are Fieller's sets.
    """

    name = "linear"
    honours = ("dependent_pairs", "n_confounders")

    def check_count(self, outcomes: int) -> None:
        if outcomes < 2:
            raise DataError(f"Parallel outcomes need at least two outcomes, but outcomes names {outcomes}.")
        if outcomes > MAX_OUTCOMES:
            raise DataError(
                f"method='linear' takes up to {MAX_OUTCOMES} outcomes, but got {outcomes:,}. Use method='factor' "
                "for many outcomes."
            )

    def fit(self, rows: Rows, question: Question) -> LinearResult:
        layout, alpha = rows.layout, question.alpha
        _check_input(layout, question)
        rows.require(layout.width(*ROLES), spare=2)
        names, treatment = layout.names("outcomes"), layout.variable("treatment").name
        step, contrast = question.dose_step()
        instruments = _instruments(question, names)
        moments = Moments.of(rows)
        checks = gates.check_skewness(moments, rows.summary.n_clusters)

        slopes = {name: Slope.of(moments, j, instruments[j], step) for j, name in enumerate(names)}
        rivals = {name: slope.rival().infer(alpha)[0] for name, slope in slopes.items()}
        blank = Effect("", Inference(), treatment=treatment, contrast=contrast)
        effects = [
            _effect(replace(blank, term=name, outcome=name, label=name), moments, slope, rivals[name], names, alpha)
            for name, slope in slopes.items()
        ]
        if all(np.isnan(effect.inference.estimate) for effect in effects):
            raise NotIdentifiedError("The effects are not identified. " + " ".join(reasons(effects)))

        columns, skewness = [treatment, *names], moments.skewness.infer(alpha)
        checks += [gates.strength(slopes), gates.agreement(slopes, alpha), gates.asymmetry(columns, skewness, alpha)]
        dependent = in_words([f"{names[j]} with {names[k]}" for j, k in question.dependent_pairs])
        return LinearResult(
            title="Parallel outcomes, linear",
            method=self.name,
            effects=tuple(effects),
            diagnostics=Diagnostics(checks),
            assumptions=(
                *shared_assumptions(layout, f", but for {dependent}" if dependent else ""),
                "There is one confounder, and every relation is linear.",
                gates.which_is_skewed(treatment, names[0], rivals[names[0]]),
            ),
            sample=rows.summary,
            alpha=alpha,
            seed=question.seed,
            crude_label=CRUDE_LABEL,
            tables={"Residual asymmetry": _asymmetry_table(columns, skewness)},
            details={"instruments": {name: [names[k] for k in slope.instruments] for name, slope in slopes.items()}},
            slopes={each.term: slopes[each.term] for each in effects if each.reason is None},
            histograms=dict(zip(columns, moments.histograms, strict=True)),
        )


def _check_input(layout: Layout, question: Question) -> None:
    for outcome in filter(is_categorical, outcome_variables(layout)):
        raise needs_continuous(outcome, Linear.name)
    treatment = layout.variable("treatment")
    if treatment.levels or treatment.two_valued:
        raise DataError(
            f"Treatment {treatment.name!r} is categorical, and method='linear' needs a dose, with a symmetric error "
            "of its own. Use method='factor' for continuous outcomes, or method='discrete' for categorical ones."
        )
    if question.n_confounders not in (None, 1):
        raise DataError(
            f"n_confounders is {question.n_confounders}, but method='linear' allows only one. Use method='factor'."
        )


def _instruments(question: Question, names: list[str]) -> list[list[int]]:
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
    return [np.flatnonzero(others).tolist() for others in allowed]


def _effect(blank: Effect, moments: Moments, slope: Slope, rival: Inference, names: list[str], alpha: float) -> Effect:
    effect = replace(blank, crude=slope.crude().infer(alpha)[0], extra={"rival_estimate": rival.estimate})
    reason = gates.refusal(moments, slope, names)
    if reason is not None:
        return replace(effect, reason=reason)
    reason = gates.why_unbounded(moments, slope)
    found = replace(slope.effects(np.zeros(1)), informative=reason is None).infer(alpha)[0]
    return replace(effect, inference=found, reason=reason)


def _asymmetry_table(columns: list[str], skewness: list[Inference]) -> pd.DataFrame:
    numbers = np.array([(each.estimate, each.std_error, each.p_value) for each in skewness]).T
    return pd.DataFrame({"column": columns, **dict(zip(("skewness", "std_error", "p_value"), numbers, strict=True))})
