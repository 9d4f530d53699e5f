"""The record of what the safeguards did to an answer."""

import math
from dataclasses import dataclass

import pandas as pd

from ..inference.intervals import Inference

# A change of under a tenth of an interval's width is one that no reader would act on.
NOTABLE_SHARE = 0.1

COLUMNS = [
    "name",
    "trigger",
    *(f"{number}_{when}" for when in ("before", "after") for number in ("estimate", "conf_low", "conf_high")),
    "source",
]


@dataclass(frozen=True)
class Adjustment:
    """One safeguard's action, with the main effect before and after it.

    `before` is NaN where the safeguard is built into the fit, or where there was no answer without it.
    """

    name: str
    trigger: str
    before: Inference
    after: Inference
    source: str

    @property
    def mattered(self) -> bool:
        """Whether the answer appeared, vanished or moved notably."""
        old, new = self.before.estimate_and_bounds, self.after.estimate_and_bounds
        if [math.isfinite(each) for each in old] != [math.isfinite(each) for each in new]:
            return True
        width = old[2] - old[1] if self.before.confidence_set.bounded else self.before.std_error
        return any(abs(first - second) > NOTABLE_SHARE * width for first, second in zip(old, new, strict=True))


@dataclass(frozen=True)
class Record:
    """The names of the safeguards that were on, and the actions that they took, in order.

    Attributes:
        unbounded_groups: The subgroups whose sets a result makes the whole line.
    """

    safeguards: tuple[str, ...] = ()
    adjustments: tuple[Adjustment, ...] = ()
    unbounded_groups: tuple[str, ...] = ()

    def table(self) -> pd.DataFrame:
        rows = [
            (each.name, each.trigger, *each.before.estimate_and_bounds, *each.after.estimate_and_bounds, each.source)
            for each in self.adjustments
        ]
        return pd.DataFrame(rows, columns=COLUMNS)
