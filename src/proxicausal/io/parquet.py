"""A Parquet file, or a folder of them, read a batch at a time."""

import base64
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as parquet

from ..errors import DataError
from ..progress import track
from .chunks import Cells, Chunk, Reading, Unlabelled
from .frames import arrow_cells, as_categories, pandas_categories
from .names import digits_in_order
from .spelling import Spelling, is_text
from .streams import FileSource, batch_rows, numbered
from .unreadable import reading
from .vectors import is_vector

# Each column is read through a buffer of this size, so that a huge row group is never held whole.
BUFFER_BYTES = 2**16
# The folders of these tables keep the files of deleted and replaced rows; each leaves a mark of its own.
VERSIONED_TABLES = {"_delta_log": "a Delta", ".hoodie*": "a Hudi", "metadata/*.metadata.json": "an Iceberg"}
# Markers such as _SUCCESS, and documents. Any other file must be a part, so that a damaged one is noticed.
_NO_PART = re.compile(r"[._].*|(readme|licen[cs]e)(\.\w+)?|[^=]*\.(md|rst|txt|json|ya?ml|log|pdf|html)", re.IGNORECASE)


@dataclass(frozen=True)
class Stretch:
    """Consecutive row groups of one file. It is small, and can be read on any machine that sees the file.

    Attributes:
        stamp: The file's size and time when it was opened, to show that it has not changed.
        constants: The values in the names of its folders, such as `year=2020`.
        groups: The number of rows in each row group, by the group's position in the file.
        start: The number of its first row in the whole table.
    """

    path: Path
    stamp: tuple[int, int]
    constants: Mapping[str, str | None]
    groups: Mapping[int, int]
    start: int

    @property
    def stop(self) -> int:
        return self.start + sum(self.groups.values())

    def split(self, rows: int) -> Iterator["Stretch"]:
        """Pieces that end with the row group which brings them to `rows`."""
        groups: dict[int, int] = {}
        start = stop = self.start
        last = self.stop
        for group, size in self.groups.items():
            groups[group] = size
            stop += size
            if stop - start >= rows or stop == last:
                yield replace(self, groups=groups, start=start)
                groups, start = {}, stop

    def batches(self, columns: Mapping[str, str], skip: int = 0) -> Iterator[Cells]:
        """The stored `columns` under the names that key them, without the first `skip` rows."""
        groups = list(self.groups)
        while groups and skip >= self.groups[groups[0]]:
            skip -= self.groups[groups.pop(0)]
        if not groups:
            return
        stored = [name for name in dict.fromkeys(columns.values()) if name not in self.constants]
        with reading(self.path):
            if _stamp(self.path) != self.stamp:
                raise DataError(f"{str(self.path)!r} changed while it was being read. Run the analysis again.")
            options = {"buffer_size": BUFFER_BYTES, "pre_buffer": False, "page_checksum_verification": True}
            with parquet.ParquetFile(self.path, **options) as file:
                width = len(columns) + _elements_a_row(file, groups[0], stored)
                for batch in file.iter_batches(batch_rows(width), groups, stored, use_threads=False):
                    if skip < len(batch):
                        yield self._cells(batch.slice(skip), columns)
                    skip = max(skip - len(batch), 0)

    def _cells(self, batch: pa.RecordBatch, columns: Mapping[str, str]) -> Cells:
        found = dict(zip(batch.schema.names, batch.columns, strict=True))
        for name in self.constants.keys() & columns.values():
            found[name] = pa.repeat(pa.scalar(self.constants[name], pa.string()), len(batch))
        return {name: arrow_cells(pa.chunked_array([found[stored]])) for name, stored in columns.items()}


@dataclass(frozen=True)
class ChosenColumns:
    """Chosen columns, and how their cells are read."""

    columns: Mapping[str, str]
    readings: Mapping[str, Reading]
    spelling: Spelling

    def chunks(self, stretches: Sequence[Stretch], start: int = 0) -> Iterator[Chunk]:
        """The rows of `stretches` from number `start` on."""
        for stretch in stretches:
            first = max(start, stretch.start)
            batches = stretch.batches(self.columns, first - stretch.start)
            yield from numbered(batches, self.readings, self.spelling, first)


@dataclass(frozen=True)
class ParquetTable(Unlabelled):
    """`schemas` holds each different schema among the parts, by the first part that has it."""

    parts: Sequence[Stretch]
    schemas: Mapping[Path, pa.Schema]
    categorical: Collection[str]

    @classmethod
    def open(cls, path: Path) -> "ParquetTable":
        """Read the footer of every part, so that a damaged one stops the fit before it starts."""
        parts: list[Stretch] = []
        schemas: dict[Path, pa.Schema] = {}
        categorical: set[str] = set()
        files = _parts_of(path) if path.is_dir() else [path]
        if not files:
            raise DataError(f"The folder {str(path)!r} holds no Parquet files.")
        for file in track(files, "Opening the parts", len(files)):
            folders = [name.split("=", 1) for name in file.relative_to(path).parts[:-1] if "=" in name]
            constants = {unquote(k): None if v == "__HIVE_DEFAULT_PARTITION__" else unquote(v) for k, v in folders}
            with reading(file), parquet.ParquetFile(file) as opened:
                groups = {i: opened.metadata.row_group(i).num_rows for i in range(opened.num_row_groups)}
                stored = opened.schema_arrow
                fields = [field for field in stored if field.name not in constants]
                parts.append(Stretch(file.absolute(), _stamp(file), constants, groups, parts[-1].stop if parts else 0))
                schema = pa.schema([*fields, *((name, pa.string()) for name in constants)])
                if schema not in schemas.values():
                    schemas[file] = schema
                categorical |= pandas_categories(stored) | _arrow_categories(opened.metadata.metadata or {})
        return cls(parts, schemas, categorical)

    @property
    def header(self) -> Sequence[str]:
        first, *others = (schema.names for schema in self.schemas.values())
        known = set(first)
        return [*first, *dict.fromkeys(name for names in others for name in names if name not in known)]

    def select(self, positions: Mapping[str, int], readings: Mapping[str, Reading]) -> FileSource:
        return FileSource.rereading(partial(self.choose(positions, readings).chunks, self.parts), self.parts[-1].stop)

    def choose(self, positions: Mapping[str, int], readings: Mapping[str, Reading]) -> ChosenColumns:
        header = self.header
        columns = {name: header[i] for name, i in positions.items()}
        readings = as_categories(readings, columns, self.categorical)
        text = {name: of for name, of in columns.items() if self._kind(of) == "text" and readings[name].spells_values}
        batches = (cells for part in self.parts if text for cells in part.batches(text))
        return ChosenColumns(columns, readings, Spelling.of(next(batches, {}), readings).settled(batches))

    def _kind(self, name: str) -> str | None:
        """What a column holds, which must be the same in every part."""
        kinds: dict[str, str] = {}
        for path, schema in self.schemas.items():
            position = schema.get_field_index(name)
            if position < 0:
                raise DataError(f"{str(path)!r} has no column {name!r}. Every part must hold the named columns.")
            kind = schema.field(position).type
            kind = kind.value_type if pa.types.is_dictionary(kind) else kind
            if not pa.types.is_null(kind):
                kinds.setdefault(
                    "text" if is_text(kind) else "times" if pa.types.is_temporal(kind) else "numbers", str(path)
                )
        if len(kinds) > 1:
            found = " but ".join(f"{kind} in {path!r}" for kind, path in kinds.items())
            raise DataError(f"Column {name!r} holds {found}. Save every part with the same types.")
        return next(iter(kinds), None)


def _elements_a_row(file: parquet.ParquetFile, group: int, names: Collection[str]) -> int:
    """Of the vectors among these columns."""
    lists = tuple(f"{field.name}." for field in file.schema_arrow if is_vector(field.type) and field.name in names)
    held = file.metadata.row_group(group)
    leaves = map(held.column, range(held.num_columns if lists else 0))
    return sum(leaf.num_values for leaf in leaves if leaf.path_in_schema.startswith(lists)) // max(held.num_rows, 1)


def _arrow_categories(notes: Mapping[bytes, bytes]) -> set[str]:
    """Arrow notes the schema that it was given, but restores only its dictionaries of text."""
    written = notes.get(b"ARROW:schema")
    fields = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(written))) if written else ()
    return {field.name for field in fields if pa.types.is_dictionary(field.type)}


def _parts_of(folder: Path) -> list[Path]:
    """The files that hold the rows; part 2 comes before part 10."""
    for mark, kind in VERSIONED_TABLES.items():
        if any(folder.glob(mark)):
            raise DataError(f"{str(folder)!r} is {kind} table, whose files include deleted rows. Export it as Parquet.")
    if any(entry.is_file() for entry in (folder / "_temporary").rglob("*")):
        raise DataError(f"{str(folder)!r} has unfinished parts in '_temporary'. Let its writer end, or write it again.")
    files = []
    with reading(folder):
        for entry in sorted(folder.iterdir(), key=lambda entry: digits_in_order(entry.name)):
            if not _NO_PART.fullmatch(entry.name):
                files += _parts_of(entry) if entry.is_dir() else [entry]
    return files


def _stamp(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_size, int(status.st_mtime)
