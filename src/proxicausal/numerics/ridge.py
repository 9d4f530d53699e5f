"""Ridge regression at every penalty, from one eigendecomposition."""

from dataclasses import dataclass

import numpy as np

from .arrays import Array, independent_columns

# For standardised targets and features of norm about 1, these run from no shrinkage to nearly total.
PENALTIES = np.logspace(-10, 1, 67)


@dataclass(frozen=True)
class RidgePath:
    """θ(λ) = (H + λ D⁻¹)⁻¹ v, where D is diagonal and holds each coefficient's relative prior variance.

    In a regression H is Eₙ φφ' and v is Eₙ φy. v may have a column for each of several targets;
    sums of squares are then added over the targets.

    Attributes:
        free: Forms that span the unpenalised coefficients, orthonormal under H.
        basis: Forms for the penalised ones, orthogonal under H to each other and to `free`.
        eigenvalues: Their squared norms under H.
        free_target, target: v in those two sets of coordinates.
    """

    free: Array
    basis: Array
    eigenvalues: Array
    free_target: Array
    target: Array

    @classmethod
    def of(cls, gram: Array, target: Array, prior: Array | None = None) -> "RidgePath":
        """`prior` is the diagonal of D, all ones by default: infinity frees a coefficient, and 0 removes it."""
        prior = np.ones(len(gram)) if prior is None else prior
        loose, held = np.flatnonzero(np.isinf(prior)), np.flatnonzero(np.isfinite(prior) & (prior > 0))
        loose = loose[independent_columns(gram[loose][:, loose])]
        free = np.zeros((len(gram), len(loose)))
        free[loose] = np.linalg.inv(np.linalg.cholesky(gram[loose][:, loose])).T
        shared, spread = free.T @ gram[:, held], np.sqrt(prior[held])
        eigenvalues, vectors = np.linalg.eigh((gram[held][:, held] - shared.T @ shared) * np.outer(spread, spread))
        vectors *= spread[:, None]
        basis = -free @ (shared @ vectors)
        basis[held] = vectors
        return cls(free, basis, np.maximum(eigenvalues, 0), free.T @ target, basis.T @ target)

    def coefficients(self, penalty: float) -> Array:
        return self.free @ self.free_target + (self.basis / (self.eigenvalues + penalty)) @ self.target

    def along(self, penalties: Array) -> Array:
        """For one target, the coefficients at each penalty, one row each."""
        return self.free @ self.free_target + (self.target / self._shifted(penalties)) @ self.basis.T

    def inverse(self, penalty: float) -> Array:
        """(H + λ D⁻¹)⁻¹."""
        return self.free @ self.free.T + (self.basis / (self.eigenvalues + penalty)) @ self.basis.T

    def shrinkage_root(self, penalty: float) -> Array:
        """B such that the bias of θ(λ) has covariance B B' σ²/n, if θ is drawn from N(0, D σ²/(n λ))."""
        return self.basis * (np.sqrt(penalty) / (self.eigenvalues + penalty))

    def explained(self, penalties: Array) -> Array:
        """v'θ(λ): the fall in the penalised loss."""
        return np.sum(self.free_target**2) + (1 / self._shifted(penalties)) @ self._squares

    def log_determinant(self, penalties: Array) -> Array:
        """Σⱼ log(1 + sⱼ/λ), the marginal likelihood's charge for flexibility."""
        return np.log1p(self.eigenvalues / penalties[:, None]).sum(axis=1)

    def degrees_of_freedom(self, penalties: Array) -> Array:
        return self.free.shape[1] + (1 / self._shifted(penalties)) @ self.eigenvalues

    def deviance(self, total: float, n: float, penalties: Array = PENALTIES) -> Array:
        """−2 log marginal likelihood of a regression with Eₙ y² = `total`, its noise profiled out."""
        loss = np.maximum(total - self.explained(penalties), total * np.finfo(float).eps)
        return (n - self.free.shape[1]) * np.log(loss) + self.log_determinant(penalties)

    def cross_validation(self, total: float, n: float, penalties: Array = PENALTIES) -> Array:
        """The logarithm of the generalised cross-validation error, times n: it reads as a deviance."""
        loss = total - self.explained(penalties) - penalties * (self._shifted(penalties) ** -2 @ self._squares)
        spare = np.maximum(1 - self.degrees_of_freedom(penalties) / n, np.finfo(float).eps)
        return n * np.log(np.maximum(loss, total * np.finfo(float).eps) / spare**2)

    @property
    def _squares(self) -> Array:
        return self.target**2 if self.target.ndim == 1 else np.sum(self.target**2, axis=1)

    def _shifted(self, penalties: Array) -> Array:
        return self.eigenvalues + penalties[:, None]


def select_penalty(deviance: Array, penalties: Array = PENALTIES) -> float:
    """The geometric mean of the penalties, weighted by likelihood. Unlike the best one, it never jumps."""
    return float(np.exp(np.average(np.log(penalties), weights=np.exp((deviance.min() - deviance) / 2))))
