"""The plot of adjusted survival or cumulative incidence."""

import pandas as pd
from matplotlib.axes import Axes

from ..results.wording import cell, level
from .plots import PALETTE, axes, legend_above, plain


def curves_by_treatment(
    table: pd.DataFrame, treatment: str | None, time: str, quantity: str, alpha: float, ax: Axes | None
) -> Axes:
    ax = axes(ax)
    for i, (value, curve) in enumerate(table.groupby("treatment", sort=False)):
        colour = PALETTE[i % len(PALETTE)]
        ax.plot(curve["time"], curve["estimate"], color=colour, label=plain(f"{treatment}={cell(value)}"))
        ax.fill_between(curve["time"], curve["conf_low"], curve["conf_high"], color=colour, alpha=0.2, linewidth=0)
    ax.set(xlabel=plain(time), xlim=(0, None), ylim=(0, None))
    ax.set_ylabel(plain(f"{quantity}, with {level(alpha)} interval", 45))
    legend_above(ax, columns=4)
    return ax
