"""The result of the discrete method."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from ....data import Level, level_text
from ....inference.estimates import Estimates
from ....numerics.arrays import Array
from ....results import Result, wording

if TYPE_CHECKING:
    from matplotlib.axes import Axes

DISTRIBUTIONS = "Potential-outcome distributions"
# More levels than this make a plot too tall to read.
MOST_DRAWN = 24


def distribution_table(
    cells: Mapping[tuple[str, Level, Level], int], estimates: Estimates, crude: Array, alpha: float
) -> pd.DataFrame:
    """`cells` gives the place among the estimates of each (outcome, treatment value, level)."""
    found, records = estimates.infer(alpha), []
    for cell, place in cells.items():
        own = found[place]
        bounds = max(own.confidence_set.low, 0.0), min(own.confidence_set.high, 1.0)
        records.append((*map(level_text, cell), own.estimate, own.std_error, *bounds, crude[place]))
    names = ["outcome", "treatment", "level", "estimate", "std_error", "conf_low", "conf_high", "crude_estimate"]
    return pd.DataFrame(records, columns=names)


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class DiscreteResult(Result):
    """Effects on categorical outcomes, with each outcome's distribution under each treatment."""

    def distributions(self) -> pd.DataFrame:
        """P(Y(x) = y) for each outcome, treatment value and level, beside the crude chance."""
        return self.tables[DISTRIBUTIONS]

    def plot_distributions(self, ax: "Axes | None" = None) -> "Axes":
        """The chance of each outcome level had everyone received each treatment."""
        from ....presentation import plots

        arms = list(self.tables[DISTRIBUTIONS].groupby("treatment", sort=False))
        levels = arms[0][1].head(MOST_DRAWN)
        ax = plots.axes(ax, height=1.7 + 0.16 * len(levels) * len(arms))
        thickness, treatment = 0.8 / len(arms), self.effects[0].treatment
        for i, (arm, table) in enumerate(arms):
            table = table.head(MOST_DRAWN)
            heights, colour = np.arange(len(table)) - 0.4 + (i + 0.5) * thickness, plots.PALETTE[i % len(plots.PALETTE)]
            name = plots.plain(f"If {treatment}={arm}", plots.LABEL_CHARACTERS)
            ax.barh(heights, table["estimate"], thickness, color=colour, alpha=0.45, label=name)
            ax.hlines(heights, table["conf_low"], table["conf_high"], color=colour)
            crude = self.crude_label if i == len(arms) - 1 else None
            ax.plot(table["crude_estimate"], heights, "x", color="black", markersize=5, label=crude)
        labels = [plots.plain(name, plots.LABEL_CHARACTERS) for name in levels["outcome"] + "=" + levels["level"]]
        ax.set_yticks(range(len(labels)), labels)
        ax.set(xlim=(0, 1), ylim=(len(labels) - 0.5, -0.5))
        ax.set_xlabel(f"Probability, with {wording.level(self.alpha)} interval")
        plots.legend_above(ax, columns=4)
        return ax

    def figures(self) -> dict[str, Callable[["Axes"], object]]:
        return super().figures() | {DISTRIBUTIONS: self.plot_distributions}
