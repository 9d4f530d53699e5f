"""Whether an effect varies: between subgroups, under any method, or with some modifiers."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

import numpy as np
from scipy import special

from ..errors import DataError
from ..inference.rank import ChiSquare, chi_square
from ..numerics.arrays import Array
from .effects import Effect
from .hypotheses import TestResult
from .result import Axes, Figures, Result
from .wording import in_words, p_equals


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Heterogeneity(TestResult):
    """The test that an effect is constant. `tidy()` has the average, and then the slopes or the subgroups."""

    @classmethod
    def of(
        cls, fit: Result, effects: Sequence[Effect], test: ChiSquare | None, names: Sequence[str]
    ) -> "Heterogeneity":
        main, test = fit.effects[0], test or ChiSquare(math.nan, 0, math.nan)
        subject, names_ = f"the effect of {main.treatment} on {main.outcome}", in_words(names)
        if math.isnan(test.p_value):
            verdict = f"These data cannot show whether {subject} varies with {names_}, since they do not bound it."
        elif test.p_value < fit.alpha:
            verdict = f"{subject[0].upper()}{subject[1:]} varies with {names_} ({p_equals(test.p_value)})."
        else:
            verdict = (
                f"The data do not show that {subject} varies with {names_} ({p_equals(test.p_value)}); it still may."
            )
        return cls(
            **inherited(fit, "fit.heterogeneity()"),
            **vars(test),
            title="Heterogeneity",
            effects=tuple(effects),
            asked=f"Does {subject} vary?",
            verdict=verdict,
        )

    def shown_effects(self) -> tuple[Effect, ...]:
        return self.effects

    def plot(self, ax: Axes | None = None) -> Axes:
        """The average effect, and each slope or subgroup."""
        return Result.plot(self, ax)

    def figures(self) -> Figures:
        return Result.figures(self)


def inherited(fit: Result, then: str) -> dict[str, Any]:
    """The fields that an answer drawn from a fit shares with it."""
    names = "method", "diagnostics", "assumptions", "sample", "alpha", "seed", "crude_label"
    return {name: getattr(fit, name) for name in names} | {"call": fit.call and replace(fit.call, then=then)}


def between_subgroups(fit: Result) -> Heterogeneity:
    """Wald's test for each `by` column and the main contrast, with Bonferroni's bound over the columns.

    Each standard error is the one that the reported interval implies, so the test allows for all that it does.
    Subgroups whose sets have no ends are left out.
    """
    main = fit.effects[0]
    kind = main.term, main.contrast, main.estimand, main.scale
    effects = [
        each for each in fit.effects if each.group and (each.term, each.contrast, each.estimand, each.scale) == kind
    ]
    if not effects:
        raise DataError("This fit has nothing along which its effect could vary. Fit with by= or effect_modifiers=.")
    ends = np.array([each.inference.estimate_and_bounds for each in effects])
    with np.errstate(divide="ignore", invalid="ignore"):
        values, low, high = (np.log(ends) if main.no_effect else ends).T
        errors = (high - low) / (2 * special.ndtri(1 - fit.alpha / 2))
    correlation = np.eye(len(effects)) if fit.subgroup_correlation is None else fit.subgroup_correlation
    tests, names = [], []
    for name, members in groupby(range(len(effects)), lambda i: str(effects[i].group).partition("=")[0]):
        names.append(name)
        if len(own := [i for i in members if math.isfinite(errors[i] + values[i])]) > 1:
            tests.append(_equality(values[own], correlation[np.ix_(own, own)] * np.outer(errors[own], errors[own])))
    least = min(tests, key=lambda test: test.p_value, default=None)
    least = least and replace(least, p_value=min(1.0, least.p_value * len(tests)))
    return Heterogeneity.of(fit, [main, *effects], least, names)


def _equality(values: Array, covariance: Array) -> ChiSquare:
    steps = np.diff(np.eye(len(values)), axis=0)
    return chi_square(steps @ values, steps @ covariance @ steps.T, math.inf)
