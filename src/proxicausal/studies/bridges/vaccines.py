"""Vaccine effectiveness in a test-negative study (Li, Shi, Miao and Tchetgen Tchetgen 2024)."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from ...data import Block, Rows, level_text
from ...equations.m_estimation import Equations, Predictor, Quantities, RowFunction, chained, means
from ...errors import DataError, NotIdentifiedError
from ...inference.estimates import Estimates
from ...inference.intervals import ConfidenceSet, Inference
from ...numerics.arrays import NEW_SHARE, Array, independent_columns, weighted_gram
from ...numerics.dual import Dual
from ...results import Effect, Result
from ...safeguards.curved_covariates import CurvedCovariates
from ...safeguards.small_samples import FewEvents, LeverageCorrection
from .parametric.fit import Stack, stated_rank
from .parametric.space import Space, View
from .parametric.terms import NO_ROWS, Terms, log_determinant
from .question import BridgeMethod, Question, proxy_assumptions
from .weighting.fit import RegimeFit
from .weighting.regimes import Regimes
from .weighting.result import WeightingResult
from .weighting.rules import NearestWeights, OwnSlopes, offered


@dataclass(frozen=True, eq=False)
class Negatives(Regimes):
    """Those who test negative stand for the population. The further features mark each arm's."""

    @cached_property
    def space(self) -> Space:
        arms = np.arange(len(self.rows.layout.variable("treatment").levels))[:, None]

        def negatives(block: Block) -> Array:
            return np.asarray((block.values("treatment") == arms) * (block["outcome"].T <= 0) * 1.0).T

        return Space.of(self.rows, further=negatives, width=len(arms))

    @cached_property
    def followers(self) -> list[Array]:
        return [self.space.further]

    @property
    def population(self) -> Array:
        return np.asarray(self.space.further.sum(axis=1))

    @property
    def positives(self) -> Array:
        return np.asarray(self.visits[0].indicators - self.space.further)

    @cached_property
    def arm_grams(self) -> Array:
        """Eₙ I (1 − Y) f f' for each arm."""
        features, groups = self.space.features, self.space.further

        def sums(block: Block) -> Array:
            matrix = features(block)
            return np.array([weighted_gram(matrix, block.weight * inside) for inside in groups.T @ matrix.T])

        return np.asarray(self.rows.reduce(sums, len(groups)) / self.rows.n)

    @cached_property
    def loadings(self) -> Sequence[View]:
        """A moves the result, and W may move the other illnesses, so the factors are counted given the result."""
        view = self.views[0]
        return [replace(view, roles={**view.roles, "covariates": ["covariates", "outcome"]})]


@dataclass(frozen=True, eq=False)
class NegativesFit(RegimeFit):
    """The estimates are log [Eₙ I q Y / Eₙ (1 − Y)], the log odds of a positive test were all in the arm I.

    The weights are q = (1 + exp η)(1 + λ). The linear λ is zero, unless a safeguard has it balance more than η does.
    """

    problem: Negatives

    @cached_property
    def predictors(self) -> list[Predictor]:
        """Each arm's η, and then each arm's λ."""
        etas = [each.padded(len(self.space.gram)) for each in self.treatment_bridges.predictors]
        if not self.line and self.balanced == self.rank:
            return etas + [Predictor(np.zeros(len(self.space.gram)))] * len(etas)
        return etas + list(map(self._linear_term, etas, self.space.further.T, self.problem.arm_grams))

    def _linear_term(self, eta: Predictor, inside: Array, gram: Array) -> Predictor:
        """Solves Eₙ (1 − Y)(I q − 1) H = 0, for all the terms H of an outcome bridge that vary in the arm."""
        space, terms, population = self.space, self.outcome_bridges.terms[0], self.problem.population
        features, given = space.features, _varying(gram, np.hstack([space.constant, terms.covariates]))

        def residuals(block: Block, matrix: Array, linear: Dual, own: Dual) -> list[Dual]:
            return [_weight(matrix @ inside, own, linear) - matrix @ population]

        instruments = terms.instruments(space, self.problem.visits[0].indicators)
        regressors, tests = np.hstack([given, instruments]), np.hstack([given, terms.outcome_proxies])
        equations = Equations(regressors, [tests], residuals, np.zeros(tests.shape[1]), [eta])
        root = equations.search(space.rows, features, evaluations=2)
        if not root.converged:
            raise NotIdentifiedError("Among an arm's negative tests, the two kinds of proxy do not vary together.")
        return equations.solution(space.rows, features, root).fitted

    @cached_property
    def stack(self) -> Stack:
        space, bridges, cases = self.space, self.outcome_bridges, partial(_weighted_cases, self.problem.positives)
        odds = means(space.rows, space.features, cases, self.predictors, self.problem.population)
        if odds.values.min() <= 0:
            raise NotIdentifiedError(
                "The effect is not identified: the weights that balance the negative tests leave an arm with no "
                "positive ones. The proxies are too weakly related to each other, or that arm has too few cases."
            )
        own, slopes = odds.own, 1 / odds.values
        assert own is not None
        gradient = chained(np.diag(slopes), odds.gradient)
        logs = Quantities(np.log(odds.values), gradient, lambda block, matrix: own(block, matrix) * slopes[:, None])
        denominators = bridges.last_denominators if self.line else self.base.denominators
        size = (1 + bridges.terms[0].covariates.shape[1] + bridges.terms[0].factors) * self.rows.n
        return Stack([logs], denominators, size / self.problem.sizes.min(), bridges.terms[0].excess, bridges.spare)

    @property
    def denominators(self) -> Sequence[Quantities]:
        if self.balanced == self.rank:
            return self.treatment_bridges.denominators
        space, terms, found = self.space, self.outcome_bridges.terms[0], []
        instruments = terms.instruments(space, self.problem.visits[0].indicators)
        for inside, gram in zip(space.further.T, self.problem.arm_grams, strict=True):
            given = _varying(gram, np.hstack([space.constant, terms.covariates]))
            found += log_determinant(space, gram, given, terms, instruments, partial(_form, inside))
        return found

    def regression(self, problem: Regimes, on_proxies: bool) -> list[Quantities]:
        """The usual analysis: logistic regression."""
        space, arms = problem.space, problem.visits[0].indicators
        if ("logistic", on_proxies) not in problem.solved:
            terms = Terms.of(problem.views[0])
            regressors = np.hstack([arms, (terms.adjusting_for_proxies() if on_proxies else terms).covariates])
            positive = space.constant[:, 0] - problem.population

            def residuals(block: Block, matrix: Array, predictor: Dual) -> list[Dual]:
                return [predictor.expit() - matrix @ positive]

            # A site or a week with no case has an infinite coefficient, which leaves the treatment's finite.
            equations = Equations(regressors, [regressors], residuals, np.zeros(regressors.shape[1]))
            solution = equations.solution(space.rows, space.features, equations.search(space.rows, space.features))
            problem.solved["logistic", on_proxies] = solution.linear(np.eye(arms.shape[1], regressors.shape[1]))
        return [problem.solved["logistic", on_proxies]]

    def effects(self, *estimates: Estimates) -> list[Effect]:
        ratios = []
        for pair in self.estimand.pairs:
            own, crude, *adjusted = (self._ratio(each, pair) for each in estimates)
            row = self.estimand.unanswered(pair, None)
            ratios.append(replace(row, inference=own, crude=crude, adjusted=next(iter(adjusted), None)))
        return [*ratios, *map(_effectiveness, ratios)]

    def _ratio(self, estimates: Estimates, pair: tuple[int, int]) -> Inference:
        logged = replace(self.estimand, scale="difference").compare(estimates, pair)
        return logged.transformed(np.exp, float(np.exp(logged.estimate)))

    def main_effect(self, estimates: Estimates) -> Inference:
        return self._ratio(estimates, self.estimand.pairs[0])

    @cached_property
    def leverage(self) -> LeverageCorrection:
        """An arm's odds rest on its positive tests, which are few where a vaccine works."""
        if self.line:
            return self.line.leverage
        forms, features = np.array([each.form for each in self.predictors]), self.space.features
        cases, unit = RowFunction(partial(_weighted_cases, self.problem.positives), forms), np.eye(len(forms) // 2)

        def weights(block: Block) -> Array:
            return np.array([each.value for each in cases(block, features(block))]).T

        return LeverageCorrection.of(self.rows, weights, unit, unit)


def _varying(gram: Array, forms: Array) -> Array:
    return forms[:, independent_columns(forms.T @ gram @ forms, NEW_SHARE)]


def _form(form: Array, block: Block, features: Array) -> Array:
    return features @ form


def _weight(member: Array, eta: Dual, linear: Dual) -> Dual:
    # Membership multiplies η too, so that other arms' rows cannot overflow.
    return ((eta * member).exp() + 1.0) * (linear + 1.0) * member


def _weighted_cases(positives: Array, block: Block, features: Array, *predictors: Dual) -> list[Dual]:
    arms = positives.shape[1]
    return list(map(_weight, positives.T @ features.T, predictors[:arms], predictors[arms:]))


def _effectiveness(ratio: Effect) -> Effect:
    own, (crude, adjusted) = (
        _one_minus(ratio.inference),
        (each and _one_minus(each) for each in (ratio.crude, ratio.adjusted)),
    )
    return replace(ratio, term="effectiveness", scale="effectiveness", inference=own, crude=crude, adjusted=adjusted)


def _one_minus(ratio: Inference) -> Inference:
    pieces = ConfidenceSet.union((1 - high, 1 - low) for low, high in ratio.confidence_set)
    return Inference(1 - ratio.estimate, ratio.std_error, -ratio.statistic, ratio.p_value, pieces)


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class VaccineResult(WeightingResult):
    """`tidy()` has each risk ratio, and then each `effectiveness`. The weights are those of the negative tests."""

    def headline(self) -> str:
        found = self.effects[len(self.effects) // 2].inference
        pieces = found.confidence_set
        sentence = f" Effectiveness is {found.estimate:.1%} ({pieces.low:.1%} to {pieces.high:.1%})."
        return super().headline() + sentence * pieces.bounded


@dataclass(frozen=True)
class TestNegative(BridgeMethod):
    """The risk ratio of a rare infection, from those who were tested for it.

    Each arm's treatment bridge q = 1 + exp(t'(1, X, Z)) is fitted on the negative tests alone, by
    Eₙ (1 − Y)(1{A = a} q − 1)(1, X, W) = 0. The risk ratio is Σ A q Y / Σ (1 − A) q Y, or 1 − effectiveness.
    """

    __test__ = False  # pytest would collect it from a user's tests
    name = "test-negative"
    honours = ("contrast", "scale", "n_confounders")
    safeguards = tuple(
        each for each in offered(CurvedCovariates(), True, False) if each.name not in (OwnSlopes.name, FewEvents.name)
    )

    def fit(self, rows: Rows, question: Question) -> Result:
        outcome, treatment = rows.layout.variable("outcome"), rows.layout.variable("treatment")
        if question.scale not in (None, "ratio"):
            raise DataError(
                f"A test-negative study gives only a risk ratio, and cannot honour scale={question.scale!r}."
            )
        if not outcome.levels and (outcome.low, outcome.high, outcome.two_valued) != (0, 1, True):
            raise DataError(f"{outcome.name!r} must be 1 for a positive test and 0 for a negative one, or two labels.")
        if not treatment.levels:
            raise DataError(
                f"{treatment.name!r} is read as a dose; if it marks arms, set treatment_type='categorical'."
            )
        estimand = question.estimand_in(rows.layout, "ratio")
        problem = Negatives(rows, estimand, np.arange(len(treatment.levels)), apart=True)
        cases, rank = problem.space.gram[0] @ problem.positives * rows.n, stated_rank(problem, question.n_confounders)
        if cases.min() < NO_ROWS:
            raise NotIdentifiedError(
                f"No row with {treatment.name}={level_text(treatment.levels[cases.argmin()])} tests positive, so "
                "there is no ratio to estimate."
            )
        problem.require(problem.sizes, rows.layout.width("covariates") + rank, "negative tests")
        guards = self.guards(question.safeguards)
        answer = guards.apply(
            NegativesFit(self, rows, question, problem, rank).variant(nearest=NearestWeights.name in guards)
        )
        return VaccineResult.of(
            answer,
            rows,
            title="Proximal test-negative study",
            assumptions=(
                *proxy_assumptions(rows.layout),
                "The infection is rare, so that those who test negative stand for the population.",
                f"Neither {treatment.name} nor the treatment proxies affect the other illnesses, or who among the ill "
                "is tested.",
                "The risk ratio is the same for everyone; otherwise this is the ratio among those who would be tested.",
                f"{answer.fit.assumption}.",
            ),
        )
