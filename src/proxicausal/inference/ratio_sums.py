"""Fieller's sets for estimates that are sums of ratios, each with a denominator of its own.

Let ratio j have variance vⱼ and denominator dⱼ. The least surprising way for their sum to be
wrong by t is for each to be wrong by λⱼ t, with λⱼ = vⱼ / Σ v. The variance of the sum at that
point is the one in Fieller's set for the single denominator Π dⱼ^λⱼ. A ratio whose denominator
is near zero has a huge variance, and so takes nearly all the weight.
"""

import math
from dataclasses import dataclass

import numpy as np

from ..data import Sandwich
from ..numerics.arrays import Array
from ..numerics.tables import reciprocal
from .estimates import Estimates, FirstStage


def variance_shares(variances: Array) -> Array:
    """λ, along the first axis; all zero where nothing varies."""
    return np.asarray(variances * reciprocal(variances.sum(axis=0)))


def pooled_excess(shares: Array, excess: Array | float) -> Array:
    """The surplus instruments of the sum: each ratio's bias adds up, over 1 / Σ λ² ratios in effect."""
    return np.asarray((shares * excess).sum(axis=0) * reciprocal((shares**2).sum(axis=0)))


@dataclass(frozen=True)
class RatioSums:
    """Groups of estimates, such as one for each arm, with a pooled denominator for each group.

    Attributes:
        values: The estimates, one row a group.
        sandwich: Of the flattened estimates, followed by each group's log denominator.
        excess: Each group's surplus instruments.
        inflation: Each group's small-sample factor on the variance.
    """

    values: Array
    sandwich: Sandwich
    excess: Array
    inflation: Array

    def estimates(self, forms: Array) -> Estimates:
        """Linear combinations of `values`, one for each entry of `forms` (m, groups, estimates)."""
        size, groups = self.values.size, len(self.values)
        covariance = self.sandwich.covariance
        blocks = covariance[:size, :size].reshape(*self.values.shape, *self.values.shape)
        variances = [np.sum(forms[:, g] @ blocks[g, :, g] * forms[:, g]) for g in range(groups)]
        shares = variance_shares(np.maximum(variances, 0))
        first_stage = FirstStage(
            float(shares @ covariance[size:, size:] @ shares),
            covariance[:size, size:] @ shares,
            math.ceil(round(float(pooled_excess(shares, self.excess)), 6)),
        )
        inflation = max(float(shares @ self.inflation), 1.0)
        joint = Estimates(
            self.values.ravel(), covariance[:size, :size], self.sandwich.df[:size], first_stage, inflation
        )
        return joint.linear(forms.reshape(len(forms), size))

    def across(self, groups: list[int]) -> Estimates:
        """The first estimate of each of some groups."""
        forms = np.zeros((len(groups), *self.values.shape))
        forms[np.arange(len(groups)), groups, 0] = 1
        return self.estimates(forms)
