"""From a plan and a table of categories to effects with intervals."""

import contextlib
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any, Unpack

import numpy as np
import pandas as pd

from ...data import Data, Role, Rows, TableKeywords, Variable, prepare
from ...data.sampling import POPULATION_NOTE
from ...equations.tables import CountTable
from ...errors import DataError, NotIdentifiedError
from ...inference.estimates import Estimates
from ...numerics.arrays import Array
from ...results import Diagnostics, Effect
from ...results.estimand import Contrast, Estimand, check_scale
from ...safeguards import Answer, SafeguardNames
from ..calls import study
from .arms import Measure, compared_arms, joint_treatment, measures_of
from .fit import PlanFit, plan_safeguards
from .query import Query
from .result import PlanResult
from .search import Solution
from .steps import listed

# Every step keeps a slope for each cell and estimate. No sample fills a table this large.
MAX_CELLS = 2**17
# An outcome or a proxy with more levels than this is a measurement, which a table serves badly.
MAX_LEVELS = 50
NO_PATH = "The graph has no directed path from the treatment to the outcome, so this is assumed, not estimated."


@study
def estimate(
    data: Data,
    *,
    query: Query,
    contrast: Contrast | None,
    scale: str,
    safeguards: SafeguardNames,
    alpha: float,
    **table: Unpack[TableKeywords],
) -> PlanResult:
    """The work of `Plan.estimate`."""
    plan_safeguards(safeguards)  # a wrong name is refused before the table is read
    query, solution, rows = _read(data, query, table)
    variables = rows.layout.variables
    _check_size(solution, query.outcome, variables)
    treatments = [variables[name] for name in query.treatments]
    pairs, measures = compared_arms(treatments, contrast), measures_of(variables[query.outcome])
    check_scale(Variable(query.outcome, low=measures[0].scores.min(), high=measures[0].scores.max()), scale)
    arms, joint = sorted({arm for pair in pairs for arm in pair}), joint_treatment(treatments)
    places = [(arms.index(reference), arms.index(compared)) for reference, compared in pairs]
    estimand = Estimand(query.outcome, joint.name, [joint.levels[arm] for arm in arms], alpha, scale, pairs=places)
    stated = PlanFit(
        query, solution, CountTable.of(rows, solution.columns), estimand, arms, measures[0].scores
    ).as_stated()
    answer = plan_safeguards(safeguards, stated.bridges).apply(stated)
    fit, outcomes = answer.fit, variables[query.outcome].levels
    return PlanResult(
        title="Effect identified from a graph",
        method="proximal-id" if solution.bridges else "id",
        effects=_effects(answer, measures),
        diagnostics=Diagnostics(answer.diagnostics),
        assumptions=_assumptions(fit),
        sample=rows.summary.noting(*[POPULATION_NOTE] * fit.is_population),
        alpha=alpha,
        crude_label="Unadjusted",
        record=answer.record,
        tables={"Plan": pd.DataFrame({"Steps": query.plan_lines()})},
        details={"columns": solution.columns, "hidden_levels": list(fit.levels_used)},
        query=query,
        arms=tuple(estimand.values),
        outcome_levels=outcomes,
        probabilities=_means(answer, np.eye(len(outcomes))),
    )


def _means(answer: Answer[PlanFit], scores: Array) -> Estimates:
    return answer.estimates(lambda fit: fit.law.means(scores))


def _effects(answer: Answer[PlanFit], measures: Sequence[Measure]) -> tuple[Effect, ...]:
    """The contrasts of every measure, then its mean under each arm."""
    fit, effects = answer.fit, []
    for measure in measures:
        scores, law = measure.scores[None], fit.crude_law
        own, crude = [_means(answer, scores)], [answer.corrected(law.means(scores))] if law else []
        effects += replace(fit.estimand, outcome=measure.name).effects(
            own.__getitem__, crude.__getitem__ if law else None
        )
    contrasts = [each for each in effects if not each.is_level]
    if len(measures) > 1:
        contrasts = [replace(each, label=f"{each.term}: {each.contrast}, on {each.outcome}") for each in contrasts]
    if not fit.query.has_path:
        contrasts = [replace(each, reason=NO_PATH) for each in contrasts]
    return (*contrasts, *(each for each in effects if each.is_level))


def _assumptions(fit: PlanFit) -> tuple[str, ...]:
    return (
        "The graph is right: every edge and every common cause that it leaves out is absent.",
        *(
            f"The hidden {listed(bridge.step.hidden)} can be described by no more than {bridge.rank} levels."
            for bridge in fit.bridges
        ),
        "Every treatment value can occur at every level of its causes, hidden ones included.",
    )


def _read(data: Data, query: Query, sampling: Mapping[str, Any]) -> tuple[Query, Solution, Rows]:
    """Read the plan's columns, and plan again for as long as their levels are not those that were assumed."""
    seen: dict[str, int] = {}
    read = cache(lambda role: prepare(data, {"graph": role}, **sampling))
    while True:
        answer = query.answer
        if isinstance(answer, Solution):
            found = {name: len(each.levels) for name, each in read(_role(query, answer)).layout.variables.items()}
        else:
            found = _levels_in(data, query, sampling)
        news = {name: count for name, count in found.items() if name not in seen and count != query.dag.levels_of(name)}
        seen = found | seen
        if isinstance(answer, Solution) and not (news and answer.bridges):
            return query, answer, read(_role(query, answer))
        if not news:
            counts = ", ".join(f"{name} {count}" for name, count in seen.items())
            raise NotIdentifiedError(" ".join(query.plan_lines()) + f" Levels in the data: {counts}." * bool(seen))
        query = query.with_levels(news)


def _role(query: Query, solution: Solution) -> Role:
    """Which codes for missing would do harm depends on the part that a column plays."""
    proxies = [name for each in solution.bridges for name in each.treatment_proxies + each.outcome_proxies]
    parts = dict.fromkeys(proxies, "proxies") | dict.fromkeys(query.treatments, "treatment")
    return Role(solution.columns, "category", keywords=parts | {query.outcome: "outcome"})


def _levels_in(data: Data, query: Query, sampling: Mapping[str, Any]) -> dict[str, int]:
    """The levels of each node that the data hold as a category: with more than were assumed, there may be a plan."""
    levels = {}
    for name in query.dag.names_of(query.dag.observed) if query.dag.hidden else ():
        with contextlib.suppress(DataError):  # a node that cannot be read is no help, and no plan needs it yet
            levels[name] = len(
                prepare(data, {"graph": Role(name, "category")}, **sampling).layout.variables[name].levels
            )
    return levels


def _check_size(solution: Solution, outcome: str, variables: Mapping[str, Variable]) -> None:
    levels = {name: len(variables[name].levels) for name in solution.columns}
    proxies = [name for each in solution.bridges for name in each.treatment_proxies + each.outcome_proxies]
    for name in (outcome, *proxies):
        if levels[name] > MAX_LEVELS:
            raise DataError(
                f"Column {name!r} has {levels[name]:,} different values, and the limit for an outcome or a proxy is "
                f"{MAX_LEVELS}. Group its values, or use pc.proximal, which takes continuous columns."
            )
    if math.prod(levels.values()) > MAX_CELLS:
        counts = ", ".join(f"{name!r} {count:,}" for name, count in levels.items())
        raise DataError(
            f"The levels of the plan's columns ({counts}) make more cells than the limit of {MAX_CELLS:,}. "
            "Group the values of those with most."
        )
