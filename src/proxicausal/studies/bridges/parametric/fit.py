"""An estimator that is a stack of estimating equations, and what the safeguards may ask of it."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, Self

import numpy as np

from ....data import Rows
from ....equations.m_estimation import Quantities, Solution, stacked_estimates
from ....inference.estimates import Estimates, FirstStage
from ....inference.intervals import Inference
from ....inference.rank import ChiSquare, chi_square
from ....numerics.arrays import Array, canonical_forms, residual_forms
from ....results import Diagnostic, Effect
from ....safeguards import Answer
from ....safeguards.confounding import confounding
from ....safeguards.ladder import Moved, Remainder, from_highest_affordable
from ....safeguards.rules import UNFITTABLE
from ....safeguards.weak_proxies import Strength
from ..factors import require_proxies_for
from ..question import BridgeFit, usual_fields
from .link_slopes import LinkSlopes
from .rungs import FurtherTerms, Sieves
from .space import Space, View


@dataclass(frozen=True)
class Stack:
    """Solved equations, and the quantities whose variance is wanted.

    Attributes:
        estimates: Those that the effects are made of.
        denominators: The log determinant of each first stage that the estimates are divided by.
        size: The number of coefficients that the smallest group's bridge amounts to in the whole sample.
        excess: How many more instruments there are than needed.
        spare: Moments that vanish if every treatment proxy is valid.
        further: Estimates that have no counterpart without proxies.
        coefficients: Numbers that only this model has.
    """

    estimates: Sequence[Quantities]
    denominators: Sequence[Quantities]
    size: float
    excess: int
    spare: Sequence[Quantities] = ()
    further: Sequence[Quantities] = ()
    coefficients: Sequence[Quantities] = ()


@dataclass(frozen=True)
class StackInference:
    """A stack's `estimates` with its further ones; the same model's without proxies; and the `change` from those."""

    estimates: Estimates
    crude: Estimates
    change: Estimates
    overidentification: ChiSquare | None


@dataclass(frozen=True, eq=False)
class Problem:
    """What all the fits to some rows share. Subclasses put off their passes, so `replace` moves one to other rows."""

    rows: Rows
    solved: dict[Any, Any] = field(default_factory=dict, init=False, repr=False)

    @cached_property
    def space(self) -> Space:
        return Space.of(self.rows)

    @cached_property
    def loadings(self) -> Sequence[View | LinkSlopes]:
        """What counts the factors in each set of proxies that a bridge uses."""
        raise NotImplementedError

    @cached_property
    def views(self) -> Sequence[View]:
        """The outcome bridge's columns at each visit."""
        return [View(self.space)]


@dataclass(frozen=True, eq=False)
class StackedFit(BridgeFit):
    """A stack in the leading `rank` directions of the outcome proxies.

    Attributes:
        distrusted: The position of a treatment proxy that acts as a covariate, free to affect the outcome.
        rung: The further terms of a larger bridge. The `problem` is then on rows that have them.
        line: The fit that such a rung builds on.
        straight: The problem before any covariate was given a curve, if that is another.
    """

    problem: Problem
    rank: int
    distrusted: int | None = None
    rung: FurtherTerms | None = None
    line: Self | None = None
    straight: Problem | None = None

    @cached_property
    def stack(self) -> Stack:
        raise NotImplementedError

    def regression(self, problem: Any, on_proxies: bool) -> Sequence[Quantities]:
        """The stack's estimates in a problem by ordinary adjustment: for the covariates, and perhaps the proxies."""
        raise NotImplementedError

    def effects(self, *estimates: Estimates) -> list[Effect]:
        """From the fit's estimates, the crude ones and any adjusted ones."""
        raise NotImplementedError

    def main_difference(self, estimates: Estimates) -> Estimates:
        """The main effect as a difference, on the scale of the model's link."""
        raise NotImplementedError

    def main_effect(self, estimates: Estimates) -> Inference:
        raise NotImplementedError

    @property
    def space(self) -> Space:
        return self.problem.space

    def variant(self, **changes: Any) -> Self:
        """The same fit with other choices. Each is made once."""
        other = replace(self, **changes)
        choices = tuple(getattr(other, each.name) for each in fields(self)[len(fields(BridgeFit)) :])
        return other.problem.solved.setdefault(choices, other)  # type: ignore[no-any-return]

    def on(self, rows: Rows) -> Self:
        return self.variant(rows=rows, problem=replace(self.problem, rows=rows), straight=self.problem)

    @property
    def base(self) -> Self:
        return self.line or self

    @property
    def form(self) -> str:
        return self.rung.form if self.rung else "a line in the proxies"

    @property
    def compared(self) -> Estimates:
        return self.main_difference(self.inference.estimates)

    def rungs(self) -> Sequence[Self]:
        every = self.base._ladder
        return [each for each in every if each.rung and each.rung.height > self.rung.height] if self.rung else every

    @cached_property
    def _ladder(self) -> Sequence[Self]:
        return from_highest_affordable(self, self._offered[0])

    @cached_property
    def _offered(self) -> tuple[Sequence[Self], Remainder]:
        sieves = Sieves.of(self.problem.views, self.rank)
        problem = replace(self.problem, rows=sieves.added_to(self.rows)) if any(sieves.sieves) else self.problem
        rungs, floors = sieves.rungs(problem.space)
        return [self.variant(problem=problem, rung=each, line=self) for each in self.larger(rungs)], floors

    @property
    def climbed(self) -> Sequence[Self]:
        if self.rung is None:
            return [self]
        lower = [each for each in self.base._offered[0] if each.rung and each.rung.height < self.rung.height]
        return [self.base, *lower, self]

    @property
    def bent(self) -> bool:
        return bool(self.rung and self.rung.bends)

    @property
    def remainder(self) -> Remainder:
        return self.base._offered[1]

    @property
    def removed(self) -> float:
        return float(self.main_difference(self.inference.change).values[0])

    def moved_on(self, share: float) -> Moved:
        change = self.inference.change.values
        return Moved(self, share * np.pad(change, (0, len(self.estimates.values) - len(change))))

    def larger(self, offered: Sequence[FurtherTerms]) -> Sequence[FurtherTerms]:
        """The rungs of this method, given those of the sieve."""
        return offered

    @cached_property
    def inference(self) -> StackInference:
        """One pass. The first stage of the estimates is the least certain of the stack's denominators."""
        stack, problem = self.stack, self.base.problem
        unaided = [each.among_first(len(problem.space.gram)) for each in self.regression(problem, on_proxies=False)]
        groups = stack.estimates, stack.further, unaided, stack.denominators, stack.spare
        joint, (own, further, crude, denominators, spare) = _jointly(self.space, groups)
        covariance, df, unit = joint.covariance, np.array(joint.df), np.eye(len(joint.values))
        # A point of a curve has degrees of freedom for the few events before it, which would spread to later ones.
        df[further] = df[0]
        weakest = denominators[np.diag(covariance)[denominators].argmax()]
        first_stage = FirstStage(float(covariance[weakest, weakest]), covariance[weakest], stack.excess)
        full = Estimates(joint.values, covariance, df, first_stage, self.rows.sampling.small_sample_factor(stack.size))
        of_spare = joint.values[spare], covariance[spare][:, spare]
        test = chi_square(*of_spare, self.rows.units, self.rows.joint_df(df[spare])) if len(spare) else None
        change = full.linear(unit[own] - unit[crude])
        return StackInference(full.take(np.r_[own, further]), joint.take(crude), change, test)

    @property
    def estimates(self) -> Estimates:
        own = self.inference.estimates
        return own.with_denominator_of(self.line.estimates) if self.line else own

    def main(self, answer: Answer[Any]) -> Inference:
        return self.main_effect(answer.estimates(lambda fit: fit.estimates))

    @property
    def ranks(self) -> range:
        return range(1, 1 + max(each.most for each in self.base.problem.loadings))

    def test_beyond(self, rank: int) -> ChiSquare | None:
        """Of several sets of proxies, that with the most evidence, by Bonferroni's bound."""
        tests = [test for each in self.base.problem.loadings if (test := each.test_beyond(min(rank, each.most)))]
        least = min(tests, key=lambda test: test.p_value, default=None)
        return least and replace(least, p_value=min(1.0, least.p_value * len(tests)))

    def with_rank(self, rank: int) -> Self:
        return self.variant(rank=rank, line=self.line and self.line.with_rank(rank))

    @property
    def strength(self) -> Strength:
        return Strength.of(self.main_difference(self.estimates), self.alpha)

    @property
    def overidentification(self) -> ChiSquare | None:
        return self.inference.overidentification

    def without_each_instrument(self) -> Iterator[Self]:
        """On the line, since a rung's further instruments are made of all the treatment proxies."""
        roles = [role for role in self.space.roles if role.endswith("treatment_proxies")]
        return (self.base.variant(distrusted=int(at)) for role in roles for at in self.space.positions[role])

    def result_fields(self, answer: Answer[Any], *checks: Diagnostic, **details: Any) -> dict[str, Any]:
        """The fields of a `Result` that every method fills alike."""
        effects = self.effects(answer.estimates(lambda fit: fit.estimates), *map(answer.corrected, self._comparators()))
        change = self.inference.change.with_denominator_of(self.base.inference.change)
        unaided = replace(effects[0], crude=self.main_effect(self.inference.crude))
        # The headline's estimate without proxies has no curves, so it is not where this move starts.
        tools = "proxies, beside the curves," if self.straight else "proxies"
        moved = confounding(self.main_difference(change).infer(self.alpha)[0], unaided, self.alpha, tools)
        return usual_fields(answer, effects, moved, *checks, **details)

    def _comparators(self) -> list[Estimates]:
        """One pass: the crude estimates and any adjusted ones, on the columns as they were given."""
        problem = self.straight or self.base.problem
        groups = [self.regression(problem, on_proxies=False)]
        with suppress(*UNFITTABLE):  # the proxies may be too many for the rows, or separate the outcome
            groups.append(self.regression(problem, on_proxies=True))
        joint, positions = _jointly(problem.space, groups)
        # Zeros stand for any further estimates, so that the same corrections apply.
        padding = np.eye(len(self.estimates.values), len(positions[0]))
        return [replace(joint, inflation=self.estimates.inflation).take(each).linear(padding) for each in positions]


def _jointly(space: Space, groups: Sequence[Sequence[Quantities]]) -> tuple[Estimates, list[Array]]:
    """One pass: the groups' estimates, and the positions of each among them."""
    joint = stacked_estimates(space.rows, space.features, [each for group in groups for each in group])
    ends = np.cumsum([0, *(sum(len(each.values) for each in group) for group in groups)])
    return joint, [np.arange(*pair) for pair in pairwise(ends)]


def stated_rank(problem: Problem, given: int | None) -> int:
    """The user's number of factors, or else as many as the proxies allow."""
    counts = [each.most for each in problem.loadings]
    require_proxies_for(given, min(counts))
    return given or max(counts)


def spare_moments(
    space: Space, solution: Solution, adjusted: Array, treatment_proxies: Array, predicted: Array
) -> list[Quantities]:
    """A step's moments with the directions of the treatment proxies that say nothing about `predicted`."""
    if treatment_proxies.shape[1] <= predicted.shape[1]:
        return []
    net = (residual_forms(space.gram, forms, adjusted) for forms in (treatment_proxies, predicted))
    return [solution.further_moments(canonical_forms(space.gram, *net)[0][:, predicted.shape[1] :])]
