"""The settings, safeguards and result that the two-stage methods share."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import pandas as pd

from ....data import as_names, listing
from ....errors import DataError
from ....results import Diagnostic, Result
from ....safeguards import Answer, Refit, Safeguard
from ....safeguards.curved_covariates import CurvedCovariates
from ....safeguards.hidden_factors import HiddenFactors
from ....safeguards.ladder import Ladder
from ....safeguards.overidentification import Overidentification
from ....safeguards.overlap import Overlap
from ....safeguards.small_samples import INTERVALS
from ..question import BridgeMethod, Question, proxy_assumptions
from .fit import stated_rank
from .stages import Stages
from .two_stage import RegressionFit


@dataclass(frozen=True)
class CountLinks(Safeguard[RegressionFit]):
    """An outcome proxy of whole numbers loses its log link if a straight line fits it better, as it does a score."""

    name = "count-links"
    source = "simulations of a test score as proxy"

    def choose(self, fit: RegressionFit) -> Refit[RegressionFit] | None:
        stages = fit.problem
        scores = stages.first.better_as_lines(fit.space) if fit.method.count_proxies is None else []  # type: ignore[attr-defined]
        if not scores:
            return None
        counts = [name for name in stages.counts if name not in scores]
        return Refit(fit.variant(problem=replace(stages, counts=counts)), f"a line fits {listing(scores)} better")


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class RegressionResult(Result):
    """A two-stage regression.

    Attributes:
        coefficients: The second stage's `term`, `estimate` and `std_error`, on the scale of its link
            and in the columns' own units. Only the treatment's have a causal meaning.
    """

    coefficients: pd.DataFrame

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"coefficients": self.coefficients}


@dataclass(frozen=True)
class TwoStageMethod(BridgeMethod):
    """The settings of the first stage.

    Attributes:
        interactions: Add the treatment's products with the covariates and with the treatment proxies.
        count_proxies: The outcome proxies that get a log link. By default, those with three or more
            values that are all whole and not negative, unless a linear model fits them better.
    """

    title: ClassVar[str]
    scale: ClassVar[str]
    safeguards: ClassVar[Sequence[Safeguard[Any]]] = (
        *(CountLinks(), CurvedCovariates(), *INTERVALS),
        *(HiddenFactors(), Overidentification(), Ladder(), Overlap(offers_att=False)),
    )

    interactions: bool = False
    count_proxies: Sequence[str] | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.interactions, bool):
            raise DataError(f"interactions is {self.interactions!r}; it must be True or False.")
        if self.count_proxies is not None:
            object.__setattr__(self, "count_proxies", tuple(as_names(self.count_proxies, "count_proxies")))

    def require_scale(self, question: Question) -> None:
        if question.scale not in (None, self.scale):
            raise DataError(
                f"The method {self.name!r} estimates the {self.scale.replace('-', ' ')}, and cannot honour "
                f"scale={question.scale!r}. Leave it out, or use method='doubly-robust' or 'g-formula'."
            )

    def answer(self, stages: Stages, question: Question) -> Answer[RegressionFit]:
        stated = RegressionFit(self, stages.rows, question, stages, stated_rank(stages, question.n_confounders))
        return self.guards(question.safeguards).apply(stated.variant())

    def result(
        self, answer: Answer[RegressionFit], assumptions: Sequence[str], notes: Sequence[str], *checks: Diagnostic
    ) -> RegressionResult:
        fit, first = answer.fit, answer.fit.base.problem.first
        return RegressionResult(
            title=self.title,
            assumptions=(*proxy_assumptions(fit.rows.layout), *assumptions, fit.assumption),
            sample=fit.rows.summary.noting(
                *notes, *fit.base.problem.notes, *(note for each in first.responses for note in each.notes)
            ),
            coefficients=fit.coefficient_table(),
            **fit.result_fields(answer, *checks),
        )
