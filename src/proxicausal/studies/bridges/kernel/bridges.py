"""A fitted outcome bridge, and the one pass from which each estimator finds it."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.linalg import block_diag

from ....data import Block
from ....equations.minimax import MomentEquations, PenalisedSolution
from ....numerics.arrays import Array, orthonormal_forms, residual_forms
from ....numerics.ridge import RidgePath, select_penalty
from .design import KernelDesign
from .features import BridgeFeatures
from .inputs import Columns, KernelInputs, Points

# The whitening ridge is 1/n, but no smaller than the rounding error of the features' products.
SMALLEST_RIDGE = 1e-6


@dataclass(frozen=True)
class SolvedBridge:
    """A bridge in standard units. `solution` refers to the raw columns of `features` and `instruments`.

    Attributes:
        instruments: The columns whose products with the residual are the fit's moments.
        share: Its weight in a mean of bridges.
    """

    features: BridgeFeatures
    instruments: Columns
    instrument_whitener: Array
    solution: PenalisedSolution
    share: float = 1.0

    @classmethod
    def of(
        cls, features: BridgeFeatures, instruments: Columns, whitener: Array, solution: PenalisedSolution
    ) -> "SolvedBridge":
        """From a solution in whitened features; `whitener` is that of `instruments`."""
        own = features.full_whitener
        raw = replace(
            solution,
            coefficients=own @ solution.coefficients,
            gain=own @ solution.gain @ whitener.T,
            bias_root=own @ solution.bias_root,
        )
        return cls(features, instruments, whitener, raw)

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


def whitened_gram(design: KernelDesign, *sides: tuple[Columns, Array]) -> Array:
    """One pass: Eₙ f f', where f holds each side's columns times its whitener, and then y."""
    whitener = block_diag(*(whitener for _, whitener in sides), 1)
    gram = design.rows.gram(partial(_stacked, design.inputs, [columns for columns, _ in sides]), len(whitener))
    return whitener.T @ gram @ whitener


def _stacked(inputs: KernelInputs, sides: list[Columns], block: Block) -> Array:
    points = inputs(block)
    return np.vstack([*(columns(points) for columns in sides), points.y]).T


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
