"""Draw the comparison of the selection methods: `python -m validation.selection_figure`."""

import argparse

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from proxicausal.presentation import plots

from .families.selection import COMPARED, GAUSSIAN, SIZES, SKEWED, comparison
from .pages import DOCS

# A box of fewer errors than this would mislead.
FEWEST_ERRORS = 10
ERROR_RANGE = (-0.6, 0.6)


def draw_panel(ax, errors, noise):
    plots.axes(ax).axhline(0, color=plots.GUIDE, linewidth=0.8)
    for i, (method, colour) in enumerate(zip(COMPARED, plots.PALETTE[len(COMPARED) - 1 :: -1], strict=True)):
        for j, n in enumerate(SIZES):
            found, place = errors[noise, method, n], j + (i - (len(COMPARED) - 1) / 2) / (len(COMPARED) + 1)
            answered = found[~np.isnan(found)]
            ax.text(place, ERROR_RANGE[0] + 0.02, f"{100 * np.mean(~np.isnan(found)):.0f}", ha="center", fontsize=7)
            if len(answered) < FEWEST_ERRORS:
                ax.plot(np.full(len(answered), place), answered, ".", color=colour)
                continue
            style = {"boxprops": {"facecolor": colour}, "medianprops": {"color": "black"}, "showfliers": False}
            ax.boxplot(answered, positions=[place], widths=0.12, whis=(10, 90), patch_artist=True, **style)
    ax.set_xticks(range(len(SIZES)), [f"n = {n}" for n in SIZES])
    ax.set(title=f"{noise.capitalize()} noise", ylim=ERROR_RANGE, xlim=(-0.5, len(SIZES) - 0.5))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="the first seed")
    errors = comparison(parser.parse_args().seed)
    figure = Figure(figsize=(10, 4.2), layout="constrained")
    panels = figure.subplots(1, 2, sharey=True)
    for ax, noise in zip(panels, (GAUSSIAN, SKEWED), strict=True):
        draw_panel(ax, errors, noise)
    panels[0].set_ylabel("Error in the effects of x2 and x5")
    handles = [Patch(color=colour) for colour in plots.PALETTE[len(COMPARED) - 1 :: -1]]
    figure.legend(handles, COMPARED, loc="outside upper center", ncols=len(COMPARED), frameon=False)
    figure.supxlabel("Quartiles, and the 10th and 90th percentiles. Below: the percentage answered.", fontsize=9)
    figure.savefig(DOCS / "images" / "selection-comparison.png", dpi=110)


if __name__ == "__main__":
    main()
