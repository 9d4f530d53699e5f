"""Everyone who began a study, with how far each got before dying or leaving."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Unpack

import numpy as np

from ..errors import DataError, NotIdentifiedError
from ..io.chunks import Chunk, Coded, Column, Edited, is_missing
from ..io.tables import Data
from ..numerics.arrays import Array
from .block import Block
from .copies import without_copies
from .keywords import TableKeywords
from .layout import Variable
from .patterns import matching
from .prepare import prepare
from .reweighting import fields_of
from .roles import Columns, Role, as_names
from .rows import Rows

# The columns that hold each row's last period, from 0; whether it died or left in it; and whether it has an outcome.
LAST, DIED, LEFT, KNOWN = "\0last", "\0died", "\0left", "\0known"


@dataclass(frozen=True)
class Attendance:
    """Follow-up ends at death, or else at the first visit that lacks a cell.

    The cells beyond get a placeholder, so that every row can be encoded. Nothing may rest on them.

    Attributes:
        later: The columns that each visit after the first adds.
        needed: Those whose missing cell makes a visit incomplete.
        deaths: By period, the column that is 1 for death before the next visit.
    """

    later: Sequence[Sequence[Variable]]
    needed: frozenset[str]
    deaths: Mapping[int, Variable]
    outcome: Variable

    def __call__(self, chunk: Chunk) -> Chunk:
        columns, last = dict(chunk.columns), np.zeros(len(chunk), dtype=np.int16)
        present, died = np.ones(len(chunk), dtype=bool), np.zeros(len(chunk), dtype=bool)
        for t, variables in enumerate([*self.later, ()]):
            if t in self.deaths:
                died |= present & (self.deaths[t].resolve(chunk.columns[self.deaths[t].name]) == 1)
            if t < len(self.later):
                gaps = [is_missing(columns[each.name]) for each in variables if each.name in self.needed]
                present &= ~np.logical_or.reduce([died, *gaps])
                last += present
                columns |= {each.name: _filled(each, columns[each.name], ~present) for each in variables}
        for each in (*self.deaths.values(), self.outcome):
            columns[each.name] = _filled(each, columns[each.name], is_missing(columns[each.name]))
        known = ~is_missing(chunk.columns[self.outcome.name])
        return replace(
            chunk, columns=columns | {LAST: last, DIED: died, LEFT: ~died & ~(present & known), KNOWN: known}
        )


def _filled(variable: Variable, column: Column, absent: Array) -> Column:
    placeholder = variable.levels[0] if variable.levels else variable.centre
    if isinstance(column, Coded):
        labels = np.array([*column.labels.tolist(), placeholder], dtype=object)
        return replace(column, codes=np.where(absent, np.intp(len(labels) - 1), column.codes), labels=labels)
    return column if isinstance(placeholder, str) else np.where(absent, placeholder, column)


@dataclass(frozen=True)
class Remaining:
    """Marks the rows that were seen at a visit, and were then followed to the end or to death."""

    visit: int = 0

    def __call__(self, block: Block) -> Array:
        return np.asarray((block.column(LAST) >= self.visit) & ~block.column(LEFT), dtype=float)


@dataclass(frozen=True)
class Fates:
    """For each period, how many were `present` at its start, and how many `died` or `left` in it.

    Attributes:
        traced: The outcome of everyone who left is known. One value for them all may only stand for "not seen".
        recorded: Otherwise, how many of them have an outcome, unless that is "no" for all.
        gap: How far their mean outcome lies from that of those who stayed, in standard deviations.
    """

    present: Array
    died: Array
    left: Array
    traced: bool
    recorded: float = 0.0
    gap: float = 0.0

    @property
    def stayed(self) -> Array:
        return np.asarray(self.present - self.died - self.left)


@dataclass(frozen=True, kw_only=True)
class Cohort(Rows):
    """The rows whose first visit is complete. `visits` has the roles that each visit adds."""

    visits: Sequence[Sequence[str]]

    @cached_property
    def fates(self) -> Fates:
        periods, outcome = len(self.visits), self.layout.variable("outcome")

        def sums(block: Block) -> tuple[Array, Array, list[float]]:
            died, left, unknown = block.column(DIED), block.column(LEFT), ~block.column(KNOWN)
            kinds = True, died, left, died & unknown, left & unknown
            counts = np.array([np.bincount(block.column(LAST), block.count * each, periods) for each in kinds])
            totals = (np.array([left & ~unknown, ~left]) * block.count) @ block.matrix("outcome")
            return counts, totals, np.unique(block.values("outcome")[left & ~unknown])[:2].tolist()

        counts, totals, outcomes = self.reduce(sums)
        ended, died, left, blank, untraced = np.rint(counts).astype(int)
        if blank.any():
            raise DataError(
                f"{blank.sum():,} of the dead have no value of {outcome.name!r}. Death is an outcome, not dropout: "
                "give them 1 if the outcome is mortality, or the value that death stands for, such as the worst."
            )
        fates = Fates(ended[::-1].cumsum()[::-1], died, left, not untraced.any() and len(set(outcomes)) > 1)
        if fates.traced or not outcomes or (outcome.two_valued and max(outcomes) == outcome.low):
            return fates
        gap = np.diff(totals[:, 1] / totals[:, 0])[0] * (2 if outcome.levels else 1)  # a 0/1 varies by ½ at most
        return replace(fates, recorded=totals[0, 0], gap=abs(gap))


def prepare_cohort(
    data: Data,
    roles: Mapping[str, Role],
    visits: Sequence[Sequence[str]] | None = None,
    deaths: Mapping[int, str] | None = None,
    *,
    categorical: Columns | None = None,
    seed: int = 0,
    **table: Unpack[TableKeywords],
) -> Rows:
    """As `prepare`, but a `Cohort` if anyone died or left. Each column is described by the rows that reach it.

    `visits` shares out every role but the outcome; by default there is one visit.
    """
    visits, deaths = visits or [[role for role in roles if role != "outcome"]], deaths or {}
    marks = {
        f"death {t}": Role(name, "number", single=True, checked=False, may_be_missing=True)
        for t, name in deaths.items()
    }
    outcome = replace(roles["outcome"], checked=not deaths)  # it may be the same for all survivors
    others = {key: role for key, role in marks.items() if role.columns != outcome.columns}
    complete = prepare(data, {**roles, "outcome": outcome, **others}, categorical=categorical, seed=seed, **table)
    stated = complete.layout
    if deaths and len((seen := stated.variable("outcome")).levels) != 1 and seen.low < seen.high:
        without_copies(complete, roles)  # to refuse a copy of the outcome

    def reaching(keys: Sequence[str]) -> Rows:
        named = [name for name in as_names(categorical, "categorical") if matching(name, stated.inputs(*keys))]
        own = {key: replace((marks | dict(roles))[key], columns=stated.given_names(key)) for key in keys}
        return prepare(data, own, categorical=named, seed=seed, **table)

    if not deaths and not complete.summary.n_dropped:
        return complete
    stages = [reaching([key for each in visits[: t + 1] for key in each]) for t in range(len(visits))]
    if not deaths and stages[0].n == complete.n:
        return complete
    ending = reaching(["outcome"])
    flags = {t: _flag(reaching([key if key in others else "outcome"])) for t, key in zip(deaths, marks, strict=True)}

    parts, variables, redundant, added = dict(ending.layout.roles), dict(ending.layout.variables), set(), []
    for keys, layout in zip(visits, (each.layout for each in stages), strict=True):
        parts |= {key: layout.roles[key] for key in keys}
        redundant |= {pair for pair in layout.redundant if pair[0] in layout.names(*keys)}
        added.append([each for name, each in layout.variables.items() if name not in variables])
        variables |= {each.name: each for each in added[-1]}
    if "treatment" in parts and (arms := stated.variable("treatment")).levels:
        if arms.levels != variables[arms.name].levels:
            raise NotIdentifiedError(f"Some values of {arms.name!r} have no outcome at all. Leave out their rows.")
        parts["treatment"], variables[arms.name] = (arms,), arms  # its counts judge what each arm can bear
    variables |= {each.name: each for each in flags.values()}

    first, needed = stages[0], frozenset(complete.incomplete)
    if not first.is_cached:
        first.reduce(len)  # a large table's arms are described in its next pass, and the cohort has another source
    attendance = Attendance(added[1:], needed, flags, ending.layout.variable("outcome"))
    parts = {key: parts[key] for key in roles}
    notes, read_as = first.summary.notes, dict(first.summary.read_as)
    for stage, own in zip([*stages[1:], ending], [*added[1:], [attendance.outcome]], strict=True):
        notes += tuple(note for note in stage.summary.notes if any(repr(each.name)[:-1] in note for each in own))
        read_as = {**stage.summary.read_as, **read_as}
    changes: dict[str, Any] = {
        "source": Edited(complete.source, attendance),
        "layout": replace(first.layout, roles=parts, variables=variables, redundant=frozenset(redundant)),
        "summary": replace(first.summary, notes=notes, read_as=read_as, row_order=complete.summary.row_order),
    }
    return Cohort(**fields_of(first) | changes, visits=visits)


def _flag(rows: Rows) -> Variable:
    (variable,) = rows.layout.variables.values()
    values = variable.values or (variable.low, variable.high)
    if not variable.levels and not set(values) <= {0, 1}:
        raise DataError(f"Column {variable.name!r} marks death, so it must hold 0 and 1, or two labels.")
    return variable
