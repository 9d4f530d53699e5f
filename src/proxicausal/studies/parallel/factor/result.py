"""The result of the factor method."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from ....inference.intervals import Inference
from ....numerics.arrays import Array
from ....presentation.outline import ROWS_SHOWN
from ....results import Effect, Result, wording

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Of more outcomes than a summary can list, it shows this many with the least p-values.
STRONGEST_SHOWN = 20
# The scree plot shows this many eigenvalues beyond the factors.
EIGENVALUES_KEPT = 10


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class FactorResult(Result):
    """Effects on many outcomes. `tidy()` adds `q_value`, `discovery`, `used_as_null` and `crude_q_value`.

    Attributes:
        eigenvalues: The largest ones of the residuals' correlation matrix.
        noise_edge: The eigenvalue that independent outcomes would seldom exceed.
    """

    eigenvalues: Array
    noise_edge: float

    def discoveries(self) -> pd.DataFrame:
        """The rows of `tidy()` that are discoveries at the method's false discovery rate, the clearest first."""
        table = self.tidy()
        return table[table["discovery"]].sort_values("p_value", kind="stable").reset_index(drop=True)

    def headline(self) -> str:
        fdr, main = self.details["fdr"], self.effects[0]
        own, crude = (sum(each.extra[key] <= fdr for each in self.effects) for key in ("q_value", "crude_q_value"))
        contrasts = wording.in_words(list(dict.fromkeys(str(each.contrast) for each in self.effects)), most=3)
        return (
            f"Of {wording.plural(len(self.effects), 'possible effect')} of {main.treatment} ({contrasts}), {own:,} "
            f"{'is' if own == 1 else 'are'} found at a false discovery rate of {100 * fdr:g}%, after adjusting for "
            f"{wording.plural(self.details['n_confounders'], 'hidden factor')}. {self.crude_label}: {crude:,}."
        )

    def shown_effects(self) -> tuple[Effect, ...]:
        if len(self.effects) <= ROWS_SHOWN:
            return self.effects
        strength = -np.abs([each.inference.statistic for each in self.effects])
        return tuple(self.effects[i] for i in np.argsort(strength, kind="stable")[:STRONGEST_SHOWN])

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Each adjusted estimate against its crude one, with the discoveries marked."""
        from ....presentation import plots

        ax, table = plots.axes(ax), self.tidy()
        many = len(table) > ROWS_SHOWN
        names = "Other outcomes", f"Discoveries at {100 * self.details['fdr']:g}% FDR"
        for found, name, colour in zip((False, True), names, (plots.GUIDE, plots.ADJUSTED), strict=True):
            rows = table[table["discovery"] == found]
            size = 10 if many else 22
            ax.scatter(rows["crude_estimate"], rows["estimate"], size, colour, label=name, lw=0, rasterized=many)
            if not many:
                ax.vlines(rows["crude_estimate"], rows["conf_low"], rows["conf_high"], color=colour, linewidth=1)
        ax.axline((0, 0), slope=1, color=plots.CRUDE, linewidth=0.8, label="No confounding")
        ax.axhline(0, color=plots.GUIDE, linewidth=0.8, linestyle="--")
        ax.set(xlabel=plots.plain(f"Crude effect of {self.effects[0].treatment}"), ylabel="Adjusted effect")
        plots.legend_above(ax, columns=3)
        return ax

    def plot_p_values(self, ax: "Axes | None" = None) -> "Axes":
        """Histograms of the p-values. Those of unaffected outcomes should be flat."""
        from ....presentation import plots

        ax, edges = plots.axes(ax), np.linspace(0, 1, 21)
        answered = [each for each in self.effects if each.reason is None]
        own, crude = np.array([(each.inference.p_value, (each.crude or Inference()).p_value) for each in answered]).T
        ax.stairs(np.histogram(own, edges)[0], edges, fill=True, color=plots.ADJUSTED, alpha=0.45, label="Adjusted")
        ax.stairs(np.histogram(crude, edges)[0], edges, color=plots.CRUDE, label=self.crude_label)
        ax.axhline(len(own) / (len(edges) - 1), color=plots.GUIDE, linestyle="--", label="If none were affected")
        ax.set(xlabel="p-value", ylabel="Outcomes")
        plots.legend_above(ax, columns=3)
        return ax

    def plot_factors(self, ax: "Axes | None" = None) -> "Axes":
        """The residuals' largest eigenvalues, beside what noise alone would reach."""
        from ....presentation import plots

        ax, used = plots.axes(ax), self.details["n_confounders"]
        ranks = np.arange(1, len(self.eigenvalues) + 1)
        ax.plot(ranks[:used], self.eigenvalues[:used], "o", color=plots.ADJUSTED, label="Adjusted for")
        ax.plot(ranks[used:], self.eigenvalues[used:], "o", color=plots.GUIDE, label="Taken as noise")
        ax.axhline(self.noise_edge, color=plots.CRUDE, linestyle="--", label="Reach of pure noise")
        ax.set(xlabel="Factor", ylabel="Eigenvalue of the residual correlations", ylim=(0, None))
        ax.locator_params(axis="x", integer=True)
        plots.legend_above(ax, columns=3)
        return ax

    def figures(self) -> dict[str, Callable[["Axes"], object]]:
        return {
            "Adjusted and crude estimates": self.plot,
            "Estimates": super().plot,
            "P-values": self.plot_p_values,
            "Hidden factors": self.plot_factors,
        }
