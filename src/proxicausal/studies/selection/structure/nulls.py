"""Which treatments have no direct effect, and whether that can be believed."""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np

from ....inference.intervals import chi2_tail
from ....numerics.arrays import Array
from .evidence import Evidence
from .linked_factors import RIDGE

# δ is solved from at most this many subsets, and the best few distinct solutions are refined.
MAX_SUBSETS, STARTS = 400, 5
# Sampling error lets a true δ seem to explain a little more than all of Var(Y | X).
MOST_EXPLAINED = 1.1
# δ has a normal prior, twice as wide as its feasible range. It is too weak to move an identified
# estimate, and gives a set that identifies nothing a large variance in place of a singular one.
PRIOR_VARIANCE = 4
# So many of the best set's neighbours join the average; the others weigh next to nothing.
NEIGHBOURS = 12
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

    @property
    def confounding(self) -> Array:
        """δ̂."""
        return PRIOR_VARIANCE * self.evidence.reach @ (self._residuals @ (self.whitener @ self.evidence.weights))

    @property
    def feasible(self) -> bool:
        return bool(self.evidence.share_explained(self.confounding) < MOST_EXPLAINED)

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

    def combine(self, targets: Array, paths: Array) -> tuple[Array, Array]:
        """w'β and its variance for each row w of `paths`. Its target has w = 1, and is never taken as null."""
        size, null = self.evidence.treatments, self.null[targets]
        own, variances = (values[targets] * null for values in self.own_estimates)
        leverage = 1 + np.vecdot(paths, self._shifts[:size, targets].T)
        spread = np.vecdot(paths @ self.covariance[:size, :size], paths)
        return paths @ self.effects[:size] + leverage * own, spread + leverage**2 * variances

    def flip_costs(self) -> Array:
        """The change in score from moving each treatment into the set, or out of it."""
        effects, variances = self.own_estimates
        costs = np.where(self.null, -1, 1) * (effects**2 / variances - math.log(self.evidence.n))
        return costs[: self.evidence.treatments]

    def flipped(self, treatment: int) -> "NullSet":
        return self.fit(self.evidence, self.null ^ (np.arange(len(self.null)) == treatment), self.spread)

    def strength(self, spare_one: bool) -> float:
        """δ's feasible range over its standard error, squared, in the direction that is known least.

        With `spare_one`, the least such figure on leaving out any one null treatment: δ is then also tested.
        """
        prior = PRIOR_VARIANCE * self.evidence.reach
        gains = self.whitener @ self.evidence.weights @ prior
        posterior = (prior - gains.T @ gains)[None]
        if spare_one and self.treatments.any():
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


def null_sets(evidence: Evidence, seed: int) -> list[NullSet]:
    """The feasible sets that the search visits, with the best one's nearest neighbours, best first."""
    found: dict[bytes, NullSet] = {}
    for confounding, null in _starts(evidence, np.random.default_rng(seed)):
        rough = _descend(evidence, confounding, null)
        if (
            rough.null.tobytes() not in found
            and (refined := _descend(evidence, rough.confounding, rough.null)).feasible
        ):
            found.setdefault(refined.null.tobytes(), refined)
    if found:
        best = min(found.values(), key=lambda each: each.score)
        for neighbour in map(best.flipped, np.argsort(best.flip_costs())[:NEIGHBOURS].tolist()):
            if neighbour.feasible:
                found.setdefault(neighbour.null.tobytes(), neighbour)
    return sorted(found.values(), key=lambda each: each.score)


def _starts(evidence: Evidence, rng: np.random.Generator) -> list[tuple[Array, Array]]:
    """The most promising δ among those that make q rows null exactly, each with the rows that it leaves near null."""
    size, confounders = evidence.weights.shape
    if math.comb(size, confounders) <= MAX_SUBSETS:
        subsets = np.array(list(combinations(range(size), confounders)))
    else:
        subsets = np.argsort(rng.random((MAX_SUBSETS, size)), axis=1)[:, :confounders]
    systems = evidence.weights[subsets] + RIDGE * np.eye(confounders)
    solved = np.linalg.solve(systems, evidence.slopes[subsets, None])[:, :, 0]
    solved = np.vstack([solved[evidence.share_explained(solved) < MOST_EXPLAINED], np.zeros(confounders)])
    statistics = (evidence.slopes - solved @ evidence.weights.T) ** 2 / evidence.variances(solved)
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
