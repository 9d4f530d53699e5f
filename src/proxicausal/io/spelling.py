"""Numbers and dates written as text. Where a cell can be read two ways, other cells must show which."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as arrow

from ..errors import DataError
from ..numerics.arrays import Array
from .chunks import Cells, Reading

# A table's habits are first sought in this many cells, and at least this many of each column.
GLANCE_CELLS, GLANCE_ROWS = 4000, 10

_SPACES = "[ \u00a0\u202f'’]"
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_TIME = r"([ t:]\d\d?:\d\d.*)?$"
_YEAR_LAST = r"^(\d\d?)[-/.](\d\d?)[-/.](\d{4})"
_FULL_DATE = (
    rf"(?i)({_YEAR_LAST}|^\d{{4}}[-/.](0?\d|1[012])[-/.]\d\d?|^\d\d?[- ]?{_MONTH}[- ]?\d{{4}}|"
    rf"^{_MONTH} \d\d?,? \d{{4}}){_TIME}"
)
DATE_PATTERN = rf"{_FULL_DATE}|^(\d\d?[-/.]\d\d?[-/.]|\d\d?[- ]?{_MONTH}[- ]?)\d\d{_TIME}"
# As pandas, Stata and R write quarters and months, with the months in each.
_PERIODS = {
    r"^(?P<year>\d{4})[- :]?q(?P<part>[1-4])$": 3,
    r"^q(?P<part>[1-4])[- ](?P<year>\d{4})$": 3,
    r"^(?P<year>\d{4})[-/m](?P<part>0?[1-9]|1[012])$": 1,
}


def number_pattern(decimal: str) -> str:
    """Numbers with this decimal mark, whose thousands may be grouped by the other or by spaces."""
    point, group = re.escape(decimal), re.escape("." if decimal == "," else ",")
    whole = rf"([0-9]+|[1-9][0-9]{{0,2}}(({group}|{_SPACES})[0-9]{{3}})+)"
    return rf"(?i)^[-+−]?(({whole}({point}[0-9]*)?|{point}[0-9]+)(e[-+]?[0-9]+)?|inf|infinity)$"


def matches(cells: pa.Array | pa.ChunkedArray, pattern: str) -> Array:
    return np.asarray(arrow.match_substring_regex(cells, pattern).fill_null(False))


def period_starts(cells: pa.Array) -> Array | None:
    """The first day of each, counted from 1970, if these cells in lower case are all quarters or all months."""
    for pattern, months in _PERIODS.items():
        if matches(cells, pattern).all():
            found = arrow.extract_regex(cells, pattern)
            year, part = (np.asarray(found.field(name).cast(pa.int64())) for name in ("year", "part"))
            starts = (12 * (year - 1970) + months * (part - 1)).astype("datetime64[M]")
            return np.asarray(starts.astype("datetime64[D]").astype(float))
    return None


def is_text(kind: pa.DataType) -> bool:
    return bool(pa.types.is_string(kind) or pa.types.is_large_string(kind) or pa.types.is_string_view(kind))


@dataclass(frozen=True)
class Spelling:
    """How a table writes numbers and dates, so that all its parts are read alike.

    Attributes:
        signs: For each column, the first cell seen of each kind that `_signs` lists.
        point_may_group: Whether "1.234" needs evidence too, as in a file separated by semicolons.
    """

    signs: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    point_may_group: bool = False

    @classmethod
    def of(cls, cells: Cells, readings: Mapping[str, Reading], point_may_group: bool = False) -> "Spelling":
        """What the first cells of each text column show, and all its cells where those leave a doubt."""
        text = _text(cells, [name for name in cells if readings[name].spells_values])
        rows = max(GLANCE_CELLS // max(len(text), 1), GLANCE_ROWS)
        glance = cls({}, point_may_group).seeing({name: column[:rows] for name, column in text.items()})
        return glance.settled(iter([text]))

    def seeing(self, columns: Mapping[str, pa.ChunkedArray]) -> "Spelling":
        """This, with the evidence of some more text."""
        if not columns:
            return self
        pieces = [piece.cast(pa.large_string()) for column in columns.values() for piece in column.chunks]
        cells = arrow.utf8_trim_whitespace(pa.chunked_array(pieces, pa.large_string()).combine_chunks())
        names = list(columns)
        owners = np.repeat(np.arange(len(names)), [len(column) for column in columns.values()])
        signs: dict[str, dict[str, str]] = {}
        for sign, shown in _signs(cells).items():
            found, first = np.unique(owners[shown], return_index=True)
            for owner, cell in zip(found, cells.take(np.flatnonzero(shown)[first]).to_pylist(), strict=True):
                signs.setdefault(names[owner], {})[sign] = cell
        return self.merge(Spelling(signs))

    def settled(self, batches: Iterator[Cells]) -> "Spelling":
        """Read on through `batches` for as long as some column is in doubt."""
        known = self
        while (doubtful := [name for name in known.signs if known.doubt(name)]) and (cells := next(batches, None)):
            known = known.seeing(_text(cells, doubtful))
        return known

    def merge(self, other: "Spelling") -> "Spelling":
        joined = {name: {**signs, **self.signs.get(name, {})} for name, signs in other.signs.items()}
        return Spelling({**self.signs, **joined}, self.point_may_group)

    @cached_property
    def _marks(self) -> set[str]:
        return {mark for signs in self.signs.values() for mark in ".," if mark in signs}

    def decimal(self, name: str) -> str | None:
        """The column's own decimal mark, or else the one on which the other columns agree."""
        marks = {mark for mark in ".," if mark in self.signs.get(name, {})} or self._marks
        return next(iter(marks)) if len(marks) == 1 else None

    def doubt(self, name: str) -> str | None:
        """What can still be read two ways in a column, and the cure."""
        signs = self.signs.get(name, {})
        if "day or month" in signs and not signs.keys() & {"day", "month"}:
            return (
                f"dates such as {signs['day or month']!r}, where either the day or the month could come first. "
                "Write them as YYYY-MM-DD"
            )
        point_in_doubt = self.point_may_group or "," in self._marks
        either = signs.get("comma or group") or (signs.get("point or group") if point_in_doubt else None)
        if either and not self.decimal(name):
            return (
                f"{either!r}, and no other number shows whether that mark separates decimals or thousands. "
                "Save the numbers with a decimal point, commas between the columns, and no thousands separator"
            )
        return None

    def check(self, name: str) -> None:
        """Refuse a column whose cells contradict each other, or do not settle how they are read."""
        signs = self.signs.get(name, {})
        for first, second, what in ((".", ",", "decimal marks"), ("day", "month", "orders of day and month")):
            if first in signs and second in signs:
                raise DataError(
                    f"Column {name!r} mixes {what}: {signs[first]!r} and {signs[second]!r}. Use one throughout."
                )
        if doubt := self.doubt(name):
            raise DataError(f"Column {name!r} holds {doubt}.")

    def numbers(self, name: str, cells: pa.Array) -> Array:
        """The values of cells that each match a `number_pattern`."""
        known = self.seeing({name: pa.chunked_array([cells])})
        known.check(name)
        decimal = known.decimal(name) or "."
        cells = arrow.replace_substring_regex(cells, rf"{_SPACES}|\{'.' if decimal == ',' else ','}|^\+", "")
        cells = arrow.replace_substring(arrow.replace_substring(cells, decimal, "."), "−", "-")
        return np.asarray(cells.cast(pa.float64()))

    def dates(self, name: str, cells: pa.Array) -> pd.Series:
        """The times that cells of dates stand for; without a zone they are taken as UTC."""
        known = self.seeing({name: pa.chunked_array([cells])})
        full = matches(cells, _FULL_DATE)
        if full.all():
            known.check(name)
            order = r"\3-\1-\2" if "month" in known.signs.get(name, {}) else r"\3-\2-\1"
            spaced = arrow.replace_substring_regex(cells, r"^([^:]*\d{4}):", r"\1 ")  # SAS's 01Apr2021:08:30:00
            year_first = arrow.replace_substring_regex(spaced, _YEAR_LAST, order).to_pandas()
            times = pd.to_datetime(year_first, format="mixed", errors="coerce", utc=True)
            if (full := times.notna().to_numpy()).all():
                return times
        raise DataError(
            f"Column {name!r} holds dates, but {cells[int(full.argmin())].as_py()!r} is not a real date with a "
            "four-digit year. Write them all as YYYY-MM-DD, or list the column under categorical if they are labels."
        )


def _text(cells: Cells, names: Iterable[str]) -> dict[str, pa.ChunkedArray]:
    columns = {name: cells[name] for name in names}
    return {name: each for name, each in columns.items() if isinstance(each, pa.ChunkedArray) and is_text(each.type)}


def _signs(cells: pa.Array) -> dict[str, Array]:
    """Which cells show the decimal mark or the order of a date, and which need it to be shown."""
    point, comma = (matches(cells, number_pattern(mark)) for mark in ".,")
    signs = {".": point & ~comma, ",": comma & ~point}
    signs |= {
        f"{word} or group": point & comma & matches(cells, mark) for word, mark in (("point", r"\."), ("comma", ","))
    }
    dated = matches(cells, _YEAR_LAST)
    if dated.any():
        parts = arrow.split_pattern_regex(cells.filter(dated), "[-/.]", max_splits=2)
        first, second = np.zeros((2, len(cells)), dtype=int)
        first[dated], second[dated] = (np.asarray(arrow.list_element(parts, i).cast(pa.int64())) for i in (0, 1))
        signs |= {"day": first > 12, "month": second > 12, "day or month": dated & (first != second)}
    return signs
