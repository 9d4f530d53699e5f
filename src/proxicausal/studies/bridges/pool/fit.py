"""The effect from the largest set of candidates that agree."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from ....data import Rows
from ....equations.links import BENDS
from ....errors import NotIdentifiedError
from ....inference.estimates import Estimates
from ....inference.intervals import Inference
from ....results.estimand import Estimand
from ....results.wording import in_words, number, plural
from ....safeguards import Answer
from ....safeguards.ladder import Remainder
from ..linear.fit import LinearFit
from ..question import Question
from .bridges import Allowance, PoolCurve, ScoreBridge, averaged, both_ways
from .candidates import Candidates, Members, Reference
from .search import MOST_SCATTER, Search

TOO_SCATTERED = (
    "beyond the confounding, the candidates have correlations of about {:.2f}. They measure too many things, or each "
    "follows the last, as a series does."
)


@dataclass(frozen=True, eq=False)
class PoolFit:
    """As stated: one confounder, exact agreement, every other candidate a covariate, and no allowance.

    Attributes:
        question: Its safeguards are those of the bridge.
        stated_tolerance: The user's, if any.
        omitted: Excluded candidates that are not adjusted for.
        bends: Those of the `slope`. The pool's sums show finer bends than its bridges, so they judge what is left.
    """

    rows: Rows
    question: Question
    search: Search
    stated_tolerance: float | None = None
    omitted: Members = ()
    allowance: Allowance = field(default_factory=Allowance)
    bends: int = BENDS
    _fitted: dict[Any, list[Answer[LinearFit]]] = field(default_factory=dict)

    @property
    def alpha(self) -> float:
        return self.question.alpha

    @property
    def candidates(self) -> Candidates:
        return self.search.candidates

    @cached_property
    def estimand(self) -> Estimand:
        return self.question.estimand_in(self.rows.layout)

    @property
    def trusted(self) -> Reference:
        if not self.search.sets:
            raise NotIdentifiedError(f"No valid proxy: {_why_none(self.search)}")
        return self.search.sets[0]

    def adjusted(self, reference: Reference) -> list[int]:
        return [j for j in self.search.excluded(reference) if j not in self.omitted]

    @property
    def bridges(self) -> list[Answer[LinearFit]]:
        key = self.trusted.members, self.search.confounders, self.omitted, self.search.tolerance
        if key not in self._fitted:
            adjusted, inexact = self.adjusted(self.trusted), self.search.tolerance > 0
            ways = both_ways(self.rows, self.candidates, self.trusted, adjusted, contrasts=inexact)
            self._fitted[key] = [ScoreBridge().answer(rows, self.question) for rows in ways]
        return self._fitted[key]

    @cached_property
    def slope(self) -> tuple[float, float]:
        """From the sums alone, for comparison with other sets'."""
        return self.candidates.slope(self.trusted, self.adjusted(self.trusted), self.bends)

    @property
    def compared(self) -> Estimates:
        return Estimates(np.array([self.slope[0]]), np.array([[self.slope[1] / self.candidates.n]]))

    @cached_property
    def removed(self) -> float:
        return self.slope[0] - replace(self, bends=-self.search.confounders).slope[0]

    @cached_property
    def climbed(self) -> list["PoolFit"]:
        """Only the last bend tells a step in a tail from a parabola. Where it is too weak to use, all count as one."""
        lower = [replace(self, bends=bends) for bends in range(self.bends)]
        return [*(lower[:1] if lower[-1].slope == self.slope else lower), self]

    @property
    def bent(self) -> bool:
        return self.bends > 0

    @property
    def remainder(self) -> Remainder:
        return Remainder()

    def moved_on(self, share: float) -> "PoolFit":
        return self.allowing((self.slope[0] + share * self.removed, self.slope[1]))

    def allowing(self, *slopes: tuple[float, float]) -> "PoolFit":
        """The same, with intervals that also hold the answers which these slopes from the sums imply."""
        (own, variance), held = self.slope, self.allowance.rivals
        rivals = tuple((slope - own, max(other / variance, 1.0)) for slope, other in slopes)
        return replace(self, allowance=replace(self.allowance, rivals=held + rivals))

    def means(self, population: int) -> Estimates:
        own = (each.fit.averages.means(each.estimates(lambda fit: fit.estimates))(population) for each in self.bridges)
        treatment, arm = self.rows.layout.variable("treatment"), self.estimand.populations[population].arm
        if treatment.levels:
            reach = np.arange(2.0) - (treatment.counts[1] / sum(treatment.counts) if arm is None else arm)
        else:
            reach = np.array(self.estimand.values or [treatment.centre + 1], dtype=float) - treatment.centre
        return self.allowance(averaged(*own), reach)

    def main(self, answer: Answer[Any]) -> Inference:
        return self.estimand.compare(widest(answer).means(0))

    def curve(self) -> PoolCurve | None:
        first, second = (each.fit.averages.curve(each.estimates(lambda fit: fit.estimates)) for each in self.bridges)
        if first is None or second is None:
            return None
        return PoolCurve((first.estimates, second.estimates), first.grid, first.centre, self.allowance)


def widest(answer: Answer[PoolFit]) -> PoolFit:
    """A rival is the same fit with a larger allowance."""
    return (answer.fit, *answer.rivals)[-1]


def _why_none(search: Search) -> str:
    candidates, closest = search.candidates, search.closest
    count, confounders = len(candidates.relevant), plural(search.confounders, "hidden confounder")
    if closest is None:
        return (
            f"{count} of the {len(candidates.names)} candidates are related to the others, and at least "
            f"{search.least} must be valid for {confounders}. List more columns that the confounder moves."
        )
    if np.isinf(search.worst(closest)):
        return f"the candidates say too little about {confounders} to check one another. List more, or better ones."
    if search.scatter > max(MOST_SCATTER, search.tolerance):
        return TOO_SCATTERED.format(search.scatter)
    within = f" within the tolerance of {number(round(search.tolerance, 3))}" if search.tolerance else ""
    return (
        f"no {search.least} of the {count} related candidates agree{within}; the closest are "
        f"{in_words(candidates.named(closest.members))}. Most act on the treatment, the outcome or one another, or "
        "reflect further confounders. If fewer may be valid, lower min_valid; if none is exactly so, state a tolerance."
    )
