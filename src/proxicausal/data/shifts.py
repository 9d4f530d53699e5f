"""Leads and lags, such as "lead(ozone)" and "lag(deaths, 2)", as further columns of a table."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import pandas as pd

from ..errors import DataError
from ..io.chunks import Chunk, Coded, Column, Edited, Reading, Source, Table, is_missing
from ..io.names import Header, listing
from ..numerics.arrays import Array
from .rows import BLOCK_ROWS
from .stacks import gathered
from .terms import SHIFT, names_in_term

# A gap may miss a whole number of steps by this much, as a day of 23 hours does, or a month written as 0.083 years.
STEP_TOLERANCE = 0.05
SHORTEST_MONTH = 28


@dataclass(frozen=True)
class Shift:
    """The column at `position` in the header, `steps` periods later; a lag's steps are negative."""

    position: int
    steps: int

    @classmethod
    def of(cls, text: str, header: Header) -> "Shift | None":
        """`None` for any other text. A real column of that name wins."""
        match = SHIFT.fullmatch(text.strip())
        if match is None or header.find(text) is not None:
            return None
        kind, name, steps = match.groups("1")
        if not (steps.isdigit() and 0 < int(steps) < 2**31):
            raise DataError(f"{text!r} must count its periods by a positive whole number, as in '{kind}({name}, 2)'.")
        return cls(header.position(name, repr(text)), int(steps) if kind == "lead" else -int(steps))


@dataclass(frozen=True)
class Timeline:
    """The rows that have a unit and a time, in that order.

    Attributes:
        steps: From each to the next, in periods; 0 where a new unit starts.
        size: The number of rows in the whole table.
        step: A period, in words.
    """

    rows: Array
    steps: Array
    size: int
    step: str

    @classmethod
    def of(cls, whole: Chunk, time: str, units: Sequence[str]) -> "Timeline":
        if isinstance(times := whole.columns[time], Coded):
            raise DataError(
                f"The time column {time!r} holds {listing(times.labels[:1].tolist())}; give numbers or dates."
            )
        rows = np.flatnonzero(np.isfinite(times) & ~np.any([is_missing(each) for each in whole.columns.values()], 0))
        keys = [column.codes[rows] for name in units if isinstance(column := whole.columns[name], Coded)]
        order = np.lexsort([times[rows], *keys])
        rows, same = rows[order], np.ones(max(len(rows) - 1, 0), dtype=bool)
        for key in keys:
            same &= np.diff(key[order]) == 0
        times, steps = times[rows].astype(float), np.zeros(len(same), dtype=np.int64)
        gaps = np.diff(times)[same]
        if not gaps.all():
            first, second = 1 + rows[np.flatnonzero(same)[gaps.argmin()] + np.arange(2)]
            cure = "Keep one of them" if units else "If the table has several series, give their unit as cluster"
            raise DataError(
                f"Rows {first:,} and {second:,} have the same {' and '.join(map(repr, [*units, time]))}, so a lead "
                f"or a lag could mean either. {cure}."
            )
        if not len(gaps):
            raise DataError(f"No {listing(units) or 'series'} has rows at two values of {time!r}, so none has a lag.")
        unit = " day" if time in whole.dates else ""
        if unit and gaps.min() >= SHORTEST_MONTH and np.any(np.rint(gaps) % 7):  # months differ in length
            months = np.rint(times).astype("datetime64[D]").astype("datetime64[M]").astype(float)
            calendar = np.diff(months)[same]
            gaps, unit = (calendar, " month") if calendar.all() else (gaps, unit)
        steps[same], step = _in_steps(gaps, time, unit)
        return cls(rows, steps, len(whole), step)

    def partners(self, shift: int) -> Array:
        """For each row of the table, the number of its unit's row `shift` periods later, or −1."""
        periods = np.cumsum(np.r_[0, np.where(self.steps > 0, self.steps, abs(shift) + 1)])
        places = np.searchsorted(periods, periods + shift).clip(max=len(periods) - 1)
        partners = np.full(self.size, -1)
        partners[self.rows] = np.where(periods[places] == periods + shift, self.rows[places], -1)
        return partners


def _in_steps(gaps: Array, time: str, unit: str) -> tuple[Array, str]:
    """A period is the commonest gap, and every other gap must be a whole number of them."""
    usual = pd.Series(gaps.astype(np.float32)).mode()[0]
    step = float(gaps[np.abs(gaps / usual - 1) <= STEP_TOLERANCE].mean())
    steps, words = np.rint(gaps / step), f"{usual:.4g}{unit}" + "s" * bool(unit and usual != 1)
    if (uneven := (np.abs(gaps / step - steps) > STEP_TOLERANCE) | (steps == 0)).any():
        raise DataError(
            f"Leads and lags need evenly spaced times, but {time!r} moves by {words} and also by "
            f"{gaps[uneven][0]:.4g}. Number the periods or visits 1, 2, 3, … and give that column as time."
        )
    return steps, words


@dataclass(frozen=True)
class ShiftedTable:
    """A table whose header goes on with some leads and lags. They are held in memory, a cell for each row."""

    table: Table
    shifts: Mapping[str, Shift]
    time: str
    units: Sequence[str]

    @property
    def header(self) -> Sequence[str]:
        return [*self.table.header, *self.shifts]

    @property
    def labels(self) -> Mapping[str, str]:
        return self.table.labels

    def shift_at(self, position: int) -> Shift:
        """Of any column in the header; the table's own are shifted by nothing."""
        return dict(enumerate(self.shifts.values(), len(self.table.header))).get(position, Shift(position, 0))

    @cached_property
    def timeline(self) -> Timeline:
        header = Header(self.table.header)
        positions = {self.time: header.position(self.time, "time")}
        positions |= {name: header.position(name, "cluster") for name in self.units}
        # "NA" may be Namibia; if it is a missing unit, its rows are dropped anyway.
        readings = {self.time: Reading("number", periods=True)} | dict.fromkeys(
            self.units, Reading("identifier", real=frozenset({"na"}))
        )
        return Timeline.of(gathered(self.table.select(positions, readings), BLOCK_ROWS[1]), self.time, self.units)

    def select(self, positions: Mapping[str, int], readings: Mapping[str, Reading]) -> Source:
        shifts = {name: self.shift_at(position) for name, position in positions.items()}
        source = self.table.select({name: shift.position for name, shift in shifts.items()}, readings)
        moved = {name: self.timeline.partners(shift.steps) for name, shift in shifts.items() if shift.steps}
        whole = gathered(source, BLOCK_ROWS[1], list(moved))
        # A column that is text in some part of a file is text throughout.
        texts = [name for name in moved if isinstance(whole.columns[name], Coded) and readings[name].kind != "category"]
        if texts:
            return self.select(
                positions, {**readings, **{name: replace(readings[name], kind="category") for name in texts}}
            )
        columns = {name: _taken(whole.columns[name], partners) for name, partners in moved.items()}
        within = f", within {listing(self.units)}" if self.units else ""
        note = f"Leads and lags count steps of {self.timeline.step} in {self.time!r}{within}."
        return Edited(source, partial(_with_shifted, columns), [note])


def with_shifts(table: Table, wanted: Iterable[str], time: Sequence[str], cluster: Sequence[str]) -> Table:
    """The table, with any leads and lags among the `wanted` names or in their terms."""
    texts = [text for text in wanted if "lag(" in text or "lead(" in text]
    header = Header(table.header)
    texts = [name for text in texts for name in ([text] if SHIFT.fullmatch(text.strip()) else names_in_term(text))]
    shifts = {text: shift for text in texts if (shift := Shift.of(text, header))}
    if not shifts:
        return table
    if not time:
        raise DataError(
            f"{next(iter(shifts))!r} needs the column that orders the rows, as time; in a panel, give the unit as "
            "cluster too."
        )
    units = [name for name in cluster if header.position(name, "cluster") != header.position(time[0], "time")]
    return ShiftedTable(table, shifts, time[0], units)


def shifted_columns(table: Table) -> dict[str, int]:
    """For each lead or lag, the position of the column that it is taken from."""
    shifts = table.shifts if isinstance(table, ShiftedTable) else {}
    return {text.strip(): shift.position for text, shift in shifts.items()}


def _with_shifted(columns: Mapping[str, Column], chunk: Chunk) -> Chunk:
    """These `columns` of the whole table take the place of the chunk's own."""
    rows = chunk.row_numbers
    return replace(chunk, columns={**chunk.columns, **{name: each[rows] for name, each in columns.items()}})


def _taken(column: Column, rows: Array) -> Column:
    if isinstance(column, Coded):
        return replace(column, codes=np.where(rows < 0, -1, column.codes[rows]))
    return np.where(rows < 0, np.nan, column[rows])
