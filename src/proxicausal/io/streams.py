"""Files of any length: the first rows stay in memory, and the rest are read again on each pass."""

import copy
import pickle
import tempfile
import weakref
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import chain
from typing import TypeVar

from ..errors import DataError
from ..numerics.merging import Mergeable, merge_all
from ..progress import track
from .cells import read_chunk
from .chunks import Cells, Chunk, Reading
from .spelling import Spelling

T = TypeVar("T")

# A file of up to a million rows, and 256 MB of numbers, is read just once. Memory grows no further.
KEPT_ROWS, KEPT_CELLS = 2**20, 2**25
# A read of this many cells (8 MB) is long enough to hide what it costs to start one.
BATCH_CELLS = 2**20
# However wide the table, a read takes enough rows to repay its cost for each column.
BATCH_ROWS = (2**11, 2**16)


def batch_rows(width: int) -> int:
    """A power of two, since Arrow rounds each column's memory up to one."""
    return min(max(BATCH_CELLS >> (width - 1).bit_length(), BATCH_ROWS[0]), BATCH_ROWS[1])


def numbered(
    batches: Iterable[Cells], readings: Mapping[str, Reading], spelling: Spelling, start: int = 0
) -> Iterator[Chunk]:
    """Consecutive batches as chunks, the first row being number `start` of the whole table."""
    for cells in batches:
        if size := len(next(iter(cells.values()))):
            yield read_chunk(cells, readings, spelling, start)
            start += size


def read_ahead(items: Iterator[T]) -> Generator[T, None, None]:
    """Make the next item on another thread while this one is used."""
    with ThreadPoolExecutor(1) as reader:
        coming = reader.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = reader.submit(next, items, None)
            yield item


@dataclass(frozen=True)
class FileSource:
    """The first chunks of a file, and a way to read the others."""

    kept: Sequence[Chunk]
    rest: Callable[[], Iterator[Chunk]]
    rows: int
    notes: Sequence[str] = ()

    @classmethod
    def rereading(cls, read_from: Callable[[int], Iterator[Chunk]], rows: int) -> "FileSource":
        """For a file that can be entered at any row."""
        kept = _first_chunks(read_from(0))
        return cls(kept, lambda: read_from(sum(map(len, kept))), rows)

    @classmethod
    def parsing_once(cls, chunks: Iterator[Chunk]) -> "FileSource":
        """For a file that is slow to parse: what does not stay in memory waits on disk."""
        kept, spool = _first_chunks(chunks), _Spool(chunks)
        return cls(kept, spool.read, sum(map(len, kept)) + spool.rows)

    def reduce(self, summarise: Callable[[Chunk], Mergeable], chunk_rows: int) -> Mergeable:
        whole = sum(map(len, self.kept)) == self.rows
        chunks = self.kept if whole else chain(self.kept, read_ahead(self.rest()))
        about = -(-self.rows // max(map(len, self.kept), default=1))
        shown = track(chunks, "Passing over the rows", about)
        return merge_all(summarise(piece) for chunk in shown for piece in chunk.split(chunk_rows))

    def head(self, size: int) -> Chunk:
        return self.kept[0][:size]


def _first_chunks(chunks: Iterator[Chunk]) -> list[Chunk]:
    kept = []
    rows = 0
    for chunk in chunks:
        # Arrow's buffers lie scattered among larger ones; kept as they are, they would hold half as much again.
        kept.append(replace(chunk, columns={name: copy.copy(column) for name, column in chunk.columns.items()}))
        rows += len(chunk)
        if rows >= KEPT_ROWS or rows * chunk.width >= KEPT_CELLS:
            break
    return kept


class _Spool:
    """Chunks in a temporary file that has no name, so the system removes it however the process ends."""

    def __init__(self, chunks: Iterator[Chunk]) -> None:
        self.rows = 0
        self._starts: list[int] = []
        try:
            for chunk in chunks:
                if not self._starts:
                    self._file = tempfile.TemporaryFile()  # noqa: SIM115 - open for as long as the rows are used
                    weakref.finalize(self, self._file.close)
                self._starts.append(self._file.tell())
                pickle.dump(chunk, self._file, pickle.HIGHEST_PROTOCOL)
                self._file.flush()
                self.rows += len(chunk)
        except OSError as error:
            raise DataError(
                f"The file is too long for memory, and its rows cannot wait in the temporary folder: {error}. "
                "Set TMPDIR to a folder with more room, or save the table as Parquet."
            ) from error

    def read(self) -> Iterator[Chunk]:
        for start in self._starts:
            self._file.seek(start)
            yield pickle.load(self._file)
