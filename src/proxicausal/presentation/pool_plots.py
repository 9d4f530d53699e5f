"""How the candidates of a pool agree."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap

from ..equations.links import CLEAR_Z
from ..studies.bridges.pool.result import PoolResult
from . import plots
from .plots import ITSELF, MOST_NAMED

COLOURS = LinearSegmentedColormap.from_list("links", [plots.ADJUSTED, "white", plots.CRUDE]).with_extremes(bad=ITSELF)
# The scale reaches at least this far, so that links which are all noise look pale.
LEAST_RANGE = 0.2


def agreement(result: PoolResult, ax: Axes | None) -> Axes:
    """One row a candidate. A dot marks a link that chance and the tolerance do not explain."""
    table, trusted = result.agreement(), len(result.details["trusted"])
    names = list(table.candidate.unique())
    columns = list(table.other[:2]) + names  # each candidate's rows begin with the treatment and the outcome
    links, z = (
        table.pivot(index="candidate", columns="other", values=each).loc[names, columns].to_numpy()
        for each in ("link", "statistic")
    )
    ax, reach = plots.axes(ax, height=min(2.4 + 0.25 * len(names), 8)), max(np.nanmax(np.abs(links)), LEAST_RANGE)
    image = ax.imshow(links, cmap=COLOURS, vmin=-reach, vmax=reach, aspect="auto", interpolation="nearest")
    ax.figure.colorbar(image, ax=ax, label="Correlation beyond the confounding")
    ax.plot(*np.nonzero(np.abs(z) > CLEAR_Z)[::-1], ".", color="black", markersize=min(6, 120 / len(names)))
    ax.axvline(1.5, color="black", linewidth=0.8)
    ax.fill_between([-0.5, trusted + 1.5], -0.5, trusted - 0.5, facecolor="none", edgecolor=plots.PALETTE[2], lw=2.5)
    named = len(names) <= MOST_NAMED
    shown = [plots.plain(name, plots.LABEL_CHARACTERS) for name in columns[: None if named else 2]]
    ax.set_xticks(range(len(shown)), shown, rotation=90)
    ax.set_yticks(range(len(shown) - 2), shown[2:])
    ax.set_ylabel("Candidate")
    ax.set_title("The trusted candidates are boxed. A dot marks a clear link.", fontsize="medium", loc="left")
    return ax
