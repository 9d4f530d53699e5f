"""Results whose answer is a distribution function for each arm."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from ..data import Level, Variable, level_text
from ..inference.estimates import Estimates
from ..inference.intervals import uniform_critical_value
from ..numerics.arrays import Array
from ..numerics.step_functions import StepFunction
from . import wording
from .curves import as_points
from .result import Axes, Figures, Result

# A curve is stored at this many quantiles, with each gap cut into this many equal parts.
GRID_KNOTS, GRID_PARTS = 128, 32
# `cdf()` shows these quantiles of the arms' average curve, and this many even steps across them
# for the tails. The ends are left out, so that no stray value stretches the plot.
SHOWN_LEVELS, SHOWN_STEPS = np.linspace(0.005, 0.995, 80), 21
# In thin tails a standard error rests on few rows, so the band is never narrower than this share of its widest.
NARROWEST = 0.5
# A random walk's maximum falls short of that of its continuous path by this many standard
# deviations of a step: −ζ(½) / √(2π) (Siegmund 1985).
OVERSHOOT = 0.5826
# The band allows for points this many times finer than the thresholds, or for those asked if they
# are finer still. So it is the same for any grid that is short enough to read.
FINER = 4


@dataclass(frozen=True)
class ArmCurve:
    """One arm's distribution function on a grid. Between grid points it is read from the left.

    Attributes:
        before_next: The estimate just below the next grid point.
        observed: The distribution function of the arm's own rows.
        at_thresholds: The curve's estimates at the few points where its variance is known.
    """

    treatment: Level
    grid: Array
    estimate: Array
    before_next: Array
    observed: Array
    at_thresholds: Estimates

    @classmethod
    def of(
        cls, treatment: Level, adjusted: StepFunction, observed: StepFunction, at_thresholds: Estimates
    ) -> "ArmCurve":
        grid = adjusted.values
        if len(grid) > GRID_KNOTS:
            levels = np.linspace(0, 1, GRID_KNOTS // 2 + 1)
            knots = np.unique([*adjusted.quantile(levels), *observed.quantile(levels)])
            grid = np.interp(np.arange((len(knots) - 1) * GRID_PARTS + 1) / GRID_PARTS, np.arange(len(knots)), knots)
            # Whole numbers are what will be asked for if the outcome is a count.
            grid = np.unique(np.rint(grid)) if np.array_equal(adjusted.values, np.rint(adjusted.values)) else grid
        before_next = np.append(adjusted(adjusted.before(grid[1:])), 1.0)
        return cls(treatment, grid, adjusted(grid), before_next, observed(grid), at_thresholds)

    @property
    def band_scale(self) -> Array:
        errors = self.at_thresholds.std_errors
        return np.asarray(np.maximum(errors, NARROWEST * errors.max()))

    def read(self, stored: Array, points: Array) -> Array:
        """One of the stored curves, which are 0 below the grid."""
        return np.asarray(np.append(0, stored)[self.grid.searchsorted(points, "right")])

    def band(self, points: Array, critical: float) -> tuple[Array, Array]:
        """Fieller's sets at the band's critical value, their widths interpolated between the thresholds.

        As in a score interval, each edge has the width that a curve lying there would have: an
        estimate that strays into a tail would otherwise be given that tail's narrow band.
        """
        own, order = self.at_thresholds, np.argsort(self.at_thresholds.values)
        floored = replace(own, covariance=np.diag(self.band_scale**2), df=float(np.median(own.df)))
        level = 2 * float(special.ndtr(-critical - self._overshoot(points)))
        sets = [each.confidence_set for each in floored.infer(min(level, 0.5))]
        # A width of 2 reaches any probability, and unlike infinity it can be interpolated.
        below = np.minimum(own.values - [each.low for each in sets], 2)[order]
        above = np.minimum([each.high for each in sets] - own.values, 2)[order]

        def edge(heights: Array, margins: Array) -> Array:
            first_guess = heights + np.interp(heights, own.values[order], margins)
            return heights + np.interp(first_guess, own.values[order], margins)

        low = np.maximum.accumulate(edge(np.append(0, self.estimate), -below))
        high = np.minimum.accumulate(edge(np.append(0, self.before_next), above)[::-1])[::-1]
        step = self.grid.searchsorted(points, "right")
        return np.clip(low[step], 0, 1), np.clip(high[step], 0, 1)

    def _overshoot(self, points: Array) -> float:
        """How much further the curve strays at `points` than at the thresholds."""
        scale = self.band_scale
        if len(self.grid) <= len(scale) + 1:
            return 0.0
        spread = np.median(self.at_thresholds.linear(np.diff(np.eye(len(scale)), axis=0)).std_errors / scale[1:])
        gaps = np.diff(np.sort(self.read(self.estimate, points)), prepend=0, append=1)
        # The spread of a step goes as the root of the probability that it spans.
        coarseness = gaps @ np.sqrt(gaps * len(scale))
        return float(OVERSHOOT * spread * (1 - min(coarseness, FINER**-0.5)))


@dataclass(frozen=True)
class Curves:
    """The arms of one population, and the covariance of all their estimates at the thresholds."""

    group: str | None
    arms: tuple[ArmCurve, ...]
    covariance: Array
    rivals: tuple["Curves", ...] = ()

    def bands(self, points: Array, alpha: float, seed: int) -> list[tuple[Array, Array]]:
        """Each arm's band, which also holds those of the rival models."""
        scale = np.concatenate([arm.band_scale for arm in self.arms])
        critical = max(uniform_critical_value(self.covariance, alpha, seed, scale), -float(special.ndtri(alpha / 2)))
        others = [rival.bands(points, alpha, seed) for rival in self.rivals]
        edges = np.array([[arm.band(points, critical) for arm in self.arms], *others])
        return list(zip(edges[:, :, 0].min(axis=0), edges[:, :, 1].max(axis=0), strict=True))


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Distribution(Result):
    """Effects on quantiles or probabilities, and each arm's counterfactual distribution function.

    Attributes:
        outcome: If it has levels, the curves are over their positions.
        curves: For everyone, and then for each subgroup.
    """

    outcome: Variable
    curves: tuple[Curves, ...]

    def cdf(self, at: Any = None) -> pd.DataFrame:
        """P(Y(a) ≤ y) for each arm, with a band that holds every arm's curve at once.

        Args:
            at: Values of the outcome; by default its levels, or a grid over all but its extremes.
        """
        shown, points = self._points(at)
        tables = []
        for family in self.curves:
            for arm, (low, high) in zip(family.arms, family.bands(points, self.alpha, self.seed), strict=True):
                estimate = arm.read(arm.estimate, points)
                if self.outcome.levels:  # the last level leaves no doubt
                    low[points == len(self.outcome.levels) - 1] = 1
                table = pd.DataFrame({"treatment": arm.treatment, "outcome": shown, "estimate": estimate})
                table = table.assign(band_low=low, band_high=high)
                tables.append(table.assign(group=family.group) if len(self.curves) > 1 else table)
        return pd.concat(tables, ignore_index=True)

    def _points(self, at: Any) -> tuple[Any, Array]:
        """The values to show, and where they lie on the curves' grids."""
        levels = self.outcome.levels
        if not levels:
            points = self._default_points() if at is None else as_points(at)
            return points, points
        if at is None:
            return list(levels), np.arange(len(levels))
        if any(isinstance(level, str) for level in levels) or sorted(levels) != list(levels):
            positions = [self.outcome.index(value) for value in np.atleast_1d(np.asarray(at, dtype=object))]
            return [levels[i] for i in positions], np.array(positions)
        points = as_points(at)
        return points, np.array(levels, dtype=float).searchsorted(points, "right") - 1

    def _default_points(self) -> Array:
        arms = self.curves[0].arms
        taken = np.unique(np.concatenate([arm.grid for arm in arms]))
        if len(taken) <= len(SHOWN_LEVELS) + SHOWN_STEPS:
            return taken
        average = np.mean([arm.read(arm.estimate, taken) for arm in arms], axis=0)
        quantiles = taken[average.searchsorted(SHOWN_LEVELS)]
        return np.union1d(quantiles, np.linspace(quantiles[0], quantiles[-1], SHOWN_STEPS))

    def headline(self) -> str:
        main = self.effects[0]
        if "quantile" in main.extra:
            main = replace(main, outcome=f"the {main.extra['quantile']:g}-quantile of {main.outcome}")
        else:
            main = replace(main, outcome=f"P({main.outcome}={level_text(main.extra['level'])})")
        return wording.headline(main, self.alpha, self.crude_label).replace("The average effect", "The effect", 1)

    def plot(self, ax: Axes | None = None) -> Axes:
        """Each arm's counterfactual distribution function and its band, against the observed one."""
        from ..presentation.distribution_plots import distribution_functions

        return distribution_functions(self, ax)

    def figures(self) -> Figures:
        return {"Distribution functions": self.plot, "Estimates": super().plot}

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"cdf": self.cdf()}
