"""Tables that are already in memory."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import pandas.core.arrays.arrow.extension_types  # teaches Arrow the periods and intervals of pandas
import pyarrow as pa

from ..numerics.arrays import Array
from ..numerics.merging import Mergeable, merge_all
from ..progress import track
from .cells import as_text, read_chunk
from .chunks import Cells, Chunk, Reading, Unlabelled, untyped
from .spelling import Spelling
from .unreadable import reading

# Past this many columns, taking them from pandas one by one costs more than the analysis.
WIDE_COLUMNS = 500
_TEXT = ("string", "bytes")  # pandas reads the text of SAS files as bytes


@dataclass(frozen=True)
class MemorySource:
    """Views of a table's columns; only text is converted."""

    whole: Chunk
    notes: Sequence[str] = ()

    @classmethod
    def of(cls, cells: Cells, readings: Mapping[str, Reading]) -> "MemorySource":
        return cls(read_chunk(cells, readings, Spelling.of(cells, readings)))

    def reduce(self, summarise: Callable[[Chunk], Mergeable], chunk_rows: int) -> Mergeable:
        total = -(-len(self.whole) // chunk_rows)
        return merge_all(map(summarise, track(self.whole.split(chunk_rows), "Passing over the rows", total)))

    def head(self, size: int) -> Chunk:
        return self.whole[:size]


@dataclass(frozen=True)
class PandasTable(Unlabelled):
    frame: pd.DataFrame

    @classmethod
    def with_index(cls, frame: pd.DataFrame) -> "PandasTable":
        """Each named level of the index serves as a column, unless a column has its name."""
        named = [i for i, name in enumerate(frame.index.names) if name is not None and name not in frame.columns]
        return cls(frame.reset_index(named, allow_duplicates=True) if named else frame)

    @property
    def header(self) -> Sequence[str]:
        return [str(name) for name in self.frame.columns.tolist()]

    def select(self, positions: Mapping[str, int], readings: Mapping[str, Reading]) -> MemorySource:
        kinds = self.frame.dtypes.tolist()
        objects = {name: self.frame.iloc[:, i] for name, i in positions.items() if kinds[i] == np.dtype(object)}
        mixed = [name for name, column in objects.items() if pd.api.types.infer_dtype(column) not in _TEXT]
        return MemorySource.of(pandas_cells(self.frame, positions), untyped(readings, mixed))


def pandas_cells(frame: pd.DataFrame, positions: Mapping[str, int]) -> Cells:
    """The columns at `positions`, as NumPy views where they are plain numbers and else as Arrow."""
    cells: dict[str, Array | pa.ChunkedArray] = {}
    if len(positions) > WIDE_COLUMNS:
        kinds = frame.dtypes.tolist()
        floats = {name: i for name, i in positions.items() if kinds[i] == np.float64}
        cells.update(zip(floats, frame.iloc[:, list(floats.values())].to_numpy().T, strict=True))
    labels = frame.columns.tolist() if frame.columns.is_unique else None
    for name, i in positions.items():
        if name not in cells:
            cells[name] = _series_cells(frame[labels[i]] if labels else frame.iloc[:, i])
    return {name: cells[name] for name in positions}


def _series_cells(series: pd.Series) -> Array | pa.ChunkedArray:
    kind = series.dtype
    if isinstance(kind, np.dtype) and kind.kind in "biuf":
        return np.asarray(series.values, dtype=kind.newbyteorder("="))
    if isinstance(kind, pd.SparseDtype):
        return _series_cells(series.sparse.to_dense())
    if isinstance(kind, pd.PeriodDtype):
        return _series_cells(series.dt.to_timestamp())
    if isinstance(kind, pd.IntervalDtype):
        return _series_cells(series.astype("category"))
    if isinstance(kind, pd.CategoricalDtype) and kind.categories.dtype.kind not in "biufM":  # such as pd.cut's bins
        codes, labels = series.cat.codes.to_numpy(), pa.array(map(as_text, kind.categories), pa.string())
        return pa.chunked_array([pa.DictionaryArray.from_arrays(codes, labels, mask=codes < 0, ordered=kind.ordered)])
    try:
        cells = pa.array(series, from_pandas=True)
    except (pa.ArrowException, OverflowError):  # numbers among text, as a spreadsheet gives them
        if all(isinstance(cell, np.ndarray) and cell.dtype.kind in "biuf" for cell in series.dropna()):
            # Arrow takes neither images nor mixed precisions.
            return _series_cells(series.map(lambda cell: cell.astype(float).ravel(), na_action="ignore"))
        cells = pa.array(series.astype(object).map(as_text, na_action="ignore"), pa.string(), from_pandas=True)
    return arrow_cells(cells if isinstance(cells, pa.ChunkedArray) else pa.chunked_array([cells]))


def arrow_cells(cells: pa.ChunkedArray) -> Array | pa.ChunkedArray:
    """Periods and intervals as they are read from pandas, and UUIDs and other such objects as text."""
    kind = cells.type
    if pa.types.is_dictionary(kind) and isinstance(kind.value_type, pa.BaseExtensionType):  # such as pd.cut's bins
        joined = cells.combine_chunks()
        labels = pd.Index(pa.chunked_array([joined.dictionary]).to_pandas())
        codes = joined.indices.fill_null(-1).to_numpy()
        return _series_cells(pd.Series(pd.Categorical.from_codes(codes, labels, kind.ordered)))
    if isinstance(kind, pa.ExtensionType) and kind.extension_name.startswith("pandas."):
        return _series_cells(cells.to_pandas())
    if isinstance(kind, pa.FixedShapeTensorType):
        return pa.chunked_array([each.storage for each in cells.chunks], kind.storage_type)
    if isinstance(kind, pa.BaseExtensionType) or pa.types.is_fixed_size_binary(kind):
        return pa.chunked_array([[None if cell is None else str(cell) for cell in cells.to_pylist()]], pa.string())
    return cells


def pandas_categories(schema: pa.Schema) -> set[str]:
    """Parquet stores a categorical of numbers as plain numbers, and only its writer's notes tell what it was."""
    described = (schema.pandas_metadata or {}).get("columns", ())
    return {each.get("field_name") for each in described if each["pandas_type"] == "categorical"}


def as_categories(
    readings: Mapping[str, Reading], columns: Mapping[str, str], categorical: Collection[str]
) -> dict[str, Reading]:
    """The readings, for a source that calls some of its `columns` categorical although they hold numbers."""
    return {
        name: replace(reading, kind="category") if reading.kind == "auto" and columns[name] in categorical else reading
        for name, reading in readings.items()
    }


@dataclass(frozen=True)
class ArrowTable(Unlabelled):
    table: pa.Table

    @property
    def header(self) -> Sequence[str]:
        return list(self.table.column_names)

    def select(self, positions: Mapping[str, int], readings: Mapping[str, Reading]) -> MemorySource:
        header = self.header
        columns = {name: header[i] for name, i in positions.items()}
        readings = as_categories(readings, columns, pandas_categories(self.table.schema))
        return MemorySource.of({name: arrow_cells(self.table.column(i)) for name, i in positions.items()}, readings)


@dataclass(frozen=True)
class NarwhalsTable(Unlabelled):
    """Polars, eager or lazy, and any other frame that narwhals can hand over as Arrow."""

    frame: Any

    @property
    def header(self) -> Sequence[str]:
        with reading():
            return list(self.frame.collect_schema().names())

    def select(self, positions: Mapping[str, int], readings: Mapping[str, Reading]) -> MemorySource:
        """Columns are taken by position, since polars reads a name such as "^x$" as a pattern."""
        import narwhals

        too_long = (narwhals.Int128, narwhals.UInt128)  # for Arrow's integers
        read = sorted(set(positions.values()))  # a cluster may be a covariate too
        with reading():  # a lazy one runs the user's own query
            kinds = self.frame.collect_schema().dtypes()
            chosen = self.frame.select(
                narwhals.nth(i).cast(narwhals.String) if kinds[i] in too_long else narwhals.nth(i) for i in read
            )
            frame = chosen.collect() if hasattr(chosen, "collect") else chosen
            columns = dict(zip(read, frame.to_arrow().columns, strict=True))
        readings = untyped(readings, [name for name, i in positions.items() if kinds[i] in too_long])
        cells = {
            # Of objects, such as UUIDs, Arrow is given only their addresses.
            name: _series_cells(pd.Series(frame[:, read.index(i)].to_list()))
            if kinds[i] == narwhals.Object
            else arrow_cells(columns[i])
            for name, i in positions.items()
        }
        return MemorySource.of(cells, readings)
