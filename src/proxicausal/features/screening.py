"""Score tests that pick, on a sample, the few terms that a flexible fit needs among many."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from ..data import Block
from ..numerics.arrays import Array


def effective_rows(sample: Block) -> float:
    """Kish's."""
    return float(sample.weight.sum() ** 2 / np.sum(sample.weight**2 / sample.count))


def least_squares(sample: Block, regressors: Array, targets: Array) -> Array:
    """Weighted coefficients; redundant regressors share theirs."""
    return np.linalg.lstsq(sample.gram(regressors), sample.cross(regressors, targets), rcond=1e-10)[0]


def residuals(sample: Block, regressors: Array, targets: Array) -> Array:
    return targets - regressors @ least_squares(sample, regressors, targets)


@dataclass(frozen=True)
class ScoreScreen:
    """Tests that some products have mean zero, on one sample. Each choice keeps at most `most` candidates."""

    sample: Block
    most: int

    def squares(self, left: Array, right: Array) -> Array:
        """The squared robust t statistic of the mean of each product of a left and a right column."""
        sample = self.sample
        variance = (left.T**2 * (sample.weight**2 / sample.count)) @ right**2
        return sample.cross(right, left).T ** 2 / np.maximum(variance, np.finfo(float).tiny)

    def strongest(self, statistics: Array, df: int, level: float) -> Array:
        """The positions of the χ² statistics that are significant at `level`, the largest first."""
        order = np.argsort(-statistics)[: self.most]
        return order[statistics[order] > special.chdtri(df, level)]
