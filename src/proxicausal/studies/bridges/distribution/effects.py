"""From counterfactual curves to the rows of `tidy()`: effects on quantiles, or on each level's probability."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ....data import Level, level_text
from ....inference.estimates import Estimates
from ....inference.intervals import Inference
from ....inference.proportions import allowing_few_events
from ....numerics.arrays import Array
from ....numerics.step_functions import StepFunction
from ....results import Effect
from ....results.estimand import Estimand
from ....results.wording import label
from ..discrete.effects import among
from .laws import Laws
from .quantiles import Quantile, compare_quantiles

# The band's critical value is simulated at this many points of each curve, or at fewer if the
# arms are so many that they would pass the second number in all.
BAND_POINTS, MOST_BAND_POINTS = 40, 400


@dataclass(frozen=True)
class Quantiles:
    """The report on a numeric outcome. Its thresholds are each quantile, the value below each, then the band's."""

    levels: Array
    title = "Each arm's quantiles"

    def thresholds(self, curve: StepFunction, arms: int = 0) -> Array:
        """Without `arms`, only what the effects need."""
        points = min(BAND_POINTS, MOST_BAND_POINTS // arms) if arms else 0
        quantiles = curve.quantile(self.levels)
        return np.concatenate(
            [quantiles, curve.before(quantiles), curve.quantile((np.arange(points) + 0.5) / max(points, 1))]
        )

    @property
    def band(self) -> slice:
        return slice(2 * len(self.levels), None)

    def effects(self, laws: Laws, crude: Laws, pair: tuple[int, int], comparison: Estimand) -> list[Effect]:
        rows = []
        for j, level in enumerate(self.levels.tolist()):
            found, without = (self._compare(each, pair, j, comparison) for each in (laws, crude))
            reason = (
                "A quantile is zero, so there is no ratio; use the difference." if math.isnan(found.estimate) else None
            )
            row = replace(
                comparison.unanswered(pair, reason, laws.target.population.group), inference=found, crude=without
            )
            rows.append(_named(row, f"{level:g}-quantile", {"quantile": level}))
        return rows

    def arm_levels(self, laws: Laws, arm: int, alpha: float) -> list[tuple[dict[str, Any], Inference]]:
        levels = self.levels.tolist()
        return [({"quantile": level}, self._quantile(laws, arm, j).infer(alpha)) for j, level in enumerate(levels)]

    def _quantile(self, laws: Laws, arm: int, j: int) -> Quantile:
        position = laws.target.arms.index(arm)
        forms = np.zeros((2, *laws.thresholds.shape))
        forms[[0, 1], position, [len(self.levels) + j, j]] = 1
        heights = laws.sums.estimates(forms)
        # A row with a large weight already stretches the interval, as a tall step of the curve.
        # Satterthwaite's degrees of freedom would count it again.
        heights = heights if laws.clustered else replace(heights, df=math.inf)
        return Quantile(laws.adjusted[position], float(self.levels[j]), heights)

    def _compare(self, laws: Laws, pair: tuple[int, int], j: int, comparison: Estimand) -> Inference:
        positions, width = [laws.target.arms.index(arm) for arm in pair], laws.thresholds.shape[1]
        at = np.array(positions) * width + j
        covariance = laws.sums.sandwich.covariance[np.ix_(at, at)]
        spreads = math.sqrt(max(covariance[0, 0] * covariance[1, 1], 0))
        correlation = covariance[0, 1] / spreads if spreads > 0 else 0.0
        reference, compared = (self._quantile(laws, arm, j) for arm in pair)
        return compare_quantiles(reference, compared, correlation, comparison.alpha, ratio=comparison.scale == "ratio")


@dataclass(frozen=True)
class Probabilities:
    """The report on a categorical outcome. A curve's thresholds are the positions of all levels but the last."""

    levels: Sequence[Level]
    title = "Each arm's probabilities"
    band = slice(None)

    def thresholds(self, curve: StepFunction, arms: int = 0) -> Array:
        return np.arange(len(self.levels) - 1.0)

    def effects(self, laws: Laws, crude: Laws, pair: tuple[int, int], comparison: Estimand) -> list[Effect]:
        """The last level comes first, so that the main effect on a binary outcome is that on its risk."""
        rows, group = [], laws.target.population.group
        for j, level in reversed(list(enumerate(self.levels))):
            found, without = (self._of(each, pair, j, comparison.alpha) for each in (laws, crude))
            row = among(comparison, pair).effect(found, without, (0, 1), group)
            rows.append(_named(row, f"P({row.outcome}={level_text(level)})", {"level": level}))
        return rows

    def arm_levels(self, laws: Laws, arm: int, alpha: float) -> list[tuple[dict[str, Any], Inference]]:
        return [
            ({"level": level}, self._of(laws, [arm], j, alpha).infer(alpha)[0]) for j, level in enumerate(self.levels)
        ]

    def _of(self, laws: Laws, arms: Sequence[int], j: int, alpha: float) -> Estimates:
        """P(Y = j) = F(j) − F(j − 1), where F is 1 at the last level."""
        last, positions = len(self.levels) - 1, [laws.target.arms.index(arm) for arm in arms]
        found = laws.sums.across(positions, np.eye(1, last, j)[0] - np.eye(1, last, j - 1)[0])
        # Satterthwaite's degrees of freedom are those of F, so a rare first level would widen its neighbour's set.
        found = replace(found, values=found.values + (j == last), df=found.df if laws.clustered else math.inf)
        return allowing_few_events(found, laws.steps[positions], alpha, shared_by=len(arms))


def _named(row: Effect, what: str, extra: dict[str, Any]) -> Effect:
    return replace(row, extra=extra, label=f"{what}, {label(row)}")
