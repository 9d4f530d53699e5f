"""Estimates that rest on a few rows, clusters or events, whose noise the sandwich understates.

An estimate's error is Σ lᵢ eᵢ, with leverages l and noise e. The fit bends towards the units that
hold most of Σ l², so their residuals hide their noise: with one treated cluster, all of it. The
leverages do not depend on the outcome, so they show this however the noise fell.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ....data import Block, Rows
from ....inference.estimates import Estimates
from ....numerics.arrays import COLLINEAR_SHARE, Array

# With this many rows or events behind an estimate, the corrections change its interval by under 2%.
PLENTY = 100
# No events among n rows allow a rate of 3 / n; the variance of this many events reaches as far.
FEWEST_EVENTS = (3 / 1.96) ** 2


def may_be_scarce(rows: Rows) -> bool:
    """Whether the overall effect could rest on little. Where it cannot, a pass is saved."""
    treatment = rows.layout.variable("treatment")
    if treatment.levels:
        fewest = min(treatment.counts)
    else:
        furthest = max(treatment.high - treatment.centre, treatment.centre - treatment.low)
        fewest = rows.n * (treatment.scale / furthest) ** 2
    return rows.summary.n_clusters is not None or fewest < PLENTY * max(_event_size(rows) ** 2, 1)


@dataclass(frozen=True)
class LeverageCorrection:
    """How much data lies behind each of some estimates.

    Attributes:
        units: The effective number of clusters, or else rows: (Σ γ)² / Σ γ², where γ is a unit's Σ l².
        allowed: The factor G / (G − 1) that the sandwich of G clusters has already.
        to_means: Turns the estimates into each arm's mean.
        least_variances: For each such mean of a binary outcome, what the rule of three gives with no events.
    """

    units: Array
    allowed: float
    to_means: Array
    least_variances: Array

    @classmethod
    def of(
        cls, rows: Rows, features: Callable[[Block], Array], leverages: Array, to_means: Array
    ) -> "LeverageCorrection":
        """One pass. `leverages` has the form of l for each estimate."""
        forms, count = np.hstack([leverages, leverages @ to_means.T]), len(to_means)

        def squares(block: Block) -> Array:
            return (features(block) @ forms) ** 2 * (block.weight / block.count)[:, None]

        sums = rows.sandwich(squares, width=max(forms.shape))
        allowed = 1.0 if rows.summary.n_clusters is None else rows.units / (rows.units - 1)
        with np.errstate(invalid="ignore"):  # an empty population has no leverage
            units = np.nan_to_num(sums.mean**2 * allowed / np.diag(sums.covariance), nan=rows.units)
        # A mean's Σ l² is one over its effective number of rows.
        one_event = _event_size(rows) * sums.mean[count:] / rows.n
        return cls(units[:count], allowed, to_means, FEWEST_EVENTS * one_event**2)

    def widen(self, estimates: Estimates) -> Estimates:
        rivals = self._for_few_units(estimates), self._for_few_events(estimates)
        return replace(estimates, rivals=tuple(filter(None, rivals)))

    def _for_few_units(self, estimates: Estimates) -> Estimates:
        """As for a mean of m units: the variance times m / (m − 1), on m − 1 degrees of freedom."""
        spare = np.maximum(self.units - 1, COLLINEAR_SHARE)
        missing = np.maximum(self.units / spare / (self.allowed * estimates.inflation) - 1, 0)
        covariance = estimates.covariance + np.diag(missing * np.diag(estimates.covariance))
        return replace(estimates, covariance=covariance, df=np.minimum(estimates.df, np.maximum(spare, 1)))

    def _for_few_events(self, estimates: Estimates) -> Estimates | None:
        """Raise each mean's variance to its least. That is not estimated, so it costs no degrees of freedom."""
        missing = np.maximum(self.least_variances - estimates.linear(self.to_means).std_errors ** 2, 0)
        if not missing.any():
            return None
        back = np.linalg.inv(self.to_means)
        return replace(estimates, covariance=estimates.covariance + (back * missing) @ back.T, df=np.inf)


def _event_size(rows: Rows) -> float:
    """The step of a binary outcome in standard deviations, 1 / √(p (1 − p)); 0 for any other outcome."""
    outcome = rows.layout.variable("outcome")
    return (outcome.high - outcome.low) / outcome.scale if outcome.two_valued else 0.0
