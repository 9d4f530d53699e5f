"""How much each group of features matters, by marginal likelihood (MacKay 1992)."""

from dataclasses import dataclass

import numpy as np

from ..numerics.arrays import Array
from .minimax import SMALLEST_NOISE, MomentEquations

FREE = -1
# The updates gain a digit in a few rounds, and a prior variance need only be right within a factor.
ROUNDS = 12
# Degrees of freedom left to a group that shows no signal. At zero its variance would collapse, and
# the fit would claim to know that the group is irrelevant (Chung et al. 2013).
SPARE_FREEDOM = 0.5
# Prior variances start at the first share of the target's, and stay below the second.
FIRST_VARIANCE, LARGEST_VARIANCE = 0.1, 1e3


@dataclass(frozen=True)
class ARDRidge:
    """A ridge fit with a penalty for each group.

    Attributes:
        variances: Each coefficient's prior variance; infinite where it is free.
        noise: The residual variance σ².
        inverse: (H + σ² / (n · variances))⁻¹.
    """

    variances: Array
    noise: float
    coefficients: Array
    inverse: Array

    @classmethod
    def of(cls, equations: MomentEquations, groups: Array, shape: Array | float = 1.0) -> "ARDRidge":
        """`groups` numbers each feature's group, or is `FREE`; within one, variances are as `shape`."""
        held, n = groups != FREE, equations.n
        members = np.unique(groups[held], return_inverse=True)[1]
        within, total = np.broadcast_to(shape, groups.shape)[held], equations.residual_gram[-1, -1]
        variances, noise = np.full(len(groups), np.inf), total
        variances[held] = FIRST_VARIANCE * total * within
        for _ in range(ROUNDS):
            penalties = noise / (n * variances)
            inverse = np.linalg.inv(equations.gram + np.diag(penalties))
            coefficients, freedom = inverse @ equations.target, 1 - penalties * np.diag(inverse)
            residual = np.append(-coefficients, 1)
            left_over = max(residual @ equations.residual_gram @ residual, SMALLEST_NOISE * total)
            noise = left_over * n / max(n - freedom.sum(), 1)
            signal = np.bincount(members, coefficients[held] ** 2 / variances[held]) + SPARE_FREEDOM
            growth = signal / np.maximum(np.bincount(members, freedom[held]), np.finfo(float).eps)
            variances[held] = np.minimum(variances[held] * growth[members], LARGEST_VARIANCE * total * within)
        inverse = np.linalg.inv(equations.gram + np.diag(noise / (n * variances)))
        return cls(variances, float(noise), inverse @ equations.target, inverse)
