"""The result of a weighting method, with its balance table and its plots."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ....numerics.arrays import Array
from ....results import Result
from ..parametric.balance import WEIGHT_EDGES, Weighting
from ..parametric.space import Space

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# The summary and the plot show the outcome proxies and the worst-balanced covariates, this many in all.
BALANCE_ROWS = 15
# A log axis has ticks only at powers of ten, and weights often span less than one.
WEIGHT_TICKS = 7


def balance_table(space: Space, weighting: Weighting, pair: tuple[int, int]) -> pd.DataFrame:
    """The gap between two arms' means, in standard deviations of the whole sample."""
    spread = np.sqrt(np.maximum(np.diag(space.gram) - space.gram[0] ** 2, 0))
    proxies, covariates = space.positions["outcome_proxies"], space.positions["covariates"]
    before, after = (means[pair[1]] - means[pair[0]] for means in (weighting.before, weighting.after))
    order = np.concatenate([proxies, covariates[np.argsort(-np.abs(before[covariates]) / spread[covariates])]])
    return pd.DataFrame(
        {
            "column": [space.labels[i] for i in order],
            "role": ["outcome proxy"] * len(proxies) + ["covariate"] * len(covariates),
            "before": before[order] / spread[order],
            "after": np.round(after[order] / spread[order], 6) + 0.0,  # the rest is the solver's tolerance
        }
    )


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class WeightingResult(Result):
    """Effects from a treatment bridge.

    Attributes:
        balance: For each outcome proxy and covariate, the standardised difference between the arms of the
            main effect, `before` and `after` weighting. Treatment proxies are not meant to be balanced.
        histogram: For each arm, the number of rows in each bin of the weights.
    """

    balance: pd.DataFrame
    histogram: Array

    def plot_weights(self, ax: "Axes | None" = None) -> "Axes":
        """The distribution of the treatment bridge's weights in each arm."""
        from ....presentation import plots

        ax = plots.axes(ax)
        used = np.flatnonzero(self.histogram.any(axis=0))
        edges = WEIGHT_EDGES[used[0] : used[-1] + 2]
        for i, (name, counts) in enumerate(zip(self.tables["Weights"]["group"], self.histogram, strict=True)):
            colour, shown = plots.PALETTE[i % len(plots.PALETTE)], counts[used[0] : used[-1] + 1]
            ax.stairs(shown, edges, fill=True, alpha=0.5, color=colour, label=plots.plain(name))
        # On a log scale of counts, the few large weights that matter most can be seen.
        ax.set(xlabel="Weight from the treatment bridge", ylabel="Rows", xscale="log", yscale="log", ylim=(0.5, None))
        ticks = [float(f"{tick:.2g}") for tick in np.geomspace(edges[0], edges[-1], WEIGHT_TICKS)]
        ax.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
        ax.yaxis.set_major_formatter("{x:,.0f}")
        ax.minorticks_off()
        plots.legend_above(ax, columns=4)
        return ax

    def plot_balance(self, ax: "Axes | None" = None) -> "Axes":
        """The standardised differences between the arms, before and after weighting."""
        from ....presentation import plots

        shown = self.balance.head(BALANCE_ROWS)
        ax = plots.axes(ax, height=1.7 + 0.22 * len(shown))
        ax.axvline(0, color=plots.GUIDE, linewidth=0.8, linestyle="--")
        ax.plot(shown["after"], shown.index, "o", color=plots.ADJUSTED, label="Weighted")
        ax.plot(shown["before"], shown.index, "s", color=plots.CRUDE, label="Unweighted")
        ax.set_yticks(shown.index, [plots.plain(name, plots.LABEL_CHARACTERS) for name in shown["column"]])
        ax.set_ylim(len(shown) - 0.5, -0.5)
        ax.set_xlabel(plots.plain(f"Difference in means ({self.effects[0].contrast}), in standard deviations"))
        plots.legend_above(ax)
        return ax

    def figures(self) -> dict[str, Callable[["Axes"], object]]:
        return super().figures() | {"Weights": self.plot_weights, "Balance": self.plot_balance}

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"balance": self.balance}
