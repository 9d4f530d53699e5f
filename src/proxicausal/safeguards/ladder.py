"""A model that grows with the data.

A fault that 2,000 rows hide is certain at 50,000, and no test finds every fault. So a larger model
is taken whenever it costs little, whatever it says. That choice hardly depends on the estimate,
and so leaves the interval valid.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Protocol, Self, TypeVar

from scipy import special

from ..data import Rows
from ..inference.estimates import Estimates
from ..inference.intervals import Inference, chi2_tail
from ..numerics.arrays import Array
from ..results import Diagnostic
from ..results.wording import number, p_equals, with_interval
from .answer import Answer, Fit
from .rules import UNFITTABLE, Finding, Refit, Safeguard, Union

# Two bends in a proxy of middling reliability cost 1.1 to 1.7 times the line's standard error. The limit is
# the first figure at the second's number of units, and rises as their tenth root: slowly enough that
# intervals still shrink, while the bias shrinks faster.
AFFORDABLE, USUAL_UNITS, LIMIT_GROWTH = 1.5, 2000, 0.1
# A rung whose first stage has a lower F gives estimates with tails that its standard error does not show.
LEAST_STRENGTH = 2
# A dearer rung enters the estimate only at the first level, since a needless one is very noisy;
# at the second, the sets hold its answer.
CLEAR_MOVE, POSSIBLE_MOVE = 0.005, 0.1
# By its Hermite series, a step in the confounder leaves up to twice the bias that all the bends removed, and up to
# four times what the last two did. The first bend is never one of those, since it is all that a parabola needs.
AFTER_ALL_BENDS, AFTER_LAST_BENDS = 2, 4
# Where a move's variance seems less than this share of the estimate's, it is too uncertain to be believed.
LEAST_MOVE_VARIANCE = 1 / 8
# A bias of this many standard errors costs under one point of coverage.
HARMLESS_BIAS = 0.25


class HasRemainder(Fit, Protocol):
    @property
    def compared(self) -> Estimates:
        """The main effect, and any subgroups' gaps from it; about normal, with this model's own first stage."""

    @property
    def removed(self) -> float:
        """That effect less the same without the proxies."""

    @property
    def climbed(self) -> Sequence[Self]:
        """The line, and each rung up to this one; or this fit alone, if it has no ladder."""

    @property
    def bent(self) -> bool:
        """Whether the model has a bend in the proxies."""

    @property
    def remainder(self) -> "Remainder": ...

    def moved_on(self, share: float) -> Any:
        """A rival in which the proxies move every estimate further, by this share of what they moved it."""


@dataclass(frozen=True)
class Remainder:
    """What a bridge may leave of the confounding.

    Attributes:
        hidden: The share that the outcome proxies' floors hide from a line.
        left_by_bend: How much of that a bend leaves.
        unbalanced: What products with the covariates that it lacks would add, as a signed share of what was removed.
    """

    hidden: float = 0.0
    left_by_bend: float = 1.0
    unbalanced: float = 0.0

    def left(self, bends: int) -> float:
        """After so many rungs of bends, as a share of what was removed."""
        hidden = self.hidden * self.left_by_bend**bends
        return hidden / (1 - hidden)


@dataclass(frozen=True)
class Unsettled(Safeguard[HasRemainder]):
    """Where a proxy's floor, unsettled bends or an unbalanced product may leave confounding, the sets reach past it.

    Noisy proxies identify few bends, and the ladder stops there. What that leaves has the sign of what was removed; a
    rung that moves the estimate back has mended the bridge's shape, and is no sign of more.
    """

    name = "unsettled-ladder"
    source = "Cochran (1968) for a floor; the Hermite series of a step; Belloni, Chernozhukov and Hansen (2014)"

    def check(self, answer: Answer[HasRemainder]) -> Finding | None:
        fit = answer.fit
        try:
            remainder, bends = fit.remainder, sum(each.bent for each in fit.climbed)
        except UNFITTABLE:  # the data cannot bear even the sums from which a ladder is made
            return None
        causes = (
            max((remainder.left(bends), "a proxy's floor or ceiling"), (_after_bends(fit), "a sharper bend")),
            (remainder.unbalanced, "a slope that varies with the covariates"),
        )
        found = [each for each in causes if each[0] and abs(each[0] * fit.removed) > HARMLESS_BIAS * _error(fit)]
        trigger = "; ".join(
            f"{cause} may hide {number(round(100 * abs(share)))}% {'more' if share > 0 else 'less'} confounding "
            "than was removed"
            for share, cause in found
        )
        rivals = Union(lambda: [fit.moved_on(share) for share, _ in found])
        return Finding(action=rivals, trigger=trigger) if found else None


def _after_bends(fit: HasRemainder) -> float:
    """What further bends may remove, as a share of what was removed, and at most as much again."""
    if not (fit.bent and fit.climbed[1:] and fit.removed):
        return 0.0

    def onwards(lower: HasRemainder) -> float:
        return float(fit.compared.values[0] - lower.compared.values[0]) / fit.removed

    # The rungs between are fitted only if the climb moved the estimate more than chance or a floor would.
    line, bent = fit.climbed[0], [each for each in fit.climbed if each.bent]
    variance = max(_error(fit) ** 2 - _error(line) ** 2, LEAST_MOVE_VARIANCE * _error(line) ** 2)
    by_chance = -special.ndtri(POSSIBLE_MOVE) * math.sqrt(variance) / abs(fit.removed)
    if onwards(line) < max(by_chance, fit.remainder.left(0)):
        return 0.0
    shares = [1.0, AFTER_ALL_BENDS * onwards(line)]
    with suppress(*UNFITTABLE):
        shares.append(AFTER_ALL_BENDS * onwards(fit.climbed[-1 - len(bent)]))
        shares += [AFTER_LAST_BENDS * onwards(each) for each in bent[-3:-1][:1]]
    return min(shares)


@dataclass(frozen=True)
class Moved:
    """A rival to a fit that has all its `estimates` in one vector."""

    fit: Any
    shift: Array

    @property
    def estimates(self) -> Estimates:
        own: Estimates = self.fit.estimates
        return replace(own, values=own.values + self.shift)

    def main(self, answer: Answer[Any]) -> Inference:
        return self.fit.main(answer)  # type: ignore[no-any-return]


class HasRungs(HasRemainder, Protocol):
    @property
    def form(self) -> str:
        """The model in a few words, such as "a line in the proxies"."""

    def rungs(self) -> Iterable[Self]:
        """The larger models above this one, each holding the last. Hand back the same fits each time."""

    @property
    def rows(self) -> Rows: ...


R = TypeVar("R", bound=HasRungs)


@dataclass(frozen=True)
class Ladder(Safeguard[HasRungs]):
    """Climb to a more flexible model where that costs little precision, or moves the estimate.

    A rung that may move it, but not clearly, is held by the sets.
    """

    name = "ladder"
    source = "Lepski (1991); Chen, Christensen and Kankanala (2024); limits from simulations of curved confounding"
    companions = (Unsettled(),)

    def choose(self, fit: HasRungs) -> Refit[HasRungs] | None:
        reached, reason, least = fit, "", math.inf
        for rung in fittable(fit):
            least = min(least, _error(reached))
            if rung.compared.strength < LEAST_STRENGTH:
                continue
            if _error(rung) <= _limit(fit) * least:
                reached, reason = rung, "which costs little"
            elif (p_value := _move(reached, rung)) < CLEAR_MOVE:
                reached, reason = rung, f"which moves the estimate, {p_equals(p_value)}"
        return None if reached is fit else Refit(reached, f"{reached.form}, {reason}")

    def check(self, answer: Answer[Any]) -> Finding | None:
        fit = answer.fit
        above = [(_move(fit, rung), rung) for rung in fittable(fit)]
        verdict = f"The model has {fit.form}."
        if not above:
            return Finding(Diagnostic.untested("flexibility", f"{verdict} It is the largest that was tried."))
        p_value, rung = next((each for each in above if each[0] < POSSIBLE_MOVE), above[0])
        found, moves = rung.main(answer.of_other(rung)), p_value < POSSIBLE_MOVE
        verdict += f" With {rung.form}, the estimate is {with_interval(found)}."
        diagnostic = Diagnostic("flexibility", float(special.chdtri(1, p_value)), p_value, verdict, moves)
        trigger = f"{rung.form} may move the estimate, {p_equals(p_value)}"
        return Finding(
            diagnostic, Union(lambda: [rung]) if moves else None, trigger, "The interval holds that one too."
        )


def from_highest_affordable(line: HasRungs, rungs: Sequence[R]) -> Sequence[R]:
    """Where each rung costs passes: without those below one that the ladder would reach anyway.

    They end before any that could not be fitted, so that it is not tried again.
    """
    for i, rung in reversed(list(enumerate(rungs))):
        try:
            if rung.compared.strength >= LEAST_STRENGTH and _error(rung) <= _limit(line) * _error(line):
                return rungs[i:]
        except UNFITTABLE:
            rungs = rungs[:i]
    return rungs


def _limit(fit: HasRungs) -> float:
    return float(AFFORDABLE * (fit.rows.units / USUAL_UNITS) ** LIMIT_GROWTH)


def _move(lower: HasRungs, upper: HasRungs) -> float:
    """Hausman's (1978) p-value for the change in the main effect, or Bonferroni's for one in some gap if less.

    Its variance is the difference of the two only if the lower is efficient, so it is at least half the lower's.
    """
    low, high = (each.compared.std_errors**2 * each.compared.inflation for each in (lower, upper))
    changes, variances = upper.compared.values - lower.compared.values, map(max, high - low, low / 2)
    main, *gaps = (
        chi2_tail(change**2 / variance, 1) if 0 < variance < math.inf else 1.0
        for change, variance in zip(changes, variances, strict=True)
    )
    return min([main, *(len(gaps) * each for each in gaps)])


def fittable(fit: HasRungs) -> Iterator[HasRungs]:
    try:
        for rung in fit.rungs():
            _error(rung)
            yield rung
    except UNFITTABLE:
        return


def _error(fit: HasRemainder) -> float:
    return float(fit.compared.std_errors[0]) * math.sqrt(fit.compared.inflation)
