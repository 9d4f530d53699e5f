"""Rows with extreme values, such as a mistyped cell."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np

from ....data import Block, Rows, Variable, listing
from ....numerics.arrays import Array
from ....numerics.merging import Mergeable
from ....results import Diagnostic
from ....results.wording import number, plural, with_interval
from ....safeguards import Answer, Finding, Safeguard, Safeguards, Union
from ....safeguards.rules import UNFITTABLE
from .fit import StackedFit

F = TypeVar("F", bound=StackedFit)

# In standard deviations from the mean. Normal columns never reach it, and exponential ones rarely.
EXTREME = 8.0
# The tails of outcomes and their proxies belong to the answer. A value of theirs is extreme only if
# it also holds this share of its column's variance.
DOMINANT_SHARE = 0.25


@dataclass(frozen=True)
class Trimmed(Rows):
    """The rows whose values lie within their columns' `ranges`."""

    ranges: Mapping[str, tuple[float, float]] = field(default_factory=dict)

    @classmethod
    def of(cls, rows: Rows) -> "Trimmed | None":
        """`None` if no value is extreme, which takes no pass to see."""
        ranges = {}
        for role, parts in rows.layout.parts.items():
            explained = role == "outcome" or role.endswith("outcome_proxies")
            limit = max(EXTREME, math.sqrt(DOMINANT_SHARE * rows.n)) if explained else EXTREME
            for part, _ in parts:
                if isinstance(part, Variable) and not part.levels and not part.two_valued and role != "person_time":
                    low, high = part.centre - limit * part.scale, part.centre + limit * part.scale
                    if part.low < low or part.high > high:
                        ranges[part.name] = low, high
        if not ranges:
            return None
        trimmed = cls(**{each.name: getattr(rows, each.name) for each in fields(rows) if each.init}, ranges=ranges)
        weight, count = trimmed.reduce(lambda block: (block.weight.sum(), block.count.sum()))
        return replace(trimmed, n=float(weight), summary=replace(rows.summary, n_rows=round(count)))

    def reduce(self, summarise: Callable[[Block], Mergeable], width: int | None = None) -> Mergeable:
        return super().reduce(partial(_within, self.ranges, summarise), width)


def _within(ranges: Mapping[str, tuple[float, float]], summarise: Callable[[Block], Any], block: Block) -> Any:
    columns = ((block.column(name), *ends) for name, ends in ranges.items())
    inside: Array = np.logical_and.reduce([(low <= values) & (values <= high) for values, low, high in columns])
    if inside.all():
        return summarise(block)
    return summarise(block.take(inside)) if inside.any() else None


@dataclass(frozen=True)
class ExtremeValues(Safeguard[StackedFit]):
    """Where a few rows with extreme values move the estimate by a standard error, the sets also hold it without them.

    Such rows can decide an exponential model, which then fits them too well to show it.
    """

    name = "extreme-values"
    source = "Cook (1977); simulations of one mistyped cell"

    # From other rows, the answer of the other safeguards: an extreme row may have swayed their choices too.
    answer_on: Callable[[Rows], Answer[StackedFit]] | None = None

    def check(self, answer: Answer[StackedFit]) -> Finding | None:
        fit = answer.fit
        if self.answer_on is None or (trimmed := Trimmed.of(fit.rows)) is None:
            return None
        try:
            other = self.answer_on(trimmed)
            own, without = fit.main(answer), other.fit.main(other)
        except UNFITTABLE:  # as when a column varies in those rows alone
            return None
        moved = abs(own.estimate - without.estimate) / min(own.std_error, without.std_error)
        if not moved > 1:
            return None
        count = fit.rows.summary.n_rows - trimmed.summary.n_rows
        trigger = f"{plural(count, 'row')} with an extreme value of {listing(list(trimmed.ranges))}"
        verdict = (
            f"Without the {trigger}, the estimate moves from {number(own.estimate)} to {with_interval(without)}. "
            "Check those cells, or transform the column."
        )
        diagnostic = Diagnostic("extreme_values", moved, math.nan, verdict, concern=True)
        return Finding(
            diagnostic, Union(lambda: [other.fit, *other.rivals]), trigger, "The interval holds both answers."
        )


def safeguarded(stated: F, guards: Safeguards) -> Answer[F]:
    """Apply the safeguards, of which `ExtremeValues` may need to apply the others again."""

    def answer_on(rows: Rows) -> Answer[StackedFit]:
        return guards.apply(stated.with_rows(replace(rows, layout=stated.rows.layout)))

    offered = [ExtremeValues(answer_on) if isinstance(each, ExtremeValues) else each for each in guards.offered]
    return replace(guards, offered=offered).apply(stated.variant())
