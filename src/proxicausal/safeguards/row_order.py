"""Rows that depend on their neighbours, in a call that named no cluster and no time."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from scipy import special

from ..inference.intervals import Inference
from ..results import Adjustment, Diagnostic, Diagnostics, Result
from .rules import Safeguard

R = TypeVar("R", bound=Result)


@dataclass(frozen=True)
class RowOrder(Safeguard[Any]):
    """Where neighbouring rows are plainly correlated, the whole analysis takes the rows as a series.

    Every test that chose the model assumed independent rows too, so this acts on a study and not on a fit.
    """

    name = "row-order"
    source = "Box and Pierce (1970); Lazarus, Lewis, Stock and Watson (2018)"

    def review(self, result: R, as_series: Callable[[], R] | None) -> R:
        """`as_series` repeats the study with the rows in series; it is `None` if this safeguard is off."""
        found = result.sample.row_order
        if found is None:
            return result
        stretches = f"stretches of {found.length:,} rows" if found.length > 1 else "rows"
        trigger = f"neighbouring {stretches} have scores correlated by {found.correlation:.2f}"
        verdict = f"The rows are not independent in the order in which they stand: {trigger}. "
        if as_series is None:
            verdict += f"The interval ignores this, as the safeguard {self.name!r} is off."
        else:
            before, result = _main(result), as_series()
            change = Adjustment(self.name, trigger, before, _main(result), self.source)
            record = replace(result.record, adjustments=(change, *result.record.adjustments))
            result = replace(result, record=record, sample=replace(result.sample, row_order=found))
            verdict += "They are analysed as a series."
        verdict += " Name the order as time=, or the groups as cluster=."
        diagnostic = Diagnostic(
            "row_order", found.correlation, float(special.ndtr(-found.statistic)), verdict, concern=True
        )
        return replace(result, diagnostics=Diagnostics([diagnostic, *result.diagnostics]))


def _main(result: Result) -> Inference:
    return result.effects[0].inference if result.effects else Inference()
