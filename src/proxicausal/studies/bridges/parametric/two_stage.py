"""Two-stage regression: the outcome's model, with predicted outcome proxies in place of the confounder."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from ....data import listing
from ....equations.m_estimation import Quantities, Solution, chained, stacked_estimates, summed
from ....errors import NotIdentifiedError
from ....features.curvature import Curvature
from ....inference.estimates import Estimates
from ....inference.intervals import Inference
from ....numerics.arrays import COLLINEAR_SHARE, Array, residual_forms
from ....results import Effect
from ....results.estimand import Estimand
from ....safeguards.ladder import Remainder
from ....safeguards.overlap import Extrapolation
from ....safeguards.small_samples import LeverageCorrection
from .fit import Stack, StackedFit, spare_moments
from .fourfold import fourfold_stack
from .links import IDENTITY
from .rungs import FurtherTerms
from .stages import Stages
from .terms import Terms, log_determinant

FOURFOLD = FurtherTerms("fourfold tables of the outcome and its proxy", ())


@dataclass(frozen=True, eq=False)
class RegressionFit(StackedFit):
    """The second stage's regressors are the plain ones, any proxies that it conditions on, and then the scores.

    The estimates are each equation's treatment coefficients. Two stages need A and Z to shift the confounder and leave
    its shape alone, which no skewed one allows. So each rung is a bridge in the observed proxies, which needs only
    that the effect is the same for everyone.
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
        if self.rung is FOURFOLD:
            return (
                fourfold_stack(self.problem, self.base.solutions[0].fitted.form) if self.rank == 1 else self.base.stack
            )
        if self.rung:
            return self._bridge_stack(self.rung)
        space, stages, solutions, trusting = self.space, self.problem, self.solutions, self.distrusted is None
        size, proxies = len(solutions[0].coefficients), space.forms("treatment_proxies")
        proxies = proxies[:, space.positions["treatment_proxies"] != self.distrusted]
        return Stack(
            estimates=self._slopes(solutions),
            denominators=[self._denominator],
            size=size,
            excess=stages.first.instruments - (not trusting) - self.rank,
            spare=spare_moments(space, solutions[0], self._adjusted, proxies, self._predicted),
            further=stages.further(solutions, solutions),
            coefficients=[solutions[0].linear(np.eye(size))],
        )

    @cached_property
    def _offered(self) -> tuple[Sequence[Self], Remainder]:
        """A categorical proxy has too few values for a bridge to the odds, unless the confounder has as few."""
        if not self.problem.first.held:
            return super()._offered
        return [self.variant(rung=FOURFOLD, line=self)] if self.rank == 1 else [], Remainder()

    def larger(self, offered: Sequence[FurtherTerms]) -> Sequence[FurtherTerms]:
        """Counts need a bend; a bridge without one would not hold their two stages."""
        if all(each.link is IDENTITY for each in self.problem.first.responses):
            return [FurtherTerms("a bridge in the proxies", [(self.space.constant[:, :0],) * 3]), *offered]
        return [each for each in offered if each.bends]

    def _bridge_stack(self, rung: FurtherTerms) -> Stack:
        line, space, size = self.base, self.space, len(self.space.gram)
        own, plain = Terms.of(line.problem.views[0], self.rank).padded(size), self.problem.plain
        more, arms = Terms(*rung.visits[0]).padded(size), np.hstack([space.forms("treatment"), space.constant])
        terms, fixed = own + more, np.hstack([plain, more.covariates])
        adjusted, instruments = np.hstack([arms, terms.covariates]), terms.instruments(space, arms)
        denominators = log_determinant(space, space.gram, adjusted, terms, instruments)
        regressors, tests = np.hstack([fixed, terms.outcome_proxies]), np.hstack([fixed, instruments])
        solutions = self.problem.bridge(regressors, tests, line.solutions)
        reported = np.eye(regressors.shape[1])[np.r_[: plain.shape[1], fixed.shape[1] + np.arange(self.rank)]]
        return Stack(
            estimates=self._slopes(solutions),
            denominators=denominators,
            size=regressors.shape[1],
            excess=terms.excess,
            spare=spare_moments(space, solutions[0], adjusted, terms.treatment_proxies, terms.outcome_proxies),
            further=[
                each.among_first(len(line.space.gram)) for each in line.problem.further(line.solutions, solutions)
            ],
            coefficients=[solutions[0].linear(reported)],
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
        if self.rung is None:
            return self.problem.first.assumption
        return f"A model with {self.form} follows the confounder's effect on the outcome."

    @property
    def form(self) -> str:
        return self.rung.form if self.rung else "two stages"

    def coefficient_table(self) -> pd.DataFrame:
        stages = self.base.problem
        space, first, (centre, scale) = stages.space, stages.first, stages.units
        fixed = stages.plain.argmax(axis=0).tolist()
        columns = [(space.labels[i], *space.units[i]) for i in fixed]
        if self.rung is FOURFOLD:
            columns.append(
                (f"log odds of {space.labels[first.held[0]] if len(first.responses) == 1 else 'factor 1'}", 0.0, 1.0)
            )
        else:
            columns += [(space.labels[i], 0.0, 1.0) for i in first.held]
            columns += first.score_units(space, self.rank, not self.rung)
        terms, centres, scales = zip(*columns, strict=True)
        to_units, offset = np.diag(scale / np.array(scales)), np.zeros(len(terms))
        if centre is not None:
            to_units[fixed.index(0)] -= scale * np.divide(centres, scales)
            offset[fixed.index(0)] = centre
        found = stacked_estimates(self.space.rows, self.space.features, self.stack.coefficients).linear(
            to_units, offset
        )
        return pd.DataFrame({"term": list(terms), "estimate": found.values, "std_error": found.std_errors})
