"""The result of a weighting method, with its balance table and its plots."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from ....data import Rows
from ....numerics.arrays import Array
from ....results import Axes, Figures, Result
from ....safeguards import Answer
from ..parametric.space import Space
from .balance import WEIGHT_EDGES, Weighting

# The summary and the plot show the outcome proxies and the worst-balanced covariates, this many in all.
BALANCE_ROWS = 15
BALANCE_TITLE = "Balance: the largest differences between the arms, in standard deviations"


def balance_table(space: Space, weighting: Weighting, pair: tuple[int, int]) -> pd.DataFrame:
    """The gap between two arms' means, in standard deviations of the whole sample."""
    spread = np.sqrt(np.maximum(np.diag(space.gram) - space.gram[0] ** 2, 0))
    proxies, covariates = space.positions["outcome_proxies"], space.positions["covariates"]
    covariates = covariates[: space.layout.stated_width("covariates")]
    before, after = (means[pair[1]] - means[pair[0]] for means in (weighting.before, weighting.after))
    order = np.concatenate([proxies, covariates[np.argsort(-np.abs(before[covariates]) / spread[covariates])]])
    return pd.DataFrame(
        {
            "column": [space.labels[i] for i in order],
            "role": ["outcome proxy"] * len(proxies) + ["covariate"] * len(covariates),
            "before": before[order] / spread[order],
            "after": np.round(after[order] / spread[order], 6) + 0.0,  # the rest is the solver's tolerance
        }
    )


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class WeightingResult(Result):
    """Effects from a treatment bridge.

    Attributes:
        balance: For each outcome proxy and covariate, the standardised difference between the arms of the
            main effect, `before` and `after` weighting. Treatment proxies are not meant to be balanced.
        histogram: For each arm, the number of rows in each bin of the weights.
    """

    balance: pd.DataFrame
    histogram: Array

    @classmethod
    def of(cls, answer: Answer[Any], rows: Rows, **fields: Any) -> Self:
        """`fields` are those that differ between the methods, such as the title."""
        fit = answer.fit
        balance = balance_table(fit.base.space, fit.weighting, fit.estimand.pairs[0])
        return cls(
            sample=rows.summary.noting(*fit.notes),
            tables={"Weights": fit.weighting.sizes(), BALANCE_TITLE: balance.head(BALANCE_ROWS)},
            balance=balance,
            histogram=fit.weighting.histogram,
            **fit.result_fields(answer),
            **fields,
        )

    def plot_weights(self, ax: Axes | None = None) -> Axes:
        """The distribution of the treatment bridge's weights in each arm."""
        from ....presentation import weight_plots

        return weight_plots.weights(list(self.tables["Weights"]["group"]), self.histogram, WEIGHT_EDGES, ax)

    def plot_balance(self, ax: Axes | None = None) -> Axes:
        """The standardised differences between the arms, before and after weighting."""
        from ....presentation import weight_plots

        return weight_plots.balance(self.balance.head(BALANCE_ROWS), self.effects[0].contrast, ax)

    def figures(self) -> Figures:
        return super().figures() | {"Weights": self.plot_weights, "Balance": self.plot_balance}

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"balance": self.balance}
