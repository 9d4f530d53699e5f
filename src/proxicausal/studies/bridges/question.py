"""What a proximal study is asked, and what its methods have in common."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ...data import Block, Layout, Role, Rows, level_text, natural_order
from ...errors import DataError
from ...numerics.arrays import Array
from ...results import Result
from ...results.estimand import Contrast
from ...results.wording import in_words
from ..calls import Method

# Each subgroup adds rows to the table and scores to the pass; nobody reads more than this.
MAX_SUBGROUPS = 100


@dataclass(frozen=True)
class Question:
    """The keywords of `proximal` that say what is wanted. `by` names categorical covariates."""

    estimand: str = "ate"
    by: Sequence[str] = ()
    contrast: Contrast | None = None
    scale: str | None = None
    n_confounders: int | None = None
    hidden_levels: int | None = None
    alpha: float = 0.05
    seed: int = 0


@dataclass(frozen=True)
class BridgeMethod(Method):
    """A method of `proximal`."""

    namespace = "pc.bridges"

    def roles(self, roles: dict[str, Role]) -> dict[str, Role]:
        """The roles, changed where this method reads its columns in another way."""
        return roles

    def fit(self, rows: Rows, question: Question) -> Result:
        raise NotImplementedError


@dataclass(frozen=True)
class Population:
    """The rows over which a bridge is averaged: all, one subgroup, one arm, or both."""

    group: str | None = None
    column: str | None = None
    level: int = 0
    arm: int | None = None

    def members(self, block: Block) -> Array:
        inside = np.ones(len(block), dtype=bool) if self.column is None else block.column(self.column) == self.level
        return inside if self.arm is None else inside & (block.values("treatment") == self.arm)


def subgroups(layout: Layout, by: Sequence[str]) -> list[Population]:
    """Everyone, and then each level of each `by` column."""
    found = [Population()]
    for name in by:
        levels = sorted(enumerate(layout.variables[name].levels), key=lambda pair: natural_order(pair[1]))
        found += [Population(f"{name}={level_text(level)}", name, position) for position, level in levels]
    if len(found) - 1 > MAX_SUBGROUPS:
        raise DataError(
            f"by makes {len(found) - 1:,} subgroups, and the limit is {MAX_SUBGROUPS}. Group the values first."
        )
    return found


def proxy_assumptions(layout: Layout) -> tuple[str, ...]:
    """What every proximal method assumes, in the user's own names."""
    outcome, treatment, z, w = (
        in_words(layout.names(role)) for role in ("outcome", "treatment", "treatment_proxies", "outcome_proxies")
    )
    return (
        f"The covariates and the hidden confounder account for all confounding of {treatment} and {outcome}.",
        f"Treatment proxies ({z}): no effect on {outcome} except through {treatment}, and no link to it or to "
        "the outcome proxies but through the confounder, the treatment and the covariates.",
        f"Outcome proxies ({w}): not affected by {treatment} or by the treatment proxies, and linked to them "
        "only through the confounder and the covariates.",
        "Both kinds of proxy reflect every part of the confounder.",
    )
