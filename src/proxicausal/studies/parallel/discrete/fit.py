"""The discrete estimator with some number of hidden levels."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

from ....data import Rows
from ....inference.estimates import Estimates
from ....inference.intervals import Inference
from ....numerics.arrays import Array
from ....safeguards import Answer
from ..fit import ParallelFit
from . import alignment
from .classes import Classes
from .effects import Report
from .table import OutcomeTable


@dataclass(frozen=True)
class ClassesFit(ParallelFit):
    """Hidden levels, matched across arms.

    Attributes:
        on: The same estimator on rows with more covariates.
        table: The one whose ranks are tested.
        fitted: The maximum likelihood for a number of levels, each found once.
        anchor, matching: The settings of those names.
        widening: A factor on the variances.
    """

    on: Callable[[Rows], "ClassesFit"]
    table: OutcomeTable
    fitted: Callable[[int], Classes]
    count: int
    anchor: str | None
    matching: bool
    widening: float = 1.0

    @property
    def classes(self) -> Classes:
        return self.fitted(self.count)

    @cached_property
    def report(self) -> Report:
        return Report(self.rows.layout, self.classes, self.estimand)

    @cached_property
    def order(self) -> Array:
        if self.anchor is None:
            return alignment.matching_order(self.classes)
        return alignment.anchor_order(self.classes, self.classes.outcomes.index(self.anchor))

    @cached_property
    def distributions(self) -> Estimates:
        found = self.classes.distributions(self.order)
        return replace(found, covariance=self.widening * found.covariance)

    def main(self, answer: Answer["ClassesFit"]) -> Inference:
        means = next(iter(self.report.means.values()))
        return self.estimand.compare(answer.estimates(lambda fit: fit.distributions).linear(means))
