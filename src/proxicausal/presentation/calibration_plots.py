"""The plot of an empirical calibration."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from scipy import special

from ..numerics.arrays import Array
from ..results import Result
from . import plots

GRID_POINTS, NAMES_SHOWN = 60, 5
RATIO_TICKS = np.array([0.01, 0.1, 0.25, 0.5, 0.67, 0.8, 1, 1.25, 1.5, 2, 4, 10, 100])


def funnel(result: Result, table: pd.DataFrame, null_score: Callable[[Array, float], Array], ax: Axes | None) -> Axes:
    """`null_score` gives the calibrated statistic of some estimates with one standard error."""
    ax, scale, critical = plots.axes(ax), result.effects[0].scale, -special.ndtri(result.alpha / 2)
    negatives, own = table[table["truth"] == 0], table[table["truth"].isna()]
    # The noisiest controls would squeeze the rest into a corner.
    top = 1.15 * max(negatives["std_error"].quantile(0.95), own["std_error"].max())
    shown = pd.concat([negatives[negatives["std_error"] < top], own])["estimate"]
    reach = 1.25 * max(shown.abs().max(), critical * top)
    estimates, errors = np.linspace(-reach, reach, 2 * GRID_POINTS), np.linspace(0, top, GRID_POINTS)
    scores = np.array([null_score(estimates, max(error, top / 1e6)) for error in errors])
    ax.contourf(estimates, errors, scores, [-critical, critical], colors=plots.ADJUSTED, alpha=0.15)
    ax.fill([], [], color=plots.ADJUSTED, alpha=0.15, linewidth=0, label=f"Calibrated p > {result.alpha:g}")
    edge = critical * top
    ax.plot([-edge, 0, edge], [top, 0, top], "--", color=plots.GUIDE, label=f"Uncalibrated p = {result.alpha:g}")
    ax.plot(negatives["estimate"], negatives["std_error"], "o", color=plots.ADJUSTED, ms=4, label="Negative controls")
    ax.plot(own["estimate"], own["std_error"], "D", color=plots.CRUDE, label="To be calibrated")
    for row in own.to_dict("records") if len(own) <= NAMES_SHOWN else ():
        place = row["estimate"], row["std_error"]
        ax.annotate(plots.plain(row["term"]), place, (7, -3), textcoords="offset points", color=plots.CRUDE)
    if scale != "difference":
        logs = np.log(RATIO_TICKS)
        ticks = RATIO_TICKS[(np.abs(logs) < reach) & ((np.abs(logs) > reach / 5) | (logs == 0))]
        ticks = ticks if len(ticks) > 1 else np.exp([-reach / 2, 0, reach / 2])
        ax.set_xticks(np.log(ticks), [f"{tick:.3g}" for tick in ticks])
    quantity = "estimate" if scale == "difference" else scale.replace("-", " ")
    ax.set(xlim=(-reach, reach), ylim=(0, top), xlabel=f"Uncalibrated {quantity}")
    ax.set_ylabel("Standard error" + " of its log" * (scale != "difference"))
    plots.legend_above(ax)
    return ax
