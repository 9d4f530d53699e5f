"""Maximum-likelihood factor analysis of a correlation matrix S, given a root A with A'A = S.

The root may be wider than long, and S is never formed: each step works in a thin subspace.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from ....inference.rank import spare_moments
from ....numerics.arrays import COLLINEAR_SHARE, Array
from ..fixed_points import accelerate

# Each variable keeps at least this share of its variance as noise, or one could become a factor by itself.
LEAST_NOISE = 0.005
# The subspace has this many spare directions, which make its leading ones converge quickly.
SPARE_DIRECTIONS = 8
# The largest step allowed in any log noise variance at the end. With more variables than rows the
# second is used: sampling error is then thousands of times larger, and steps are dear.
SETTLED, SETTLED_WIDE = 1e-9, 1e-4
# A spare factor leaves a ridge in the likelihood, along which steps creep for ever. Any point on it
# will do, so a step this small passes once the iterations are spent.
ON_A_RIDGE = 0.01
# The largest eigenvalue of pure noise follows the Tracy–Widom law, which is close to a shifted gamma
# with this shape, scale and shift (Chiani 2014). The last is its 95% point.
TRACY_WIDOM, TRACY_WIDOM_95 = (46.446, 0.186054, 9.84801), 0.98


def noise_edge(variables: int, df: float) -> float:
    """The eigenvalue that a correlation matrix of independent variables seldom exceeds."""
    centre, spread = _largest_eigenvalue(variables, df)
    return centre + TRACY_WIDOM_95 * spread


def largest_eigenvalue_tail(eigenvalue: float, variables: int, df: float) -> float:
    (centre, spread), (shape, scale, shift) = _largest_eigenvalue(variables, df), TRACY_WIDOM
    return float(special.gammaincc(shape, max((eigenvalue - centre) / spread + shift, 0) / scale))


def _largest_eigenvalue(variables: int, df: float) -> tuple[float, float]:
    """Its centre and scale (Johnstone 2001)."""
    rows, columns = np.sqrt(df), np.sqrt(variables)
    return float((rows + columns) ** 2 / df), float((rows + columns) * np.cbrt(1 / rows + 1 / columns) / df)


@dataclass(frozen=True)
class Spectrum:
    """A root, with the eigenvalues of its correlation matrix in falling order, their left vectors, and its `df`."""

    root: Array
    values: Array
    vectors: Array
    df: float

    @classmethod
    def of(cls, root: Array, df: float = np.inf) -> "Spectrum":
        values, vectors = np.linalg.eigh(root @ root.T)
        return cls(root, values[::-1], vectors[:, ::-1], df)

    @cached_property
    def unshared(self) -> Array | None:
        """The share of each variable that the others do not predict, 1 / diag S⁻¹, if the rows can show it."""
        p = self.root.shape[1]
        if self.df < 2 * p or len(self.values) < p or self.values[p - 1] < COLLINEAR_SHARE:
            return None
        scaled = (self.vectors[:, :p] / self.values[:p]).T @ self.root
        return np.asarray(np.maximum(1 / np.square(scaled).sum(axis=0), LEAST_NOISE))


@dataclass(frozen=True)
class FactorModel:
    """S ≈ G G' + Ψ.

    Attributes:
        directions: G, followed by the loadings that further factors would have.
        settled: Whether the iteration converged.
    """

    directions: Array
    factors: int
    noise: Array
    log_likelihood: float
    settled: bool

    @classmethod
    def fit(cls, spectrum: Spectrum, factors: int) -> "FactorModel":
        """Iterate G = Ψ^½ Q (Λ − I)^½ from the eigenpairs of Ψ^−½ S Ψ^−½, and Ψ = diag(S − G G')."""
        root = spectrum.root
        projected = spectrum.vectors[:, : factors + SPARE_DIRECTIONS].T @ root
        directions = projected.T

        def step(log_noise: Array) -> tuple[Array, Array]:
            nonlocal projected, directions
            noise = np.exp(log_noise[0])
            projected = np.linalg.qr(root @ (projected / noise).T)[0].T @ root
            values, vectors = np.linalg.eigh((projected / noise) @ projected.T)
            values = np.maximum(values[::-1], 1)
            directions = projected.T @ (vectors[:, ::-1] * np.sqrt(1 - 1 / values))
            leading = values[:factors]
            objective = np.sum(leading - 1 - np.log(leading)) - np.sum(log_noise + 1 / noise)
            return np.log(_unexplained(directions[:, :factors]))[None], np.array([objective])

        # Among few variables, a late principal component is one variable's noise, and leads to a false peak.
        start = np.log(_unexplained(directions[:, :factors]) if spectrum.unshared is None else spectrum.unshared)[None]
        tolerance = SETTLED if len(root) >= root.shape[1] else SETTLED_WIDE
        found, objective, moves = accelerate(step, start, lambda leap, _: leap.clip(np.log(LEAST_NOISE), 0), tolerance)
        return cls(directions, factors, np.exp(found[0]), float(objective[0]), bool(moves[0] < ON_A_RIDGE))

    @property
    def loadings(self) -> Array:
        return self.directions[:, : self.factors]

    def resized(self, factors: int) -> "FactorModel":
        """One step towards the model with another number of factors."""
        return FactorModel(self.directions, factors, _unexplained(self.directions[:, :factors]), np.nan, False)

    def next_eigenvalue(self, df: float) -> float:
        """The largest eigenvalue of Ψ^−½ S Ψ^−½ that is left as noise, with Ψ corrected for the factors fitted."""
        following = self.directions[:, self.factors]
        return float((1 + following / self.noise @ following) * (1 - self.factors / df))

    def misfit(self, spectrum: Spectrum, df: float) -> tuple[float, int]:
        """The likelihood-ratio statistic with Bartlett's correction, and its degrees of freedom; NaN if untestable."""
        p, r = len(self.noise), self.factors
        spare = spare_moments(p, r)
        # The χ² limit fails when the variables are nearly as many as the rows.
        if spare <= 0 or df < 2 * p or len(spectrum.values) < p or spectrum.values[p - 1] <= 0:
            return np.nan, 1
        discrepancy = -self.log_likelihood - np.log(spectrum.values[:p]).sum() - p
        statistic = max(float((df - (2 * p + 5) / 6 - 2 * r / 3) * discrepancy), 0.0)
        return statistic, spare


def _unexplained(loadings: Array) -> Array:
    return np.asarray(np.maximum(1 - np.vecdot(loadings, loadings), LEAST_NOISE))
