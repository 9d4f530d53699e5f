"""Rows of another table, encoded as the fitted one was."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from ..errors import DataError
from ..io.cells import looks_numeric
from ..io.chunks import Chunk, Coded, Reading
from ..io.names import Header, listing
from ..io.tables import Data, open_table
from ..io.vectors import unpacked
from .block import Block
from .layout import Derived, Layout, Variable
from .profile import MISSING_LEVEL

# Small enough that a few hundred kernel features for each row stay in cache.
NEW_BLOCK_ROWS = 2048


def new_blocks(layout: Layout, data: Data, roles: Sequence[str]) -> list[Block]:
    """Encode the `roles` of `data`. Missing numbers stay NaN."""
    needed = layout.inputs(*roles)
    computed = [part for part in layout.computed if not {*part.labels}.isdisjoint(needed)]
    made = {label for part in computed for label in part.labels}
    variables = {name: layout.variables[name] for name in needed if name not in made}
    variables |= {name: part.source.variables[name] for part in computed for name in part.inputs}
    names = list(variables)
    table = unpacked(open_table(data, names), layout.vectors)
    header = Header(table.header)
    readings = {
        name: replace(layout.codes.get(name, Reading()), kind="category" if variables[name].levels else "number")
        for name in names
    }
    source = table.select({name: header.position(name, "The fit") for name in names}, readings)
    blocks = source.reduce(lambda chunk: [_block(layout, computed, _conform(variables, chunk))], NEW_BLOCK_ROWS)
    if not blocks:
        raise DataError("The table has no rows.")
    return blocks


def _block(layout: Layout, computed: Sequence[Derived], chunk: Chunk) -> Block:
    columns = dict(chunk.columns)
    for part in computed:
        columns.update(zip(part.labels, part.values(Block(part.source, chunk)).T, strict=True))
    return Block(layout, Chunk({name: columns[name] for name in layout.variables if name in columns}, chunk.positions))


def _conform(variables: Mapping[str, Variable], chunk: Chunk) -> Chunk:
    """Resolve new rows, whose categories may be typed differently or be unknown."""
    columns = {}
    for name, column in chunk.columns.items():
        variable = variables[name]
        if not isinstance(column, Coded):
            columns[name] = column
        elif not variable.levels:
            text = [label for label in column.labels if not looks_numeric(label)]
            raise DataError(f"Column {name!r} held numbers in the fit, but now holds {listing(text)}.")
        else:
            used, codes = np.unique(column.codes, return_inverse=True)
            labels = [*column.labels.tolist(), MISSING_LEVEL]
            columns[name] = np.array([variable.index(labels[code]) for code in used], dtype=np.int16)[codes]
    return Chunk(columns, chunk.positions)
