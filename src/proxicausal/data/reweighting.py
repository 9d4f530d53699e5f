"""Rows whose weights are multiplied by a function of their own values."""

from collections.abc import Callable
from dataclasses import fields, replace
from typing import Any

import numpy as np

from ..io.chunks import Chunk, Edited
from ..numerics.arrays import Array
from .block import Block
from .rows import Rows

# The columns that hold the factor, and its product with the sampling weight. No table's can have these names.
FACTOR, WEIGHT = "\0factor", "\0weight"


def fields_of(rows: Rows) -> dict[str, Any]:
    """What makes some rows, for rows of another class."""
    return {each.name: getattr(rows, each.name) for each in fields(Rows) if each.init}


def reweighted(rows: Rows, factor: Callable[[Block], Array]) -> Rows:
    """One pass. The `factor` is taken as fixed, and the rows where it is 0 are left out."""
    layout, incomplete, drawn = rows.layout, rows.incomplete, rows.layout.sampling

    def with_weights(chunk: Chunk) -> Chunk:
        block, found = Block.from_chunk(layout, replace(chunk, positions=range(len(chunk))), incomplete), {}
        own = factor(block) if len(block) else 0.0
        weight = own * block.weight / block.count
        scaled = {
            WEIGHT + name: weight * block.column(name) / block.column(str(drawn.weights))
            for name in drawn.replicate_weights
        }
        for name, values in {FACTOR: own, WEIGHT: weight, **scaled}.items():
            found[name] = np.zeros(len(chunk))
            found[name][block.row_numbers] = values
        return replace(chunk, columns={**chunk.columns, **found})

    def sums(block: Block) -> Array:
        return np.array([len(block), block.count.sum(), block.weight.sum(), block.weight**2 @ (1 / block.count)])

    replicates = tuple(WEIGHT + name for name in drawn.replicate_weights)
    changed = replace(layout, sampling=replace(drawn, weights=WEIGHT, replicate_weights=replicates), mean_weight=1.0)
    source = Edited(rows.source, with_weights)
    kept = replace(Rows(**fields_of(rows)), source=source, layout=changed, incomplete={*incomplete, WEIGHT})
    stored, n, total, squares = kept.reduce(sums).tolist()
    changed = replace(changed, mean_weight=total / n)
    return replace(kept, layout=changed, n=n, effective_n=total**2 / squares, stored_rows=round(stored))
