"""How far the treatment arms overlap."""

from collections.abc import Mapping

from matplotlib.axes import Axes

from ..data.arms import OVERLAP_EDGES, Arms
from ..results.wording import in_words
from .plots import LABEL_CHARACTERS, PALETTE, axes, legend_above, plain


def overlap(arms: Arms, labels: Mapping[str, str], ax: Axes | None = None) -> Axes:
    """Each arm's histogram of the score that best predicts the treatment."""
    ax, histograms = axes(ax, height=3.4), arms.sums.overlap
    assert histograms is not None
    for i, (group, weights) in enumerate(zip(arms.names(labels), histograms, strict=True)):
        if weights.any():
            colour, percent = PALETTE[i % len(PALETTE)], 100 * weights / weights.sum()
            ax.stairs(percent, OVERLAP_EDGES, color=colour, fill=True, alpha=0.15)
            # A legend passes over a label that starts with an underscore.
            ax.stairs(percent, OVERLAP_EDGES, color=colour, linewidth=1.6, label=f" {plain(group, LABEL_CHARACTERS)}")
    treatment, *columns = (labels.get(each.name, each.name) for each in [arms.treatment, *arms.baseline])
    score = f"Prediction of {treatment} from {in_words(columns, most=4)} (standardised)"
    ax.set(xlabel=plain(score), ylabel="Percent of the group", xlim=OVERLAP_EDGES[[0, -1]])
    legend_above(ax, columns=3)
    return ax
