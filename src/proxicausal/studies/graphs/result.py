"""An effect that was estimated by following a plan."""

from dataclasses import dataclass
from itertools import product
from typing import Any

import pandas as pd

from ...data import Level
from ...inference.estimates import Estimates
from ...results import Figures, Result
from .query import Query


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class PlanResult(Result):
    """The effects, and the whole law of the outcome under each treatment value.

    Attributes:
        query: The graph and the question, with the levels that the data showed.
        probabilities: Of each of the `outcome_levels`, and within it under each of the `arms`.
    """

    query: Query
    arms: tuple[Level, ...]
    outcome_levels: tuple[Level, ...]
    probabilities: Estimates

    def distribution(self) -> pd.DataFrame:
        """p(outcome | do(treatment)), one row a pair of values. An estimate may stray outside 0 to 1 by chance."""
        found = dict(zip(product(self.outcome_levels, self.arms), self.probabilities.infer(self.alpha), strict=True))
        records = [
            (arm, level, own.estimate, own.std_error, own.confidence_set.low, own.confidence_set.high)
            for arm in self.arms
            for level in self.outcome_levels
            for own in [found[level, arm]]
        ]
        return pd.DataFrame(records, columns=["treatment", "outcome", "estimate", "std_error", "conf_low", "conf_high"])

    def figures(self) -> Figures:
        from ...presentation.graph_plots import draw

        return super().figures() | {"The graph": lambda ax: draw(self.query, ax)}

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"distribution": self.distribution()}
