"""What a search is asked, and what it hands back. Variables are positions, and effects are standardised."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from ...data import Rows
from ...features.curvature import Curvature
from ...inference.estimates import Estimates
from ...inference.intervals import Inference
from ...numerics.arrays import Array
from ...results import Diagnostic
from ...safeguards import Answer, Correct
from ...safeguards.small_samples import PLENTY, LeverageCorrection
from .moments import SecondMoments


@dataclass(frozen=True)
class SelectionQuery:
    """The keywords of `select_proxies`. A count of the confounders starts from `fewest_confounders`.

    `curvature` is that of the covariates as they were given.
    """

    targets: Sequence[int]
    effect: str
    n_confounders: int | None
    alpha: float
    curvature: Curvature | None
    fewest_confounders: int = 1


@dataclass(frozen=True)
class ProxySet:
    """Proxies that a rule accepted for one target.

    Attributes:
        auxiliary: The further variable Q that Rule 1 uses for its test.
        p_value: Of the rule's conditions together; large is good.
        strength: The Wald statistic of the weakest direction in which the proxies see the confounder.
        weight: Its share of the target's pooled estimate.
    """

    rule: str
    treatment_proxies: tuple[int, ...]
    outcome_proxies: tuple[int, ...]
    auxiliary: tuple[int, ...]
    p_value: float
    strength: float
    estimate: float
    variance: float
    weight: float = 1.0


@dataclass(frozen=True)
class TargetEffect:
    """One target's effect with its accepted sets, heaviest first; or else the reason why it has none."""

    estimate: float = math.nan
    variance: float = math.nan
    sets: tuple[ProxySet, ...] = ()
    accepted: int = 0
    reason: str | None = None


@dataclass(frozen=True)
class ProxySearch:
    """The fit on which safeguards act. As it stands, it is plain regression. The first target is its main effect."""

    moments: SecondMoments
    query: SelectionQuery
    notes: Sequence[Diagnostic] = field(default=(), kw_only=True)
    estimand = None

    @cached_property
    def effects(self) -> Mapping[int, TargetEffect]:
        slopes, variances = self.moments.plain_slopes(self.query.effect)
        return {target: TargetEffect(slopes[target], variances[target]) for target in self.query.targets}

    @property
    def n_confounders(self) -> int | None:
        return None

    @property
    def diagnostics(self) -> Sequence[Diagnostic]:
        return self.notes

    @property
    def details(self) -> Mapping[str, Any]:
        return {}

    @property
    def alpha(self) -> float:
        return self.query.alpha

    @property
    def rows(self) -> Rows:
        return self.moments.rows

    @property
    def curvature(self) -> Curvature | None:
        return self.query.curvature

    @cached_property
    def answered(self) -> list[int]:
        return [target for target in self.query.targets if self.effects[target].reason is None]

    @cached_property
    def estimates(self) -> Estimates:
        """Those of the `answered` targets, in the user's units."""
        found, units = [self.effects[target] for target in self.answered], self.moments.units[self.answered]
        variances = units**2 * [each.variance for each in found]
        return Estimates(units * [each.estimate for each in found], np.diag(variances), self.moments.df[self.answered])

    def inferences(self, answer: Answer[Any]) -> dict[int, Inference]:
        return dict(zip(self.answered, answer.estimates(lambda fit: fit.estimates).infer(self.alpha), strict=True))

    def main(self, answer: Answer[Any]) -> Inference:
        return self.inferences(answer).get(self.query.targets[0], Inference())

    def adding(self, squared_biases: Array) -> Correct:
        """The action that turns the variances of the `answered` targets into mean squared errors."""
        added = np.diag(squared_biases * self.moments.units[self.answered] ** 2)
        return Correct(lambda reported, _: replace(reported, covariance=reported.covariance + added))

    def holding(self, *rivals: Array | Sequence[tuple[float, float]]) -> Correct:
        """The action that makes the sets hold some others: an estimate and a variance for each `answered` target."""
        units, tables = self.moments.units[self.answered], (np.reshape(rival, (-1, 2)).T for rival in rivals)
        held = [replace(self.estimates, values=b * units, covariance=np.diag(v * units**2)) for b, v in tables]
        return Correct(lambda reported, _: replace(reported, rivals=(*reported.rivals, *held)))

    @cached_property
    def leverage(self) -> LeverageCorrection | None:
        """A slope's leverage is what the other treatments leave of its own."""
        columns = [self.rows.layout.variables[name] for name in self.moments.names]
        furthest = max(max(each.high - each.centre, each.centre - each.low) / each.scale for each in columns)
        if not (self.answered and (self.moments.surveyed or self.rows.n < PLENTY * furthest**2)):
            return None
        read, forms = self.moments.variables, self.moments.regression.precision[:, self.answered]
        return LeverageCorrection.of(self.rows, lambda block: read(block)[:-1].T, forms, np.eye(len(forms.T)))

    @property
    def main_positions(self) -> Array:
        return np.arange(len(self.answered))


def mixture(estimates: Array, variances: Array, weights: Array) -> tuple[float, float]:
    """The mean and variance of a mixture: Σ w b and Σ w (v + (b − mean)²).

    The second term is what choosing among the components adds to the uncertainty of each.
    """
    shares = weights / np.sum(weights)
    mean = shares @ estimates
    return float(mean), float(shares @ (variances + (estimates - mean) ** 2))
