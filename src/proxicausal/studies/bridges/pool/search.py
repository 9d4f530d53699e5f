"""The search for sets of candidates that agree, without trying every set."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import optimize, special

from ....equations.links import CLEAR_Z, FAINT_Z, knots
from ....inference.intervals import t_quantile
from ....inference.rank import spare_moments
from ....numerics.arrays import Array
from .candidates import OUTCOME, TREATMENT, Candidates, Reference

# A valid set fails this often, half by its links to the treatment and the outcome and half by those within it.
LEVEL = 0.01
# Three links among the excluded candidates arise together by chance this often.
KNOT_LEVEL = 0.001
# The search starts from the whole pool, and from the neighbours of so many candidates that no set holds yet.
SEEDS = 6
# Swaps at the least size settle within three or four rounds, or else go round in circles.
SWAPS = 4
# Huber's scale of the links: squares are capped here, which leaves a normal one this mean.
CAP, CAPPED_MEAN = 4, 0.9205
# Chance gives no link this many standard errors, and a smaller one spreads under two to the other links.
TIED_Z = 5
# Links beyond this rival a usual candidate's correlation with the others, so no one factor stands out.
MOST_SCATTER = 0.3
# In links saved by putting a candidate after the outcome: more than a tie, and most of one.
POSSIBLE_SAVING, LIKELY_SAVING = 0.1, 0.5


def fewest_members(confounders: int) -> int:
    """Each half must see every confounder while one more member is tested."""
    return 2 * confounders + 1


def _robust_scale(squares: Array, variances: Array) -> float:
    """The τ at which the squares of some links are as large as their `variances` plus τ² would make them."""

    def excess(tolerance: float) -> float:
        return float(np.minimum(squares / (variances + tolerance**2), CAP).mean() - CAPPED_MEAN)

    return float(optimize.brentq(excess, 0, 2)) if len(squares) and excess(0) > 0 else 0.0


@dataclass(frozen=True, eq=False)
class Search:
    """The sets of at least `least` candidates that agree on some `confounders`.

    Valid candidates have no link to the treatment, the outcome or one another. With a `tolerance` τ, such links
    are drawn from N(0, τ²) instead, so that each test has the variance 1/n + τ² (Wu and Browne 2015).
    """

    candidates: Candidates
    least: int
    confounders: int = 1
    tolerance: float = 0.0

    def reference(self, members: Iterable[int]) -> Reference:
        return self.candidates.reference(tuple(sorted(map(int, members))), self.confounders)

    def z_scores(self, reference: Reference) -> Array:
        return np.asarray(reference.sizes / np.sqrt(1 / self.candidates.effective_rows + self.tolerance**2))

    def misfits(self, reference: Reference) -> tuple[Array, Array]:
        """For each relevant candidate, its worst test over the critical value; and a total, by which to rank it."""
        count, size, df = len(self.candidates.relevant), len(reference.members), self.candidates.rows.sampling.df
        squares = (self.z_scores(reference) ** 2 * reference.checked)[:count]
        np.fill_diagonal(squares, 0)
        own = squares[:, TREATMENT:].sum(axis=1) / (2 * special.fdtri(2, df, 1 - LEVEL / (2 * size)))
        own[~reference.checked[:count, TREATMENT]] = np.inf
        pairs = squares[:, reference.inside] / t_quantile(LEVEL / (size * (size - 1)), df) ** 2
        return np.maximum(own, pairs.max(axis=1)), own + np.sum(pairs * np.where(pairs > 1, 1, 1 / size), axis=1)

    def worst(self, reference: Reference) -> float:
        """A set passes if this is at most 1."""
        return float(self.misfits(reference)[0][list(reference.members)].max())

    @cached_property
    def _ends(self) -> list[Reference]:
        """Where each search ended: the passing sets first, by size and then by fit."""
        relevant = self.candidates.relevant
        if len(relevant) < self.least:
            return []
        whole = self.reference(relevant)
        ends = [self._grow(self._shrink(whole))]
        # With one confounder, valid candidates have equal links to A and Y for each unit of loading.
        loadings = whole.loadings[: len(relevant), :1]
        places = whole.covariance[: len(relevant), TREATMENT:] / np.where(loadings == 0, np.inf, loadings)
        held, seeds = set(ends[0].members if self.worst(ends[0]) <= 1 else ()), 0
        for seed in relevant:
            if seed not in held and (seeds := seeds + 1) <= SEEDS:
                nearest = np.argsort(np.sum((places - places[seed]) ** 2, axis=1), kind="stable")[: self.least]
                ends.append(self._grow(self._shrink(self.reference(nearest))))
                held.update(ends[-1].members if self.worst(ends[-1]) <= 1 else ())
        distinct = {each.members: (self.worst(each), each) for each in ends}.values()
        return [each for _, each in sorted(distinct, key=lambda end: (end[0] > 1, -len(end[1].members), end[0]))]

    @cached_property
    def sets(self) -> list[Reference]:
        """Those that pass and that no candidate can join, the largest first."""
        return [each for each in self._ends if self.worst(each) <= 1]

    @property
    def closest(self) -> Reference | None:
        """The largest set that passes, or else the one that came nearest."""
        return self._ends[0] if self._ends else None

    def _shrink(self, reference: Reference) -> Reference:
        """Drop the worst members down to the least size, and then swap them for the best of the others."""
        swaps = 0
        while self.worst(reference) > 1 and swaps < SWAPS:
            (worst, totals), members = self.misfits(reference), np.array(reference.members)
            if spare := len(members) - self.least:
                dropped = min(spare, max(int(np.sum(worst[members] > 1)) // 4, 1))
                reference = self.reference(members[np.argsort(totals[members], kind="stable")[:-dropped]])
            else:
                ranked = np.argsort(totals, kind="stable")
                # Two that are linked to each other would leave and return together, so every other round swaps one.
                if swaps % 2:
                    inside = reference.inside[ranked]
                    ranked = np.r_[ranked[inside][:-1], ranked[~inside], ranked[inside][-1]]
                reference, swaps = self.reference(ranked[: self.least]), swaps + 1
        return reference

    def _grow(self, reference: Reference) -> Reference:
        """Add the outsiders that pass, or else the better half of them, and so on."""
        worst, totals = self.misfits(reference)
        joining = [j for j in np.argsort(totals, kind="stable") if worst[j] <= 1 and j not in reference.members]
        while joining and self.worst(reference) <= 1:
            larger = self.reference([*reference.members, *joining])
            if self.worst(larger) <= 1:
                return self._grow(larger)
            joining = joining[: len(joining) // 2]
        return reference

    def extremes(self, reference: Reference) -> list[Reference]:
        """The subsets of the least size that give the lowest and the highest effect, to first order.

        A member moves the effect by its link to A times Y's loading, and by its link to Y times A's.
        """
        members = np.array(reference.members)
        loadings, with_ends = reference.loadings[members], self.candidates.correlation[members, TREATMENT:]
        shared = loadings @ np.linalg.lstsq(loadings, with_ends)[0] / (1 - np.sum(loadings**2, axis=1))[:, None]
        order = members[np.argsort(np.vecdot(reference.covariance[members, TREATMENT:], shared[:, ::-1]))]
        subsets = map(self.reference, (order[: self.least], order[-self.least :]))
        return [each for each in subsets if math.isfinite(self.worst(each))]

    @property
    def spare_links(self) -> int:
        """The degrees of freedom of the links among the candidates."""
        return max(spare_moments(len(self.candidates.relevant), self.confounders), 1)

    @cached_property
    def scatter(self) -> float:
        """The τ that the `closest` members' links to all the relevant candidates show, or 0 if chance explains them.

        It is Huber's (1964) scale, so that a few large links are left for the search to exclude.
        """
        if self.closest is None:
            return 0.0
        count = len(self.candidates.relevant)
        squares, variances = self.closest.sizes[:count, :count] ** 2, 1 / self.candidates.effective_rows[:count, :count]
        inside = self.closest.inside[:count]
        pairs = np.triu(self.closest.checked[:count, :count] & (inside | inside[:, None]), 1)
        kept = ~replace(self, tolerance=_robust_scale(squares[pairs], variances[pairs]))._tied(self.closest)[:count]
        pairs &= kept & kept[:, None]
        found, df = _robust_scale(squares[pairs], variances[pairs]), self.spare_links
        return found if found and 1 + found**2 / np.median(variances[pairs]) > special.chdtri(df, LEVEL) / df else 0.0

    def _tied(self, reference: Reference) -> Array:
        """Marks the outsiders that share noise with a member. That member helps to measure, and spoils, their links."""
        largest = np.abs(self.z_scores(reference) * reference.checked)[:, reference.inside].max(axis=1)
        return np.asarray((largest > TIED_Z) & ~reference.inside)

    @property
    def unseen_link(self) -> float:
        """The likely size of a link between A and Y: the tolerance, or more if both are more linked than candidates.

        Minor hidden factors make each link's size a product of two scales, and so this one is τ_A τ_Y / τ.
        """
        reference = self.sets[0]
        scales = np.sqrt(np.mean(reference.sizes[reference.inside, TREATMENT:] ** 2, axis=0))
        return max(self.tolerance, float(scales.prod()) / self.tolerance)

    def excluded(self, reference: Reference) -> list[int]:
        return np.flatnonzero(~reference.inside[:TREATMENT]).tolist()

    def _rows_for(self, reference: Reference, variables: list[int]) -> float:
        """The rows whose plain partial correlations would be as precise as the links of these non-members."""
        spread = self.candidates.correlation[reference.inside][:, reference.inside]
        cross = self.candidates.correlation[reference.inside][:, variables]
        left = 1 - np.vecdot(cross.T, np.linalg.solve(spread, cross).T)
        reliability = np.clip(reference.covariance[variables, variables] / left, 0, 1).mean()
        return float(reliability**2 / (1 / self.candidates.n + self.tolerance**2))

    @cached_property
    def outcome_effects(self) -> dict[int, float]:
        """The excluded candidates that look caused by the outcome, each with the number of links that this saves.

        An order of causes costs, for each link that it needs, its squared t statistic up to BIC's log n.
        The candidates go after the outcome, one at a time, while that lowers the cost (Raskutti and Uhler 2018).
        """
        reference = self.sets[0]
        found: dict[int, float] = {}
        before, covariance = self.excluded(reference), self.candidates.with_plain_outcome(reference.covariance)
        every = [*before, TREATMENT, OUTCOME]
        n = self._rows_for(reference, every)
        if np.linalg.eigvalsh(covariance[np.ix_(every, every)])[0] <= 0:
            return {}

        def cost(order: list[int]) -> float:
            slopes = np.linalg.inv(np.linalg.cholesky(covariance[np.ix_(order, order)]))
            squares = n * np.tril(slopes, -1)[1:] ** 2 / np.cumsum(slopes**2, axis=0)[:-1].clip(np.finfo(float).tiny)
            return float(np.minimum(squares / math.log(self.candidates.n), 1).sum())

        def saving(j: int) -> float:
            others = [k for k in before if k != j]
            return cost([*others, j, TREATMENT, OUTCOME, *found]) - cost([*others, TREATMENT, OUTCOME, j, *found])

        suspects = [j for j in before if abs(self.z_scores(reference)[j, OUTCOME]) > CLEAR_Z]
        while suspects and (best := max((saving(j), j) for j in suspects))[0] > POSSIBLE_SAVING:
            found[best[1]] = best[0]
            before.remove(best[1])
            suspects.remove(best[1])
        return found

    @cached_property
    def knot(self) -> tuple[int, ...]:
        """Three excluded candidates that share a further hidden cause, which may reach A and Y."""
        reference = self.sets[0]
        tied = self._tied(reference)
        outside = [j for j in self.excluded(reference) if not tied[j]]
        if not (triples := math.comb(len(outside), 3)):
            return ()
        least = -special.ndtri((KNOT_LEVEL / triples) ** (1 / 3) / 2)
        z, among = np.abs(self.z_scores(reference)[outside]), np.ix_(outside, outside)
        for three in knots(reference.covariance[among], z[:, outside] > least, self._rows_for(reference, outside)):
            if np.all(z[three, TREATMENT:].max(axis=0) > FAINT_Z):
                return tuple(outside[j] for j in three)
        return ()
