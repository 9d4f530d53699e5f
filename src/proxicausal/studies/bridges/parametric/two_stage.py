"""Two-stage regression: the outcome's model, with predicted outcome proxies in place of the confounder."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, ClassVar, Protocol

import numpy as np
import pandas as pd

from ....data import as_names, level_text, listing
from ....equations.m_estimation import Predictor, Quantities, Solution, chained, summed
from ....errors import DataError, NotIdentifiedError
from ....inference.estimates import Estimates
from ....inference.intervals import Inference
from ....numerics.arrays import COLLINEAR_SHARE, Array, residual_forms
from ....results import Diagnostics, Effect, Result
from ....results.estimand import arm_pairs, dose_pair
from ....safeguards.small_samples import may_be_scarce
from ..question import BridgeMethod, Question, proxy_assumptions
from .assessment import Assessment, Model, for_comparison, spare_moments
from .factors import CERTAIN_FACTOR_LEVEL
from .first_stage import FirstStage
from .space import Space


@dataclass(frozen=True)
class TwoStageMethod(BridgeMethod):
    """The settings of the first stage.

    Attributes:
        interactions: Add the treatment's products with the covariates and with the treatment proxies.
        count_proxies: The outcome proxies that get a log link. By default, those with three or more
            values that are all whole and not negative, unless a linear model fits them better.
    """

    certain_factor_level: ClassVar[float] = CERTAIN_FACTOR_LEVEL

    interactions: bool = False
    count_proxies: Sequence[str] | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.interactions, bool):
            raise DataError(f"interactions is {self.interactions!r}; it must be True or False.")
        if self.count_proxies is not None:
            object.__setattr__(self, "count_proxies", tuple(as_names(self.count_proxies, "count_proxies")))

    def require_scale(self, question: Question, own: str) -> None:
        if question.scale not in (None, own):
            raise DataError(
                f"The method {self.name!r} estimates the {own.replace('-', ' ')}, and cannot honour "
                f"scale={question.scale!r}. Leave it out, or use method='doubly-robust' or 'g-formula'."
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


class OutcomeModel(Protocol):
    """A second stage, which may have several equations with the same regressors; the first is the main one."""

    @property
    def units(self) -> tuple[float | None, float]:
        """The centre and the scale that put the predictor in the outcome's units; no centre without an intercept."""

    def fit(self, regressors: Array) -> list[Solution]: ...

    def further(self, solutions: Sequence[Solution]) -> list[Quantities]:
        """Whatever else is to be estimated along with the coefficients."""

    def describe(self, equation: int, effect: Effect) -> Effect:
        """A row of `tidy()`, from the difference in one equation's predictor."""


@dataclass(frozen=True)
class TwoStage:
    """The second stage's regressors are the treatment, the adjustments, and then the scores.

    The estimates are each equation's treatment coefficients, all those of the first, and the model's further ones.
    """

    space: Space
    first: FirstStage
    outcome: OutcomeModel
    crude: Sequence[Solution]
    question: Question

    @classmethod
    def fit(
        cls, space: Space, outcome: OutcomeModel, method: TwoStageMethod, question: Question, logistic: bool = False
    ) -> "TwoStage":
        space.rows.require(len(space.owners))
        crude = outcome.fit(_fixed_regressors(space, outcome))
        first = FirstStage.fit(
            space, method.count_proxies, question.n_confounders, method.certain_factor_level, logistic
        )
        return cls(space, first, outcome, crude, question)

    def _model(self, one_more: bool = False, distrusted: int | None = None) -> Model:
        """With `one_more` factor than were found, or with one treatment proxy allowed to affect the outcome."""
        space, scores, proxies = self.space, self.first.scores(one_more), self.space.forms("treatment_proxies")
        plain = _fixed_regressors(space, self.outcome)
        suspects = proxies[:, [] if distrusted is None else [distrusted]]
        fixed = np.column_stack([plain, *(space.indicators[i] for i in self.first.held), suspects])
        adjusted = fixed if self.outcome.units[0] is not None else np.hstack([fixed, space.constant])
        predicted = np.column_stack([each.form for each in scores])
        denominator = self._log_determinant(scores, residual_forms(space.gram, predicted, adjusted))
        solutions = [each.with_generated(scores) for each in self.outcome.fit(np.hstack([fixed, predicted]))]
        reported = np.eye(len(solutions[0].coefficients))
        if one_more:  # every model reports as many numbers, so that its sets can be joined to the others'
            reported = reported[:-1]
        if distrusted is not None:
            reported = np.delete(reported, fixed.shape[1] - 1, axis=0)
        return Model(
            own=[*self._slopes(solutions), solutions[0].linear(reported), *self.outcome.further(solutions)],
            crude=self._slopes(self.crude),
            denominators=[denominator],
            coefficients=len(reported),
            excess=self.first.instruments - suspects.shape[1] - len(scores),
            spare=spare_moments(space, solutions[0], adjusted, proxies, predicted) if distrusted is None else None,
        )

    def _slopes(self, solutions: Sequence[Solution]) -> list[Quantities]:
        width = self.space.layout.width("treatment")
        return [each.linear(self.outcome.units[1] * np.eye(width, len(each.coefficients))) for each in solutions]

    def _log_determinant(self, scores: Sequence[Predictor], net: Array) -> Quantities:
        """½ log det Eₙ SS' for the scores net of the other regressors; with one proxy of each kind, log |γ_Z|."""
        gram, layout = self.space.gram, self.space.layout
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

    @cached_property
    def assessment(self) -> Assessment:
        rivals = (partial(self._model, distrusted=j) for j in range(self.space.layout.width("treatment_proxies")))
        space, found = self.space, Assessment.of(self.space, self._model())
        if may_be_scarce(space.rows):
            net = residual_forms(
                space.gram, space.forms("treatment"), np.hstack([space.constant, space.forms("covariates")])
            )
            leverages = net @ np.linalg.inv(net.T @ space.gram @ net)
            found = found.with_scarcity(space, space.features, np.tile(leverages, len(self.crude)), means=False)
        if self.first.factors.hinted:
            found = found.beside(space, [partial(self._model, one_more=True)])
        return found.guarded(space, rivals, self.first.factors.unmet)

    @cached_property
    def _contrasts(self) -> tuple[list[str], Array]:
        """The label of each comparison, and its row on the treatment's coefficients."""
        treatment, contrast = self.space.layout.variable("treatment"), self.question.contrast
        if treatment.levels:
            pairs, basis = arm_pairs(treatment, contrast), np.eye(len(treatment.levels))[:, 1:]
            labels = [f"{level_text(treatment.levels[b])} vs {level_text(treatment.levels[a])}" for a, b in pairs]
            return labels, np.array([basis[b] - basis[a] for a, b in pairs])
        low, high = (0.0, 1.0) if contrast is None else dose_pair(contrast)
        label = "per unit" if contrast is None else f"{level_text(high)} vs {level_text(low)}"
        return [label], np.array([[(high - low) / treatment.scale]])

    def _effects(self, assessment: Assessment) -> list[Effect]:
        outcome, treatment = (self.space.layout.variable(role).name for role in ("outcome", "treatment"))
        labels, rows = self._contrasts
        rows = np.kron(np.eye(len(self.crude)), rows)
        own, crude = (
            each.linear(rows @ np.eye(rows.shape[1], len(each.values))).infer(self.question.alpha)
            for each in (assessment.estimates, assessment.crude)
        )
        return [
            self.outcome.describe(
                i // len(labels), Effect(treatment, *pair, outcome, treatment, labels[i % len(labels)])
            )
            for i, pair in enumerate(zip(own, crude, strict=True))
        ]

    def _coefficients(self) -> pd.DataFrame:
        space, (centre, scale) = self.space, self.outcome.units
        fixed = _fixed_regressors(space, self.outcome).argmax(axis=0).tolist()
        columns = [(space.labels[i], *space.units[i]) for i in fixed]
        columns += [(space.labels[i], 0.0, 1.0) for i in self.first.held] + self.first.score_units(space)
        terms, centres, scales = zip(*columns, strict=True)
        to_units, offset = np.diag(scale / np.array(scales)), np.zeros(len(terms))
        if centre is not None:
            to_units[fixed.index(0)] -= scale * np.divide(centres, scales)
            offset[fixed.index(0)] = centre
        estimates, start = self.assessment.estimates, len(self.assessment.crude.values)
        at = slice(start, start + len(terms))
        found = Estimates(
            to_units @ estimates.values[at] + offset, to_units @ estimates.covariance[at, at] @ to_units.T
        )
        return pd.DataFrame({"term": list(terms), "estimate": found.values, "std_error": found.std_errors})

    def result(self, title: str, method: str, assumptions: Sequence[str], notes: Sequence[str]) -> RegressionResult:
        space, factors, alpha = self.space, self.first.factors, self.question.alpha
        effects = self._effects(self.assessment)
        one_more: Inference | None = None
        if factors.count < factors.most:
            one_more = for_comparison(space, partial(self._model, one_more=True), self._effects)
        main = np.kron(np.eye(len(self.crude))[0], self._contrasts[1][0])
        return RegressionResult(
            title=title,
            method=method,
            effects=tuple(effects),
            diagnostics=Diagnostics(
                [*self.assessment.diagnostics(space, effects[0], main, alpha), factors.verdict(one_more)]
            ),
            assumptions=(*proxy_assumptions(space.layout), *assumptions, self.first.assumption),
            sample=space.rows.summary.noting(*notes, *(note for each in self.first.responses for note in each.notes)),
            alpha=alpha,
            seed=self.question.seed,
            details={
                "n_confounders": factors.count,
                "strength": self.assessment.estimates.strength,
                "with_one_more_confounder": one_more,
            },
            coefficients=self._coefficients(),
        )


def _fixed_regressors(space: Space, outcome: OutcomeModel) -> Array:
    intercept = [] if outcome.units[0] is None else [space.constant]
    return np.hstack([space.forms("treatment"), *intercept, space.forms("covariates")])
