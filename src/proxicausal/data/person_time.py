"""Rows that were never at risk, which say nothing about a rate."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ..io.chunks import Chunk, Coded, Source
from ..numerics.arrays import Array
from ..numerics.merging import Mergeable


@dataclass(frozen=True)
class AtRisk:
    """A source without the rows in which both `columns`, the person-time and the events, are 0."""

    source: Source
    columns: Sequence[str]

    @property
    def notes(self) -> Sequence[str]:
        return self.source.notes

    def reduce(self, summarise: Callable[[Chunk], Mergeable], chunk_rows: int) -> Mergeable:
        return self.source.reduce(partial(_summarise_others, self.columns, summarise), chunk_rows)

    def head(self, size: int) -> Chunk:
        chunk = self.source.head(size)
        return chunk[~_never_at_risk(self.columns, chunk)]

    def dropped(self, counts: str | None, chunk_rows: int) -> int:
        """How many rows are left out, each counted as often as it occurs."""
        return round(self.source.reduce(partial(_count, self.columns, counts), chunk_rows))


def _never_at_risk(names: Sequence[str], chunk: Chunk) -> Array:
    columns = [chunk.columns[name] for name in names]
    return np.all([np.zeros(len(chunk), bool) if isinstance(each, Coded) else each == 0 for each in columns], axis=0)


def _summarise_others(names: Sequence[str], summarise: Callable[[Chunk], Any], chunk: Chunk) -> Any:
    gone = _never_at_risk(names, chunk)
    return None if gone.all() else summarise(chunk[~gone] if gone.any() else chunk)


def _count(names: Sequence[str], counts: str | None, chunk: Chunk) -> float:
    gone = _never_at_risk(names, chunk)
    return float(gone.sum() if counts is None else np.nansum(np.asarray(chunk.columns[counts])[gone]))
