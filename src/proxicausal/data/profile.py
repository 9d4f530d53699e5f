"""The first pass: which rows are complete, and what each column holds."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, NoReturn

import numpy as np

from ..errors import DataError
from ..io.cells import looks_numeric
from ..io.chunks import Chunk, Coded, Column, is_missing
from ..numerics.arrays import Array
from ..numerics.merging import KeyedSums, Moments, merge

# A thousand sites or diagnoses are more than studies adjust for; indicators for more would not fit in memory.
MAX_LEVELS = 1000
# A numeric column with no more values than this may be a set of codes, so its values are counted.
FEW_VALUES = 50
MISSING_LEVEL = "(missing)"
# What a stack of imputed tables adds to each row: its table, its place in that, and a number for its person
# that does not depend on the order of the rows. No table's column can have these names.
TABLE, PLACE, PERSON = STACK_COLUMNS = "\0table", "\0place", "\0person"


@dataclass(frozen=True)
class SamplingColumns:
    """The columns that say how the rows were drawn, by the names under which they are read."""

    weights: str | None = None
    counts: str | None = None
    cluster: tuple[str, ...] = ()
    time: str | None = None
    strata: str | None = None
    replicate_weights: tuple[str, ...] = ()
    subset: str | None = None

    @property
    def names(self) -> list[str]:
        single = self.weights, self.counts, self.time, self.strata, self.subset
        return [*filter(None, single), *self.cluster, *self.replicate_weights]


@dataclass(frozen=True)
class Tally:
    """How often each value occurs. `counts` is `None` once the values are too many to list."""

    counts: Counter[Any] | None
    limit: int
    sample: tuple[Any, ...] = ()  # some of the values, where they are too many
    declared: tuple[Any, ...] = ()
    ordered: bool = False

    @property
    def labels(self) -> list[Any]:
        """The values, or some of them."""
        return [label for label in self.counts or self.sample if label != MISSING_LEVEL]

    def merge(self, other: "Tally") -> "Tally":
        if self.counts is None or other.counts is None:
            return self if self.counts is None else other
        counts = self.counts + other.counts
        if len(counts) > self.limit:
            return Tally(None, self.limit, tuple(counts))
        return Tally(counts, self.limit, (), tuple(dict.fromkeys(self.declared + other.declared)), self.ordered)


@dataclass(frozen=True)
class Profile:
    """Sums over the complete rows; `dropped` and `missing` count the others. Rows count by `counts`."""

    dropped: float = 0
    missing: Mapping[str, float] = field(default_factory=dict)
    incomplete: frozenset[str] = frozenset()  # the columns that make rows unusable
    coded: frozenset[str] = frozenset()
    numeric: frozenset[str] = frozenset()
    dates: frozenset[str] = frozenset()
    declared: frozenset[str] = frozenset()  # the columns that are known to hold labels
    marked: frozenset[str] = frozenset()  # those with a written mark for missing
    holes: Mapping[str, float] = field(default_factory=dict)  # missing cells that cost no row
    stored_rows: int = 0
    rows: float = 0
    squared_weight: float = 0
    moments: Moments | None = None  # of every column, in order; zeros for categories
    tallies: Mapping[str, Tally] = field(default_factory=dict)
    keys: Mapping[str, KeyedSums] = field(default_factory=dict)  # the values of the clusters and of the time

    def distinct(self, name: str) -> Array:
        return self.keys[name].totals()[0]

    def merge(self, other: "Profile") -> "Profile":
        def join(mine: Any, theirs: Any) -> Any:
            return mine | theirs if isinstance(mine, frozenset) else merge(mine, theirs)

        return Profile(**{name: join(value, getattr(other, name)) for name, value in vars(self).items()})


def profile_chunk(
    chunk: Chunk,
    sampling: SamplingColumns,
    covariates: Collection[str],
    tallied: Collection[str],
    may_be_missing: Collection[str] = (),
) -> Profile:
    """Profile some rows. A missing category in one of the `covariates` does not cost its row."""
    coded = {name: column for name, column in chunk.columns.items() if isinstance(column, Coded)}
    kinds = {
        "coded": frozenset(coded),
        "numeric": frozenset(chunk.columns.keys() - coded.keys()),
        "dates": chunk.dates,
        "declared": frozenset(name for name, column in coded.items() if column.declared),
        "marked": frozenset(name for name, column in coded.items() if column.marked),
    }
    count = _multipliers(chunk, sampling.counts, "counts")
    weight = _multipliers(chunk, sampling.weights, "weights")
    for keyword, names in (("time", [sampling.time]), ("replicate_weights", sampling.replicate_weights)):
        for text in coded.keys() & names:
            _refuse_text(coded[text], text, keyword)
    numbers = _stack(chunk)

    suspects = [name for name, total in zip(_numeric(chunk), numbers.min(axis=1), strict=True) if total != total]
    suspects += [name for name, column in coded.items() if name not in covariates and column.codes.min() < 0]
    gaps = {name: is_missing(chunk.columns[name]) for name in suspects if name not in may_be_missing}
    occurrences = np.ones(len(chunk)) if count is None else np.nan_to_num(count, nan=1)
    missing = {name: float(occurrences[gap].sum()) for name, gap in gaps.items()}
    dropped = float(occurrences[np.logical_or.reduce(list(gaps.values()))].sum()) if gaps else 0
    for name, multiplier in ((sampling.counts, count), (sampling.weights, weight)):
        if name is not None and multiplier is not None and not multiplier.all():
            gaps[name] = ~(multiplier > 0)
    losses: dict[str, Any] = {"dropped": dropped, "missing": missing, "incomplete": frozenset(gaps), **kinds}
    if gaps:
        keep = ~np.logical_or.reduce(list(gaps.values()))
        if not keep.any():
            return Profile(**losses)
        chunk, numbers, occurrences = chunk[keep], numbers[:, keep], occurrences[keep]
        count, weight = (None if values is None else values[keep] for values in (count, weight))

    total_weight = count if weight is None else occurrences * weight
    return Profile(
        **losses,
        holes={
            name: float(occurrences @ is_missing(chunk.columns[name])) for name in suspects if name in may_be_missing
        },
        stored_rows=len(chunk),
        rows=len(chunk) if count is None else float(count.sum()),
        squared_weight=float(occurrences.sum() if weight is None else occurrences @ weight**2),
        moments=_spread_out(Moments.of(numbers, total_weight), [name not in coded for name in chunk.columns]),
        tallies={
            name: _tally(column, count)
            for name, column in chunk.columns.items()
            if (name in coded or name in tallied) and name not in (*sampling.cluster, sampling.strata, sampling.subset)
        },
        keys={name: _keys(chunk.columns[name]) for name in (*sampling.cluster, sampling.time) if name},
    )


def _numeric(chunk: Chunk) -> dict[str, Array]:
    return {name: column for name, column in chunk.columns.items() if not isinstance(column, Coded)}


def _stack(chunk: Chunk) -> Array:
    return np.array(list(_numeric(chunk).values()), dtype=float).reshape(-1, len(chunk))


def _spread_out(moments: Moments, numeric: list[bool]) -> Moments:
    """Give every column a place, so that chunks merge even if they disagree on which are numbers."""
    full = np.zeros((5, len(numeric)))
    full[:, numeric] = moments.mean, moments.squares, moments.low, moments.high, moments.observed
    return Moments(moments.weight, *full)


def _refuse_text(column: Coded, name: str, keyword: str) -> NoReturn:
    text = next((label for label in column.labels if not looks_numeric(label)), column.labels[0])
    wanted = "numbers or dates" if keyword == "time" else "numbers"
    raise DataError(f"The {keyword} column {name.rstrip()!r} holds {text!r}; it must hold {wanted}.")


def _multipliers(chunk: Chunk, name: str | None, keyword: str) -> Array | None:
    if name is None:
        return None
    column = chunk.columns[name]
    if isinstance(column, Coded):
        _refuse_text(column, name, keyword)
    values = np.asarray(column, dtype=float)
    wrong = (values < 0) | np.isinf(values)
    if wrong.any():
        raise DataError(
            f"The {keyword} column {name!r} holds {values[wrong][0]:g}; {keyword} must be finite and not negative."
        )
    if keyword == "counts" and TABLE not in chunk.columns:
        fractional = ~np.isclose(values, np.rint(values), rtol=1e-9, atol=1e-6, equal_nan=True)
        if fractional.any():
            raise DataError(
                f"The counts column {name!r} holds {values[fractional][0]:g}; counts must be whole numbers. "
                "Give sampling weights as weights."
            )
    return values


def _tally(column: Array | Coded, count: Array | None) -> Tally:
    if isinstance(column, Coded):
        totals = np.bincount(np.add(column.codes, 1, dtype=np.intp), count)
        used = np.flatnonzero(totals[1:])
        if len(used) > MAX_LEVELS:
            return Tally(None, MAX_LEVELS, tuple(column.labels[used].tolist()))
        counts = Counter(dict(zip(column.labels[used].tolist(), totals[1:][used].tolist(), strict=True)))
        if totals[0]:
            counts[MISSING_LEVEL] += totals[0].item()
        declared = tuple(column.labels[: MAX_LEVELS + 1].tolist()) if column.declared else ()
        return Tally(counts, MAX_LEVELS, (), declared, column.ordered)
    if np.isnan(column.min()):
        seen = ~np.isnan(column)
        column, count = column[seen], None if count is None else count[seen]
    if not len(column):
        return Tally(Counter(), FEW_VALUES)
    # A short look settles it for a continuous column.
    if len(set(column[: 2 * FEW_VALUES].tolist())) > FEW_VALUES:
        return Tally(None, FEW_VALUES)
    ordered = np.sort(column.astype(float, copy=False))
    starts = np.flatnonzero(np.concatenate([[True], ordered[1:] != ordered[:-1]]))
    if len(starts) > FEW_VALUES:
        return Tally(None, FEW_VALUES)
    values = ordered[starts].astype(column.dtype)
    totals = np.diff(starts, append=len(column)) if count is None else np.bincount(values.searchsorted(column), count)
    return Tally(Counter(dict(zip(values.tolist(), totals.tolist(), strict=True))), FEW_VALUES)


def _keys(column: Column) -> KeyedSums:
    values = column.labels[column.codes] if isinstance(column, Coded) else column
    return KeyedSums.of(values, np.empty((len(values), 0)))
