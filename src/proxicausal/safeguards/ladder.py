"""A model that grows with the data.

A fault that 2,000 rows hide is certain at 50,000, and no test finds every fault. So a larger model
is taken whenever it costs little, whatever it says. That choice hardly depends on the estimate,
and so leaves the interval valid.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, Self, TypeVar

from scipy import special

from ..data import Rows
from ..inference.estimates import Estimates
from ..inference.intervals import chi2_tail
from ..results import Diagnostic
from ..results.wording import p_equals, with_interval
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
# If each further step is at most two thirds of the one before, together they are at most twice the last.
STEPS_LEFT = 2


class HasRungs(Fit, Protocol):
    @property
    def form(self) -> str:
        """The model in a few words, such as "a line in the proxies"."""

    def rungs(self) -> Iterable[Self]:
        """The larger models above this one, each holding the last. Hand back the same fits each time."""

    @property
    def rows(self) -> Rows: ...

    @property
    def compared(self) -> Estimates:
        """The main effect, and any subgroups' gaps from it; about normal, with this model's own first stage."""


R = TypeVar("R", bound=HasRungs)


@dataclass(frozen=True)
class Ladder(Safeguard[HasRungs]):
    """Climb to a more flexible model where that costs little precision, or moves the estimate.

    A rung that may move it, but not clearly, is held by the sets.
    """

    name = "ladder"
    source = "Lepski (1991); Chen, Christensen and Kankanala (2024); limits from simulations of curved confounding"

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


class HasLastStep(HasRungs, Protocol):
    @property
    def below(self) -> Self:
        """The model without the last bend; the fit itself if it has none."""

    @property
    def heaped(self) -> bool:
        """Whether a proxy's floor or ceiling is known to call for many bends, so that any move counts."""

    def moved_on(self, steps: float) -> Self:
        """With every estimate moved on by this many times what that bend moved it."""


@dataclass(frozen=True)
class Unsettled(Safeguard[HasLastStep]):
    """Where the last bend that the proxies can bear still moved the estimate, the sets reach on in that direction.

    Proxies that are often zero see part of the confounder's range dimly, and the bends it needs cannot be fitted.
    """

    name = "unsettled-ladder"
    source = "the remainder of a geometric series; simulations of censored and zero-inflated proxies"

    def check(self, answer: Answer[HasLastStep]) -> Finding | None:
        fit = answer.fit
        if fit.below is fit or ((p_value := _move(fit.below, fit)) >= POSSIBLE_MOVE and not fit.heaped):
            return None
        trigger = f"the last bend moved the estimate, {p_equals(p_value)}"
        trigger = "a proxy has a floor or a ceiling, which few bends cannot follow" if fit.heaped else trigger
        return Finding(action=Union(lambda: [fit.moved_on(STEPS_LEFT)]), trigger=trigger)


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


def _error(fit: HasRungs) -> float:
    return float(fit.compared.std_errors[0]) * math.sqrt(fit.compared.inflation)
