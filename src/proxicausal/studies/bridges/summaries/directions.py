"""Ridge canonical correlation in each fold, and the held-out tests that say which directions to keep.

With L = (Z, A), a fit takes the leading singular pairs of (S_LL + λI_Z)^(-1/2) S_LW (S_WW + λI)^(-1/2).
Forms are stacked by fit: `forms[f]` was found without fold f, and the last one on all the rows.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy  # its linalg is loaded on first use, so a call with few proxies does not wait for it
from scipy import special

from ....numerics.arrays import NEW_SHARE, Array, independent_columns
from ....safeguards.weak_proxies import SHARED_TRAINING
from .residuals import FOLDS, Basis

# A bridge with more factors than this has a first stage too weak to use.
MOST_PAIRS = 8
# A direction is kept at the level at which the count of factors calls one possible.
KEPT_LEVEL = 0.01
# Bends of a few factors fade quickly. One pair too many that keeps this share of the first's correlation is no bend.
CROWDED_SHARE = 1 / 3
# λ is this times a kind's columns per row, which is best where they explain a twentieth of a variate, and at most 1.
RIDGE = 20
# Whitening removes factors that are private to a kind, but magnifies the noise where there are none. So λ is
# also tried this many times as large, and the held-out rows decide.
STIFFER = 10
# The arms of a treatment, or levels of an outcome, for which a further direction is sought.
MOST_TARGETS = 3


@dataclass(frozen=True)
class Directions:
    """The forms of each kind's summaries, with the evidence of `ProxySummaries`."""

    z: Array
    w: Array
    shared: int
    correlation: float
    p_value: float
    crowded: bool
    explained: float  # the sum of the shared directions' squared correlations


def best_directions(grams: Array, bases: Sequence[Basis], n: float, least: int) -> Directions:
    found = (FoldFits(grams, bases, n, stiffness).directions(least) for stiffness in (1, STIFFER))
    return max(found, key=lambda each: each.explained)


@dataclass(frozen=True, eq=False)
class FoldFits:
    """`grams` are those of the four `bases`: of Z, W, the treatment and the outcome. `n` is the effective rows."""

    grams: Array
    bases: Sequence[Basis]
    n: float
    stiffness: float

    def directions(self, least: int) -> Directions:
        """At least `least` pairs. Beside them go what else in W predicts the treatment, and in Z the outcome.

        Those two directions show a factor that only one kind sees, or an invalid proxy, which a leading pair may not.
        """
        every = self._pairs(max(MOST_PAIRS, least) + 1)
        left, right = (each[:, :, :0] for each in every)
        tests: list[float] = []
        while (count := left.shape[2]) < every[0].shape[2]:
            pair = self._aligned(*(each[:, :, count : count + 1] for each in every))
            tests.append(self._link(left, right, *pair))
            if count == max(MOST_PAIRS, least) or (count >= max(least, 1) and not self._is_clear(tests[-1])):
                break
            left, right = self._aligned(*(each[:, :, : count + 1] for each in every))
        clear = np.array(list(filter(self._is_clear, tests[:count])))
        shared = len(clear)
        crowded = not least and shared == MOST_PAIRS < len(tests) and tests[-1] > CROWDED_SHARE * tests[0]
        causes, outcomes = self._units(2), self._units(3)
        for cause in np.split(causes, causes.shape[2], axis=2)[:MOST_TARGETS]:
            further = self._further(1, right, left, cause)
            if further is None:
                further = self._through_outcome(left, right, cause)
            if further is not None:
                left, right = np.dstack([left, self._predicting(0, further)]), np.dstack([right, further])
        z = left * np.isin(np.arange(left.shape[1]), self._places(0, None))[:, None]
        for outcome in np.split(outcomes, outcomes.shape[2], axis=2)[:MOST_TARGETS]:
            if (further := self._further(0, np.dstack([z, causes]), np.dstack([right, causes]), outcome)) is not None:
                z = np.dstack([z, further - causes @ causes.mT @ further])
        evidence = tests[0], self._p_value(tests[0]), crowded and self._is_clear(tests[-1]), float(clear @ clear)
        return Directions(self._uncorrelated(z), self._uncorrelated(right), shared, *evidence)

    @cached_property
    def _total(self) -> Array:
        return np.asarray(self.grams.sum(axis=0))

    @cached_property
    def _training(self) -> Array:
        return np.concatenate([self._total - self.grams[:FOLDS], self._total[None]])

    def _places(self, side: int, fit: int | None) -> Array:
        basis, start = self.bases[side], sum(each.size for each in self.bases[:side])
        return start + (np.arange(basis.size) if fit is None else basis.open_to(fit))

    def _units(self, side: int) -> Array:
        return np.tile(np.eye(len(self._total))[:, self._places(side, None)], (FOLDS + 1, 1, 1))

    @cached_property
    def _roots(self) -> list[list[tuple[Array, Array]]]:
        """For L and for W, in each fit, its columns and the Cholesky factor of their penalised covariance."""

        def root(side: int, fit: int) -> tuple[Array, Array]:
            own, span = self._places(side, fit), self.bases[side].span
            places = own if side else np.r_[own, self._places(2, fit)]
            usual = min(RIDGE * (span.stop - span.start) / self.n, 1)
            # A stiffer fit shrinks the treatment too, so that its weight beside Z stays the same.
            ridge = usual * np.where(np.isin(places, own), self.stiffness, (self.stiffness - 1) / (1 + usual))
            return places, np.linalg.cholesky(self._training[fit][np.ix_(places, places)] + np.diag(ridge + NEW_SHARE))

        return [[root(side, fit) for fit in range(FOLDS + 1)] for side in (0, 1)]

    def _pairs(self, most: int) -> tuple[Array, Array]:
        count = min(most, *(len(side[0][0]) for side in self._roots))
        left, right = np.zeros((2, FOLDS + 1, len(self._total), count))
        for fit, ((in_l, root_l), (in_w, root_w)) in enumerate(zip(*self._roots, strict=True)):
            half = scipy.linalg.solve_triangular(root_w, self._training[fit][np.ix_(in_w, in_l)], lower=True)
            cross = scipy.linalg.solve_triangular(root_l, half.T, lower=True)
            turn = scipy.linalg.eigh(cross.T @ cross, subset_by_index=(len(in_w) - count, len(in_w) - 1))[1][:, ::-1]
            left[fit, in_l] = scipy.linalg.solve_triangular(root_l.T, cross @ turn)
            right[fit, in_w] = scipy.linalg.solve_triangular(root_w.T, turn)
        return self._standardised(left), self._standardised(right)

    def _standardised(self, forms: Array) -> Array:
        variances = (forms * (self._total @ forms)).sum(axis=1, keepdims=True)
        return np.asarray(forms / np.sqrt(variances.clip(np.finfo(float).tiny)))

    def _aligned(self, left: Array, right: Array) -> tuple[Array, Array]:
        """Each fit's pairs, rotated onto those of all the rows (Procrustes)."""
        first, _, second = np.linalg.svd(sum(each.mT @ (self._total @ each[FOLDS]) for each in (left, right)))
        return left @ first @ second, right @ first @ second

    def _held_out(self, forms: Array) -> Array:
        """The covariance of variates that each row takes from the fit without it."""
        return np.asarray((forms.mT @ (self.grams @ forms)).sum(axis=0))

    def _link(self, left: Array, right: Array, new_left: Array, new_right: Array) -> float:
        """The held-out correlation of a new pair beyond the others. It is 0 if the pair adds nothing to their rank."""
        count, gram = left.shape[2], self._held_out(np.dstack([left, new_left, right, new_right]))
        cross, (first, second) = gram[: count + 1, count + 1 :], np.zeros((2, len(gram)))
        inverse = np.linalg.pinv(cross[:-1, :-1])
        first[: count + 1], second[count + 1 :] = (
            np.r_[-cross[-1, :-1] @ inverse, 1],
            np.r_[-inverse @ cross[:-1, -1], 1],
        )
        variances = first @ gram @ first, second @ gram @ second
        return float(first @ gram @ second / np.sqrt(np.prod(variances))) if min(variances) > NEW_SHARE else 0.0

    def _p_value(self, correlation: float) -> float:
        return float(special.ndtr(-correlation * np.sqrt(self.n / SHARED_TRAINING)))

    def _is_clear(self, correlation: float) -> bool:
        return self._p_value(correlation) < KEPT_LEVEL

    def _predicting(self, side: int, targets: Array) -> Array:
        """Each fit's ridge regression of its target on L or on W."""
        forms = np.zeros_like(targets)
        for fit, (places, root) in enumerate(self._roots[side]):
            forms[fit, places] = scipy.linalg.cho_solve((root, True), self._training[fit][places] @ targets[fit])
        return self._standardised(forms)

    def _further(self, side: int, own: Array, others: Array, target: Array) -> Array | None:
        """What else in one kind predicts `target`, beyond what its `own` variates share with the `others`."""
        moments = own.mT @ self._training
        further = self._predicting(side, target - others @ np.linalg.pinv(moments @ others) @ moments @ target)
        own = own[:, :, : others.shape[2]]
        return further if self._is_clear(self._link(own, others, further, target)) else None

    def _through_outcome(self, left: Array, right: Array, cause: Array) -> Array | None:
        """What else in W predicts the outcome, if that also predicts `cause`: a faint factor shows better in it."""
        causes, outcome = self._units(2), self._units(3)[:, :, :1]
        if not outcome.size:
            return None
        further = self._further(1, np.dstack([right, causes]), np.dstack([left, causes]), outcome)
        if further is None:
            return None
        # This direction was not fitted to the cause, so the folds share no noise about it.
        return further if self._is_clear(abs(self._link(right, left, further, cause)) * SHARED_TRAINING**0.5) else None

    def _uncorrelated(self, forms: Array) -> Array:
        """Each less the earlier ones, and without any that adds nothing."""
        gram = self._held_out(forms)
        keep = independent_columns(gram, NEW_SHARE)
        return np.asarray(forms[:, :, keep] @ np.linalg.inv(np.linalg.cholesky(gram[keep][:, keep])).T)
