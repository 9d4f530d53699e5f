"""Second stages for ratios, and the bridge above them that needs no model of the confounder."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import special

from ....data import Block, Variable
from ....equations.m_estimation import Equations, Predictor, RowValues, Solution, solve_linear
from ....errors import DataError, NotIdentifiedError
from ....inference.intervals import Inference
from ....numerics.arrays import Array
from ....numerics.dual import Dual
from ....numerics.newton import BRIEF_SEARCH
from ....results import Effect
from ....safeguards.small_samples import LeverageCorrection
from .fit import Stack, spare_moments
from .links import IDENTITY, LOG, LOGIT, Response
from .rungs import FurtherTerms
from .terms import Terms, log_determinant
from .two_stage import Stages, TwoStageFit

# In standard deviations, above the two stages' predictor. Further out, exp of one heavy-tailed proxy would outweigh
# all the other rows. Where the two stages are right the cap costs nothing, as the departure is unrelated to (A, X, Z).
FURTHEST_DEPARTURE = 4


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


@dataclass(frozen=True, eq=False)
class RatioStages(Stages):
    """A second stage whose treatment coefficients are the logarithms of ratios."""

    @cached_property
    def response(self) -> Response:
        response = Response.of(self.space, self.space.positions["outcome"][0], LOGIT if self.logistic else LOG)
        layout = self.rows.layout
        return _as_rate(response, layout.variable("person_time")) if "person_time" in layout.roles else response

    @property
    def notes(self) -> Sequence[str]:
        return self.response.notes

    @property
    def units(self) -> tuple[float, float]:
        return self.response.centre, self.response.scale

    def solve(self, regressors: Array, near: Sequence[Solution] = ()) -> list[Solution]:
        return [self.response.fit(self.space, regressors, near[0].fitted.form if near else None)]

    def residuals(self) -> list[RowValues]:
        return [self.response.pearson(self.crude[0])]

    def correction(self, leverages: Array) -> LeverageCorrection:
        """A small arm may borrow everyone's noise, as the link at the overall mean would see it."""
        space, mean = self.space, self.space.mean(self.response.form)
        noise = (self.response.form - mean * space.constant[:, 0]) / (mean * (1 - mean) if self.logistic else mean)
        found = LeverageCorrection.of(self.rows, space.features, leverages, np.eye(leverages.shape[1]), noise)
        return replace(found, least_variances=0 * found.least_variances)

    def on_scale(self, difference: Inference) -> Inference:
        with np.errstate(over="ignore"):
            return difference.transformed(np.exp, float(np.exp(difference.estimate)))

    def describe(self, equation: int, effect: Effect) -> Effect:
        logged = effect.inference
        return replace(
            effect,
            inference=self.on_scale(logged),
            crude=effect.crude and self.on_scale(effect.crude),
            adjusted=effect.adjusted and self.on_scale(effect.adjusted),
            scale="odds-ratio" if self.logistic else "ratio",
            estimand="conditional" if self.logistic else "ate",
            extra={"log_estimate": logged.estimate, "log_std_error": logged.std_error},
        )


@dataclass(frozen=True, eq=False)
class OddsStages(RatioStages):
    logistic = True


@dataclass(frozen=True, eq=False)
class RatioFit(TwoStageFit):
    """Two stages or, on a rung, the bridge that solves Eₙ ω (1, A, X, Z) [t exp(β A + h(X, W)) − Y] = 0.

    Two stages need A and Z to shift the confounder and leave its shape alone, which no skewed one allows. The
    bridge needs only that the ratio is the same for everyone (after Mullahy 1997). t is the person-time, or 1 − Y
    for odds. The weight ω = 1 / (1 + the two stages' exp(predictor)) tempers the rows that are noisiest.
    """

    problem: RatioStages

    def larger(self, offered: Sequence[FurtherTerms]) -> Sequence[FurtherTerms]:
        """Categorical proxies may affect the odds, and counts need a bend; the bridge would not hold those models."""
        first = self.problem.first
        if first.held:
            return []
        if all(each.link is IDENTITY for each in first.responses):
            return [FurtherTerms("a bridge in the proxies", [(self.space.constant[:, :0],) * 3]), *offered]
        return [each for each in offered if each.bends]

    @property
    def form(self) -> str:
        return self.rung.form if self.rung else "two stages"

    @property
    def assumption(self) -> str:
        if self.rung is None:
            return super().assumption
        return f"A log-linear model with {self.form} follows the confounder's effect on the outcome."

    @cached_property
    def stack(self) -> Stack:
        if self.rung is None:
            return super().stack
        line, space, view = self.base, self.space, self.base.problem.views[0]
        size, own = len(space.gram), Terms.of(view, self.rank).padded(len(space.gram))
        terms, index = own + Terms(*self.rung.visits[0]).padded(size), line.solutions[0].fitted.padded(size).form
        intercepts = np.hstack([space.forms("treatment"), space.constant])
        adjusted, instruments = np.hstack([intercepts, terms.covariates]), terms.instruments(space, intercepts)
        solution = self._bridge(np.hstack([adjusted, terms.outcome_proxies]), np.hstack([adjusted, instruments]), index)
        reported = np.r_[: intercepts.shape[1] + own.covariates.shape[1], adjusted.shape[1] + np.arange(self.rank)]
        return Stack(
            estimates=self._slopes([solution]),
            denominators=log_determinant(space, space.gram, adjusted, terms, instruments),
            size=len(solution.coefficients),
            excess=terms.excess,
            spare=spare_moments(space, solution, adjusted, terms.treatment_proxies, terms.outcome_proxies),
            coefficients=[solution.linear(np.eye(len(solution.coefficients))[reported])],
        )

    def _bridge(self, regressors: Array, tests: Array, index: Array) -> Solution:
        space, response, odds = self.space, self.problem.response, self.problem.logistic
        form, exposure = response.form, response.exposure
        start = solve_linear(space.gram, tests, regressors, Predictor(index)).coefficients
        departure = regressors @ start - index
        reach = FURTHEST_DEPARTURE * math.sqrt(departure @ space.gram @ departure)

        def residuals(block: Block, features: Array, predictor: Dual) -> list[Dual]:
            outcome, usual = features @ form, features @ index
            time = 1 - outcome if odds else exposure(block, features) if exposure else 1.0
            within, weight = predictor.value < usual + reach, special.expit(-usual)
            capped = predictor * within + (usual + reach) * ~within
            return [capped.exp() * (time * weight) - outcome * weight]

        equations = Equations(regressors, [tests], residuals, start)
        root = equations.search(space.rows, space.features, BRIEF_SEARCH)
        if not root.converged:
            raise NotIdentifiedError("The bridge for the ratio has no solution.")
        return equations.solution(space.rows, space.features, root)
