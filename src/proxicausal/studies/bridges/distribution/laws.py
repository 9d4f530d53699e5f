"""Counterfactual distribution functions from any pair of bridges.

The treatment bridge q does not depend on the threshold t, so one set of weights gives the whole
curve, F_a(t) = Eₙ[1{A = a} q 1{Y ≤ t}]. The outcome bridge h_t is needed only for its influence,
1{A = a} q (1{Y ≤ t} − h_t) + (h_t − F_a(t)) 1{population} / P(population).
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Protocol

import numpy as np

from ....data import Block, Rows
from ....equations.tables import CellRows
from ....inference.ratio_sums import RatioSums
from ....numerics.arrays import Array
from ....numerics.step_functions import StepFunction
from ....numerics.tables import reciprocal
from ....results.populations import Population
from ..discrete.effects import Target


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
    def target(self) -> Target: ...

    @property
    def share(self) -> float:
        """P(population)."""

    @property
    def excess(self) -> Array: ...

    @property
    def inflation(self) -> Array: ...

    @property
    def width(self) -> int:
        """How many numbers they make for each row."""

    def treatment_bridge(self, block: Block) -> Array: ...

    def moments(self, block: Block, thresholds: Array) -> Array:
        """The sums of 1{Y ≤ t} times the instruments, for each arm's row of `thresholds`."""

    def fitted(self, block: Block, moments: Array) -> Fitted:
        """`moments` are the means, over all rows, of what `moments` sums."""


@dataclass(frozen=True)
class Laws:
    """One target's curves, an arm each, and the joint law of their values at some thresholds.

    Attributes:
        adjusted: The counterfactual curves.
        observed: Each arm's own rows in the target's subgroup.
        thresholds: One row an arm.
        steps: For each arm, how far one row typically moves the curve.
    """

    target: Target
    adjusted: Sequence[StepFunction]
    observed: Sequence[StepFunction]
    thresholds: Array
    sums: RatioSums
    steps: Array
    clustered: bool

    @classmethod
    def of(cls, rows: Rows | CellRows, bridges: Bridges, thresholds_of: Callable[[StepFunction], Array]) -> "Laws":
        """Three passes, the first of which collects each row's outcome and weight."""
        parts = rows.reduce(partial(_weighted_outcomes, bridges), bridges.width)
        arms = [np.hstack(own) for own in zip(*parts, strict=True)]
        adjusted, observed = zip(*(StepFunction.several(*own) for own in arms), strict=True)
        steps = np.array([_step(*own[1:]) for own in arms]) * rows.n / rows.effective_n
        thresholds = np.array([thresholds_of(curve) for curve in adjusted])
        values = np.array([curve.raw(own) for curve, own in zip(adjusted, thresholds, strict=True)])
        width = bridges.width + thresholds.size
        moments = rows.reduce(partial(bridges.moments, thresholds=thresholds), width) / rows.n
        sandwich = rows.sandwich(partial(_influence, bridges, thresholds, values, moments), width)
        sums = RatioSums(values, sandwich, bridges.excess, bridges.inflation)
        return cls(bridges.target, adjusted, observed, thresholds, sums, steps, rows.summary.n_clusters is not None)


def in_subgroup(target: Target, block: Block) -> Array:
    population = target.population
    return Population(column=population.column, level=population.level).members(block)


def _weighted_outcomes(bridges: Bridges, block: Block) -> list[list[Array]]:
    """For each arm, its rows' outcomes, counterfactual weights and own weights."""
    table = np.array([block.values("outcome"), block.weight * bridges.treatment_bridge(block), block.weight])
    inside, arms = in_subgroup(bridges.target, block), block.values("treatment")
    return [[table.compress(inside & (arms == arm), axis=1) for arm in bridges.target.arms]]


def _step(counterfactual: Array, own: Array) -> float:
    """One over Kish's effective size, where a row stands for as many as its own weight."""
    return float(counterfactual**2 @ reciprocal(own) / counterfactual.sum() ** 2)


def _influence(bridges: Bridges, thresholds: Array, values: Array, moments: Array, block: Block) -> Array:
    fitted, target = bridges.fitted(block, moments), bridges.target
    in_arm = block.values("treatment") == np.array(target.arms)[:, None]
    weights, averaging = in_arm * fitted.treatment_bridge, target.population.members(block) / bridges.share
    scores = np.empty((thresholds.size + len(thresholds), len(block)))
    curves = scores[: thresholds.size].reshape(*thresholds.shape, -1)
    np.multiply(fitted.outcome_bridges, (averaging - weights)[:, None], out=curves)
    curves += (block.values("outcome") <= thresholds[..., None]) * weights[:, None]
    curves -= values[..., None] * averaging
    scores[thresholds.size :] = in_arm * fitted.denominator
    return scores.T
