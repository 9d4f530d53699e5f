"""Proximal regressions for ratios: of means and rates, and of odds (Liu, Park, Li and Tchetgen Tchetgen 2024)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ...data import Rows, Variable, level_text
from ...equations.m_estimation import Quantities, Solution
from ...errors import DataError
from ...inference.intervals import Inference
from ...numerics.arrays import Array
from ...results import Effect, Result
from .parametric.extremes import allowing_for_extremes
from .parametric.first_stage import first_stage_space
from .parametric.links import LOG, LOGIT, Response
from .parametric.space import Space
from .parametric.two_stage import TwoStage, TwoStageMethod
from .question import Question


@dataclass(frozen=True)
class LogLinear(TwoStageMethod):
    """The ratio of means, risks or rates, from two regressions.

    The first gives each outcome proxy's linear predictor S from (1, A, X, Z). The second solves
    Eₙ D (Y − t exp(D'β)) = 0 for D = (1, A, X, S) and person-time t, and the ratio is exp(β_A). Only the
    mean is modelled and the variance is a sandwich of both stages, so overdispersion does no harm.
    """

    name = "log-linear"
    honours = ("person_time", "contrast", "scale", "n_confounders")

    def fit(self, rows: Rows, question: Question) -> Result:
        self.require_scale(question, "ratio")
        return allowing_for_extremes(rows, partial(self._fit, question))

    def _fit(self, question: Question, rows: Rows) -> Result:
        outcome = rows.layout.variable("outcome")
        if outcome.low < 0:
            raise DataError(
                f"A log-linear model needs an outcome that is never negative, but {outcome.name!r} reaches "
                f"{outcome.low:g}. Correct those cells, or use method='g-formula' for a difference."
            )
        space = first_stage_space(rows, self.interactions)
        response, quantity = Response.of(space, space.positions["outcome"][0], LOG), f"mean of {outcome.name}"
        if "person_time" in rows.layout.roles:
            person_time = rows.layout.variable("person_time")
            response, quantity = _as_rate(response, person_time), f"rate of {outcome.name} per {person_time.name}"
        assumption = (
            f"The log of the {quantity} is linear in the treatment, the covariates and the confounder, so the "
            "ratio is the same for everyone."
        )
        analysis = TwoStage.fit(space, RatioModel(space, response, "ratio", "ate"), self, question)
        return analysis.result("Proximal log-linear regression", self.name, [assumption], response.notes)


@dataclass(frozen=True)
class Logistic(TwoStageMethod):
    """The odds ratio given the confounder, the covariates and any categorical outcome proxies.

    Each outcome proxy is regressed on (1, A, X, Z, Y), logistically if it is categorical, and S is
    its linear predictor at Y = 0. Then Y is regressed logistically on (1, A, X, W, S), where W holds
    the categorical proxies, and the odds ratio is exp(β_A).
    """

    name = "logistic"
    honours = ("contrast", "scale", "n_confounders")

    def fit(self, rows: Rows, question: Question) -> Result:
        self.require_scale(question, "odds-ratio")
        return allowing_for_extremes(rows, partial(self._fit, question))

    def _fit(self, question: Question, rows: Rows) -> Result:
        outcome = rows.layout.variable("outcome")
        space = first_stage_space(rows, self.interactions)
        position = space.positions["outcome"][0]
        if not outcome.levels and len(outcome.values) != 2:
            raise DataError(
                f"A logistic model needs an outcome with two values, but {outcome.name!r} has more, from "
                f"{outcome.low:g} to {outcome.high:g}. Recode it, or use method='log-linear'."
            )
        response = Response.of(space, position, LOGIT)
        if (outcome.low, outcome.high) != (0, 1):
            response.notes.append(f"The odds are those of {outcome.name}={level_text(outcome.high)}.")
        assumption = (
            f"The log odds of {outcome.name} are linear in the treatment, the covariates and the confounder. The "
            "odds ratio is conditional on these, and further from 1 than the whole population's."
        )
        model = RatioModel(space, response, "odds-ratio", "conditional")
        analysis = TwoStage.fit(space, model, self, question, logistic=True)
        return analysis.result("Proximal logistic regression", self.name, [assumption], response.notes)


def _as_rate(response: Response, person_time: Variable) -> Response:
    if person_time.levels or person_time.low <= 0:
        found = repr(person_time.levels[0]) if person_time.levels else f"{person_time.low:g}"
        raise DataError(
            f"The person_time column {person_time.name!r} holds {found}; times must be positive numbers. Correct "
            "those cells, or leave them empty."
        )
    typical = person_time.centre
    return replace(
        response,
        centre=response.centre - math.log(typical),
        exposure=lambda block, _: block.values("person_time") / typical,
    )


@dataclass(frozen=True)
class RatioModel:
    """A second stage whose treatment coefficients are the logarithms of ratios."""

    space: Space
    response: Response
    scale: str
    estimand: str

    @property
    def units(self) -> tuple[float, float]:
        return self.response.centre, self.response.scale

    def fit(self, regressors: Array) -> list[Solution]:
        return [self.response.fit(self.space, regressors)]

    def further(self, solutions: Sequence[Solution]) -> list[Quantities]:
        return []

    def describe(self, equation: int, effect: Effect) -> Effect:
        logged = effect.inference
        return replace(
            effect,
            inference=_exponentiated(logged),
            crude=effect.crude and _exponentiated(effect.crude),
            scale=self.scale,
            estimand=self.estimand,
            extra={"log_estimate": logged.estimate, "log_std_error": logged.std_error},
        )


def _exponentiated(logged: Inference) -> Inference:
    with np.errstate(over="ignore"):
        return logged.transformed(np.exp, float(np.exp(logged.estimate)))
