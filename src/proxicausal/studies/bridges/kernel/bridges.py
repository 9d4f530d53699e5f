"""A fitted outcome bridge, and the one pass from which each estimator finds it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeAlias

import numpy as np
from scipy.linalg import block_diag

from ....data import Block
from ....equations.minimax import MomentEquations, PenalisedSolution
from ....numerics.arrays import Array, orthonormal_forms, residual_forms
from ....numerics.ridge import RidgePath, select_penalty
from .correlations import Probes
from .design import KernelDesign
from .features import BridgeFeatures, FeatureFactors, Parts
from .inputs import KernelInputs, Points

# Each row's weight in a population's mean.
Membership: TypeAlias = Callable[[Block], Array]
# Functions of the points, one row each, that may reuse what a bridge's features have found there.
Instruments: TypeAlias = Callable[[Points, FeatureFactors], Parts]

# The whitening ridge is 1/n, but no smaller than the rounding error of the features' products.
SMALLEST_RIDGE = 1e-6


@dataclass(frozen=True)
class Riders:
    """What a bridge's pass sums beside its equations: the populations' means, and products with any `probes`."""

    populations: Sequence[Membership]
    probes: Probes | None = None


@dataclass(frozen=True)
class BridgeSums:
    """All that a bridge needs of every row.

    Attributes:
        instruments, whitener: The columns whose products with the residual are the fit's moments, and their whitener.
        gram: Eₙ f f', where f holds some whitened columns, the instruments first, and then y.
        sizes, means: Each population's weight, and its mean of the features' factor in (w, x).
        probed: Eₙ of the probes' functions times the raw features, and times y.
    """

    features: BridgeFeatures
    instruments: Instruments
    whitener: Array
    gram: Array
    sizes: Array
    means: Array
    probed: Array

    @classmethod
    def of(
        cls,
        design: KernelDesign,
        riders: Riders,
        features: BridgeFeatures,
        *sides: tuple[Instruments, Array],
        copies: Mapping[int, int] | None = None,
    ) -> "BridgeSums":
        """One pass. Each side is some columns with their whitener: the instruments, and then perhaps the features.

        `copies` maps linear terms of the features to the columns of the instruments that they repeat.
        """
        rows, whitener, copies = design.rows, block_diag(*(whitener for _, whitener in sides), 1), copies or {}
        terms = len(features.linear.prior)
        repeated = [len(whitener) - 1 - terms + term for term in copies]
        whitener[list(copies.values())] += whitener[repeated]
        whitener, kept = np.delete(whitener, repeated, axis=0), np.delete(np.arange(terms), list(copies))
        sums = partial(_sums, design.inputs, riders, features, [columns for columns, _ in sides], kept)
        gram, sizes, totals, probed = rows.reduce(sums, len(whitener))
        sizes = np.where(sizes > 0, sizes, np.inf)  # a subgroup may have no treated rows
        gram = whitener.T @ gram @ whitener / rows.n
        return cls(features, *sides[0], gram, sizes, totals / sizes[:, None], probed / rows.n)

    def solved(self, solution: PenalisedSolution) -> "SolvedBridge":
        """From a solution in whitened features."""
        own = self.features.full_whitener
        raw = replace(
            solution,
            coefficients=own @ solution.coefficients,
            gain=own @ solution.gain @ self.whitener.T,
            bias_root=own @ solution.bias_root,
        )
        return SolvedBridge(self, raw)


def _sums(
    inputs: KernelInputs,
    riders: Riders,
    features: BridgeFeatures,
    sides: Sequence[Instruments],
    kept: Array,
    block: Block,
) -> tuple[Array, Array, Array, Array]:
    points = inputs(block)
    factors = features.factors(points)
    *parts, linear = (part for side in sides for part in side(points, factors))
    members = np.array([population(block) for population in riders.populations]) * block.weight
    totals = np.hstack([members @ part.T for part in features.other_parts(points, factors)])
    probed = np.zeros((0, features.size + 1))
    if riders.probes:
        own = (parts[-1], linear) if len(sides) > 1 else features.parts(points, factors)
        functions = riders.probes.functions(block) * block.weight
        probed = np.column_stack([functions @ part.T for part in (*own, points.y)])
    return block.gram(np.vstack([*parts, linear[kept], points.y]).T), members.sum(axis=1), totals, probed


@dataclass(frozen=True)
class SolvedBridge:
    """A bridge in standard units, with its `share` in a mean of bridges. `solution` refers to raw columns."""

    sums: BridgeSums
    solution: PenalisedSolution
    share: float = 1.0

    @property
    def features(self) -> BridgeFeatures:
        return self.sums.features

    def __call__(self, points: Points) -> Array:
        return self.solution.coefficients @ self.features(points)

    def describe(self) -> dict[str, float]:
        solution = self.solution
        return {
            "landmarks": len(self.features.doses),
            "penalty": solution.penalty,
            "degrees_of_freedom": solution.degrees_of_freedom,
            "share": self.share,
        }


def whitened_equations(gram: Array, k: int, n: float) -> MomentEquations:
    """From Eₙ f f' for f = (k instruments, features, target)."""
    return MomentEquations.whitened(gram[:k, :k], gram[:k, k:], gram[k:, k:], n, max(1 / n, SMALLEST_RIDGE))


def outcome_equations(gram: Array, instrument_prior: Array, prior: Array, n: float, given: Array) -> MomentEquations:
    """The same, with each unpenalised term held to the moment of its best predictor, net of `given` instruments.

    Among many instruments, the noise of the useless ones would pull its coefficient towards least squares.
    """
    k = len(instrument_prior)
    equations, free = whitened_equations(gram, k, n), k + np.flatnonzero(np.isinf(prior))
    if not len(free):
        return equations
    own, cross = gram[:k, :k], gram[:k, k:]
    path, squares = RidgePath.of(own, gram[:k, free], instrument_prior), gram[free, free]
    predictors = path.free @ path.free_target
    for j in np.flatnonzero(np.sum(path.free_target**2, axis=0) < (1 - SMALLEST_RIDGE) * squares):
        one = replace(path, free_target=path.free_target[:, j], target=path.target[:, j])
        predictors[:, j] = one.coefficients(select_penalty(one.deviance(squares[j], n)))
    net = residual_forms(own, predictors, orthonormal_forms(own, np.eye(k)[:, given]))
    return equations.binding(own, cross, net[:, np.vecdot(net.T, net.T @ own) > SMALLEST_RIDGE * squares])
