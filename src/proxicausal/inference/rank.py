"""The rank test, and the policy that turns its p-values into a number of hidden factors or levels."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import special

from ..numerics.arrays import Array
from .intervals import chi2_tail, wald_test

# A full covariance of scores is trusted only with this many independent units for each score.
UNITS_A_SCORE = 4


@dataclass(frozen=True)
class ChiSquare:
    statistic: float
    df: int
    p_value: float

    def discounted(self, design_effect: float) -> "ChiSquare":
        """With Rao and Scott's (1981) first-order correction."""
        return ChiSquare(self.statistic / design_effect, self.df, chi2_tail(self.statistic / design_effect, self.df))


def chi_square(means: Array, covariance: Array, units: float, df: Array | None = None) -> ChiSquare:
    """The test that all `means` are zero. With few `units`, their correlations are left out.

    Given each variance's `df`, it is an F test, as imputed tables need (Li, Raghunathan and Rubin 1991).
    """
    if len(means) * UNITS_A_SCORE > units:
        covariance = np.diag(np.diag(covariance))
    statistic, p_value = wald_test(means, covariance)
    if df is not None:
        p_value = float(special.fdtrc(len(means), 1 / np.mean(1 / df), statistic / len(means)))
    return ChiSquare(statistic, len(means), p_value)


def rank_test(cross: Array, covariance: Array, rank: int, units: float) -> ChiSquare | None:
    """Kleibergen and Paap's (2006) test that a matrix has at most this rank; `None` if it cannot have more.

    `cross` is best given between two sets of whitened variables, and `covariance` is that of its
    entries, row by row. Under the null, its part beyond the leading singular directions has mean zero.
    """
    if rank >= min(cross.shape):
        return None
    left, _, right = np.linalg.svd(cross)
    beyond = np.kron(left[:, rank:].T, right[rank:])
    return chi_square(beyond @ cross.ravel(), beyond @ covariance @ beyond.T, units)


@dataclass(frozen=True)
class RankPolicy:
    """The levels at which evidence for one more factor is acted on.

    Attributes:
        possible: The sets allow for it.
        certain: It enters the estimate. A bridge with a spurious factor has errors with no variance,
            so even one such fit in a thousand would dominate the mean squared error.
    """

    possible: float = 0.01
    certain: float = 1e-6


def choose_rank(test_beyond: Callable[[int], ChiSquare | None], counts: range, policy: RankPolicy) -> int:
    """The first of `counts` beyond which no factor is certain, and at most one is possible."""

    def seen(count: int, level: float) -> bool:
        test = test_beyond(count)
        return test is not None and test.p_value <= level

    for count in counts:
        if not (seen(count, policy.certain) or (seen(count, policy.possible) and seen(count + 1, policy.possible))):
            break
    return count


def spare_moments(variables: int, factors: int) -> int:
    """The covariances that a factor model with independent noises leaves over, to be tested (Ledermann 1937)."""
    return (max(variables - factors, 0) ** 2 - variables - factors) // 2
