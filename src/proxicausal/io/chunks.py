"""Runs of rows as they come from a table, before any role or scale is applied."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, Protocol, TypeAlias

import numpy as np
import pyarrow as pa

from ..numerics.arrays import Array
from ..numerics.merging import Mergeable
from .names import loosely

# Columns as a table stores them: plain numbers in NumPy, and anything else in Arrow.
Cells: TypeAlias = Mapping[str, Array | pa.ChunkedArray]


@dataclass(frozen=True)
class Reading:
    """How a column is to be read.

    Attributes:
        kind: "auto" goes by the column's type; "number" takes numbers even from text and declared
            categories; "identifier" keeps only an integer that stands for each value; "vector" gives a matrix.
        typed: Text is text because its source says so. If not, it is what its cells spell.
        missing, real: Values, as `loosely` gives them, that the user has declared so.
        all_real: No other value is to be taken for a code for missing.
        periods: Text such as "2020Q1" or "2020-03" is the date on which that period starts.
    """

    kind: Literal["auto", "number", "category", "identifier", "vector"] = "auto"
    typed: bool = True
    missing: frozenset[str | float] = frozenset()
    real: frozenset[str | float] = frozenset()
    all_real: bool = False
    periods: bool = False

    @property
    def spells_values(self) -> bool:
        """Whether text may turn out to be numbers or dates."""
        return self.kind == "number" or (self.kind == "auto" and not self.typed)

    def is_real(self, value: object) -> bool:
        return self.all_real or loosely(value) in self.real


def untyped(readings: Mapping[str, Reading], names: Iterable[str]) -> dict[str, Reading]:
    """The readings, for a source that gives the columns `names` no type."""
    return {**readings, **{name: replace(readings[name], typed=False) for name in names}}


@dataclass(frozen=True)
class Coded:
    """A column of categories: `labels[codes]`, with −1 for missing."""

    codes: Array
    labels: Array
    declared: bool = False  # the table says that these are labels, whatever they look like
    ordered: bool = False
    marked: bool = False  # some cells spell out that they are missing, as "." does

    def __getitem__(self, rows: slice | Array) -> "Coded":
        return replace(self, codes=self.codes[rows])


Column: TypeAlias = Array | Coded


def is_missing(column: Column) -> Array:
    return column.codes < 0 if isinstance(column, Coded) else np.isnan(column)


@dataclass(frozen=True)
class Chunk:
    """Some rows of the named columns, and each row's number in the whole table."""

    columns: Mapping[str, Column]
    positions: range | Array
    dates: frozenset[str] = frozenset()  # the columns whose numbers are days

    def __len__(self) -> int:
        return len(self.positions)

    def __getitem__(self, rows: slice | Array) -> "Chunk":
        positions = self.positions[rows] if isinstance(rows, slice) else self.row_numbers[rows]
        return Chunk({name: column[rows] for name, column in self.columns.items()}, positions, self.dates)

    @property
    def width(self) -> int:
        """How many numbers a row holds."""
        return sum(1 if isinstance(each, Coded) else math.prod(each.shape[1:]) for each in self.columns.values())

    @property
    def row_numbers(self) -> Array:
        rows = self.positions
        return np.arange(rows.start, rows.stop, rows.step) if isinstance(rows, range) else rows

    def split(self, size: int) -> Iterator["Chunk"]:
        """Near-equal pieces of at most `size` rows."""
        pieces = -(-len(self) // size)
        for i in range(pieces):
            yield self if pieces == 1 else self[len(self) * i // pieces : len(self) * (i + 1) // pieces]


class Source(Protocol):
    """Chosen columns of a table, which can be read any number of times."""

    @property
    def notes(self) -> Sequence[str]:
        """Sentences for the summary, on lines of the table that were not taken as rows."""

    def reduce(self, summarise: Callable[[Chunk], Mergeable], chunk_rows: int) -> Mergeable:
        """Merge, in row order, the summaries of chunks of at most `chunk_rows` rows."""

    def head(self, size: int) -> Chunk:
        """Up to `size` of the first rows."""


@dataclass(frozen=True)
class Edited:
    """A source whose chunks, of at most `most_rows`, pass through `edit`, which may change columns or drop rows."""

    source: Source
    edit: Callable[[Chunk], Chunk]
    further_notes: Sequence[str] = ()
    most_rows: int | None = None

    @property
    def notes(self) -> Sequence[str]:
        return (*self.source.notes, *self.further_notes)

    def reduce(self, summarise: Callable[[Chunk], Mergeable], chunk_rows: int) -> Mergeable:
        size = min(chunk_rows, self.most_rows or chunk_rows)
        return self.source.reduce(partial(_summarise_edited, self.edit, summarise), size)

    def head(self, size: int) -> Chunk:
        return self.edit(self.source.head(size))


def _summarise_edited(edit: Callable[[Chunk], Chunk], summarise: Callable[[Chunk], Any], chunk: Chunk) -> Any:
    return summarise(edited) if len(edited := edit(chunk)) else None


class Table(Protocol):
    """A frame or a file whose header is known."""

    @property
    def header(self) -> Sequence[str]: ...

    @property
    def labels(self) -> Mapping[str, str]:
        """What its columns are called in words, by name."""

    def select(self, positions: Mapping[str, int], readings: Mapping[str, Reading]) -> Source:
        """The columns at `positions` in the header, under the given names."""


class Unlabelled:
    """A table whose format has no labels for its columns."""

    @property
    def labels(self) -> Mapping[str, str]:
        return {}
