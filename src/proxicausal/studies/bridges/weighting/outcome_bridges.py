"""Linear outcome bridges, fitted backwards (Ying, Miao, Shi and Tchetgen Tchetgen 2023).

From h = Y after the last visit, each visit's h = b'(1, X̄, W̄) solves Eₙ (1, X̄, Z̄)(h − the later h) = 0.
The histories have an intercept each, and share their slopes unless they are given their own.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ....equations.m_estimation import Partly, Predictor, Quantities, Solution, chained, solve_linear, summed
from ....numerics.arrays import Array, canonical_forms, independent_columns, residual_forms
from ....safeguards.weak_proxies import STRONG_F
from ..linear.design import SPARSE_ROWS
from ..parametric.fit import spare_moments
from ..parametric.space import Space
from ..parametric.terms import NO_ROWS, Terms, log_determinant
from .regimes import Regimes

# The usual least for a regression that is to predict other rows (Harrell 2015).
ROWS_A_COEFFICIENT = 10

# A visit, and the position of a history among the visit's.
History = tuple[int, int]


@dataclass(frozen=True)
class OwnBridge:
    """The forms of a bridge within one history's rows, which are marked by `inside` and have the `gram`.

    Attributes:
        borrowed: The covariates that vary too little there, and so keep the shared slopes.
    """

    inside: Array
    gram: Array
    adjusted: Array
    terms: Terms
    instruments: Array
    borrowed: Array

    @classmethod
    def of(cls, regimes: Regimes, history: History, terms: Terms, instruments: Array) -> "OwnBridge":
        space, gram = regimes.space, regimes.grams[history]
        inside = regimes.visits[history[0]].indicators[:, history[1]]
        own = terms.level_rows(space, inside[:, None])[:, 0] > (NO_ROWS if regimes.apart else SPARSE_ROWS - NO_ROWS)
        adjusted = np.hstack([space.constant, terms.covariates[:, own]])
        keep = independent_columns(adjusted.T @ gram @ adjusted)
        own[own] = keep[1:]
        return cls(inside, gram, adjusted[:, keep], terms, instruments, np.flatnonzero(~own))

    @property
    def size(self) -> float:
        """Its coefficients, over its share of the rows."""
        return float((self.adjusted.shape[1] + self.terms.factors) / self.gram[0, 0])

    def is_firm(self, rows: float) -> bool:
        """Whether the history has rows enough for it, and a first stage that is strong there too."""
        if self.size * ROWS_A_COEFFICIENT > rows or not self.terms.factors:
            return self.size * ROWS_A_COEFFICIENT <= rows
        proxies = np.hstack([self.adjusted, self.instruments]), np.hstack([self.adjusted, self.terms.outcome_proxies])
        if not all(independent_columns(forms.T @ self.gram @ forms).all() for forms in proxies):
            return False
        net = (residual_forms(self.gram, forms[:, self.adjusted.shape[1] :], self.adjusted) for forms in proxies)
        explained = canonical_forms(self.gram, *net)[2][-1] ** 2
        return bool(rows * self.gram[0, 0] * explained > STRONG_F * (1 - explained))

    def denominators(self, space: Space) -> list[Quantities]:
        inside = self.inside
        return log_determinant(space, self.gram, self.adjusted, self.terms, self.instruments, lambda _, f: f @ inside)

    def solve(self, target: Predictor, borrowed: Predictor, partly: Partly | None = None) -> Predictor:
        tests, regressors = (
            np.hstack([self.adjusted, each]) for each in (self.instruments, self.terms.outcome_proxies)
        )
        if not len(self.borrowed):
            return solve_linear(self.gram, tests, regressors, target, self.inside, partly).fitted
        rest = Predictor.combination([target, borrowed], [1, -1])
        return Predictor.combination(
            [solve_linear(self.gram, tests, regressors, rest, self.inside, partly).fitted, borrowed], [1, 1]
        )


@dataclass(frozen=True)
class OutcomeBridges:
    """Every regime's bridges. The histories in `separate` have slopes of their own. A `target` stands for Y."""

    regimes: Regimes
    terms: Sequence[Terms]
    separate: Collection[History] = ()
    target: Predictor | None = None

    @cached_property
    def _instruments(self) -> list[Array]:
        every = zip(self.terms, self.regimes.spaces, self.regimes.visits, strict=True)
        return [terms.instruments(space, visit.indicators) for terms, space, visit in every]

    def _adjusted(self, t: int) -> Array:
        return np.hstack([self.regimes.visits[t].indicators, self.terms[t].covariates])

    @cached_property
    def _shared_denominators(self) -> list[list[Quantities]]:
        regimes = self.regimes
        regimes.rows.require(self._adjusted(-1).shape[1] + self.terms[-1].factors)
        return [
            log_determinant(space, space.gram, self._adjusted(t), terms, self._instruments[t], regimes.members(t))
            for t, (terms, space) in enumerate(zip(self.terms, regimes.spaces, strict=True))
        ]

    @cached_property
    def _shared(self) -> list[tuple[Solution, Predictor]]:
        """Each visit's fit with shared slopes, and its h without the intercepts."""
        found: list[tuple[Solution, Predictor]] = []
        for t, _ in reversed(list(enumerate(self._shared_denominators))):  # they refuse a singular first stage
            solution = self._solve_shared(t, found[0][1] if found else self.target or self.regimes.outcome)
            found.insert(0, (solution, solution.part(slice(len(self.regimes.visits[t].histories), None))))
        return found

    def _solve_shared(self, t: int, target: Predictor, partly: Partly | None = None) -> Solution:
        regimes, proxies = self.regimes, (self._instruments[t], self.terms[t].outcome_proxies)
        tests, regressors = (np.hstack([self._adjusted(t), each]) for each in proxies)
        inside = regimes.visits[t].indicators.sum(axis=1) if regimes.thinned else None
        return solve_linear(regimes.spaces[t].gram, tests, regressors, target, inside, partly)

    def _within(self, history: History) -> OwnBridge:
        return OwnBridge.of(self.regimes, history, self.terms[history[0]], self._instruments[history[0]])

    def firm_histories(self) -> list[History]:
        """Those that can carry slopes of their own, as all before them could."""
        firm: dict[History, bool] = {}
        for regime in self.regimes.separable:
            for history in enumerate(self.regimes.followed[regime].tolist()):
                if history not in firm:
                    firm[history] = self._within(history).is_firm(self.regimes.rows.effective_n)
                if not firm[history]:
                    break
        return [history for history in firm if firm[history]]

    @cached_property
    def own(self) -> dict[History, OwnBridge]:
        return {each: self._within(each) for each in (self.regimes.grams if self.regimes.apart else self.separate)}

    @cached_property
    def chains(self) -> tuple[list[Predictor], Array]:
        """Each distinct h, and the outcome; and for each regime, the positions of its own among them, in order."""
        regimes, count = self.regimes, len(self.terms)
        predictors = [*(slopes for _, slopes in self._shared), self.target or regimes.outcome]
        chains = np.tile(np.arange(count + 1), (len(regimes.wanted), 1))
        for regime in regimes.separable:
            for t, at in reversed(list(enumerate(regimes.followed[regime].tolist()))):
                if bridge := self.own.get((t, at)):
                    borrowed = self._shared[t][0].part(len(regimes.visits[t].histories) + bridge.borrowed)
                    predictors.append(bridge.solve(predictors[chains[regime, t + 1]], borrowed))
                    chains[regime, t] = len(predictors) - 1
        if regimes.treated is not None:
            chains[regimes.treated] = count
        return predictors, chains

    @property
    def _sharing(self) -> Array:
        """For each regime and visit, whether its h has the shared slopes."""
        return np.asarray(self.chains[1][:, :-1] < len(self.terms))

    @property
    def denominators(self) -> list[Quantities]:
        own = [each for bridge in self.own.values() for each in bridge.denominators(self.regimes.space)]
        return own + [each for t in np.flatnonzero(self._sharing.any(axis=0)) for each in self._shared_denominators[t]]

    @property
    def last_denominators(self) -> list[Quantities]:
        return self._shared_denominators[-1]

    @property
    def size(self) -> float:
        return max([self._adjusted(-1).shape[1] + self.terms[-1].factors, *(each.size for each in self.own.values())])

    @property
    def spare(self) -> list[Quantities]:
        """The over-identifying moments of the last shared bridge."""
        space, terms = self.regimes.spaces[-1], self.terms[-1]
        return spare_moments(
            space, self._shared[-1][0], self._adjusted(-1), terms.treatment_proxies, terms.outcome_proxies
        )

    def standardised(self) -> Quantities:
        """The g-formula: the population's mean of each regime's first h, plus the intercepts that it lacks."""
        regimes, (predictors, chains) = self.regimes, self.chains
        among, firsts = regimes.population, chains[:, 0]
        row = regimes.space.gram @ among / regimes.space.mean(among)
        forms, weight = np.array([predictors[i].form for i in firsts]), among / regimes.space.mean(among)
        averages = values = forms @ row
        gradients = [chained(np.outer(firsts == i, row), predictors[i].gradient) for i in np.unique(firsts)]
        for (solution, _), at, sharing in zip(self._shared, regimes.followed.T, self._sharing.T, strict=True):
            intercepts = solution.linear(np.eye(len(solution.coefficients))[at] * sharing[:, None])
            values, gradients = values + intercepts.values, [*gradients, intercepts.gradient]
        centred = forms - np.outer(averages, regimes.space.constant)
        if np.array_equal(among, regimes.space.constant[:, 0]):
            return Quantities(values, summed(gradients), lambda _, f: centred @ f.T)
        return Quantities(values, summed(gradients), lambda _, f: (centred @ f.T) * (f @ weight))

    @property
    def arm_forms(self) -> Array:
        """For a single treatment, each arm's whole h, one a row."""
        predictors, chains = self.chains
        return np.array([predictors[i].form if i else self._shared[0][0].fitted.form for i in chains[:, 0]])
