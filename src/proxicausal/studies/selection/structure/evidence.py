"""The equation that identifies direct effects: b = β + γδ.

Here b is the regression of the outcome on all treatments, γ = Σ⁻¹Λ predicts the hidden confounders from
them, and δ is the confounders' effect on the outcome. Each treatment with β = 0 gives one equation for δ.
"""

import math
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import combinations

import numpy as np

from ....data import Block
from ....numerics.arrays import Array, canonical_forms
from ....safeguards.weak_proxies import STRONG_F
from ..independence import FEATURES, bent_features, covariance_of, mean_slopes
from ..moments import LeastSquares, SecondMoments, Standardiser, leverage_factor, robust_variances
from .factors import FEW_TREATMENTS
from .linked_factors import RIDGE, LinkedFactors, random_subsets, score_weight_covariance

# A sandwich variance collapses when a few rows hold all of a treatment's own variation. It is kept
# above this share of the classical one.
LEAST_VARIANCE_SHARE = 0.25
# δ is solved from at most this many subsets of q rows.
MAX_SUBSETS = 400
# Sampling error lets a true δ seem to explain a little more than all of Var(Y | X).
MOST_EXPLAINED = 1.1


@dataclass(frozen=True)
class Evidence:
    """Both sides of the equation, with their sampling covariances.

    Rows beyond the first `treatments` belong to instruments made from non-Gaussian noise. Their β is 0.

    Attributes:
        slopes, weights: b and γ.
        weight_covariance: Indexed by (row, confounder, row, confounder).
        reach: Var(Y | X) Var(U | X)⁻¹. The outcome's own noise has a positive variance only if δ' reach⁻¹ δ < 1.
    """

    treatments: int
    n: float
    slopes: Array
    slope_covariance: Array
    weights: Array
    weight_covariance: Array
    reach: Array

    @classmethod
    def from_covariances(cls, moments: SecondMoments, fit: LinkedFactors) -> "Evidence":
        return cls._of(moments, moments.regression, moments.multiple_variances, fit.loadings, fit.links)

    @classmethod
    def from_shapes(cls, moments: SecondMoments, fit: LinkedFactors) -> "Evidence | None":
        """Add one instrument a confounder, or give `None` if the instruments are weak or cannot be valid.

        A combination V of the treatments that is free of U is independent of U and of the outcome's
        noise, and so is every function of V. Such a function acts as one more treatment, known to have
        no effect and no loading. It bears on δ if it predicts the factor scores γ'X. No linear function
        does, and a bent one does only where the noise is not Gaussian (compare Lewbel 1997).
        """
        size, factors = fit.loadings.shape
        if size > FEW_TREATMENTS:
            return None
        weights = moments.regression.precision @ fit.loadings
        free = np.eye(size) - fit.loadings @ np.linalg.pinv(fit.loadings.T @ weights) @ weights.T
        free /= np.sqrt(np.vecdot(free @ moments.correlation[:-1, :-1], free))[:, None]
        features = partial(_shape_features, moments.variables, free)
        means, covariance = covariance_of(moments.rows, features, 4 * size + 1)
        slopes = moments.rows.mean(partial(_shape_slopes, moments.variables, free), 3 * size)

        own, linear, bent = np.split(np.eye(len(covariance)), [size + 1, 2 * size + 1], axis=1)
        flat = bent - np.tile(linear, FEATURES) * slopes
        instruments, scores, correlations = canonical_forms(covariance, flat, own[:, :-1] @ weights)
        count = instruments.shape[1]
        if len(correlations) < factors or moments.n * correlations[-1] ** 2 < STRONG_F + 2 * count:
            return None
        forms = np.hstack([own[:, :-1], instruments[:, :factors], own[:, -1:]])
        regression = LeastSquares.of(forms.T @ covariance @ forms)
        influence = partial(_influence, features, means, forms, regression)
        variances = robust_variances(moments.rows, influence, len(means))[0] * leverage_factor(moments.rows, size)
        # Fitting `count` features to the scores leaves a known trace of U in the instruments (Nagar 1959).
        trace = count / moments.n / correlations[:, None] * (scores.T @ covariance @ own[:, :-1] @ weights)
        loadings = np.vstack([fit.loadings, trace])
        # Instruments that would let the treatments predict all of a confounder's variance are not free of it.
        if np.linalg.eigvalsh(loadings.T @ regression.precision @ loadings)[-1] >= 1:
            return None
        return cls._of(moments, regression, variances, loadings, np.pad(fit.links, (0, factors), constant_values=True))

    @classmethod
    def _of(
        cls, moments: SecondMoments, regression: LeastSquares, variances: Array, loadings: Array, links: Array
    ) -> "Evidence":
        precision = regression.precision
        weights = precision @ loadings
        # Sandwich variances with the model's correlations: a whole sandwich is too noisy to invert.
        least = LEAST_VARIANCE_SHARE * regression.residual_variance / moments.rows.n
        scale = np.sqrt(np.maximum(variances / np.diag(precision), least))
        noise = score_weight_covariance(np.linalg.inv(precision), loadings, links, moments.size, moments.n)
        reach = regression.residual_variance * np.linalg.inv(np.eye(loadings.shape[1]) - loadings.T @ weights)
        slope_covariance = precision * np.outer(scale, scale)
        return cls(moments.size, moments.n, regression.coefficients, slope_covariance, weights, noise, reach)

    @property
    def confounders(self) -> int:
        return int(self.weights.shape[1])

    @property
    def instruments(self) -> int:
        return len(self.slopes) - self.treatments

    def feasible(self, confounding: Array) -> Array:
        """For each δ, whether the share of Var(Y | X) that it puts down to the confounders is possible."""
        return np.vecdot(confounding @ np.linalg.inv(self.reach), confounding) < MOST_EXPLAINED

    @cached_property
    def solutions(self) -> Array:
        """Zero, and the feasible δ that make some q rows exactly null."""
        size, count = self.weights.shape
        if math.comb(size, count) <= MAX_SUBSETS:
            subsets = np.array(list(combinations(range(size), count)))
        else:
            subsets = random_subsets(size, count, MAX_SUBSETS)
        solved = np.linalg.solve(self.weights[subsets] + RIDGE * np.eye(count), self.slopes[subsets, None])[:, :, 0]
        return np.vstack([solved[self.feasible(solved)], np.zeros(count)])

    def covariance(self, confounding: Array) -> Array:
        """The sampling covariance of b − γδ."""
        return self.slope_covariance + confounding @ (self.weight_covariance @ confounding)

    def squared_residuals(self, confounding: Array) -> Array:
        """(b − γδ)² over its variance, for each row δ of `confounding`."""
        own = np.einsum("iaib->abi", self.weight_covariance).reshape(-1, len(self.slopes))
        products = (confounding[:, :, None] * confounding[:, None, :]).reshape(len(confounding), -1)
        return (self.slopes - confounding @ self.weights.T) ** 2 / (np.diag(self.slope_covariance) + products @ own)


def _shape_features(variables: Standardiser, free: Array, block: Block) -> Array:
    values = variables(block)
    return np.vstack([values, bent_features(free @ values[:-1])])


def _shape_slopes(variables: Standardiser, free: Array, block: Block) -> Array:
    return mean_slopes(free @ variables(block)[:-1]).T


def _influence(features: partial[Array], means: Array, forms: Array, regression: LeastSquares, block: Block) -> Array:
    return regression.influence(forms.T @ features(block) - (means @ forms)[:, None]).T
