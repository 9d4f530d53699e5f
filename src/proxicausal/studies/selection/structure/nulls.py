"""Which treatments have no direct effect, and whether that can be believed."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ....inference.intervals import chi2_tail
from ....numerics.arrays import Array
from .evidence import Evidence

# So many of the most promising δ are refined.
STARTS = 5
# δ has a normal prior, twice as wide as its feasible range. It is too weak to move an identified
# estimate, and gives a set that identifies nothing a large variance in place of a singular one.
PRIOR_VARIANCE = 4
# An effect within this many standard errors of zero passes for a null.
NULL_ERRORS = 2


@dataclass(frozen=True)
class NullSet:
    """The generalised least squares fit of b = β + γδ in which the `null` rows have β = 0.

    Attributes:
        spread: The covariance of b − β, with δ drawn from its prior.
        whitener: Whitens the null rows, and ignores the others. Working through it, and never through
            an inverse of `spread`, keeps the precision that very large samples need.
    """

    evidence: Evidence
    null: Array
    spread: Array
    whitener: Array

    @classmethod
    def fit(cls, evidence: Evidence, null: Array, spread: Array) -> "NullSet":
        whitener = np.zeros((int(null.sum()), len(null)))
        whitener[:, null] = np.linalg.inv(np.linalg.cholesky(spread[np.ix_(null, null)]))
        return cls(evidence, null, spread, whitener)

    @cached_property
    def _residuals(self) -> Array:
        return self.whitener @ self.evidence.slopes

    @cached_property
    def _gains(self) -> Array:
        """The covariances of the whitened null rows with the other rows."""
        return self.whitener @ self.spread * ~self.null

    @cached_property
    def effects(self) -> Array:
        """β̂, which is zero on the null rows."""
        return self.evidence.slopes * ~self.null - self._residuals @ self._gains

    @cached_property
    def covariance(self) -> Array:
        return self.spread * np.outer(~self.null, ~self.null) - self._gains.T @ self._gains

    @property
    def treatments(self) -> Array:
        """Marks the null treatments."""
        return self.null[: self.evidence.treatments]

    @cached_property
    def misfit(self) -> float:
        """Hansen's J."""
        return float(self._residuals @ self._residuals)

    @property
    def p_value(self) -> float:
        return chi2_tail(self.misfit, max(int(self.null.sum()) - self.evidence.confounders, 1))

    @cached_property
    def score(self) -> float:
        """BIC: J, and log n for each effect."""
        return self.misfit + int(np.sum(~self.null)) * math.log(self.evidence.n)

    @cached_property
    def confounding(self) -> Array:
        """δ̂."""
        return self._residuals @ self._confounding_gains

    @cached_property
    def _confounding_gains(self) -> Array:
        return PRIOR_VARIANCE * self.whitener @ self.evidence.weights @ self.evidence.reach

    @cached_property
    def confounding_covariance(self) -> Array:
        return PRIOR_VARIANCE * self.evidence.reach - self._confounding_gains.T @ self._confounding_gains

    @property
    def feasible(self) -> bool:
        return bool(self.evidence.feasible(self.confounding))

    @cached_property
    def _shifts(self) -> Array:
        """Column j: how far the other effects move when null j is given an effect of one."""
        return self._gains.T @ self.whitener

    @cached_property
    def own_estimates(self) -> tuple[Array, Array]:
        """Each row's effect and its variance, were that row not taken as null."""
        freed = 1 / np.where(self.null, np.sum(self.whitener**2, axis=0), np.inf)
        # With very many rows, a variance is a difference that rounding can take to zero.
        variances = np.maximum(np.diag(self.covariance) + freed, np.spacing(np.diag(self.spread)))
        return self.effects + self._residuals @ self.whitener * freed, variances

    def combine(self, target: int, paths: Array) -> tuple[Array, Array]:
        """w'β and its variance for each row w of `paths`. The target has w = 1, and is never taken as null."""
        size = self.evidence.treatments
        own, variances = (values[target] * self.null[target] for values in self.own_estimates)
        leverage = 1 + paths @ self._shifts[:size, target]
        spread = np.vecdot(paths @ self.covariance[:size, :size], paths)
        return paths @ self.effects[:size] + leverage * own, spread + leverage**2 * variances

    def flip_costs(self) -> Array:
        """The change in score from moving each treatment into the set, or out of it."""
        effects, variances = self.own_estimates
        costs = np.where(self.null, -1, 1) * (effects**2 / variances - math.log(self.evidence.n))
        return costs[: self.evidence.treatments]

    def flipped(self, treatment: int) -> "NullSet":
        return self.fit(self.evidence, self.null ^ (np.arange(len(self.null)) == treatment), self.spread)

    @cached_property
    def strength(self) -> float:
        """δ's feasible range over its standard error, squared, in the direction that is known least.

        Without instruments, the least such figure on leaving out any one null treatment: δ is then also tested.
        """
        gains, posterior = self._confounding_gains, self.confounding_covariance[None]
        if not self.evidence.instruments and self.treatments.any():
            left_out = np.flatnonzero(self.treatments)
            moves = self.whitener.T[left_out] @ gains * np.sqrt(self.own_estimates[1][left_out, None])
            posterior = posterior + moves[:, :, None] * moves[:, None, :]
        return 1 / float(np.linalg.eigvals(np.linalg.solve(self.evidence.reach, posterior)).real.max())

    def chance(self, relevant: Array) -> float:
        """How many sets as large as this would agree on some δ, were no treatment null.

        Any q treatments agree. Each further one does with the probability that an effect, drawn from a
        normal law as wide as those found, passes for a null. Only `relevant` treatments count: one that
        the confounders do not move agrees with every δ.
        """
        size, confounders = self.evidence.treatments, self.evidence.confounders
        null, active = self.treatments & relevant, ~self.treatments & relevant
        if not active.any():
            return 0.0
        width = math.sqrt(np.mean(self.effects[:size][active] ** 2))
        passes = 2 * NULL_ERRORS * np.sqrt(self.own_estimates[1][:size][null] / (2 * math.pi)) / width
        further = np.sort(np.minimum(passes, 1))[: max(len(passes) - confounders, 0)]
        return math.comb(int(relevant.sum()), len(passes)) * float(np.prod(further))


def best_null_set(evidence: Evidence) -> NullSet:
    """The set of least score that the search visits; a feasible one, if there is any."""
    rough = {each.null.tobytes(): each for each in (_descend(evidence, *start) for start in _starts(evidence))}
    refined = (_descend(evidence, each.confounding, each.null) for each in rough.values())
    return min(refined, key=lambda each: (not each.feasible, each.score))


def _starts(evidence: Evidence) -> list[tuple[Array, Array]]:
    """The most promising δ among those that make q rows null exactly, each with the rows that it leaves near null."""
    solved, size = evidence.solutions, len(evidence.slopes)
    statistics = evidence.squared_residuals(solved)
    ceilings = np.where(np.arange(size) < evidence.treatments, math.log(evidence.n), np.inf)
    starts: dict[bytes, tuple[Array, Array]] = {}
    for i in np.argsort(np.minimum(statistics, ceilings).sum(axis=1)):
        null = statistics[i] < ceilings
        starts.setdefault(null.tobytes(), (solved[i], null))
    return list(starts.values())[:STARTS]


def _descend(evidence: Evidence, confounding: Array, null: Array) -> NullSet:
    """Flip one treatment at a time while the score falls, weighting the equations as `confounding` implies."""
    unknown = PRIOR_VARIANCE * evidence.weights @ evidence.reach @ evidence.weights.T
    current = NullSet.fit(evidence, null, evidence.covariance(confounding) + unknown)
    while (trial := current.flipped(int(np.argmin(current.flip_costs())))).score < current.score:
        current = trial
    return current
