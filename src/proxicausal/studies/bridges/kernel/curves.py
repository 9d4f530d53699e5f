"""The mean outcome under some fitted bridges, at any treatment value, with its covariance."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Protocol

import numpy as np
from scipy.interpolate import CubicSpline

from ....data import Block, Layout
from ....inference.estimates import Estimates, FirstStage
from ....numerics.arrays import Array
from ....results.dose_response import Doses
from ....safeguards import Answer
from .bridges import SolvedBridge
from .inputs import Columns, KernelInputs

# Degrees of freedom stop growing once sampling is this small a share of the variance.
SMALLEST_SAMPLING_SHARE = 1e-6


class PopulationMeans(Protocol):
    def __call__(self, values: Array) -> tuple[Estimates, Array]:
        """At some doses, or arms by position, in standard units; and the covariance of their smoothing bias."""


@dataclass(frozen=True)
class AveragedBridge:
    """One bridge over one population, whose mean of the features' factor in (w, x) is `means`."""

    bridge: SolvedBridge
    means: Array

    def at(self, treatment: Array, dose: Array) -> tuple[Array, Array]:
        """The curve, and the covariance of its smoothing bias under the fitted prior."""
        features, solution = self.bridge.features, self.bridge.solution
        averaged = features.dose_factor(treatment, dose).T * self.means
        bias = averaged @ solution.bias_root
        # Away from the landmarks the features fade, and the prior's uncertainty must take their place.
        faded = np.sqrt(solution.amplitude * np.maximum(self._largest_norm - self._norms(dose), 0))
        beyond = features.dose_kernel(dose, dose) * np.outer(faded, faded)
        return averaged @ solution.coefficients, bias @ bias.T + beyond

    @cached_property
    def _largest_norm(self) -> float:
        return float(self._norms(self.bridge.features.doses).max())

    def _norms(self, dose: Array) -> Array:
        features = self.bridge.features
        columns = features.dose_kernel(dose, features.doses) * self.means[: len(features.doses)]
        return np.sum(np.square(columns @ features.whitener), axis=1)


@dataclass(frozen=True)
class PlugInMeans:
    """The weighted mean of some bridges' curves.

    Their smoothing biases are taken as independent, and the spread of their curves is added: where
    they disagree, the data have not decided.

    Attributes:
        knots, sampling, df: The sampling covariance at the arms or at some evened doses, and its degrees of freedom.
        covariances: There too, those with the log first-stage determinant.
    """

    inputs: KernelInputs
    members: Sequence[AveragedBridge]
    knots: Array
    sampling: Array
    df: Array
    inflation: float
    covariances: Array
    _pairs: dict[bytes, tuple[Estimates, Array]] = field(default_factory=dict, init=False, compare=False)

    def __call__(self, values: Array) -> tuple[Estimates, Array]:
        """Each safeguard asks for the two compared values again, so the answer for a pair is kept."""
        if len(values) != 2:
            return self._at(values)
        if (key := values.astype(float).tobytes()) not in self._pairs:
            self._pairs[key] = self._at(values)
        return self._pairs[key]

    def _at(self, values: Array) -> tuple[Estimates, Array]:
        treatment, dose = self.inputs.encode_treatment(values)
        curves, biases = map(np.array, zip(*(member.at(treatment, dose) for member in self.members), strict=True))
        shares = np.array([member.bridge.share for member in self.members])
        if self.inputs.arms:
            weights, df = np.eye(len(self.knots))[values], self.df[values]
        else:
            spline = CubicSpline(self.knots, np.eye(len(self.knots)), bc_type="natural")
            inside = dose.clip(self.knots[0], self.knots[-1])
            weights = spline(inside[:, 0]) + (dose - inside) * spline(inside[:, 0], 1)
            df = np.interp(dose[:, 0], self.knots, self.df)
        sampled = Estimates(
            shares @ curves,
            weights @ self.sampling @ weights.T,
            df,
            FirstStage(0, weights @ self.covariances),
            self.inflation,
        )
        departures = curves - sampled.values
        return sampled, np.tensordot(shares**2, biases, 1) + departures.T * shares @ departures


@dataclass(frozen=True)
class MovedMeans:
    """Some means, moved further from the `crude` ones by a share of their gap."""

    means: PopulationMeans
    crude: PopulationMeans
    share: float

    def __call__(self, values: Array) -> tuple[Estimates, Array]:
        (own, bias), crude = self.means(values), self.crude(values)[0]
        return replace(own, values=own.values + self.share * (own.values - crude.values)), bias


@dataclass(frozen=True)
class FittedMeans:
    """One population's means as the safeguards take them; `variance` is that of the log first-stage determinant."""

    means: PopulationMeans
    allows_bias: bool
    variance: float | None = None

    def __call__(self, values: Array) -> Estimates:
        found, bias = self.means(values)
        covariance = found.covariance + bias * self.allows_bias
        # Only the sampling part is estimated from residuals, so only it costs degrees of freedom.
        share = np.diag(found.covariance) / np.maximum(np.diag(covariance), np.finfo(float).tiny)
        df = found.df / np.maximum(share, SMALLEST_SAMPLING_SHARE) ** 2
        first_stage = (
            found.first_stage and replace(found.first_stage, variance=self.variance) if self.variance else None
        )
        return Estimates(found.values, covariance, df, first_stage, found.inflation)


def reported(answer: Answer[FittedMeans], layout: Layout, values: Array) -> Estimates:
    """With all that the safeguards have added, in the outcome's units."""
    outcome = layout.variable("outcome")
    return answer.estimates(lambda means: means(values)).linear(outcome.scale * np.eye(len(values)), outcome.centre)


@dataclass(frozen=True)
class KernelCurve:
    """A dose-response curve as a result keeps it. Unless it is `linked`, the data say nothing at any dose."""

    answer: Answer[FittedMeans]
    layout: Layout
    doses: Doses
    linked: bool = True

    @property
    def grid(self) -> Array:
        return self.doses.grid

    def supported(self, doses: Array) -> Array:
        return self.doses.supported(doses) & self.answer.bounded & self.linked

    def estimates(self, doses: Array) -> Estimates:
        return reported(self.answer, self.layout, doses)


@dataclass(frozen=True)
class KernelBridge:
    """h(a, w, x) in the outcome's units: the mean of some bridges in standard units, each with its inputs."""

    members: Sequence[tuple[KernelInputs, Columns]]
    shares: Sequence[float] | None = None

    def __call__(self, block: Block) -> Array:
        outcome = self.members[0][0].layout.variable("outcome")
        values = [bridge(inputs.for_bridge(block)) for inputs, bridge in self.members]
        return outcome.centre + outcome.scale * np.average(values, axis=0, weights=self.shares)
