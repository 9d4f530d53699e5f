"""The mean outcome under each regime, from outcome bridges, treatment bridges or both."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from typing import cast

import numpy as np

from ....data import Block, level_text, listing
from ....equations.m_estimation import Predictor, Quantities, means
from ....errors import NotIdentifiedError
from ....features.curvature import Curvature
from ....inference.estimates import Estimates
from ....inference.intervals import Inference
from ....numerics.arrays import Array
from ....numerics.dual import Dual
from ....results import Effect
from ....results.estimand import Estimand
from ....safeguards.overlap import Extrapolation
from ....safeguards.rules import UNFITTABLE
from ....safeguards.small_samples import LeverageCorrection
from ..parametric.fit import Stack, StackedFit
from ..parametric.space import View
from ..parametric.terms import Terms
from .balance import Weighting
from .deaths import bridges_for, until_death
from .outcome_bridges import History, OutcomeBridges
from .regimes import Regimes
from .treatment_bridges import TreatmentBridges


@dataclass(frozen=True, eq=False)
class RegimeFit(StackedFit):
    """E[Y(r)] = Eₙ [P h₀ + Σₜ Iₜ qₜ (hₜ₊₁ − hₜ)] / Eₙ P, where Iₜ marks the rows that follow the regime r so far.

    P marks the population, and the last h is Y, as is the next for those who die.
    The g-formula has no q, and plain weighting no other h.

    Attributes:
        own_slopes: The histories that can carry them have outcome bridges of their own.
        nearest: Where no weights balance everything, they balance less, and the outcome bridges do the rest.
    """

    problem: Regimes
    weighted: bool = True
    augmented: bool = True
    own_slopes: bool = False
    nearest: bool = False

    @property
    def estimand(self) -> Estimand:
        return self.problem.estimand

    def _terms(self, views: Sequence[View], rank: int) -> list[Terms]:
        """Each visit's terms, added to the earlier ones. Below rank 0 there are not even covariates."""
        terms = [Terms.of(view, max(rank, 0)).distrusting(self.distrusted) for view in views]
        terms = terms if rank >= 0 else [Terms(*[self.space.constant[:, :0]] * 3) for _ in terms]
        return self.problem.usable(accumulate(terms))

    @cached_property
    def firm_histories(self) -> list[History]:
        return OutcomeBridges(self.problem, self._terms(self.problem.columns[0], self.rank)).firm_histories()

    @cached_property
    def outcome_bridges(self) -> OutcomeBridges:
        line = self.base
        terms = line._terms(line.problem.columns[0], self.rank)
        if self.rung:
            further = accumulate(Terms(*forms).padded(len(self.space.gram)) for forms in self.rung.visits)
            pairs = zip(terms, further, strict=True)
            terms = self.problem.usable(own.padded(len(self.space.gram)) + more for own, more in pairs)
        return bridges_for(self.problem, terms, line.firm_histories if self.own_slopes else ())

    def _balancing(self, rank: int) -> TreatmentBridges:
        """Fits that differ only in their outcome bridges share the weights, or the failure to find any."""
        regimes, key = self.problem, ("weights", rank, self.distrusted, self.nearest)
        if key not in regimes.solved:
            try:
                regimes.solved[key] = TreatmentBridges.fit(regimes, self._terms(regimes.columns[1], rank), self.nearest)
            except NotIdentifiedError as error:
                regimes.solved[key] = error
        if isinstance(regimes.solved[key], NotIdentifiedError):
            raise regimes.solved[key]
        return regimes.solved[key]  # type: ignore[no-any-return]

    @cached_property
    def balanced(self) -> int:
        """The number of factors that the weights balance; −1 if they do not balance the covariates either."""
        if self.line:
            return self.line.balanced
        if not (self.weighted and self.nearest) or self.problem.omissions[0]:
            return self.rank
        for rank in range(self.rank, -1, -1):
            with suppress(*UNFITTABLE):
                if self._balancing(rank).are_firm:
                    return rank
        return -1

    @property
    def treatment_bridges(self) -> TreatmentBridges:
        return self.base._balancing(self.balanced)

    @cached_property
    def weighting(self) -> Weighting:
        if self.line:
            return self.line.weighting
        names = [f"{self.estimand.treatment}={level_text(value)}" for value in self.estimand.values]
        return Weighting.of(self.space, names, self.problem.followers[-1], self.treatment_bridges.final)

    @property
    def uses_outcome_bridges(self) -> bool:
        """Plain weighting does where a safeguard has it balance more than its exponential weights do."""
        if self.augmented or self.own_slopes or self.line or self.problem.bridges_dropout:
            return True
        return self.balanced < self.rank or bool(self.treatment_bridges.unbalanced)

    @property
    def assumption(self) -> str:
        outcome = f"an outcome bridge with {self.form} follows the confounder's effect on the outcome"
        treatment = "the log of the treatment bridge's odds is linear in the treatment proxies and the covariates"
        if not self.weighted or self.balanced < self.rank or self.problem.bridges_dropout:
            return outcome.capitalize()
        return f"Either {outcome}, or {treatment}" if self.uses_outcome_bridges else treatment.capitalize()

    @property
    def notes(self) -> list[str]:
        absent = self.treatment_bridges.unbalanced if self.weighted else ()
        return [f"Absent from one arm, and so not balanced: {listing(absent)}."] if absent else []

    @cached_property
    def stack(self) -> Stack:
        outcome, regimes = self.outcome_bridges, self.problem
        widest = outcome
        if regimes.omissions[0] and not self.line:
            widest = bridges_for(regimes, self._terms(regimes.columns[1], self.rank))
        if self.line:  # its sets allow for the first stages in each history, and in the weights
            found = self._weighted_means(*outcome.chains) if self.weighted else outcome.standardised()
            denominators = outcome.last_denominators
        elif not self.weighted:
            found, denominators = outcome.standardised(), outcome.denominators
        elif self.uses_outcome_bridges:
            denominators = [*outcome.denominators, *self.treatment_bridges.denominators]
            found = self._weighted_means(*outcome.chains)
        else:
            nothing, chain = Predictor(np.zeros(len(self.space.gram))), [0] * len(regimes.visits) + [1]
            found = self._weighted_means([nothing, regimes.outcome], np.tile(chain, (len(regimes.wanted), 1)))
            denominators = list(self.treatment_bridges.denominators)
        return Stack([found], denominators, max(outcome.size, widest.size), widest.terms[-1].excess, widest.spare)

    def _weighted_means(self, levels: Sequence[Predictor], chains: Array) -> Quantities:
        """Any intercepts that the `levels` lack would cancel, since the weights of each history sum to Σ P."""
        regimes, bridges = self.problem, self.treatment_bridges
        weights, count, population = bridges.weights, len(bridges.predictors), regimes.population
        size = len(self.base.space.gram)
        followers, outcome = np.array(regimes.followers).transpose(2, 0, 1), regimes.outcome.form
        dying = [visit.dying for visit in regimes.visits]

        def values(block: Block, features: Array, *inputs: Dual) -> list[Dual]:
            q, h, among = weights(features[:, :size], inputs[:count]), inputs[count:], features @ population
            steps = {(t, *pair) for chain in chains.tolist() for t, pair in enumerate(pairwise(chain))}
            changes = {
                (t, now): q[t] * (until_death(h[later], outcome, dying[t], features) - h[now])
                for t, now, later in steps
            }
            found = []
            for chain, forms in zip(chains.tolist(), followers, strict=True):
                corrections = (changes[t, chain[t]] * inside for t, inside in enumerate(forms @ features.T))
                found.append(sum(corrections, h[chain[0]] * among))
            return found

        inputs = [*(each.padded(len(self.space.gram)) for each in bridges.predictors), *levels]
        return means(
            self.space.rows, self.space.features, values, inputs, population, len(chains) * (2 + 2 * len(followers[0]))
        )

    def regression(self, problem: Regimes, on_proxies: bool) -> list[Quantities]:
        if ("regression", on_proxies) not in problem.solved:
            every = accumulate(map(Terms.of, problem.columns[0]))
            terms = [each.adjusting_for_proxies() if on_proxies else each.without_proxies() for each in every]
            problem.solved["regression", on_proxies] = bridges_for(problem, problem.usable(terms)).standardised()
        return [problem.solved["regression", on_proxies]]

    @property
    def as_given(self) -> Regimes:
        return cast(Regimes, self.straight or self.base.problem)

    @property
    def curvature(self) -> Curvature | None:
        return self.as_given.whole[0].factors.curvature

    @cached_property
    def extrapolation(self) -> Extrapolation:
        return self.as_given.whole[0].factors.extrapolation(self.question.estimand_in(self.rows.layout))

    def _in_own_units(self, means: Estimates) -> Estimates:
        outcome = self.rows.layout.variable("outcome")
        return means.linear(outcome.scale * np.eye(len(means.values)), outcome.centre)

    def effects(self, *estimates: Estimates) -> list[Effect]:
        own, crude, *adjusted = map(self._in_own_units, estimates)
        return self.estimand.effects(lambda _: own, lambda _: crude, (lambda _: adjusted[0]) if adjusted else None)

    def main_effect(self, estimates: Estimates) -> Inference:
        return self.estimand.compare(self._in_own_units(estimates))

    def main_difference(self, estimates: Estimates) -> Estimates:
        return estimates.linear(np.diff(np.eye(len(estimates.values))[self.main_positions], axis=0))

    @property
    def main_positions(self) -> Array:
        return np.array(self.estimand.pairs[0])

    @cached_property
    def leverage(self) -> LeverageCorrection:
        """A row's leverage on its regime's mean is its weight."""
        if self.line:
            return self.line.leverage
        features, groups = self.space.features, self.problem.followers[-1]
        weights = self.treatment_bridges.final if self.weighted else lambda block, _: np.ones(len(block))
        totals, each = self.weighting.totals if self.weighted else self.problem.sizes, np.eye(groups.shape[1])

        def weighted(block: Block) -> Array:
            matrix = features(block)
            return np.asarray((groups.T @ matrix.T) * weights(block, matrix)).T

        return LeverageCorrection.of(self.space.rows, weighted, each * self.rows.n / totals, each)
