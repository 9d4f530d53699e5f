"""Rows that are left out although nothing is missing in them."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from ..errors import DataError
from ..io.chunks import Chunk, Coded, Edited, Source
from ..io.names import fold
from ..numerics.arrays import Array

_YES_OR_NO = {"yes": 1, "y": 1, "t": 1, "true": 1, "no": 0, "n": 0, "f": 0, "false": 0}


def without(source: Source, unwanted: Callable[[Chunk], Array]) -> Edited:
    """A source without the rows that `unwanted` marks."""
    return Edited(source, partial(_others, unwanted))


def how_many(source: Source, marked: Callable[[Chunk], Array], counts: str | None, chunk_rows: int) -> int:
    """The rows that are `marked`, each counted as often as it occurs."""
    return round(source.reduce(partial(_count, marked, counts), chunk_rows))


def never_at_risk(names: Sequence[str], chunk: Chunk) -> Array:
    """Rows with no person-time and no events, which say nothing about a rate."""
    columns = [chunk.columns[name] for name in names]
    return np.all([np.zeros(len(chunk), bool) if isinstance(each, Coded) else each == 0 for each in columns], axis=0)


def numbered(gone: Array, chunk: Chunk) -> Array:
    """Rows whose numbers are among these, which are in order."""
    numbers = chunk.row_numbers
    return np.asarray(gone.take(gone.searchsorted(numbers), mode="clip") == numbers)


def outside(subset: str, chunk: Chunk) -> Array:
    """Rows that are not known to be in the subset."""
    column = chunk.columns[subset]
    if isinstance(column, Coded):
        wrong = [label for label in column.labels.tolist() if fold(str(label)) not in _YES_OR_NO]
        values = np.array([*(_YES_OR_NO.get(fold(str(label)), 0) for label in column.labels), 0])[column.codes]
    else:
        values = np.nan_to_num(column)
        wrong = values[(values != 0) & (values != 1)][:1].tolist()
    if wrong:
        raise DataError(
            f"The subset column {subset.rstrip()!r} holds {wrong[0]!r}; it must hold true or false, or 1 or 0."
        )
    return np.asarray(values == 0)


def _others(unwanted: Callable[[Chunk], Array], chunk: Chunk) -> Chunk:
    return chunk[~gone] if (gone := unwanted(chunk)).any() else chunk


def _count(unwanted: Callable[[Chunk], Array], counts: str | None, chunk: Chunk) -> float:
    gone = unwanted(chunk)
    return float(gone.sum() if counts is None else np.nansum(np.asarray(chunk.columns[counts])[gone]))
