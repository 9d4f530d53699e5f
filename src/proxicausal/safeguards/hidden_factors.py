"""How many hidden factors, or levels of a hidden category, a bridge allows for."""

import math
from dataclasses import dataclass, field
from typing import Any, ClassVar, Protocol, Self

from ..inference.intervals import Inference
from ..inference.rank import ChiSquare, RankPolicy, choose_rank
from ..results import Diagnostic
from ..results.wording import p_equals, plural, with_interval
from .answer import Answer, Fit
from .rules import UNFITTABLE, Finding, Refit, Safeguard, Unbounded, Union


class HasRank(Fit, Protocol):
    """As stated, a bridge uses every proxy, and so has the largest of its `ranks`, unless the user gave one."""

    @property
    def rank(self) -> int: ...

    @property
    def ranks(self) -> range:
        """Those that the proxies could stand for."""

    @property
    def rank_is_given(self) -> bool: ...

    def test_beyond(self, rank: int) -> ChiSquare | None:
        """The test that there are no more, if the data can show any. It is called repeatedly."""

    def with_rank(self, rank: int) -> Self:
        """It is called repeatedly, so it should hand back the same fit each time."""


@dataclass(frozen=True)
class HiddenFactors(Safeguard[HasRank]):
    """Keep one direction of the outcome proxies for each factor that the data show; a redundant one is all noise.

    Where one more is possible, the sets also hold the answer with it; where no proxy is left for it, they have no ends.
    """

    name = "hidden-factors"
    source = "Kleibergen and Paap (2006); levels calibrated on designs with redundant proxies and faint factors"
    diagnostic: ClassVar[str] = "hidden_factors"
    noun: ClassVar[str] = "hidden factor"

    policy: RankPolicy = field(default_factory=RankPolicy)

    def choose(self, fit: HasRank) -> Refit[HasRank] | None:
        if fit.rank_is_given or len(fit.ranks) == 1:
            return None
        choice = choose_rank(fit.test_beyond, fit.ranks, self.policy)
        if choice.count == fit.rank or choice.test is None:
            return None
        trigger = (
            f"{plural(choice.count, self.noun)} of a possible {fit.rank}; another has {p_equals(choice.test.p_value)}"
        )
        return Refit(fit.with_rank(choice.count), trigger)

    def check(self, answer: Answer[HasRank]) -> Finding:
        fit = answer.fit
        test, larger = fit.test_beyond(fit.rank), with_one_more(answer)
        verdict = f"{plural(fit.rank, self.noun)} assumed" + (", as given." if fit.rank_is_given else ".")
        if test is None:
            return Finding(
                Diagnostic.untested(self.diagnostic, f"{verdict} There are too few proxies to look for another.")
            )
        doubtful = not fit.rank_is_given and test.p_value <= self.policy.possible
        verdict += f" The test for another gives {p_equals(test.p_value)}."
        if larger is not None:
            verdict += f" With {fit.rank + 1}, the estimate is {with_interval(larger)}."
        elif doubtful:
            verdict += (
                " The proxies cannot stand for so many. Add one of the scarcer kind, or drop an outcome proxy "
                "that the treatment may affect."
            )
        diagnostic = Diagnostic(self.diagnostic, test.statistic, test.p_value, verdict, doubtful)
        if not doubtful:
            return Finding(diagnostic)
        trigger = f"another {self.noun} has {p_equals(test.p_value)}"
        if larger is None:
            return Finding(diagnostic, Unbounded(), trigger, "As it is, the effect cannot be bounded.")
        union = Union(lambda: [fit.with_rank(fit.rank + 1)])
        return Finding(diagnostic, union, trigger, "The interval is widened to hold that one too.")


@dataclass(frozen=True)
class HiddenLevels(HiddenFactors):
    """The same policy, for the levels of a categorical confounder."""

    name = "hidden-levels"
    diagnostic = "hidden_levels"
    noun = "hidden level"


def with_one_more(answer: Answer[Any]) -> Inference | None:
    """The main effect with one more factor or level, if that can be fitted."""
    if answer.fit.rank + 1 not in answer.fit.ranks:
        return None
    try:
        larger = answer.fit.with_rank(answer.fit.rank + 1)
        found = larger.main(answer.of_other(larger))
    except UNFITTABLE:
        return None
    return None if math.isnan(found.estimate) else found
