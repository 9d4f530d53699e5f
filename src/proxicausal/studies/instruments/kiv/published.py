"""KIV as published (Singh, Sahani and Gretton 2019, Algorithm 1), on Nyström features.

With φ the features of (Z, W) and ψ those of (X, W), one half of the rows gives the embedding
μ(z) = V'φ(z), and the other regresses Y on it:

    V = (Σ₁ φφ' + n₁ λ)⁻¹ Σ₁ φψ',    α = (Σ₂ μμ' + n₂ ξ)⁻¹ Σ₂ μY,    f = α'ψ.

Both kernels are Gaussian, at the median distance between standardised rows. Each penalty is the one whose
fit best predicts the other half: ψ for λ, and Y for ξ. A hidden treatment enters through its recovered law.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.spatial.distance import pdist

from ....data import Block, Rows
from ....features.nystrom import Gaussian, Nystrom
from ....inference.estimates import Estimates
from ....numerics.arrays import Array
from ....numerics.order_statistics import weighted_quantiles
from .embedding import GIVEN_ROLES
from .laws import Law
from .plan import FitSizes
from .surface import MeanCurve, waves

# Zhu et al.'s grid, for both stages.
PENALTIES = np.exp(np.linspace(-10, 0, 50))
# The median is taken over the pairs of at most this many rows.
MOST_PAIRED = 1000
# Landmarks leave this share of a kernel's variance, far below the smallest penalty.
TOLERANCE = 1e-9


@dataclass(frozen=True)
class PublishedKIV:
    """f = Σⱼ aⱼ k((x, w), landmarkⱼ), in standard units, and its mean over the covariates."""

    features: Nystrom
    weights: Array
    curve: MeanCurve

    def __call__(self, block: Block, doses: Array) -> Array:
        return self.features.columns(np.column_stack([doses, block["covariates"]])) @ self.weights

    @classmethod
    def fit(cls, rows: Rows, plan: FitSizes, law: Law, frequencies: Array, doses: Array) -> "PublishedKIV":
        """`doses` are those of the plan's sample, or its pseudo-treatments; the second penalty is chosen on them."""
        folds = rows.folds(2)
        chosen = np.flatnonzero(folds(plan.sample) != 1)
        sample = plan.sample.take(chosen)
        points = np.column_stack([law.readings.standardise(doses[chosen]), sample["covariates"]])
        given, _ = _median_features(sample.matrix(*GIVEN_ROLES)[:, 1:], sample, plan)
        treated, length = _median_features(points, sample, plan)
        kernel, centres = treated.kernel, treated.landmarks
        # The kernel on the dose is a sum of waves, so that it needs only their stand-ins.
        shares = 2 * np.exp(-((length * frequencies) ** 2) / 2)
        phases = shares[:, None] * waves(-centres[:, 0], frequencies)

        def variables(block: Block) -> tuple[Array, Array, Array]:
            """(φ, ψ, Y), the covariates' factor of the kernel, and each row's share in each half."""
            on_dose = (1 + (law.moments(block, frequencies)[2].T @ phases).real) / (1 + shares.sum())
            on_covariates, fold = kernel(block["covariates"], centres[:, 1:]), folds(block)
            phi, psi = given(block.matrix(*GIVEN_ROLES)[:, 1:]), (on_dose * on_covariates) @ treated.whitener
            halves = np.array([(fold == half) + (fold == 2) / 2 for half in (0, 1)])
            return np.column_stack([phi, psi, block["outcome"]]), on_covariates, halves

        def sums(block: Block) -> tuple[Array, Array, Array]:
            values, on_covariates, halves = variables(block)
            grams = np.array([block.gram(values * np.sqrt(half)[:, None]) for half in halves])
            return grams, block.sum(on_covariates), block.sum(halves.T)

        width, k = given.size + treated.size, given.size
        grams, totals, sizes = rows.reduce(sums, width)
        first, second = grams / sizes[:, None, None]
        embedding = _ridge(first[:k, :k], first[:k, k:-1], second[:k, :k], second[:k, k:-1])[0]
        gram, target = embedding.T @ second[:k, :k] @ embedding, embedding.T @ second[:k, -1]
        held_out = sample.gram(np.column_stack([treated(points), sample["outcome"]])) / sample.weight.sum()
        alpha, inverse = _ridge(gram, target, held_out[:-1, :-1], held_out[:-1, -1])
        weights, means, lever = treated.whitener @ alpha, totals / rows.n, embedding @ inverse @ treated.whitener.T

        def scores(block: Block) -> Array:
            """The noise of the second half, that of the first half's embedding, and that of averaging."""
            values, on_covariates, halves = variables(block)
            fitted, (in_first, in_second) = values[:, :k] @ (embedding @ alpha), halves * rows.n / sizes[:, None]
            residual = in_second * (values[:, -1] - fitted) - in_first * (values[:, k:-1] @ alpha - fitted)
            return (values[:, :k] @ lever) * residual[:, None] * means + (on_covariates - means) * weights

        coefficients = Estimates(weights * means, rows.score_covariance(scores, width))
        return cls(treated, weights, MeanCurve(coefficients, partial(_on_doses, Nystrom(kernel, centres[:, :1]))))


def _on_doses(features: Nystrom, doses: Array) -> Array:
    return features.columns(doses[:, None]).T


def _median_features(points: Array, sample: Block, plan: FitSizes) -> tuple[Nystrom, float]:
    """Tied pairs are left out, or a binary instrument's median could be zero."""
    squares, weight = pdist(points[:MOST_PAIRED], "sqeuclidean"), sample.weight[:MOST_PAIRED]
    pairs = np.outer(weight, weight)[np.triu_indices(len(weight), 1)]
    apart = squares > 0
    length = float(np.sqrt(weighted_quantiles(squares[apart], pairs[apart], np.array([0.5]))[0])) if apart.any() else 1
    return Nystrom.fit(Gaussian(length), points, plan.landmarks, sample.layout.seed, sample.weight, TOLERANCE), length


def _ridge(gram: Array, target: Array, other_gram: Array, other_target: Array) -> tuple[Array, Array]:
    """The solution with the least squared error on the other half, and its (gram + penalty)⁻¹."""
    eigenvalues, vectors = np.linalg.eigh(gram)
    inverses = ((vectors / (eigenvalues + penalty)) @ vectors.T for penalty in PENALTIES)
    fits = ((inverse @ target, inverse) for inverse in inverses)
    return min(fits, key=lambda fit: float(np.sum(fit[0] * (other_gram @ fit[0] - 2 * other_target))))
