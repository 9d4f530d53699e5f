"""Stata, SPSS and SAS files, whose numbers may carry labels."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd

from ..errors import DataError
from .cells import as_text
from .chunks import Reading
from .codes import NO_ANSWER, code_error, is_usual_code
from .frames import MemorySource, PandasTable, as_categories
from .names import loosely
from .unreadable import needs_extra, reading

# A SAS transport file does not state its rows, but is always made of whole records of this size.
TRANSPORT_RECORD_BYTES = 80
READSTAT_READERS = {
    ".dta": "read_dta",
    ".sav": "read_sav",
    ".zsav": "read_sav",
    ".por": "read_por",
    ".sas7bdat": "read_sas7bdat",
    ".xpt": "read_xport",
}

# Some columns of a file as they are stored, and for each the labels of its values.
Stored: TypeAlias = tuple[pd.DataFrame, Mapping[str, Mapping[Any, str]]]


@dataclass(frozen=True)
class LabelledFile:
    path: Path
    header: Sequence[str]
    read: Callable[[list[str]], Stored]
    nominal: Collection[str] = ()  # the columns that SPSS measures so
    labels: Mapping[str, str] = field(default_factory=dict)  # what the columns are called in words

    @classmethod
    def open(cls, path: Path, encoding: str | None) -> "LabelledFile":
        reader = READSTAT_READERS[path.suffix.lower()]
        if reader == "read_dta" and encoding is None:  # pandas needs no extra, but takes no encoding
            with pd.read_stata(path, iterator=True) as file:
                labels = file.variable_labels()
            return cls(path, list(labels), partial(_read_stata, path), labels=labels)
        if reader == "read_xport" and path.stat().st_size % TRANSPORT_RECORD_BYTES:
            raise DataError(f"{str(path)!r} is cut short. Copy or export it again.")
        with needs_extra("stats", path):
            import pyreadstat
        load = partial(getattr(pyreadstat, reader), str(path), dates_as_pandas_datetime=True)
        load = load if encoding is None else partial(load, encoding=encoding)

        def read(names: list[str]) -> Stored:
            frame, description = load(usecols=names)
            return frame, description.variable_value_labels

        description = load(metadataonly=True)[1]
        nominal = {name for name, measure in description.variable_measure.items() if measure == "nominal"}
        return cls(path, description.column_names, read, nominal, description.column_names_to_labels)

    def select(self, positions: Mapping[str, int], readings: Mapping[str, Reading]) -> MemorySource:
        columns = {name: self.header[i] for name, i in positions.items()}
        with reading(self.path):
            frame, labels = self.read(list(dict.fromkeys(columns.values())))
        readings = as_categories(readings, columns, self.nominal)
        chosen = {name: _labelled(frame[of], labels.get(of, {}), readings[name]) for name, of in columns.items()}
        return PandasTable(pd.DataFrame(chosen, copy=False)).select(
            {name: i for i, name in enumerate(chosen)}, readings
        )


def _read_stata(path: Path, names: list[str]) -> Stored:
    with pd.read_stata(path, iterator=True, convert_categoricals=False) as file:
        # pandas has no public way to a column's set of labels, and will not apply one in which two codes share a label.
        sets = dict(zip(file.variable_labels(), file._lbllist, strict=True))
        frame, labels = file.read(columns=names), file.value_labels()
    return frame, {name: labels.get(sets[name], {}) for name in names}


def _labelled(values: pd.Series, labels: Mapping[Any, str], reading: Reading) -> pd.Series:
    """Categories in the order of their codes, if every value has a label; else the numbers, as the file has them."""
    if not labels or reading.kind == "identifier":
        return values
    if reading.missing:
        declared = [code for code, label in labels.items() if loosely(label) in reading.missing]
        values = values.mask(values.isin([*declared, *reading.missing]))
    codes = sorted(values.dropna().unique())
    if (reading.kind == "number" and len(codes) > 2) or (
        reading.kind != "category" and not set(codes) <= labels.keys()
    ):
        if len(codes) > 2 and values.dtype.kind in "iuf":
            _refuse_codes_for_no_answer(values, codes, labels, reading)
        return values
    names = {code: labels.get(code, as_text(code)) for code in codes}
    return values.map(names).astype(pd.CategoricalDtype(list(dict.fromkeys(names.values())), ordered=True))


def _refuse_codes_for_no_answer(
    values: pd.Series, codes: list[float], labels: Mapping[Any, str], reading: Reading
) -> None:
    """A label may mark a real value, such as the end of a scale or "90 or more", or one that is no amount at all."""
    ordinary = [code for code in codes if code not in labels or not is_usual_code(code)] or codes
    # In any language, a usual code beyond a gap gives itself away. The 8 and 9 of a scale have no gap.
    gaps = [(low, high) for low, high in pairwise(codes) if high - low > 1]
    top = min((high for _, high in gaps if high > ordinary[-1]), default=math.inf)
    bottom = max((low for low, _ in gaps if low < min(ordinary[0], 0)), default=-math.inf)
    apart = {code for code in codes if not bottom < code < top and f"{code:g}" not in labels[code]}
    found = [code for code in codes if code in apart or NO_ANSWER.search(labels.get(code, ""))]
    if found := [code for code in found if not (reading.is_real(code) or reading.is_real(labels[code]))]:
        counts = {f"{code:.15g} = {labels[code]}": (values == code).sum() for code in found}
        finding = f"Column {values.name!r} would be read as numbers, but has labels that mark no amount"
        raise code_error(finding, str(values.name), counts, found)
