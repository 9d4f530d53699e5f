"""Treatment proxies or instruments that contradict each other."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Protocol, Self

from ..inference.rank import ChiSquare
from ..results import Diagnostic
from ..results.wording import interval, number, p_equals
from .answer import Answer, Fit
from .rules import UNFITTABLE, Finding, Safeguard, Unbounded, Union

# At the first level the sets allow for a fault. At the second, which valid data reach once in a thousand
# samples, the model is given up.
DOUBT_LEVEL, MISFIT_LEVEL = 0.05, 0.001


class HasSpareMoments(Fit, Protocol):
    @property
    def overidentification(self) -> ChiSquare | None:
        """The test of the moments that the fit did not need, if there are any."""

    def without_each_instrument(self) -> Iterable[Self]:
        """It may raise `NotIdentifiedError`, and nothing is then bounded."""


@dataclass(frozen=True)
class Overidentification(Safeguard[HasSpareMoments]):
    """Where the instruments disagree, the sets also hold the answers that distrust each in turn, or have no ends.

    If just one is invalid, one of those answers is right. But a further hidden factor looks the same,
    so a rejected model bounds nothing unless the data bear out one of the two explanations.
    """

    name = "overidentification"
    source = "Hansen (1982); the union is that of Kang, Lee, Cai and Small (2022)"

    instruments: str = "treatment proxies"

    def check(self, answer: Answer[HasSpareMoments]) -> Finding:
        test = answer.fit.overidentification
        if test is None:
            return Finding(Diagnostic.untested(self.name, f"Not testable: there are no {self.instruments} to spare."))
        trigger = f"J = {number(test.statistic)} on {test.df} df, {p_equals(test.p_value)}"
        doubted, rejected = test.p_value < DOUBT_LEVEL, test.p_value < MISFIT_LEVEL
        answers = "different" if rejected else "somewhat different" if doubted else "compatible"
        verdict = f"The {self.instruments} give {answers} answers ({trigger})."
        diagnostic = Diagnostic(self.name, test.statistic, test.p_value, verdict, doubted)
        if not doubted:
            return Finding(diagnostic)
        try:
            others = list(answer.fit.without_each_instrument())
            explained = not rejected or _is_explained(answer, others)
            if_one = answer.fit.main(Union(lambda: others)(answer))
        except UNFITTABLE:
            return Finding(diagnostic, Unbounded(), trigger, "None can be spared, so the effect cannot be bounded.")
        if explained:
            remedy = "One may be invalid, so the interval also holds the answers that distrust each in turn."
            return Finding(diagnostic, Union(lambda: others), trigger, remedy)
        remedy = "One is invalid, or some confounding is out of their reach, so the effect cannot be bounded."
        if if_one.confidence_set.bounded:
            remedy += f" If you can assume that just one is at fault, it lies in {interval(if_one.confidence_set)}."
        return Finding(diagnostic, Unbounded(), trigger, remedy)


def _is_explained(answer: Answer[HasSpareMoments], without_each: Sequence[HasSpareMoments]) -> bool:
    """Whether a larger model that the sets hold is not rejected, or one without an instrument passes a test."""
    larger, smaller = ([fit.overidentification for fit in fits] for fits in (answer.rivals, without_each))
    return None in larger or any(test and test.p_value >= MISFIT_LEVEL for test in [*larger, *smaller])
