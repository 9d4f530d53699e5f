"""Covariates that act on a curve, which a bridge linear in them would leave as confounding."""

from dataclasses import dataclass, replace

import numpy as np

from ....data import Block, Polynomial, Role, Rows, Variable, without_copies
from ....inference.intervals import chi2_tail
from ....numerics.arrays import Array
from .design import LinearBridge

# A covariate is given a curve when it needs one at this level, allowing for how many were tried.
CURVATURE_LEVEL = 0.01


@dataclass(frozen=True)
class Curvature:
    """Score tests that the bridge's residual is unrelated to each covariate's square and cube.

    Attributes:
        statistic, p_value: The largest χ² of any covariate, and its Bonferroni p-value.
        curved: The covariates that fail.
    """

    statistic: float
    p_value: float
    curved: tuple[Polynomial, ...]

    @classmethod
    def of(cls, rows: Rows, bridge: LinearBridge) -> "Curvature | None":
        """`None` where no covariate is a plain number with more than two values."""
        parts = [part for part, _ in rows.layout.parts["covariates"] if isinstance(part, Variable)]
        candidates = [Polynomial(part) for part in parts if not part.levels and not part.two_valued]
        if not candidates:
            return None

        def scores(block: Block) -> Array:
            columns = {each.variable.name: block.column(each.variable.name) for each in candidates}
            out = np.empty((len(candidates), 2, len(block)))
            for each, pair in zip(candidates, out, strict=True):
                each.encode(columns, pair, (0, 1))
            out *= block.values("outcome") - bridge(block)
            return out.reshape(-1, len(block)).T

        sandwich = rows.sandwich(scores, width=2 * len(candidates))
        variances = np.maximum(np.diag(sandwich.covariance), np.finfo(float).tiny)
        statistics = (sandwich.mean**2 / variances).reshape(-1, 2).max(axis=1).tolist()
        p_values = [min(1.0, 2 * len(candidates) * chi2_tail(statistic, 1)) for statistic in statistics]
        curved = tuple(each for each, p in zip(candidates, p_values, strict=True) if p < CURVATURE_LEVEL)
        return cls(max(statistics), min(p_values), curved)

    def added_to(self, rows: Rows) -> Rows:
        roles = {**rows.layout.roles, "covariates": rows.layout.roles["covariates"] + self.curved}
        return without_copies(
            replace(rows, layout=replace(rows.layout, roles=roles)), {"covariates": Role.covariates(None)}
        )
