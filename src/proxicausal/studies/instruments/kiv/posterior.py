"""The average over the length and the amplitude of the kernel on the treatment.

The data rarely single out one of them. Averaging over those that they allow gives a steadier curve
than choosing one, and an honest band.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from ....equations.minimax import MomentEquations
from ....numerics.arrays import Array
from ....numerics.ridge import RidgePath

# The variance of the curve's bends, as a share of the variance that the covariates leave the outcome.
AMPLITUDES = np.logspace(-5, 2, 15)
# Priors fall off exponentially in the bends' typical slope, √amplitude / length, on this scale: bends that
# swing the outcome by many standard deviations within one of the treatment are rare.
TYPICAL_SLOPE = 2.0


@dataclass(frozen=True)
class Posterior:
    """The ridge solution for each length and amplitude, when the noise has constant variance.

    Attributes:
        unit: That variance over n.
        log_likelihood: By length and amplitude.
    """

    paths: list[RidgePath]
    lengths: Array
    unit: float
    log_likelihood: Array

    @classmethod
    def of(cls, equations: MomentEquations, lengths: Array, priors: Sequence[Array], noise: float) -> "Posterior":
        """`priors` holds the diagonal of D for each length, at amplitude 1."""
        unit, penalties = noise / equations.n, noise / equations.n / AMPLITUDES
        paths = [RidgePath.of(equations.gram, equations.target, prior) for prior in priors]
        deviance = np.array([path.log_determinant(penalties) - path.explained(penalties) / unit for path in paths])
        return cls(paths, lengths, unit, -deviance / 2)

    def about(self, centre: Array, equations: MomentEquations) -> "Posterior":
        """That of θ − `centre`, were the prior centred there."""
        target = equations.target - equations.gram @ centre
        paths = [replace(path, free_target=path.free.T @ target, target=path.basis.T @ target) for path in self.paths]
        penalties = self.unit / AMPLITUDES
        gains = [
            new.explained(penalties) - old.explained(penalties) for new, old in zip(paths, self.paths, strict=True)
        ]
        gain = np.array(gains) + centre @ (equations.target + target)
        return replace(self, paths=paths, log_likelihood=self.log_likelihood + gain / (2 * self.unit))

    def log_evidence(self, caution: float, evidence: Array) -> float:
        """The log marginal likelihood, up to a constant that does not depend on the prior's centre."""
        return float(special.logsumexp(self._logs(caution, evidence)))

    def weights(self, caution: float, evidence: Array | float = 0.0) -> Array:
        """With further `evidence`, as a log likelihood.

        With no `caution` the prior on gentle bends is even in the logarithm of their slope, which favours a line.
        With 1 it is even in the slope itself (Gelman 2006), and so allows any bend that the data do not rule out.
        """
        return np.asarray(special.softmax(self._logs(caution, evidence)))

    def _logs(self, caution: float, evidence: Array | float) -> Array:
        slopes = np.sqrt(AMPLITUDES) / self.lengths[:, None]
        return np.asarray(self.log_likelihood + evidence - slopes / TYPICAL_SLOPE + caution * np.log(slopes))

    @property
    def _solutions(self) -> Array:
        return np.vstack([path.along(self.unit / AMPLITUDES) for path in self.paths])

    def mean(self, weights: Array) -> Array:
        return weights.ravel() @ self._solutions

    def inverse(self, weights: Array) -> Array:
        """The mean of (H + λD⁻¹)⁻¹, through which the moments' noise reaches θ."""
        inverse = self.paths[0].free @ self.paths[0].free.T
        for path, own in zip(self.paths, weights, strict=True):
            inverse += (path.basis * (own @ (1 / (path.eigenvalues + self.unit / AMPLITUDES[:, None])))) @ path.basis.T
        return inverse

    def scatter(self, weights: Array, centre: Array) -> Array:
        """Of the solutions about `centre`."""
        gaps = self._solutions - centre
        return (gaps.T * weights.ravel()) @ gaps
