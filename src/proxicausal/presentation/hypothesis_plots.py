"""The plot of each test."""

from collections.abc import Callable

import numpy as np
from matplotlib.axes import Axes

from ..results import Result, wording
from . import plots
from .outline import ROWS_SHOWN


def apparent_effects(result: Result, ax: Axes | None) -> Axes:
    ax = plots.forest(result, ax)
    ax.set_xlabel(f"Apparent effect, with {wording.level(result.alpha)} interval")
    return ax


def statistic_by_stratum(result: Result, ax: Axes | None) -> Axes:
    (table,) = result.tables.values()
    table = table.nlargest(ROWS_SHOWN, "statistic")
    ax, rows = plots.axes(ax, height=1.7 + 0.33 * len(table)), np.arange(len(table))
    ax.barh(rows, table["statistic"], height=0.6, color=plots.ADJUSTED, label="Observed")
    ax.plot(table["df"], rows, "D", color=plots.CRUDE, label="Expected with no effect")
    ax.set_yticks(rows, [plots.plain(label, plots.LABEL_CHARACTERS) for label in table["stratum"]])
    ax.set(xlabel="Chi-squared statistic", ylim=(len(table) - 0.5, -0.5))
    plots.legend_above(ax)
    return ax


def canonical_correlations(result: Result, ax: Axes | None) -> Axes:
    (table,) = result.tables.values()
    ax = plots.axes(ax)
    for tested, part in table.groupby("tested"):
        colour, label = (plots.CRUDE, "Zero under the condition") if tested else (plots.ADJUSTED, "Free")
        ax.bar(part["order"], part["correlation"], width=0.6, color=colour, label=label)
    ax.set(xlabel="Canonical pair", ylabel="Correlation", xticks=table["order"])
    plots.legend_above(ax)
    return ax


# By a test's `method`: the plot's title, and what draws it.
PLOTS: dict[str, tuple[str, Callable[[Result, Axes | None], Axes]]] = {
    "linear": ("Estimates", apparent_effects),
    "no-effect-test": ("The statistic by stratum", statistic_by_stratum),
    "rank": ("Canonical correlations", canonical_correlations),
    "gin": ("Canonical correlations", canonical_correlations),
}
