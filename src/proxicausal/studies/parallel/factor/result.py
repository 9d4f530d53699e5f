"""The result of the factor method."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from ....numerics.arrays import Array
from ....presentation.outline import ROWS_SHOWN
from ....results import Axes, Effect, Figures, Result, wording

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

    def plot(self, ax: Axes | None = None) -> Axes:
        """Each adjusted estimate against its crude one, with the discoveries marked."""
        from ....presentation import parallel_plots

        return parallel_plots.against_crude(self, ax)

    def plot_p_values(self, ax: Axes | None = None) -> Axes:
        """Histograms of the p-values. Those of unaffected outcomes should be flat."""
        from ....presentation import parallel_plots

        return parallel_plots.p_values(self, ax)

    def plot_factors(self, ax: Axes | None = None) -> Axes:
        """The residuals' largest eigenvalues, beside what noise alone would reach."""
        from ....presentation import parallel_plots

        return parallel_plots.factors(self, ax)

    def figures(self) -> Figures:
        return {
            "Adjusted and crude estimates": self.plot,
            "Estimates": super().plot,
            "P-values": self.plot_p_values,
            "Hidden factors": self.plot_factors,
        }
