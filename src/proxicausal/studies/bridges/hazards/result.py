"""Adjusted survival and cumulative incidence curves."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import special

from ....data import Level, level_text
from ....errors import DataError
from ....inference.estimates import Estimates
from ....numerics.arrays import Array
from ....results import Diagnostic
from ....results.curves import as_points
from ....results.wording import number
from ..parametric.method import RegressionResult

if TYPE_CHECKING:
    from ....presentation.plots import Axes

# The step of the central difference that gives the slope of (1 − e⁻ˣ) / x; its error is about its square.
HAZARD_STEP = 1e-5
# Useless proxies can give any cumulative hazard; beyond this one, every probability is 0 or 1 anyway.
LARGEST_HAZARD = 30.0
# A rise in survival of under a percentage point is the noise of a step without events.
VISIBLE_RISE = 0.01


@dataclass(frozen=True)
class HazardCurves:
    """Cumulative hazards under each treatment value, taken as linear between some times.

    Attributes:
        estimates: Each cause's treatment coefficients, and then its cumulative hazard at each of the
            `times` with the encoded treatment at zero.
        basis: The encoded treatment at each of the `values`, one row each.
        pairs: The (reference, compared) positions among the values.
    """

    estimates: Estimates
    time_name: str
    times: Array
    causes: Sequence[str]
    values: Sequence[Level]
    basis: Array
    pairs: Sequence[tuple[int, int]]

    def verdict(self) -> Diagnostic:
        """How far the fitted survival rises again, as it may by chance or where the hazards are not additive."""
        steps = [self._steps(i, self.times).sum(axis=0) @ self.estimates.values for i in range(len(self.values))]
        survival = np.exp(-np.maximum(np.cumsum(steps, axis=1), 0))
        rises = (survival - np.minimum.accumulate(survival, axis=1)).max(axis=0)
        if rises.max() < VISIBLE_RISE:
            return Diagnostic("curves", float(rises.max()), math.nan, "The fitted survival curves fall, as they must.")
        verdict = (
            f"From {self.time_name}={number(self.times[np.argmax(rises >= VISIBLE_RISE)])} the fitted survival rises, "
            f"by up to {rises.max():.2f}, so it is held level. The hazards may not be additive over so long a time."
        )
        return Diagnostic("curves", float(rises.max()), math.nan, verdict, concern=True)

    def risks(self, value: int, cause: int | None, at: Array) -> tuple[Array, Array]:
        """The probability of one cause, or of any, by each time; and its derivatives in the estimates.

        Hazards are constant within a step, so a cause takes its share of those who are lost in it. A fitted
        additive hazard can be negative; as Lin and Ying advise, the risk is then held at its highest so far.
        """
        grid = np.union1d(self.times, at)
        steps = self._steps(value, grid)
        total = steps.sum(axis=0)
        own = total if cause is None else steps[cause]
        every, mine = (np.clip(each @ self.estimates.values, -LARGEST_HAZARD, LARGEST_HAZARD) for each in (total, own))
        alive = np.exp(-np.clip(np.cumsum(every) - every, -LARGEST_HAZARD, None))
        lost = alive * special.exprel(-every)
        slope = alive * (special.exprel(-every - HAZARD_STEP) - special.exprel(HAZARD_STEP - every)) / (2 * HAZARD_STEP)
        earlier = np.cumsum(total, axis=0) - total
        derivatives = lost[:, None] * (own - mine[:, None] * earlier) + (mine * slope)[:, None] * total
        wanted = np.searchsorted(grid, at)
        return np.maximum.accumulate(np.cumsum(lost * mine))[wanted], np.cumsum(derivatives, axis=0)[wanted]

    def _steps(self, value: int, grid: Array) -> Array:
        """For each cause and each step of the grid, the row that makes its hazard of the estimates."""
        each_cause, known = np.eye(len(self.causes)), np.union1d(0.0, self.times)
        between = np.array([np.interp(grid, known, known == time) for time in self.times]).T
        cumulative = np.hstack([np.kron(each_cause, np.outer(grid, self.basis[value])), np.kron(each_cause, between)])
        return np.diff(cumulative.reshape(len(self.causes), len(grid), -1), axis=1, prepend=0)

    def points(self, at: Any) -> Array:
        if at is None:
            return np.union1d(0.0, self.times)
        points = as_points(at)
        if points.min() < 0 or points.max() > self.times[-1]:
            raise DataError(f"at must lie from 0 to {self.times[-1]:g}, after which too few rows remain at risk.")
        return points


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class SurvivalResult(RegressionResult):
    """Hazard differences, and the curves that they imply for the whole population.

    Each table of curves has `time, estimate, std_error, conf_low, conf_high` and a uniform `band_low, band_high`.
    """

    curves: HazardCurves

    def survival(self, at: Any = None) -> pd.DataFrame:
        """The probability of no event by each time, were everyone given each `treatment`."""
        tables, times = [], self.curves.points(at)
        for i, value in enumerate(self.curves.values):
            risks, derivatives = self.curves.risks(i, None, times)
            tables.append(self._table({"treatment": value}, times, 1 - risks, -derivatives))
        return pd.concat(tables, ignore_index=True)

    def cumulative_incidence(self, at: Any = None) -> pd.DataFrame:
        """The probability of each `cause` by each time, were everyone given each `treatment`."""
        curves, times = self.curves, self.curves.points(at)
        tables = [
            self._table({"treatment": value, "cause": cause}, times, *curves.risks(i, k, times))
            for k, cause in enumerate(curves.causes)
            for i, value in enumerate(curves.values)
        ]
        return pd.concat(tables, ignore_index=True)

    def risk_difference(self, at: Any = None) -> pd.DataFrame:
        """For each `contrast` and `cause`, the difference in cumulative incidence at each time."""
        tables, curves, times = [], self.curves, self.curves.points(at)
        for k, cause in enumerate(curves.causes):
            for pair in curves.pairs:
                reference, compared = (curves.risks(i, k, times) for i in pair)
                labels = {"contrast": " vs ".join(level_text(curves.values[i]) for i in pair[::-1]), "cause": cause}
                tables.append(self._table(labels, times, compared[0] - reference[0], compared[1] - reference[1], -1))
        return pd.concat(tables, ignore_index=True)

    def _table(
        self, labels: dict[str, Any], times: Array, values: Array, derivatives: Array, lowest: float = 0
    ) -> pd.DataFrame:
        """Additive hazards can be negative, so the estimates and their bounds are cut to what is possible."""
        estimates = self.curves.estimates.mapped(values, derivatives)
        certain = (times == 0) & (estimates.std_errors == 0)  # however weak the proxies are
        columns = {"time": times, "estimate": np.clip(values, lowest, 1), "std_error": estimates.std_errors}
        kinds = {"conf": estimates.infer(self.alpha), "band": estimates.infer_uniformly(self.alpha, self.seed)}
        for name, found in kinds.items():
            bounds = np.array([(each.confidence_set.low, each.confidence_set.high) for each in found])
            bounds = np.where(certain[:, None], values[:, None], bounds)
            columns[f"{name}_low"], columns[f"{name}_high"] = np.clip(bounds, lowest, 1).T
        return pd.DataFrame(labels | columns)

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """The adjusted survival curves or, with competing risks, the cumulative incidence of the main cause."""
        if len(self.curves.causes) == 1:
            return self._draw(self.survival(), "Survival", ax)
        return self._draw_incidence(self.curves.causes[0], ax)

    def _draw_incidence(self, cause: str, ax: "Axes | None") -> "Axes":
        table = self.cumulative_incidence()
        return self._draw(table[table["cause"] == cause], f"Cumulative incidence of cause {cause}", ax)

    def _draw(self, table: pd.DataFrame, quantity: str, ax: "Axes | None") -> "Axes":
        from ....presentation.survival_plots import curves_by_treatment

        return curves_by_treatment(table, self.effects[0].treatment, self.curves.time_name, quantity, self.alpha, ax)

    def figures(self) -> dict[str, Callable[["Axes"], object]]:
        found: dict[str, Callable[[Axes], object]] = {
            "Estimates": super().plot,
            "Adjusted survival": lambda ax: self._draw(self.survival(), "Survival", ax),
        }
        for cause in self.curves.causes if len(self.curves.causes) > 1 else ():
            found[f"Cumulative incidence of cause {cause}"] = partial(self._draw_incidence, cause)
        return found

    def to_dict(self) -> dict[str, Any]:
        found = super().to_dict() | {"survival": self.survival(), "risk_difference": self.risk_difference()}
        return found | ({"cumulative_incidence": self.cumulative_incidence()} if len(self.curves.causes) > 1 else {})
