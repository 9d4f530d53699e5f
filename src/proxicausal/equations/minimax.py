"""The penalised solution of a conditional moment equation E[y − φ'θ | instruments] = 0.

With instruments ψ, the solution minimises |Eₙ ψ (y − φ'θ)|²_Ω + λ θ'D⁻¹θ. The maximum moment
restriction, its whitened form, two-stage kernel regression and ordinary kernel ridge regression
differ only in ψ and Ω.
"""

from dataclasses import dataclass, replace

import numpy as np

from ..numerics.arrays import Array, orthonormal_forms
from ..numerics.ridge import PENALTIES, RidgePath, select_penalty

# A residual variance below this share of the target's is rounding error in the sums.
SMALLEST_NOISE = 1e-10
# A moment with this many times the weight of the others holds as good as exactly, and costs few digits.
BINDING_WEIGHT = 1e3


@dataclass(frozen=True)
class PenalisedSolution:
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
        cls, instrument_gram: Array, cross: Array, residual_gram: Array, weight: Array, n: float
    ) -> "MomentEquations":
        """From Eₙ ψψ', Eₙ ψ(φ, y)', Eₙ (φ, y)(φ, y)' and Ω."""
        lever = cross.T @ weight
        loss = lever @ cross
        directions = float(np.sum(weight * instrument_gram))
        return cls(loss[:-1, :-1], loss[:-1, -1], lever[:-1], float(loss[-1, -1]), directions, residual_gram, n)

    @classmethod
    def whitened(
        cls, instrument_gram: Array, cross: Array, residual_gram: Array, n: float, ridge: Array | float | None = None
    ) -> "MomentEquations":
        """Ω = (Eₙ ψψ' + ridge)⁻¹, the minimax form. `ridge` is 1/n unless given, for all of ψ or for each."""
        shift = np.broadcast_to(1 / n if ridge is None else ridge, len(instrument_gram))
        return cls.weighted(instrument_gram, cross, residual_gram, np.linalg.inv(instrument_gram + np.diag(shift)), n)

    @classmethod
    def regression(cls, residual_gram: Array, n: float) -> "MomentEquations":
        """Least squares of y on φ, from Eₙ (φ, y)(φ, y)': φ is its own instrument, and every row a moment."""
        gram, target, total = residual_gram[:-1, :-1], residual_gram[:-1, -1], float(residual_gram[-1, -1])
        return cls(gram, target, np.eye(len(gram)), total, n, residual_gram, n)

    def binding(self, instrument_gram: Array, cross: Array, forms: Array) -> "MomentEquations":
        """With the moments of some combinations of ψ made to hold. Each needs an unpenalised coefficient."""
        own = orthonormal_forms(instrument_gram, forms)
        added = self.weighted(instrument_gram, cross, self.residual_gram, BINDING_WEIGHT * own @ own.T, self.n)
        names = "gram", "target", "lever", "total"
        return replace(self, **{name: getattr(self, name) + getattr(added, name) for name in names})

    def solve(
        self, prior: Array | None = None, penalty: float | None = None, relax: float = 1.0, growth: float = np.inf
    ) -> PenalisedSolution:
        """Solve at `penalty`, or else at the one that the marginal likelihood favours, divided by `relax`.

        The division stops short where the mean squared residual has grown by the factor `growth`.
        `prior` is the diagonal of D, as in `RidgePath.of`. The likelihood takes the moments as
        normal, with the variance that they have when the residual's is constant.
        """
        path = RidgePath.of(self.gram, self.target, prior)
        if penalty is None:
            penalty = self._relaxed(path, select_penalty(self._deviance(path)), relax, growth)
        at = np.array([penalty])
        noise = float(self._noise(path, at)[0])
        return PenalisedSolution(
            coefficients=path.coefficients(penalty),
            gain=path.inverse(penalty) @ self.lever,
            bias_root=path.shrinkage_root(penalty) * np.sqrt(noise / self.n),
            penalty=penalty,
            amplitude=noise / (self.n * penalty),
            degrees_of_freedom=float(path.degrees_of_freedom(at)[0]),
        )

    def _relaxed(self, path: RidgePath, penalty: float, relax: float, growth: float) -> float:
        if relax == 1 or growth == np.inf:
            return penalty / relax
        smaller = penalty / relax ** np.linspace(0, 1, len(PENALTIES))
        noise = np.maximum.accumulate(self._noise(path, smaller))
        return float(np.exp(np.interp(growth * noise[0], noise, np.log(smaller))))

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
