"""The penalised solution of a conditional moment equation E[y − φ'θ | test variables] = 0.

With test features ψ, the solution minimises |Eₙ ψ (y − φ'θ)|²_Ω + λ θ'D⁻¹θ. The maximum moment
restriction, its whitened form, two-stage kernel regression and ordinary kernel ridge regression
differ only in ψ and Ω.
"""

from dataclasses import dataclass

import numpy as np

from ..numerics.arrays import Array
from ..numerics.ridge import PENALTIES, RidgePath, select_penalty

# A residual variance below this share of the target's is rounding error in the sums.
SMALLEST_NOISE = 1e-10


@dataclass(frozen=True)
class Solution:
    """A fitted θ and what its uncertainty needs.

    Attributes:
        gain: G in θ = G Eₙ ψy. A row's influence on θ is G ψᵢ (yᵢ − φᵢ'θ); give that to `Rows.sandwich`.
        bias_root: B such that the penalty's bias has covariance B B' under the fitted prior. Added
            to the sampling covariance, it gives the posterior one.
        amplitude: The prior variance σ²/(n λ) of a coefficient whose entry in D is 1, where σ² is
            the mean squared residual.
    """

    coefficients: Array
    gain: Array
    bias_root: Array
    penalty: float
    amplitude: float
    degrees_of_freedom: float


@dataclass(frozen=True)
class MomentEquations:
    """The normal equations H θ = v, with H = C'ΩC and v = C'Ωb for C = Eₙ ψφ' and b = Eₙ ψy.

    Attributes:
        lever: C'Ω.
        total: b'Ωb, the loss at θ = 0.
        directions: tr(Ω Eₙ ψψ'), the number of moments in effect.
        residual_gram: Eₙ (φ, y)(φ, y)', from which any θ's residual variance follows.
        n: The effective number of rows.
    """

    gram: Array
    target: Array
    lever: Array
    total: float
    directions: float
    residual_gram: Array
    n: float

    @classmethod
    def weighted(
        cls, test_gram: Array, cross: Array, residual_gram: Array, weight: Array, n: float
    ) -> "MomentEquations":
        """From Eₙ ψψ', Eₙ ψ(φ, y)', Eₙ (φ, y)(φ, y)' and Ω."""
        lever = cross.T @ weight
        loss = lever @ cross
        directions = float(np.sum(weight * test_gram))
        return cls(loss[:-1, :-1], loss[:-1, -1], lever[:-1], float(loss[-1, -1]), directions, residual_gram, n)

    @classmethod
    def whitened(
        cls, test_gram: Array, cross: Array, residual_gram: Array, n: float, ridge: Array | float | None = None
    ) -> "MomentEquations":
        """Ω = (Eₙ ψψ' + ridge)⁻¹, the minimax form. `ridge` is 1/n unless given, for all of ψ or for each."""
        shift = np.broadcast_to(1 / n if ridge is None else ridge, len(test_gram))
        return cls.weighted(test_gram, cross, residual_gram, np.linalg.inv(test_gram + np.diag(shift)), n)

    @classmethod
    def regression(cls, residual_gram: Array, n: float) -> "MomentEquations":
        """Least squares of y on φ, from Eₙ (φ, y)(φ, y)': φ is its own test feature, and every row a moment."""
        gram, target, total = residual_gram[:-1, :-1], residual_gram[:-1, -1], float(residual_gram[-1, -1])
        return cls(gram, target, np.eye(len(gram)), total, n, residual_gram, n)

    def solve(self, prior: Array | None = None, penalty: float | None = None, relax: float = 1.0) -> Solution:
        """Solve at `penalty`, or else at the one that the marginal likelihood favours, divided by `relax`.

        `prior` is the diagonal of D, as in `RidgePath.of`. The likelihood takes the moments as
        normal, with the variance that they have when the residual's is constant.
        """
        path = RidgePath.of(self.gram, self.target, prior)
        if penalty is None:
            penalty = select_penalty(self._deviance(path)) / relax
        at = np.array([penalty])
        noise = float(self._noise(path, at)[0])
        return Solution(
            coefficients=path.coefficients(penalty),
            gain=path.inverse(penalty) @ self.lever,
            bias_root=path.shrinkage_root(penalty) * np.sqrt(noise / self.n),
            penalty=penalty,
            amplitude=noise / (self.n * penalty),
            degrees_of_freedom=float(path.degrees_of_freedom(at)[0]),
        )

    def _noise(self, path: RidgePath, penalties: Array) -> Array:
        """The residual variance at each penalty."""
        residuals = np.column_stack([-path.along(penalties), np.ones(len(penalties))])
        noise = np.vecdot(residuals @ self.residual_gram, residuals)
        return np.asarray(np.maximum(noise, SMALLEST_NOISE * self.residual_gram[-1, -1]))

    def _deviance(self, path: RidgePath) -> Array:
        """−2 log marginal likelihood at each of the usual penalties."""
        noise = self._noise(path, PENALTIES)
        misfit = self.n * np.maximum(self.total - path.explained(PENALTIES), 0) / noise
        return misfit + path.log_determinant(PENALTIES) + self.directions * np.log(noise)
