"""The public function for a treatment that changes over time."""

from collections.abc import Sequence
from dataclasses import fields, replace
from functools import partial
from typing import Any, Unpack

from ....data import Columns, Data, Layout, Role, Rows, TableKeywords, as_names
from ....data.cohort import Cohort, prepare_cohort
from ....errors import DataError
from ....periods import MAX_PERIODS, Period
from ....results import Result
from ....results.estimand import Contrast, Estimand, check_scale
from ....results.wording import in_words
from ....safeguards import SafeguardNames, Safeguards
from ....safeguards.many_proxies import ManyProxies
from ...calls import Methods, study
from ..dropout import for_the_cohort
from ..linear.design import SPARSE_ROWS
from ..parametric.fit import stated_rank
from ..question import BridgeMethod, Question
from ..summaries import Summariser
from ..weighting.fit import RegimeFit
from ..weighting.methods import WeightingMethod
from ..weighting.rules import Rules, offered
from .fit import CurvedHistories, SequenceFit
from .histories import Histories, Sequences, role_of
from .long_table import Wide, widened

METHODS = Methods(
    __package__.rpartition(".")[0],
    {"doubly-robust": ".weighting:DoublyRobust", "g-formula": ".linear:GFormula", "ipw": ".weighting:InverseWeighting"},
)


@study
def proximal_longitudinal(  # type: ignore[misc]  # its own time hides that of the table
    data: Data,
    *,
    outcome: str,
    periods: Sequence[Period] | None = None,
    id: str | None = None,
    time: str | None = None,
    treatment: str | None = None,
    treatment_proxies: Columns | None = None,
    outcome_proxies: Columns | None = None,
    covariates: Columns | None = None,
    death: str | None = None,
    dropout: str = "observed",
    method: str | BridgeMethod = "doubly-robust",
    contrast: Contrast | None = None,
    scale: str = "difference",
    categorical: Columns | None = None,
    n_confounders: int | None = None,
    safeguards: SafeguardNames = "default",
    alpha: float = 0.05,
    seed: int = 0,
    **table: Unpack[TableKeywords],
) -> Result:
    """The mean outcome under each sequence of treatments, when the unmeasured confounder changes over time.

    Outcome bridges are fitted backwards from the last period and treatment bridges forwards from the
    first; the doubly robust estimate needs only one of the two families to be right (Ying, Miao, Shi
    and Tchetgen Tchetgen 2023). The main effect is always against never treating.

    Args:
        data: A table with a row a visit, or with a row a person if periods is given; or a file's path.
        outcome: The outcome, measured after the last period. The dead need a value too.
        periods: Each period's treatment, treatment_proxies, outcome_proxies, covariates and death, in order of time.
        id: The person whom each visit belongs to.
        time: The scheduled visit, such as 0, 1, 2. Beside periods, the order of people who form a series.
        treatment: The treatment from each visit to the next, with two values.
        treatment_proxies: Signs of the confounder so far that affect neither the outcome nor later proxies.
        outcome_proxies: Signs of the confounder so far that this and later treatments do not affect.
        covariates: Confounders measured at each visit, or once; beside periods, before the first.
        death: 1 for death before the next visit.
        dropout: People leave for "observed" reasons, or "hidden" ones; or "drop" those who do.
        method: A method's name, or its settings from `pc.bridges`.
        contrast: The two regimes compared, the reference first, such as (0,0),(1,0).
        scale: "difference", "ratio" or "odds-ratio".
        categorical: Numeric columns to read as categories.
        n_confounders: The number of hidden factors that each period adds; estimated if not given.
        safeguards: "default"; "none" for the estimator as published; or the names of those to apply.
        alpha: Intervals miss with this probability.
        seed: Fixes every random choice.
        **table: How the rows were drawn, and how the table is read.

    Raises:
        DataError: The input is wrong.
        NotIdentifiedError: The data cannot answer.
    """
    chosen = METHODS.choose(method)
    weighted = isinstance(chosen, WeightingMethod)
    if weighted and chosen.by_arm:
        raise DataError("by_arm is for a single treatment; over several periods the weights share their slopes.")
    guards = Safeguards.of(_rules(weighted), safeguards)
    question = Question(
        contrast=contrast, scale=scale, n_confounders=n_confounders, alpha=alpha, seed=seed, safeguards=safeguards
    )
    long = {
        "id": id,
        "treatment": treatment,
        "treatment_proxies": treatment_proxies,
        "outcome_proxies": outcome_proxies,
    }
    reading: Any = table
    if periods is None:
        if absent := [keyword for keyword, value in (long | {"time": time}).items() if value is None]:
            raise DataError(f"A table with a row a visit needs {in_words(absent)}. For a row a person, give periods.")
        named = long | {"time": time, "outcome": outcome, "covariates": covariates, "death": death}
        wide, covariates = widened(data, named, categorical, reading), None
    elif given := [keyword for keyword, value in (long | {"death": death}).items() if value is not None]:
        raise DataError(
            f"periods is for a table with a row a person, and {in_words(given)} for one with a row a visit. "
            "Each pc.Period takes its own treatment, proxies and death."
        )
    else:
        wide = Wide(data, periods, categorical, reading | {"time": time})
    visits = _period_roles(wide.periods, covariates)
    roles = {"outcome": Role(outcome, "number", single=True), **{key: each[key] for each in visits for key in each}}
    deaths = {t: period.death for t, period in enumerate(wide.periods) if period.death is not None}
    summarisers = [_summariser(guards, t) for t in range(len(visits))]
    for summariser in summarisers:
        roles = summariser.roles(roles)
    with wide.in_own_names():
        rows = prepare_cohort(
            wide.data, roles, [*map(list, visits)], deaths, categorical=wide.categorical, seed=seed, **wide.table
        )
    check_scale(rows.layout.variable("outcome"), scale)
    for summariser in summarisers:
        rows = summariser(rows, n_confounders)
    if periods is None:  # the people are in the order of their labels, which is no series
        rows = rows.with_summary(replace(rows.summary.noting(*wide.notes), row_order=None))
    fit = partial(_result, chosen, guards, question, len(visits), isinstance(rows, Cohort), treatment)
    if not isinstance(rows, Cohort):
        return fit(rows)
    return for_the_cohort(rows, dropout, fit, wide.labels or [str(t) for t in range(len(visits))])


def _rules(weighted: bool) -> Rules:
    return ManyProxies(), *offered(CurvedHistories(), weighted, offers_att=False)


def _summariser(guards: Safeguards, t: int) -> Summariser:
    """A period's proxies are summarised given the treatments and the covariates before its own treatment."""
    sides = role_of(t, "treatment_proxies"), role_of(t, "outcome_proxies")
    given = *(role_of(s, "covariates") for s in range(t + 1)), *(role_of(s, "treatment") for s in range(t))
    return replace(Summariser.under(guards), sides=sides, causes=(role_of(t, "treatment"),), given=given, visit=t)


def _result(
    method: BridgeMethod,
    guards: Safeguards,
    question: Question,
    periods: int,
    thinned: bool,
    treatment: str | None,
    stayers: Rows,
) -> Result:
    """`treatment` is the name that all periods' treatments share, if any."""
    rows, notes = stayers.everyone(), []
    if rows is not stayers and isinstance(method, WeightingMethod):
        notes.append("Hidden dropout needs right outcome bridges whatever the weights, so the g-formula is used.")
        method, plain = METHODS.choose("g-formula"), _rules(weighted=False)
        guards = Safeguards.of(plain, [each.name for each in plain if each.name in guards])
    histories = Histories.of(rows, periods, thinned)
    wanted, pairs = histories.compared(question.contrast)
    names = (
        rows.layout.variable("outcome").name,
        treatment or f"({', '.join(each.name for each in histories.treatments)})",
    )
    estimand = Estimand(
        *names, [*map(histories.label, wanted)], question.alpha, question.scale or "difference", pairs=pairs
    )
    if isinstance(method, WeightingMethod):
        regimes = Sequences(rows, estimand, wanted, method.omissions, histories=histories)
        answer = method.answer(regimes, question, guards, SequenceFit)
    else:
        regimes = Sequences(rows, estimand, wanted, histories=histories)
        rank = stated_rank(regimes, question.n_confounders)
        answer = guards.apply(SequenceFit(method, rows, question, regimes, rank, weighted=False).variant())
    notes, possible = [*notes, *answer.fit.notes], 2**periods
    if rare := possible - len(wanted):
        notes.append(f"{rare:,} of the {possible:,} regimes are followed by under {SPARSE_ROWS} rows, and not shown.")
    return Result(
        title=f"{method.title} over time",  # type: ignore[attr-defined]
        assumptions=_assumptions(rows.layout, periods, answer.fit),
        sample=rows.summary.noting(*notes),
        tables={"Weights": answer.fit.weighting.sizes()} if answer.fit.weighted else {},
        **answer.fit.result_fields(answer),
    )


def _period_roles(periods: Sequence[Period], baseline: Columns | None) -> list[dict[str, Role]]:
    if not isinstance(periods, Sequence) or not all(isinstance(period, Period) for period in periods):
        raise DataError(f"periods must be a list of pc.Period, but is {periods!r}.")
    if not 2 <= len(periods) <= MAX_PERIODS:
        raise DataError(f"periods has {len(periods)} entries, and takes 2 to {MAX_PERIODS}. For one, use proximal.")
    visits = []
    seen: dict[str, set[str]] = {field.name: set() for field in fields(Period)}
    for t, period in enumerate(periods):
        visits.append(roles := {role_of(t, "treatment"): Role.treatment(period.treatment)})
        for keyword in ("covariates", "treatment_proxies", "outcome_proxies"):
            names = as_names(getattr(period, keyword), role_of(t, keyword))
            if keyword == "covariates" and t == 0:
                names = list(dict.fromkeys([*as_names(baseline, keyword), *names]))
            new = [name for name in names if name not in seen[keyword]]
            seen[keyword].update(new)
            roles[role_of(t, keyword)] = Role.covariates(new) if keyword == "covariates" else Role(new, required=t == 0)
    return visits


def _assumptions(layout: Layout, periods: int, fit: RegimeFit) -> tuple[str, ...]:
    outcome = layout.variable("outcome").name
    z, w = (
        in_words(layout.given_names(*(role_of(t, keyword) for t in range(periods))))
        for keyword in ("treatment_proxies", "outcome_proxies")
    )
    sharing = "histories with too few rows share their slopes" if fit.own_slopes else "all histories share their slopes"
    return (
        f"In each period, the earlier treatments, the covariates and the hidden confounder so far account for all "
        f"confounding of that period's treatment and {outcome}.",
        f"Treatment proxies ({z}): no effect on {outcome}, on outcome proxies or on later covariates, except "
        "through the treatments.",
        f"Outcome proxies ({w}): not affected by the treatment of their own period or a later one, and linked to "
        "it only through the confounder and the history.",
        "In each period, both kinds of proxy so far reflect every part of the confounder so far.",
        f"{fit.assumption}, in every period; {sharing}.",
    )
