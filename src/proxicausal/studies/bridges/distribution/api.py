"""The public function for whole distributions."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Unpack

import numpy as np
import pandas as pd

from ....data import Columns, Data, Layout, Role, Rows, TableKeywords, as_names, columns_of, listing, prepare
from ....errors import DataError
from ....numerics.arrays import Array
from ....results import Diagnostics
from ....results.distributions import Distribution
from ....results.estimand import NO_TREATED, Contrast, Estimand, check_scale, check_treatment
from ....results.populations import Population
from ....safeguards import SafeguardNames, Safeguards
from ....safeguards.many_proxies import ManyProxies
from ...calls import study
from ..discrete.categories import with_codes_as_levels
from ..discrete.strata import arm_name
from ..question import proxy_assumptions
from ..summaries import Summariser
from .effects import Probabilities, Quantiles, Report
from .fit import DistributionFit, Reading
from .sieve import SieveFit
from .tabulated import FEW_CODES, TabulatedFit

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
    safeguards: SafeguardNames = "default",
    alpha: float = 0.05,
    seed: int = 0,
    **table: Unpack[TableKeywords],
) -> Distribution:
    """The outcome's whole distribution under each treatment, from two kinds of proxy.

    A treatment bridge q solves E[q(Z, X) | W, X, A = a] = 1 / P(A = a | W, X), and then
    P(Y(a) ≤ y) = E[1{A = a} q 1{Y ≤ y}] for every y at once. Categorical proxies and covariates
    need no model; for continuous ones the bridges are lines, with as many bends as the data support. `tidy()` has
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
        safeguards: "default"; "none" for the estimator as published; or the names of those to apply.
        alpha: Intervals, and the band, miss with this probability.
        seed: Fixes every random choice.
        **table: How the rows were drawn, and how the table is read.

    Raises:
        DataError: The input is wrong.
        NotIdentifiedError: The data cannot answer.
    """
    guards = Safeguards.of((ManyProxies(), *SieveFit.safeguards, *TabulatedFit.safeguards), safeguards)
    levels, groups = _levels(quantiles), columns_of(data, "by", {"by": by}, **table)
    roles = {
        "outcome": Role(outcome, single=True),
        "treatment": Role.treatment(treatment, treatment_type),
        "treatment_proxies": Role(treatment_proxies),
        "outcome_proxies": Role(outcome_proxies),
        "covariates": Role.covariates_with(covariates, groups),
    }
    categories = [*as_names(categorical, "categorical"), *groups]
    summariser = Summariser.under(guards)
    rows = prepare(data, summariser.roles(roles), categorical=categories, seed=seed, **table)
    if treatment_type != "continuous":
        rows = with_codes_as_levels(rows, ["treatment"])
    asked = quantiles is not QUARTILES  # quartiles that the user names count as asked
    if not asked:
        rows = with_codes_as_levels(rows, ["outcome"], FEW_CODES)
    _check_roles(rows.layout, treatment_type, scale, asked)
    outcomes = rows.layout.variable("outcome").levels
    report = Probabilities(outcomes) if outcomes else Quantiles(tuple(levels.tolist()))
    asked_of = Estimand.of(rows.layout, estimand, groups, contrast, scale or "difference", alpha)
    return _result(_stated(rows, asked_of, report, n_confounders, hidden_levels, summariser), guards, seed)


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


def _stated(
    rows: Rows,
    estimand: Estimand,
    report: Report,
    n_confounders: int | None,
    hidden_levels: int | None,
    summariser: Summariser,
) -> DistributionFit:
    if n_confounders is None and (fit := TabulatedFit.of(rows, estimand, report, hidden_levels)):
        return fit
    if hidden_levels is not None:
        raise DataError(
            f"hidden_levels={hidden_levels} needs categorical proxies and covariates with few levels, and "
            "no n_confounders. Leave it out, or list numeric codes under categorical."
        )
    return SieveFit.of(summariser(rows, n_confounders), estimand, report, n_confounders)


def _result(stated: DistributionFit, guards: Safeguards, seed: int) -> Distribution:
    """Each population is safeguarded apart, since a subgroup may not bear the model that everyone does."""
    estimand, layout, guards = (
        stated.estimand,
        stated.rows.layout,
        replace(guards, offered=(ManyProxies(), *stated.safeguards)),
    )
    empty, answer = _empty(stated.rows, estimand.populations), guards.apply(stated)
    effects, curves, records = [], [], []
    for i, population in enumerate(estimand.populations):
        if population in empty:
            effects.append(estimand.unanswered(estimand.pairs_in(population)[0], NO_TREATED, population.group))
            continue
        own = Reading(guards.apply(stated.among(population)) if i else answer)
        group = _group(layout, population) if len(estimand.populations) - len(empty) > 1 else None
        effects += own.effects()
        curves.append(own.curves(group))
        records += [record | {"group": group} for record in own.arm_levels()]
    assumption, sample, details = answer.fit.described()
    return Distribution(
        title="Proximal counterfactual distributions",
        method=stated.method,
        effects=tuple(effects),
        diagnostics=Diagnostics(answer.diagnostics),
        assumptions=(*proxy_assumptions(layout), assumption),
        sample=sample,
        alpha=estimand.alpha,
        seed=seed,
        record=answer.record,
        tables={stated.report.title: pd.DataFrame(records).drop(columns=["group"] * (len(curves) == 1))},
        details=details,
        outcome=layout.variable("outcome"),
        curves=tuple(curves),
    )


def _empty(rows: Rows, populations: Sequence[Population]) -> list[Population]:
    """The subgroups that hold none of the treated."""
    doubtful = [each for each in populations if each.group and each.arm is not None]
    if not doubtful:
        return []
    sizes = rows.reduce(lambda block: np.array([each.members(block).sum() for each in doubtful]))
    return [each for each, size in zip(doubtful, sizes, strict=True) if not size]


def _group(layout: Layout, population: Population) -> str | None:
    treated = None if population.arm is None else f"among {arm_name(layout, population.arm)}"
    return ", ".join(filter(None, [population.group, treated])) or None
