"""Counterfactual distribution functions from any pair of bridges.

The treatment bridge q does not depend on the threshold t, so one set of weights gives the whole
curve, F_a(t) = Eₙ[1{A = a} q 1{Y ≤ t}]. The outcome bridge h_t is needed only for its influence,
1{A = a} q (1{Y ≤ t} − h_t) + (h_t − F_a(t)) 1{population} / P(population).
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Protocol, TypeAlias

import numpy as np

from ....data import Block, Rows, Sandwich
from ....equations.tables import CellRows
from ....inference.ratio_sums import RatioSums
from ....numerics.arrays import Array
from ....numerics.step_functions import StepFunction
from ....numerics.tables import reciprocal
from ....results.populations import Population
from ....safeguards.ladder import AFTER_ALL_BENDS
from ....safeguards.small_samples import FEWEST_EVENTS, LeverageCorrection, Leveraged

# From an arm's curve, the points at which its noise is wanted.
Thresholds: TypeAlias = Callable[[StepFunction], Array]


@dataclass(frozen=True)
class Target:
    """A population, and the arms under which its distribution is wanted."""

    population: Population
    arms: list[int]

    def members(self, block: Block) -> Array:
        """For each arm, its rows in the population's subgroup."""
        in_arm = block.values("treatment") == np.array(self.arms)[:, None]
        return np.asarray(in_arm & replace(self.population, arm=None).members(block))


@dataclass(frozen=True)
class Fitted:
    """A block's values under the bridges. Each row has the q and the denominator of its own arm.

    Attributes:
        outcome_bridges: h_t under each arm, with axes (arm, threshold, row).
        denominator: The influence of the log of the arm's first-stage determinant.
    """

    treatment_bridge: Array
    outcome_bridges: Array
    denominator: Array


class Bridges(Protocol):
    """Both bridges of one target's arms. They travel with the passes, so they hold no rows."""

    @property
    def share(self) -> float:
        """P(population)."""

    @property
    def excess(self) -> Array: ...

    @property
    def inflation(self) -> Array: ...

    def treatment_bridge(self, block: Block) -> Array: ...

    def moments(self, block: Block, thresholds: Array) -> Array:
        """The sums of 1{Y ≤ t} times the instruments, for each arm's row of `thresholds`."""

    def fitted(self, block: Block, moments: Array) -> Fitted:
        """`moments` are the means, over all rows, of what `moments` sums."""


@dataclass(frozen=True)
class Laws:
    """A curve for each of some arms, and the joint law of their values at some `thresholds`, one row an arm."""

    arms: list[int]
    curves: Sequence[StepFunction]
    thresholds: Array
    sums: RatioSums
    leverage: LeverageCorrection
    clustered: bool
    _at: dict[tuple[int, ...], Leveraged] = field(default_factory=dict, init=False)

    def at(self, arm: int, *thresholds: int) -> Leveraged:
        """One arm's curve at some of its thresholds."""
        if (key := (arm, *thresholds)) not in self._at:
            self._at[key] = self.heights([arm], np.eye(self.thresholds.shape[1])[list(thresholds)])
        return self._at[key]

    def moved_on(self, share: float, unaided: "Laws", line: "Laws") -> "Laws":
        """With each curve moved further from the `unaided` one, by this share of their gap.

        A floor may hide all that from one tail. So a tail that the bends moved on from the `line` goes further, by
        up to as many times as it is smaller than half the rows.
        """
        curves = []
        for own, crude, straight in zip(self.curves, unaided.curves, line.curves, strict=True):
            gap, bent = own.heights - crude.heights, AFTER_ALL_BENDS * (own.heights - straight.heights)
            tail = np.minimum(own.heights, 1 - own.heights)
            ends = np.sort([share * gap, share * gap / (2 * tail).clip(min(abs(share), 1), 1)], axis=0)
            curves.append(replace(own, heights=own.heights + bent.clip(*ends)))
        values = np.array([curve.raw(at) for curve, at in zip(curves, self.thresholds, strict=True)])
        return replace(self, curves=curves, sums=replace(self.sums, values=values))

    def heights(self, arms: Sequence[int], forms: Array, offset: float = 0.0) -> Leveraged:
        """For each of some arms in turn, some combinations of its curve's values at the thresholds, one a row."""
        positions = np.repeat([self.arms.index(arm) for arm in arms], len(forms))
        spread = np.zeros((len(positions), *self.thresholds.shape))
        spread[np.arange(len(positions)), positions] = np.tile(forms, (len(arms), 1))
        found = self.sums.estimates(spread)
        # The variance of a count of k events has 2 k degrees of freedom, however the levels around it fall.
        events = found.std_errors**2 * FEWEST_EVENTS * reciprocal(self.leverage.least_variances[positions])
        df = found.df if self.clustered else 2 * np.maximum(events, 1)
        return self.leverage.carried_by(replace(found, values=found.values + offset, df=df), positions.tolist())


@dataclass(frozen=True, eq=False)
class LawBatch:
    """One target's laws under several bridges, which share three passes and one sort.

    Attributes:
        passes: The rows, or what stands in for them.
        observed: The curves of the arms' own rows, once there has been a pass.
    """

    rows: Rows
    passes: Rows | CellRows
    target: Target
    observed: list[StepFunction] = field(default_factory=list, init=False)
    _curves: dict[Bridges, Sequence[StepFunction]] = field(default_factory=dict, init=False)
    _laws: dict[tuple[Bridges, Thresholds], Laws | None] = field(default_factory=dict, init=False)

    def add(self, bridges: Bridges, thresholds: Thresholds) -> None:
        """Find these laws along with the next that are asked for."""
        self._laws.setdefault((bridges, thresholds), None)

    def laws(self, bridges: Bridges, thresholds: Thresholds) -> Laws:
        self.add(bridges, thresholds)
        if self._laws[bridges, thresholds] is None:
            self._find([request for request, found in self._laws.items() if found is None])
        return self._laws[bridges, thresholds]  # type: ignore[return-value]

    def _find(self, requests: list[tuple[Bridges, Thresholds]]) -> None:
        self._sort([each for each in dict.fromkeys(bridges for bridges, _ in requests) if each not in self._curves])
        arms, models = self.target.arms, [bridges for bridges, _ in requests]
        points = [np.array([wanted(curve) for curve in self._curves[bridges]]) for bridges, wanted in requests]
        values = [
            np.array([curve.raw(at) for curve, at in zip(self._curves[bridges], own, strict=True)])
            for bridges, own in zip(models, points, strict=True)
        ]
        sizes = np.array([(own.size + len(arms), len(arms) + 1) for own in points]).ravel()
        moments = [each / self.rows.n for each in self.passes.reduce(partial(_moments, models, points), sizes.sum())]
        parts = list(zip(models, points, values, moments, strict=True))
        joint = self.passes.sandwich(partial(_scores, self.target, parts), sizes.sum())
        sandwiches = [_part(joint, slice(end - size, end)) for size, end in zip(sizes, sizes.cumsum(), strict=True)]
        for i, (bridges, wanted) in enumerate(requests):
            sums = RatioSums(values[i], sandwiches[2 * i], bridges.excess, bridges.inflation)
            leverage = LeverageCorrection.of_means(self.rows, sandwiches[2 * i + 1], event=1)
            curves, clustered = self._curves[bridges], self.rows.sampling.clustered
            self._laws[bridges, wanted] = Laws(arms, curves, points[i], sums, leverage, clustered)

    def _sort(self, models: list[Bridges]) -> None:
        """Collect each row's outcome and its weight under each of the `models`."""
        if models:
            blocks = self.passes.reduce(partial(_weighted_outcomes, self.target, models))
            by_arm = [StepFunction.several(*np.hstack(own)) for own in zip(*blocks, strict=True)]
            self.observed[:], *curves = zip(*by_arm, strict=True)
            self._curves.update(zip(models, curves, strict=True))


def _part(joint: Sandwich, scores: slice) -> Sandwich:
    return Sandwich(joint.mean[scores], joint.covariance[scores, scores], joint.df[scores])


def _weighted_outcomes(target: Target, models: Sequence[Bridges], block: Block) -> list[list[Array]]:
    weights = [block.weight * bridges.treatment_bridge(block) for bridges in models]
    table = np.array([block.values("outcome"), block.weight, *weights])
    return [[table.compress(rows, axis=1) for rows in target.members(block)]]


def _moments(models: Sequence[Bridges], thresholds: Sequence[Array], block: Block) -> tuple[Array, ...]:
    return tuple(bridges.moments(block, own) for bridges, own in zip(models, thresholds, strict=True))


def _scores(target: Target, parts: Sequence[tuple[Bridges, Array, Array, Array]], block: Block) -> Array:
    """For each model, the influence of its curves and of its denominators, and then its squared leverages."""
    in_arm, inside, arms = target.members(block), target.population.members(block), len(target.arms)
    scores, start = np.empty((sum(part[1].size + 2 * arms + 1 for part in parts), len(block))), 0
    for bridges, thresholds, values, moments in parts:
        fitted, end = bridges.fitted(block, moments), start + thresholds.size
        weights, averaging = in_arm * fitted.treatment_bridge, inside / bridges.share
        curves = scores[start:end].reshape(*thresholds.shape, -1)
        np.multiply(fitted.outcome_bridges, (averaging - weights)[:, None], out=curves)
        curves += (block.values("outcome") <= thresholds[..., None]) * weights[:, None]
        curves -= values[..., None] * averaging
        scores[end : end + arms] = in_arm * fitted.denominator
        start = end + 2 * arms + 1
        scores[end + arms : start] = np.vstack([weights, averaging]) ** 2 * (block.weight / block.count)
    return scores.T
