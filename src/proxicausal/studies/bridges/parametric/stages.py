"""What the fits of a two-stage method share: the first stage, and a model of the outcome."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar

import numpy as np

from ....data import Block
from ....equations.m_estimation import Quantities, RowValues, Solution
from ....features.curvature import Curvature, Residuals, common_covariates, numeric_covariates
from ....inference.intervals import Inference
from ....numerics.arrays import Array, residual_forms
from ....results import Effect
from ....safeguards.small_samples import LeverageCorrection, may_be_scarce
from .first_stage import ProxyRegressions, first_stage_space
from .fit import Problem
from .link_slopes import LinkSlopes
from .space import Space, View


@dataclass(frozen=True, eq=False)
class Stages(Problem):
    """The first stage, and a model of the outcome. That may have several equations with the same regressors.

    Attributes:
        counts: The outcome proxies that have a log link.
    """

    logistic: ClassVar[bool] = False

    interactions: bool
    counts: Sequence[str]

    @property
    def units(self) -> tuple[float | None, float]:
        """The centre and the scale that put the predictor in the outcome's units; no centre without an intercept."""
        raise NotImplementedError

    def solve(self, regressors: Array, near: Sequence[Solution] = ()) -> list[Solution]:
        """Each equation, the main one first. A search may start from the fits `near`."""
        raise NotImplementedError

    def bridge(self, regressors: Array, tests: Array, line: Sequence[Solution]) -> list[Solution]:
        """Each equation with the observed proxies among its regressors, and instruments for them among its `tests`."""
        raise NotImplementedError

    def residuals(self) -> list[RowValues]:
        """Those of each equation without the proxies, with about equal variances."""
        raise NotImplementedError

    def further(self, solutions: Sequence[Solution], effects: Sequence[Solution]) -> list[Quantities]:
        """Whatever else is to be estimated, from the second stage and the fits that give the treatment's effects."""
        return []

    def on_scale(self, difference: Inference) -> Inference:
        """An effect as reported, from the difference in the predictor."""
        return difference

    def describe(self, equation: int, effect: Effect) -> Effect:
        """A row of `tidy()`, from the difference in one equation's predictor."""
        raise NotImplementedError

    def correction(self, leverages: Array) -> LeverageCorrection:
        """That of all the estimates, from the leverage form of each treatment coefficient."""
        raise NotImplementedError

    @property
    def may_be_scarce(self) -> bool:
        return may_be_scarce(self.rows)

    @property
    def notes(self) -> Sequence[str]:
        return ()

    @cached_property
    def space(self) -> Space:
        return first_stage_space(self.rows, self.interactions)

    @cached_property
    def plain(self) -> Array:
        """The regressors without proxies: the treatment, any intercept, and the covariates."""
        intercept = [] if self.units[0] is None else [self.space.constant]
        return np.hstack([self.space.forms("treatment"), *intercept, self.space.forms("covariates")])

    @cached_property
    def crude(self) -> list[Solution]:
        self.rows.require(len(self.space.owners))
        return self.solve(self.plain)

    @cached_property
    def first(self) -> ProxyRegressions:
        self.crude  # noqa: B018 (an outcome that cannot be fitted is the first thing to say)
        return ProxyRegressions.fit(self.space, self.views[0], self.counts, self.logistic)

    @cached_property
    def loadings(self) -> Sequence[View | LinkSlopes]:
        """Weights cost a test its power, and a factor that is missed is taken as absent."""
        own, plain = self.first.loadings, self.rows.unweighted()
        alone = isinstance(own, View) or plain is self.rows or len(self.first.responses) == 1
        return [own] if alone else [own, replace(self, rows=plain).first.loadings]

    @cached_property
    def curvature(self) -> Curvature | None:
        """Whether the covariates act on a curve, on the scale of each model's link."""
        space, first, size = self.space, self.first, 1 + self.rows.layout.width("covariates")
        models = [
            *self.residuals(),
            *(each.pearson(fit) for each, fit in zip(first.responses, first.solutions, strict=True)),
        ]
        features, imbalance = (
            space.features,
            residual_forms(space.gram, space.forms("treatment"), np.eye(len(space.gram), size)),
        )

        def with_residuals(block: Block) -> Array:
            matrix = features(block)
            return np.vstack([matrix.T[:size], *(each(block, matrix) for each in models), imbalance.T @ matrix.T]).T

        outcomes, treatment = np.hsplit(np.eye(size + len(models) + imbalance.shape[1])[:, size:], [len(models)])
        return Curvature.of(
            space.rows,
            with_residuals,
            numeric_covariates(space.layout),
            Residuals.of(outcomes, treatment),
            common_covariates(space.layout),
        )
