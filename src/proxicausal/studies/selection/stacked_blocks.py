"""Canonical correlations and rank tests of many small blocks of one covariance matrix at once.

A stack of blocks is named by two integer arrays, with one row of variables' positions for each block.
"""

import numpy as np

from ...numerics.arrays import Array

# Keeps a block invertible where a feature repeats another, as the square of a 0/1 column does.
JITTER = 1e-10


def blocks(covariance: Array, left: Array, right: Array) -> Array:
    """Σ[left; right] for each row of `left` and `right`."""
    return covariance[left[:, :, None], right[:, None, :]]


def whiteners(covariance: Array, variables: Array) -> Array:
    """For each row of `variables`, the lower triangular W for which W Σ W' is the identity."""
    own = blocks(covariance, variables, variables)
    factor = np.linalg.cholesky(own + JITTER * np.eye(variables.shape[1]))
    # Forward substitution across the stack is several times faster than inverting each factor.
    inverse = np.zeros_like(factor)
    for i in range(variables.shape[1]):
        inverse[:, i, :i] = -np.einsum("sj,sjk->sk", factor[:, i, :i], inverse[:, :i, :i])
        inverse[:, i, i] = 1
        inverse[:, i] /= factor[:, i, i, None]
    return inverse


def _overlap(covariance: Array, left: Array, right: Array) -> tuple[Array, Array]:
    whitener = whiteners(covariance, right)
    cross = whiteners(covariance, left) @ blocks(covariance, left, right) @ whitener.mT
    return cross.mT @ cross, whitener


def right_variates(covariance: Array, left: Array, right: Array) -> tuple[Array, Array]:
    """The squared canonical correlations, falling, and as columns the unit-variance combinations of `right`."""
    overlap, whitener = _overlap(covariance, left, right)
    squares, turn = np.linalg.eigh(overlap)
    return squares[:, ::-1].clip(0, 1 - JITTER), whitener.mT @ turn[:, :, ::-1]


def rank_statistics(covariance: Array, left: Array, right: Array, rank: int, n: float) -> tuple[Array, int]:
    """Bartlett's statistic for rank Σ[left; right] ≤ `rank`, and the degrees of freedom of its χ² law.

    It is −(n − (a + b + 3) / 2) Σ log(1 − ρᵢ²), summed over the canonical correlations beyond `rank`.
    """
    a, b = left.shape[1], right.shape[1]
    beyond = np.linalg.eigvalsh(_overlap(covariance, left, right)[0])[:, : b - rank].clip(0, 1 - JITTER)
    return -(n - (a + b + 3) / 2) * np.log1p(-beyond).sum(axis=1), (a - rank) * (b - rank)


def partial_covariance(covariance: Array, given: int) -> Array:
    """The covariance of what is left after least squares on one variable."""
    return covariance - np.outer(covariance[given], covariance[given]) / covariance[given, given]
