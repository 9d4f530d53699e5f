"""The map of which column serves as a proxy for which."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.patches import Patch

from ..studies.selection.result import Selection
from . import plots
from .outline import ROWS_SHOWN
from .plots import ITSELF, MOST_NAMED

KINDS = {"Treatment proxy": plots.PALETTE[2], "Outcome proxy": plots.PALETTE[3]}


def proxy_map(result: Selection, ax: Axes | None) -> Axes:
    """One row a target. A cell's left half shows the column's weight as a treatment proxy, its right half the other."""
    effects, columns = result.effects[:ROWS_SHOWN], result.treatments
    shares = result.proxy_map().iloc[:, 2:].to_numpy().reshape(-1, len(columns), 2)[: len(effects)]
    colours = np.array([to_rgb(colour) for colour in KINDS.values()])
    image = 1 - np.sqrt(shares.clip(0, 1))[..., None] * (1 - colours)
    for row, effect in enumerate(effects):
        image[row, columns.index(effect.term)] = to_rgb(ITSELF)
    ax = plots.axes(ax, height=2.2 + 0.22 * len(effects))
    extent = (-0.5, len(columns) - 0.5, len(effects) - 0.5, -0.5)
    ax.imshow(image.reshape(len(effects), -1, 3), extent=extent, aspect="auto", interpolation="nearest")
    labels = [effect.term + (" (not identified)" if effect.reason else "") for effect in effects]
    ax.set_yticks(range(len(effects)), [plots.plain(label, plots.LABEL_CHARACTERS) for label in labels])
    if len(columns) <= MOST_NAMED:
        ax.set_xticks(range(len(columns)), [plots.plain(name) for name in columns], rotation=90)
        ax.vlines(np.arange(len(columns)) + 0.5, *extent[2:], color=ITSELF, linewidth=0.8)
    ax.hlines(np.arange(len(effects)) + 0.5, *extent[:2], color=ITSELF, linewidth=0.8)
    ax.set(xlabel="Column (the deeper the colour, the greater its weight)", ylabel="Target")
    handles = [Patch(color=colour, label=kind) for kind, colour in KINDS.items()]
    ax.legend(handles=handles, loc="lower left", bbox_to_anchor=(0, 1), ncols=2, frameon=False)
    return ax
