"""Rows in which a few computed columns take the place of many of the table's."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from ..io.chunks import Chunk, Coded, Edited, Source
from ..io.streams import KEPT_CELLS, KEPT_ROWS, FileSource
from ..numerics.arrays import Array
from ..numerics.merging import Moments
from .block import Block
from .layout import Derived, Layout, Variable
from .rows import Rows, block_rows


def _narrowed(
    layout: Layout,
    incomplete: Collection[str],
    computed: Callable[[Block], Mapping[str, Array]],
    dropped: Collection[str],
    chunk: Chunk,
) -> Chunk:
    """The usable rows, with the `computed` columns and without the `dropped` ones."""
    block = Block.from_chunk(layout, chunk, incomplete)
    columns: dict[str, Array | Coded] = {}
    for name in block.names:
        if name not in dropped:
            levels = layout.variables[name].levels if name in layout.variables else ()
            values = block.column(name).copy()  # a view would keep the wide columns in memory
            columns[name] = Coded(values, np.array(levels, dtype=object)) if levels else values
    return Chunk({**columns, **computed(block)}, block.row_numbers)


def with_computed(rows: Rows, parts: Mapping[str, Derived], fitted: Callable[[Block], Array]) -> Rows:
    """Each of these roles holds just its part's columns, as plain numbers, which are computed once if memory allows.

    `fitted` gives all the columns for the rows of this table, and each part its own for new rows.
    """
    layout, names = rows.layout, [label for part in parts.values() for label in part.labels]
    dropped = frozenset(layout.inputs(*parts))
    variables = {name: each for name, each in layout.variables.items() if name not in dropped}
    edit = partial(_narrowed, layout, rows.incomplete, partial(_named, names, fitted), dropped)
    source: Source = Edited(rows.source, edit, most_rows=block_rows(len(layout.variables)))
    if rows.stored_rows <= min(KEPT_ROWS, KEPT_CELLS // (len(variables) + len(names))):
        source = FileSource(source.reduce(_listed, KEPT_ROWS), partial(iter, ()), rows.stored_rows)
    narrow = replace(layout, roles={}, variables=variables, edit=None, computed=(*layout.computed, *parts.values()))
    rows = replace(rows, source=source, layout=narrow, incomplete=())
    moments = rows.reduce(partial(_moments, names))
    described = np.column_stack([moments.mean, moments.spread, moments.low, moments.high]).tolist()
    new = {name: Variable(name, *numbers) for name, numbers in zip(names, described, strict=True)}
    roles = {role: tuple(new[label] for label in part.labels) for role, part in parts.items()}
    return replace(rows, layout=replace(narrow, roles={**layout.roles, **roles}, variables=variables | new))


def _named(names: Sequence[str], values: Callable[[Block], Array], block: Block) -> dict[str, Array]:
    return dict(zip(names, np.ascontiguousarray(values(block).T), strict=True))


def _listed(chunk: Chunk) -> list[Chunk]:
    return [chunk]


def _moments(names: Sequence[str], block: Block) -> Moments:
    return Moments.of(np.array([block.column(name) for name in names]), block.weight)
