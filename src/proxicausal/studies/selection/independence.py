"""Tests of independence and of normality that take one pass, whatever the number of rows.

They stand on two bounded features of a standardised variable x: t = 2 tanh(x / 2), which is odd and
reacts to the tails' weight, and t², which is even and reacts to skewness. Bounded features keep
χ² laws accurate where squares and cubes would not.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
from scipy import special

from ...data import Block, Rows
from ...numerics.arrays import Array
from ...results import Diagnostic
from ...results.wording import p_equals
from .moments import SecondMoments, Standardiser
from .stacked_blocks import JITTER, blocks
from .structure.linked_factors import LinkedFactors

FEATURES = 2
# On Gaussian data every test of independence passes, so the data must be non-Gaussian beyond doubt.
NORMALITY_LEVEL = 1e-3
# Integrates the features against the normal law to about eight digits.
NORMAL_NODES = 60


def tanh_feature(values: Array) -> Array:
    return 2 * np.tanh(values / 2)


def bent_features(values: Array) -> Array:
    """The rows of `values`, then t of each, then t² of each."""
    bent = tanh_feature(values)
    return np.vstack([values, bent, bent**2])


def paired_features(variables: Standardiser, first: Array, second: Array, block: Block) -> Array:
    """`bent_features` of the variables, then t(xᵢ) t(xⱼ) for the pairs in `first` and `second`."""
    own = bent_features(variables(block))
    bent = own[len(own) // 3 :]
    return np.vstack([own, bent[first] * bent[second]])


def mean_slopes(values: Array) -> Array:
    """The derivatives of t and of t², whose means say how far each feature acts as a linear term."""
    bent = tanh_feature(values)
    slope = 1 - bent**2 / 4
    return np.vstack([slope, 2 * bent * slope])


def covariance_of(rows: Rows, features: Callable[[Block], Array], width: int) -> tuple[Array, Array]:
    """The means and the covariance of some features, given one row a feature."""
    totals, gram = rows.reduce(partial(_sums_and_products, features), width)
    means = totals / rows.n
    return means, gram / rows.n - np.outer(means, means)


def _sums_and_products(features: Callable[[Block], Array], block: Block) -> tuple[Array, Array]:
    values = features(block).T
    return block.sum(values), block.gram(values)


def non_gaussianity(means: Array, n: float) -> Diagnostic:
    """From each variable's mean t and then each mean t², χ²₂ tests of normality, joined by Bonferroni's bound.

    `concern` is set if no variable is shown to be non-Gaussian.
    """
    (odd, even), (expected, variances) = np.split(means, FEATURES), _normal_moments()
    p_values = len(odd) * special.chdtrc(FEATURES, n * (odd**2 / variances[0] + (even - expected) ** 2 / variances[1]))
    count, p_value = int(np.sum(p_values < NORMALITY_LEVEL)), min(float(p_values.min()), 1.0)
    if count:
        return Diagnostic("normality", count, p_value, f"{count} of the {len(odd)} columns are clearly not Gaussian.")
    text = f"The columns cannot be told from Gaussian ({p_equals(p_value)}), so only their covariances inform."
    return Diagnostic("normality", count, p_value, text, concern=True)


@dataclass(frozen=True)
class Shapes:
    """What one pass shows of the treatments' `bent_features`.

    Attributes:
        normality: Their `non_gaussianity`.
        covariance: That of the features, if the treatments' noises can be taken for non-Gaussian and independent.
    """

    normality: Diagnostic
    covariance: Array | None

    @classmethod
    def of(cls, moments: SecondMoments) -> "Shapes":
        means, covariance = covariance_of(moments.rows, partial(_bent_treatments, moments.variables), 3 * moments.size)
        normality = non_gaussianity(means[moments.size :], moments.n)
        # A two-valued treatment is not Gaussian, but nor is its noise independent of its causes.
        two_valued = any(moments.rows.layout.variables[name].two_valued for name in moments.names)
        return cls(normality, None if normality.concern or two_valued else covariance)


def _bent_treatments(variables: Standardiser, block: Block) -> Array:
    return bent_features(variables(block)[:-1])


def unlinked_dependence(features: Array, fit: LinkedFactors) -> float:
    """A p-value for the model's claim that each treatment is independent of those not linked to it, given U.

    Their combinations that are free of U are then uncorrelated with its bent features too. A factor that
    stands in for some treatment's noise can match the covariances, but not these. The treatments' χ² tests
    are joined by Bonferroni's bound.
    """
    size, identity = len(fit.links), np.eye(len(fit.links))
    apart = ~fit.links & (identity == 0)
    df = FEATURES * (apart.sum(axis=1) - fit.factors)
    tested, apart = np.flatnonzero(df > 0), apart[df > 0]
    both = apart[:, :, None] & apart[:, None, :]
    precision = np.linalg.inv(np.where(both, features[:size, :size], identity)) * both
    weights = precision @ fit.loadings
    free = precision - weights @ np.linalg.pinv(fit.loadings.T @ weights, hermitian=True) @ weights.mT
    # Each feature loses its linear part, which the fit has judged already, and with it the error in Λ.
    bent = tested[:, None] + size * np.arange(1, FEATURES + 1)
    slopes = features[bent, tested[:, None], None]
    cross = features[bent, :size] - slopes * features[tested, None, :size]
    own = blocks(features, bent, bent) - slopes * slopes.mT + JITTER * np.eye(FEATURES)
    statistics = fit.n * np.sum(np.linalg.solve(own, cross) * (cross @ free), axis=(1, 2))
    return float(np.min(len(tested) * special.chdtrc(df[tested], statistics), initial=1))


@cache
def _normal_moments() -> tuple[float, Array]:
    """E t², and the variances of t and t² once standardising has fixed the means of x and x²."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(NORMAL_NODES)
    scaled = np.sqrt(weights / weights.sum())[:, None]
    features = bent_features(nodes[None])[1:].T
    _, left, *_ = np.linalg.lstsq(scaled * np.vander(nodes, 3), scaled * features)
    return float(scaled[:, 0] ** 2 @ features[:, 1]), left


@dataclass(frozen=True)
class Probe:
    """Some residuals of unit variance, and the features of which they may be independent.

    Attributes:
        inputs: The positions, among all features, of the variables that the residuals combine.
        forms: One row of coefficients a residual.
        partners: The positions of the features to which they are compared.
    """

    inputs: Array
    forms: Array
    partners: Array


def residual_dependence(
    rows: Rows, features: Callable[[Block], Array], means: Array, probes: Sequence[Probe]
) -> list[Array]:
    """For each probe, Cov(f(r), partners) as an array indexed by residual, feature f and partner.

    The features f are t(r) and t(r)², whitened, after each has lost E f′(r) · r. Without that term, a
    small error in the residual's coefficients would move the covariances as much as noise does.
    """
    if not probes:
        return []
    width = len(means) + 3 * max(len(probe.forms) for probe in probes)
    sums = rows.reduce(partial(_probe_sums, features, means, probes), width)
    return [_whitened_cross(*(part / rows.n for part in parts)) for parts in sums]


def _probe_sums(
    features: Callable[[Block], Array], means: Array, probes: Sequence[Probe], block: Block
) -> tuple[tuple[Array, Array, Array], ...]:
    values, sums = features(block) - means[:, None], []
    for probe in probes:
        own = bent_features(probe.forms @ values[probe.inputs]).reshape(3, len(probe.forms), -1).swapaxes(0, 1)
        weighted = own * block.weight if block.weighted else own
        products = np.vecdot(weighted[:, :, None], own[:, None])
        sums.append((weighted.sum(axis=2), products, weighted @ values[probe.partners].T))
    return tuple(sums)


def _whitened_cross(means: Array, products: Array, cross: Array) -> Array:
    """Each argument is indexed by residual, and then by (r, t, t²)."""
    # t′ = 1 − t²/4 and (t²)′ = 2t − t³/2.
    slopes = np.column_stack([1 - means[:, 2] / 4, 2 * means[:, 1] - products[:, 1, 2] / 2])
    flatten = np.concatenate([-slopes[:, :, None], np.broadcast_to(np.eye(FEATURES), (len(means), 2, 2))], axis=2)
    covariance = flatten @ (products - means[:, :, None] * means[:, None, :]) @ flatten.mT
    return np.linalg.solve(np.linalg.cholesky(covariance + JITTER * np.eye(FEATURES)), flatten @ cross)
