"""Data frames saved by R, alone (.rds) or in a workspace (.RData)."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import rdata

from ..errors import DataError
from .labelled import LabelledFile, Stored
from .names import choose_sheet, find_header


@dataclass(frozen=True)
class _Labelled:
    """A column that haven read from Stata or SPSS, with the labels of its values."""

    values: Any
    labels: Mapping[Any, str]

    @classmethod
    def of(cls, values: Any, attributes: Mapping[str, Any]) -> "_Labelled":
        named = attributes["labels"].to_series().items() if "labels" in attributes else ()
        return cls(values, {code: label for label, code in named})


def _data_frame(columns: Mapping[str, Any], attributes: Mapping[str, Any]) -> Stored:
    """`scale` leaves a matrix of one column, which is taken. Wider matrices and nested tables are left out."""
    labels = {str(name): each.labels for name, each in columns.items() if isinstance(each, _Labelled)}
    values = {str(name): each.values if name in labels else each for name, each in columns.items()}
    values |= {name: np.ravel(each) for name, each in values.items() if getattr(each, "shape", ())[1:] == (1,)}
    flat = {name: each for name, each in values.items() if getattr(each, "ndim", 0) == 1}
    return rdata.conversion.dataframe_constructor(flat, attributes).reset_index(drop=True), labels


def _dates(values: Any, unit: Any) -> Any:
    return pd.to_datetime(np.ma.filled(values.astype(float), np.nan), unit=unit).to_numpy()


def _long_integers(values: Any, _: object) -> Any:
    """The bit64 package keeps them in the bits of doubles, with the lowest for missing."""
    whole = np.ma.getdata(values).view(np.int64)
    return pd.arrays.IntegerArray(whole, whole == np.iinfo(np.int64).min)


CLASSES: Mapping[Any, Any] = {
    **rdata.conversion.DEFAULT_CLASS_MAP,
    **dict.fromkeys(["data.frame", "tbl_df", "spec_tbl_df", "grouped_df", "data.table"], _data_frame),
    **dict.fromkeys(["haven_labelled", "labelled"], _Labelled.of),
    **dict.fromkeys(["AsIs", "difftime"], lambda values, _: values),
    **dict.fromkeys(["Date", "IDate"], lambda values, _: _dates(values, "D")),
    "POSIXct": lambda values, _: _dates(values, "s"),
    "integer64": _long_integers,
}


def open_r_file(path: Path, wanted: Sequence[str], sheet: str | None, encoding: str | None) -> LabelledFile:
    """The data frames of a workspace are chosen among as the sheets of a workbook are."""
    parsed = rdata.parser.parse_file(path, extension=".rds" if (single := path.suffix.lower() == ".rds") else ".rda")
    # Nothing else is converted, since rdata fails on some functions and models.
    nodes = {
        name: each
        for name, each in ([(path.stem, parsed.object)] if single else _pairs(parsed.object))
        if any(key == "class" and "data.frame" in rdata.conversion.convert(of) for key, of in _pairs(each.attributes))
    }

    def convert(node: Any) -> Any:
        return rdata.conversion.convert(replace(parsed, object=node), CLASSES, default_encoding=encoding)

    tables = {name: convert(node) for name, node in nodes.items()}
    if not tables:
        raise DataError(f"{str(path)!r} holds no data frame. In R, use saveRDS(as.data.frame(x), file).")
    held = {name: find_header([list(frame)], wanted)[0] for name, (frame, _) in tables.items()}
    stored, node = tables[chosen := choose_sheet(held, sheet)], nodes[chosen]
    # haven, Hmisc and labelled all keep a column's label in this attribute.
    columns = zip(convert(dict(_pairs(node.attributes))["names"]), node.value, strict=True)
    labels = {str(name): convert(of) for name, each in columns for key, of in _pairs(each.attributes) if key == "label"}
    words = {name: str(label[0]) for name, label in labels.items() if np.shape(label) == (1,)}
    return LabelledFile(path, list(stored[0]), lambda _: stored, labels=words)


def _pairs(node: Any) -> Iterator[tuple[str, Any]]:
    """The names and objects in one of R's linked lists."""
    while node is not None and node.info.type == rdata.parser.RObjectType.LIST:
        yield str(rdata.conversion.convert(node.tag)), node.value[0]
        node = node.value[1]
