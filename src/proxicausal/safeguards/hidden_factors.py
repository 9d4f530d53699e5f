"""How many hidden factors, or levels of a hidden category, a bridge allows for."""

import math
from dataclasses import dataclass, field
from typing import Any, ClassVar, Protocol, Self, TypeVar

from ..inference.intervals import Inference
from ..inference.rank import ChiSquare, RankPolicy, choose_rank
from ..results import Diagnostic
from ..results.wording import p_equals, plural, with_interval
from .answer import Answer, Fit
from .overidentification import DOUBT_LEVEL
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


class HasFactors(HasRank, Protocol):
    @property
    def overidentification(self) -> ChiSquare | None: ...


R = TypeVar("R", bound=HasRank)


@dataclass(frozen=True)
class RankRule(Safeguard[R]):
    """Choose a rank by the `policy`, and allow for one more where there is doubt."""

    source = "Kleibergen and Paap (2006); levels calibrated on designs with redundant proxies and faint factors"
    diagnostic: ClassVar[str]
    noun: ClassVar[str]

    policy: RankPolicy = field(default_factory=RankPolicy)

    def choose(self, fit: R) -> Refit[R] | None:
        if fit.rank_is_given or len(fit.ranks) == 1:
            return None
        count = choose_rank(fit.test_beyond, fit.ranks, self.policy)
        if count == fit.rank or (test := fit.test_beyond(count)) is None:
            return None
        trigger = f"{plural(count, self.noun)} of a possible {fit.rank}; another has {p_equals(test.p_value)}"
        return Refit(fit.with_rank(count), trigger)

    def check(self, answer: Answer[R]) -> Finding:
        fit = answer.fit
        test, larger = fit.test_beyond(fit.rank), with_one_more(answer)
        verdict = f"{plural(fit.rank, self.noun)} assumed" + (", as given." if fit.rank_is_given else ".")
        if test is None:
            verdict += " There are too few proxies to look for another."
        else:
            verdict += f" The test for another gives {p_equals(test.p_value)}."
        trigger = "" if fit.rank_is_given else self._doubt(fit, test)
        if larger is not None:
            verdict += f" With {fit.rank + 1}, the estimate is {with_interval(larger)}."
        elif trigger:
            verdict += (
                " The proxies cannot stand for so many. Add one of the scarcer kind, or drop an outcome proxy "
                "that the treatment may affect."
            )
        verdict += self._what_would_bound(answer, bool(trigger) and not (larger and larger.confidence_set.bounded))
        statistic, p_value = (test.statistic, test.p_value) if test else (math.nan, math.nan)
        diagnostic = Diagnostic(self.diagnostic, statistic, p_value, verdict, bool(trigger))
        if not trigger:
            return Finding(diagnostic)
        if larger is None:
            return Finding(diagnostic, Unbounded(), trigger, "As it is, the effect cannot be bounded.")
        union = Union(lambda: [fit.with_rank(fit.rank + 1)])
        return Finding(
            diagnostic, union, trigger, f"The interval holds the answers with {fit.rank} and {fit.rank + 1}."
        )

    def _doubt(self, fit: R, test: ChiSquare | None) -> str:
        """The evidence for another, if any."""
        raise NotImplementedError

    def _what_would_bound(self, answer: Answer[R], larger_is_unbounded: bool) -> str:
        fit = answer.fit
        if not larger_is_unbounded and (
            fit.rank == fit.ranks[0] or _main_with(answer, fit.rank).confidence_set.bounded
        ):
            return ""
        for rank in range(fit.rank, fit.ranks[0] - 1, -1):
            if (found := _main_with(answer, rank)).confidence_set.bounded:
                return f" If you can assume just {plural(rank, self.noun)}, the estimate is {with_interval(found)}."
        return ""


@dataclass(frozen=True)
class HiddenFactors(RankRule[HasFactors]):
    """Keep one direction of the outcome proxies for each factor that the data show; a redundant one is all noise.

    Where one more is possible, the sets also hold the answer with it; where no proxy is left for it, they have no ends.
    """

    name = "hidden-factors"
    diagnostic = "hidden_factors"
    noun = "hidden factor"

    def _doubt(self, fit: HasFactors, test: ChiSquare | None) -> str:
        """Spare moments that fail are evidence too, where a bridge could take it."""
        if test is not None and test.p_value <= self.policy.possible:
            return f"another {self.noun} has {p_equals(test.p_value)}"
        spare = fit.overidentification if fit.rank + 1 in fit.ranks else None
        if spare is not None and spare.p_value < DOUBT_LEVEL:
            return f"the treatment proxies disagree, {p_equals(spare.p_value)}, as with another {self.noun}"
        return ""


@dataclass(frozen=True)
class HiddenLevels(RankRule[HasRank]):
    """Invert a table only as far as the hidden levels that the data show; the sets allow for a possible one more."""

    name = "hidden-levels"
    diagnostic = "hidden_levels"
    noun = "hidden level"

    def _doubt(self, fit: HasRank, test: ChiSquare | None) -> str:
        """A table's test holds its spare moments too."""
        level = DOUBT_LEVEL if fit.rank + 1 in fit.ranks else self.policy.possible
        return f"another {self.noun} has {p_equals(test.p_value)}" if test and test.p_value <= level else ""


def with_one_more(answer: Answer[Any]) -> Inference | None:
    """The main effect with one more factor or level, if that can be fitted."""
    if answer.fit.rank + 1 not in answer.fit.ranks:
        return None
    found = _main_with(answer, answer.fit.rank + 1)
    return None if math.isnan(found.estimate) else found


def _main_with(answer: Answer[Any], rank: int) -> Inference:
    try:
        fit: HasRank = answer.fit if rank == answer.fit.rank else answer.fit.with_rank(rank)
        return fit.main(answer.of_other(fit))
    except UNFITTABLE:
        return Inference()
