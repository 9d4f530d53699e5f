"""A cohort's rows in memory, and the weighted outcome that a linear bridge is fitted to."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from ....data import Block, Rows, Variable, level_text
from ....data.held import HeldRows
from ....errors import DataError
from ....numerics.arrays import Array
from .censoring import Censoring
from .entry import Entry
from .events import MIN_EVENTS, Events, check_times
from .horizon import default_horizon, require_early_entries, require_follow_up, require_time
from .product_limit import ProductLimit
from .spells import Spells

# The column that is added to the rows. No table's column can have this name.
OUTCOME = "\0outcome"
FOLLOW_UP_ROLES = ("outcome", "event", "entry")
# Curves are kept at the multiples of a power of ten, at least this many, so that they are exact at round times.
LEAST_TICKS = 1000
# The model of entry follows the rows until this share has entered; beyond it too few may be at risk.
MOST_ENTERED = 0.98


@dataclass(frozen=True, eq=False)
class Cohort:
    """The rows in the order of arm and time. A dose has one arm.

    Attributes:
        time: Follow-up, cut at the horizon.
        cause: The position of each row's cause among the events; −1 if it had none by the horizon.
        until_entry: The `arms`, followed on to the latest entries if those come after the horizon.
    """

    rows: HeldRows
    events: Events
    horizon: float
    time: Array
    cause: Array
    arms: Sequence[Spells]
    until_entry: Sequence[Spells]

    @classmethod
    def of(cls, rows: Rows, events: Events, horizon: float | None) -> "Cohort":
        layout, held = rows.layout, rows.collect(list(rows.layout.roles))
        clock, treatment, whole = layout.variable("outcome"), layout.variable("treatment"), held.values("outcome")
        check_times(clock, whole)
        if horizon is not None:
            require_time(horizon, clock.name, clock.high)
        entry, arm = _entries(held), held.values("treatment") if treatment.levels else np.zeros(len(held), dtype=int)
        cause = np.arange(1, 1 + len(events.codes)) @ np.array(events.flags(held), dtype=np.int8) - 1
        order = np.concatenate(
            [(own := np.flatnonzero(arm == a))[np.argsort(whole[own])] for a in range(arm.max() + 1)]
        )
        runs = [slice(*ends) for ends in pairwise([0, *np.cumsum(np.bincount(arm)).tolist()])]
        held, entry, cause = held.take(order), entry[order], cause[order]
        whole = held.values("outcome").astype(float)

        def spells(end: float) -> list[Spells]:
            columns = entry, np.minimum(whole, end), (cause >= 0) | (whole >= end), held.weight, held.count
            return [Spells.of(end, *(each[run] for each in columns)) for run in runs]

        horizon = float(horizon or default_horizon(spells(clock.high)))
        ordered = HeldRows.of(rows, held, runs)
        arms, latest = spells(horizon), 0.0
        if entry.any():
            latest = float(np.quantile(entry, MOST_ENTERED, method="inverted_cdf", weights=held.count))
        until_entry = spells(np.nextafter(latest, np.inf)) if latest >= horizon else arms
        cause_by_horizon = np.where(whole > horizon, -1, cause)
        cohort = cls(ordered, events, horizon, np.minimum(whole, horizon), cause_by_horizon, arms, until_entry)
        for i, run in enumerate(runs):
            if cohort.arms[i].delayed:
                require_early_entries(entry[run], held.count[run], horizon, cohort.who(i))
        return cohort

    def who(self, arm: int) -> str:
        treatment = self.rows.layout.variable("treatment")
        return f"the rows with {treatment.name}={level_text(treatment.levels[arm])}" if treatment.levels else "the rows"

    @property
    def delayed(self) -> bool:
        return any(each.delayed for each in self.until_entry)

    @cached_property
    def count(self) -> Array:
        """How often each row occurs, if it was ever at risk."""
        return np.concatenate([each.count for each in self.arms])

    @property
    def tick(self) -> float:
        return float(10.0 ** math.floor(math.log10(self.horizon / LEAST_TICKS) + 1e-9))

    @cached_property
    def ticks(self) -> tuple[Array, Array]:
        """The ticks by which some follow-up ended, and each row's position among them."""
        own = ticks_of(self.time, self.tick)
        occupied = np.bincount(own) > 0
        return np.flatnonzero(occupied), (np.cumsum(occupied) - 1)[own]

    def by_tick(self, values: Array, rows: slice = slice(None)) -> Array:
        """Some rows' sums of `values` for each cause, up to each of the `ticks`."""
        ticks, position = self.ticks
        sums = np.bincount(
            (self.cause[rows] + 1) * len(ticks) + position[rows], values, (1 + len(self.events.codes)) * len(ticks)
        )
        return np.cumsum(sums.reshape(-1, len(ticks))[1:], axis=1)

    @cached_property
    def by_arm(self) -> "Weighted":
        """With censoring that depends on the arm alone."""
        weighted = Weighted(self, [ProductLimit(each, Censoring.alike(each)) for each in self.arms])
        name = self.rows.layout.variable("outcome").name
        for i, arm in enumerate(weighted.arms):
            require_follow_up(arm.spells, arm.survival, self.who(i), name)
        had, others = (
            self.count @ (self.cause == 0),
            np.concatenate([each.known for each in self.arms]) & (self.cause != 0),
        )
        if min(had, self.count @ others) < MIN_EVENTS:
            raise DataError(
                f"By {name}={self.horizon:g}, {had:,.0f} rows have {self.events.column}={self.events.causes[0]} and "
                f"{self.count @ others:,.0f} are known not to; each must be at least {MIN_EVENTS}. Change horizon."
            )
        return weighted

    def arm_of(self, block: Block) -> int:
        return int(block.values("treatment")[0]) if len(self.arms) > 1 else 0

    @property
    def _roles(self) -> list[str]:
        """Those that vary within an arm."""
        return ["covariates", "outcome_proxies", "treatment_proxies", *["treatment"] * (len(self.arms) == 1)]

    def _columns(self, arm: int) -> Array:
        return self.rows.held.take(self.rows.runs[arm]).matrix(*self._roles)

    def _censoring(self, arm: int, spells: Spells) -> Censoring:
        layout = self.rows.layout
        places = layout.positions(*self._roles).items()
        numeric = np.concatenate([np.delete(own, list(layout.indicators(role))) for role, own in places]) - 1
        return Censoring.fit(spells, self._columns(arm)[:, 1:], numeric)

    def modelled(self) -> "Weighted":
        """With censoring that depends, in each arm, on the covariates, the proxies and any dose."""
        return Weighted(self, [ProductLimit(each, self._censoring(i, each)) for i, each in enumerate(self.arms)])

    def entry_model(self, arm: int) -> Entry | None:
        spells = self.until_entry[arm]
        return Entry.fit(spells, self._censoring(arm, spells), self._columns(arm)) if spells.delayed else None


@dataclass(frozen=True, eq=False)
class Weighted:
    """A cohort under one model of censoring."""

    cohort: Cohort
    arms: Sequence[ProductLimit]

    @cached_property
    def scale(self) -> float:
        """The rows that the masses stand for, to each row of the table."""
        return sum(each.size for each in self.arms) / self.cohort.rows.n

    @cached_property
    def mass(self) -> Array:
        return np.concatenate([each.mass for each in self.arms]) / self.scale

    @cached_property
    def sampled(self) -> HeldRows:
        """The rows with their own sampling weights, and the columns that a bridge reads."""
        return replace(self.cohort.rows, held=self.rows.held.under(self.cohort.rows.layout))

    @cached_property
    def rows(self) -> HeldRows:
        """Rows whose mean outcome is the main cause's risk at the horizon.

        Censoring hides only the outcome, which alone is weighted. Delayed entry also selects on the
        proxies, so there the masses weight whole rows.
        """
        cohort = self.cohort
        rows = cohort.rows.reweighted(self.mass) if cohort.delayed else cohort.rows
        layout, weight, outcome = (
            rows.layout,
            rows.held.weight,
            (cohort.cause == 0) * (1.0 if cohort.delayed else self.mass),
        )
        risk = float(weight @ outcome) / rows.n
        variable = Variable(OUTCOME, risk, math.sqrt(weight @ (outcome - risk) ** 2 / rows.n), 0.0, outcome.max())
        roles = {role: parts for role, parts in layout.roles.items() if role not in FOLLOW_UP_ROLES}
        variables = {name: layout.variables[name] for name in layout.inputs(*roles)} | {OUTCOME: variable}
        layout = replace(layout, roles=roles | {"outcome": (variable,)}, variables=variables)
        return replace(rows, layout=layout, held=rows.held.with_columns({OUTCOME: outcome}))


def ticks_of(times: Array, tick: float) -> Array:
    """Rounded up, but not for a rounding error."""
    return np.ceil(times / tick - 1e-6).astype(np.intp)


def _entries(held: Block) -> Array:
    if "entry" not in held.layout.roles:
        return np.zeros(len(held))
    entry, time = held.layout.variable("entry"), held.layout.variable("outcome")
    check_times(entry, held.values("entry"))
    if late := np.count_nonzero(held.values("entry") > held.values("outcome")):
        raise DataError(
            f"{entry.name!r} is after {time.name!r} in {late:,} rows. Measure both from the same start, so that "
            f"{time.name!r} is when follow-up ended and not how long it lasted."
        )
    return held.values("entry").astype(float)
