"""The law of an analysis's systematic error, and the sets that allow for it (Schuemie et al. 2014, 2018).

An estimate of a true effect θ is N(α + β θ, σ² + se²), with σ = c + d |θ|. Without positive controls, β = 1 and d = 0.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import optimize, special

from ....inference.intervals import ConfidenceSet, Inference
from ....numerics.arrays import Array
from ....safeguards import Answer, Refit, Safeguard

# The normal scores at which the law of c is evaluated. Its tails beyond them hold under a millionth.
SCORES = np.linspace(-5, 5, 101)
# A search for c spans this factor on each side of the controls' own scale, and halves that range this often.
SEARCH_RANGE, HALVINGS = 1e6, 50
# A set's ends are bracketed at these multiples of the standard error; one that reaches the last has no end.
REACHES = np.geomspace(0.05, 1e7, 80)


@dataclass(frozen=True)
class Controls:
    """Estimates whose true effects are known."""

    estimates: Array
    std_errors: Array
    truths: Array

    @cached_property
    def design(self) -> Array:
        return self.terms(self.truths)

    def terms(self, truths: Array) -> Array:
        """Those of the mean bias: 1, and θ if there are positive controls."""
        return np.column_stack([np.ones(len(truths)), truths][: 1 + self.truths.any()])

    @cached_property
    def scale(self) -> float:
        return math.hypot(np.std(self.estimates - self.truths), np.median(self.std_errors))

    def weighted_fits(self, spreads: Array, growth: float) -> tuple[Array, Array, Array, Array]:
        """For each c: the mean bias's coefficients and their covariance, Cochran's Q, and Σ log variance."""
        weights = 1 / ((spreads[:, None] + growth * np.abs(self.truths)) ** 2 + self.std_errors**2)
        weighted, errors = self.design.T * weights[:, None], self.estimates - self.truths
        information = weighted @ self.design
        covariances = np.linalg.inv(information) if len(self.design.T) > 1 else 1 / information
        biases = np.vecdot(covariances, (weighted @ errors)[:, None])
        return biases, covariances, np.vecdot(weights, (errors - biases @ self.design.T) ** 2), -np.log(weights).sum(1)

    @cached_property
    def likeliest(self) -> tuple[float, float]:
        """c and d. The search is over σ at no effect and at the largest, which keeps σ ≥ 0 between them."""
        largest = np.abs(self.truths).max()

        def parameters(variances: Array) -> tuple[float, float]:
            ends = np.sqrt(np.maximum(variances, 0)) * self.scale
            return float(ends[0]), float((ends[-1] - ends[0]) / (largest or 1))

        def deviance(variances: Array) -> float:
            spread, growth = parameters(variances)
            return float(np.sum(self.weighted_fits(np.array([spread]), growth)[2:]))

        # The likelihood can have a second peak at zero.
        start = min((np.full(self.design.shape[1], each) for each in np.geomspace(1e-4, 4, 12)), key=deviance)
        options = {"xatol": 1e-10, "fatol": 1e-10}
        bounds = [(0, None)] * len(start)
        return parameters(optimize.minimize(deviance, start, method="Nelder-Mead", bounds=bounds, options=options).x)


@dataclass(frozen=True)
class ErrorModel:
    """A mixture over values of c, each with its own mean bias. The published model has just one.

    Attributes:
        shares: The weight of each of the `spreads`.
        biases, covariances: For each, (α, β − 1) and the covariance of their errors.
    """

    controls: Controls
    shares: Array
    spreads: Array
    growth: float
    biases: Array
    covariances: Array

    @classmethod
    def plug_in(cls, controls: Controls) -> "ErrorModel":
        spread, growth = controls.likeliest
        biases, covariances, *_ = controls.weighted_fits(np.array([spread]), growth)
        return cls(controls, np.ones(1), np.array([spread]), growth, biases, 0 * covariances)

    @classmethod
    def uncertain(cls, controls: Controls) -> "ErrorModel":
        """Q falls with c, and is χ² at the true one, so each quantile of χ² gives a quantile of c.

        Positive controls are usually made from the negative ones, and so are not counted as further evidence.
        """
        negatives, growth = np.count_nonzero(controls.truths == 0), max(controls.likeliest[1], 0)
        copies = len(controls.truths) / negatives
        targets = copies * special.chdtri(negatives - 1, special.ndtr(SCORES))
        logs, step = np.full(len(SCORES), math.log(controls.scale)), math.log(SEARCH_RANGE)
        for _ in range(HALVINGS):
            step /= 2
            logs += np.where(controls.weighted_fits(np.exp(logs), growth)[2] > targets, step, -step)
        biases, covariances, *_ = controls.weighted_fits(np.exp(logs), growth)
        covariances[:, 0, 0] += (copies - 1) / np.linalg.inv(covariances)[:, 0, 0]  # shared errors cancel in a slope
        return cls(controls, special.softmax(-(SCORES**2) / 2), np.exp(logs), growth, biases, covariances)

    def _law(self, truths: Array, std_error: Array | float) -> tuple[Array, Array]:
        """An estimate's mean and standard deviation, for each c (rows) and each true effect."""
        terms = self.controls.terms(truths)
        variances = (self.spreads[:, None] + self.growth * np.abs(truths)) ** 2 + std_error**2
        return truths + self.biases @ terms.T, np.sqrt(variances + np.vecdot(terms @ self.covariances, terms))

    def statistic(self, estimate: Array | float, std_error: Array | float, truths: Array) -> Array:
        """The normal score of an estimate, were each of the `truths` its true effect; from the smaller tail."""
        means, spreads = self._law(truths, std_error)
        scores = (estimate - means) / spreads
        side = np.where(self.shares @ special.ndtr(scores) < 0.5, 1, -1)
        logs = special.log_ndtr(side * scores)
        largest = logs.max(axis=0)
        return np.asarray(side * special.ndtri_exp(largest + np.log(self.shares @ np.exp(logs - largest))))

    def null_score(self, estimates: Array, std_errors: Array | float) -> Array:
        return self.statistic(estimates, std_errors, np.zeros(len(estimates)))

    def inference(self, estimate: float, std_error: float, alpha: float) -> Inference:
        """The true effects that the estimate does not reject."""
        middle = len(self.shares) // 2
        intercept, slope = self.biases[middle, 0], 1 + self.biases[middle, 1:].sum()
        centre = (estimate - intercept) / slope
        error = float(self._law(np.array([centre]), std_error)[1][middle, 0] / abs(slope))

        def excess(truths: Array) -> Array:
            return np.asarray(np.abs(self.statistic(estimate, std_error, truths)) + special.ndtri(alpha / 2))

        grid = centre + error * np.concatenate([-REACHES[::-1], [0], REACHES])
        held = excess(grid) <= 0
        ends = [
            optimize.brentq(lambda truth: excess(np.array([truth]))[0], grid[i], grid[i + 1], xtol=1e-10 * error)
            for i in np.flatnonzero(np.diff(held))
        ]
        ends = [-math.inf] * int(held[0]) + ends + [math.inf] * int(held[-1])
        statistic = float(self.statistic(estimate, std_error, np.zeros(1))[0])
        pieces = ConfidenceSet(zip(ends[::2], ends[1::2], strict=True))
        return Inference(float(centre), error, statistic, 2 * float(special.ndtr(-abs(statistic))), pieces)


@dataclass(frozen=True)
class CalibrationFit:
    """An error model, and the main estimate with its standard error. Ratios are held as logs."""

    model: ErrorModel
    target: tuple[float, float]
    scale: str
    alpha: float
    estimand = None

    def on_scale(self, found: Inference) -> Inference:
        return found if self.scale == "difference" else found.transformed(np.exp, float(np.exp(found.estimate)))

    def calibrated(self, estimate: float, std_error: float) -> Inference:
        return self.on_scale(self.model.inference(estimate, std_error, self.alpha))

    @cached_property
    def _main(self) -> Inference:
        return self.calibrated(*self.target)

    def main(self, answer: Answer["CalibrationFit"]) -> Inference:
        return self._main


@dataclass(frozen=True)
class FewControls(Safeguard[CalibrationFit]):
    """The controls fix the systematic error only roughly, so the sets average over every spread and mean they allow."""

    name = "few-controls"
    source = "Nagashima, Noma and Furukawa (2019); Viechtbauer (2007)"

    def choose(self, fit: CalibrationFit) -> Refit[CalibrationFit]:
        controls = fit.model.controls
        trigger = f"its law is estimated from {np.count_nonzero(controls.truths == 0):,} negative controls"
        return Refit(replace(fit, model=ErrorModel.uncertain(controls)), trigger)
