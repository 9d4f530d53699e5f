"""Results whose answer is a flexible dose-response curve."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from ..data import listing
from ..errors import DataError
from ..numerics.arrays import Array
from ..numerics.order_statistics import weighted_quantiles
from .curves import Curve, curve_table
from .result import Axes, Figures, Result

# The default grid spans the central 95% of the doses; beyond it a flexible curve rests on few rows.
GRID_LEVELS = (0.025, 0.975)
GRID_POINTS = 41
# The quartiles keep this many digits of their distance, so that the doses printed are those compared.
CONTRAST_DIGITS = 5
# The histogram leaves out this share at each end, so that a stray value cannot stretch it.
STRAY_SHARE = 0.001
BINS_IN_GRID, MOST_BINS = 40, 2000
# A dose is supported by at least this many rows within this many bins of it: for a normal dose,
# within about a third of a standard deviation.
SUPPORT_ROWS, SUPPORT_BINS = 10, 3


@dataclass(frozen=True)
class Doses:
    """Where the doses lie, in the user's units.

    Attributes:
        grid: The default doses of a curve: evenly spaced, or the values taken if they are few.
        quartiles: The default contrast; the ends of the grid, if the quartiles are tied.
        edges, rows: A histogram, scaled to the rows of the whole table.
    """

    grid: Array
    quartiles: tuple[float, float]
    edges: Array
    rows: Array

    @classmethod
    def of(cls, values: Array, weight: Array, n: float) -> "Doses":
        """From a sample of the doses, which must vary, out of a table of `n` rows."""
        values = np.asarray(values, dtype=float)
        levels = np.array([STRAY_SHARE, GRID_LEVELS[0], 0.25, 0.75, GRID_LEVELS[1], 1 - STRAY_SHARE])
        first, low, lower, upper, high, last = weighted_quantiles(values, weight, levels).tolist()
        if low == high:
            first, last = low, high = float(values.min()), float(values.max())
        taken = np.unique(values[(values >= low) & (values <= high)])
        few = len(taken) <= GRID_POINTS and 2 * len(taken) <= weight.sum()
        bins = min(math.ceil(round(BINS_IN_GRID * (last - first) / (high - low), 6)), MOST_BINS)
        rows, edges = np.histogram(values, bins, (first, last), weights=weight * (n / weight.sum()))
        grid = taken if few else np.linspace(low, high, GRID_POINTS)
        lower, upper = (lower, upper) if lower < upper else (low, high)
        decimals = CONTRAST_DIGITS - 1 - math.floor(math.log10(upper - lower))
        return cls(grid, (round(lower, decimals), round(upper, decimals)), edges, rows)

    def supported(self, doses: Array) -> Array:
        """Whether each dose lies inside the data, with enough rows near it."""
        reach, below = SUPPORT_BINS * (self.edges[1] - self.edges[0]), np.append(0, np.cumsum(self.rows))
        near = np.interp(doses + reach, self.edges, below) - np.interp(doses - reach, self.edges, below)
        # A quartile on a heap at either end may have been rounded outwards.
        inside = (doses >= min(self.edges[0], self.quartiles[0])) & (doses <= max(self.edges[-1], self.quartiles[1]))
        return np.asarray(inside & (near >= SUPPORT_ROWS))


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class DoseResponse(Result):
    """A result with a `dose_response`, whose plot is that curve.

    Attributes:
        doses: Where the data lie.
        crude_curve: The curve to compare with, which the plot calls `crude_label`.
    """

    doses: Doses
    crude_curve: Curve | None = None

    def plot(self, ax: Axes | None = None) -> Axes:
        """The curve with its intervals and band, the crude curve, and where the data lie."""
        from ..presentation.curve_plots import dose_response

        return dose_response(self, ax)

    def figures(self) -> Figures:
        return {"Dose-response curve": self.plot, "Estimates": super().plot}


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class SubgroupCurves(DoseResponse):
    """`subgroups` holds the curves, by the names in the `group` column of `tidy()`."""

    subgroups: Mapping[str, Curve] = field(default_factory=dict)

    def curve(self, at: Any = None, group: str | None = None) -> pd.DataFrame:
        """The mean outcome at each dose, for everyone or for one `group`, such as "sex=female"."""
        if group is None:
            return super().curve(at)
        if group not in self.subgroups:
            cure = f"choose from {listing(list(self.subgroups))}" if self.subgroups else "fit with by= first"
            raise DataError(f"There is no curve for the subgroup {group!r}; {cure}.")
        return curve_table(self.subgroups[group], at, self.alpha, self.seed)

    def plot_subgroups(self, ax: Axes | None = None) -> Axes:
        """The subgroups' curves, with pointwise intervals."""
        from ..presentation.curve_plots import subgroup_curves

        if not self.subgroups:
            raise DataError("There are no subgroups to plot; fit with by= first.")
        return subgroup_curves(self, ax)

    def figures(self) -> Figures:
        return super().figures() | ({"Curves by subgroup": self.plot_subgroups} if self.subgroups else {})

    def to_dict(self) -> dict[str, Any]:
        curves = {name: self.curve(group=name) for name in self.subgroups}
        return super().to_dict() | ({"subgroup_curves": curves} if curves else {})
