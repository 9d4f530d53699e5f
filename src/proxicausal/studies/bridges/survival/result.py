"""Survival and cumulative incidence curves, from either method."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

import numpy as np
import pandas as pd

from ....errors import DataError
from ....inference.estimates import Estimates
from ....numerics.arrays import Array
from ....results import Axes, Figures, Result
from ....results.curves import as_points
from ....results.effects import effects_table
from ....results.wording import number

RESTRICTED_MEAN = "restricted mean"


class Risks(Protocol):
    def at(self, targets: Sequence[int], causes: Sequence[int], times: Array) -> Estimates:
        """Each target's risk of any of the `causes`, at each time."""


@dataclass(frozen=True)
class Curves:
    """What the tables of curves are made from.

    Attributes:
        targets: The labels of each curve: its treatment value, and any population.
        contrasts: The labels of each contrast, and its (reference, compared) targets.
        times: Those shown by default. No later one is answered.
        unadjusted: Each arm's `at_risk`, and its Aalen–Johansen `estimate` of each `cause`, at those times.
        unbounded: The subgroups whose risks cannot be bounded.
    """

    risks: Risks
    time_name: str
    causes: Sequence[str]
    targets: Sequence[Mapping[str, Any]]
    contrasts: Sequence[tuple[Mapping[str, Any], Sequence[int]]]
    times: Array
    unadjusted: pd.DataFrame | None = None
    unbounded: Sequence[str] = ()

    def points(self, at: Any) -> Array:
        points = self.times if at is None else as_points(at)
        if points.min() < 0 or points.max() > self.times[-1]:
            raise DataError(
                f"at must lie from 0 to {self.times[-1]:g}: that is the horizon, or too few rows remain at risk."
            )
        return points


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class CurvesResult(Result):
    """Each table of curves has `time, estimate, std_error, conf_low, conf_high` and a uniform `band_low, band_high`."""

    curves: Curves

    def survival(self, at: Any = None) -> pd.DataFrame:
        """The probability of no event by each time, were everyone given each `treatment`."""
        table = self._incidence({}, range(len(self.curves.causes)), at)
        ends = ["estimate", "conf_low", "conf_high", "band_low", "band_high"]
        table[ends] = 1 - table[["estimate", "conf_high", "conf_low", "band_high", "band_low"]].to_numpy()
        return table

    def cumulative_incidence(self, at: Any = None) -> pd.DataFrame:
        """The probability of each `cause` by each time, were everyone given each `treatment`."""
        tables = [self._incidence({"cause": cause}, [k], at) for k, cause in enumerate(self.curves.causes)]
        return pd.concat(tables, ignore_index=True)

    def risk_difference(self, at: Any = None) -> pd.DataFrame:
        """For each `contrast` and `cause`, the difference in cumulative incidence at each time."""
        tables, times = [], self.curves.points(at)
        for k, cause in enumerate(self.curves.causes):
            for labels, pair in self.curves.contrasts:
                differences = self.curves.risks.at(pair, [k], times).linear(np.kron([-1, 1], np.eye(len(times))))
                tables.append(self._table({**labels, "cause": cause}, times, differences, -1))
        return pd.concat(tables, ignore_index=True)

    def _incidence(self, cause: Mapping[str, str], causes: Sequence[int], at: Any) -> pd.DataFrame:
        """A bridge can make a risk fall. Sorting brings it nearer to any that rises (Chernozhukov et al. 2009)."""
        tables, times = [], self.curves.points(at)
        for i, labels in enumerate(self.curves.targets):
            table, order = (
                self._table({**labels, **cause}, times, self.curves.risks.at([i], causes, times), 0),
                np.argsort(times),
            )
            if np.any(np.diff(table["estimate"].to_numpy()[order]) < 0):
                columns = ["estimate", "conf_low", "conf_high", "band_low", "band_high"]
                table.loc[order, columns] = np.sort(table[columns], axis=0)
            tables.append(table)
        return pd.concat(tables, ignore_index=True)

    def _table(self, labels: Mapping[str, Any], times: Array, estimates: Estimates, lowest: float) -> pd.DataFrame:
        """The estimates and their bounds are cut to what is possible."""
        values = estimates.values
        certain = (times == 0) & (estimates.std_errors == 0)  # however weak the proxies are
        columns = {"time": times, "estimate": np.clip(values, lowest, 1), "std_error": estimates.std_errors}
        kinds = {"conf": estimates.infer(self.alpha), "band": estimates.infer_uniformly(self.alpha, self.seed)}
        for name, found in kinds.items():
            bounds = np.array([(each.confidence_set.low, each.confidence_set.high) for each in found])
            if labels.get("group") in self.curves.unbounded:
                bounds[:] = -math.inf, math.inf
            bounds = np.where(certain[:, None], values[:, None], bounds)
            columns[f"{name}_low"], columns[f"{name}_high"] = np.clip(bounds, lowest, 1).T
        return pd.DataFrame({**labels, **columns})

    def plot(self, ax: Axes | None = None) -> Axes:
        """The adjusted survival curves or, with competing risks, the cumulative incidence of the main cause."""
        return self._draw(self.curves.causes[0] if len(self.curves.causes) > 1 else None, ax)

    def _draw(self, cause: str | None, ax: Axes | None) -> Axes:
        from ....presentation.survival_plots import curves_by_treatment

        return curves_by_treatment(self, cause, ax)

    def figures(self) -> Figures:
        found: Figures = {"Estimates": super().plot, "Adjusted survival": partial(self._draw, None)}
        for cause in self.curves.causes if len(self.curves.causes) > 1 else ():
            found[f"Cumulative incidence of cause {cause}"] = partial(self._draw, cause)
        return found

    def to_dict(self) -> dict[str, Any]:
        found = super().to_dict() | {"survival": self.survival(), "risk_difference": self.risk_difference()}
        return found | ({"cumulative_incidence": self.cumulative_incidence()} if len(self.curves.causes) > 1 else {})


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class RiskResult(CurvesResult):
    """Risks and restricted means at a horizon, and the curves up to it."""

    def rmst(self) -> pd.DataFrame:
        """The mean time free of any event up to the horizon: the rows of `tidy()` for each contrast, then each arm."""
        return effects_table([each for each in self.effects if each.extra["quantity"] == RESTRICTED_MEAN])

    def question(self) -> str:
        return f"What is the effect of {self.effects[0].treatment} on {self.effects[0].outcome}?"

    def headline(self) -> str:
        main = self.effects[0]
        sentence, stop, rest = super().headline().partition(f" {self.crude_label}:")
        if main.scale == "difference" and main.inference.confidence_set.bounded:
            sentence += f" That is {number(round(100 * main.inference.estimate, 2))} percentage points."
        return sentence + stop + rest

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"unadjusted": self.curves.unadjusted}
