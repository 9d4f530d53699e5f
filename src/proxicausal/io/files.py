"""Files, by their ending. Each reader is imported only when it is needed."""

from collections.abc import Sequence
from pathlib import Path

from ..errors import DataError
from .chunks import Table
from .labelled import LabelledFile
from .unreadable import needs_extra, reading

PARQUET = (".parquet", ".parq", ".pq", ".parquet.gzip", ".parquet.snappy")
SPREADSHEETS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
READSTAT_READERS = {".sav": "read_sav", ".zsav": "read_sav", ".sas7bdat": "read_sas7bdat", ".xpt": "read_xport"}


def open_file(path: Path, wanted: Sequence[str]) -> Table:
    ending = path.suffix.lower()
    with reading(path):
        if not path.exists():
            raise DataError(f"There is no file {str(path)!r}.")
        if path.name.lower().endswith(PARQUET) or path.is_dir():
            from .parquet import ParquetTable

            return ParquetTable.open(path)
        if not path.is_file():
            raise DataError(f"{str(path)!r} is a pipe or a device, which cannot be read twice. Save it as a file.")
        if ending in SPREADSHEETS:
            with needs_extra("excel", path):
                from .spreadsheets import Sheet

            return Sheet.open(path, wanted)
        if ending == ".dta":
            return LabelledFile.stata(path)
        if ending in READSTAT_READERS:
            return LabelledFile.readstat(path, READSTAT_READERS[ending])
        from .delimited import DelimitedFile

        return DelimitedFile.open(path, wanted)
