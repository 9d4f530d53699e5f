"""Stata, SPSS and SAS files, whose numbers may carry labels."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd

from ..errors import DataError
from .cells import MISSING_CODES, as_text
from .chunks import Reading
from .frames import MemorySource, PandasTable
from .names import listing
from .unreadable import needs_extra, reading

# A SAS transport file does not state its rows, but is always made of whole records of this size.
TRANSPORT_RECORD_BYTES = 80

_NO_ANSWER = re.compile(
    r"missing|unknown|refus|declined|inapplicable|\b(dk|n/?a|nk|niu|iap)\b|no (answer|response|data|information)|"
    r"(not|n.?t) (know|sure|appl|ask|answer|ascertain|stated|report|record|available|in universe)",
    re.IGNORECASE,
)

# Some columns of a file as they are stored, and for each the labels of its values.
Stored: TypeAlias = tuple[pd.DataFrame, Mapping[str, Mapping[Any, str]]]


@dataclass(frozen=True)
class LabelledFile:
    path: Path
    header: Sequence[str]
    read: Callable[[list[str]], Stored]

    @classmethod
    def stata(cls, path: Path) -> "LabelledFile":
        with pd.read_stata(path, iterator=True) as file:
            return cls(path, list(file.variable_labels()), partial(_read_stata, path))

    @classmethod
    def readstat(cls, path: Path, reader: str) -> "LabelledFile":
        if reader == "read_xport" and path.stat().st_size % TRANSPORT_RECORD_BYTES:
            raise DataError(f"{str(path)!r} is cut short. Copy or export it again.")
        with needs_extra("stats", path):
            import pyreadstat
        load = partial(getattr(pyreadstat, reader), str(path), dates_as_pandas_datetime=True)

        def read(names: list[str]) -> Stored:
            frame, description = load(usecols=names)
            return frame, description.variable_value_labels

        return cls(path, load(metadataonly=True)[1].column_names, read)

    def select(self, positions: Mapping[str, int], readings: Mapping[str, Reading]) -> MemorySource:
        columns = {name: self.header[i] for name, i in positions.items()}
        with reading(self.path):
            frame, labels = self.read(list(dict.fromkeys(columns.values())))
        chosen = {name: _labelled(frame[of], labels.get(of, {}), readings[name]) for name, of in columns.items()}
        return PandasTable(pd.DataFrame(chosen, copy=False)).select(
            {name: i for i, name in enumerate(chosen)}, readings
        )


def _read_stata(path: Path, names: list[str]) -> Stored:
    frame = pd.read_stata(path, columns=names, convert_categoricals=False)
    labels = {}
    for name, column in pd.read_stata(path, columns=names).select_dtypes("category").items():
        first = column.dropna().drop_duplicates()
        labels[name] = {code: text for code, text in zip(frame[name][first.index], first, strict=True) if code != text}
    return frame, labels


def _labelled(values: pd.Series, labels: Mapping[Any, str], reading: Reading) -> pd.Series:
    """Categories in the order of their codes, if every value has a label; else the numbers, as the file has them."""
    if not labels or reading == "identifier":
        return values
    codes = sorted(values.dropna().unique())
    if (reading == "number" and len(codes) > 2) or (reading != "category" and not set(codes) <= labels.keys()):
        if len(codes) > 2 and values.dtype.kind in "iuf":
            _refuse_codes_for_no_answer(str(values.name), codes, labels, reading)
        return values
    names = {code: labels.get(code, as_text(code)) for code in codes}
    return values.map(names).astype(pd.CategoricalDtype(list(dict.fromkeys(names.values())), ordered=True))


def _refuse_codes_for_no_answer(name: str, codes: list[float], labels: Mapping[Any, str], reading: Reading) -> None:
    """A label may mark a real value, such as the end of a scale or "90 or more", or one that is no amount at all."""
    ordinary = [code for code in codes if code not in labels or code not in MISSING_CODES] or codes
    # In any language, a usual code beyond a gap gives itself away. The 8 and 9 of a scale have no gap.
    gaps = [(low, high) for low, high in pairwise(codes) if high - low > 1]
    top = min((high for _, high in gaps if high > ordinary[-1]), default=math.inf)
    bottom = max((low for low, _ in gaps if low < min(ordinary[0], 0)), default=-math.inf)
    apart = {code for code in codes if not bottom < code < top and f"{code:g}" not in labels[code]}
    found = [code for code in codes if code in apart or _NO_ANSWER.search(labels.get(code, ""))]
    if found:
        shown = listing([f"{code:.15g} = {labels[code]}" for code in found])
        other = " If the column is a category, list it under categorical." if reading == "auto" else ""
        raise DataError(
            f"Column {name!r} would be read as numbers, but some are codes: {shown}. Declare those missing "
            f"(mvdecode in Stata, MISSING VALUES in SPSS), or remove their labels if they are real amounts.{other}"
        )
