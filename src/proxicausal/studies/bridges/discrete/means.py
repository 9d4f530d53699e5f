"""Each arm's mean outcome from a model of the table, and what the safeguards may ask of those means."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, ClassVar, Protocol

import numpy as np

from ....data import Rows
from ....inference.estimates import Estimates
from ....inference.intervals import Inference
from ....inference.ratio_sums import RatioSums, variance_shares
from ....numerics.arrays import COLLINEAR_SHARE, Array
from ....numerics.tables import reciprocal
from ....results import Diagnostics, Effect
from ....results.estimand import Estimand
from ....results.populations import Population
from ....safeguards import Answer, Safeguard, Safeguards
from ....safeguards.confounding import confounding
from ....safeguards.overlap import Extrapolation
from ....safeguards.rules import UNFITTABLE
from ....safeguards.small_samples import LeverageCorrection, Leveraged
from ....safeguards.weak_proxies import Strength
from .strata import Strata

# The models whose means are found together: the fit's own, and its two comparators.
OWN, CRUDE, ADJUSTED = range(3)


@dataclass(frozen=True)
class ArmTerms:
    """The mean of the standardised outcome under one arm, in one population.

    Attributes:
        influence: The coefficients of (1, y) in each cell.
        shares: Each stratum's part of the variance.
        denominator: In each cell, the influence of the strata's pooled log determinant.
    """

    mean: float
    influence: Array
    shares: Array
    inflation: float
    denominator: Array | float = 0.0
    excess: float = 0.0

    @classmethod
    def of(cls, strata: Strata, population: Population, arm: int, h: Array, q: Array, size: int) -> "ArmTerms":
        """From an outcome bridge with `size` coefficients a stratum, and a treatment bridge, by (stratum, z, w).

        The influence is 1{A = a} q (Y − h) + (h − mean) 1{population} / P(population).
        """
        table, averaging = strata.table, strata.averaging(population)[:, :, None, None]
        target = strata.target(population)
        totals = (target * h).sum(axis=(1, 2))
        within = (totals * reciprocal(target.sum(axis=(1, 2))))[:, None, None, None]
        influence = np.zeros(table.moments.shape)
        influence[..., 0] = averaging * (h[:, None] - within)
        influence[:, arm, ..., 0] -= q * h
        influence[:, arm, ..., 1] = q
        shares = variance_shares(np.einsum("sazwi,sazwij,sazwj->s", influence, table.products, influence))
        influence[..., 0] += averaging * (within - totals.sum())
        return cls(totals.sum(), influence, shares, float(shares @ strata.inflation(size)[:, arm]))


class TableModel(Protocol):
    def terms(self, population: Population, arm: int) -> ArmTerms: ...


@dataclass(frozen=True)
class Regression:
    """Ordinary adjustment: least squares in each stratum and arm, on a constant or also on the proxies' levels."""

    strata: Strata
    on_proxies: bool

    @cached_property
    def inverse(self) -> Array:
        """F (F' P F)⁺ F', with axes (stratum, arm, cell, cell), where F has a row for each cell of (z, w)."""
        size, arms, z, w = self.strata.shape
        shares = self.strata.table.shares.reshape(size, arms, 1, -1)
        per_share = reciprocal(shares.sum(axis=3, keepdims=True))
        if not self.on_proxies:
            return np.broadcast_to(per_share, (size, arms, z * w, z * w))
        levels = np.hstack([np.eye(z).repeat(w, axis=0), np.tile(np.eye(w), (z, 1))])
        centred, within = levels - shares @ levels * per_share, shares * per_share
        slopes = np.linalg.pinv(centred.mT * within @ centred, rtol=COLLINEAR_SHARE, hermitian=True)
        return np.asarray(per_share * (1 + centred @ slopes @ centred.mT))

    def terms(self, population: Population, arm: int) -> ArmTerms:
        strata, inverse = self.strata, self.inverse[:, arm]
        h, q = (
            np.einsum("sij,sj->si", inverse, each.reshape(len(each), -1)).reshape(each.shape)
            for each in (strata.table.sums[:, arm, ..., 0], strata.target(population))
        )
        return ArmTerms.of(strata, population, arm, h, q, sum(strata.shape[2:]) - 1 if self.on_proxies else 1)


@dataclass(frozen=True)
class ArmMeans:
    """One population's mean under each of some arms, by each of some models, in the outcome's units."""

    arms: list[int]
    sums: RatioSums
    leverage: LeverageCorrection

    @classmethod
    def of(cls, strata: Strata, population: Population, arms: list[int], models: Sequence[TableModel]) -> "ArmMeans":
        terms = [model.terms(population, arm) for model in models for arm in arms]
        table, outcome, count = strata.table, strata.layout.variable("outcome"), len(terms)
        forms, leverages = np.zeros((*table.moments.shape, 2 * count)), np.zeros((*strata.shape, count + 1))
        for i, own in enumerate(terms):
            forms[..., i], forms[..., 0, count + i] = outcome.scale * own.influence, own.denominator
            leverages[..., i] = own.influence[..., 1]
        leverages[..., -1] = strata.averaging(population)[..., None, None]
        means, excess, inflation = np.array([(own.mean, own.excess, own.inflation) for own in terms]).T
        sandwich = table.sandwich(forms[..., 0, :], forms[..., 1:, :])
        sums = RatioSums(outcome.centre + outcome.scale * means[:, None], sandwich, excess, inflation)
        event = (outcome.high - outcome.low) * outcome.two_valued
        return cls(arms, sums, LeverageCorrection.of_means(table.rows, table.squared(leverages), event, strata.noise))

    def positions(self, arms: Sequence[int], model: int) -> list[int]:
        return [model * len(self.arms) + self.arms.index(arm) for arm in arms]

    def under(self, arms: Sequence[int], model: int) -> Leveraged:
        positions = self.positions(arms, model)
        return self.leverage.carried_by(self.sums.across(positions), positions)

    def change(self, pair: Sequence[int]) -> Estimates:
        """The difference between two arms, less the crude one."""
        both = self.sums.across(self.positions(pair, OWN) + self.positions(pair, CRUDE))
        return both.linear(np.array([[-1.0, 1.0, 1.0, -1.0]]))


@dataclass(frozen=True, eq=False)
class TableFit:
    """A model of the table as stated. Its subclasses say which."""

    safeguards: ClassVar[Sequence[Safeguard[Any]]]

    strata: Strata
    estimand: Estimand
    _means: dict[int, ArmMeans] = field(default_factory=dict, init=False)
    _estimates: dict[tuple[int, ...], Leveraged] = field(default_factory=dict, init=False)

    @cached_property
    def model(self) -> TableModel:
        """It raises `NotIdentifiedError` where a table that is needed cannot be inverted."""
        raise NotImplementedError

    @property
    def rows(self) -> Rows:
        return self.strata.table.rows

    @property
    def alpha(self) -> float:
        return self.estimand.alpha

    @cached_property
    def needed(self) -> Array:
        own = [self.strata.needed(each, self.estimand.arms_in(each)) for each in self.estimand.populations]
        return np.asarray(np.any(own, axis=0))

    def means(self, i: int) -> ArmMeans:
        """Those of the estimand's i-th population."""
        if i not in self._means:
            population = self.estimand.populations[i]
            models = self.model, Regression(self.strata, on_proxies=False), Regression(self.strata, on_proxies=True)
            self._means[i] = ArmMeans.of(self.strata, population, self.estimand.arms_in(population), models)
        return self._means[i]

    def estimates(self, i: int, arms: Sequence[int], model: int = OWN) -> Leveraged:
        if (key := (i, model, *arms)) not in self._estimates:
            self._estimates[key] = self.means(i).under(arms, model)
        return self._estimates[key]

    def main(self, answer: Answer[Any]) -> Inference:
        return self.estimand.compare(answer.estimates(lambda fit: fit.estimates(0, self.estimand.pairs[0])), (0, 1))

    @property
    def strength(self) -> Strength:
        return Strength.of(self.estimates(0, self.estimand.pairs[0]), self.alpha)

    @cached_property
    def _filled(self) -> Array:
        return np.array([self.strata.arm_rows[self.strata.members(each)].any() for each in self.estimand.populations])

    @cached_property
    def leverage(self) -> LeverageCorrection | None:
        populations = [(i, self.estimand.populations[i]) for i in np.flatnonzero(self._filled).tolist()]
        scarce = any(self.estimates(i, self.estimand.arms_in(each)).leverage for i, each in populations)
        return self.means(0).leverage if scarce and not self.strata.is_population else None

    @property
    def main_positions(self) -> Array:
        return np.array(self.means(0).positions(self.estimand.pairs[0], OWN))

    @property
    def extrapolation(self) -> Extrapolation:
        everyone = self.estimand.populations[0]
        return self.strata.extrapolation(everyone, self.estimand.arms_in(everyone))

    def among_the_treated(self) -> Inference | None:
        return treated_effect(self.estimand, lambda treated: replace(self, estimand=treated))

    def report(self, answer: Answer[Any]) -> tuple[tuple[Effect, ...], Diagnostics]:
        def own(i: int, arms: Sequence[int]) -> Estimates:
            return answer.estimates(lambda fit: fit.estimates(i, arms))

        def comparator(model: int, i: int, arms: Sequence[int]) -> Estimates:
            return answer.corrected(self.estimates(i, arms, model))

        comparators = partial(comparator, CRUDE), partial(comparator, ADJUSTED)
        effects = self.estimand.pairwise_effects(own, *comparators, ~self._filled)
        change = self.means(0).change(self.estimand.pairs[0]).infer(self.alpha)[0]
        return tuple(effects), Diagnostics([*answer.diagnostics, confounding(change, effects[0], self.alpha)])


def treated_effect(estimand: Estimand, fit_for: Callable[[Estimand], Any]) -> Inference | None:
    """The main effect with `estimand="att"`, if that is another question and can be answered."""
    if estimand.kind == "att":
        return None
    fit = fit_for(replace(estimand, kind="att", populations=[Population(arm=estimand.pairs[0][1])]))
    try:
        answer = Safeguards.of(fit.safeguards, "default").apply(fit)
    except UNFITTABLE:
        return None
    return answer.fit.main(answer)
