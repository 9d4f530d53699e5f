"""From estimates and their joint covariance to tests and confidence sets, written once."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import special

from ..numerics.arrays import Array
from .intervals import (
    UNINFORMATIVE,
    Inference,
    fieller_level,
    fieller_p_value,
    fieller_set,
    t_quantile,
    uniform_critical_value,
    wald,
)

# A first stage that is all noise is given this much signal, which leaves its set unbounded.
SMALLEST_SIGNAL = 1e-6


@dataclass(frozen=True)
class FirstStage:
    """How uncertain the common denominator of some estimates is.

    Attributes:
        variance: The variance of the log denominator; its inverse acts as a first-stage F.
        covariances: The covariance of each estimate with the log denominator.
        excess: How many more instruments there are than the model needs.
        noise_share: The share of each first stage's fit that is the noise of those instruments.
    """

    variance: float
    covariances: Array
    excess: int = 0
    noise_share: float = 0.0


@dataclass(frozen=True)
class Estimates:
    """Jointly normal estimates. With `first_stage`, their sets are Fieller's and may be unbounded.

    A fit gives `df`, `first_stage` and `inflation` as evidence, which only a safeguard puts to use,
    and leaves `rivals` and `informative` to the safeguards. With several surplus instruments, a set
    also holds that of the estimate less its bias.

    Attributes:
        df: The degrees of freedom of each variance, or one value for all.
        inflation: A small-sample factor on the variances in tests and sets. Standard errors are
            reported without it, so that they can be compared with other programs'.
        rivals: The same quantities under other models that may be the true one. Each set is
            widened to hold theirs.
        informative: False where the data contradict the model; every set is then the whole line.
        candidates: Covariances, of which each estimate takes the one that gives it most variance. `covariance`
            is then no smaller than any of them.
    """

    values: Array
    covariance: Array
    df: Array | float = math.inf
    first_stage: FirstStage | None = None
    inflation: float = 1.0
    rivals: tuple["Estimates", ...] = ()
    informative: bool = True
    candidates: Array | None = None

    @property
    def std_errors(self) -> Array:
        if self.candidates is not None:
            return np.asarray(np.sqrt(np.diagonal(self.candidates, axis1=1, axis2=2).max(axis=0).clip(0)))
        return np.sqrt(np.maximum(np.diag(self.covariance), 0))

    @property
    def strength(self) -> float:
        """The F statistic that must exceed the critical value for the sets to be bounded."""
        variance = 0.0 if self.first_stage is None else self.first_stage.variance * self.inflation
        return 1 / variance if variance > 0 else math.inf

    def plain(self) -> "Estimates":
        """The values and their covariance alone, whose sets are Wald's."""
        return Estimates(self.values, self.covariance, candidates=self.candidates)

    def holding(self, **changes: Any) -> "Estimates":
        """These estimates, with sets that also hold those of the same estimates with some `changes`."""
        if self.candidates is not None and "covariance" in changes:
            changes["candidates"] = self.candidates + changes["covariance"] - self.covariance
        return replace(self, rivals=(*self.rivals, replace(self, rivals=(), **changes)))

    def with_denominator_of(self, smaller: "Estimates") -> "Estimates":
        """These estimates, with the first stage of the same ones under a `smaller` model that this one holds.

        A ladder adds only terms that are identified, so what can leave an effect unbounded is the first rung.
        """
        if smaller.first_stage is None:
            return self
        largest = math.sqrt(smaller.first_stage.variance) * self.std_errors
        covariances = smaller.first_stage.covariances.clip(-largest, largest)
        return replace(self, first_stage=replace(smaller.first_stage, covariances=covariances))

    def mapped(self, values: Array, jacobian: Array) -> "Estimates":
        """The delta method: `values` are functions of these estimates, with one Jacobian row each."""
        first_stage = self.first_stage and replace(
            self.first_stage, covariances=jacobian @ self.first_stage.covariances
        )
        df = np.where(jacobian != 0, self.df, math.inf).min(axis=1)
        rivals = tuple(
            rival.mapped(values + jacobian @ (rival.values - self.values), jacobian) for rival in self.rivals
        )
        covariance = jacobian @ self.covariance @ jacobian.T
        candidates = None if self.candidates is None else jacobian @ self.candidates @ jacobian.T
        return Estimates(values, covariance, df, first_stage, self.inflation, rivals, self.informative, candidates)

    def linear(self, matrix: Array, offset: Array | float = 0.0) -> "Estimates":
        """matrix · estimates + offset."""
        return self.mapped(matrix @ self.values + offset, matrix)

    def take(self, positions: Array | slice) -> "Estimates":
        return self.linear(np.eye(len(self.values))[positions])

    def infer(self, alpha: float) -> list[Inference]:
        """A 1 − α confidence set for each estimate, and the test of zero that it inverts."""
        own, others = self._own_sets(alpha), [rival.infer(alpha) for rival in self.rivals]
        if self.first_stage is not None and self.first_stage.excess > 1:
            others.append(self._less_bias(self.first_stage)._own_sets(alpha))
        if not self.informative:
            others = [[UNINFORMATIVE] * len(own)]
        return [first.widened(*rest) for first, *rest in zip(own, *others, strict=True)] if others else own

    def _less_bias(self, first_stage: FirstStage) -> "Estimates":
        """Without Nagar's bias, which comes from fitting surplus instruments' noise.

        That noise also swells the denominator, so the bias and the variances are judged on what is left of it.
        """
        signal = max(1 - first_stage.noise_share, SMALLEST_SIGNAL)
        bias = (first_stage.excess - 1) * first_stage.covariances / signal
        covariances = first_stage.covariances + first_stage.variance * bias
        covariance = self.covariance + np.outer(first_stage.covariances, bias) + np.outer(bias, covariances)
        corrected = FirstStage(first_stage.variance / signal**2, covariances / signal**2, first_stage.excess)
        return Estimates(self.values - bias, covariance / signal**2, self.df, corrected, self.inflation)

    def _own_sets(self, alpha: float) -> list[Inference]:
        std_errors = self.std_errors
        if self.first_stage is None:
            found = wald(self.values, std_errors * math.sqrt(self.inflation), alpha, self.df)
            if self.inflation == 1:
                return found
            return [replace(each, std_error=se) for each, se in zip(found, std_errors.tolist(), strict=True)]
        u, excess = self.first_stage.variance * self.inflation, self.first_stage.excess
        df = np.broadcast_to(self.df, self.values.shape)
        criticals = t_quantile(fieller_level(alpha, u, excess), df) ** 2
        largest = math.sqrt(self.first_stage.variance) * std_errors
        covariances = self.first_stage.covariances.clip(-largest, largest) * self.inflation
        table = np.column_stack([self.values, std_errors, covariances, df, criticals])
        found = []
        for estimate, std_error, s, freedom, critical in table.tolist():
            v = std_error**2 * self.inflation
            null_variance = v + 2 * s * estimate + u * estimate**2
            statistic = estimate / math.sqrt(null_variance) if null_variance > 0 else math.nan
            p_value = fieller_p_value(statistic, u, excess, freedom)
            found.append(Inference(estimate, std_error, statistic, p_value, fieller_set(estimate, v, s, u, critical)))
        return found

    def infer_uniformly(self, alpha: float, seed: int) -> list[Inference]:
        """Sets that hold all the true values at once with probability 1 − α."""
        critical = uniform_critical_value(self.covariance, alpha, seed)
        return self.infer(min(alpha, 2 * float(special.ndtr(-critical))))
