"""Dask: the same block functions, run where the partitions are. Only their summaries travel."""

import glob
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import Any

import dask
import pandas as pd
from dask.base import get_scheduler
from dask.diagnostics import ProgressBar

from ..errors import DataError
from ..numerics.merging import Mergeable, merge_all
from ..progress import QUIET_SECONDS, track
from .chunks import Chunk, Reading, Table, Unlabelled
from .frames import pandas_cells
from .parquet import ParquetTable, Stretch
from .spelling import Spelling
from .streams import batch_rows, numbered

# Summaries are merged on the workers, this many at a time, so that no machine holds them all.
FAN_IN = 16
# A task of this many rows takes far longer than the scheduler does to hand it out.
TASK_ROWS = 2**18


@dataclass(frozen=True)
class Part:
    """A task's share of the rows: `chunks(*inputs)`, where Dask computes the `inputs`."""

    chunks: Callable[..., Iterable[Chunk]]
    inputs: Sequence[Any] = ()

    def task(self, use: Callable[[Iterable[Chunk]], Any]) -> Any:
        return dask.delayed(partial(_use_part, self.chunks, use))(*self.inputs)


@dataclass(frozen=True)
class DaskSource:
    """Parts in row order. Every task can be run again, so a lost worker costs only time."""

    parts: Sequence[Part]
    notes: Sequence[str] = ()

    def reduce(self, summarise: Callable[[Chunk], Mergeable], chunk_rows: int) -> Mergeable:
        tasks = [part.task(partial(_summarise_part, summarise, chunk_rows)) for part in self.parts]
        while len(tasks) > FAN_IN:
            step = min(FAN_IN, -(-len(tasks) // FAN_IN))  # leaves enough tasks for the progress bar to count
            tasks = [dask.delayed(merge_all)(tasks[i : i + step]) for i in range(0, len(tasks), step)]
        return merge_all(_compute(tasks))

    def head(self, size: int) -> Chunk:
        return self.parts[0].task(lambda chunks: next(iter(chunks))[:size]).compute()


def _compute(tasks: Sequence[Any]) -> Sequence[Any]:
    """`dask.compute`, with a progress bar on a terminal. Dask's own bar sees only the local schedulers."""
    client: Any = getattr(get_scheduler(), "__self__", None)
    if hasattr(client, "gather"):
        futures = client.compute(list(tasks))
        for future in track(futures, "Passing over the rows", len(futures)):
            if future.exception():
                break
        return list(client.gather(futures))
    shown = sys.stderr is not None and sys.stderr.isatty()
    with ProgressBar(minimum=QUIET_SECONDS, out=sys.stderr) if shown else nullcontext():
        return list(dask.compute(*tasks))


def _use_part(chunks: Callable[..., Iterable[Chunk]], use: Callable[[Iterable[Chunk]], Any], *inputs: Any) -> Any:
    return use(chunks(*inputs))


def _summarise_part(summarise: Callable[[Chunk], Mergeable], chunk_rows: int, chunks: Iterable[Chunk]) -> Mergeable:
    return merge_all(summarise(piece) for chunk in chunks for piece in chunk.split(chunk_rows))


@dataclass(frozen=True)
class DaskTable(Unlabelled):
    frame: Any

    @property
    def header(self) -> Sequence[str]:
        return [str(name) for name in self.frame.columns]

    def select(self, positions: Mapping[str, int], readings: Mapping[str, Reading]) -> DaskSource:
        """One pass counts each partition's rows, which gives every row its number in the whole table."""
        order = {position: i for i, position in enumerate(sorted(set(positions.values())))}
        partitions = self.frame[list(self.frame.columns[list(order)])].to_delayed()
        chosen = {name: order[position] for name, position in positions.items()}
        survey = dask.delayed(partial(_survey, chosen, readings))
        try:
            sizes, spellings = zip(*_surveyed([survey(partition) for partition in partitions]), strict=True)
        except DataError:
            self._name_damaged_file()
            raise
        read = partial(_read_partition, chosen, readings, merge_all(spellings))
        spans = zip(partitions, accumulate(sizes), sizes, strict=True)
        return DaskSource([Part(partial(read, range(stop - size, stop)), [each]) for each, stop, size in spans if size])

    def _name_damaged_file(self) -> None:
        """Dask does not say which Parquet file it could not open, and our own reader does."""
        for step in self.frame.expr.walk():
            paths = step.path if type(step).__name__.startswith("ReadParquet") else []
            for pattern in paths if isinstance(paths, list | tuple) else [paths]:
                for path in glob.glob(str(pattern)):
                    ParquetTable.open(Path(path))


def _survey(positions: Mapping[str, int], readings: Mapping[str, Reading], frame: pd.DataFrame) -> tuple[int, Spelling]:
    return len(frame), Spelling.of(pandas_cells(frame, positions), readings)


def _surveyed(surveys: Sequence[Any], first: int = 0) -> Sequence[Any]:
    """Compute a task for each partition. Dask does not say which one failed, so halve until it is found."""
    try:
        return _compute(surveys)
    except Exception as error:  # the frame's graph is the user's own code
        if len(surveys) == 1:
            raise DataError(f"Cannot read partition {first} of the Dask table: {error}") from error
    half = len(surveys) // 2
    return [*_surveyed(surveys[:half], first), *_surveyed(surveys[half:], first + half)]


def _read_partition(
    positions: Mapping[str, int], readings: Mapping[str, Reading], spelling: Spelling, rows: range, frame: pd.DataFrame
) -> Iterable[Chunk]:
    if len(frame) != len(rows):
        raise DataError(
            f"A partition of the Dask table had {len(rows):,} rows, and now has {len(frame):,}. The table must be "
            "the same each time it is computed: persist it, or save it as Parquet."
        )
    return numbered([pandas_cells(frame, positions)], readings, spelling, rows.start)


@dataclass(frozen=True)
class FileOnDask:
    """Workers read Parquet for themselves. Any other file is read here, and its rows are sent once."""

    table: Table

    @property
    def header(self) -> Sequence[str]:
        return self.table.header

    @property
    def labels(self) -> Mapping[str, str]:
        return self.table.labels

    def select(self, positions: Mapping[str, int], readings: Mapping[str, Reading]) -> DaskSource:
        if isinstance(self.table, ParquetTable):
            selection = self.table.choose(positions, readings)
            stretches: Iterable[Stretch] = (piece for part in self.table.parts for piece in part.split(TASK_ROWS))
            return DaskSource([Part(partial(selection.chunks, [each])) for each in stretches if each.stop > each.start])
        source = self.table.select(positions, readings)
        return DaskSource(source.reduce(_send, batch_rows(len(positions))) or [], source.notes)


def _send(chunk: Chunk) -> list[Part]:
    return [Part(lambda held: [held], [dask.delayed(chunk, traverse=False, pure=False).persist()])]
