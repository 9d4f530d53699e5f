"""The result of the linear method: its sensitivity to correlated errors, and its plots."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ....errors import DataError
from ....inference.intervals import Inference
from ....numerics.arrays import Array
from ....results import Result, wording
from .moments import BIN_EDGES
from .slopes import Slope

if TYPE_CHECKING:
    from matplotlib.axes import Axes

CORRELATIONS = np.arange(-20, 21) / 40
INCOMPATIBLE = "The outcomes are less closely related than errors with this correlation would make them."
SENSITIVITY_COLUMNS = ["outcome", "error_correlation", "estimate", "std_error", "conf_low", "conf_high", "reason"]
# More curves or histograms than this cannot be told apart in one plot.
MOST_DRAWN = 6


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class LinearResult(Result):
    """Effects from a skewed confounder.

    Attributes:
        slopes: The moments behind each effect that was identified.
        histograms: For the treatment and each outcome, the share of its residuals in each bin.
    """

    slopes: Mapping[str, Slope]
    histograms: Mapping[str, Array]

    def sensitivity(self, at: Any = None) -> pd.DataFrame:
        """Each effect if the outcomes' errors were correlated, which two outcomes cannot reveal.

        With more than two outcomes, the correlation is that of an outcome's error with the error
        of its instruments' weighted sum.

        Args:
            at: The correlations assumed; by default from −0.5 to 0.5.
        """
        correlations = CORRELATIONS if at is None else _correlations(at)
        records = []
        for name, slope in self.slopes.items():
            found = slope.effects(correlations).infer(self.alpha)
            for correlation, each, compatible in zip(correlations, found, slope.compatible(correlations), strict=True):
                each = each if compatible else Inference()
                numbers = each.estimate, each.std_error, each.confidence_set.low, each.confidence_set.high
                records.append((name, correlation, *numbers, None if compatible else INCOMPATIBLE))
        return pd.DataFrame(records, columns=SENSITIVITY_COLUMNS)

    def plot_sensitivity(self, ax: "Axes | None" = None) -> "Axes":
        """Each effect, with its interval, against the assumed correlation of the errors."""
        from ....presentation import plots

        ax = plots.axes(ax)
        curves = list(self.sensitivity().groupby("outcome", sort=False))[:MOST_DRAWN]
        for (name, curve), colour in zip(curves, plots.PALETTE, strict=False):
            x = curve["error_correlation"]
            ax.plot(x, curve["estimate"], color=colour, label=plots.plain(str(name), plots.LABEL_CHARACTERS))
            ax.fill_between(x, curve["conf_low"], curve["conf_high"], color=colour, alpha=0.2, linewidth=0)
        for line in (ax.axhline, ax.axvline):
            line(0, color=plots.GUIDE, linewidth=0.8, linestyle="--")
        ax.set_xlabel("Assumed correlation of the outcomes' errors (curves end where the data rule it out)")
        ax.set_ylabel(f"Effect, with {wording.level(self.alpha)} interval")
        if curves:
            plots.legend_above(ax, columns=3)
        return ax

    def plot_asymmetry(self, ax: "Axes | None" = None) -> "Axes":
        """Each residual's histogram under its mirror image. They differ where it is skewed."""
        from ....presentation import plots

        table = self.tables["Residual asymmetry"].head(MOST_DRAWN)
        ax = plots.axes(ax, height=1.5 + 0.9 * len(table))
        for row, (name, skewness, _, p_value) in enumerate(table.itertuples(index=False)):
            shares, base = self.histograms[name], -row
            heights = base + 0.85 * shares / shares.max()
            own, mirrored = ("Residuals, net of the covariates", "Their mirror image") if row == 0 else (None, None)
            ax.stairs(heights, BIN_EDGES, baseline=base, fill=True, color=plots.ADJUSTED, alpha=0.45, label=own)
            ax.stairs(heights[::-1], BIN_EDGES, baseline=base, color=plots.CRUDE, label=mirrored)
            ax.text(BIN_EDGES[-1], base + 0.5, f"skewness {skewness:.2f}, {wording.p_equals(p_value)}", ha="right")
        labels = [plots.plain(name, plots.LABEL_CHARACTERS) for name in table["column"]]
        ax.set_yticks(0.4 - np.arange(len(table)), labels)
        ax.set_xlabel("Standard deviations from the mean")
        plots.legend_above(ax)
        return ax

    def figures(self) -> dict[str, Callable[["Axes"], object]]:
        return super().figures() | {
            "Residual asymmetry": self.plot_asymmetry,
            "Sensitivity to correlated errors": self.plot_sensitivity,
        }

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"sensitivity": self.sensitivity()}


def _correlations(at: Any) -> Array:
    problem = DataError(f"at is {at!r}; give correlations above −1 and below 1.")
    try:
        correlations = np.array(at, dtype=float).ravel()
    except (TypeError, ValueError) as error:
        raise problem from error
    if not len(correlations) or not (np.abs(correlations) < 1).all():
        raise problem
    return correlations
