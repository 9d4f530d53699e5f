"""One outcome bridge or one treatment bridge, as a step of a stack."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ....data import Block, listing
from ....equations.iv import LinearIV
from ....equations.m_estimation import Equations, Predictor, Quantities, RowValues, Solution, chained, solve_linear
from ....errors import NotIdentifiedError
from ....numerics.arrays import Array, residual_forms
from .assessment import spare_moments
from .space import Space
from .terms import Terms


@dataclass(frozen=True)
class Bridge:
    """A solved bridge. `denominators` holds the log determinants of its first stages, if it has proxies."""

    solution: Solution
    denominators: list[Quantities]


@dataclass(frozen=True)
class Within:
    """One of several `arms`: its indicator, and Eₙ indicator · f f'."""

    inside: Array
    arms: Array
    gram: Array

    @classmethod
    def of(cls, space: Space, inside: Array, arms: Array) -> "Within":
        features = space.features
        return cls(inside, arms, space.rows.gram(lambda block: ((matrix := features(block)).T * (matrix @ inside)).T))


def outcome_bridge(
    space: Space, intercepts: Array, terms: Terms, target: Predictor, within: Within | None = None
) -> Bridge:
    """h = b'(intercepts, X, W), from Eₙ (intercepts, X, Z)(h − target) = 0, over all rows or within one arm."""
    inside, arms, gram = (None, intercepts, space.gram) if within is None else (within.inside, within.arms, within.gram)
    adjusted, instruments = np.hstack([intercepts, terms.covariates]), terms.instruments(space, arms)
    weight = None if inside is None else lambda _, features: features @ inside
    denominators = _log_determinant(space, gram, adjusted, terms, instruments, weight)
    tests, regressors = np.hstack([adjusted, instruments]), np.hstack([adjusted, terms.outcome_proxies])
    return Bridge(solve_linear(gram, tests, regressors, target, inside), denominators)


def disagreement(space: Space, intercepts: Array, terms: Terms, outcome: Predictor) -> Quantities | None:
    """The over-identifying moments of the linear outcome bridge."""
    if not terms.excess:
        return None
    solution = outcome_bridge(space, intercepts, terms, outcome).solution
    adjusted = np.hstack([intercepts, terms.covariates])
    return spare_moments(space, solution, adjusted, terms.treatment_proxies, terms.outcome_proxies)


def average(space: Space, predictor: Predictor, among: Array) -> Quantities:
    """The mean of a predictor over the rows where the form `among` is 1."""
    share, form = space.mean(among), predictor.form
    row = (space.gram @ among / share)[None]
    value = row @ form
    return Quantities(
        value,
        chained(row, predictor.gradient),
        lambda _, features: ((features @ form - value) * (features @ among) / share)[None],
    )


@dataclass(frozen=True)
class Balancing:
    """A treatment bridge: weights, exponential in (intercepts, X, Z), that balance (intercepts, X, W).

    Attributes:
        equations: From the regressors and the test forms, the equations to solve.
        arms: The indicators of all the groups that are weighted, this bridge's among them.
        subject: What is balanced, for messages.
    """

    space: Space
    intercepts: Array
    arms: Array
    equations: Callable[[Array, Array], Equations]
    subject: str

    def solve(self, terms: Terms) -> Bridge:
        space, instruments = self.space, terms.instruments(self.space, self.arms)
        equations = self._equations(terms, instruments)
        root = equations.search(space.rows, space.features)
        if not root.converged:
            raise NotIdentifiedError(f"The treatment bridge has no solution: {self._obstacle(terms)}")
        solution = equations.solution(space.rows, space.features, root)
        adjusted, weight = np.hstack([self.intercepts, terms.covariates]), equations.at(root.point).slope
        weighted = _log_determinant(space, solution.curvature, adjusted, terms, instruments, weight)
        # A few rows with huge weights can be fitted exactly, and make useless proxies look strong.
        plain = _log_determinant(space, space.gram, np.hstack([self.arms, terms.covariates]), terms, instruments, None)
        return Bridge(solution, weighted + plain)

    def _equations(self, terms: Terms, instruments: Array) -> Equations:
        adjusted = np.hstack([self.intercepts, terms.covariates])
        return self.equations(np.hstack([adjusted, instruments]), np.hstack([adjusted, terms.outcome_proxies]))

    def _obstacle(self, terms: Terms) -> str:
        """Add the outcome proxies one by one, the best predicted first, and name the first that cannot be balanced."""
        space, proxies = self.space, self._by_strength(terms)
        plain = self._equations(terms.without_proxies(), proxies[:, :0])
        search = plain.search(space.rows, space.features)
        if not search.converged:
            names = listing(space.names(plain.regressors @ search.point, among=terms.covariates))
            return (
                f"no weights balance {self.subject} even on the covariates, because of separation or extreme values "
                f"in {names}. Keep the rows where the arms overlap, or use method='g-formula'."
            )
        met = 0
        for count in range(1, terms.factors):
            fewer = replace(terms, outcome_proxies=proxies[:, :count])
            if (
                not self._equations(fewer, fewer.instruments(space, self.arms))
                .search(space.rows, space.features)
                .converged
            ):
                break
            met = count
        balanced = dict.fromkeys(name for form in proxies.T[:met] for name in space.names(form))
        along = f" along with {listing(list(balanced))}" if met else ""
        cure = "Leave it out or lower n_confounders if the others suffice" if met else "Find a stronger treatment proxy"
        return (
            f"the outcome proxy {listing(space.names(proxies[:, met]))} cannot be balanced{along} between "
            f"{self.subject}, because the treatment proxies move it too little. {cure}, or use method='g-formula'."
        )

    def _by_strength(self, terms: Terms) -> Array:
        gram, adjusted = self.space.gram, np.hstack([self.arms, terms.covariates])
        before, after = (
            np.diag((net := residual_forms(gram, terms.outcome_proxies, given)).T @ gram @ net)
            for given in (adjusted, np.hstack([adjusted, terms.treatment_proxies]))
        )
        return terms.outcome_proxies[:, np.argsort(after / before)]


def _log_determinant(
    space: Space, gram: Array, adjusted: Array, terms: Terms, instruments: Array, weight: RowValues | None
) -> list[Quantities]:
    """The part of a bridge's log Jacobian determinant that the proxies give, where `gram` is Eₙ weight · f f'.

    Its influence is weight · Ŵ'(Eₙ weight · ŴŴ')⁻¹V, with Ŵ and V the first stage's net fits and residuals.
    """
    if not terms.factors:
        return []
    try:
        first_stage = LinearIV.solve(gram, np.zeros(len(gram)), adjusted, terms.outcome_proxies, instruments)
    except NotIdentifiedError as error:
        names = listing([name for form in terms.outcome_proxies.T for name in space.names(form)])
        raise NotIdentifiedError(
            f"The outcome proxies ({names}) must vary with the treatment proxies, beyond the treatment and the "
            "covariates, and here they do not at all."
        ) from error
    leverage, residuals = first_stage.leverage[:, -terms.factors :].T, first_stage.first_stage_residuals.T

    def influence(block: Block, features: Array) -> Array:
        products = np.einsum("ij,ij->j", leverage @ features.T, residuals @ features.T)
        return np.asarray(products if weight is None else products * weight(block, features))[None]

    return [Quantities(np.zeros(1), own=influence)]
