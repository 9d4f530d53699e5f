"""Imputed tables, held as one stack in which each row of M tables counts 1/M.

A fit to the stack solves its estimating equations averaged over the tables, so every choice that
it makes, from scales to directions, is made once for them all. `Rows.sandwich` then pools
the scores by Rubin's rules.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..errors import DataError
from ..io.chunks import Chunk, Coded, Column, Source, is_missing
from ..io.names import listing, loosely
from ..numerics.arrays import Array
from ..numerics.merging import Mergeable, merge_all
from .profile import PERSON, PLACE, TABLE

# The counts of a stack whose table has none.
SHARE = "\0share"
# The variance between the tables is known to a third with the first number, and gains nothing past the second.
USUAL_IMPUTATIONS, MOST_IMPUTATIONS = 20, 1000
# The tables are held in memory, and this many cells take 0.8 GB.
MAX_CELLS = 10**8


@dataclass(frozen=True)
class Imputation:
    """Where the imputed tables come from: the `column` that numbers them, or else `count` to be made.

    Attributes:
        spared: The roles whose missing cells are left missing.
    """

    column: str | None = None
    count: int = USUAL_IMPUTATIONS
    spared: Sequence[str] = ()


@dataclass(frozen=True)
class Stack:
    """`count` tables of the same people, as one source.

    Attributes:
        first: The first table, which holds the columns that are the same in all.
        varying: The other columns, one table after another.
        people: Each row's number in an order that does not depend on the table's.
        counts: The column of counts, if there is one.
        imputed: How many cells were imputed in each column, where that is known.
    """

    first: Chunk
    varying: Mapping[str, Column]
    count: int
    people: Array
    counts: str | None
    imputed: Mapping[str, int | None]
    notes: Sequence[str] = ()

    @classmethod
    def read(cls, whole: Chunk, column: str, counts: str | None) -> "Stack":
        """From a long table. Imputation 0 is left out if it is the incomplete original, as mice and Stata write it."""
        labelled = _tables(whole, column)
        others = [table for label, table in labelled.items() if label != 0]
        lost = _further_gaps(labelled[0], others[0], counts) if others and 0 in labelled else {}
        tables = others if lost else list(labelled.values())
        if len(tables) < 2:
            raise DataError(f"imputation names {column!r}, which marks just one imputed table. At least 2 are needed.")
        # A person is found in each table by the columns that were not imputed, and by order among equals.
        names = [name for name in whole.columns if name != column]
        fixed = [name for name in names if _all_equal([np.sort(numbers_of(table.columns[name])) for table in tables])]
        people = np.argsort(order_by(tables[0], fixed))
        tables = [table[order_by(table, fixed)[people]] for table in tables]
        columns = {name: [table.columns[name] for table in tables] for name in names}
        varying = {name: _joined(each) for name, each in columns.items() if not _all_equal(list(map(numbers_of, each)))}
        return cls(tables[0], varying, len(tables), people, counts, {name: lost.get(name) for name in varying} | lost)

    def reduce(self, summarise: Callable[[Chunk], Mergeable], chunk_rows: int) -> Mergeable:
        total = len(self.first) * self.count
        spans = (range(start, min(start + chunk_rows, total)) for start in range(0, total, chunk_rows))
        return merge_all(summarise(self._rows(span)) for span in spans)

    def head(self, size: int) -> Chunk:
        return self._rows(range(min(size, len(self.first))))

    def _rows(self, span: range) -> Chunk:
        table, place = np.divmod(np.arange(span.start, span.stop), len(self.first))
        columns = {
            name: self.varying[name][span.start : span.stop] if name in self.varying else column[place]
            for name, column in self.first.columns.items()
        }
        share = (np.ones(len(span)) if self.counts is None else np.asarray(columns[self.counts])) / self.count
        added = {self.counts or SHARE: share, TABLE: table, PLACE: place, PERSON: self.people[place]}
        return Chunk(columns | added, span, self.first.dates)


def gathered(source: Source, chunk_rows: int, names: Sequence[str] = ()) -> Chunk:
    """Every row of a source, complete or not; only the columns that have these `names`, if any are given."""
    chunks = source.reduce(
        lambda chunk: [replace(chunk, columns={name: chunk.columns[name] for name in names or chunk.columns})],
        chunk_rows,
    )
    if not chunks:
        raise DataError("The table has no rows.")
    columns = {name: _joined([chunk.columns[name] for chunk in chunks]) for name in chunks[0].columns}
    return Chunk(columns, range(sum(map(len, chunks))), frozenset().union(*(chunk.dates for chunk in chunks)))


def require_room(cells: float) -> None:
    if cells > MAX_CELLS:
        raise DataError(
            f"Imputed tables are held in memory; these have {cells:,.0f} cells, and the limit is {MAX_CELLS:,}. "
            "Use fewer imputations, columns or rows."
        )


def order_by(table: Chunk, names: Sequence[str]) -> Array:
    """The rows in the order of some columns' values."""
    return np.lexsort([np.arange(len(table)), *(sort_key(table.columns[name]) for name in sorted(names))])


def sort_key(column: Column) -> Array:
    """Numbers, or each label's rank as text, which is the same whatever order a file declares."""
    if not isinstance(column, Coded):
        return column
    return np.append(np.argsort(np.argsort(column.labels.astype(str))), -1)[column.codes]


def _tables(whole: Chunk, column: str) -> dict[str | float, Chunk]:
    marks = whole.columns[column]
    if (gaps := is_missing(marks)).any():
        raise DataError(
            f"imputation names {column!r}, which is missing in {gaps.sum():,} rows. Number every row's table."
        )
    values, sizes = np.unique(numbers_of(marks), return_counts=True)
    labels = [loosely(label) for label in (marks.labels[values] if isinstance(marks, Coded) else values)]
    if len(values) > MOST_IMPUTATIONS + 1:
        raise DataError(
            f"imputation names {column!r}, which has {len(values):,} values. It must number the imputed tables, "
            f"of which there may be {MOST_IMPUTATIONS:,}."
        )
    if sizes.min() < sizes.max():
        raise DataError(
            f"The tables that {column!r} marks have {listing(sizes.tolist())} rows, but each must hold every person "
            "once. In Stata, use 'mi convert flong'; to analyse some rows only, choose them by a complete column."
        )
    rows = np.argsort(numbers_of(marks), kind="stable").reshape(len(values), -1)
    return {label: whole[own] for label, own in zip(labels, rows, strict=True)}


def _further_gaps(table: Chunk, other: Chunk, counts: str | None) -> dict[str, int]:
    """How many more cells each column lacks in one table than in another."""

    def gaps(chunk: Chunk, name: str) -> int:
        missing = is_missing(chunk.columns[name])
        return round(np.nansum(chunk.columns[counts][missing]) if counts else missing.sum())  # type: ignore[arg-type]

    return {name: more for name in table.columns if (more := gaps(table, name) - gaps(other, name)) > 0}


def numbers_of(column: Column) -> Array:
    return column.codes if isinstance(column, Coded) else column


def _all_equal(columns: Sequence[Array]) -> bool:
    return all(np.array_equal(columns[0], other, equal_nan=True) for other in columns[1:])


def _joined(parts: Sequence[Column]) -> Column:
    """Each part of a streamed category may have labels of its own. Unordered labels are sorted."""
    coded = [part for part in parts if isinstance(part, Coded)]
    if not coded:
        return np.concatenate(parts)  # type: ignore[arg-type]
    lists = {id(part.labels): part.labels for part in coded}
    labels = list(dict.fromkeys(label for each in lists.values() for label in each.tolist()))
    labels = labels if coded[0].ordered else sorted(labels, key=str)
    position = {label: i for i, label in enumerate(labels)}
    moves = {key: np.array([*map(position.get, each.tolist()), -1], dtype=np.int32) for key, each in lists.items()}
    # A part in which the column is all missing may have been read as numbers.
    codes = [
        moves[id(part.labels)][part.codes] if isinstance(part, Coded) else np.full(len(part), -1) for part in parts
    ]
    return replace(
        coded[0], codes=np.concatenate(codes), labels=np.array(labels, dtype=np.result_type(*lists.values()))
    )
