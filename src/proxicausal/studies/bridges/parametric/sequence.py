"""Bridges for a sequence of binary treatments (Ying, Miao, Shi and Tchetgen Tchetgen 2023).

One treatment is a sequence of length one, and gives the estimators of Cui et al. (2023).

Outcome bridges go backwards from g = Y: at each visit, the later g is fitted as an intercept for each
treatment history plus a new g, linear in the covariates and outcome proxies so far. Treatment bridges
go forwards: qₜ = qₜ₋₁ (1 + exp(±ηₜ)), with the sign of the treatment, makes each history's rows stand
for all those who shared it until the visit before, and makes the two arms agree on (X, W).
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import accumulate
from operator import mul

import numpy as np

from ....data import Block
from ....equations.m_estimation import Equations, Predictor, Quantities, RowFunction, RowValues, chained, means, summed
from ....numerics.arrays import Array
from ....numerics.dual import Dual
from .assessment import Model
from .bridges import Balancing, Bridge, average, disagreement, outcome_bridge
from .space import Space
from .terms import Terms


@dataclass(frozen=True)
class Visit:
    """The treatment histories seen up to one visit.

    Attributes:
        histories: Each as a binary number whose last digit is this visit's treatment, in rising order.
        indicators: Their forms, one a column.
    """

    treatment: str
    histories: Array
    indicators: Array

    @cached_property
    def _siblings(self) -> Array:
        """Which pairs of histories differ at this visit alone."""
        return self.histories[:, None] ^ 1 == self.histories

    @cached_property
    def undecided(self) -> Array:
        """The histories that could have gone either way. The others need no weight."""
        return np.asarray(self._siblings.any(axis=1))

    @cached_property
    def signs(self) -> Array:
        return (2 * (self.histories & 1) - 1) * self.undecided

    @property
    def others(self) -> Array:
        """For each history, the indicator of the one that took the other treatment."""
        return self.indicators @ self._siblings


@dataclass(frozen=True)
class Fitted:
    """A model for the mean outcome, in standard units, under each of some treatments.

    Attributes:
        weights: Each row's treatment bridge, at the treatment that it had.
        outcome_forms: For each treatment, its outcome bridge.
        unbalanced: The covariate levels that had to be left out of a bridge.
    """

    model: Model
    weights: RowValues | None
    outcome_forms: Array | None
    unbalanced: Sequence[str]


@dataclass(frozen=True)
class Regimes:
    """The mean outcome under some whole histories, `wanted`."""

    space: Space
    visits: Sequence[Visit]
    wanted: Array
    _unbalanced: dict[str, None] = field(default_factory=dict, init=False)

    def fit(self, outcome_terms: Sequence[Terms] | None, treatment_terms: Sequence[Terms] | None) -> Fitted:
        """With terms for each visit's outcome bridge, or for its treatment bridge, or for both."""
        both = [terms for terms in (outcome_terms, treatment_terms) if terms is not None]
        widest = max((terms[-1] for terms in both), key=lambda terms: terms.treatment_proxies.shape[1])
        last = self.visits[-1].indicators
        coefficients = last.shape[1] + max(terms[-1].covariates.shape[1] + terms[-1].factors for terms in both)
        self.space.rows.require(coefficients)
        outcome = self._outcome_bridges(outcome_terms) if outcome_terms else []
        treatment = self._treatment_bridges(treatment_terms) if treatment_terms else []
        model = Model(
            own=[self._weighted(outcome, treatment) if treatment else self._standardised(outcome)],
            crude=[self._standardised(self._outcome_bridges([terms.without_proxies() for terms in both[0]]))],
            denominators=[each for bridge in (*outcome, *treatment) for each in bridge.denominators],
            coefficients=coefficients,
            excess=widest.excess,
            spare=disagreement(self.space, last, widest, self._outcome),
        )
        forms = np.array([outcome[-1].solution.fitted.form] * len(self.wanted)) if outcome else None
        return Fitted(model, self._weights(treatment) if treatment else None, forms, list(self._unbalanced))

    @property
    def _outcome(self) -> Predictor:
        return Predictor(self.space.forms("outcome")[:, 0])

    @cached_property
    def _followed(self) -> list[Array]:
        """For each visit, which of its histories each wanted one begins with (one row a wanted one)."""
        last = len(self.visits) - 1
        return [1.0 * (self.wanted[:, None] >> last - t == visit.histories) for t, visit in enumerate(self.visits)]

    @cached_property
    def _signs(self) -> Array:
        return np.array([visit.indicators @ visit.signs for visit in self.visits])

    def _outcome_bridges(self, terms: Sequence[Terms]) -> list[Bridge]:
        bridges, target = [], self._outcome
        for visit, own in zip(reversed(self.visits), reversed(terms), strict=True):
            bridges.append(outcome_bridge(self.space, visit.indicators, own, target))
            target = _slopes(bridges[-1], visit)
        return bridges[::-1]

    def _treatment_bridges(self, terms: Sequence[Terms]) -> list[Bridge]:
        bridges: list[Bridge] = []
        for t, (visit, own) in enumerate(zip(self.visits, terms, strict=True)):
            arms = visit.indicators @ (visit.signs[:, None] == [-1, 1])
            shared, lost = own.shared_by(self.space, arms, arms.sum(axis=1))
            self._unbalanced.update(dict.fromkeys(lost))
            equations = partial(self._equations, t, [bridge.solution.fitted for bridge in bridges])
            intercepts, subject = visit.indicators[:, visit.undecided], f"the arms of {visit.treatment!r}"
            bridges.append(Balancing(self.space, intercepts, visit.indicators, equations, subject).solve(shared))
        return bridges

    def _equations(self, t: int, earlier: Sequence[Predictor], regressors: Array, tests: Array) -> Equations:
        """Eₙ [± qₜ H − qₜ₋₁ (H(1) − H(0))] = 0, where only the intercepts in H change with the treatment."""
        visit, signs = self.visits[t], self._signs[: t + 1]
        own, other = visit.indicators[:, visit.undecided], visit.others[:, visit.undecided]
        turn, count = visit.signs[visit.undecided], own.shape[1]
        change, start = np.zeros_like(tests), np.zeros(tests.shape[1])
        change[:, :count] = (own + other) * turn
        start[:count] = turn * np.log(self.space.gram[0] @ other / (self.space.gram[0] @ own))

        def residuals(block: Block, features: Array, predictor: Dual, *inputs: Dual) -> list[Dual]:
            sides = signs @ features.T
            *_, before, weight = Dual(np.ones(len(block))), *_running_weights(sides, [*inputs, predictor])
            return [weight * sides[-1], -before]

        return Equations(regressors, [tests, change], residuals, start, earlier)

    def _standardised(self, outcome: Sequence[Bridge]) -> Quantities:
        """The g-formula: the mean of the first g, plus the intercept of each visit's history."""
        first = average(self.space, _slopes(outcome[0], self.visits[0]), self.space.constant[:, 0])
        intercepts = [
            bridge.solution.linear(followed @ np.eye(followed.shape[1], len(bridge.solution.coefficients)))
            for bridge, followed in zip(outcome, self._followed, strict=True)
        ]
        gradients = [chained(np.ones((len(self.wanted), 1)), first.gradient), *(each.gradient for each in intercepts)]
        return Quantities(first.values + sum(each.values for each in intercepts), summed(gradients), first.own)

    def _weighted(self, outcome: Sequence[Bridge], treatment: Sequence[Bridge]) -> Quantities:
        """Eₙ [g₀ + Σₜ Iₜ qₜ (gₜ₊₁ − gₜ)], where Iₜ marks the rows that follow the regime so far.

        The intercepts cancel, since the weights of each history sum to n. Without outcome bridges it is Eₙ I q Y.
        """
        count, signs = len(self.visits), self._signs
        followers = [rows @ visit.indicators.T for rows, visit in zip(self._followed, self.visits, strict=True)]
        levels = [_slopes(bridge, visit) for bridge, visit in zip(outcome, self.visits, strict=False)]
        levels = levels or [Predictor(np.zeros(len(self.space.gram)))] * count

        def values(block: Block, features: Array, *inputs: Dual) -> list[Dual]:
            weights, g = _running_weights(signs @ features.T, inputs[:count]), inputs[count:]
            steps = [weights[t] * (g[t + 1] - g[t]) for t in range(count)]
            members = zip(*(forms @ features.T for forms in followers), strict=True)
            return [sum(map(mul, steps, inside), g[0]) for inside in members]

        inputs = [*(bridge.solution.fitted for bridge in treatment), *levels, self._outcome]
        width = len(self.wanted) * len(inputs)
        return means(self.space.rows, self.space.features, values, inputs, self.space.constant[:, 0], width)

    def _weights(self, treatment: Sequence[Bridge]) -> RowValues:
        signs = self._signs
        weights = RowFunction(
            lambda _, features, *inputs: _running_weights(signs @ features.T, inputs),
            np.array([bridge.solution.fitted.form for bridge in treatment]),
        )
        return lambda block, features: weights(block, features)[-1].value


def _slopes(bridge: Bridge, visit: Visit) -> Predictor:
    """An outcome bridge without its intercepts."""
    return bridge.solution.part(slice(len(visit.histories), None))


def _running_weights(signs: Array, predictors: Sequence[Dual]) -> list[Dual]:
    """Each qₜ. A sign of 0 marks a row whose treatment was certain."""
    factors = [(predictor * sign).exp() * np.abs(sign) + 1.0 for predictor, sign in zip(predictors, signs, strict=True)]
    return list(accumulate(factors, mul))
