"""What is read off counterfactual curves: quantiles, or each level's probability."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from ....data import Level, level_text
from ....inference.estimates import Estimates
from ....inference.intervals import Inference
from ....numerics.arrays import Array
from ....numerics.step_functions import StepFunction
from ....results.estimand import Estimand, Pair
from .laws import Laws
from .quantiles import Quantile, compare_quantiles

# The band's critical value is simulated at this many points of each curve, or at fewer if the
# arms are so many that they would pass the second number in all.
BAND_POINTS, MOST_BAND_POINTS = 40, 400

# From estimates as fitted, the same with the safeguards' corrections.
Corrected: TypeAlias = Callable[[Estimates], Estimates]


@dataclass(frozen=True)
class Quantiles:
    """The report on a numeric outcome. Its thresholds are each quantile, the value below each, then the band's."""

    levels: tuple[float, ...]
    band_points: int = 0
    title, column = "Each arm's quantiles", "quantile"
    undefined = "A quantile is zero, so there is no ratio; use the difference."

    @property
    def main(self) -> "Quantiles":
        """The report on the main effect alone."""
        return Quantiles(self.levels[:1])

    def with_band(self, arms: int) -> "Quantiles":
        return Quantiles(self.levels, min(BAND_POINTS, MOST_BAND_POINTS // arms))

    def __call__(self, curve: StepFunction) -> Array:
        quantiles, band = (
            curve.quantile(np.array(self.levels)),
            (np.arange(self.band_points) + 0.5) / max(self.band_points, 1),
        )
        return np.concatenate([quantiles, curve.before(quantiles), curve.quantile(band)])

    @property
    def band(self) -> slice:
        return slice(2 * len(self.levels), None)

    @property
    def order(self) -> range:
        return range(len(self.levels))

    def named(self, j: int, outcome: str) -> tuple[str, Any]:
        return f"{self.levels[j]:g}-quantile", self.levels[j]

    def level(self, laws: Laws, corrected: Corrected, j: int, arm: int, alpha: float) -> Inference:
        return self._quantile(laws, corrected, j, arm).infer(alpha)

    def contrast(self, laws: Laws, corrected: Corrected, j: int, pair: Pair, estimand: Estimand) -> Inference:
        at = np.array([laws.arms.index(arm) for arm in pair]) * laws.thresholds.shape[1] + j
        covariance = laws.sums.sandwich.covariance[np.ix_(at, at)]
        spreads = math.sqrt(max(covariance[0, 0] * covariance[1, 1], 0))
        correlation = covariance[0, 1] / spreads if spreads > 0 else 0.0
        reference, compared = (self._quantile(laws, corrected, j, arm) for arm in pair)
        return compare_quantiles(reference, compared, correlation, estimand.alpha, ratio=estimand.scale == "ratio")

    def _quantile(self, laws: Laws, corrected: Corrected, j: int, arm: int) -> Quantile:
        heights = laws.at(arm, len(self.levels) + j, j)
        return Quantile(laws.curves[laws.arms.index(arm)], self.levels[j], corrected(heights))


@dataclass(frozen=True)
class Probabilities:
    """The report on a categorical outcome. A curve's thresholds are the positions of all levels but the last.

    Attributes:
        first: The position of the first of `levels`, which also stands for any before it.
    """

    levels: tuple[Level, ...]
    first: int = 0
    title, column, band = "Each arm's probabilities", "level", slice(None)
    undefined = "An estimated probability lies outside the range in which the ratio exists; use the difference."

    @property
    def main(self) -> "Probabilities":
        return Probabilities(self.levels[-2:], len(self.levels) - 2)

    def with_band(self, arms: int) -> "Probabilities":
        return self

    def __call__(self, curve: StepFunction) -> Array:
        return self.first + np.arange(len(self.levels) - 1.0)

    @property
    def order(self) -> range:
        """The last level comes first, so that the main effect on a binary outcome is that on its risk."""
        return range(len(self.levels))[::-1]

    def named(self, j: int, outcome: str) -> tuple[str, Any]:
        return f"P({outcome}={level_text(self.levels[j])})", self.levels[j]

    def level(self, laws: Laws, corrected: Corrected, j: int, arm: int, alpha: float) -> Inference:
        return corrected(self._of(laws, [arm], j)).infer(alpha)[0]

    def contrast(self, laws: Laws, corrected: Corrected, j: int, pair: Pair, estimand: Estimand) -> Inference:
        return estimand.compare(corrected(self._of(laws, pair, j)), (0, 1))

    def _of(self, laws: Laws, arms: Sequence[int], j: int) -> Estimates:
        """P(Y = j) = F(j) − F(j − 1), where F is 1 at the last level."""
        last = len(self.levels) - 1
        return laws.heights(arms, np.eye(1, last, j) - np.eye(1, last, j - 1), offset=j == last)


Report: TypeAlias = Quantiles | Probabilities
