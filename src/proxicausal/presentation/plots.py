"""The look that all plots share, and the forest plot."""

import math
import textwrap
from collections.abc import Mapping, Sequence

from matplotlib.axes import Axes

from ..inference.intervals import Inference
from ..results import Result, wording
from ..results.effects import Effect
from ..results.wording import printable
from .outline import ROWS_SHOWN

# Okabe and Ito's palette, which colour-blind readers can tell apart.
ADJUSTED, CRUDE, GUIDE = "#0072B2", "#D55E00", "#888888"
PALETTE = (ADJUSTED, CRUDE, "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
FIGURE_INCHES = (7.5, 4.2)
LABEL_CHARACTERS = 36
# In a map of columns against columns, the colour of a column's own cell.
ITSELF = "#DDDDDD"
# Names are left off an axis with more entries than this, where they would overlap.
MOST_NAMED = 60


def plain(text: str, width: int = 80) -> str:
    """Users' text for a plot: wrapped, and never read as mathematics."""
    return textwrap.fill(printable(text), width).replace("$", r"\$")


def axes(ax: Axes | None, height: float = FIGURE_INCHES[1]) -> Axes:
    """`ax`, or the axes of a new figure, in the common style."""
    if ax is None:
        import matplotlib.pyplot as plt

        _, ax = plt.subplots(figsize=(FIGURE_INCHES[0], height), layout="constrained")
    ax.preferred_height = height  # type: ignore[attr-defined]  # for a report, which makes the figure itself
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def legend_above(ax: Axes, columns: int = 2, at_right: bool = False) -> None:
    """One that starts `at_right` can reach over long row labels, where the other would leave the figure."""
    ax.legend(
        loc="lower right" if at_right else "lower left",
        bbox_to_anchor=(int(at_right), 1),
        ncols=columns,
        frameon=False,
        borderaxespad=0.2,
    )


def forest(result: Result, ax: Axes | None = None, effects: Sequence[Effect] | None = None) -> Axes:
    """Draw `effects`; by default, those that share an axis with the main one."""
    main = result.effects[0]
    if effects is None:
        effects = [
            each for each in result.shown_effects() if (each.is_level, each.scale) == (main.is_level, main.scale)
        ]
    effects = effects[:ROWS_SHOWN]
    series: dict[str, Sequence[Inference | None]] = {
        "Estimate" if any(each.label for each in effects) else result.title: [e.inference for e in effects],
        result.crude_label: [e.crude for e in effects],
        wording.ADJUSTED_LABEL: [e.adjusted for e in effects],
    }
    ax = draw_forest([wording.label(effect) for effect in effects], series, main.no_effect, ax)
    outcome = f" on {main.outcome}" if len({effect.outcome for effect in effects}) == 1 else ""
    scale = f" ({main.scale.replace('-', ' ')})" if len({effect.scale for effect in effects}) == 1 else ""
    ax.set_xlabel(plain(f"Effect{outcome}{scale}, with {wording.level(result.alpha)} interval"))
    return ax


def draw_forest(
    labels: Sequence[str], series: Mapping[str, Sequence[Inference | None]], no_effect: float, ax: Axes | None = None
) -> Axes:
    """One row a label, and in it one interval from each series. An arrow marks an unbounded end."""
    series = {name: found for name, found in series.items() if any(found)}
    ax = axes(ax, height=1.7 + 0.22 * len(labels) * max(len(series), 1.5))
    low, high = _limits([each for found in series.values() for each in found if each], no_effect)
    ax.axvline(no_effect, color=GUIDE, linewidth=0.8, linestyle="--")
    for i, (name, found) in enumerate(series.items()):
        colour, shift = PALETTE[i % len(PALETTE)], (i - (len(series) - 1) / 2) * 0.6 / len(series)
        drawn = [(row + shift, each) for row, each in enumerate(found) if each and not math.isnan(each.estimate)]
        estimates, heights = [each.estimate for _, each in drawn], [y for y, _ in drawn]
        ax.plot(estimates, heights, "os^Dv"[i % 5], color=colour, label=plain(name), markersize=5)
        for y, each in drawn:
            for start, end in each.confidence_set:
                if start < high and end > low:
                    ax.hlines(y, max(start, low), min(end, high), color=colour, linewidth=1.8)
                for edge, marker, beyond in ((low, "<", start < low), (high, ">", end > high)):
                    if beyond:
                        ax.plot(edge, y, marker, color=colour, clip_on=False)
        for row, missing in enumerate(found):
            if missing and math.isnan(missing.estimate):
                ax.annotate(
                    "not identified",
                    (low, row + shift),
                    (6, 0),
                    textcoords="offset points",
                    color=colour,
                    fontsize=8,
                    va="center",
                )
    ax.set_yticks(range(len(labels)), [plain(label, LABEL_CHARACTERS) for label in labels])
    ax.set(xlim=(low, high), ylim=(len(labels) - 0.5, -0.5))
    if len(series) > 1:
        legend_above(ax, at_right=True)
    return ax


def _limits(found: Sequence[Inference], no_effect: float) -> tuple[float, float]:
    ends = [
        end for each in found if each.confidence_set.bounded for end in each.confidence_set[0] + each.confidence_set[-1]
    ]
    values = [value for value in (no_effect, *ends, *(each.estimate for each in found)) if math.isfinite(value)]
    margin = 0.08 * (max(values) - min(values)) or 1.0
    return min(values) - margin, max(values) + margin
