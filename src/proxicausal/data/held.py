"""Rows in memory, in an order that a method has chosen."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..numerics.arrays import Array
from ..numerics.merging import Mergeable, merge_all
from .block import Block
from .reweighting import fields_of, weight_columns, with_weight_columns
from .rows import Rows, block_rows

# The column that holds each row's place in that order. No table's column can have this name.
POSITION = "\0position"


@dataclass(frozen=True, kw_only=True)
class HeldRows(Rows):
    """No block of a pass crosses from one of the `runs` to the next. With `whole_runs`, each block is one run."""

    held: Block
    runs: Sequence[slice]
    whole_runs: bool = False

    @classmethod
    def of(cls, rows: Rows, ordered: Block, runs: Sequence[slice], whole_runs: bool = False) -> "HeldRows":
        held = ordered.with_columns({POSITION: np.arange(len(ordered))})
        return cls(**fields_of(rows), held=held, runs=runs, whole_runs=whole_runs)

    def reduce(self, summarise: Callable[[Block], Mergeable], width: int | None = None) -> Mergeable:
        width = max(width or 0, 1 + self.layout.width(*self.layout.roles))
        size = len(self.held) if self.whole_runs else min(block_rows(width), len(self.held))
        spans = (slice(i, min(i + size, run.stop)) for run in self.runs for i in range(run.start, run.stop, size))
        blocks = (self.held.take(span).under(self.layout) for span in spans)
        if not self.is_cached:
            return merge_all(map(summarise, blocks))
        if size not in self._cache:
            self._cache[size] = list(blocks)
        return merge_all(map(summarise, self._cache[size]))

    def head(self, size: int) -> Block:
        return self.held.take(slice(0, None, -(-len(self.held) // size))).under(self.layout)

    def reweighted(self, factor: Array) -> "HeldRows":
        """With each row's weight multiplied by its `factor`, which must leave their sum as it is."""
        layout = with_weight_columns(self.layout)
        held = self.held.with_columns(weight_columns(self.held, factor)).under(layout)
        return replace(self, layout=layout, held=held, effective_n=self.n**2 / float(held.weight**2 @ (1 / held.count)))


def positions(block: Block, start: int = 0) -> slice | Array:
    """Where a block's rows, which rise, lie among the held ones; counted from `start`."""
    own = block.column(POSITION)
    return slice(own[0] - start, own[-1] + 1 - start) if own[-1] - own[0] < len(own) else own - start
