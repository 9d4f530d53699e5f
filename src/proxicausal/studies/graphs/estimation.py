"""From a plan and a table of categories to effects with intervals."""

import contextlib
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Unpack

import numpy as np
import pandas as pd

from ...data import Data, Role, Rows, TableKeywords, Variable, prepare
from ...equations.tables import CountTable
from ...errors import DataError, NotIdentifiedError
from ...inference.estimates import Estimates
from ...inference.proportions import allowing_few_events
from ...inference.weak_tables import CERTAIN, DOUBTFUL, REFUTED
from ...numerics.arrays import Array
from ...results import Diagnostics, Effect
from ...results.estimand import Contrast, Estimand, check_scale
from ..calls import study
from . import verdicts
from .arms import Measure, compared_arms, joint_treatment, measures_of
from .evaluation import Evaluation, Inversion
from .query import Query
from .result import PlanResult
from .search import Solution
from .steps import ProximalFix
from .tables import Table
from .uncertainty import RankEvidence, Reading, estimates_of, rank_evidence, row_steps

# Every step keeps a slope for each cell and estimate. No sample fills a table this large.
MAX_CELLS = 2**17
# An outcome or a proxy with more levels than this is a measurement, which a table serves badly.
MAX_LEVELS = 50
NO_PATH = "The graph has no directed path from the treatment to the outcome, so this is assumed, not estimated."


@study
def estimate(
    data: Data, *, query: Query, contrast: Contrast | None, scale: str, alpha: float, **table: Unpack[TableKeywords]
) -> PlanResult:
    """The work of `Plan.estimate`."""
    query, solution, rows = _read(data, query, table)
    variables = rows.layout.variables
    _check_size(solution, query.outcome, variables)
    treatments = [variables[name] for name in query.treatments]
    pairs, measures = compared_arms(treatments, contrast), measures_of(variables[query.outcome])
    check_scale(Variable(query.outcome, low=measures[0].scores.min(), high=measures[0].scores.max()), scale)
    arms = sorted({arm for pair in pairs for arm in pair})
    fit = _Fit.of(query, solution, CountTable.of(rows, solution.columns), arms)

    joint = joint_treatment(treatments)
    comparison = Estimand(query.outcome, joint.name, [joint.levels[arm] for arm in arms], alpha, scale)
    places = [(arms.index(reference), arms.index(compared)) for reference, compared in pairs]
    means = [(measure, fit.means(measure.scores[None], alpha), fit.crude(measure.scores[None])) for measure in measures]
    effects = _effects(comparison, places, means)
    if not query.has_path:
        effects = [effect if effect.is_level else replace(effect, reason=NO_PATH) for effect in effects]
    return PlanResult(
        title="Effect identified from a graph",
        method="proximal-id" if solution.bridges else "id",
        effects=tuple(effects),
        diagnostics=Diagnostics(
            verdicts.of(fit.evaluation, fit.evidence, means[0][1], bool(fit.rival) or not fit.informative, alpha)
        ),
        assumptions=verdicts.assumptions(fit.evaluation),
        sample=rows.summary.noting(*([verdicts.TABULATED] if _is_tabulated(fit.counts) else [])),
        alpha=alpha,
        crude_label="Unadjusted",
        tables={"Plan": pd.DataFrame({"Steps": query.plan_lines()})},
        details={"columns": solution.columns, "hidden_levels": [each.rank for each in fit.evaluation.inversions]},
        query=query,
        arms=tuple(comparison.values),
        outcome_levels=variables[query.outcome].levels,
        probabilities=fit.means(np.eye(len(variables[query.outcome].levels)), alpha),
    )


def _read(data: Data, query: Query, sampling: Mapping[str, Any]) -> tuple[Query, Solution, Rows]:
    """Read the plan's columns, and plan again for as long as their levels are not those that were assumed."""
    seen: dict[str, int] = {}
    read = cache(lambda columns: prepare(data, {"graph": Role(columns, "category")}, **sampling))
    while True:
        answer = query.answer
        if isinstance(answer, Solution):
            found = {name: len(each.levels) for name, each in read(answer.columns).layout.variables.items()}
        else:
            found = _levels_in(data, query, sampling)
        news = {name: count for name, count in found.items() if name not in seen and count != query.dag.levels_of(name)}
        seen = found | seen
        if isinstance(answer, Solution) and not (news and answer.bridges):
            return query, answer, read(answer.columns)
        if not news:
            raise NotIdentifiedError(" ".join(query.plan_lines()) + verdicts.levels_read(seen))
        query = query.with_levels(news)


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


def _is_tabulated(counts: CountTable) -> bool:
    """Weights on a list of cells are a population's probabilities: no sample fills its cells evenly."""
    sampling = counts.rows.layout.sampling
    return sampling.weights is not None and sampling.counts is None and not np.ptp(counts.counts[counts.counts > 0])


def _effects(
    comparison: Estimand, pairs: Sequence[tuple[int, int]], means: Sequence[tuple[Measure, Estimates, Estimates | None]]
) -> list[Effect]:
    """The contrasts of every measure, then its mean under each arm."""
    contrasts, levels = [], []
    for measure, own, crude in means:
        named = replace(comparison, outcome=measure.name)
        contrasts += [named.effect(own, crude, pair) for pair in pairs]
        levels += named.means(own, crude)
    if len(means) > 1:
        contrasts = [replace(each, label=f"{each.term}: {each.contrast}, on {each.outcome}") for each in contrasts]
    return contrasts + levels


@dataclass(frozen=True)
class _Fit:
    """A plan evaluated with the numbers of hidden levels that the data support.

    Attributes:
        evidence: For each bridge, the test for a further hidden level.
        rival: The same with one more level where that test leaves a doubt.
        informative: False if the data show levels that the plan cannot allow for.
    """

    query: Query
    counts: CountTable
    arms: list[int]
    evaluation: Evaluation
    law: Table
    evidence: Sequence[RankEvidence | None] = ()
    rival: "_Fit | None" = None
    informative: bool = True

    @classmethod
    def of(cls, query: Query, solution: Solution, counts: CountTable, arms: list[int]) -> "_Fit":
        ranks: dict[ProximalFix, int] = {}
        while True:
            fit = cls._with_ranks(query, solution, counts, arms, ranks)
            bridges = fit.evaluation.inversions
            evidence = [rank_evidence(counts, fit.evaluation, bridge, _is_tabulated(counts)) for bridge in bridges]
            p_values = {bridge: test.p_value for bridge, test in zip(bridges, evidence, strict=True) if test}
            certain = [bridge for bridge, p in p_values.items() if p <= CERTAIN and fit._can_grow(bridge)]
            if not certain:
                break
            ranks[certain[0].step] = certain[0].rank + 1
        refuted = any(p <= REFUTED and not fit._can_grow(bridge) for bridge, p in p_values.items())
        fit = replace(fit, evidence=evidence, informative=not refuted)
        more = {each.step: each.rank + 1 for each, p in p_values.items() if p <= DOUBTFUL and fit._can_grow(each)}
        try:
            return replace(fit, rival=cls._with_ranks(query, solution, counts, arms, ranks | more)) if more else fit
        except NotIdentifiedError:
            return replace(fit, informative=False)

    @classmethod
    def _with_ranks(
        cls, query: Query, solution: Solution, counts: CountTable, arms: list[int], ranks: Mapping[ProximalFix, int]
    ) -> "_Fit":
        levels = {name: counts.rows.layout.variables[name].levels for name in solution.columns}
        evaluation = Evaluation(Table.of(solution.columns, counts.shares), levels, dict(ranks))
        law = evaluation.law(solution.routes, query.treatments, query.outcome)
        evaluation.require_defined(law.gaps.reshape(-1, law.gaps.shape[-1])[arms])
        return cls(query, counts, arms, evaluation, law)

    def _can_grow(self, bridge: Inversion) -> bool:
        declared = all(name in self.query.dag.levels for name in bridge.step.hidden)
        return not declared and min(bridge.matrices.shape[1:]) > bridge.rank

    def means(self, scores: Array, alpha: float) -> Estimates:
        """The mean of each row of scores under each arm."""
        reading, evaluation = Reading(self.arms, scores), self.evaluation
        own = estimates_of(self.counts, evaluation.shares, self.law, reading, evaluation.inversions)
        rivals = (self.rival.means(scores, alpha),) if self.rival else ()
        own = replace(own, rivals=rivals, informative=self.informative)
        if not (self.query.has_path and np.isin(scores, (0, 1)).all()):
            return own
        steps = row_steps(self.counts, evaluation.shares, self.law, self.arms)
        return allowing_few_events(own, np.tile(steps, len(scores)), alpha)

    def crude(self, scores: Array) -> Estimates | None:
        """The same among the rows that took each arm; `None` if one has no rows."""
        shares = self.evaluation.shares
        observed = self.evaluation.conditional(shares, (self.query.outcome,), self.query.treatments)
        if observed.gaps.reshape(-1, observed.gaps.shape[-1])[self.arms].any():
            return None
        return estimates_of(self.counts, shares, observed, Reading(self.arms, scores), [])
