"""Proxies or instruments that say too little for a normal approximation."""

import math
from dataclasses import dataclass, replace
from typing import ClassVar, Protocol

import numpy as np

from ..inference.estimates import Estimates
from ..inference.intervals import fieller_p_value
from ..inference.rank import ChiSquare
from ..results import Diagnostic
from ..results.wording import number, p_equals
from .answer import Answer
from .many_proxies import HasRows
from .rules import Correct, Finding, Safeguard

# Above this F, Fieller's set is within about 15% of the ordinary interval.
STRONG_F = 20
# Each fold's summaries were fitted on the others, so a chance link between two folds enters twice: where
# the proxies share nothing, the variance of their held-out covariance is this many times what it seems.
SHARED_TRAINING = 2


@dataclass(frozen=True)
class Strength:
    """How firmly the first stage is known.

    Attributes:
        f: The F statistic of its determinant.
        bounds: Whether that is enough for bounded sets.
        test: The test that it is singular.
        advice: Sentences to end the verdict.
    """

    f: float
    bounds: bool
    test: ChiSquare
    advice: str = ""

    @classmethod
    def of(cls, main: Estimates, alpha: float, test: ChiSquare | None = None) -> "Strength":
        """From estimates with a first stage. The default test is the one that rejects when their sets are bounded."""
        assert main.first_stage is not None
        f, excess = main.strength, main.first_stage.excess
        p_value = fieller_p_value(math.sqrt(f), 1 / f, excess, float(np.min(main.df)))
        return cls(f, p_value < alpha, test or ChiSquare(f, 1 + excess, p_value))


class HasStrength(HasRows, Protocol):
    @property
    def strength(self) -> Strength: ...


@dataclass(frozen=True)
class WeakProxies(Safeguard[HasStrength]):
    """An estimate is a ratio whose denominator is the first stage's determinant, so its set is Fieller's.

    That is the usual interval when the denominator is well known, and has no ends when it may be zero.
    """

    name = "weak-proxies"
    source = "Fieller (1954); Nagar (1959) for the bias of surplus instruments"
    diagnostic: ClassVar[str] = "proxy_strength"
    subject: ClassVar[str] = "The proxies are {} related to each other"

    def check(self, answer: Answer[HasStrength]) -> Finding:
        strength, action = answer.fit.strength, Correct(_fieller)
        if answer.fit.rows.summary.summaries:
            action = Correct(_fieller_on_summaries)
            bounds = strength.bounds and answer.fit.main(action(answer.of_other(answer.fit))).confidence_set.bounded
            test = strength.test.discounted(SHARED_TRAINING)
            strength = replace(strength, f=strength.f / SHARED_TRAINING, bounds=bounds, test=test)
        trigger, weak = f"F = {number(round(strength.f, 1))}", strength.f < STRONG_F or not strength.bounds
        degree = "too weakly" if not strength.bounds else "weakly" if weak else "strongly"
        verdict = self.subject.format(degree) + ("" if strength.bounds else " to bound the effect")
        verdict += f" ({trigger}; rank test {p_equals(strength.test.p_value)}). {strength.advice}"
        diagnostic = Diagnostic(self.diagnostic, strength.test.statistic, strength.test.p_value, verdict.strip(), weak)
        return Finding(diagnostic, action, trigger, "The interval allows for their weakness." if weak else "")


@dataclass(frozen=True)
class WeakInstruments(WeakProxies):
    """Fieller's set, as for weak proxies: the usual interval when the instruments are strong, and no ends when not."""

    name = "weak-instruments"
    diagnostic = "instrument_strength"
    subject = "The instruments are {} related to the treatment"


def _fieller(reported: Estimates, fitted: Estimates) -> Estimates:
    return replace(reported, first_stage=fitted.first_stage)


def _fieller_on_summaries(reported: Estimates, fitted: Estimates) -> Estimates:
    first = fitted.first_stage
    return replace(reported, first_stage=first and replace(first, variance=first.variance * SHARED_TRAINING))
