"""A proportional hazards model of one arm's censoring, and the weights that undo it.

Time is measured by the arm's own cumulative hazard of censoring, and cut into periods. Row i is censored
at the rate λⱼ exp(γ'Vᵢ) in period j, and its weight ω there is one over its chance of having stayed.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from ....errors import NotIdentifiedError
from ....features.curvature import CURVE_LEVEL
from ....numerics.arrays import COLLINEAR_SHARE, Array, weighted_gram
from ....numerics.newton import newton
from ....numerics.tables import reciprocal
from .spells import Some, Spells

# A weight is held fixed within a period. With this many, its error is of second order and under a percent.
PERIODS = 10
# A standard normal prior on each slope keeps it finite, however few rows are censored.
RIDGE = 1.0
# Late entries can follow a time at which everyone was censored; its hazard must stay finite.
MOST_HAZARD = 0.99


@dataclass(frozen=True, eq=False)
class Censoring:
    """A fitted model.

    Attributes:
        period: That of each step.
        levels, at_entry: The baseline's cumulative hazard during each period, and at each row's entry.
        relative: exp(γ'V).
        scores: Those for γ, one column a row, in units in which the information is the identity.
        largest: The log of the largest weight, √n (Ionides 2008).
    """

    period: Array
    levels: Array
    at_entry: Array
    relative: Array
    scores: Array
    largest: float = np.inf

    @classmethod
    def alike(cls, spells: Spells) -> "Censoring":
        """The same for every row."""
        nothing = np.zeros(len(spells.last))
        return cls(np.zeros(len(spells.times), dtype=int), np.zeros(1), nothing, nothing, np.zeros((0, len(nothing))))

    @classmethod
    def fit(cls, spells: Spells, columns: Array, numeric: Array) -> "Censoring":
        """`columns` are standardised. The `numeric` ones get two bends each if censoring follows a curve in them."""
        if not spells.censored.any():
            return cls.alike(spells)
        model = _Model(spells)
        slopes = model.slopes(columns, np.zeros(columns.shape[1]))
        if bends := model.wanted_bends(columns[:, numeric], np.exp(columns @ slopes)):
            columns = np.hstack([columns, *bends])
            slopes = model.slopes(columns, np.pad(slopes, (0, columns.shape[1] - len(slopes))))
        return model.fitted(columns, slopes)

    @cached_property
    def last_steps(self) -> Array:
        return np.flatnonzero(np.diff(self.period, append=-1))

    def weights(self, rows: Some) -> Array:
        """ω, one row a period."""
        exponents = (self.levels[:, None] - self.at_entry[rows]) * self.relative[rows]
        return np.exp(np.minimum(exponents, self.largest, out=exponents), out=exponents)

    @property
    def out_of_reach(self) -> Array:
        """The rows whose chance of being followed to the horizon is too small for a weight to make up."""
        return (self.levels[-1] - self.at_entry) * self.relative > self.largest


class _Model:
    """The likelihood, with the λ profiled out."""

    def __init__(self, spells: Spells) -> None:
        hazard = np.minimum(spells.censoring_hazard, MOST_HAZARD)
        jumps = -np.log1p(-hazard)
        clock = np.append(0, np.cumsum(jumps))  # before each step
        _, first, self.period = np.unique(np.floor(clock[:-1] / clock[-1] * PERIODS), True, True)
        self.spells, self.knots, self.censored = spells, clock[first], spells.censored
        self.own_period = np.minimum(self.period[spells.last], len(first) - 2)
        # Rows that are censored together get the time that they would have had on average, much as in Efron (1977).
        within = np.where(hazard > 0, 1 - jumps * (1 - hazard) * reciprocal(hazard), 0)
        self.start = clock[spells.entered + 1]
        self.end = np.maximum(clock[spells.last] + within[spells.last] * self.censored, self.start)
        low, high = self.knots[:-1, None], self.knots[1:, None]
        self.exposure = np.maximum(np.minimum(self.end, high) - np.maximum(self.start, low), 0)
        self.seen = np.bincount(self.own_period, spells.weight * self.censored, len(low))

    def _at(self, columns: Array, relative: Array) -> tuple[Array, Array, Array, Array]:
        """λ, the mean of V at risk in each period, each row's expected censorings, and the information."""
        weight = self.spells.weight * relative
        inverse = reciprocal(self.exposure @ weight)
        rates, means = self.seen * inverse, self.exposure @ (columns * weight[:, None]) * inverse[:, None]
        expected = rates @ self.exposure * relative
        information = weighted_gram(columns, self.spells.weight * expected) - weighted_gram(means, self.seen)
        return rates, means, expected, information + RIDGE * np.eye(columns.shape[1])

    def slopes(self, columns: Array, start: Array) -> Array:
        observed, scale = (self.spells.weight * self.censored) @ columns, self.seen.sum() + RIDGE

        def evaluate(slopes: Array) -> tuple[Array, Array, None]:
            _, means, _, information = self._at(columns, np.exp(columns @ slopes))
            return (self.seen @ means + RIDGE * slopes - observed) / scale, information / scale, None

        search = newton(evaluate, start)
        if not search.converged:
            raise NotIdentifiedError("The model of censoring did not converge. Look for extreme values in the columns.")
        return search.point

    def wanted_bends(self, columns: Array, relative: Array) -> list[Array]:
        """Score tests of |x| and of x clipped at ±1, net of (1, x), as for the bridge's covariates."""
        weight, expected, wanted = self.spells.weight, self._at(columns[:, :0], relative)[2], []
        for x in columns.T:
            terms = np.array([np.ones(len(x)), x, np.abs(x), x.clip(-1, 1)]).T
            score = (weight * (self.censored - expected)) @ terms * [0, 0, 1, 1]
            statistic = score @ np.linalg.pinv(weighted_gram(terms, weight * expected), COLLINEAR_SHARE) @ score
            if statistic > special.chdtri(2, CURVE_LEVEL / columns.shape[1]):
                wanted.append(terms[:, 2:])
        return wanted

    def fitted(self, columns: Array, slopes: Array) -> Censoring:
        spells, relative = self.spells, np.exp(columns @ slopes)
        rates, means, expected, information = self._at(columns, relative)
        scores = columns * (self.censored - expected)[:, None] - means[self.own_period] * self.censored[:, None]
        scores += self.exposure.T @ (means * rates[:, None]) * relative[:, None]
        # A period's weights are those of its mean event.
        period, weight = self.period[spells.last], spells.weight * spells.known
        total, size = (np.bincount(period, each, len(self.knots)) for each in (weight * self.end, weight))
        baseline = np.append(0, np.cumsum(rates * np.diff(self.knots)))
        levels = np.interp(np.maximum(total * reciprocal(size), self.knots), self.knots, baseline)
        whitened = np.linalg.inv(np.linalg.cholesky(information)) @ scores.T * spells.observed
        at_entry = np.interp(self.start, self.knots, baseline)
        return Censoring(self.period, levels, at_entry, relative, whitened, float(np.log(spells.count.sum()) / 2))
