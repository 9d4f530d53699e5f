"""The rows over which an effect is averaged."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..data import Block, Layout, level_text, natural_order
from ..errors import DataError
from ..numerics.arrays import Array

# Each subgroup adds rows to the table and scores to the pass; nobody reads more than this.
MAX_SUBGROUPS = 100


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
            f"by makes {len(found) - 1:,} subgroups, and the limit is {MAX_SUBGROUPS}. Group the values first; "
            "if they identify firms or people, give the column as cluster."
        )
    return found
