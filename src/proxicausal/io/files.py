"""Files, by their ending. Each reader is imported only when it is needed."""

import codecs
import json
from collections.abc import Sequence
from pathlib import Path

import pandas as pd
import pyarrow as pa

from ..errors import DataError
from .chunks import Table
from .frames import ArrowTable, PandasTable
from .labelled import READSTAT_READERS, LabelledFile
from .packed import PACKED, unpacked, unpacked_name
from .unreadable import needs_extra, reading

# Any other ending is taken for delimited text.
ENDINGS = {
    "Parquet": (".parquet", ".parq", ".pq", ".parquet.gzip", ".parquet.snappy"),
    "Arrow": (".feather", ".ftr", ".arrow", ".ipc", ".arrows"),
    "JSON Lines": (".jsonl", ".ndjson"),
    "spreadsheet": (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"),
    "Stata, SPSS or SAS": tuple(READSTAT_READERS),
    "R": (".rds", ".rdata", ".rda"),
}
UNREAD_ENDINGS = {
    "JSON": (".json",),
    "HDF5": (".h5", ".hdf5", ".hdf"),
    "pickle": (".pkl", ".pickle"),
    "ORC": (".orc",),
    "Avro": (".avro",),
    "database": (".db", ".sqlite", ".sqlite3", ".duckdb", ".mdb", ".accdb", ".dbf"),
    "NumPy": (".npy", ".npz"),
    "MATLAB": (".mat",),
    "fst or qs": (".fst", ".qs", ".qs2"),
    "document": (".xml", ".html", ".htm", ".pdf", ".doc", ".docx", ".numbers"),
    "tar, 7z or RAR": (".tar", ".tgz", ".7z", ".rar"),
}
# The formats for which each option has a meaning.
OPTIONS = {"sheet": ("spreadsheet", "R"), "encoding": ("text", "Stata, SPSS or SAS", "R")}


def open_file(path: Path, wanted: Sequence[str], sheet: str | None, encoding: str | None) -> Table:
    with reading(path):
        form = _format_of(path)
        for option, value in (("sheet", sheet), ("encoding", encoding)):
            if value is not None and form not in OPTIONS[option]:
                raise DataError(f"{str(path)!r} is in {form} format, which has no {option} to choose. Leave it out.")
        if form == "Parquet":
            from .parquet import ParquetTable

            return ParquetTable.open(path)
        if form == "Arrow":
            open_ipc = pa.ipc.open_stream if path.suffix.lower() == ".arrows" else pa.ipc.open_file
            table = open_ipc(pa.memory_map(str(path))).read_all()
            table.validate()  # the reader takes the file's word for the lengths of its columns
            return ArrowTable(table)
        if form == "JSON Lines":
            return _json_lines(path)
        if form == "spreadsheet":
            with needs_extra("excel", path):
                from .spreadsheets import Sheet

            return Sheet.open(path, wanted, sheet)
        if form == "R":
            with needs_extra("r", path):
                from .r_files import open_r_file

            return open_r_file(path, wanted, sheet, encoding)
        if form == "text":
            from .delimited import DelimitedFile

            return DelimitedFile.open(path, wanted, encoding)
        return LabelledFile.open(path, encoding)


def _json_lines(path: Path) -> Table:
    with unpacked(path) as stream:
        lines = filter(bytes.strip, stream.read().removeprefix(codecs.BOM_UTF8).splitlines())
    frame = pd.DataFrame(json.loads(b"[" + b",\n".join(lines) + b"]"))
    for name, column in frame.items():  # JSON has no type for dates, and writes them so
        if pd.api.types.infer_dtype(column) == "string" and column.dropna().str.match(r"\d{4}-\d\d-\d\d(T|$)").all():
            frame[name] = pd.to_datetime(column, format="ISO8601", utc=True)
    return PandasTable(frame)


def _format_of(path: Path) -> str:
    if not path.exists():
        raise DataError(f"There is no file {str(path)!r}.")
    if path.is_dir():
        return "Parquet"
    if not path.is_file():
        raise DataError(f"{str(path)!r} is a pipe or a device, which cannot be read twice. Save it as a file.")
    name = unpacked_name(path).lower()
    form = next((form for form, endings in (ENDINGS | UNREAD_ENDINGS).items() if name.endswith(endings)), "text")
    if form in UNREAD_ENDINGS:
        raise DataError(
            f"{str(path)!r} is in {form} format, which is not read. Save it as CSV, Parquet or JSON Lines (.jsonl)."
        )
    if path.suffix.lower() in PACKED and form not in ("text", "JSON Lines"):
        raise DataError(f"{str(path)!r} holds a compressed {form} file. Unpack it first.")
    return form
