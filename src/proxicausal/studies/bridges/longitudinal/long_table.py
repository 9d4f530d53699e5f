"""A table with a row a visit, turned into one with a row a person."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from ....data import Columns, Data, Role, TableKeywords, as_names, level_text, listing, natural_order
from ....data.patterns import design_names, matching, spelled_out
from ....data.request import Request
from ....data.rereading import first_readings
from ....data.rows import BLOCK_ROWS
from ....data.variables import is_reference
from ....errors import DataError
from ....io.chunks import Coded, Column, Reading
from ....io.names import Header
from ....io.tables import open_table
from ....periods import MAX_PERIODS, Period
from ....results.wording import in_words

SINGLE = ("id", "time", "treatment", "outcome", "death")
MEASURED = ("covariates", "treatment_proxies", "outcome_proxies")
# Quoted text is matched so that the words in it are passed over; so are functions, attributes and keywords.
_NAME_IN_TERM = re.compile(r"""`[^`]+`|'[^']*'|"[^"]*"|(?<![\w.])\w+\b(?!\(|=[^=])""")


@dataclass(frozen=True)
class Wide:
    """The arguments for a table with a row a person, a label for each period, and notes on how it was read."""

    data: Data
    periods: Sequence[Period]
    categorical: Columns | None
    table: TableKeywords
    labels: Sequence[str] = ()
    notes: Sequence[str] = ()
    origins: Mapping[str, str] = field(default_factory=dict)

    @contextmanager
    def in_own_names(self) -> Iterator[None]:
        """A message must name the user's column, for its cure to work."""
        try:
            yield
        except DataError as error:
            if not self.origins:
                raise
            names = re.compile("|".join(map(re.escape, sorted(self.origins, key=len, reverse=True))))
            raise DataError(names.sub(lambda found: self.origins[found[0]], str(error))) from error


@dataclass(frozen=True)
class Visits:
    """`places` has, for each person and time, the position of that visit's row in the `frame`, or −1."""

    frame: pd.DataFrame
    places: np.ndarray
    labels: list[str]

    @classmethod
    def of(cls, frame: pd.DataFrame, person: str, time: str) -> "Visits":
        for name in (person, time):
            if blank := frame[name].isna().sum():
                raise DataError(f"Column {name!r} is missing in {blank:,} rows. Every visit needs a person and a time.")
        column, times = frame[time], list(frame[time].unique())
        if len(times) > MAX_PERIODS + 1:
            raise DataError(
                f"Column {time!r} has {len(times):,} values, and at most {MAX_PERIODS} periods are allowed. It must "
                "number the scheduled visits, such as 0, 1, 2, and not give each person's own dates."
            )
        ordered = isinstance(column.dtype, pd.CategoricalDtype) and column.dtype.ordered
        times.sort(key=list(column.cat.categories).index if ordered else _visit_order)
        people, at = pd.factorize(frame[person], sort=True)[0], pd.Index(times).get_indexer(column)
        places = np.full((people.max() + 1, len(times)), -1)
        places[people, at] = np.arange(len(frame))
        if len(twice := np.flatnonzero(places[people, at] != np.arange(len(frame)))):
            raise DataError(
                f"{len(twice):,} rows, such as row {twice[0] + 1:,}, have the same {person!r} and {time!r} as another. "
                "Keep one row for each visit."
            )
        return cls(frame, places, [level_text(each) for each in times])

    def at(self, name: str, rows: np.ndarray) -> pd.Series:
        return pd.Series(self.frame[name].array.take(rows, allow_fill=True))

    def codes(self, name: str) -> np.ndarray:
        """For each person and time, a number that equal values share, and −1 for none."""
        return np.append(pd.factorize(self.frame[name])[0], -1)[self.places]

    def last_with(self, name: str) -> np.ndarray:
        """Each person's latest time with a value, or −1."""
        return np.asarray(np.where(self.codes(name) >= 0, np.arange(len(self.labels)), -1).max(axis=1))

    def latest(self, name: str) -> pd.Series:
        return self.at(name, self.places[np.arange(len(self.places)), self.last_with(name)])

    def is_personal(self, name: str) -> bool:
        """Whether nobody has two values."""
        codes = self.codes(name)
        return bool(np.all((codes < 0) | (codes == codes.max(axis=1, keepdims=True))))


def _visit_order(label: Any) -> tuple[Any, ...]:
    return (str(label).casefold() != "baseline", *natural_order(label))


def widened(data: Data, given: Mapping[str, Columns | None], categorical: Columns | None, table: TableKeywords) -> Wide:
    """`given` has the columns of each keyword. A column that never changes enters once, at the first visit."""
    frame, names, request = _read(data, given, categorical, table)
    (person,), (time,), (treatment,), (outcome,) = (names[key] for key in SINGLE[:4])
    visits = Visits.of(frame, person, time)
    count = visits.last_with(treatment).max() + 1  # a later visit only gives the outcome
    if count < 2:
        raise DataError(f"{treatment!r} is recorded at under two values of {time!r}. For one, use proximal.")

    columns: dict[str, pd.Series] = {}
    origins = {outcome: outcome}
    fixed = [name for name in request.roles if visits.is_personal(name) and name != treatment]
    fixed = [name for name in fixed if (visits.codes(name)[:, 0] >= 0).any()]

    def measured(name: str, t: int) -> str | None:
        """The name in the wide table of what a column or a term adds at a visit."""
        inputs = request.terms[name][2].names if name in request.terms else [name]
        if (t and set(inputs) <= set(fixed)) or any(
            name != treatment and (visits.codes(each)[:, t] < 0).all() for each in inputs if each not in fixed
        ):
            return None
        renamed = {each: each if each in fixed else f"{each} at {visits.labels[t]}" for each in inputs}
        for each, own in renamed.items():
            columns[own], origins[own] = visits.at(each, visits.places[:, 0 if each in fixed else t]), each
        return renamed.get(name) or _NAME_IN_TERM.sub(partial(_renaming, renamed), name)

    taken_at_visits = [name for key in ("treatment", *MEASURED[1:]) for name in names[key] if name not in fixed]
    attended = np.max([visits.last_with(name) for name in taken_at_visits], axis=0).clip(max=count - 1)
    death, periods = next(iter(names["death"]), None), []
    notes: list[str] = []
    died_at = np.full(len(attended), -1) if death is None else _deaths(visits, death, attended, notes)
    for t in range(count):
        own: dict[str, Any] = {key: [*filter(None, (measured(name, t) for name in names[key]))] for key in MEASURED}
        if (died_at == t).any():
            own["death"] = f"{death} after {visits.labels[t]}"
            columns[own["death"]] = pd.Series(died_at == t, dtype=float)
        periods.append(Period(treatment=str(measured(treatment, t)), **own))

    columns[outcome] = _outcomes(visits, outcome, count, died_at, notes)
    for keyword in design_names(table).keys() - {"time"}:
        for name in names.get(keyword, ()):
            if not visits.is_personal(name):
                raise DataError(f"Column {name!r} ({keyword}) changes between a person's visits. Give each one value.")
            columns.setdefault(name, visits.latest(name))

    if once := [name for key in MEASURED for name in names[key] if name in fixed]:
        notes.append(f"The same at every visit, and so used once: {in_words(once)}.")
    readings = {name: request.readings[origin] for name, origin in origins.items()}
    codes = {name: "real" if own.all_real else dict.fromkeys(own.real, "real") for name, own in readings.items()}
    keywords: Any = {key: value for key, value in table.items() if key not in ("sheet", "encoding")} | {"codes": codes}
    forced = as_names(categorical, "categorical")
    forced = [name for name, origin in origins.items() if any(matching(each, [origin]) for each in forced)]
    return Wide(pd.DataFrame(columns), periods, forced, keywords, visits.labels[:count], notes, origins)


def _renaming(renamed: Mapping[str, str], found: re.Match[str]) -> str:
    name = found[0].strip("`")
    return f"`{renamed[name]}`" if name in renamed else found[0]


def _outcomes(visits: Visits, outcome: str, periods: int, died_at: np.ndarray, notes: list[str]) -> pd.Series:
    """A value that changes is the outcome only if it was taken at the end or at death, or always ends follow-up."""
    if visits.is_personal(outcome):
        return visits.latest(outcome)
    codes, taken = visits.codes(outcome), visits.last_with(outcome)
    final = (taken == max(taken.max(), periods - 1)) | ((died_at >= 0) & (taken >= died_at))
    if codes.max() == 1:
        passing = codes[np.arange(codes.shape[1]) < taken[:, None]]
        final |= ~np.isin(codes[np.arange(len(codes)), taken], passing)
    for_dead = ", and for the dead the value in their last row" * bool((died_at >= 0).any())
    notes.append(f"{outcome!r} changes between visits. The outcome is its value at the last one{for_dead}.")
    return visits.latest(outcome).where(final)


def _deaths(visits: Visits, death: str, last: np.ndarray, notes: list[str]) -> np.ndarray:
    """The visit after which each person died, or −1. `last` has the last one that each attended."""
    column = visits.frame[death]
    values = list(column.dropna().unique())
    if not set(values) <= {0, 1}:
        if len(values) != 2 or not (alive := [each for each in values if is_reference(each)]):
            raise DataError(f"Column {death!r} marks death, so it must hold 0 and 1, but holds {listing(values)}.")
        column = column.notna() & (column != alive[0])
    marked = np.append(column.to_numpy() == 1, False)[visits.places]
    dead = marked.any(axis=1)
    if (early := dead & (marked.argmax(axis=1) < last)).any():
        if not visits.is_personal(death) or (marked[early].sum(axis=1) < 2).any():
            raise DataError(
                f"{early.sum():,} people attend a visit after {death!r} marks their death. It must be 1 only "
                "at the last visit before death."
            )
        notes.append(f"{death!r} is the same at all of a person's visits, so it is read as death after the last one.")
    # A death may have an empty row of its own. One that comes later than that came after leaving.
    return np.asarray(np.where(dead & (marked.argmax(axis=1) <= last + 1), last, -1))


def _read(
    data: Data, given: Mapping[str, Columns | None], categorical: Columns | None, table: TableKeywords
) -> tuple[pd.DataFrame, dict[str, list[str]], Request]:
    """The columns as they are read, with their declared codes emptied; and each keyword's names."""
    design = {key: names for key, names in design_names(table).items() if names}
    asked = {key: as_names(columns, key) for key, columns in given.items()} | design
    opened = open_table(
        data, [name for each in asked.values() for name in each], table.get("sheet"), table.get("encoding")
    )
    request = Request(Header(opened.header))
    names = spelled_out(asked, request.header)
    for key in (*SINGLE[2:], *MEASURED):
        role = Role(names[key], "mixed", key in SINGLE, key not in ("death", "covariates"), key == "covariates")
        for name in role.names(key) if key != "death" or names[key] != names["outcome"] else ():
            request.add(name, key, replace(role, reading="number") if key in ("outcome", "death") else role)
    request.add_term_inputs()
    for name in as_names(categorical, "categorical"):
        request.force_category(name)
    request.declare(table.get("codes") or {})
    positions, readings = dict(request.positions), first_readings(request)
    for key in ("id", "time", *design):
        for name in Role(names[key], single=key in SINGLE).names(key):
            positions.setdefault(name, request.header.position(name, key))
            readings.setdefault(name, Reading("category" if key in ("id", "cluster", "strata") else "auto"))
    chunks = opened.select(positions, readings).reduce(lambda chunk: [chunk], BLOCK_ROWS[1])
    if not chunks:
        raise DataError("The table has no rows.")
    frames = (pd.DataFrame({name: _cells(column) for name, column in chunk.columns.items()}) for chunk in chunks)
    frame, (time,) = pd.concat(frames, ignore_index=True), names["time"]
    if time in chunks[0].dates:  # their numbers of days would mean nothing to a reader
        frame[time] = frame[time].rank(method="dense")
    return frame, names, request


def _cells(column: Column) -> Any:
    if not isinstance(column, Coded):
        return np.asarray(column, dtype=float)
    if column.declared:
        return pd.Categorical.from_codes(column.codes, column.labels, column.ordered)
    return pd.Series(np.array([*column.labels.tolist(), None], dtype=object)[column.codes], dtype=object)
