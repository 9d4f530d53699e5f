"""Rows whose weights are multiplied by a function of their own values."""

from collections.abc import Callable
from dataclasses import fields, replace
from typing import Any

import numpy as np

from ..io.chunks import Chunk, Edited
from ..numerics.arrays import Array
from .block import Block
from .layout import Layout
from .rows import Rows

# The columns that hold the factor, and its product with the sampling weight. No table's can have these names.
FACTOR, WEIGHT = "\0factor", "\0weight"


def fields_of(rows: Rows) -> dict[str, Any]:
    """What makes some rows, for rows of another class."""
    return {each.name: getattr(rows, each.name) for each in fields(Rows) if each.init}


def weight_columns(block: Block, factor: Array | float) -> dict[str, Array]:
    """The sampling weight and any replicates of it, times a `factor`."""
    drawn, weight = block.layout.sampling, factor * block.weight / block.count
    return {WEIGHT: weight} | {
        WEIGHT + name: weight * block.column(name) / block.column(str(drawn.weights))
        for name in drawn.replicate_weights
    }


def with_weight_columns(layout: Layout) -> Layout:
    """The layout that reads them."""
    replicates = tuple(WEIGHT + name for name in layout.sampling.replicate_weights)
    sampling = replace(layout.sampling, weights=WEIGHT, replicate_weights=replicates)
    return replace(layout, sampling=sampling, mean_weight=1.0)


def reweighted(rows: Rows, factor: Callable[[Block], Array]) -> Rows:
    """One pass. The `factor` is taken as fixed, and the rows where it is 0 are left out."""
    layout, incomplete = rows.layout, rows.incomplete

    def with_weights(chunk: Chunk) -> Chunk:
        block, found = Block.from_chunk(layout, replace(chunk, positions=range(len(chunk))), incomplete), {}
        own = factor(block) if len(block) else 0.0
        for name, values in {FACTOR: own, **weight_columns(block, own)}.items():
            found[name] = np.zeros(len(chunk))
            found[name][block.row_numbers] = values
        return replace(chunk, columns={**chunk.columns, **found})

    def sums(block: Block) -> Array:
        return np.array([len(block), block.count.sum(), block.weight.sum(), block.weight**2 @ (1 / block.count)])

    changed, source = with_weight_columns(layout), Edited(rows.source, with_weights)
    kept = replace(Rows(**fields_of(rows)), source=source, layout=changed, incomplete={*incomplete, WEIGHT})
    stored, n, total, squares = kept.reduce(sums).tolist()
    changed = replace(changed, mean_weight=total / n)
    return replace(kept, layout=changed, n=n, effective_n=total**2 / squares, stored_rows=round(stored))
