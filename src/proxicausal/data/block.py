"""A block of complete rows, encoded on demand."""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cached_property

import numpy as np

from ..io.chunks import Chunk, Coded, is_missing
from ..numerics.arrays import Array, weighted_gram
from ..numerics.merging import scramble
from .layout import Derived, Layout
from .profile import PLACE, STACK_COLUMNS, TABLE

# The column in which a sample keeps counts of its own. No table's column can have this name.
OWN_COUNTS = "\0counts"


class Block:
    """Some rows: an array for each role, and each row's weight and key.

    Arrays are shared between passes and with the user's table, so never write to them.
    """

    def __init__(self, layout: Layout, rows: Chunk) -> None:
        """`rows` holds plain arrays: numbers, positions among levels, and cluster identifiers."""
        self.layout = layout
        self._rows = rows
        self._columns: Mapping[str, Array] = rows.columns  # type: ignore[assignment]
        self._matrices: dict[tuple[str, ...], Array] = {}
        self._views: dict[int, Block] = {}
        self._kept: dict[Callable[[Block], Array], Array] = {}

    @classmethod
    def from_chunk(cls, layout: Layout, chunk: Chunk, incomplete: Collection[str] = ()) -> "Block":
        """Keep the rows that are usable in every one of the `incomplete` columns."""
        if layout.edit is not None:
            source, edit = layout.edit
            block = cls.from_chunk(source, chunk, incomplete)
            return cls(layout, Chunk({**block._columns, **edit(block)}, block._rows.positions))
        if incomplete:
            multipliers = (layout.sampling.weights, layout.sampling.counts)
            columns = chunk.columns
            unusable = [
                ~(np.asarray(columns[name]) > 0) if name in multipliers else is_missing(columns[name])
                for name in incomplete
            ]
            chunk = chunk[~np.logical_or.reduce(unusable)]
        resolved = {}
        for name, column in chunk.columns.items():
            if name in layout.variables:
                resolved[name] = layout.variables[name].resolve(column)
            else:
                resolved[name] = column.labels[column.codes] if isinstance(column, Coded) else column
        return cls(layout, Chunk(resolved, chunk.positions))

    @classmethod
    def concatenate(cls, blocks: Sequence["Block"]) -> "Block":
        if len(blocks) == 1:
            return blocks[0]
        columns = {name: np.concatenate([block._columns[name] for block in blocks]) for name in blocks[0]._columns}
        return cls(blocks[0].layout, Chunk(columns, np.concatenate([block.row_numbers for block in blocks])))

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, role: str) -> Array:
        """The role's encoded columns, one row a row: standardised numbers and 0/1 indicators."""
        return self.matrix(role)[:, 1:]

    def matrix(self, *roles: str) -> Array:
        """A column of ones, then each role's encoded columns."""
        if roles not in self._matrices:
            out = np.empty((1 + self.layout.width(*roles), len(self)))
            out[0] = 1
            start = 1
            for role in roles:
                for part, kept in self.layout.parts[role]:
                    if isinstance(part, Derived):
                        view = self.under(part.source)
                        own = part.source.roles.get(role, ())
                        first = role == roles[0] and own and own == self.layout.roles[role][: len(own)]
                        if first and start == 1 + part.source.width(role) > 1:  # just encoded, so shared
                            view._matrices.setdefault((role,), out[:start].T)
                        values = part.values(view).T
                        out[start : start + len(kept)] = values if len(kept) == len(values) else values[kept]
                    else:
                        part.encode(self._columns, out[start : start + len(kept)], kept)
                    start += len(kept)
            self._matrices[roles] = out.T
        return self._matrices[roles]

    def kept(self, features: Callable[["Block"], Array]) -> Array:
        """`features(self)`, worked out once however many passes share the block. Its ingredients are let go."""
        if features not in self._kept:
            self._kept[features] = features(Block(self.layout, self._rows))
        return self._kept[features]

    def encoded(self, layout: Layout, roles: tuple[str, ...], matrix: Array | None) -> "Block":
        """`under` for a single use, given the `matrix` of some roles if it is known already."""
        block = Block(layout, self._rows)
        if matrix is not None:
            block._matrices[roles] = matrix
        return block

    def under(self, layout: Layout) -> "Block":
        """The same rows, encoded by another layout of the same columns."""
        if layout is self.layout:
            return self
        return self._views.setdefault(id(layout), Block(layout, self._rows))

    @property
    def names(self) -> list[str]:
        return list(self._columns)

    def column(self, name: str) -> Array:
        """One column by name: a number in the user's units, or a category's position among its levels."""
        return self._columns[name]

    def values(self, role: str) -> Array:
        """`column` for a role that has one column."""
        return self._columns[self.layout.roles[role][0].name]

    def take(self, rows: slice | Array) -> "Block":
        return Block(self.layout, self._rows[rows])

    def with_columns(self, columns: Mapping[str, Array]) -> "Block":
        return Block(self.layout, Chunk({**self._columns, **columns}, self._rows.positions))

    def counted(self, count: Array) -> "Block":
        """The same rows, each occurring `count` times."""
        return self.with_columns({OWN_COUNTS: count})

    def fingerprints(self) -> Array:
        """A hash of each row, which only its exact copies share."""
        found = np.zeros(len(self), dtype=np.uint64)
        for name, column in self._columns.items():
            if name not in (OWN_COUNTS, self.layout.sampling.counts):
                found = scramble(
                    found ^ column.astype(float if column.dtype.kind == "f" else np.int64).view(np.uint64), 0
                )
        return found

    def only(self, roles: Sequence[str]) -> "Block":
        """The same rows, holding nothing but what the roles and the weights need."""
        names = [*self.layout.inputs(*roles), *self.layout.sampling.names, *filter(None, [self._counts_name])]
        names += STACK_COLUMNS * self.stacked
        return Block(self.layout, Chunk({name: self._columns[name] for name in names}, self._rows.positions))

    @property
    def row_numbers(self) -> Array:
        return self._rows.row_numbers

    @property
    def stacked(self) -> bool:
        """Whether the rows are from a stack of imputed tables."""
        return TABLE in self._columns

    @property
    def places(self) -> Array:
        """Each row's place in the table's order. The imputed versions of a row share one."""
        return self._columns[PLACE] if self.stacked else self.row_numbers

    @property
    def weighted(self) -> bool:
        return self.layout.sampling.weights is not None or self._counts_name is not None

    @property
    def _counts_name(self) -> str | None:
        return OWN_COUNTS if OWN_COUNTS in self._columns else self.layout.sampling.counts

    @cached_property
    def count(self) -> Array:
        """How many times each row occurs."""
        name = self._counts_name
        return np.ones(len(self)) if name is None else np.asarray(self._columns[name], dtype=float)

    @cached_property
    def weight(self) -> Array:
        """Count times sampling weight, scaled so that over all blocks the weights sum to `rows.n`."""
        name = None if self.layout.ignores_weights else self.layout.sampling.weights
        return self.count if name is None else self.count * self._columns[name] / self.layout.mean_weight

    def sum(self, values: Array) -> Array:
        """Σᵢ wᵢ vᵢ."""
        return self.weight @ values

    def gram(self, features: Array) -> Array:
        """Σᵢ wᵢ fᵢ fᵢ'."""
        return weighted_gram(features, self.weight if self.weighted else None)

    def cross(self, left: Array, right: Array) -> Array:
        """Σᵢ wᵢ lᵢ rᵢ'; the weights multiply `right`, so make it the narrower."""
        return left.T @ ((right.T * self.weight).T if self.weighted else right)
