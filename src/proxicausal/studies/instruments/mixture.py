"""The average over the length and the amplitude of the kernel on the treatment.

An instrument says little about a curve's fine detail, so the data rarely single out one smoothness.
Averaging over those that they allow gives a steadier curve than choosing one, and an honest band.

For the estimate, the prior on gentle bends is even in the logarithm of their slope, which favours a
line. For the band it is even in the slope itself: not to see a bend is no proof that there is none.
"""

from dataclasses import dataclass

import numpy as np

from ...equations.minimax import MomentEquations
from ...numerics.arrays import Array
from ...numerics.ridge import RidgePath

# The variance of the curve's bends, as a share of the variance that the covariates leave the outcome.
AMPLITUDES = np.logspace(-2, 2, 13)
# Priors fall off exponentially in the bends' typical slope, √amplitude / length, on this scale: bends that
# swing the outcome by many standard deviations within one of the treatment are rare.
TYPICAL_SLOPE = 2.0


@dataclass(frozen=True)
class Posterior:
    """θ and its uncertainty, when the noise has constant variance.

    Attributes:
        inverse: The mean of (H + λD⁻¹)⁻¹, through which the moments' noise reaches θ.
        error: The mean of (θ − `coefficients`)(θ − `coefficients`)', the penalty's bias included.
        length: The geometric mean of the length.
    """

    coefficients: Array
    inverse: Array
    error: Array
    length: float

    @classmethod
    def of(cls, equations: MomentEquations, priors: dict[float, Array], noise: float) -> "Posterior":
        """`priors` holds the diagonal of D for each length, at amplitude 1."""
        unit, lengths = noise / equations.n, np.array(list(priors))
        penalties = unit / AMPLITUDES
        paths = [RidgePath.of(equations.gram, equations.target, prior) for prior in priors.values()]
        deviance = np.array([path.log_determinant(penalties) - path.explained(penalties) / unit for path in paths])
        slopes = np.sqrt(AMPLITUDES) / lengths[:, None]
        log_weights = -deviance / 2 - slopes / TYPICAL_SLOPE
        weights, cautious = _normalised(log_weights), _normalised(log_weights + np.log(slopes))
        candidates = np.vstack([path.along(penalties) for path in paths])
        coefficients = weights.ravel() @ candidates
        inverse = paths[0].free @ paths[0].free.T
        for path, own in zip(paths, cautious, strict=True):
            inverse += (path.basis * (own @ (1 / (path.eigenvalues + penalties[:, None])))) @ path.basis.T
        gaps = candidates - coefficients
        error = inverse * unit + (gaps.T * cautious.ravel()) @ gaps
        return cls(coefficients, inverse, error, float(np.exp(weights.sum(axis=1) @ np.log(lengths))))


def _normalised(log_weights: Array) -> Array:
    weights = np.exp(log_weights - log_weights.max())
    return weights / weights.sum()
