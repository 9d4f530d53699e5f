"""A fit, and what the safeguards have added to its intervals."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Generic, Protocol, TypeAlias, TypeVar

import numpy as np

from ..inference.estimates import Estimates
from ..inference.intervals import UNINFORMATIVE, Inference
from ..results import Diagnostic, Record
from ..results.estimand import Estimand

F = TypeVar("F")
Part = TypeVar("Part")

# From some estimates as reported so far, and the same as fitted, the estimates to report.
Correction: TypeAlias = Callable[[Estimates, Estimates], Estimates]


class Fit(Protocol):
    """An estimator as stated, on some rows. Each safeguard's own protocol says what else it needs of one.

    A fit should put off its passes until its estimates are asked for, since a safeguard may replace it.
    """

    @property
    def alpha(self) -> float: ...

    @property
    def estimand(self) -> Estimand | None:
        """`None` where the effects are not contrasts of one treatment."""

    def main(self, answer: "Answer[Any]") -> Inference:
        """The main effect of an answer whose fits are of this kind."""


@dataclass(frozen=True)
class Answer(Generic[F]):
    """With nothing but a fit, it gives that fit's Wald intervals.

    Attributes:
        corrections: Applied in order to the estimates of every fit.
        rivals: Other models that may be the true one. Each set holds theirs.
        bounded: False where the data contradict the model; every set is then the whole line.
    """

    fit: F
    corrections: tuple[Correction, ...] = ()
    rivals: tuple[F, ...] = ()
    bounded: bool = True
    diagnostics: tuple[Diagnostic, ...] = ()
    record: Record = field(default_factory=Record)

    def estimates(self, of: Callable[[F], Estimates]) -> Estimates:
        """Some quantities, which `of` takes from a fit, with everything that the safeguards have added."""
        own = self.corrected(of(self.fit))
        if self.bounded and not self.rivals:
            return own
        rivals = (self.corrected(of(rival)) for rival in self.rivals)
        return replace(own, rivals=(*own.rivals, *rivals), informative=own.informative and self.bounded)

    def holding(self, of: Callable[[F], Inference], scale: str = "difference") -> Inference:
        """The same for a set, such as a quantile's, that `of` makes from a fit's `corrected` estimates."""
        own, others = of(self.fit), [of(rival) for rival in self.rivals]
        if math.isnan(own.estimate) or (self.bounded and not others):
            return own
        if not self.bounded or any(math.isnan(other.estimate) for other in others):
            others = [UNINFORMATIVE if scale == "difference" else UNINFORMATIVE.transformed(np.exp, 1)]
        return own.widened(*others)

    def corrected(self, fitted: Estimates) -> Estimates:
        """With the corrections alone, as a comparator needs."""
        reported = fitted.plain()
        for correction in self.corrections:
            reported = correction(reported, fitted)
        return reported

    def of_other(self, fit: F) -> "Answer[F]":
        """Another fit, with the same corrections."""
        return Answer(fit, self.corrections)

    def keeping(self, part: Callable[[F], Part]) -> "Answer[Part]":
        """The same answer from a part of each fit, such as its curve: a result must not keep the rows."""
        return Answer(part(self.fit), self.corrections, tuple(map(part, self.rivals)), self.bounded)
