"""Treatment bridges: weights, exponential in (X, Z), that balance (X, W).

With shared slopes they go forwards: qₜ = qₜ₋₁ (1 + exp(±ηₜ)), with the sign of the treatment, makes each history's
rows stand for all who shared it until the visit before, and makes the two arms agree on (X̄, W̄) (Cui et al. 2024;
Ying et al. 2023). An arm apart has weights P + exp(η), where P marks the population, and agrees with that population.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import accumulate
from operator import mul

import numpy as np

from ....data import Block, level_text, listing
from ....equations.m_estimation import Equations, Predictor, Quantities, RowFunction, RowValues, stacked_estimates
from ....errors import NotIdentifiedError
from ....numerics.arrays import Array
from ....numerics.dual import Dual
from ....numerics.newton import BRIEF_SEARCH
from ....safeguards.weak_proxies import STRONG_F
from ..parametric.space import Space
from ..parametric.terms import NO_ROWS, Terms, log_determinant
from .regimes import Regimes

Weights = Callable[[Array, Sequence[Dual]], list[Dual]]


@dataclass(frozen=True)
class TreatmentBridges:
    """Solved bridges.

    Attributes:
        weights: From the features and the `predictors`, each row's qₜ for its own history, at each visit.
        unbalanced: The covariate levels that were left out because an arm lacks them.
    """

    space: Space
    weights: Weights
    predictors: Sequence[Predictor]
    denominators: Sequence[Quantities]
    unbalanced: Sequence[str]

    @classmethod
    def fit(cls, regimes: Regimes, terms: Sequence[Terms], lenient: bool) -> "TreatmentBridges":
        """A `lenient` fit leaves out the levels that an arm lacks, and gives up soon."""
        solver = Balancer(regimes, lenient, [], [], [])
        weights = _apart(solver, terms[0]) if regimes.apart else _shared(solver, terms)
        return cls(
            regimes.space, weights, solver.predictors, solver.denominators, list(dict.fromkeys(solver.unbalanced))
        )

    @cached_property
    def are_firm(self) -> bool:
        """One pass: whether every first stage is strong, also under the weights, of which a few may dominate."""
        if not self.denominators:
            return True
        found = stacked_estimates(self.space.rows, self.space.features, self.denominators)
        return bool(np.diag(found.covariance).max() * STRONG_F < 1)

    @property
    def final(self) -> RowValues:
        """Each row's weight at the last visit."""
        weights, forms = self.weights, np.array([each.form for each in self.predictors])
        function = RowFunction(lambda _, features, *inputs: weights(features, inputs), forms)
        return lambda block, features: function(block, features)[-1].value


@dataclass(frozen=True)
class Balancer:
    """Solves one bridge after another, and keeps what they give."""

    regimes: Regimes
    lenient: bool
    predictors: list[Predictor]
    denominators: list[Quantities]
    unbalanced: list[str]

    def solve(
        self, t: int, terms: Terms, intercepts: Array, groups: Array, write: Callable[..., Equations], subject: str
    ) -> None:
        """`write` makes the equations from the regressors and the tests. They weight the rows in the `groups`."""
        space, visit = self.regimes.spaces[t], self.regimes.visits[t]
        if self.lenient:
            terms = self._without_absent_levels(terms, groups)
        adjusted, instruments = np.hstack([intercepts, terms.covariates]), terms.instruments(space, visit.indicators)
        equations = write(np.hstack([adjusted, instruments]), np.hstack([adjusted, terms.outcome_proxies]))
        root = equations.search(*space.searched, BRIEF_SEARCH if self.lenient else None)
        if not root.converged:
            raise NotIdentifiedError(self._obstacle(terms, equations.regressors @ root.point, subject))
        solution, slope = equations.solution(space.rows, space.features, root), equations.at(root.point).slope
        self.predictors.append(solution.fitted)
        self.denominators.extend(log_determinant(space, solution.curvature, adjusted, terms, instruments, slope))
        # A few rows with huge weights can be fitted exactly, and make useless proxies look strong.
        plain = np.hstack([visit.indicators, terms.covariates])
        self.denominators.extend(log_determinant(space, space.gram, plain, terms, instruments, self.regimes.members(t)))

    def _without_absent_levels(self, terms: Terms, groups: Array) -> Terms:
        space = self.regimes.space
        absent = terms.level_rows(space, groups).min(axis=1) < NO_ROWS
        wanted = terms.level_rows(space, self.regimes.population[:, None])[:, 0] > NO_ROWS
        self.unbalanced.extend(space.labels[i] for i in terms.covariates.argmax(axis=0)[absent & wanted])
        return replace(terms, covariates=terms.covariates[:, ~absent])

    def _obstacle(self, terms: Terms, predictor: Array, subject: str) -> str:
        space = self.regimes.space
        if terms.factors:
            names = listing(list(dict.fromkeys(name for form in terms.outcome_proxies.T for name in space.names(form))))
            return (
                f"The treatment bridge has no solution: no weights of its form balance the covariates and {names} "
                f"between {subject}. Use the safeguard 'nearest-weights', or method='g-formula'."
            )
        return (
            f"The treatment bridge has no solution: no weights balance {subject} even on the covariates, because of "
            f"separation or extreme values in {listing(space.names(predictor, among=terms.covariates))}. Keep the "
            "rows where the arms overlap, or use method='g-formula'."
        )


def _shared(solver: Balancer, terms: Sequence[Terms]) -> Weights:
    regimes, signs = solver.regimes, []
    for t, (visit, own) in enumerate(zip(regimes.visits, terms, strict=True)):
        siblings = visit.histories[:, None] ^ 1 == visit.histories
        undecided = siblings.any(axis=1)  # a history that could not have gone the other way needs no weight
        turn = (2 * (visit.histories & 1) - 1)[undecided]
        taken, other = visit.indicators[:, undecided], (visit.indicators @ siblings)[:, undecided]
        signs.append(taken @ turn)
        start = turn * np.log(regimes.space.gram[0] @ other / (regimes.space.gram[0] @ taken))
        write = partial(_shared_equations, np.array(signs), (taken + other) * turn, start, tuple(solver.predictors))
        name = regimes.rows.layout.variable(f"{visit.prefix}treatment").name
        solver.solve(t, own, taken, taken @ (turn[:, None] == [-1, 1]), write, f"the arms of {name!r}")
    return partial(_running_weights, np.array(signs))


def _shared_equations(
    signs: Array, change: Array, start: Array, earlier: Sequence[Predictor], regressors: Array, tests: Array
) -> Equations:
    """Eₙ [± qₜ H − qₜ₋₁ (H(1) − H(0))] = 0, where only the intercepts in H `change` with the treatment."""

    def residuals(block: Block, features: Array, predictor: Dual, *inputs: Dual) -> list[Dual]:
        *_, before, weight = Dual(np.ones(len(block))), *_running_weights(signs, features, [*inputs, predictor])
        return [weight * (features @ signs[-1]), -before]

    padding = np.eye(len(start), tests.shape[1])
    return Equations(regressors, [tests, change @ padding], residuals, start @ padding, earlier)


def _running_weights(signs: Array, features: Array, predictors: Sequence[Dual]) -> list[Dual]:
    """Each qₜ. A sign of 0 marks a row whose treatment was certain."""
    pairs = zip(predictors, signs @ features.T, strict=True)
    return list(accumulate(((predictor * sign).exp() * np.abs(sign) + 1.0 for predictor, sign in pairs), mul))


def _apart(solver: Balancer, terms: Terms) -> Weights:
    regimes, estimand = solver.regimes, solver.regimes.estimand
    space, population, arms = regimes.space, regimes.population, regimes.followers[0].T[regimes.separable]
    for regime, inside in zip(regimes.separable, arms, strict=True):
        start = np.log(space.mean(population) / space.mean(inside) - (regimes.treated is None))
        target = "all the rows" if regimes.treated is None else "the treated"
        subject = f"the rows with {estimand.treatment}={level_text(estimand.values[regime])} and {target}"
        write = partial(_arm_equations, inside, population, start)
        solver.solve(0, terms, space.constant, inside[:, None], write, subject)
    return partial(_arm_weights, arms, population)


def _arm_equations(inside: Array, population: Array, start: float, regressors: Array, tests: Array) -> Equations:
    """Eₙ (I q − P) H = 0."""

    def residuals(block: Block, features: Array, predictor: Dual) -> list[Dual]:
        weight = _arm_weights(inside[None], population, features, [predictor])[0]
        return [weight * (features @ inside) - features @ population]

    return Equations(regressors, [tests], residuals, start * np.eye(tests.shape[1])[0])


def _arm_weights(arms: Array, population: Array, features: Array, predictors: Sequence[Dual]) -> list[Dual]:
    # Membership multiplies the predictor too, so that other arms' rows cannot overflow.
    pairs = zip(predictors, arms @ features.T, strict=True)
    return [sum(((predictor * member).exp() * member for predictor, member in pairs), Dual(features @ population))]
