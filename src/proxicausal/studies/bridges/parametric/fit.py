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
from ....errors import DataError
from ....inference.estimates import Estimates, FirstStage
from ....inference.intervals import Inference
from ....inference.rank import ChiSquare, chi_square
from ....numerics.arrays import Array, canonical_forms, residual_forms
from ....results import Diagnostic, Diagnostics, Effect
from ....safeguards import Answer
from ....safeguards.confounding import confounding
from ....safeguards.hidden_factors import with_one_more
from ....safeguards.rules import UNFITTABLE
from ....safeguards.weak_proxies import Strength
from ..question import BridgeFit
from .loadings import Loadings
from .space import Space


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
    """A stack's `estimates`, followed by its further ones, and its other parts."""

    estimates: Estimates
    coefficients: Estimates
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
    def loadings(self) -> Sequence[Loadings]:
        """One for each set of proxies that a bridge uses."""
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class StackedFit(BridgeFit):
    """A stack in the leading `rank` directions of the outcome proxies.

    Attributes:
        distrusted: The position of a treatment proxy that acts as a covariate, free to affect the outcome.
    """

    problem: Problem
    rank: int
    distrusted: int | None = None

    @cached_property
    def stack(self) -> Stack:
        raise NotImplementedError

    def regression(self, on_proxies: bool) -> Sequence[Quantities]:
        """The stack's estimates by ordinary adjustment: for the covariates, and perhaps the proxies."""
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

    def with_rows(self, rows: Rows) -> Self:
        return self.variant(rows=rows, problem=replace(self.problem, rows=rows))

    @cached_property
    def inference(self) -> StackInference:
        stack = self.stack
        groups = [*stack.estimates, *stack.further], stack.coefficients, stack.spare
        joint, (own, coefficients, spare) = self._jointly(groups)
        test = (
            chi_square(joint.values[spare], joint.covariance[spare][:, spare], self.rows.units) if len(spare) else None
        )
        # A point of a curve has degrees of freedom for the few events before it, which would spread to later ones.
        df = np.array(joint.df)
        df[own[sum(len(each.values) for each in stack.estimates) :]] = df[0]
        return StackInference(replace(joint, df=df).take(own), joint.take(coefficients), test)

    def _jointly(self, groups: Sequence[Sequence[Quantities]]) -> tuple[Estimates, list[Array]]:
        """One pass: the groups' estimates, and the positions of each. Their first stage is the least certain one."""
        stack = self.stack
        groups = *groups, stack.denominators
        joint = stacked_estimates(self.rows, self.space.features, [each for group in groups for each in group])
        ends = np.cumsum([0, *(sum(len(each.values) for each in group) for group in groups)])
        *positions, denominators = (np.arange(*pair) for pair in pairwise(ends))
        weakest = denominators[np.diag(joint.covariance)[denominators].argmax()]
        first_stage = FirstStage(float(joint.covariance[weakest, weakest]), joint.covariance[weakest], stack.excess)
        inflation = self.rows.sampling.small_sample_factor(stack.size)
        return replace(joint, first_stage=first_stage, inflation=inflation), positions

    @property
    def estimates(self) -> Estimates:
        return self.inference.estimates

    def main(self, answer: Answer[Any]) -> Inference:
        return self.main_effect(answer.estimates(lambda fit: fit.estimates))

    @property
    def ranks(self) -> range:
        return range(1, 1 + max(each.most for each in self.problem.loadings))

    def test_beyond(self, rank: int) -> ChiSquare | None:
        """Of several sets of proxies, that with the most evidence, by Bonferroni's bound."""
        tests = [test for each in self.problem.loadings if (test := each.test_beyond(min(rank, each.most)))]
        least = min(tests, key=lambda test: test.p_value, default=None)
        return least and replace(least, p_value=min(1.0, least.p_value * len(tests)))

    def with_rank(self, rank: int) -> Self:
        return self.variant(rank=rank)

    @property
    def strength(self) -> Strength:
        return Strength.of(self.main_difference(self.estimates), self.alpha)

    @property
    def overidentification(self) -> ChiSquare | None:
        return self.inference.overidentification

    def without_each_instrument(self) -> Iterator[Self]:
        roles = [role for role in self.space.roles if role.endswith("treatment_proxies")]
        return (self.variant(distrusted=int(at)) for role in roles for at in self.space.positions[role])

    def result_fields(self, answer: Answer[Any], *checks: Diagnostic) -> dict[str, Any]:
        """The fields of a `Result` that every method fills alike. One more pass gives the comparators."""
        groups = [self.stack.estimates, self.regression(on_proxies=False)]
        with suppress(*UNFITTABLE):  # the proxies may be too many for the rows, or separate the outcome
            groups.append(self.regression(on_proxies=True))
        joint, (own, *others) = self._jointly(groups)
        comparators = [answer.corrected(self._padded(joint, each)) for each in others]
        effects = self.effects(answer.estimates(lambda fit: fit.estimates), *comparators)
        unit = np.eye(len(joint.values))
        change = joint.linear(unit[own] - unit[others[0]])
        moved = confounding(self.main_difference(change).infer(self.alpha)[0], effects[0], self.alpha)
        return {
            "method": self.method.name,
            "effects": tuple(effects),
            "diagnostics": Diagnostics([*answer.diagnostics, moved, *checks]),
            "alpha": self.alpha,
            "seed": self.question.seed,
            "record": answer.record,
            "details": {
                "n_confounders": self.rank,
                "strength": self.estimates.strength,
                "with_one_more_confounder": with_one_more(answer),
            },
        }

    def _padded(self, joint: Estimates, positions: Array) -> Estimates:
        """Zeros stand for the further estimates, so that a comparator takes the same corrections."""
        return (
            replace(joint, first_stage=None).take(positions).linear(np.eye(len(self.estimates.values), len(positions)))
        )


def stated_rank(problem: Problem, given: int | None) -> int:
    """The user's number of factors, or else as many as the proxies allow."""
    counts = [each.most for each in problem.loadings]
    if given is not None and given > min(counts):
        raise DataError(
            f"n_confounders is {given}, but that needs as many proxies of each kind, and there are {min(counts)}."
        )
    return given or max(counts)


def spare_moments(
    space: Space, solution: Solution, adjusted: Array, treatment_proxies: Array, predicted: Array
) -> list[Quantities]:
    """A step's moments with the directions of the treatment proxies that say nothing about `predicted`."""
    if treatment_proxies.shape[1] <= predicted.shape[1]:
        return []
    net = (residual_forms(space.gram, forms, adjusted) for forms in (treatment_proxies, predicted))
    return [solution.further_moments(canonical_forms(space.gram, *net)[0][:, predicted.shape[1] :])]
