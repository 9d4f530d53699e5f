"""Bridges fitted in each arm apart, which make that arm stand for a population: everyone, or the treated."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ....data import Block, level_text
from ....equations.m_estimation import Equations, Predictor, Quantities, RowFunction, means
from ....errors import DataError
from ....numerics.arrays import Array
from ....numerics.dual import Dual
from ..linear.design import SPARSE_ROWS
from ..parametric.assessment import Model
from ..parametric.bridges import Balancing, Within, average, disagreement, outcome_bridge
from ..parametric.sequence import Fitted
from ..parametric.space import Space
from ..parametric.terms import Terms


def arm_indicators(space: Space) -> Array:
    """The form of each arm, one a column."""
    others = space.forms("treatment")
    return np.hstack([space.constant - others.sum(axis=1, keepdims=True), others])


@dataclass(frozen=True)
class _Arm:
    """One arm's mean, with and without the proxies, and its bridges."""

    own: Quantities
    crude: Quantities
    denominators: Sequence[Quantities] = ()
    weights: RowFunction | None = None
    outcome_form: Array | None = None
    unbalanced: Sequence[str] = ()


@dataclass(frozen=True)
class SeparateArms:
    """The mean outcome under each of the `wanted` arms, among everyone or among those in the arm `treated`.

    With P marking that population and I the arm, the weights are I (P + exp(t'(1, X, Z))), and solve
    Eₙ (weights − P)(1, X, W) = 0. The mean is Eₙ [weights (Y − h) + P h] / Eₙ P, with h = 0 for plain weighting.
    """

    space: Space
    wanted: Sequence[int]
    treated: int | None = None

    def fit(self, outcome_terms: Sequence[Terms] | None, treatment_terms: Sequence[Terms] | None) -> Fitted:
        space, both = self.space, [terms[0] for terms in (outcome_terms, treatment_terms) if terms]
        coefficients = 1 + max(terms.covariates.shape[1] + terms.factors for terms in both)
        smallest = self._smallest_arm(coefficients)
        given = [terms[0] if terms else None for terms in (outcome_terms, treatment_terms)]
        arms = [self._arm(arm, *given) for arm in self.wanted]
        widest = max(both, key=lambda terms: terms.treatment_proxies.shape[1])
        model = Model(
            own=[arm.own for arm in arms],
            crude=[arm.crude for arm in arms],
            denominators=[each for arm in arms for each in arm.denominators],
            coefficients=round(coefficients * space.rows.n / smallest),
            excess=widest.excess,
            spare=disagreement(space, arm_indicators(space), widest, self._outcome),
        )
        functions = [arm.weights for arm in arms if arm.weights]
        unweighted = np.zeros(len(space.gram)) if self.treated is None else self._population

        def weights(block: Block, features: Array) -> Array:
            return sum((each(block, features)[0].value for each in functions), features @ unweighted)

        forms = [arm.outcome_form for arm in arms if arm.outcome_form is not None]
        unbalanced = list(dict.fromkeys(name for arm in arms for name in arm.unbalanced))
        return Fitted(
            model, weights if functions else None, np.array(forms) if len(forms) == len(arms) else None, unbalanced
        )

    @property
    def _outcome(self) -> Predictor:
        return Predictor(self.space.forms("outcome")[:, 0])

    @property
    def _population(self) -> Array:
        return self.space.constant[:, 0] if self.treated is None else arm_indicators(self.space)[:, self.treated]

    def _smallest_arm(self, coefficients: int) -> float:
        treatment = self.space.layout.variable("treatment")
        size, arm = min((treatment.counts[arm], arm) for arm in self.wanted if arm != self.treated)
        if size < coefficients + SPARSE_ROWS:
            raise DataError(
                f"Only {size:,.0f} rows have {treatment.name}={level_text(treatment.levels[arm])}, too few for "
                f"bridges of their own with {coefficients:,} coefficients. Use fewer covariates, or merge levels."
            )
        return size

    def _arm(self, arm: int, outcome_terms: Terms | None, treatment_terms: Terms | None) -> _Arm:
        space, population, arms = self.space, self._population, arm_indicators(self.space)
        if arm == self.treated:
            observed = average(space, self._outcome, population)
            return _Arm(observed, observed)
        given = outcome_terms or treatment_terms
        assert given is not None
        terms, unbalanced = given.shared_by(space, arms[:, arm], population)
        within = Within.of(space, arms[:, arm], arms)
        regress = partial(outcome_bridge, space, space.constant, target=self._outcome, within=within)
        crude = average(space, regress(terms.without_proxies()).solution.fitted, population)
        outcome = regress(terms) if outcome_terms else None
        level = outcome.solution.fitted if outcome else Predictor(np.zeros(len(population)))
        found = _Arm(average(space, level, population), crude, unbalanced=unbalanced)
        if outcome:
            found = replace(found, denominators=outcome.denominators, outcome_form=level.form)
        return self._weighted(found, arm, level, treatment_terms) if treatment_terms else found

    def _weighted(self, unweighted: _Arm, arm: int, level: Predictor, terms: Terms) -> _Arm:
        """Correct the mean of the outcome bridge `level` by its weighted residuals."""
        space, population, arms = self.space, self._population, arm_indicators(self.space)
        treatment = space.layout.variable("treatment")
        target = "all the rows" if self.treated is None else "the treated"
        subject = f"the rows with {treatment.name}={level_text(treatment.levels[arm])} and {target}"
        weights = partial(_weights, arms[:, arm], float(self.treated is None))
        balancing = Balancing(space, space.constant, arms, partial(self._equations, arms[:, arm], weights), subject)
        bridge = balancing.solve(terms.shared_by(space, arms[:, arm], population)[0])

        def values(block: Block, features: Array, predictor: Dual, h: Dual, y: Dual) -> list[Dual]:
            return [weights(block, features, predictor)[0] * (y - h) + h * (features @ population)]

        return replace(
            unweighted,
            own=means(space.rows, space.features, values, [bridge.solution.fitted, level, self._outcome], population),
            denominators=[*unweighted.denominators, *bridge.denominators],
            weights=RowFunction(weights, bridge.solution.fitted.form[None]),
        )

    def _equations(
        self, inside: Array, weights: Callable[..., list[Dual]], regressors: Array, tests: Array
    ) -> Equations:
        population, start = self._population, np.zeros(tests.shape[1])
        start[0] = np.log(self.space.mean(population) / self.space.mean(inside) - (self.treated is None))

        def residuals(block: Block, features: Array, predictor: Dual) -> list[Dual]:
            return [weights(block, features, predictor)[0] - features @ population]

        return Equations(regressors, [tests], residuals, start)


def _weights(inside: Array, floor: float, block: Block, features: Array, predictor: Dual) -> list[Dual]:
    member = features @ inside  # it multiplies the predictor too, so that other arms' rows cannot overflow
    return [((predictor * member).exp() + floor) * member]
