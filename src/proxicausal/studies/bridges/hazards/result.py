"""Adjusted survival and cumulative incidence curves."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from ....data import Level, level_text
from ....inference.estimates import Estimates
from ....numerics.arrays import Array
from ....results import Diagnostic
from ....results.wording import number
from ..parametric.method import RegressionResult
from ..survival.result import Curves, CurvesResult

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

    def at(self, targets: Sequence[int], causes: Sequence[int], times: Array) -> Estimates:
        found = [self.risks(value, causes[0] if len(causes) == 1 else None, times) for value in targets]
        return self.estimates.mapped(*(np.concatenate(parts) for parts in zip(*found, strict=True)))

    def labelled(self) -> Curves:
        targets = [{"treatment": value} for value in self.values]
        contrasts = [
            ({"contrast": " vs ".join(level_text(self.values[i]) for i in pair[::-1])}, pair) for pair in self.pairs
        ]
        return Curves(self, self.time_name, self.causes, targets, contrasts, np.union1d(0.0, self.times))


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class SurvivalResult(CurvesResult, RegressionResult):
    """Hazard differences, and the curves that they imply for the whole population."""
