"""Data frames saved by R, alone (.rds) or in a workspace (.RData)."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import rdata

from ..errors import DataError
from .frames import PandasTable
from .names import choose_sheet, find_header


def _dates(values: Any, unit: Any) -> Any:
    return pd.to_datetime(np.ma.filled(values.astype(float), np.nan), unit=unit).to_numpy()


def _long_integers(values: Any, _: object) -> Any:
    """The bit64 package keeps them in the bits of doubles, with the lowest for missing."""
    whole = np.ma.getdata(values).view(np.int64)
    return pd.arrays.IntegerArray(whole, whole == np.iinfo(np.int64).min)


CLASSES: Mapping[Any, Any] = {
    **rdata.conversion.DEFAULT_CLASS_MAP,
    **dict.fromkeys(["tbl_df", "spec_tbl_df", "grouped_df", "data.table"], rdata.conversion.dataframe_constructor),
    **dict.fromkeys(["AsIs", "difftime", "haven_labelled", "labelled"], lambda values, _: values),
    **dict.fromkeys(["Date", "IDate"], lambda values, _: _dates(values, "D")),
    "POSIXct": lambda values, _: _dates(values, "s"),
    "integer64": _long_integers,
}


def open_r_file(path: Path, wanted: Sequence[str], sheet: str | None, encoding: str | None) -> PandasTable:
    """The data frames of a workspace are chosen among as the sheets of a workbook are."""
    single = path.suffix.lower() == ".rds"
    read = rdata.read_rds if single else rdata.read_rda
    found = read(path, constructor_dict=CLASSES, default_encoding=encoding)
    objects = {path.stem: found} if single else found
    tables = {str(name): PandasTable(each) for name, each in objects.items() if isinstance(each, pd.DataFrame)}
    if not tables:
        raise DataError(
            f"{str(path)!r} holds no data frame. In R, save the table with saveRDS(as.data.frame(x), file)."
        )
    held = {name: find_header([table.header], wanted)[0] for name, table in tables.items()}
    return tables[choose_sheet(held, sheet)]
