"""The result of the discrete method."""

from collections.abc import Mapping
from dataclasses import dataclass

import pandas as pd

from ....data import Level, level_text
from ....inference.estimates import Estimates
from ....numerics.arrays import Array
from ....results import Axes, Figures, Result

DISTRIBUTIONS = "Potential-outcome distributions"


def distribution_table(
    cells: Mapping[tuple[str, Level, Level], int], estimates: Estimates, crude: Array, alpha: float
) -> pd.DataFrame:
    """`cells` gives the place among the estimates of each (outcome, treatment value, level)."""
    found, records = estimates.infer(alpha), []
    for cell, place in cells.items():
        own = found[place]
        bounds = max(own.confidence_set.low, 0.0), min(own.confidence_set.high, 1.0)
        records.append((*map(level_text, cell), own.estimate, own.std_error, *bounds, crude[place]))
    names = ["outcome", "treatment", "level", "estimate", "std_error", "conf_low", "conf_high", "crude_estimate"]
    return pd.DataFrame(records, columns=names)


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class DiscreteResult(Result):
    """Effects on categorical outcomes, with each outcome's distribution under each treatment."""

    def distributions(self) -> pd.DataFrame:
        """P(Y(x) = y) for each outcome, treatment value and level, beside the crude chance."""
        return self.tables[DISTRIBUTIONS]

    def plot_distributions(self, ax: Axes | None = None) -> Axes:
        """The chance of each outcome level had everyone received each treatment."""
        from ....presentation import parallel_plots

        return parallel_plots.distributions(self, ax)

    def figures(self) -> Figures:
        return super().figures() | {DISTRIBUTIONS: self.plot_distributions}
