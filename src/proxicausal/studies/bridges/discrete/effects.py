"""From each arm's mean in each population to the rows of `tidy()`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from ....data import Layout
from ....inference.estimates import Estimates
from ....inference.ratio_sums import RatioSums
from ....numerics.arrays import Array
from ....results import Effect
from ....results.estimand import Estimand, arm_pairs
from ....results.populations import Population, subgroups
from ..question import Question
from .bridge import ArmTerms, arm_means
from .strata import Strata

NO_TREATED = "The subgroup has no treated rows."


class Model(Protocol):
    def terms(self, population: Population, arm: int) -> ArmTerms: ...


@dataclass(frozen=True)
class Target:
    """A population, and the (reference, compared) arms that are contrasted in it."""

    population: Population
    pairs: Sequence[tuple[int, int]]

    @property
    def arms(self) -> list[int]:
        return sorted({arm for pair in self.pairs for arm in pair})


def targets_of(layout: Layout, question: Question) -> list[Target]:
    """Everyone, then each subgroup. Among the treated, each contrast has a population of its own."""
    pairs, groups = arm_pairs(layout.variable("treatment"), question.contrast), subgroups(layout, question.by)
    if question.estimand == "ate":
        return [Target(group, pairs) for group in groups]
    return [Target(replace(group, arm=pair[1]), [pair]) for group in groups for pair in pairs]


def needed_tables(strata: Strata, targets: Sequence[Target]) -> Array:
    """The (stratum, arm) that some target needs a bridge in."""
    needed = np.zeros(strata.shape[:2], dtype=bool)
    for target in targets:
        needed[:, target.arms] |= strata.stands_in(target.population)[:, target.arms]
    return needed


def comparison_of(layout: Layout, question: Question) -> Estimand:
    outcome, treatment = layout.variable("outcome"), layout.variable("treatment")
    scale = question.scale or "difference"
    return Estimand(outcome.name, treatment.name, treatment.levels, question.alpha, scale, question.estimand)


@dataclass(frozen=True)
class Means:
    """A target's mean under each of its arms: first adjusted, then crude, then under any rival model.

    Attributes:
        widened: The intervals are to hold the rival's, or any value if there is no rival.
    """

    target: Target
    sums: RatioSums
    widened: bool = False

    @classmethod
    def of(cls, strata: Strata, target: Target, models: Sequence[Model], widened: bool = False) -> "Means | None":
        """`None` if the target's population is empty."""
        if not strata.arm_rows[strata.members(target.population)].any():
            return None
        terms = [model.terms(target.population, arm) for model in models for arm in target.arms]
        return cls(target, arm_means(strata, terms), widened)

    @property
    def has_rival(self) -> bool:
        return len(self.sums.values) > 2 * len(self.target.arms)

    def positions(self, arms: Sequence[int], model: int) -> list[int]:
        return [model * len(self.target.arms) + self.target.arms.index(arm) for arm in arms]

    def under(self, arms: Sequence[int], model: int) -> Estimates:
        return self.sums.across(self.positions(arms, model))

    def adjusted(self, arms: Sequence[int]) -> Estimates:
        own = self.under(arms, 0)
        if not self.widened:
            return own
        return replace(own, rivals=(self.under(arms, 2),)) if self.has_rival else replace(own, informative=False)

    def change(self, pair: Sequence[int]) -> Estimates:
        """The adjusted difference between two arms, less the crude one."""
        both = self.sums.across(self.positions(pair, 0) + self.positions(pair, 1))
        return both.linear(np.array([[-1.0, 1.0, 1.0, -1.0]]))

    def contrasts(self, comparison: Estimand) -> list[Effect]:
        group = self.target.population.group
        return [
            among(comparison, pair).effect(self.adjusted(pair), self.under(pair, 1), (0, 1), group)
            for pair in self.target.pairs
        ]

    def levels(self, comparison: Estimand) -> list[Effect]:
        return [
            among(comparison, [arm]).means(self.adjusted([arm]), self.under([arm], 1))[0] for arm in self.target.arms
        ]


def among(comparison: Estimand, arms: Sequence[int]) -> Estimand:
    return replace(comparison, values=[comparison.values[arm] for arm in arms])


def effect_rows(targets: Sequence[Target], found: Sequence[Means | None], comparison: Estimand) -> list[Effect]:
    """Each target's contrasts, then each arm's mean if they all share one population. `None` is an empty target."""
    effects = []
    for target, means in zip(targets, found, strict=True):
        group = target.population.group
        effects += means.contrasts(comparison) if means else [comparison.unanswered(target.pairs[0], NO_TREATED, group)]
    overall = [means for means in found if means and means.target.population.group is None]
    return effects + (overall[0].levels(comparison) if len(overall) == 1 else [])
