"""The plot of adjusted survival or cumulative incidence."""

from typing import Any

import pandas as pd
from matplotlib.axes import Axes

from ..results.wording import cell, level
from .plots import FIGURE_INCHES, GUIDE, PALETTE, axes, legend_above, plain

# Numbers at risk are written at no more times than this, in lines this many points apart.
MOST_NUMBERS, LINE_POINTS = 7, 13


def curves_by_treatment(result: Any, cause: str | None, ax: Axes | None) -> Axes:
    """The main population's survival, or its incidence of one `cause`."""
    curves, treatment = result.curves, result.effects[0].treatment
    table = result.survival() if cause is None else result.cumulative_incidence().query("cause == @cause")
    if "group" in table:
        table = table[table["group"].isna()]
    if "among" in table:
        table = table[table["among"] == table["among"].iloc[0]]
    # pandas 2 cannot count groups if one has no name, as the single arm of a dose has none, so they are iterated.
    arms = (
        [] if curves.unadjusted is None else [*iter(curves.unadjusted.groupby("treatment", sort=False, dropna=False))]
    )
    ax, colours = axes(ax, FIGURE_INCHES[1] + len(arms) * LINE_POINTS / 72), {}
    for i, (value, curve) in enumerate(table.groupby("treatment", sort=False)):
        colours[value] = colour = PALETTE[i % len(PALETTE)]
        ax.plot(curve["time"], curve["estimate"], color=colour, label=plain(f"{treatment}={cell(value)}"))
        ax.fill_between(curve["time"], curve["conf_low"], curve["conf_high"], color=colour, alpha=0.2, linewidth=0)
    for line, (value, arm) in enumerate(arms):
        colour = colours.get(value, GUIDE)
        risk = (arm if cause is None else arm[arm["cause"] == cause]).groupby("time")["estimate"].sum()
        ax.plot(risk.index, 1 - risk if cause is None else risk, color=colour, linestyle="--", linewidth=1)
        _numbers_at_risk(ax, arm.drop_duplicates("time"), "all" if pd.isna(value) else cell(value), line, colour)
    if arms:
        ax.plot([], [], color=GUIDE, linestyle="--", linewidth=1, label="unadjusted")
    quantity = "Survival" if cause is None else f"Cumulative incidence of cause {cause}"
    ax.set(xlabel=plain(curves.time_name), xlim=(0, curves.times[-1]))
    ax.set_ylim(None if cause is None else 0, 1 if cause is None else None)
    ax.set_ylabel(plain(f"{quantity}, with {level(result.alpha)} interval", 45))
    legend_above(ax, columns=4)
    return ax


def _numbers_at_risk(ax: Axes, arm: pd.DataFrame, name: str, line: int, colour: str) -> None:
    """One line of the table under the axis."""
    shown = arm.iloc[:: next(step for step in (1, 2, 5, 10) if len(arm) <= MOST_NUMBERS * step)]
    ax.set_xticks(shown["time"])
    style: dict[str, Any] = {"xycoords": ("data", "axes fraction"), "textcoords": "offset points", "fontsize": 9}
    style |= {"color": colour, "annotation_clip": False}
    below = -LINE_POINTS * (3.6 + line)
    ax.annotate(plain(f"At risk, {name}"), (0, 0), (-26, below), ha="right", **style)
    for time, count in zip(shown["time"], shown["at_risk"], strict=True):
        ax.annotate(f"{count:,}", (time, 0), (0, below), ha="center", **style)
