"""The result of `sensitivity`."""

import math
from dataclasses import dataclass
from typing import Any

import pandas as pd

from ....results import Axes, Figures, Result
from ....results.wording import number

TIPPING_POINTS = "Violations that would overturn the conclusion"


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Sensitivity(Result):
    """`tidy()` has the estimate under each choice of proxies, the fit's own first.

    Attributes:
        curves: The effect and its interval along a range of sizes for each violation.
    """

    curves: pd.DataFrame

    @property
    def tipping_points(self) -> pd.DataFrame:
        """For each forbidden effect, the size at which the interval, and the estimate, reach no effect."""
        return self.tables[TIPPING_POINTS].copy()

    @property
    def e_value(self) -> float:
        """The risk ratio with both treatment and outcome by which unseen confounding could explain the estimate."""
        return float(self.details["e_value"])

    def headline(self) -> str:
        nearest = self.tipping_points.sort_values("standardised", key=abs).iloc[0]
        size, null = nearest["interval_reaches_zero"], "1" if self.effects[0].no_effect else "zero"
        if size == 0:
            tipping = f"The interval holds {null} even with no violation."
        elif math.isnan(size):
            tipping = f"No violation was found that takes its interval to {null}."
        else:
            tipping = (
                f"Its interval would reach {null} if {nearest['violation']} by {number(size)} a unit; the association "
                f"that the data show between them is {number(nearest['observed_association'])}."
            )
        e_values = f"{self.e_value:.3g} for the estimate, and {self.details['e_value_interval']:.3g} for the interval"
        return f"{super().headline()} {tipping} The E-value is {e_values}."

    def plot(self, ax: Axes | None = None) -> Axes:
        """The effect against the size of each violation."""
        from ....presentation import curve_plots

        return curve_plots.violations(self, self.curves, ax)

    def figures(self) -> Figures:
        return {"If a proxy is invalid": self.plot, "Under each choice of proxies": super().plot}

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"curves": self.curves}
