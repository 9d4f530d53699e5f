"""Two-stage regression: the outcome's model, with predicted outcome proxies in place of the confounder."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from ....data import Block, as_names, listing
from ....equations.m_estimation import Quantities, RowValues, Solution, chained, summed
from ....errors import DataError, NotIdentifiedError
from ....features.curves import Curvature, common_covariates, numeric_covariates
from ....inference.estimates import Estimates
from ....inference.intervals import Inference
from ....numerics.arrays import COLLINEAR_SHARE, Array, residual_forms
from ....results import Diagnostic, Effect, Result
from ....results.estimand import Estimand
from ....safeguards import Answer, Refit, Safeguard
from ....safeguards.curved_covariates import CurvedCovariates
from ....safeguards.hidden_factors import HiddenFactors
from ....safeguards.overidentification import Overidentification
from ....safeguards.overlap import Extrapolation
from ....safeguards.small_samples import FewEvents, FewUnits, LeverageCorrection, SmallSample, may_be_scarce
from ....safeguards.weak_proxies import WeakProxies
from ..question import BridgeMethod, Question, proxy_assumptions
from .first_stage import ProxyRegressions, first_stage_space
from .fit import Problem, Stack, StackedFit, spare_moments, stated_rank
from .loadings import Loadings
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

    def residuals(self) -> list[RowValues]:
        """Those of each equation without the proxies, with about equal variances."""
        raise NotImplementedError

    def further(self, solutions: Sequence[Solution]) -> list[Quantities]:
        """Whatever else is to be estimated along with the coefficients."""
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
    def loadings(self) -> Sequence[View | Loadings]:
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
            outcomes,
            treatment,
            common_covariates(space.layout),
        )


@dataclass(frozen=True, eq=False)
class TwoStageFit(StackedFit):
    """The second stage's regressors are the plain ones, any proxies that it conditions on, and then the scores.

    The estimates are each equation's treatment coefficients.
    """

    problem: Stages

    @cached_property
    def estimand(self) -> Estimand:
        return replace(self.question, scale=None).estimand_in(self.rows.layout)

    @cached_property
    def _fixed(self) -> Array:
        suspects = np.eye(len(self.space.gram))[[] if self.distrusted is None else [self.distrusted]]
        return np.column_stack(
            [self.problem.plain, *(self.space.indicators[i] for i in self.problem.first.held), *suspects]
        )

    @cached_property
    def solutions(self) -> list[Solution]:
        self._denominator  # noqa: B018 (it refuses a singular first stage)
        scores = self.problem.first.scores(self.rank)
        solutions = self.problem.solve(np.hstack([self._fixed, self._predicted]), self.problem.crude)
        return [each.with_generated(scores) for each in solutions]

    @property
    def _predicted(self) -> Array:
        return np.column_stack([each.form for each in self.problem.first.scores(self.rank)])

    @property
    def _adjusted(self) -> Array:
        return self._fixed if self.problem.units[0] is not None else np.hstack([self._fixed, self.space.constant])

    @cached_property
    def stack(self) -> Stack:
        space, stages, solutions, trusting = self.space, self.problem, self.solutions, self.distrusted is None
        size, proxies = len(solutions[0].coefficients), space.forms("treatment_proxies")
        return Stack(
            estimates=self._slopes(solutions),
            denominators=[self._denominator],
            size=size,
            excess=stages.first.instruments - (not trusting) - self.rank,
            spare=spare_moments(space, solutions[0], self._adjusted, proxies, self._predicted) if trusting else [],
            further=stages.further(solutions),
            coefficients=[solutions[0].linear(np.eye(size))],
        )

    def _slopes(self, solutions: Sequence[Solution]) -> list[Quantities]:
        width = self.rows.layout.width("treatment")
        return [each.linear(self.base.problem.units[1] * np.eye(width, len(each.coefficients))) for each in solutions]

    @cached_property
    def _denominator(self) -> Quantities:
        """½ log det Eₙ SS' for the scores net of the other regressors; with one proxy of each kind, log |γ_Z|."""
        gram, layout, scores = self.space.gram, self.space.layout, self.problem.first.scores(self.rank)
        net = residual_forms(gram, self._predicted, self._adjusted)
        inner = net.T @ gram @ net
        if np.linalg.eigvalsh(inner)[0] <= COLLINEAR_SHARE**1.5 * max(1.0, inner.max()):
            raise NotIdentifiedError(
                f"The treatment proxies ({listing(layout.names('treatment_proxies'))}) and the outcome proxies "
                f"({listing(layout.names('outcome_proxies'))}) must vary together, beyond the treatment and the "
                "covariates, and here they do not at all."
            )
        slopes = np.linalg.solve(inner, net.T @ gram)
        gradients = [chained(slope[None], score.gradient) for slope, score in zip(slopes, scores, strict=True)]
        return Quantities(np.linalg.slogdet(inner)[1][None] / 2, summed(gradients))

    def regression(self, problem: Stages, on_proxies: bool) -> list[Quantities]:
        if not on_proxies:
            return self._slopes(problem.crude)
        regressors = np.hstack([problem.plain, problem.space.forms("treatment_proxies", "outcome_proxies")])
        same = problem is self.base.problem
        return self._slopes(problem.solve(regressors, self.base.solutions if same else problem.crude))

    @property
    def curvature(self) -> Curvature | None:
        problem = self.straight or self.base.problem
        assert isinstance(problem, Stages)
        return problem.curvature

    @cached_property
    def extrapolation(self) -> Extrapolation:
        return (self.straight or self.base.problem).views[0].factors.extrapolation(self.estimand)

    def encoded(self, values: Sequence[Any]) -> Array:
        """The treatment's columns at each of its levels, at some doses or, with none, for a step of one unit."""
        treatment = self.rows.layout.variable("treatment")
        if treatment.levels:
            return np.eye(len(treatment.levels))[:, 1:]
        return (
            np.array(values, dtype=float)[:, None] - treatment.centre if values else np.ones((1, 1))
        ) / treatment.scale

    def _predictor(self, estimates: Estimates, equation: int = 0) -> Estimates:
        """The treatment's part in one equation's predictor, at each of the estimand's values."""
        basis = self.encoded(self.estimand.values)
        return estimates.linear(basis @ np.eye(basis.shape[1], len(estimates.values), equation * basis.shape[1]))

    def effects(self, *estimates: Estimates) -> list[Effect]:
        found = []
        for equation in range(len(self.base.problem.crude)):
            own, crude, *adjusted = (self._predictor(each, equation) for each in estimates)
            for pair in self.estimand.pairs:
                found.append(self.problem.describe(equation, self.estimand.effect(own, crude, pair, None, *adjusted)))
        return found

    def main_effect(self, estimates: Estimates) -> Inference:
        return self.problem.on_scale(self.estimand.compare(self._predictor(estimates)))

    @property
    def _main_row(self) -> Array:
        basis = self.encoded(self.estimand.values)
        return np.asarray(np.diff(basis[list(self.estimand.pairs[0])], axis=0) if self.estimand.values else basis)[0]

    def main_difference(self, estimates: Estimates) -> Estimates:
        return estimates.linear(self._main_row[None] @ np.eye(len(self._main_row), len(estimates.values)))

    @property
    def main_positions(self) -> Array:
        return np.flatnonzero(self._main_row)

    @cached_property
    def leverage(self) -> LeverageCorrection | None:
        """That of least squares on the treatment and the covariates."""
        if self.line:
            return self.line.leverage
        if not self.problem.may_be_scarce:
            return None
        space = self.space
        given = np.hstack([space.constant, space.forms("covariates")])
        net = residual_forms(space.gram, space.forms("treatment"), given)
        return self.problem.correction(net @ np.linalg.inv(net.T @ space.gram @ net))

    @property
    def assumption(self) -> str:
        return self.problem.first.assumption

    def coefficient_table(self) -> pd.DataFrame:
        stages = self.base.problem
        space, first, (centre, scale) = stages.space, stages.first, stages.units
        fixed = stages.plain.argmax(axis=0).tolist()
        columns = [(space.labels[i], *space.units[i]) for i in fixed]
        columns += [(space.labels[i], 0.0, 1.0) for i in first.held] + first.score_units(
            space, self.rank, not self.rung
        )
        terms, centres, scales = zip(*columns, strict=True)
        to_units, offset = np.diag(scale / np.array(scales)), np.zeros(len(terms))
        if centre is not None:
            to_units[fixed.index(0)] -= scale * np.divide(centres, scales)
            offset[fixed.index(0)] = centre
        found = self.inference.coefficients.linear(to_units, offset)
        return pd.DataFrame({"term": list(terms), "estimate": found.values, "std_error": found.std_errors})


@dataclass(frozen=True)
class CountLinks(Safeguard[TwoStageFit]):
    """An outcome proxy of whole numbers loses its log link if a straight line fits it better, as it does a score."""

    name = "count-links"
    source = "simulations of a test score as proxy"

    def choose(self, fit: TwoStageFit) -> Refit[TwoStageFit] | None:
        stages = fit.problem
        scores = stages.first.better_as_lines(fit.space) if fit.method.count_proxies is None else []  # type: ignore[attr-defined]
        if not scores:
            return None
        counts = [name for name in stages.counts if name not in scores]
        return Refit(fit.variant(problem=replace(stages, counts=counts)), f"a line fits {listing(scores)} better")


# What every two-stage method begins with.
FIRST_SAFEGUARDS = (
    CountLinks(),
    CurvedCovariates(),
    SmallSample(),
    WeakProxies(),
    FewUnits(),
    FewEvents(),
    HiddenFactors(),
    Overidentification(),
)


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class RegressionResult(Result):
    """A two-stage regression.

    Attributes:
        coefficients: The second stage's `term`, `estimate` and `std_error`, on the scale of its link
            and in the columns' own units. Only the treatment's have a causal meaning.
    """

    coefficients: pd.DataFrame

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"coefficients": self.coefficients}


@dataclass(frozen=True)
class TwoStageMethod(BridgeMethod):
    """The settings of the first stage.

    Attributes:
        interactions: Add the treatment's products with the covariates and with the treatment proxies.
        count_proxies: The outcome proxies that get a log link. By default, those with three or more
            values that are all whole and not negative, unless a linear model fits them better.
    """

    title: ClassVar[str]
    scale: ClassVar[str]
    estimator: ClassVar[type[TwoStageFit]] = TwoStageFit

    interactions: bool = False
    count_proxies: Sequence[str] | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.interactions, bool):
            raise DataError(f"interactions is {self.interactions!r}; it must be True or False.")
        if self.count_proxies is not None:
            object.__setattr__(self, "count_proxies", tuple(as_names(self.count_proxies, "count_proxies")))

    def require_scale(self, question: Question) -> None:
        if question.scale not in (None, self.scale):
            raise DataError(
                f"The method {self.name!r} estimates the {self.scale.replace('-', ' ')}, and cannot honour "
                f"scale={question.scale!r}. Leave it out, or use method='doubly-robust' or 'g-formula'."
            )

    def answer(self, stages: Stages, question: Question) -> Answer[TwoStageFit]:
        stated = self.estimator(self, stages.rows, question, stages, stated_rank(stages, question.n_confounders))
        return self.guards(question.safeguards).apply(stated.variant())

    def result(
        self, answer: Answer[TwoStageFit], assumptions: Sequence[str], notes: Sequence[str], *checks: Diagnostic
    ) -> RegressionResult:
        fit, first = answer.fit, answer.fit.base.problem.first
        return RegressionResult(
            title=self.title,
            assumptions=(*proxy_assumptions(fit.rows.layout), *assumptions, fit.assumption),
            sample=fit.rows.summary.noting(
                *notes, *fit.base.problem.notes, *(note for each in first.responses for note in each.notes)
            ),
            coefficients=fit.coefficient_table(),
            **fit.result_fields(answer, *checks),
        )
