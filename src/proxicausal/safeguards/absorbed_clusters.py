"""Rows that share a fixed effect, when nothing says how they depend on each other."""

from dataclasses import dataclass
from typing import Protocol, Self

from ..data import Rows
from ..data.panels import clustered_by
from ..results.wording import in_words
from .answer import Fit
from .rules import Refit, Safeguard


class HasEffects(Fit, Protocol):
    @property
    def rows(self) -> Rows: ...

    def sampled_as(self, rows: Rows) -> Self:
        """The same fit, on the same rows with another dependence."""


@dataclass(frozen=True)
class AbsorbedClusters(Safeguard[HasEffects]):
    """Cluster by the two absorbed columns with most levels, unless a dependence was named.

    A fixed effect removes only what is constant in its level, and the variance for independent rows
    is inconsistent in a short panel even if they are independent.
    """

    name = "absorbed-clusters"
    source = "Bertrand, Duflo and Mullainathan (2004); Stock and Watson (2008)"

    def choose(self, fit: HasEffects) -> Refit[HasEffects] | None:
        rows = fit.rows
        if rows.absorbed is None or rows.sampling.is_named:
            return None
        if not (factors := rows.absorbed.clusters[: 2 - len(rows.ways)]):
            return None
        trigger = f"no cluster was named, so errors are clustered by {in_words([each.name for each in factors])}"
        return Refit(fit.sampled_as(clustered_by(rows, factors)), trigger)


def fixed_effects_assumed(rows: Rows) -> list[str]:
    """What a linear model with fixed effects adds to its assumptions."""
    if rows.absorbed is None:
        return []
    return [
        f"Each level of {in_words(rows.absorbed.names)} shifts the outcome by a constant, and no row's outcome sways "
        "another's treatment. The effect is learnt where the treatment varies within levels; if it differs between "
        "them, those with most variation count most."
    ]
