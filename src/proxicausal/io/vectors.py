"""A column of vectors, such as embeddings, read as one column of numbers for each element."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial, wraps
from typing import ParamSpec, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as arrow

from ..errors import DataError
from ..numerics.arrays import Array
from .chunks import Chunk, Edited, Reading, Source, Table, Unlabelled
from .names import Header

P = ParamSpec("P")
R = TypeVar("R")


class HoldsVectors(DataError):
    """Raised with a column's name and its vectors' length, where it was taken for a plain column."""

    def __str__(self) -> str:
        return f"Column {self.args[0]!r} holds vectors, which only a keyword that takes several columns can use."


def finding_vectors(read: Callable[P, R]) -> Callable[P, R]:
    """Call `read` again with the `vectors` that it has met. A plain table is thus never searched for any."""

    @wraps(read)
    def run(*args: P.args, **kwargs: P.kwargs) -> R:
        lengths: dict[str, int] = {}
        while True:
            kwargs["vectors"] = lengths
            try:
                return read(*args, **kwargs)
            except HoldsVectors as found:
                if found.args[0] in lengths:
                    raise
                lengths[found.args[0]] = found.args[1]

    return run


def is_vector(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def read_vectors(name: str, cells: pa.ChunkedArray, reading: Reading) -> Array:
    """One row a vector, each element contiguous. A missing or empty vector is NaN throughout."""
    lengths = arrow.list_value_length(cells).fill_null(0).to_numpy()
    sizes, values = np.unique(lengths[lengths > 0]).tolist(), arrow.list_flatten(cells)
    if not sizes:
        return np.full(len(cells), np.nan)
    if not (pa.types.is_floating(values.type) or pa.types.is_integer(values.type) or pa.types.is_boolean(values.type)):
        raise DataError(f"Column {name!r} holds lists of {values.type}; vectors must be flat, and hold numbers.")
    if len(sizes) > 1:
        raise _unequal(name, sizes[0], sizes[-1])
    if reading.kind != "vector":
        raise HoldsVectors(name, sizes[0])
    single = values.type in (pa.float16(), pa.float32())
    matrix = np.full((len(cells), sizes[0]), np.nan, np.float32 if single else float, order="F")
    matrix[lengths > 0] = values.to_numpy().reshape(-1, sizes[0])
    return matrix


def _unequal(name: str, first: int, second: int) -> DataError:
    return DataError(f"Column {name!r} holds vectors of lengths {first:,} and {second:,}. They must all be as long.")


def elements(name: str, lengths: Mapping[str, int]) -> list[str]:
    """The names of a column's elements, or its own if it is none of the vectors."""
    return [f"{name}[{i}]" for i in range(lengths[name])] if name in lengths else [name]


def vectors_by_element(lengths: Mapping[str, int]) -> dict[str, str]:
    """The column to which each element belongs."""
    return {each: name for name in lengths for each in elements(name, lengths)}


def unpacked(table: Table, lengths: Mapping[str, int]) -> Table:
    """The table, with a further column for each element of these vectors."""
    header = Header(table.header)
    held = {name: length for name, length in lengths.items() if header.find(name) is not None}
    return _Unpacked(table, held) if held else table


@dataclass(frozen=True)
class _Unpacked(Unlabelled):
    table: Table
    lengths: Mapping[str, int]

    @property
    def header(self) -> Sequence[str]:
        return [*self.table.header, *(each for name in self.lengths for each in elements(name, self.lengths))]

    def select(self, positions: Mapping[str, int], readings: Mapping[str, Reading]) -> Source:
        header = Header(self.table.header)
        own, every = len(header.names), [(name, i) for name, length in self.lengths.items() for i in range(length)]
        places = {name: every[at - own] for name, at in positions.items() if at >= own}
        stored = {name: at for name, at in positions.items() if at < own}
        vectors = {name: header.position(name, "data") for name, _ in places.values() if name not in stored}
        source = self.table.select(
            stored | vectors, {name: readings[name] for name in stored} | dict.fromkeys(vectors, Reading("vector"))
        )
        return Edited(source, partial(_spread, list(positions), places, self.lengths))


def _spread(
    names: Sequence[str], places: Mapping[str, tuple[str, int]], lengths: Mapping[str, int], chunk: Chunk
) -> Chunk:
    def matrix(name: str) -> Array:
        found = np.asarray(chunk.columns[name])
        if found.ndim == 1 and found.dtype.kind == "f" and np.isnan(found).all():
            return np.broadcast_to(found, (lengths[name], len(found)))
        if found.shape[1:] != (lengths[name],):
            raise _unequal(name, lengths[name], found.shape[1] if found.ndim > 1 else 1)
        return found.T

    matrices = {name: matrix(name) for name in lengths if name in chunk.columns}
    columns = {
        name: matrices[places[name][0]][places[name][1]] if name in places else chunk.columns[name] for name in names
    }
    return replace(chunk, columns=columns)
