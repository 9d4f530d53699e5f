"""The second stage's one Gram matrix, and the equations that follow from it.

Let φ(X, W) be the features of f, P their conditional means from steps 1 and 2, and Φ a row's own
stand-in for them: φ itself if the treatment is seen. θ solves Eₙ P (Y − Φ'θ) = 0, with a penalty.
Where P is exact this is the ridge regression of Y on P, and errors in g have no first-order effect.
That regression serves as a first fit, which sets the covariates' penalties and measures the noise.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ....data import Block, Rows
from ....equations.ard_ridge import FREE, ARDRidge
from ....equations.minimax import SMALLEST_NOISE, MomentEquations
from ....numerics.arrays import Array
from .laws import Law
from .surface import COMMON_WAVES, Surface, spectrum

# P is whitened with this share of the first fit's penalties. With none, directions in which P hardly varies
# would act as many weak instruments; with all of them, the fit would be shrunk twice.
TEST_PENALTY_SHARE = 0.1
# Added to that ridge, so that rounding error cannot make it singular.
SMALLEST_RIDGE = 1e-10


@dataclass(frozen=True)
class Variables:
    """For each row: P; Φ, for the features that involve the treatment; its own part in g; and Y."""

    law: Law
    surface: Surface

    @property
    def width(self) -> int:
        return 2 * self.surface.size

    def __call__(self, block: Block) -> Array:
        surface, modifiers = self.surface, self.surface.modifiers(block)
        centres, expected, own = self.law.moments(block, surface.frequencies)
        predicted = surface.varying(modifiers, centres.fitted, expected)
        seen = surface.varying(modifiers, self.law.readings.average(block), own)
        return np.vstack([modifiers, *predicted, *seen, centres.own_part, block["outcome"].T]).T


@dataclass(frozen=True)
class Sums:
    """Eₙ of the products of the `Variables`. Every other variable is a form in those."""

    variables: Variables
    gram: Array
    n: float

    @classmethod
    def of(cls, rows: Rows, variables: Variables, n: float) -> "Sums":
        return cls(variables, rows.gram(variables, variables.width), n)

    @property
    def surface(self) -> Surface:
        return self.variables.surface

    @cached_property
    def _columns(self) -> Array:
        return np.eye(len(self.gram))

    @cached_property
    def sides(self) -> Array:
        """Φ and Y."""
        size, levels = self.surface.size, self.surface.levels
        return self._columns[:, np.r_[:levels, size : 2 * size - levels, -1]]

    @property
    def test_gram(self) -> Array:
        return self.gram[: self.surface.size, : self.surface.size]

    @property
    def mean_modifiers(self) -> Array:
        return self.gram[0, : self.surface.levels]

    def residual(self, coefficients: Array) -> Array:
        return self.sides @ np.append(-coefficients, 1)

    @cached_property
    def _net_of_covariates(self) -> Array:
        """g, the averaged reading and Y, each less its fit on all the functions of the covariates."""
        levels = self.surface.levels
        forms = self._columns[:, [levels, self.surface.size, -1]]
        ridge = np.diag(np.where(self.surface.groups[:levels] == FREE, 0, 1 / self.n))
        forms[:levels] = -np.linalg.solve(self.gram[:levels, :levels] + ridge, self.gram[:levels] @ forms)
        return forms.T

    @property
    def first_stage(self) -> tuple[Array, Array]:
        """The instruments' prediction from the other rows, and what it predicts, net of the covariates."""
        moved, dose, _ = self._net_of_covariates
        return moved - self._columns[-2], dose

    @cached_property
    def _regression(self) -> MomentEquations:
        """Of Y on P, but with the noise of Y − Φ'θ."""
        kept = np.r_[: self.surface.size, -1]
        equations = MomentEquations.regression(self.gram[np.ix_(kept, kept)], self.n)
        return replace(equations, residual_gram=self.sides.T @ self.gram @ self.sides)

    @cached_property
    def pilot(self) -> ARDRidge:
        shape = self.surface.shape(spectrum(self.surface.frequencies))
        return ARDRidge.of(self._regression, self.surface.groups, shape)

    @property
    def outcome_variance(self) -> float:
        """What the covariates leave of it."""
        outcome = self._net_of_covariates[2]
        return max(float(outcome @ self.gram @ outcome), SMALLEST_NOISE)

    @property
    def slope(self) -> float:
        """Of the instrumented line."""
        moved, dose = self.first_stage
        return float(moved @ self.gram @ self._net_of_covariates[2] / (moved @ self.gram @ dose))

    def equations(self, noise: float, moment_gram: Array) -> MomentEquations:
        size, penalties = self.surface.size, noise / (self.n * self.pilot.variances)
        # Ω is applied through its root: formed whole, its rounding error would exceed the smallest penalties.
        root = np.linalg.inv(np.linalg.cholesky(moment_gram + np.diag(SMALLEST_RIDGE + TEST_PENALTY_SHARE * penalties)))
        equations = MomentEquations.weighted(
            root @ self.test_gram @ root.T, root @ self._cross(), self._regression.residual_gram, np.eye(size), self.n
        )
        return replace(equations, gram=equations.gram + self._fixed_penalty(penalties), lever=equations.lever @ root)

    def _cross(self) -> Array:
        """Eₙ P (Φ, Y)', less the bias of many instruments, as in jackknife estimators.

        Each feature gives up a row's own part in g in proportion to its slope on g. To leave the
        row out of each feature separately would let some combination of them isolate that part.
        """
        moved, size = self._net_of_covariates[0], self.surface.size
        slopes = self.gram[:size] @ moved / (moved @ self.gram @ moved)
        return (self.gram[:size] - np.outer(slopes, self.gram[-2])) @ self.sides

    def _fixed_penalty(self, penalties: Array) -> Array:
        """The covariates' part of g is left free, so that only the instruments' part identifies the slope."""
        penalty = np.diag(np.where(self.surface.groups == COMMON_WAVES, 0, penalties))
        confounded = np.where(self.surface.basis == 0, self._net_of_covariates[0, : self.surface.size], 0)
        pull = penalty @ confounded
        return penalty - np.outer(pull, pull) / (pull @ confounded) if pull.any() else penalty
