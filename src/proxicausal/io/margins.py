"""What people put around a table's rows: blank lines, notes and totals."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as arrow

from ..errors import DataError
from ..numerics.arrays import Array
from ..numerics.merging import merge
from .cells import looks_numeric, read_chunk
from .chunks import Cells, Chunk, Coded, Reading, untyped
from .names import CHARACTERS_SHOWN, listing
from .spelling import Spelling
from .streams import FileSource, numbered

# Notes and totals are looked for in this many of the last rows.
FOOTER_ROWS = 50
# A total may have been summed before its cells were rounded.
TOTAL_TOLERANCE = 1e-3
# A whole number below this may equal the sum of the other rows by chance.
CHANCE_TOTAL = 10
# So may any number, if the other rows are fewer than this.
FEWEST_SUMMED = 3
# A row may equal the means of fewer columns than this by chance.
FEWEST_MEANS = 3
# The last is the mark with which DOS programs end a file.
BLANKS = " \t\x1a"

_SUMMARY_LABEL = re.compile(
    r"(grand |overall |sub-?)?(totals?|sum|count|mean|average|avg|median|min(imum)?|max(imum)?|variance|sd|std|"
    r"(st|std|standard)\.? ?dev(iation|\.)?|summe|gesamt|mittelwert|totaal|totale|somme|moyenne|suma)( ?\(.*\))?:?",
    re.IGNORECASE,
)
_HEADED_NOTE = re.compile(r"#(?!\d)|(notes?|sources?): ", re.IGNORECASE)
_PROSE = re.compile(r"[#*†`].*|.*[^\W\d].*[\s:].*", re.DOTALL)


def is_remark(cells: Sequence[str], width: int) -> bool:
    """Whether a line that lacks the header's `width` is blank, a note or a total, and not a damaged row."""
    filled = [cell for cell in cells if cell.strip(BLANKS)]
    if not filled or (_is_summary_label(filled[0]) and len(cells) < width):
        return True
    sentence = all(cell.startswith(" ") for cell in filled[1:])
    words = not any(looks_numeric(cell.strip()) for cell in filled)
    if _HEADED_NOTE.match(filled[0]):
        return sentence or words
    return sentence and words and _is_note("".join(filled).strip())


def _is_note(text: str) -> bool:
    return _PROSE.fullmatch(text) is not None


class Body:
    """The rows of a sheet or a text file that are data.

    The tables that it is given hold the file's first and last columns, where notes and the labels
    of totals stand, and the named columns. `columns` says where each named one is.
    """

    def __init__(self, path: Path, columns: Mapping[str, int], readings: Mapping[str, Reading]) -> None:
        self._path, self._columns, self._readings = path, columns, readings
        self._skipped: list[str] = []
        self._labelled_totals: list[tuple[str, pa.Table]] = []
        self._last_group = 0  # the rows since the last row's label, if it is one like "Total", was last seen

    def batches(self, tables: Iterable[pa.Table]) -> Iterator[Cells]:
        """The last table joins the one before it, so that a footer is never split or alone."""
        held: list[pa.Table] = []
        for table in filter(len, map(_without_blank_rows, tables)):
            if len(held) == 2:
                yield self._cells(held.pop(0))
            held.append(table)
        if held:
            yield self._cells(self._without_footer(pa.concat_tables(held)))

    def skip(self, line: str) -> None:
        """Record a line that was left out, so that the summary can show it."""
        self._skipped.append(line.strip()[:CHARACTERS_SHOWN])

    def source(self, batches: Iterable[Cells], spelling: Spelling) -> FileSource:
        source = FileSource.parsing_once(self._checked(numbered(batches, self._readings, spelling), spelling))
        if not self._skipped:
            return source
        return replace(source, notes=[f"Lines skipped as notes or totals: {listing(self._skipped)}."])

    def _checked(self, chunks: Iterable[Chunk], spelling: Spelling) -> Iterator[Chunk]:
        """Pass the chunks on. At the end, a total that was left out must add up, and no row kept may."""
        sums: dict[str, float] = {}
        counts: dict[str, int] = {}
        first = None
        for last in chunks:
            first = first or last[:1]
            sums, counts = merge(sums, _sums(last)), merge(counts, _counts(last))
            yield last
        for label, row in self._labelled_totals:
            self._check_total(label, row, sums, spelling)
        if first and last.positions[-1] >= FEWEST_SUMMED:
            for end, row_at_end in (("first", first), ("last", last[-1:])):
                self._refuse_total(end, row_at_end, sums)
                self._refuse_means(end, row_at_end, sums, counts)
            if self._last_group > FEWEST_SUMMED:
                self._refuse_total("last", last[-1:], _sums(last[-self._last_group :]))

    def _cells(self, table: pa.Table) -> Cells:
        return {name: table.column(i) for name, i in self._columns.items()}

    def _without_footer(self, table: pa.Table) -> pa.Table:
        end = len(table)
        while end > max(len(table) - FOOTER_ROWS, 0):
            cells = [column[end - 1].as_py() for column in table.columns]
            labelled = [i for i, cell in enumerate(cells) if _is_summary_label(cell)]
            if labelled:
                label = cells[labelled[0]]
                same = np.flatnonzero(arrow.equal(table.column(labelled[0])[:end], label))
                if len(same) > 1:  # a category like any other, unless it marks the subtotals of groups
                    self._last_group = int(same[-1] - same[-2])
                    break
                self._labelled_totals.append((label, table.slice(end - 1, 1)))
            elif not (isinstance(cells[0], str) and _is_note(cells[0]) and cells[1:] and all(map(_blank, cells[1:]))):
                break
            self.skip(cells[labelled[0] if labelled else 0])
            end -= 1
        return table.slice(0, end)

    def _refuse_total(self, end: str, row: Chunk, sums: Mapping[str, float]) -> None:
        """`sums` include the row itself."""
        values = _sums(row)
        telling = [name for name, value in values.items() if value % 1 or abs(value) >= CHANCE_TOTAL]
        totals = [name for name in telling if _adds_up(values[name], sums[name] - values[name])]
        if len(totals) >= max(2, len(values) / 2):
            raise DataError(
                f"The {end} row of {str(self._path)!r} holds the totals of other rows, such as "
                f"{values[totals[0]]:.12g} in {totals[0]!r}. Delete it and any other rows of summaries."
            )

    def _refuse_means(self, end: str, row: Chunk, sums: Mapping[str, float], counts: Mapping[str, int]) -> None:
        """A year or a date is often near its mean, so every number in the row must be, and several be fractions."""
        values = {name: float(column[0]) for name, column in _numbers(row.columns).items() if column[0] == column[0]}
        fractions = [name for name, value in values.items() if value % 1]
        if len(fractions) >= FEWEST_MEANS and all(_adds_up(values[name] * counts[name], sums[name]) for name in values):
            raise DataError(
                f"The {end} row of {str(self._path)!r} holds the means of the other rows, such as "
                f"{values[fractions[0]]:.12g} in {fractions[0]!r}. Delete it and any other rows of summaries."
            )

    def _check_total(self, label: str, row: pa.Table, sums: Mapping[str, float], spelling: Spelling) -> None:
        cells = {name: cell for name, cell in self._cells(row).items() if name in sums}
        read = read_chunk(cells, untyped(self._readings, cells), spelling).columns if cells else {}
        values = [(name, column[0]) for name, column in _numbers(read).items()]
        given = [_adds_up(value, sums[name]) for name, value in values if value == value]
        if not (any(given) if given else any(_blank(column[0].as_py()) for column in row.columns)):
            raise DataError(
                f"{str(self._path)!r} ends with a row labelled {label!r} that is not the sum of the rows above it. "
                "Delete it and any other rows of summaries, or relabel it if it is data."
            )


def _numbers(columns: Mapping[str, Array | Coded]) -> dict[str, Array]:
    return {name: column for name, column in columns.items() if not isinstance(column, Coded)}


def _sums(chunk: Chunk) -> dict[str, float]:
    with np.errstate(invalid="ignore", over="ignore"):  # infinite cells are reported later, by name
        return {name: float(np.nansum(column, dtype=float)) for name, column in _numbers(chunk.columns).items()}


def _counts(chunk: Chunk) -> dict[str, int]:
    return {name: int(np.count_nonzero(column == column)) for name, column in _numbers(chunk.columns).items()}


def _adds_up(value: float, total: float) -> bool:
    return abs(value - total) <= TOTAL_TOLERANCE * abs(value)


def _blank(cell: object) -> bool:
    return cell is None or (isinstance(cell, str) and not cell.strip())


def _is_summary_label(cell: object) -> bool:
    return isinstance(cell, str) and _SUMMARY_LABEL.fullmatch(cell.strip()) is not None


def _without_blank_rows(table: pa.Table) -> pa.Table:
    blank = np.ones(len(table), dtype=bool)
    for column in table.columns:
        text = pa.types.is_string(column.type)
        blank &= np.asarray(arrow.equal(arrow.ascii_trim_whitespace(column), "") if text else column.is_null())
        if not blank.any():
            return table
    return table.filter(~blank)
