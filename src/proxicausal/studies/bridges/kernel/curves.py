"""The curve of some fitted bridges, at any dose, with its covariance."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ....data import Block, Layout
from ....inference.estimates import Estimates, FirstStage
from ....numerics.arrays import Array
from ....results.dose_response import Doses
from .fits import Columns, Fit
from .inputs import Inputs
from .interpolation import spline_weights

# Degrees of freedom stop growing once sampling is this small a share of the variance.
SMALLEST_SAMPLING_SHARE = 1e-6


@dataclass(frozen=True)
class Doubts:
    """What the diagnostics do to every interval.

    Attributes:
        strength: The proxies' F statistic, which enters as in Fieller's interval.
        informative: False makes every interval the whole line.
        inflation: A factor on variances, where no bridge fits.
    """

    strength: float = math.inf
    informative: bool = True
    inflation: float = 1.0

    def estimates(self, layout: Layout, values: Array, covariance: Array, df: Array) -> Estimates:
        """From standard units to the user's."""
        outcome = layout.variable("outcome")
        first_stage = FirstStage(1 / (self.strength * self.inflation), 0 * values) if self.strength < math.inf else None
        values, covariance = outcome.centre + outcome.scale * values, outcome.scale**2 * covariance
        return Estimates(values, covariance, df, first_stage, self.inflation, informative=self.informative)


@dataclass(frozen=True)
class Averaged:
    """One bridge over one population.

    Attributes:
        means: The population's mean of the features' factor in (w, x).
        full_norm: The squared norm of the averaged kernel features, where the landmarks are densest.
    """

    fit: Fit
    means: Array
    full_norm: float

    @classmethod
    def of(cls, fit: Fit, means: Array) -> "Averaged":
        return cls(fit, means, float(_kernel_norms(fit, means, fit.features.doses).max()))

    def at(self, treatment: Array, dose: Array) -> tuple[Array, Array]:
        """The curve, and the covariance of its smoothing bias under the fitted prior."""
        features, solution = self.fit.features, self.fit.solution
        averaged = features.dose_factor(treatment, dose).T * self.means
        bias = averaged @ solution.bias_root
        # Away from the landmarks the features fade, and the prior's uncertainty must take their place.
        faded = np.sqrt(solution.amplitude * np.maximum(self.full_norm - _kernel_norms(self.fit, self.means, dose), 0))
        return averaged @ solution.coefficients, bias @ bias.T + features.dose_kernel(dose, dose) * np.outer(
            faded, faded
        )


def _kernel_norms(fit: Fit, means: Array, dose: Array) -> Array:
    features = fit.features
    columns = features.dose_kernel(dose, features.doses) * means[: len(features.doses)]
    return np.sum(np.square(columns @ features.whitener), axis=1)


@dataclass(frozen=True)
class KernelCurve:
    """The mean of some bridges' curves, in the user's units.

    Its covariance is that of sampling, plus that of the bridges' smoothing biases, taken as
    independent, plus the spread of their curves: where they disagree, the data have not decided.

    Attributes:
        doses: `None` for treatment arms, which `estimates` then takes by position.
        knots, sampling, df: The sampling covariance at some evened doses, and its degrees of freedom.
    """

    inputs: Inputs
    doses: Doses | None
    members: Sequence[Averaged]
    knots: Array
    sampling: Array
    df: Array
    doubts: Doubts = Doubts()

    @property
    def grid(self) -> Array:
        assert self.doses is not None
        return self.doses.grid

    def supported(self, doses: Array) -> Array:
        assert self.doses is not None
        return self.doses.supported(doses) & self.doubts.informative

    def estimates(self, doses: Array) -> Estimates:
        treatment, dose = self.inputs.encode_treatment(doses)
        curves, biases = map(np.array, zip(*(member.at(treatment, dose) for member in self.members), strict=True))
        if self.inputs.has_arms:
            weights, df = np.eye(len(self.knots))[doses], self.df[doses]
        else:
            weights, df = spline_weights(self.knots, dose[:, 0]), np.interp(dose[:, 0], self.knots, self.df)
        sampling, departures = weights @ self.sampling @ weights.T, curves - curves.mean(axis=0)
        covariance = sampling + (biases.mean(axis=0) + departures.T @ departures) / len(curves)
        # Only the sampling part is estimated from residuals, so only it costs degrees of freedom.
        share = np.maximum(
            np.diag(sampling) / np.maximum(np.diag(covariance), np.finfo(float).tiny), SMALLEST_SAMPLING_SHARE
        )
        return self.doubts.estimates(self.inputs.layout, curves.mean(axis=0), covariance, df / share**2)


@dataclass(frozen=True)
class KernelBridge:
    """h(a, w, x) in the outcome's units: the mean of some bridges in standard units."""

    inputs: Inputs
    members: Sequence[Columns]

    def __call__(self, block: Block) -> Array:
        points, outcome = self.inputs.for_bridge(block), self.inputs.layout.variable("outcome")
        return outcome.centre + outcome.scale * np.mean([member(points) for member in self.members], axis=0)
