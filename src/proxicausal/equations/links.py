"""Links: how two variables covary beyond some hidden factors, on which each may depend through a curve.

Let W and Z hold scores of the factors, and bends of those scores, from two groups of columns with independent
noises. The link of u and v is E[(u − θ'W)(v − η'Z)], where θ has the instruments Z and η the instruments W.
It is Cov(u, v | factors) if their means given the factors lie in the span of W's and of Z's. An error in
θ or η moves it only at second order, so the product of the two residuals is its influence.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from ..data import Block, Rows
from ..numerics.arrays import NEW_SHARE, Array, orthonormal_forms, residual_forms

# Near the centre the bends are a square, a cube and a fourth power. No sample of usual size identifies a fifth.
BENDS = 3
# A test for a curve takes the square and the cube, since a further bend costs more power than it adds.
TESTED_BENDS = 2
# The bends level off beyond this many standard deviations, so that no far row decides a test.
REACH = 3
# A score with a lower first-stage F adds more noise than it removes bias.
LEAST_F = 20
# Two-sided 0.1% and 5% points: a link is clear above the first, and may be absent below the second.
CLEAR_Z, FAINT_Z = 3.29, 1.96


@dataclass(frozen=True, eq=False)
class BentColumns:
    """Some standardised variables, and then each bend of them all; net of the covariates, and orthonormal in each.

    A variable with few values lacks its last bends, which are then zero.

    Attributes:
        variables: Gives the variables in a block, one row each.
        forms: The features, as combinations of the covariates and `powers`.
        gram: The features' covariances, indexed by (term, variable, term, variable). Term 0 is the variable itself.
    """

    variables: Callable[[Block], Array]
    forms: Array
    gram: Array

    @classmethod
    def of(cls, rows: Rows, variables: Callable[[Block], Array], size: int) -> "BentColumns":
        """One pass."""
        given, terms = 1 + rows.layout.width("covariates"), 1 + BENDS
        raw = cls(variables, np.empty(0), np.empty(0))
        gram = rows.gram(lambda block: raw.powers(block).T, given + terms * size)
        unit = np.eye(len(gram))
        net = residual_forms(gram, unit[:, given:], unit[:, :given])
        inner, turn = net.T @ gram @ net, np.zeros((terms * size, terms * size))
        for own in np.arange(terms * size).reshape(terms, size).T:
            block = inner[np.ix_(own, own)]
            count = 1 + sum(np.linalg.eigvalsh(block[:k, :k])[0] > NEW_SHARE for k in range(2, terms + 1))
            turn[np.ix_(own, own[:count])] = orthonormal_forms(block, np.eye(terms, count))
        return replace(raw, forms=net @ turn, gram=(turn.T @ inner @ turn).reshape(terms, size, terms, size))

    def powers(self, block: Block) -> Array:
        values = self.variables(block)
        bent = REACH * np.tanh(values / REACH)
        square = bent * bent
        return np.vstack([block.matrix("covariates").T, values, square, square * bent, square * square])


def score_weights(loadings: Array) -> tuple[Array, Array]:
    """Each standardised variable's weight in each score, and the term of it that the score adds up.

    The factors' scores come first. For normal data, bend k of a variable has the loading λᵏ (Mehler's formula).
    """
    count = loadings.shape[1]
    bent = loadings[:, :1] ** np.arange(2, 2 + BENDS)
    weights = np.hstack([loadings / (1 - np.sum(loadings**2, axis=1, keepdims=True)), bent / (1 - bent**2)])
    return weights, np.r_[np.zeros(count, dtype=int), 1 : 1 + BENDS]


@dataclass(frozen=True)
class Residuals:
    """Forms in (the variables, W, Z), for a stack of problems.

    Attributes:
        left: The variables and then W, less what the scores of W that were used explain.
        right: The same for the variables and Z.
        correlations: The squared correlation of each score's two sides, net of those before; 0 if it was not used.
    """

    left: Array
    right: Array
    correlations: Array

    @classmethod
    def of(cls, covariance: Array, variables: int, n: float, scores: int) -> "Residuals":
        """Take out the first `scores`, one at a time until one is too weak."""
        width = (covariance.shape[-1] - variables) // 2
        unit = np.broadcast_to(np.eye(covariance.shape[-1]), covariance.shape)
        left = unit[..., : variables + width, :].copy()
        right = np.concatenate([unit[..., :variables, :], unit[..., variables + width :, :]], axis=-2)
        correlations, used = np.zeros((*covariance.shape[:-2], width)), np.True_
        for k in range(scores):
            w, z = left[..., variables + k, :, None].copy(), right[..., variables + k, :, None].copy()
            with_w, with_z = covariance @ w, covariance @ z
            pivot, spread = w.mT @ with_z, (w.mT @ with_w) * (z.mT @ with_z)
            correlation = pivot**2 / np.where(spread > NEW_SHARE**3, spread, np.inf)
            used = used & (n * correlation > LEAST_F)
            pivot = np.where(used, pivot, np.inf)
            left -= left @ (with_z / pivot) * w.mT
            right -= right @ (with_w / pivot) * z.mT
            correlations[..., k] = (correlation * used)[..., 0, 0]
        return cls(left, right, correlations)


@dataclass(frozen=True)
class Links:
    """The links of some pairs, each averaged over the two ways round.

    Attributes:
        spreads: The standard deviation of one row's influence, for independent normal rows.
        correlations: Those of `Residuals`.
    """

    values: Array
    spreads: Array
    correlations: Array

    @classmethod
    def of(cls, gram: Array, loadings: Array, halves: Array, pairs: Array, n: float, bends: int = BENDS) -> "Links":
        """A result for each deal and pair. A pair's own variables are left out of the scores that test it.

        `gram` is that of `BentColumns`. `halves` marks, for each deal, the variables of W and those of Z.
        `pairs` has a row of first members, and one of second members.
        """
        weights, terms = score_weights(loadings)
        terms = np.tile(terms, 2)
        shares = (halves[..., None] * weights).swapaxes(1, 2).reshape(len(halves), len(weights), -1)
        by_variable = gram[terms][:, :, terms].transpose(1, 3, 0, 2)
        # Each variable's share of each score: its covariances with the other shares, and with the variables.
        parts = by_variable * shares[:, :, None, :, None] * shares[:, None, :, None, :]
        cross = by_variable[:, :, 0] * shares[:, None]
        with_all, pair, (first, second) = parts.sum(axis=2), pairs.T, pairs
        removed = with_all[:, first] + with_all[:, second] - parts[:, first, second]
        removed -= (parts[:, first, first] + parts[:, second, second]) / 2
        covariance = np.empty((len(halves), len(pair), 2 + len(terms), 2 + len(terms)))
        covariance[..., 2:, 2:] = with_all.sum(axis=1, keepdims=True) - removed - removed.mT
        with_scores = cross.sum(axis=2)[:, pair] - cross[:, pair, pair[:, :1]] - cross[:, pair, pair[:, 1:]]
        covariance[..., :2, 2:], covariance[..., 2:, :2] = with_scores, with_scores.mT
        covariance[..., :2, :2] = gram[0, :, 0][pair[:, :, None], pair[:, None]]

        residuals = Residuals.of(covariance, 2, n, loadings.shape[1] + bends)
        forms = np.concatenate([residuals.left[..., :2, :], residuals.right[..., :2, :]], axis=-2)
        # The influence is (r₀ r₃ + r₁ r₂) / 2, and its variance is Isserlis's.
        s = np.moveaxis(forms @ covariance @ forms.mT, (-2, -1), (0, 1))
        variances = s[0, 0] * s[3, 3] + s[0, 3] ** 2 + s[1, 1] * s[2, 2] + s[1, 2] ** 2
        variances += 2 * (s[0, 1] * s[2, 3] + s[0, 2] * s[1, 3])
        return cls((s[0, 3] + s[1, 2]) / 2, np.sqrt(variances.clip(NEW_SHARE**2)) / 2, residuals.correlations)


def knots(covariance: Array, linked: Array, n: float) -> Iterator[list[int]]:
    """Three variables that are all `linked`, where neither one of them nor the other variables explain any link.

    A chain or a measured common cause leaves a partial correlation at zero, and a further hidden factor leaves none.
    """

    def partly(covariance: Array) -> Array:
        precision = np.linalg.inv(covariance)
        return np.asarray(n * precision**2 > FAINT_Z**2 * np.abs(np.outer(precision.diagonal(), precision.diagonal())))

    direct = np.triu(linked & partly(covariance), 1)
    for i, j in np.argwhere(direct).tolist():
        for three in ([i, j, k] for k in np.flatnonzero(direct[i] & direct[j]).tolist()):
            if partly(covariance[np.ix_(three, three)]).all():
                yield three
