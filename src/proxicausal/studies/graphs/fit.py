"""A plan worked out on a table, and what the safeguards may ask of it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from ...data import Rows, level_text
from ...equations.tables import CountTable
from ...inference.intervals import Inference
from ...inference.rank import ChiSquare
from ...inference.table_rank import GroupedChiSquare, with_full_power
from ...numerics.arrays import Array
from ...results.estimand import Estimand
from ...safeguards import Answer, Finding, Refit, SafeguardNames, Safeguards
from ...safeguards.hidden_factors import HiddenLevels
from ...safeguards.overlap import Extrapolation, Overlap
from ...safeguards.small_samples import FewEvents, FewUnits, LeverageCorrection, Leveraged, SmallSample
from ...safeguards.weak_proxies import Strength, WeakProxies
from .evaluation import Evaluation, Inversion
from .query import Query
from .search import Solution
from .steps import listed
from .tables import Table
from .uncertainty import EstimatedLaw, bridge_rank_test


@dataclass(frozen=True, eq=False)
class PlanFit:
    """p(outcome | do(treatments)) from the table of shares.

    Attributes:
        arms: The positions of the estimand's values among all the treatments' joint values.
        scores: The value of each level of the outcome, in the main effect.
        hidden_levels: The rank of each bridge, in the order in which they are met; by default, as planned.
        focus: The bridge whose levels are being counted.
    """

    query: Query
    solution: Solution
    counts: CountTable
    estimand: Estimand
    arms: list[int]
    scores: Array
    hidden_levels: tuple[int, ...] = ()
    focus: int = 0
    _tests: dict[int, ChiSquare | None] = field(default_factory=dict, init=False)
    _other_ranks: dict[int, "PlanFit"] = field(default_factory=dict, init=False)

    @property
    def rows(self) -> Rows:
        return self.counts.rows

    @property
    def alpha(self) -> float:
        return self.estimand.alpha

    @cached_property
    def _worked(self) -> tuple[Evaluation, Table]:
        levels = {name: self.rows.layout.variables[name].levels for name in self.solution.columns}
        evaluation = Evaluation(Table.of(self.solution.columns, self.counts.shares), levels, self.hidden_levels)
        return evaluation, evaluation.law(self.solution.routes, self.query.treatments, self.query.outcome)

    @property
    def bridges(self) -> list[Inversion]:
        return self._worked[0].inversions

    @cached_property
    def law(self) -> EstimatedLaw:
        evaluation, law = self._worked
        evaluation.require_defined(law.gaps.reshape(-1, law.gaps.shape[-1])[self.arms])
        return EstimatedLaw(self.counts, evaluation.shares, law, self.arms, self.bridges)

    @cached_property
    def crude_law(self) -> EstimatedLaw | None:
        """The law among the rows that took each arm; `None` if one has no rows."""
        evaluation = self._worked[0]
        observed = evaluation.conditional(evaluation.shares, (self.query.outcome,), self.query.treatments)
        if observed.gaps.reshape(-1, observed.gaps.shape[-1])[self.arms].any():
            return None
        return EstimatedLaw(self.counts, evaluation.shares, observed, self.arms)

    @cached_property
    def estimates(self) -> Leveraged:
        return self.law.means(self.scores[None])

    def main(self, answer: Answer["PlanFit"]) -> Inference:
        return self.estimand.compare(answer.estimates(lambda fit: fit.estimates))

    @cached_property
    def is_population(self) -> bool:
        return self.rows.sampling.is_population(self.counts.counts)

    @property
    def leverage(self) -> LeverageCorrection | None:
        """Without a path, the arms' means are one number, whose noise cancels."""
        binary = len(set(self.scores)) == 2
        return (
            self.law.leverage(np.ptp(self.scores) * binary) if self.query.has_path and not self.is_population else None
        )

    @property
    def main_positions(self) -> Array:
        return np.array(self.estimand.pairs[0])

    @property
    def strength(self) -> Strength:
        correlation, place = math.inf, ""
        for bridge in self.bridges:
            own = np.where(bridge.scores.ranks >= bridge.rank, bridge.scores.correlations[:, bridge.rank - 1], math.inf)
            if own.min() < correlation:
                correlation, place = own.min(), self._worked[0].stratum(bridge.cells, int(own.argmin()))
        advice = f"Their weakest canonical correlation is {correlation:.2f}, where {place}."
        return replace(Strength.of(self.estimates, self.alpha), advice=advice)

    @property
    def extrapolation(self) -> Extrapolation:
        """A bridge gives a level of W that a stratum's arm lacks that arm's mean. Any other gap is refused."""
        found = []
        for bridge in self.bridges:
            levels = self.rows.layout.variables[node := bridge.step.node].levels
            sizes = bridge.matrices.sum(axis=2).reshape(len(levels), -1) * self.rows.n / bridge.matrices.sum()
            values = {arm: f"{node}={level_text(levels[arm])}" for arm in self._values_of(node)}
            found.append(Extrapolation.of_cells(sizes, sizes.sum(axis=0) / self.rows.n, values))
        return max(found, key=lambda each: each.share)

    def _values_of(self, node: str) -> Sequence[int]:
        """Those that the answer needs."""
        shares, treatments = self._worked[0].shares, self.query.treatments
        if node not in treatments:
            return range(shares.size_of([node]))
        return np.unravel_index(self.arms, shares.shape_of(treatments))[treatments.index(node)].tolist()

    def among_the_treated(self) -> None:
        """A plan gives only everyone's effect."""

    def as_stated(self) -> "PlanFit":
        """Each table is inverted whole, unless the graph says how many levels its hidden nodes have."""
        largest = tuple(self._ranks_of(bridge)[-1] for bridge in self.bridges)
        return self if largest == self.levels_used else replace(self, hidden_levels=largest)

    def at(self, bridge: int) -> "PlanFit":
        return self if bridge == self.focus else replace(self, focus=bridge)

    @property
    def levels_used(self) -> tuple[int, ...]:
        return tuple(bridge.rank for bridge in self.bridges)

    # Declared levels are part of the graph, and the data may refute them like any other part.
    rank_is_given = False

    @property
    def rank(self) -> int:
        return self.levels_used[self.focus]

    @property
    def ranks(self) -> range:
        return self._ranks_of(self.bridges[self.focus])

    def _ranks_of(self, bridge: Inversion) -> range:
        declared, planned = all(name in self.query.dag.levels for name in bridge.step.hidden), bridge.step.rank
        return range(planned, 1 + (planned if declared else max(planned, min(bridge.matrices.shape[1:]))))

    def test_beyond(self, rank: int) -> ChiSquare | None:
        if rank not in self._tests:
            test_on = partial(self._test_on, rank)
            self._tests[rank] = test_on(self.rows) if self.is_population else with_full_power(test_on, self.rows)
        return self._tests[rank]

    def _test_on(self, rank: int, rows: Rows) -> GroupedChiSquare | None:
        fit = self if rows is self.rows else replace(self, counts=CountTable.of(rows, self.solution.columns))
        return bridge_rank_test(fit.counts, fit._worked[0].shares, fit.bridges[self.focus], rank, self.is_population)

    def with_rank(self, rank: int) -> "PlanFit":
        levels = tuple(rank if i == self.focus else own for i, own in enumerate(self.levels_used))
        return self._other_ranks.setdefault(rank, replace(self, hidden_levels=levels))


@dataclass(frozen=True)
class BridgeLevels(HiddenLevels):
    """The shared policy, for one of a plan's bridges."""

    position: int = 0

    def choose(self, fit: Any) -> Refit[Any] | None:
        return super().choose(fit.at(self.position))

    def check(self, answer: Answer[Any]) -> Finding:
        finding = super().check(replace(answer, fit=answer.fit.at(self.position)))
        found, step = finding.diagnostic, answer.fit.bridges[self.position].step
        assert found is not None
        name = found.name + (f"_{self.position + 1}" if self.position else "")
        verdict = f"For {listed(step.hidden)}, in the bridge for {step.node}: {found.verdict}"
        return replace(finding, diagnostic=replace(found, name=name, verdict=verdict))


def plan_safeguards(wanted: SafeguardNames, bridges: Sequence[Inversion] = ()) -> Safeguards:
    """Any name is taken for any plan, since the data may change which plan is followed."""
    ordinary = SmallSample(), FewUnits(), FewEvents()
    proximal = ordinary[0], WeakProxies(), *ordinary[1:]
    every = Safeguards.of((*proximal, HiddenLevels(), Overlap()), wanted)
    counting = [BridgeLevels(position=position) for position in range(len(bridges))]
    return replace(every, offered=(*proximal, *counting, Overlap(offers_att=False)) if bridges else ordinary)
