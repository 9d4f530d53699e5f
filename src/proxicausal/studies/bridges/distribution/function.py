"""The public function for whole distributions."""

from collections.abc import Sequence
from functools import partial
from typing import Any, Unpack

import numpy as np
import pandas as pd

from ....data import Columns, Data, Layout, Role, Rows, TableKeywords, as_names, columns_of, listing, prepare
from ....errors import DataError
from ....numerics.arrays import Array
from ....results import Diagnostics
from ....results.distributions import ArmCurve, Curves, Distribution
from ....results.estimand import Contrast, check_scale, check_treatment
from ...calls import study
from ..discrete.categories import with_codes_as_levels
from ..discrete.effects import NO_TREATED, Target, comparison_of, targets_of
from ..discrete.strata import arm_name
from ..discrete.verdicts import proxy_strength
from ..question import Question, proxy_assumptions
from .effects import Probabilities, Quantiles
from .laws import Laws
from .models import FEW_CODES, choose_model

QUARTILES = (0.25, 0.5, 0.75)
# Each quantile or level adds scores to a pass and rows to the table; percentiles are the finest in use.
MAX_REPORTED = 100


@study
def proximal_distribution(
    data: Data,
    *,
    outcome: str,
    treatment: str,
    treatment_proxies: Columns,
    outcome_proxies: Columns,
    covariates: Columns | None = None,
    quantiles: Sequence[float] = QUARTILES,
    estimand: str = "ate",
    by: Columns | None = None,
    contrast: Contrast | None = None,
    scale: str | None = None,
    treatment_type: str | None = None,
    categorical: Columns | None = None,
    n_confounders: int | None = None,
    hidden_levels: int | None = None,
    alpha: float = 0.05,
    seed: int = 0,
    **table: Unpack[TableKeywords],
) -> Distribution:
    """The outcome's whole distribution under each treatment, from two kinds of proxy.

    A treatment bridge q solves E[q(Z, X) | W, X, A = a] = 1 / P(A = a | W, X), and then
    P(Y(a) ≤ y) = E[1{A = a} q 1{Y ≤ y}] for every y at once. Categorical proxies and covariates
    need no model; for continuous ones the bridges are polynomials in a few indices. `tidy()` has
    the effect on each quantile, or on each level's probability if the outcome is categorical.
    `cdf()` has the curves, with a band that holds all of them at once.

    Args:
        data: A pandas, polars, Arrow or Dask table, or a file's path.
        outcome: The outcome. Text, or a number with at most 12 values, is categorical.
        treatment: The treatment: two values or categories.
        treatment_proxies: Signs of the confounder that do not affect the outcome.
        outcome_proxies: Signs of the confounder that the treatment does not affect.
        covariates: Measured confounders: columns, or formulaic terms such as "bs(age, df=4)".
        quantiles: The quantiles to compare. Naming them reads any numeric outcome as a number.
        estimand: "ate" for everyone's distributions, or "att" for those of the treated.
        by: Columns whose values define subgroups. They also act as covariates.
        contrast: The two treatment values compared, the reference first.
        scale: "difference" (the default), "ratio" or, for probabilities, "odds-ratio".
        treatment_type: "binary" or "categorical", to override how it is read.
        categorical: Numeric columns to read as categories.
        n_confounders: The number of continuous hidden factors; estimated if not given.
        hidden_levels: The number of levels of a discrete confounder; estimated if not given.
        alpha: Intervals, and the band, miss with this probability.
        seed: Fixes every random choice.
        **table: How the rows were drawn, and how the table is read.

    Raises:
        DataError: The input is wrong.
        NotIdentifiedError: The data cannot answer.
    """
    levels, groups, adjusted = (
        _levels(quantiles),
        columns_of(data, "by", {"by": by}, **table),
        as_names(covariates, "covariates"),
    )
    roles = {
        "outcome": Role(outcome, single=True),
        "treatment": Role.treatment(treatment, treatment_type),
        "treatment_proxies": Role(treatment_proxies),
        "outcome_proxies": Role(outcome_proxies),
        "covariates": Role.covariates(adjusted + [name for name in groups if name not in adjusted]),
    }
    categories = [*as_names(categorical, "categorical"), *groups]
    rows = prepare(data, roles, categorical=categories, seed=seed, **table)
    if treatment_type != "continuous":
        rows = with_codes_as_levels(rows, ["treatment"])
    asked = quantiles is not QUARTILES  # quartiles that the user names count as asked
    if not asked:
        rows = with_codes_as_levels(rows, ["outcome"], FEW_CODES)
    _check_roles(rows.layout, treatment_type, scale, asked)
    outcomes = rows.layout.variable("outcome").levels
    question = Question(estimand, groups, contrast, scale, n_confounders, hidden_levels, alpha, seed)
    return _fit(rows, question, Probabilities(outcomes) if outcomes else Quantiles(levels))


def _levels(quantiles: Any) -> Array:
    try:
        levels = np.atleast_1d(np.asarray(quantiles, dtype=float))
    except (TypeError, ValueError):
        levels = np.empty(0)
    if levels.ndim != 1 or not 0 < len(levels) <= MAX_REPORTED or not np.all((levels > 0) & (levels < 1)):
        raise DataError(f"quantiles is {quantiles!r}; give 1 to {MAX_REPORTED} numbers between 0 and 1, such as 0.5.")
    return levels


def _check_roles(layout: Layout, treatment_type: str | None, scale: str | None, quantiles_asked: bool) -> None:
    outcome, treatment = layout.variable("outcome"), layout.variable("treatment")
    if not treatment.levels:
        raise DataError(
            f"Treatment {treatment.name!r} is continuous, and each distribution needs an arm of its own. Group its "
            "values, or use proximal() for a dose-response curve."
        )
    check_treatment(treatment, treatment_type)
    if len(outcome.levels) > MAX_REPORTED:
        raise DataError(
            f"Outcome {outcome.name!r} has {len(outcome.levels):,} levels, and the limit is {MAX_REPORTED}. Merge "
            "levels, or give it as a number."
        )
    if outcome.levels and quantiles_asked:
        raise DataError(
            f"Outcome {outcome.name!r} is categorical ({listing(outcome.levels)}), so it has no quantiles. Leave "
            "quantiles out, or give it as a number."
        )
    if not outcome.levels and scale == "odds-ratio":
        raise DataError(f"Quantiles of {outcome.name!r} have no odds ratio; use scale='difference' or 'ratio'.")
    check_scale(outcome, scale)


def _fit(rows: Rows, question: Question, report: Quantiles | Probabilities) -> Distribution:
    layout, comparison = rows.layout, comparison_of(rows.layout, question)
    targets = targets_of(layout, question)
    empty = _empty_targets(rows, targets)
    model = choose_model(rows, targets, question)
    effects, found = [], []
    for target in targets:
        if target in empty:
            effects.append(comparison.unanswered(target.pairs[0], NO_TREATED, target.population.group))
            continue
        own, without = model.bridges(target)
        found.append(Laws.of(model.rows, own, partial(report.thresholds, arms=len(target.arms))))
        crude = Laws.of(model.rows, without, report.thresholds)
        effects += [row for pair in target.pairs for row in report.effects(found[-1], crude, pair, comparison)]
    curves = [_curves(layout, laws, report.band, several=len(found) > 1) for laws in found]
    weakest = min((arm.at_thresholds for arm in curves[0].arms), key=lambda estimates: estimates.strength)
    return Distribution(
        title="Proximal counterfactual distributions",
        method=model.method,
        effects=tuple(effects),
        diagnostics=Diagnostics([proxy_strength(weakest, question.alpha, model.weakest), *model.diagnostics]),
        assumptions=(*proxy_assumptions(layout), model.assumption),
        sample=model.sample,
        alpha=question.alpha,
        seed=question.seed,
        tables={report.title: _arm_table(found, curves, report, question.alpha)},
        details=model.details,
        outcome=layout.variable("outcome"),
        curves=tuple(curves),
    )


def _empty_targets(rows: Rows, targets: Sequence[Target]) -> list[Target]:
    """The subgroups that hold none of the treated."""
    doubtful = [target for target in targets if target.population.group and target.population.arm is not None]
    if not doubtful:
        return []
    sizes = rows.reduce(lambda block: np.array([target.population.members(block).sum() for target in doubtful]))
    return [target for target, size in zip(doubtful, sizes, strict=True) if not size]


def _curves(layout: Layout, laws: Laws, band: slice, several: bool) -> Curves:
    values, population = layout.variable("treatment").levels, laws.target.population
    chosen = np.arange(laws.thresholds.size).reshape(laws.thresholds.shape)[:, band]
    forms = np.eye(laws.thresholds.size).reshape(-1, *laws.thresholds.shape)
    arms = [
        ArmCurve.of(values[arm], laws.adjusted[i], laws.observed[i], laws.sums.estimates(forms[own]), laws.steps[i])
        for i, (arm, own) in enumerate(zip(laws.target.arms, chosen, strict=True))
    ]
    treated = None if population.arm is None else f"among {arm_name(layout, population.arm)}"
    group = ", ".join(filter(None, [population.group, treated])) or None
    return Curves(
        group if several else None, tuple(arms), laws.sums.sandwich.covariance[np.ix_(chosen.ravel(), chosen.ravel())]
    )


def _arm_table(
    found: Sequence[Laws], curves: Sequence[Curves], report: Quantiles | Probabilities, alpha: float
) -> pd.DataFrame:
    records = [
        {"treatment": curve.treatment, **keys, "estimate": own.estimate, "std_error": own.std_error}
        | {"conf_low": own.confidence_set.low, "conf_high": own.confidence_set.high}
        | ({"group": family.group} if len(curves) > 1 else {})
        for laws, family in zip(found, curves, strict=True)
        for arm, curve in zip(laws.target.arms, family.arms, strict=True)
        for keys, own in report.arm_levels(laws, arm, alpha)
    ]
    return pd.DataFrame(records)
