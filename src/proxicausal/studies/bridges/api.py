"""The public function of proximal studies."""

from dataclasses import replace
from functools import partial
from typing import Unpack

from ...data import Columns, Data, Role, Rows, TableKeywords, as_names, columns_of, prepare
from ...data.cohort import Cohort, prepare_cohort
from ...errors import DataError
from ...results import Result
from ...results.estimand import Contrast, check_scale, check_treatment
from ...safeguards import SafeguardNames
from ..calls import study
from . import METHODS
from .dropout import MODELLED, for_the_cohort
from .imputed import imputation_asked, pooled
from .question import BridgeMethod, Question
from .summaries import Summariser


@study
def proximal(
    data: Data,
    *,
    outcome: str,
    treatment: str,
    treatment_proxies: Columns,
    outcome_proxies: Columns,
    covariates: Columns | None = None,
    absorb: Columns | None = None,
    event: str | None = None,
    horizon: float | None = None,
    entry: str | None = None,
    person_time: str | None = None,
    dropout: str | None = None,
    missing: str = "drop",
    imputations: int | None = None,
    imputation: str | None = None,
    method: str | BridgeMethod | None = None,
    estimand: str = "ate",
    by: Columns | None = None,
    effect_modifiers: Columns | None = None,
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
) -> Result:
    """The effect of a treatment, from two kinds of proxy for an unmeasured confounder.

    With outcome Y, treatment A, covariates X, treatment proxies Z and outcome proxies W, an
    outcome bridge h solves E[Y − h(W, A, X) | Z, A, X] = 0, and then E[Y(a)] = E[h(W, a, X)]
    (Miao, Geng and Tchetgen Tchetgen 2018; Tchetgen Tchetgen et al. 2024).

    Args:
        data: A pandas, polars, Arrow or Dask table, or a file's path.
        outcome: The outcome; for survival, the follow-up time.
        treatment: The treatment: two values, categories or a dose.
        treatment_proxies: Signs of the confounder that do not affect the outcome.
        outcome_proxies: Signs of the confounder that the treatment does not affect.
        covariates: Measured confounders: columns, or formulaic terms such as "bs(age, df=4)".
        absorb: Categories whose fixed effects are removed, however many levels they have.
        event: For survival, how follow-up ended: 0 if censored.
        horizon: For survival, the time at which risks are compared.
        entry: For survival, the time at which each row came under observation.
        person_time: For rates, the time over which each row's outcome was counted.
        dropout: Why outcomes are missing: for "observed" reasons, or "hidden" ones; or "drop" those rows.
        missing: "drop" the rows with missing cells, or "impute" the cells.
        imputations: How many tables to impute; 20 if not given.
        imputation: The column that numbers the tables of a stack that is imputed already.
        method: A method's name, or its settings from `pc.bridges`. By default "g-formula", or "survival" given `event`,
            or "learned" given `effect_modifiers`.
        estimand: "ate" for the average effect, or "att" for the effect on the treated.
        by: Columns whose values define subgroups. They also act as covariates.
        effect_modifiers: Columns along which the effect may vary. They also act as covariates.
        contrast: The two treatment values compared, the reference first.
        scale: "difference", "ratio" or "odds-ratio"; by default, the method's own.
        treatment_type: "binary", "categorical" or "continuous", to override how it is read.
        categorical: Numeric columns to read as categories.
        n_confounders: The number of continuous hidden factors; estimated if not given.
        hidden_levels: The number of levels of a discrete confounder; estimated if not given.
        safeguards: "default"; "none" for the estimator as published; or the names of those to apply.
        alpha: Intervals miss with this probability.
        seed: Fixes every random choice.
        **table: How the rows were drawn, and how the table is read.

    Raises:
        DataError: The input is wrong.
        NotIdentifiedError: The data cannot answer.
    """
    chosen: BridgeMethod = METHODS.choose(
        METHODS.default(event=event, effect_modifiers=as_names(effect_modifiers, "effect_modifiers") or None)
        if method is None
        else method
    )
    by = columns_of(data, "by", {"by": by}, **table)
    modifiers = columns_of(data, "effect_modifiers", {"effect_modifiers": effect_modifiers}, **table)
    question = Question(
        estimand,
        by,
        contrast,
        scale,
        n_confounders,
        hidden_levels,
        alpha,
        seed,
        safeguards,
        horizon,
        dropout,
        modifiers,
        missing=missing,
        imputations=imputations,
        imputation=imputation,
    )
    chosen.guards(safeguards)  # a wrong name is refused before the table is read
    METHODS.refuse_for(
        chosen,
        estimand=None if estimand == "ate" else estimand,
        by=by or None,
        effect_modifiers=modifiers or None,
        absorb=as_names(absorb, "absorb") or None,
        event=event,
        horizon=horizon,
        entry=entry,
        person_time=person_time,
        dropout=dropout if dropout in MODELLED else None,
        contrast=contrast,
        scale=scale,
        n_confounders=n_confounders,
        hidden_levels=hidden_levels,
    )
    columns = outcome, treatment, treatment_proxies, outcome_proxies, covariates, event, person_time
    rows = read_rows(data, chosen, question, *columns, treatment_type, categorical, entry, absorb, **table)
    fit = partial(chosen.fit, question=question)
    if isinstance(rows, Cohort) and dropout:
        return for_the_cohort(rows, dropout, fit)
    return pooled(fit, rows) if rows.imputations > 1 else fit(rows)


def read_rows(
    data: Data,
    method: BridgeMethod,
    question: Question,
    outcome: str,
    treatment: str,
    treatment_proxies: Columns,
    outcome_proxies: Columns,
    covariates: Columns | None = None,
    event: str | None = None,
    person_time: str | None = None,
    treatment_type: str | None = None,
    categorical: Columns | None = None,
    entry: str | None = None,
    absorb: Columns | None = None,
    **table: Unpack[TableKeywords],
) -> Rows:
    """The checked rows, in the roles that the method gives them."""
    grouping = dict.fromkeys([*question.by, *question.effect_modifiers])
    roles = {
        "outcome": Role(outcome, "number", single=True),
        "treatment": Role.treatment(treatment, treatment_type),
        "treatment_proxies": Role(treatment_proxies),
        "outcome_proxies": Role(outcome_proxies),
        "covariates": Role.covariates_with(covariates, grouping),
    }
    if event is not None:
        roles["event"] = Role(event, single=True, checked=False)
    if entry is not None:
        roles["entry"] = Role(entry, "number", single=True, checked=False)
    if person_time is not None:
        roles["person_time"] = Role(person_time, "number", single=True, checked=False)
    categories = [*as_names(categorical, "categorical"), *question.by]
    imputation = imputation_asked(question)
    effects = as_names(absorb, "absorb") if "absorb" in method.honours else None
    summariser = Summariser.under(method.guards(question.safeguards), method.most_proxies)
    roles = summariser.roles(method.roles(roles))
    summariser = replace(summariser, causes=tuple(role for role in ("treatment", "mediator") if role in roles))
    if question.dropout not in MODELLED:
        read = partial(prepare, absorb=effects, modifiers=grouping, imputation=imputation)
        rows = read(data, roles, categorical=categories, seed=question.seed, **table)
    elif effects:
        raise DataError("absorb cannot be used with a model of dropout, which would lack the fixed effects.")
    elif imputation is None:
        rows = prepare_cohort(data, roles, categorical=categories, seed=question.seed, **table)
    else:
        raise DataError("Imputation fills in the outcome too, for observed reasons. Leave out dropout, or imputation.")
    check_treatment(rows.layout.variable("treatment"), treatment_type)
    if event is None:
        check_scale(rows.layout.variable("outcome"), question.scale)
    # A method that does not count factors needs an instrument for each outcome proxy.
    return summariser(rows, question.n_confounders, matched="n_confounders" not in method.honours)
