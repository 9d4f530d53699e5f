"""A dose-response result that also has a curve for each subgroup."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import pandas as pd

from ..data import listing
from ..errors import DataError
from .curves import Curve, curve_table
from .dose_response import DoseResponse

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class SubgroupCurves(DoseResponse):
    """`subgroups` holds the curves, by the names in the `group` column of `tidy()`."""

    subgroups: Mapping[str, Curve] = field(default_factory=dict)

    def curve(self, at: Any = None, group: str | None = None) -> pd.DataFrame:
        """The mean outcome at each dose, for everyone or for one `group`, such as "sex=female"."""
        if group is None:
            return super().curve(at)
        if group not in self.subgroups:
            cure = f"choose from {listing(list(self.subgroups))}" if self.subgroups else "fit with by= first"
            raise DataError(f"There is no curve for the subgroup {group!r}; {cure}.")
        return curve_table(self.subgroups[group], at, self.alpha, self.seed)

    def plot_subgroups(self, ax: "Axes | None" = None) -> "Axes":
        """The subgroups' curves, with pointwise intervals."""
        from ..presentation.curve_plots import subgroup_curves

        if not self.subgroups:
            raise DataError("There are no subgroups to plot; fit with by= first.")
        return subgroup_curves(self, ax)

    def figures(self) -> dict[str, Callable[["Axes"], object]]:
        return super().figures() | ({"Curves by subgroup": self.plot_subgroups} if self.subgroups else {})

    def to_dict(self) -> dict[str, Any]:
        curves = {name: self.curve(group=name) for name in self.subgroups}
        return super().to_dict() | ({"subgroup_curves": curves} if curves else {})
