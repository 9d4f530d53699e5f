"""Models of the outcome whose treatment coefficients are the logarithms of ratios."""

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
from .links import LOG, LOGIT, Response
from .stages import Stages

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
        return [self.response.fit(self.space, regressors, near[0] if near else None)]

    def bridge(self, regressors: Array, tests: Array, line: Sequence[Solution]) -> list[Solution]:
        """Eₙ ω G [t exp(R'θ) − Y] = 0 (after Mullahy 1997), where t is the person-time, or 1 − Y for odds.

        The weight ω = 1 / (1 + the two stages' exp(predictor)) tempers the rows that are noisiest.
        """
        space, response, odds = self.space, self.response, self.logistic
        index = line[0].fitted.padded(len(space.gram)).form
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
        root = equations.search(*space.searched, BRIEF_SEARCH)
        if not root.converged:
            raise NotIdentifiedError("The bridge for the ratio has no solution.")
        return [equations.solution(space.rows, space.features, root)]

    def residuals(self) -> list[RowValues]:
        return [self.response.pearson(self.crude[0])]

    def correction(self, leverages: Array) -> LeverageCorrection:
        """A small arm may borrow everyone's noise, as the link at the overall mean would see it."""
        space, mean = self.space, self.space.mean(self.response.form)
        noise = (self.response.form - mean * space.constant[:, 0]) / (mean * (1 - mean) if self.logistic else mean)
        found = LeverageCorrection.of(space.rows, space.features, leverages, np.eye(leverages.shape[1]), noise)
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
