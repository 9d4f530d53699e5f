"""CSV and its relatives, as spreadsheets and people save them."""

import codecs
import csv
import io
import math
import re
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path
from statistics import mode

import charset_normalizer
import pyarrow as pa
import pyarrow.csv as arrow_csv

from ..errors import DataError
from ..progress import track
from .chunks import Reading, Unlabelled, untyped
from .margins import BLANKS, Body, is_remark
from .names import CHARACTERS_SHOWN, HEADER_SEARCH_ROWS, find_header
from .packed import unpacked
from .spelling import Spelling, matches
from .streams import FileSource, batch_rows, read_ahead
from .unreadable import reading

SEPARATORS = ",;\t| "
# In order of preference: nearly any bytes are valid Windows-1252, and hardly any are UTF-8 by chance.
ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]
# Western words hardly have three accented letters in a row; those of other alphabets, misread, nearly all do.
OTHER_ALPHABET = re.compile("[À-ÿ]{3,}|[¡-ÿ]{4,}")
# Holds the header of a table with 100,000 columns, and is quick to search.
HEAD_BYTES = 2**21
# Arrow parses a block at a time, and a row must fit in one: 1 MB, or this much for each column.
BLOCK_BYTES, BLOCK_BYTES_A_COLUMN = 2**20, 2**10
# Arrow's regular expressions cannot count further than this.
MOST_REPEATS = 1000
NAME_EVERY_COLUMN = "give every column a name (R's write.table leaves its row names without one)"


@dataclass(frozen=True)
class DelimitedFile(Unlabelled):
    path: Path
    encoding: str
    separator: str
    header: Sequence[str]
    lines_to_skip: int
    padded: bool  # the rows end with a separator that the header lacks
    notes: Sequence[str]

    @classmethod
    def open(cls, path: Path, wanted: Sequence[str], encoding: str | None) -> "DelimitedFile":
        """The separator and the header row are those that bring out the `wanted` names."""
        with unpacked(path) as stream:
            head = stream.read(HEAD_BYTES)
            while head[-1:] >= b"\x80" and (rest := stream.read(4)):  # do not cut a character in two
                head += rest
        assumed = encoding or _usual_encoding(path, head)
        text = codecs.getincrementaldecoder(assumed)().decode(head).removeprefix("\ufeff")
        guessed = assumed == "cp1252" and not encoding
        if guessed and (word := OTHER_ALPHABET.search(text)):
            raise DataError(
                f"{str(path)!r} is not in UTF-8, and in Windows-1252 it holds {word[0][:CHARACTERS_SHOWN]!r}. Name its "
                "encoding, such as 'cp1251' for Cyrillic, or 'cp1252' if that text is right."
            )
        lines = list(islice(io.StringIO(text, newline=None), HEADER_SEARCH_ROWS))
        found = {mark: find_header((row for row, _ in _rows(lines, mark)), wanted) for mark in SEPARATORS}
        # Any sentence has many words, so spaces separate only where they bring out more of the names.
        separator = max(found, key=lambda mark: found[mark][0] if mark != " " else (found[mark][0][0], 0))
        (_, filled), number = found[separator]
        if not filled:
            raise DataError(f"{str(path)!r} is empty.")
        (header, skip), *below = islice(_rows(lines, separator), number, None)
        fitted = _as_wide_as(header, [row for row, _ in below if row])
        notes = ["The file is not in UTF-8, and was read as Windows-1252; set encoding if that is wrong."] * guessed
        return cls(path, assumed, separator, fitted, skip, len(fitted) > len(header), notes)

    def select(self, positions: Mapping[str, int], readings: Mapping[str, Reading]) -> FileSource:
        read = {position: i for i, position in enumerate(sorted({0, *positions.values(), len(self.header) - 1}))}
        columns = {name: read[position] for name, position in positions.items()}
        readings = untyped(readings, readings)
        body = Body(self.path, columns, readings)
        scout = Body(self.path, columns, readings)  # reads on only while some spelling is in doubt
        with (
            closing(read_ahead(self._tables(list(read), body.skip))) as tables,
            closing(self._tables(list(read), scout.skip)) as again,
        ):
            batches = body.batches(track(tables, f"Reading {self.path.name}"))
            first = list(islice(batches, 1))
            spelling = Spelling.of(first[0] if first else {}, readings, point_may_group=self.separator == ";")
            source = body.source(chain(first, batches), spelling.settled(scout.batches(again)))
        return replace(source, notes=[*self.notes, *source.notes])

    def _tables(self, positions: Sequence[int], skip: Callable[[str], None]) -> Generator[pa.Table, None, None]:
        """The columns at `positions`, as text. The last is the file's last."""
        chosen = list(map(str, positions))
        faults: list[arrow_csv.InvalidRow] = []

        def judge(row: arrow_csv.InvalidRow) -> str:
            if not is_remark(next(csv.reader([row.text], delimiter=self.separator), []), len(self.header)):
                faults.append(row)
                return "error"
            if row.text.strip(BLANKS + self.separator):
                skip(row.text)
            return "skip"

        layout = arrow_csv.ReadOptions(
            skip_rows=self.lines_to_skip,
            column_names=[str(i) for i in range(len(self.header))],
            encoding=self.encoding,
            block_size=max(BLOCK_BYTES, BLOCK_BYTES_A_COLUMN * len(self.header)),
            use_threads=False,
        )
        dialect = arrow_csv.ParseOptions(delimiter=self.separator, newlines_in_values=True, invalid_row_handler=judge)
        as_text = arrow_csv.ConvertOptions(include_columns=chosen, column_types=dict.fromkeys(chosen, pa.string()))
        with reading(self.path):
            try:
                with unpacked(self.path) as stream, arrow_csv.open_csv(stream, layout, dialect, as_text) as blocks:
                    for table in _joined(blocks, batch_rows(len(chosen))):
                        self._check_last_column(table.column(len(chosen) - 1))
                        yield table
            except pa.ArrowInvalid as error:
                if faults:
                    raise self._uneven(faults[0]) from error
                if re.search("invalid UTF8|\ufffd", str(error)):
                    raise DataError(
                        f"The first {HEAD_BYTES >> 20} MB of {str(self.path)!r} read as UTF-8, but a later row is in "
                        "another encoding, such as Windows-1252. Name that as encoding, or save the file as UTF-8."
                    ) from error
                if not re.search("Empty CSV|Could not skip", str(error)):  # a header alone is a table with no rows
                    raise

    def _uneven(self, row: arrow_csv.InvalidRow) -> DataError:
        if self.separator == " " and "  " in row.text:
            cure = "Columns that are lined up with spaces cannot be read. Save the table as CSV"
        elif row.actual_columns < row.expected_columns:
            cure = "The file may be cut short. Complete or delete that row"
        else:
            cure = f"Put quotes around any cell that holds {self.separator!r}, and {NAME_EVERY_COLUMN}"
        cells = "1 cell" if row.actual_columns == 1 else f"{row.actual_columns:,} cells"
        return DataError(
            f"Row {row.number:,} of {str(self.path)!r} has {cells}, but the header has {row.expected_columns:,}: "
            f"{row.text[:CHARACTERS_SHOWN]!r}. {cure}."
        )

    def _check_last_column(self, last: pa.ChunkedArray) -> None:
        """Two faults leave the count of cells right: a column with no name, and a quote that is never closed."""
        if self.padded and (filled := matches(last, r"\S")).any():
            raise DataError(
                f"The rows of {str(self.path)!r} have more cells than its header, and end with values such as "
                f"{last[int(filled.argmax())].as_py()[:CHARACTERS_SHOWN]!r}. Check the header, and {NAME_EVERY_COLUMN}."
            )
        mark = re.escape(self.separator)
        cells = f"(([^\n {mark}][^\n{mark}]*)?{mark})"  # in prose, a space follows the mark
        swallowed = matches(last, f"[\r\n]{cells}{{{min(len(self.header) - 1, MOST_REPEATS)}}}")
        if swallowed.any():
            cell = last[int(swallowed.argmax())].as_py()
            raise DataError(
                f"In {str(self.path)!r}, a quotation mark opens before {cell[:CHARACTERS_SHOWN]!r} and takes in the "
                "rows after it. Close the quotation, or remove the mark."
            )


def _usual_encoding(path: Path, head: bytes) -> str:
    valid = charset_normalizer.from_bytes(head, cp_isolation=ENCODINGS, threshold=math.inf)  # tables look messy
    match = min(valid, key=lambda each: ENCODINGS.index(each.encoding), default=None)
    if match is None or "\0" in str(match):
        raise DataError(
            f"{str(path)!r} is not text in UTF-8, Windows-1252 or UTF-16 with a byte-order mark, or holds NUL "
            "characters. Name its encoding if it is text, or else give it the usual ending of its format."
        )
    return str(match.encoding)


def _rows(lines: list[str], separator: str) -> Iterator[tuple[list[str], int]]:
    """Each row's cells, and the number of the line on which it ends."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=separator != " ")
    with suppress(csv.Error):  # under the wrong separator, a wide row is one overlong cell
        for row in reader:
            yield row, reader.line_num


def _as_wide_as(header: list[str], rows: Sequence[Sequence[str]]) -> list[str]:
    """Some programs end the header, or every other line, with a separator."""
    width = mode(map(len, rows)) if rows else len(header)
    if any(cell.strip() for cell in header[width:]) or any(cell.strip() for row in rows for cell in row[len(header) :]):
        return header
    return (header + [""] * width)[:width]


def _joined(blocks: Iterable[pa.RecordBatch], rows: int) -> Iterator[pa.Table]:
    held = []
    for block in blocks:
        held.append(block)
        if sum(map(len, held)) >= rows:
            yield pa.Table.from_batches(held)
            held = []
    if held:
        yield pa.Table.from_batches(held)
