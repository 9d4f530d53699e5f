"""Another set of points that may be the unshifted ones, in the regression y = β + g δ + noise.

Taking most β for zero picks one δ. But effects that follow the loadings lie near a second line g η, and then either
line may be the confounding. So y is fitted as a mixture of two regressions (De Veaux 1989),

    π N(g δ, 1) + (1 − π) N(g η, 1 + τ²),

once with the nulls as found and π ≥ ½, and once with the nulls among the other points and any π.
"""

from dataclasses import dataclass

import numpy as np

from ..numerics.arrays import Array

# Lines within this many standard errors of each other (root mean square) give the same answer.
APART = 2.0
# Any r points lie on a line, and one more often does by chance.
LEAST_SPARE = 2
# A fit is as good as another within this much log-likelihood, which is 4 in Akaike's criterion.
AS_GOOD = 2.0
# A rival that has this share of the points, and fits as well, is no more of a coincidence than the nulls are.
LARGE_SHARE = 1 / 4
# EM is then within a small part of `AS_GOOD` of its peak.
STEPS = 20
# The starts are the points beyond each of these distances, on each side of the line as so many loadings orient it.
DISTANCES, ORIENTATIONS = np.array([2.0, 3.5, 5.0]), 2
# Keeps a line defined when it is left with no points.
RIDGE = 1e-9


@dataclass(frozen=True)
class RivalNulls:
    """The points on a second line, and the `gain` in log-likelihood from taking them for the nulls."""

    members: Array
    gain: float

    @property
    def better(self) -> bool:
        return self.gain > AS_GOOD

    @property
    def large(self) -> bool:
        return bool(self.members.mean() >= LARGE_SHARE)


def rival_nulls(slopes: Array, loadings: Array, nulls: Array) -> list[RivalNulls]:
    """Those that fit as well as the `nulls`, and have points to spare. The noise of `slopes` must have variance 1."""
    factors, found = loadings.shape[1], _lines(slopes, loadings, nulls)
    far, above = np.abs(slopes - found) > DISTANCES[:, None], (slopes - found) * loadings.T[:ORIENTATIONS] > 0
    starts = np.vstack([~nulls, *(far & side for side in (*above, *~above))])
    starts = np.unique(starts[starts.sum(axis=1) > factors], axis=0)
    if not len(starts):
        return []
    weights, lines, likelihoods = _mixtures(slopes, loadings, np.vstack([nulls, starts]))
    members, gains = weights[1:] > 1 / 2, likelihoods[1:] - likelihoods[0]
    kept = (np.mean((lines[1:] - found) ** 2, axis=1) > APART**2) & (members.sum(axis=1) >= factors + LEAST_SPARE)
    rivals = (RivalNulls(members[i], float(gains[i])) for i in np.flatnonzero(kept & (gains > -AS_GOOD)))
    return list({rival.members.tobytes(): rival for rival in rivals}.values())


def _lines(slopes: Array, loadings: Array, weights: Array) -> Array:
    """The fitted values of weighted least squares, for any stack of weights."""
    weighted = loadings.T * weights[..., None, :]
    gram = weighted @ loadings + RIDGE * np.eye(loadings.shape[1])
    return np.asarray(np.linalg.solve(gram, weighted @ slopes[:, None])[..., 0] @ loadings.T)


def _mixtures(slopes: Array, loadings: Array, nulls: Array) -> tuple[Array, Array, Array]:
    """EM from each row of `nulls`: each point's chance of being null, g δ, and the log-likelihood.

    The first start keeps π ≥ ½.
    """
    points, factors = loadings.shape
    for _ in range(STEPS):
        weights = np.array([nulls, 1.0 - nulls])
        lines, sizes = _lines(slopes, loadings, weights), weights.sum(axis=2, keepdims=True) + RIDGE
        squares, shares = (slopes - lines) ** 2, sizes / points
        variances = np.maximum(np.vecdot(squares, weights)[..., None] / np.maximum(sizes - factors, 1), 1)
        variances[0] = 1
        if shares[0, 0] < 1 / 2:
            shares[:, 0] = 1 / 2
        logs = np.log(shares) - (np.log(variances) + squares / variances) / 2
        totals = np.logaddexp(*logs)
        nulls = np.exp(logs[0] - totals)
    return nulls, lines[0], totals.sum(axis=1)
