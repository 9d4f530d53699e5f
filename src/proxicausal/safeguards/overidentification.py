"""Treatment proxies or instruments that contradict each other."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Protocol

from ..inference.rank import ChiSquare
from ..results import Diagnostic
from ..results.wording import number, p_equals
from .answer import Answer, Fit
from .rules import Finding, Safeguard, Union

# A model is given up on evidence that valid data give once in a thousand samples, so that they almost never pay.
MISFIT_LEVEL = 0.001


class HasSpareMoments(Fit, Protocol):
    @property
    def overidentification(self) -> ChiSquare | None:
        """The test of the moments that the fit did not need, if there are any."""

    def without_each_instrument(self) -> Iterable[Fit]:
        """It may raise `NotIdentifiedError`, and nothing is then bounded."""


@dataclass(frozen=True)
class Overidentification(Safeguard[HasSpareMoments]):
    """Where the spare moments fail, each set also holds the answers with each instrument left out.

    If just one is invalid, one of those answers is right.
    """

    name = "overidentification"
    source = "Hansen (1982); the union is that of Kang, Lee, Cai and Small (2022)"

    instruments: str = "treatment proxies"

    def check(self, answer: Answer[HasSpareMoments]) -> Finding:
        test, alpha = answer.fit.overidentification, answer.fit.alpha
        if test is None:
            return Finding(Diagnostic.untested(self.name, f"Not testable: there are no {self.instruments} to spare."))
        trigger, rejected = (
            f"J = {number(test.statistic)} on {test.df} df, {p_equals(test.p_value)}",
            test.p_value < MISFIT_LEVEL,
        )
        if rejected:
            verdict = f"different answers ({trigger}), so one is invalid or the model is wrong."
        elif test.p_value < alpha:
            verdict = f"somewhat different answers ({trigger}); one may be invalid."
        else:
            verdict = f"compatible answers ({trigger})."
        verdict, concern = f"The {self.instruments} give {verdict}", rejected or test.p_value < alpha
        return Finding(
            Diagnostic(self.name, test.statistic, test.p_value, verdict, concern),
            Union(answer.fit.without_each_instrument) if rejected else None,
            trigger,
            "The interval also holds the answers with each left out, which is enough only if just one is at fault.",
        )
