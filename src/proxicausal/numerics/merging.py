"""Summaries of blocks of rows, and how two of them become one."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, TypeVar

import numpy as np

from .arrays import Array

Mergeable = TypeVar("Mergeable")

# Counting through a range this many times as long as the keys takes no longer than sorting them.
DENSE_RANGE = 16


def merge(first: Any, second: Any) -> Any:
    """Join two summaries without changing either.

    Numbers and arrays add, lists chain, tuples and dicts merge part by part, `None` is empty,
    and any other summary brings its own `merge` method.
    """
    if first is None or second is None:
        return second if first is None else first
    if hasattr(first, "merge"):
        return first.merge(second)
    if isinstance(first, tuple):
        return tuple(merge(a, b) for a, b in zip(first, second, strict=True))
    if isinstance(first, dict):
        return {key: merge(first.get(key), second.get(key)) for key in first | second}
    return first + second


def merge_all(summaries: Iterable[Mergeable]) -> Mergeable:
    """Join summaries in order; `None` if there are none."""
    return reduce(merge, summaries, None)  # type: ignore[arg-type, return-value]


@dataclass(frozen=True)
class KeyedSums:
    """Rows summed by an integer key, such as a cluster or a cell of a sparse table.

    Parts are added up only when they have come to outweigh the first, so the time is linear in
    the rows and the memory in the keys.
    """

    parts: tuple[tuple[Array, Array], ...]

    @classmethod
    def of(cls, keys: Array, values: Array) -> "KeyedSums":
        """`values` has one row a key."""
        return cls((_sum_by_key([keys], [values]),))

    def merge(self, other: "KeyedSums") -> "KeyedSums":
        joined = KeyedSums(self.parts + other.parts)
        pending = sum(len(keys) for keys, _ in joined.parts[1:])
        return KeyedSums((joined.totals(),)) if pending > 2 * len(self.parts[0][0]) else joined

    def totals(self) -> tuple[Array, Array]:
        """The distinct keys in rising order, and the sum for each."""
        if len(self.parts) == 1:
            return self.parts[0]
        return _sum_by_key(*zip(*self.parts, strict=True))

    def times(self, factor: float) -> Array:
        """The sums times a factor, in one new array."""
        sums = self.totals()[1]
        return np.asarray(np.multiply(sums, factor, out=sums if len(self.parts) > 1 else None))


def _ranked(keys: Array) -> tuple[Array, Array]:
    """The distinct keys in order, and each key's place among them. Whole numbers that lie close need no sorting."""
    if keys.dtype != np.int64 or not len(keys) or int(keys.max()) - int(low := keys.min()) > DENSE_RANGE * len(keys):
        return np.unique(keys, return_inverse=True)
    offsets = keys - low
    present = np.zeros(offsets.max() + 1, dtype=bool)
    present[offsets] = True
    distinct, places = np.flatnonzero(present), np.empty(len(present), dtype=np.intp)
    places[distinct] = np.arange(len(distinct))
    return distinct + low, places[offsets]


def _sum_by_key(keys: Sequence[Array], values: Sequence[Array]) -> tuple[Array, Array]:
    """Parts are joined a column at a time, so that they are never all copied."""
    distinct, position = _ranked(np.concatenate(keys))
    sums = np.empty((values[0].shape[1], len(distinct)))
    for total, *pieces in zip(sums, *(each.T for each in values), strict=True):
        total[:] = np.bincount(position, np.concatenate(pieces) if pieces[1:] else pieces[0], len(distinct))
    return distinct, sums.T


@dataclass(frozen=True)
class Moments:
    """Each column's weighted mean, spread and range, merged without cancellation.

    Attributes:
        observed: For each column, the weight of the rows in which it is not NaN.
    """

    weight: float
    mean: Array
    squares: Array
    low: Array
    high: Array
    observed: Array

    @classmethod
    def of(cls, columns: Array, weight: Array | None) -> "Moments":
        """`columns` has one row a variable, and is overwritten."""
        low, high = columns.min(axis=1), columns.max(axis=1)
        share = np.ones(columns.shape[1]) if weight is None else weight
        observed, holes = np.full(len(columns), share.sum()), None
        if np.isnan(low).any():
            low, high = np.fmin.reduce(columns, axis=1), np.fmax.reduce(columns, axis=1)
            holes = np.isnan(columns)
            observed, columns[holes] = ~holes @ share, 0
        # Infinite and huge cells are reported from the range, by the caller.
        with np.errstate(invalid="ignore", over="ignore"):
            mean = columns @ share / _or_one(observed)
            columns -= mean[:, None]
            if holes is not None:
                columns[holes] = 0
            squares = np.vecdot(columns, columns if weight is None else columns * weight)
        return cls(float(share.sum()), mean, squares, low, high, observed)

    def merge(self, other: "Moments") -> "Moments":
        observed = self.observed + other.observed
        with np.errstate(invalid="ignore", over="ignore"):
            step, share = other.mean - self.mean, other.observed / _or_one(observed)
            squares = self.squares + other.squares + step**2 * (self.observed * share)
            ends = np.fmin(self.low, other.low), np.fmax(self.high, other.high)
            return Moments(self.weight + other.weight, self.mean + step * share, squares, *ends, observed)

    @property
    def spread(self) -> Array:
        return np.sqrt(self.squares / _or_one(self.observed))


def _or_one(weights: Array) -> Array:
    return np.where(weights > 0, weights, 1)


def scramble(values: Array, seed: int) -> Array:
    """A well-mixed 64-bit hash of integers and a seed (the SplitMix64 output function)."""
    mixed = values.astype(np.uint64) + np.uint64((seed + 1) * 0xD1B54A32D192ED03 % 2**64)
    mixed *= np.uint64(0x9E3779B97F4A7C15)
    for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        mixed ^= mixed >> np.uint64(shift)
        mixed *= np.uint64(multiplier)
    return mixed ^ (mixed >> np.uint64(31))
