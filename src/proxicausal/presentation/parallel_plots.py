"""Plots of parallel-outcome studies."""

import numpy as np
from matplotlib.axes import Axes

from ..inference.intervals import Inference
from ..results import wording
from ..studies.parallel.discrete.result import DiscreteResult
from ..studies.parallel.factor.result import FactorResult
from ..studies.parallel.linear.moments import BIN_EDGES
from ..studies.parallel.linear.result import LinearResult
from .outline import ROWS_SHOWN
from .plots import ADJUSTED, CRUDE, GUIDE, LABEL_CHARACTERS, PALETTE, axes, legend_above, plain

# More curves or histograms than the first cannot be told apart; more levels than the second make a plot too tall.
MOST_CURVES, MOST_LEVELS = 6, 24


def sensitivity(result: LinearResult, ax: Axes | None) -> Axes:
    ax = axes(ax)
    curves = list(result.sensitivity().groupby("outcome", sort=False))[:MOST_CURVES]
    for (name, curve), colour in zip(curves, PALETTE, strict=False):
        x = curve["error_correlation"]
        ax.plot(x, curve["estimate"], color=colour, label=plain(str(name), LABEL_CHARACTERS))
        ax.fill_between(x, curve["conf_low"], curve["conf_high"], color=colour, alpha=0.2, linewidth=0)
    for line in (ax.axhline, ax.axvline):
        line(0, color=GUIDE, linewidth=0.8, linestyle="--")
    ax.set_xlabel("Assumed correlation of the outcomes' errors (curves end where the data rule it out)")
    ax.set_ylabel(f"Effect, with {wording.level(result.alpha)} interval")
    if curves:
        legend_above(ax, columns=3)
    return ax


def asymmetry(result: LinearResult, ax: Axes | None) -> Axes:
    table = result.tables["Residual asymmetry"].head(MOST_CURVES)
    ax = axes(ax, height=1.5 + 0.9 * len(table))
    for row, (name, skewness, _, p_value) in enumerate(table.itertuples(index=False)):
        shares, base = result.histograms[name], -row
        heights = base + 0.85 * shares / shares.max()
        own, mirrored = ("Residuals, net of the covariates", "Their mirror image") if row == 0 else (None, None)
        ax.stairs(heights, BIN_EDGES, baseline=base, fill=True, color=ADJUSTED, alpha=0.45, label=own)
        ax.stairs(heights[::-1], BIN_EDGES, baseline=base, color=CRUDE, label=mirrored)
        ax.text(BIN_EDGES[-1], base + 0.5, f"skewness {skewness:.2f}, {wording.p_equals(p_value)}", ha="right")
    labels = [plain(name, LABEL_CHARACTERS) for name in table["column"]]
    ax.set_yticks(0.4 - np.arange(len(table)), labels)
    ax.set_xlabel("Standard deviations from the mean")
    legend_above(ax)
    return ax


def distributions(result: DiscreteResult, ax: Axes | None) -> Axes:
    arms = list(result.distributions().groupby("treatment", sort=False))
    levels = arms[0][1].head(MOST_LEVELS)
    ax = axes(ax, height=1.7 + 0.16 * len(levels) * len(arms))
    thickness, treatment = 0.8 / len(arms), result.effects[0].treatment
    for i, (arm, table) in enumerate(arms):
        table = table.head(MOST_LEVELS)
        heights, colour = np.arange(len(table)) - 0.4 + (i + 0.5) * thickness, PALETTE[i % len(PALETTE)]
        name = plain(f"If {treatment}={arm}", LABEL_CHARACTERS)
        ax.barh(heights, table["estimate"], thickness, color=colour, alpha=0.45, label=name)
        ax.hlines(heights, table["conf_low"], table["conf_high"], color=colour)
        crude = result.crude_label if i == len(arms) - 1 else None
        ax.plot(table["crude_estimate"], heights, "x", color="black", markersize=5, label=crude)
    labels = [plain(name, LABEL_CHARACTERS) for name in levels["outcome"] + "=" + levels["level"]]
    ax.set_yticks(range(len(labels)), labels)
    ax.set(xlim=(0, 1), ylim=(len(labels) - 0.5, -0.5))
    ax.set_xlabel(f"Probability, with {wording.level(result.alpha)} interval")
    legend_above(ax, columns=4)
    return ax


def against_crude(result: FactorResult, ax: Axes | None) -> Axes:
    ax, table = axes(ax), result.tidy()
    many = len(table) > ROWS_SHOWN
    names = "Other outcomes", f"Discoveries at {100 * result.details['fdr']:g}% FDR"
    for found, name, colour in zip((False, True), names, (GUIDE, ADJUSTED), strict=True):
        rows = table[table["discovery"] == found]
        size = 10 if many else 22
        ax.scatter(rows["crude_estimate"], rows["estimate"], size, colour, label=name, lw=0, rasterized=many)
        if not many:
            ax.vlines(rows["crude_estimate"], rows["conf_low"], rows["conf_high"], color=colour, linewidth=1)
    ax.axline((0, 0), slope=1, color=CRUDE, linewidth=0.8, label="No confounding")
    ax.axhline(0, color=GUIDE, linewidth=0.8, linestyle="--")
    ax.set(xlabel=plain(f"Crude effect of {result.effects[0].treatment}"), ylabel="Adjusted effect")
    legend_above(ax, columns=3)
    return ax


def p_values(result: FactorResult, ax: Axes | None) -> Axes:
    ax, edges = axes(ax), np.linspace(0, 1, 21)
    answered = [each for each in result.effects if each.reason is None]
    own, crude = np.array([(each.inference.p_value, (each.crude or Inference()).p_value) for each in answered]).T
    ax.stairs(np.histogram(own, edges)[0], edges, fill=True, color=ADJUSTED, alpha=0.45, label="Adjusted")
    ax.stairs(np.histogram(crude, edges)[0], edges, color=CRUDE, label=result.crude_label)
    ax.axhline(len(own) / (len(edges) - 1), color=GUIDE, linestyle="--", label="If none were affected")
    ax.set(xlabel="p-value", ylabel="Outcomes")
    legend_above(ax, columns=3)
    return ax


def factors(result: FactorResult, ax: Axes | None) -> Axes:
    ax, used = axes(ax), result.details["n_confounders"]
    ranks = np.arange(1, len(result.eigenvalues) + 1)
    ax.plot(ranks[:used], result.eigenvalues[:used], "o", color=ADJUSTED, label="Adjusted for")
    ax.plot(ranks[used:], result.eigenvalues[used:], "o", color=GUIDE, label="Taken as noise")
    ax.axhline(result.noise_edge, color=CRUDE, linestyle="--", label="Reach of pure noise")
    ax.set(xlabel="Factor", ylabel="Eigenvalue of the residual correlations", ylim=(0, None))
    ax.locator_params(axis="x", integer=True)
    legend_above(ax, columns=3)
    return ax
