"""Proximal regressions for ratios: of means and rates, and of odds (Liu, Park, Li and Tchetgen Tchetgen 2025)."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from ...data import Rows, level_text
from ...errors import DataError
from ...results import Result
from ...safeguards import Answer, Finding, Safeguard, Union
from ...safeguards.ladder import HARMLESS_BIAS
from .parametric.first_stage import count_proxies
from .parametric.method import TwoStageMethod
from .parametric.ratios import OddsStages, RatioStages
from .parametric.two_stage import RegressionFit
from .question import Question

# The two stages' bias, as a share of what they remove. It was under 0.09 in 120 populations with one to three
# two-valued, skewed or normal factors, at log odds ratios of up to 1.5 a standard deviation. Stronger ones have more.
TWO_STAGE_BIAS = 0.15


@dataclass(frozen=True)
class ChangingSpread(Safeguard[RegressionFit]):
    """Where an odds ratio with categorical proxies stays with two stages, the sets allow for their bias on either side.

    It arises where A and Z change the confounder's spread, which only the fourfold tables can follow.
    """

    name = "changing-spread"
    source = "exact populations with two-valued and skewed confounders"

    def check(self, answer: Answer[RegressionFit]) -> Finding | None:
        fit = answer.fit
        if fit.rung or not fit.problem.first.held:
            return None
        excess = TWO_STAGE_BIAS * abs(fit.removed) - HARMLESS_BIAS * float(fit.compared.std_errors[0])
        if not excess > 0:
            return None
        share = excess / fit.removed
        trigger = f"two stages may be off by {TWO_STAGE_BIAS:.0%} of the confounding that they removed"
        return Finding(action=Union(lambda: [fit.moved_on(share), fit.moved_on(-share)]), trigger=trigger)


@dataclass(frozen=True)
class LogLinear(TwoStageMethod):
    """The ratio of means, risks or rates, from two regressions.

    The first gives each outcome proxy's linear predictor S from (1, A, X, Z). The second solves
    Eₙ D (Y − t exp(D'β)) = 0 for D = (1, A, X, S) and person-time t, and the ratio is exp(β_A). Only the
    mean is modelled and the variance is a sandwich of both stages, so overdispersion does no harm.
    """

    name = "log-linear"
    title = "Proximal log-linear regression"
    scale = "ratio"
    honours = ("person_time", "contrast", "scale", "n_confounders")

    def fit(self, rows: Rows, question: Question) -> Result:
        self.require_scale(question)
        outcome = rows.layout.variable("outcome")
        if outcome.low < 0:
            raise DataError(
                f"A log-linear model needs an outcome that is never negative, but {outcome.name!r} reaches "
                f"{outcome.low:g}. Correct those cells, or use method='g-formula' for a difference."
            )
        quantity = f"mean of {outcome.name}"
        if "person_time" in rows.layout.roles:
            quantity = f"rate of {outcome.name} per {rows.layout.variable('person_time').name}"
        assumption = (
            f"The log of the {quantity} is linear in the treatment, the covariates and the confounder, so the "
            "ratio is the same for everyone."
        )
        answer = self.answer(RatioStages(rows, self.interactions, count_proxies(rows, self.count_proxies)), question)
        return self.result(answer, [assumption], [])


@dataclass(frozen=True)
class Logistic(TwoStageMethod):
    """The odds ratio given the confounder, the covariates and any categorical outcome proxies.

    Each outcome proxy is regressed on (1, A, X, Z, Y), logistically if it is categorical, and S is
    its linear predictor at Y = 0. Then Y is regressed logistically on (1, A, X, W, S), where W holds
    the categorical proxies, and the odds ratio is exp(β_A). With such proxies the ladder climbs to the
    fourfold tables of Y and W, which allow for a confounder whose spread changes with A, X and Z.
    """

    name = "logistic"
    title = "Proximal logistic regression"
    scale = "odds-ratio"
    safeguards: ClassVar[Sequence[Safeguard[Any]]] = (*TwoStageMethod.safeguards, ChangingSpread())
    honours = ("contrast", "scale", "n_confounders")

    def fit(self, rows: Rows, question: Question) -> Result:
        self.require_scale(question)
        outcome = rows.layout.variable("outcome")
        if not outcome.levels and len(outcome.values) != 2:
            raise DataError(
                f"A logistic model needs an outcome with two values, but {outcome.name!r} has more, from "
                f"{outcome.low:g} to {outcome.high:g}. Recode it, or use method='log-linear'."
            )
        coded = (outcome.low, outcome.high) == (0, 1)
        notes = [] if coded else [f"The odds are those of {outcome.name}={level_text(outcome.high)}."]
        assumption = (
            f"The log odds of {outcome.name} are linear in the treatment, the covariates and the confounder. The "
            "odds ratio is conditional on these, and further from 1 than the whole population's."
        )
        answer = self.answer(OddsStages(rows, self.interactions, count_proxies(rows, self.count_proxies)), question)
        return self.result(answer, [assumption], notes)
