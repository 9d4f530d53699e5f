"""Excel and OpenDocument workbooks."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
from python_calamine import CalamineWorkbook, SheetTypeEnum

from ..errors import DataError
from .cells import as_text
from .chunks import Reading, Unlabelled, untyped
from .margins import Body
from .names import HEADER_SEARCH_ROWS, choose_sheet, find_header
from .spelling import Spelling
from .streams import FileSource


@dataclass(frozen=True)
class Sheet(Unlabelled):
    path: Path
    header: Sequence[str]
    rows: Sequence[Sequence[Any]]

    @classmethod
    def open(cls, path: Path, wanted: Sequence[str], named: str | None) -> "Sheet":
        """The `named` sheet, or the one that holds the `wanted` names, from its header down."""
        merges = path.suffix.lower() != ".ods"  # calamine cannot tell them in that format
        # Given an open file, calamine goes by the content, and exports often have the wrong ending.
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as book:
            names = [each.name for each in book.sheets_metadata if each.typ == SheetTypeEnum.WorkSheet]
            sheets = {name: book.get_sheet_by_name(name, load_merged_cells=merges) for name in names}
        tops = {name: _as_text(sheet.to_python(nrows=HEADER_SEARCH_ROWS)) for name, sheet in sheets.items()}
        headers = {name: find_header(top, wanted) for name, top in tops.items()}
        best = choose_sheet({name: score for name, (score, _) in headers.items()}, named)
        (_, filled), row = headers[best]
        if not filled:
            raise DataError(f"{str(path)!r} is empty.")
        rows = sheets[best].to_python()
        if merges:
            _fill_merged(rows, sheets[best])
        return cls(path, tops[best][row], rows[row + 1 :])

    def select(self, positions: Mapping[str, int], readings: Mapping[str, Reading]) -> FileSource:
        read = {position: i for i, position in enumerate(sorted({0, *positions.values(), len(self.header) - 1}))}
        table = pa.table({str(position): _column([row[position] for row in self.rows]) for position in read})
        mixed = [name for name, i in positions.items() if not all(isinstance(row[i], str) for row in self.rows)]
        readings = untyped(readings, mixed)
        body = Body(self.path, {name: read[position] for name, position in positions.items()}, readings)
        batches = list(body.batches([table]))
        return body.source(batches, Spelling.of(batches[0] if batches else {}, readings))


def _fill_merged(rows: list[list[Any]], sheet: Any) -> None:
    """A cell merged down several rows is stored in the first, and meant for them all."""
    top, left = sheet.start
    for (first, column), (last, _) in sheet.merged_cell_ranges:
        if first >= top and 0 <= column - left < len(rows[0]):
            for row in rows[first - top + 1 : last - top + 1]:
                row[column - left] = rows[first - top][column - left]


def _as_text(rows: Sequence[Sequence[Any]]) -> list[list[str]]:
    return [list(map(as_text, row)) for row in rows]


def _column(cells: Sequence[Any]) -> pa.Array:
    """Cells of several types, such as numbers among text or dates among times, are read as text."""
    kinds = {float if type(cell) is int else type(cell) for cell in cells if cell != ""}
    if len(kinds) > 1 or kinds == {str}:
        return pa.array(map(as_text, cells), pa.string())
    return pa.array([None if cell == "" else cell for cell in cells])
