"""One door for every kind of table."""

import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd
import pyarrow as pa

from ..errors import DataError
from .chunks import Table
from .frames import ArrowTable, NarwhalsTable, PandasTable

# A pandas, polars, Arrow or Dask table, or a file's path.
Data: TypeAlias = Any


@dataclass(frozen=True)
class OnCluster:
    """A file's path, marked so that the passes over its rows run on Dask's current scheduler."""

    path: str

    def __fspath__(self) -> str:
        return self.path


def open_table(data: Data, wanted: Sequence[str], sheet: str | None = None, encoding: str | None = None) -> Table:
    """Open `data`. In a text file or a spreadsheet, the `wanted` names show which row is the header."""
    if not isinstance(data, str | os.PathLike) and (sheet, encoding) != (None, None):
        raise DataError("sheet and encoding say how to read a file, but data is a table already. Leave them out.")
    if isinstance(data, pd.DataFrame):
        return PandasTable.with_index(data)
    if isinstance(data, pa.Table | pa.RecordBatch):
        return ArrowTable(pa.table(data))
    if isinstance(data, str | os.PathLike):
        from .files import open_file

        if not os.fspath(data):  # as an unset shell variable gives; it must not mean the current folder
            raise DataError("The path of the data file is empty.")
        table = open_file(Path(data).expanduser(), wanted, sheet, encoding)
        if not isinstance(data, OnCluster):
            return table
        from .partitions import FileOnDask

        return FileOnDask(table)
    if isinstance(data, Mapping):
        try:
            return PandasTable(pd.DataFrame(data))
        except ValueError as error:
            raise DataError(f"The columns do not make a table: {error}.") from error
    if (dask := sys.modules.get("dask.dataframe")) and isinstance(data, dask.DataFrame):
        from .partitions import DaskTable

        return DaskTable(data if data.index.name in (None, *data.columns) else data.reset_index())
    import narwhals

    frame = narwhals.from_native(data, pass_through=True)
    if isinstance(frame, narwhals.DataFrame | narwhals.LazyFrame):
        return NarwhalsTable(frame)
    raise DataError(f"data is a {type(data).__name__}; give a pandas, polars, Arrow or Dask table, or a file's path.")
