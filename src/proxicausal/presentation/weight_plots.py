"""The plots of a treatment bridge's weights, and of the balance that they give."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from ..numerics.arrays import Array
from .plots import ADJUSTED, CRUDE, GUIDE, LABEL_CHARACTERS, PALETTE, axes, legend_above, plain

# A log axis has ticks only at powers of ten, and weights often span less than one.
WEIGHT_TICKS = 7


def weights(names: Sequence[str], histogram: Array, edges: Array, ax: Axes | None) -> Axes:
    ax, used = axes(ax), np.flatnonzero(histogram.any(axis=0))
    edges = edges[used[0] : used[-1] + 2]
    for i, (name, counts) in enumerate(zip(names, histogram[:, used[0] : used[-1] + 1], strict=True)):
        ax.stairs(counts, edges, fill=True, alpha=0.5, color=PALETTE[i % len(PALETTE)], label=plain(name))
    # On a log scale of counts, the few large weights that matter most can be seen.
    ax.set(xlabel="Weight from the treatment bridge", ylabel="Rows", xscale="log", yscale="log", ylim=(0.5, None))
    ticks = [float(f"{tick:.2g}") for tick in np.geomspace(edges[0], edges[-1], WEIGHT_TICKS)]
    ax.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
    ax.yaxis.set_major_formatter("{x:,.0f}")
    ax.minorticks_off()
    legend_above(ax, columns=4)
    return ax


def balance(shown: pd.DataFrame, contrast: str | None, ax: Axes | None) -> Axes:
    ax = axes(ax, height=1.7 + 0.22 * len(shown))
    ax.axvline(0, color=GUIDE, linewidth=0.8, linestyle="--")
    ax.plot(shown["after"], shown.index, "o", color=ADJUSTED, label="Weighted")
    ax.plot(shown["before"], shown.index, "s", color=CRUDE, label="Unweighted")
    ax.set_yticks(shown.index, [plain(name, LABEL_CHARACTERS) for name in shown["column"]])
    ax.set_ylim(len(shown) - 0.5, -0.5)
    ax.set_xlabel(plain(f"Difference in means ({contrast}), in standard deviations"))
    legend_above(ax)
    return ax
