"""The product-limit estimator of one arm, as a weight for each row whose outcome at the horizon is known.

With r(u) the weight at risk and S the product-limit curve, such a row stands for m = N ω S(T−) / r(T) rows,
where N = Σ 1 / S(L) over the entry times L. Without delayed entry, and with ω = 1, m is one over the
Kaplan–Meier chance of staying uncensored (Satten and Datta 2001). Censoring that differs between rows
enters as ω, in the events and the risk sets alike (Robins and Finkelstein 2000). The weights of
`entry` multiply ω and the terms of N.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ....numerics.arrays import COLLINEAR_SHARE, Array
from ....numerics.tables import reciprocal
from .censoring import Censoring
from .entry import Entry
from .spells import Some, Spells


@dataclass(frozen=True, eq=False)
class ProductLimit:
    spells: Spells
    censoring: Censoring
    entry: Entry | None = None

    def _weights(self, rows: Some) -> Array:
        """ω, one row a period."""
        weights = self.censoring.weights(rows)
        return weights * self.entry.weights[rows] if self.entry else weights

    def scores(self, rows: Some, fitted: bool) -> Array:
        """Those of both models; see `Entry.scores`. A censoring model's serve in either role."""
        own = self.censoring.scores[:, rows]
        return np.vstack([own, self.entry.scores(rows, fitted)]) if self.entry else own

    def _weights_through(self, weights: Array, steps: Array) -> tuple[Array, Array]:
        """Of ω (one row a period), each row's in the period of its step, and those of the periods before."""
        period = self.censoring.period[steps]
        return weights[period, np.arange(len(steps))], weights * (np.arange(len(weights))[:, None] < period)

    def _at_risk(self, values: Array, weights: Array) -> Array:
        """Σ ω v over the rows at risk at each step."""
        spells, period = self.spells, self.censoring.period

        def reaching(steps: Array) -> Array:
            own, earlier = self._weights_through(weights, steps)
            later = np.append(spells.from_each_step(steps, values * own), 0)
            return later[:-1] - later[self.censoring.last_steps[period] + 1] + (earlier @ values)[period]

        return reaching(spells.last) - (reaching(spells.entered) if spells.delayed else 0)

    @cached_property
    def _sums(self) -> tuple[Array, Array, Array]:
        """Each row's ω at its end, and the weight at risk and ending at each step."""
        spells, weights = self.spells, self._weights(slice(None))
        own, at_risk = self._weights_through(weights, spells.last)[0], self._at_risk(spells.weight, weights)
        ending = np.bincount(spells.last, spells.weight * own * spells.known, len(at_risk))
        return own, np.where(at_risk > COLLINEAR_SHARE * at_risk.max(), at_risk, 0), ending

    @cached_property
    def _hazard(self) -> Array:
        return np.minimum(self._sums[2] * reciprocal(self._sums[1]), 1)

    @cached_property
    def survival(self) -> Array:
        return np.cumprod(1 - self._hazard)

    @cached_property
    def _entrants(self) -> Array:
        """1 / S(L): how many rows each stands for, counting those whose event came before they could enter."""
        found = reciprocal(self.survival[self.spells.entered]) * self.spells.observed
        return found * self.entry.weights if self.entry else found

    @cached_property
    def size(self) -> float:
        return float(self.spells.weight @ self._entrants)

    @cached_property
    def mass(self) -> Array:
        own, at_risk, _ = self._sums
        each = self.size * np.append(1, self.survival[:-1]) * reciprocal(at_risk)
        return np.asarray(own * self.spells.known * each[self.spells.last])

    @cached_property
    def lost(self) -> float:
        """The share that outlives any real chance of being followed, and so takes the other rows' later risk."""
        own = self._sums[0] / (self.entry.weights if self.entry else 1)
        unaccounted = self.censoring.out_of_reach * (1 - own * self.spells.known)
        return max(float(np.average(unaccounted, weights=self.spells.weight)), 0.0)

    @cached_property
    def _whole_periods(self) -> Array:
        """Each row's ω in the periods that it outlasts, less those that end before it enters; then its 1 / S(L)."""
        weights = self._weights(slice(None))
        earlier = self._weights_through(weights, self.spells.last)[1]
        if self.spells.delayed:
            earlier -= self._weights_through(weights, self.spells.entered)[1]
        return np.vstack([earlier, self._entrants])

    def influence(self, totals: Array) -> Callable[[Some], Array]:
        """How some rows' weights move Σ w m g through the masses, from its `totals` (one row a g) at each step."""
        spells, (own, at_risk, ending), ends = self.spells, self._sums, self.censoring.last_steps
        total, hazard = totals.sum(axis=1, keepdims=True), self._hazard
        late = spells.from_each_step(spells.entered, spells.weight * self._entrants) / self.size
        staying = reciprocal(np.where(hazard < 1 - COLLINEAR_SHARE, at_risk - ending, 0))
        for_ending = (total * (1 - late) - np.cumsum(totals, axis=1)) * staying
        for_risk = np.cumsum(for_ending * hazard - totals * reciprocal(at_risk), axis=1)
        for_risk -= np.hstack([0 * total, for_risk[:, ends[:-1]]])[:, self.censoring.period]  # from its period's start
        table = np.hstack([for_risk, for_risk - for_ending])
        per_period = np.hstack([for_risk[:, ends], total / self.size])

        def of(rows: Some) -> Array:
            found = table.take(spells.last[rows] + len(hazard) * spells.known[rows], axis=1)
            found *= own[rows]
            if spells.delayed:
                at_entry = self._weights_through(self._weights(rows), spells.entered[rows])[0]
                found -= table.take(spells.entered[rows], axis=1) * at_entry
            found += per_period @ self._whole_periods[:, rows]
            return np.asarray(found)

        return of
