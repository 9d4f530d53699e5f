"""Plots of curves: against a dose, or the size of a violation."""

from itertools import cycle

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from ..numerics.arrays import Array
from ..results import Result, wording
from ..results.conditional import ConditionalEffects, Policy
from ..results.dose_response import DoseResponse, Doses, SubgroupCurves
from .plots import ADJUSTED, CRUDE, GUIDE, PALETTE, axes, legend_above, plain

# The histogram of the doses takes this share of the plot's height, below the curves.
HISTOGRAM_HEIGHT = 0.12


def dose_response(result: DoseResponse, ax: Axes | None = None) -> Axes:
    ax = axes(ax)
    table, level = result.curve(), wording.level(result.alpha)
    doses = table["treatment"].to_numpy()
    ax.plot(doses, table["estimate"], color=ADJUSTED, linewidth=2, label="Estimate", zorder=3)
    shown = [table[["estimate", "conf_low", "conf_high", "band_low", "band_high"]].to_numpy().ravel()]
    if result.crude_curve is not None:
        shown.append(result.crude_curve.estimates(doses).values)
        ax.plot(doses, shown[-1], color=CRUDE, linestyle="--", label=plain(result.crude_label))
    _fit_height(ax, np.concatenate(shown))
    _shade(ax, table, "treatment", "conf", ADJUSTED, 0.25, f"{level} interval at each dose")
    _shade(ax, table, "treatment", "band", ADJUSTED, 0.12, f"{level} band for the whole curve")
    unsupported = table[~table["supported"]]
    if len(unsupported):
        style = {"color": "black", "markersize": 5, "zorder": 4}
        ax.plot(unsupported["treatment"], unsupported["estimate"], "x", label="Not supported by the data", **style)  # type: ignore[arg-type]
    if not np.isfinite(table["band_high"]).any():
        box = {"facecolor": "white", "edgecolor": "none"}
        ax.text(0.5, 0.5, "The data do not bound this curve", transform=ax.transAxes, ha="center", bbox=box, zorder=5)
    return _finish(ax, result)


def subgroup_curves(result: SubgroupCurves, ax: Axes | None = None) -> Axes:
    """The first subgroups' curves, as many as there are colours, with pointwise intervals."""
    ax = axes(ax)
    tables = {name: result.curve(group=name) for name in list(result.subgroups)[: len(PALETTE)]}
    _fit_height(ax, np.concatenate([table[["estimate", "conf_low", "conf_high"]] for table in tables.values()]))
    for (name, table), colour in zip(tables.items(), PALETTE, strict=False):
        ax.plot(table["treatment"], table["estimate"], color=colour, linewidth=2, label=plain(name, 30))
        _shade(ax, table, "treatment", "conf", colour, 0.15)
    return _finish(ax, result)


def violations(result: Result, curves: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """The main effect against the size of each violation."""
    ax, main = axes(ax), result.effects[0]
    _fit_height(ax, np.append(curves[["estimate", "conf_low", "conf_high"]], main.no_effect))
    for (name, curve), colour in zip(curves.groupby("violation", sort=False), cycle(PALETTE)):
        ax.plot(curve["standardised"], curve["estimate"], color=colour, label=plain(str(name)))
        _shade(ax, curve, "standardised", "conf", colour, 0.15)
    for draw, position in ((ax.axhline, main.no_effect), (ax.axvline, 0)):
        draw(position, color=GUIDE, linewidth=0.8, linestyle="--")
    ax.set_xlabel("Size of the violation, in standard deviations")
    ax.set_ylabel(plain(f"Effect on {main.outcome}, with {wording.level(result.alpha)} interval", 45))
    legend_above(ax)
    return ax


def effect_curve(result: ConditionalEffects, modifier: str, ax: Axes | None = None) -> Axes:
    ax, main, level = axes(ax), result.effects[0], wording.level(result.alpha)
    table = result.effect_curve(modifier)
    _fit_height(ax, np.append(table[["estimate", "band_low", "band_high"]], 0))
    ax.plot(table["value"], table["estimate"], color=ADJUSTED, linewidth=2, label="Estimate")
    ax.axhline(main.inference.estimate, color=CRUDE, linestyle="--", label="Average effect")
    _shade(ax, table, "value", "conf", ADJUSTED, 0.25, f"{level} interval at each value")
    _shade(ax, table, "value", "band", ADJUSTED, 0.12, f"{level} band for the whole curve")
    ax.axhline(0, color=GUIDE, linewidth=0.8)
    ax.set(xlabel=plain(modifier), ylabel=plain(f"Effect of {main.treatment} on {main.outcome}", 40))
    legend_above(ax)
    return ax


def predicted_effects(result: ConditionalEffects, ax: Axes | None = None) -> Axes:
    ax, main, rules = axes(ax), result.effects[0], result.conditional.rules
    above = rules.sums.values[len(rules.cuts) :]
    ax.step(rules.cuts[1:-2], 1 - above[1:-2], where="post", color=ADJUSTED, label="Predicted out of sample")
    ax.axvline(main.inference.estimate, color=CRUDE, linestyle="--", label="Average effect")
    ax.set(xlabel=plain(f"Effect of {main.treatment} on {main.outcome}"), ylabel="Cumulative share of rows")
    legend_above(ax)
    return ax


def policy_gains(result: Policy, ax: Axes | None = None) -> Axes:
    ax, table = axes(ax), result.gains
    share, _, gain = (each.inference.estimate for each in result.effects)
    _fit_height(ax, table[["estimate", "conf_low", "conf_high"]].to_numpy().ravel())
    ax.plot(table["share"], table["estimate"], color=ADJUSTED, linewidth=2, label="In order of predicted benefit")
    _shade(ax, table, "share", "conf", ADJUSTED, 0.2, f"{wording.level(result.alpha)} interval at each share")
    ax.plot([0, 1], [0, table["estimate"].iloc[-1]], color=CRUDE, linestyle="--", label="At random")
    ax.plot(share, gain, "o", color="black", label=f"The rule, at a cost of {wording.number(result.cost)}")
    ax.set(xlabel="Share treated", ylabel=plain(f"Gain in {result.effects[0].outcome} over treating nobody", 40))
    legend_above(ax)
    return ax


def _fit_height(ax: Axes, values: Array) -> None:
    """Show every finite value, and leave room below for the histogram."""
    low, high = values[np.isfinite(values)].min(), values[np.isfinite(values)].max()
    span = (high - low) or 1.0
    ax.set_ylim(low - 1.6 * HISTOGRAM_HEIGHT * span, high + 0.05 * span)


def _finish(ax: Axes, result: DoseResponse) -> Axes:
    _histogram(ax, result.doses)
    main, (first, last) = result.effects[0], result.doses.grid[[0, -1]]
    ax.set(xlabel=plain(str(main.treatment)), ylabel=plain(f"Mean {main.outcome}", 40))
    ax.set_xlim(first - 0.03 * (last - first), last + 0.03 * (last - first))
    legend_above(ax, columns=3)
    return ax


def _shade(
    ax: Axes, table: pd.DataFrame, along: str, bounds: str, colour: str, opacity: float, label: str | None = None
) -> None:
    """Fill between a curve table's "conf" or "band" bounds. Infinite ones reach the edge of the plot."""
    bottom, top = ax.get_ylim()
    low, high = (table[f"{bounds}_{side}"].clip(bottom, top) for side in ("low", "high"))
    ax.fill_between(table[along], low, high, color=colour, alpha=opacity, linewidth=0, label=label)


def _histogram(ax: Axes, doses: Doses) -> None:
    heights = HISTOGRAM_HEIGHT * doses.rows / doses.rows.max()
    place = ax.get_xaxis_transform()
    ax.stairs(heights, doses.edges, fill=True, color=GUIDE, alpha=0.45, transform=place, label="Where the data lie")
