"""What a column's cells mean: numbers, dates, categories, or nothing."""

import re
import unicodedata
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as arrow

from ..errors import DataError
from ..numerics.arrays import Array
from .chunks import Cells, Chunk, Coded, Column, Reading
from .names import listing, loosely
from .spelling import DATE_PATTERN, Spelling, is_text, matches, number_pattern, period_starts
from .vectors import is_vector, read_vectors

MISSING_MARKS = ("", ".", "na", "n/a", "n.a.", "nan", "null", "#n/a", "<na>", "nat", "\\n")
# These can name a real category, so they are missing only among numbers.
MISSING_AMONG_NUMBERS = ("none", "missing", "-", "--", "–", "—", "?")
# Small whole numbers serve as their own category codes, which saves hashing them.
DIRECT_CODE_RANGE = 256
# Arrow is slow to fail on a long column, so this many cells are tried first.
PROBE_ROWS = 200
# Up to this many values such as "10 mg" may be the arms of a study; more are measurements.
FEW_AMOUNTS = 15
SECONDS_A_DAY = 86_400

_NUMBER = f"{number_pattern('.')}|{number_pattern(',').removeprefix('(?i)')}"
_NO_NUMBER = MISSING_MARKS + MISSING_AMONG_NUMBERS
_WHOLE_NUMBER = r"^(0|-?[1-9][0-9]{0,17})(\.0)?$"


@dataclass(frozen=True)
class _Days:
    """Numbers that were dates, as days since 1970."""

    values: Array


def is_zero_padded(label: object) -> bool:
    """As a code such as "007" is, and no number."""
    return isinstance(label, str) and "00" <= label < "0:" and looks_numeric(label)


def looks_numeric(label: object) -> bool:
    return not isinstance(label, str) or re.match(_NUMBER, label) is not None


def as_text(cell: object) -> str:
    """A cell of a column that mixes numbers and text. A real 1.234 must not pass for thousands."""
    if isinstance(cell, float):
        text = str(cell).removesuffix(".0")
        return f"{text}0" if text[-4:-3] == "." and "e" not in text else text
    return str(cell)


def read_chunk(cells: Cells, readings: Mapping[str, Reading], spelling: Spelling, start: int = 0) -> Chunk:
    """The cells as columns, the first row being number `start` of the whole table."""
    read = {name: _read_column(name, column, readings[name], spelling) for name, column in cells.items()}
    columns = {
        name: _without_missing_codes(column.values if isinstance(column, _Days) else column, readings[name])
        for name, column in read.items()
    }
    dates = frozenset(name for name, column in read.items() if isinstance(column, _Days))
    return Chunk(columns, range(start, start + len(next(iter(cells.values())))), dates)


def _without_missing_codes(column: Column, reading: Reading) -> Column:
    if not reading.missing:
        return column
    if isinstance(column, Coded):
        gone = np.array([*(loosely(label) in reading.missing for label in column.labels.tolist()), True])
        return replace(column, codes=np.where(gone[column.codes], -1, column.codes))
    codes = np.array([code for code in reading.missing if isinstance(code, float)])
    # Stata and SAS often hold 99.9 in single precision.
    return np.where(np.isin(column, [*codes, *codes[codes % 1 > 0].astype(np.float32)]), np.nan, column)


def _read_column(name: str, cells: Array | pa.ChunkedArray, reading: Reading, spelling: Spelling) -> Column | _Days:
    """Numbers (NaN where missing), dates or categories. Plain numbers are not copied."""
    if isinstance(cells, np.ndarray):
        return _from_numbers(cells, reading)
    kind, as_labels = cells.type, reading.kind in ("category", "identifier")
    if is_vector(kind):
        return read_vectors(name, cells, reading)
    if pa.types.is_dictionary(kind):
        encoded = _joined(cells.unify_dictionaries())
        if reading.kind in ("auto", "category"):
            return _categories(encoded, reading, declared=True)
        labels = encoded.dictionary.cast(pa.large_string()) if is_text(kind.value_type) else encoded.dictionary
        if reading.kind == "number" and kind.ordered:
            kept = [label for label in labels.tolist() if loosely(label) not in reading.missing]
            if len(kept) == 2 and not all(map(looks_numeric, kept)):
                return _categories(encoded, reading, declared=True)  # the order says which of the two counts as 1
        return _read_column(name, pa.chunked_array([labels.take(encoded.indices)]), reading, spelling)
    if is_text(kind):
        return _from_text(name, cells.cast(pa.large_string()) if kind == pa.string_view() else cells, reading, spelling)
    if pa.types.is_binary(kind) or pa.types.is_large_binary(kind):  # how older Parquet writers store text
        with suppress(pa.ArrowInvalid):
            return _from_text(name, cells.cast(pa.large_string()), reading, spelling)
    if pa.types.is_null(kind):
        return _from_numbers(np.full(len(cells), np.nan), reading)
    if pa.types.is_temporal(kind) or (pa.types.is_decimal(kind) and reading.kind == "identifier"):
        if as_labels:
            return _from_text(name, _labels_as_text(cells), reading, spelling)
        days = _days(cells.to_pandas(date_as_object=False), name)
        return days if pa.types.is_duration(kind) else _Days(days)
    if pa.types.is_boolean(kind) or pa.types.is_integer(kind):
        if cells.null_count and as_labels:
            # Floats would merge neighbouring long identifiers.
            coded = _categories(_joined(cells).dictionary_encode(), reading)
            return coded if reading.kind == "category" else Coded(coded.codes, coded.labels.astype(np.int64))
        return _from_numbers((cells.cast(pa.float64(), safe=False) if cells.null_count else cells).to_numpy(), reading)
    if pa.types.is_decimal(kind):  # by way of text, since Arrow's own cast is off in the last digit
        cells = cells.cast(pa.string())
    if pa.types.is_floating(kind) or pa.types.is_decimal(kind):
        return _from_numbers(cells.cast(pa.float64()).to_numpy(), reading)
    raise DataError(f"Column {name!r} holds values of type {kind}; it must hold numbers, dates or text.")


def _joined(cells: pa.ChunkedArray) -> pa.Array:
    return cells.chunk(0) if cells.num_chunks == 1 else cells.combine_chunks()


def _from_numbers(values: Array, reading: Reading) -> Column:
    if reading.kind in ("auto", "number", "vector"):
        return values
    if values.dtype.kind == "i" and len(values):
        low, high = int(values.min()), int(values.max())
        if high - low < DIRECT_CODE_RANGE:
            codes = np.subtract(values, low, dtype=np.int64).astype(np.int16)
            return Coded(codes, low + np.arange(high - low + 1))
    codes, labels = pd.factorize(values.astype(float, copy=False) if values.dtype.kind == "f" else values)
    if reading.kind == "identifier":
        # Whole numbers stand for themselves, whether a part of the table holds them as floats or not.
        with np.errstate(invalid="ignore"):
            whole = labels.astype(np.int64)
        labels = np.where(whole == labels, whole, labels.view(np.int64)) if labels.dtype.kind == "f" else whole
    return Coded(codes.astype(np.int32), labels)


def _from_text(name: str, cells: pa.ChunkedArray, reading: Reading, spelling: Spelling) -> Column | _Days:
    if reading.spells_values and not spelling.doubt(name):
        numbers = _plain_numbers(cells, reading, spelling.decimal(name))
        if numbers is not None:
            return numbers
    encoded = _joined(cells.cast(pa.large_string())).dictionary_encode()
    if reading.spells_values:
        found = _spelled_values(name, arrow.utf8_trim_whitespace(encoded.dictionary), reading, spelling)
        if found is not None:
            values = found.values if isinstance(found, _Days) else found
            values = np.append(values, np.nan) if encoded.null_count else values
            values = values[encoded.indices.fill_null(-1).to_numpy()]
            return _Days(values) if isinstance(found, _Days) else values
    coded = _categories(encoded, reading, declared=reading.typed and not reading.spells_values)
    return _identifiers(coded) if reading.kind == "identifier" else coded


def _marks(usual: tuple[str, ...], reading: Reading) -> pa.Array:
    """The texts, in lower case, that stand for a missing cell."""
    declared = (code for code in reading.missing if isinstance(code, str))
    return pa.array([*(mark for mark in usual if mark not in reading.real), *declared], pa.large_string())


def _holds_codes(cells: pa.Array | pa.ChunkedArray, reading: Reading) -> bool:
    """Whether a cell `is_zero_padded`, in a column that may be a category."""
    pieces = cells.chunks if isinstance(cells, pa.ChunkedArray) else [cells]
    return reading.kind == "auto" and any(map(_has_leading_zero, filter(len, pieces)))


def _has_leading_zero(text: pa.Array) -> bool:
    """The bytes are read in place, since Arrow's comparisons take nearly as long as parsing the numbers."""
    _, offsets, data = text.buffers()
    ends: Array = np.frombuffer(offsets, np.int64 if pa.types.is_large_string(text.type) else np.int32)
    ends, letters = ends[text.offset : text.offset + len(text) + 1], np.frombuffer(data or b"", np.uint8)
    starts = ends[:-1][np.diff(ends) > 1]
    second = letters.take(starts + 1)
    return bool(((letters.take(starts) == ord("0")) & (second >= ord("0")) & (second <= ord("9"))).any())


def _plain_numbers(cells: pa.ChunkedArray, reading: Reading, decimal: str | None) -> Array | None:
    """The quick way, for numbers with no separators of thousands."""

    def tidied(text: pa.ChunkedArray) -> pa.ChunkedArray:
        text = arrow.ascii_trim_whitespace(text)
        if decimal == ",":  # a point is then no part of a plain number
            text = arrow.replace_substring(arrow.replace_substring(text, ".", "?"), ",", ".")
        absent = arrow.is_in(arrow.ascii_lower(text), _marks(_NO_NUMBER, reading))
        return arrow.if_else(absent, pa.scalar(None, text.type), text)

    for prepare in (tidied,) if decimal == "," else (lambda text: text, tidied):
        try:
            if len(cells) > PROBE_ROWS:
                prepare(cells[:PROBE_ROWS]).cast(pa.float64())
            text = prepare(cells)
            return None if _holds_codes(text, reading) else np.asarray(text.cast(pa.float64()).to_numpy())
        except pa.ArrowInvalid:
            continue
    return None


def _spelled_values(name: str, labels: pa.Array, reading: Reading, spelling: Spelling) -> Array | _Days | None:
    """The value of each label if all are numbers, true or false, dates, or missing."""
    lower = arrow.utf8_lower(labels)
    present = ~np.asarray(arrow.is_in(lower, _marks(_NO_NUMBER, replace(reading, real=frozenset()))))
    real_marks = reading.real.intersection(lower.filter(~present).to_pylist())
    values = np.full(len(labels), np.nan)
    cells, lower = labels.filter(present), lower.filter(present)
    numeric = matches(lower, _NUMBER)
    cure = ", or list the column under categorical if it is a category" if reading.kind == "auto" else ""
    if _holds_codes(cells.filter(numeric), reading) or (real_marks and numeric.all()):
        return None
    if numeric.all():
        values[present] = spelling.numbers(name, lower)
    elif matches(lower, "^(true|false)$").all():
        values[present] = matches(lower, "true")
        return values.astype(bool) if present.all() else values
    elif numeric.mean() > 0.5:
        stray = listing(cells.filter(~numeric).to_pylist())
        raise DataError(
            f"Column {name!r} holds numbers but also {stray}. Correct those cells or declare them missing "
            f"in codes{cure}."
        )
    elif reading.periods and (starts := period_starts(lower)) is not None:
        values[present] = starts
        return _Days(values)
    elif len(cells) > FEW_AMOUNTS and _share_a_unit(cells):
        raise DataError(f"Column {name!r} holds numbers with a unit, such as {cells[0].as_py()!r}. Remove it{cure}.")
    elif matches(cells, DATE_PATTERN).mean() > 0.5:
        values[present] = _days(spelling.dates(name, cells), name)
        return _Days(values)
    else:
        return None
    return values


def _share_a_unit(cells: pa.Array) -> bool:
    """As "$12.50" and "$7" do, or "45 kg" and "80 kg"; "site 3" and "site 4" do not."""
    amounts = matches(cells, r"^-?[$€£¥] ?-?[0-9][0-9., ]*$|^[-+−]?[0-9][0-9., ]*[^0-9]+$")
    return bool(amounts.all()) and len(arrow.replace_substring_regex(cells, "[-+−0-9., ]", "").unique()) == 1


def _identifiers(coded: Coded) -> Coded:
    """Whole numbers stand for themselves, so that a cluster has the same fold in a text file as in a frame."""
    labels = coded.labels
    text = pa.array(labels, pa.large_string())
    whole = matches(text, _WHOLE_NUMBER)
    keys = np.empty(len(labels), dtype=np.int64)
    keys[whole] = arrow.replace_substring(text.filter(whole), ".0", "").cast(pa.int64())
    keys[~whole] = pd.util.hash_array(labels[~whole], categorize=False).view(np.int64)
    return Coded(coded.codes, keys, declared=coded.declared or not matches(text, _NUMBER).all())


def _days(times: pd.Series, name: str) -> Array:
    if times.dtype.kind == "M":
        times = times - pd.Timestamp(0, tz=times.dt.tz).as_unit(times.dt.unit)
    if times.dtype.kind != "m":
        raise DataError(f"Column {name!r} holds times of day; convert them to numbers, such as hours.")
    return np.asarray(times.dt.total_seconds().to_numpy(float, na_value=np.nan) / SECONDS_A_DAY)


def _labels_as_text(labels: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    if pa.types.is_timestamp(labels.type) and labels.type.tz:  # older Arrow cannot write a zone such as +01:00
        local = pa.array(labels.to_pandas().dt.tz_localize(None))
        labels = pa.chunked_array([local]) if isinstance(labels, pa.ChunkedArray) else local
    text = labels.cast(pa.large_string())
    return arrow.replace_substring_regex(text, r" 00:00:00(\.0+)?$", "") if pa.types.is_timestamp(labels.type) else text


def _composed(labels: pa.Array) -> pa.Array:
    """One Unicode form for each accent. Asked for that form, older Arrow takes the accents apart instead."""
    if arrow.all(arrow.string_is_ascii(labels), min_count=0).as_py():
        return labels
    return pa.array([label and unicodedata.normalize("NFC", label) for label in labels.to_pylist()], labels.type)


def _categories(encoded: pa.DictionaryArray, reading: Reading, declared: bool = False) -> Coded:
    """Categories with their labels trimmed and the marks for missing taken out."""
    labels, marked = encoded.dictionary, False
    if not (pa.types.is_integer(labels.type) or pa.types.is_floating(labels.type) or pa.types.is_boolean(labels.type)):
        labels = arrow.replace_substring(arrow.utf8_trim_whitespace(_labels_as_text(labels)), "\u00a0", " ")
        blank = arrow.is_in(arrow.utf8_lower(labels), _marks(MISSING_MARKS, reading))
        marked = any(labels.filter(blank).to_pylist())
        labels = arrow.if_else(blank, pa.scalar(None, labels.type), _composed(labels))
    distinct = labels.dictionary_encode()
    recode = np.append(distinct.indices.fill_null(-1).to_numpy(), np.int32(-1))
    codes = recode[encoded.indices.cast(pa.int32()).fill_null(-1).to_numpy()]
    return Coded(codes, distinct.dictionary.to_numpy(False), declared, encoded.type.ordered, marked)
