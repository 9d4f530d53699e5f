"""The plot of counterfactual distribution functions."""

import numpy as np
from matplotlib.axes import Axes

from ..data import level_text
from ..results import wording
from ..results.distributions import Distribution
from .plots import GUIDE, LABEL_CHARACTERS, PALETTE, axes, legend_above, plain


def distribution_functions(result: Distribution, ax: Axes | None = None) -> Axes:
    ax, table = axes(ax), result.cdf()
    arms, levels, main = result.curves[0].arms, result.outcome.levels, result.effects[0]
    size = len(table) // sum(len(family.arms) for family in result.curves)
    points = np.arange(size) if levels else table["outcome"].to_numpy()[:size]
    jumps = bool(levels) or all(len(arm.grid) <= size for arm in arms)
    drawstyle = "steps-post" if jumps else "default"
    for i, arm in enumerate(arms):
        own, colour = table[i * size : (i + 1) * size], PALETTE[i % len(PALETTE)]
        name = plain(f"If {main.treatment}={level_text(arm.treatment)}", LABEL_CHARACTERS)
        observed = arm.read(arm.observed, points)
        ax.plot(points, own["estimate"], color=colour, linewidth=2, drawstyle=drawstyle, label=name)
        ax.plot(points, observed, color=colour, linewidth=1, linestyle="--", drawstyle=drawstyle)
        edges = own["band_low"], own["band_high"]
        ax.fill_between(points, *edges, step="post" if jumps else None, color=colour, alpha=0.18, linewidth=0)
    ax.plot([], [], color=GUIDE, linewidth=1, linestyle="--", label="Observed in that arm")
    ax.fill_between([], [], color=GUIDE, alpha=0.3, linewidth=0, label=f"{wording.level(result.alpha)} joint band")
    if levels:
        ax.set_xticks(points, [plain(level_text(level), LABEL_CHARACTERS) for level in levels])
    among = " of the treated" if main.estimand == "att" else ""
    ax.set(xlabel=plain(str(main.outcome)), ylabel=f"Share{among} at or below", ylim=(-0.02, 1.02))
    legend_above(ax, columns=max(2, min(len(arms), 3)))
    return ax
