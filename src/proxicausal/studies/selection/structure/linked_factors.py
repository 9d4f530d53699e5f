"""A factor model whose noises are correlated in a few pairs: Σ = ΛΛ' + Ω, with Ω sparse.

The Gaussian likelihood is maximised. Given Ω, the best Λ comes from the eigenvalues φ of Ω relative to
the sample covariance S, and leaves the discrepancy Σ (1/φ + log φ − 1) over all but the q smallest
(Jöreskog 1967). So Fisher scoring runs on the entries of Ω alone.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from ....inference.rank import RankPolicy, spare_moments
from ....numerics.arrays import Array
from ....safeguards.weak_proxies import STRONG_F
from ..stacked_blocks import blocks

# A model, a set of nulls or an ordering is rejected at the level at which a further factor is possible.
POLICY = RankPolicy()
# The same level, in standard errors.
CLEAR_ERRORS = float(-special.ndtri(POLICY.possible / 2))
# Scoring stops when a step would lower the χ² statistic by less than this: loosely while links
# are being chosen, and tightly for the model that is kept.
ROUGH, FINE = 0.3, 1e-3
# A model that is nearly right needs about five steps. One that needs more is replaced anyway.
MAX_STEPS, MAX_HALVINGS = 20, 8
# Each round adds or drops at most one link a variable, so this allows for large hubs.
MAX_ROUNDS = 60
# Keeps the information invertible where some links are not identified.
RIDGE = 1e-9
# A link is added beside the best one only if its statistic is this share of the best's. Weaker ones
# are often echoes of a link that is still missing.
BATCH_SHARE = 0.25
# More links a variable than the first is not sparse, and more in all than the second makes scoring slow.
MAX_LINKS_EACH, MAX_LINKS = 4, 450
# The robust start is a median over this many choices of anchors.
ANCHOR_DRAWS = 60
# Its residuals are about this many times as variable as those of a fitted model.
ANCHOR_INEFFICIENCY = 3


def random_subsets(variables: int, size: int, draws: int) -> Array:
    """One subset a row. They are the same in every call, so that no answer depends on a seed."""
    return np.argsort(np.random.default_rng(0).random((draws, variables)), axis=1)[:, :size]


def link_penalty(n: float, variables: int) -> float:
    """BIC's price for a link, raised with the number of pairs so that false links stay rare."""
    return math.log(n) + 2 * math.log(max(variables / 3, 1))


@dataclass(frozen=True)
class LinkedFactors:
    """One fit.

    Attributes:
        loadings, noise: Λ and Ω.
        links: Marks the pairs whose entry of Ω is free.
        misfit: The likelihood ratio against an unrestricted covariance.
        proper: Whether Ω is positive definite.
        projector: M = Σ⁻¹ − Σ⁻¹Λ (Λ'Σ⁻¹Λ)⁻¹ Λ'Σ⁻¹, the precision of what the factors cannot explain.
        gradient: The derivative of the discrepancy in Ω.
        refuted: Set by a caller that has evidence against the model beyond the covariances.
    """

    loadings: Array
    noise: Array
    links: Array
    n: float
    misfit: float
    proper: bool
    projector: Array
    gradient: Array
    refuted: bool = False

    @property
    def factors(self) -> int:
        return int(self.loadings.shape[1])

    @property
    def n_links(self) -> int:
        return int(self.links.sum()) // 2

    @property
    def df(self) -> int:
        return spare_moments(*self.loadings.shape) - self.n_links

    @property
    def p_value(self) -> float:
        return float(special.chdtrc(self.df, max(self.misfit, 0.0)))

    @property
    def bic(self) -> float:
        spare = self.df + self.n_links
        return self.misfit + self.n_links * link_penalty(self.n, len(self.noise)) - spare * math.log(self.n)

    @cached_property
    def free(self) -> tuple[Array, Array]:
        """The rows and columns of the free entries of Ω. A parameter on the diagonal is half its entry."""
        rows, columns = np.nonzero(np.triu(self.links) | np.eye(len(self.links), dtype=bool))
        return rows, columns

    @cached_property
    def free_covariance(self) -> Array:
        """The sampling covariance of those parameters."""
        information = self.information(self.free, self.free)
        return np.linalg.inv(information + RIDGE * np.eye(len(information))) / self.n

    @cached_property
    def relevance(self) -> Array:
        """For each variable, n times its squared correlations, by way of the factors, with those not linked to it."""
        shared = self.loadings @ self.loadings.T * ~(self.links | np.eye(len(self.links), dtype=bool))
        return self.n * np.sum(shared**2, axis=1)

    @cached_property
    def loaded(self) -> Array:
        """Marks the variables that the factors are seen to move."""
        return self.relevance > STRONG_F + self.factors

    @property
    def identified(self) -> bool:
        """Whether the links are few enough among the loaded variables. The others say nothing of the factors."""
        return bool(self.links[np.ix_(self.loaded, self.loaded)].sum() < spare_moments(self.loaded.sum(), self.factors))

    @property
    def absorbs_variable(self) -> bool:
        """Whether some variable has no noise of its own, as when a factor stands in for a variable with many links."""
        rows, columns = self.free
        errors = 2 * np.sqrt(np.abs(np.diag(self.free_covariance)[rows == columns]))
        return bool(np.any(np.diag(self.noise) < CLEAR_ERRORS * errors))

    def unexplained(self) -> tuple[Array, Array]:
        """For each absent link above the diagonal, a lower bound on its score statistic over n; and its information."""
        own = np.outer(np.diag(self.projector), np.diag(self.projector)) + self.projector**2 + RIDGE
        return np.triu(self.gradient**2 / own * ~self.links, 1), own

    def further_factor_score(self, loadings: Array) -> float:
        """A normal score that is large if one more factor, with loadings in this direction, would improve the fit."""
        pulled = self.projector @ loadings
        shared = self.n * pulled[self.free[0]] * pulled[self.free[1]]
        whole = self.n * (loadings @ pulled) ** 2 / 2
        explained = self.free_covariance @ shared
        left = whole - shared @ explained
        # The free entries are at their best only to the tolerance of the search, so what is left of their scores goes.
        slope = self.n * (loadings @ self.gradient @ loadings / 2 - explained @ self.gradient[self.free])
        return float(-slope / math.sqrt(left)) if left > math.sqrt(RIDGE) * whole else 0.0

    def information(self, first: tuple[Array, Array], second: tuple[Array, Array]) -> Array:
        """One row's Fisher information between two lists of entries of Ω, with Λ profiled out."""
        left, right = self.projector[first[0]], self.projector[first[1]]
        return left[:, second[0]] * right[:, second[1]] + left[:, second[1]] * right[:, second[0]]


@dataclass(frozen=True)
class LinkSearch:
    """Stepwise choice of the links of a correlation matrix: score tests add them, and Wald tests drop them."""

    correlation: Array
    n: float
    factors: int

    @cached_property
    def _root(self) -> Array:
        return np.linalg.cholesky(self.correlation)

    @cached_property
    def _whitener(self) -> Array:
        return np.linalg.inv(self._root)

    @cached_property
    def _penalty(self) -> float:
        return link_penalty(self.n, len(self.correlation))

    @cached_property
    def most_links(self) -> int:
        """Links are unique only while they use up less than half of the spare moments."""
        size = len(self.correlation)
        return min((spare_moments(size, self.factors) - 1) // 2, MAX_LINKS_EACH * size, MAX_LINKS)

    def from_no_links(self) -> LinkedFactors:
        fit = self._fit(np.diag(1 / np.sum(self._whitener**2, axis=0)), np.zeros_like(self.correlation, bool), ROUGH)
        # Misfit in far more pairs than may be linked is the mark of a missing factor, which no search can mend.
        hopeless = np.sum(self.n * fit.unexplained()[0] > self._penalty) > 2 * MAX_LINKS_EACH * len(fit.noise)
        return fit if hopeless else self._search(fit)

    def from_anchors(self) -> LinkedFactors:
        """Start from a ΛΛ' that a few strong links cannot pull towards themselves."""
        residual = self.correlation - _anchored_common_part(self.correlation, self.factors)
        spread = np.diag(residual).clip(1 / np.sum(self._whitener**2, axis=0) / 2, 1)
        statistics = np.triu(self.n * residual**2 / np.outer(spread, spread), 1)
        cut = max(ANCHOR_INEFFICIENCY * self._penalty, np.sort(statistics, axis=None)[-self.most_links - 1])
        return self._search(self._fit(np.diag(spread), (statistics > cut) | (statistics > cut).T, ROUGH))

    def from_larger(self, larger: LinkedFactors) -> LinkedFactors | None:
        """Turn the most local direction of a model with one more factor into links; `None` if they are too many."""
        loadings, bar = larger.loadings, math.sqrt(self._penalty / self.n)
        anchors = random_subsets(len(loadings), self.factors, ANCHOR_DRAWS)
        directions = np.linalg.svd(loadings[anchors])[2][:, -1] @ loadings.T
        local = directions[np.argmin(np.minimum(directions**2, bar**2).sum(axis=1))]
        moved = np.outer(local, local)
        links = larger.links | ((np.abs(moved) > bar) & ~np.eye(len(local), dtype=bool))
        if links.sum() > 2 * self.most_links:
            return None
        return self._search(self._fit(larger.noise + moved, links, ROUGH))

    def _search(self, fit: LinkedFactors) -> LinkedFactors:
        seen: set[bytes] = set()
        while fit.links.tobytes() not in seen and len(seen) < MAX_ROUNDS:
            if fit.n_links >= self.most_links and fit.misfit > fit.df + self._penalty * len(fit.noise):
                return fit  # out of links, and too far off for a few exchanges to help
            seen.add(fit.links.tobytes())
            changes = self._additions(fit) or self._removals(fit)
            if changes:
                links = fit.links.copy()
                for i, j in changes:
                    links[i, j] = links[j, i] = not links[i, j]
                fit = self._fit(fit.noise, links, ROUGH)
        return self._fit(fit.noise, fit.links, FINE)

    def _additions(self, fit: LinkedFactors) -> list[tuple[int, int]]:
        room, size, (rough, own) = self.most_links - fit.n_links, len(fit.noise), fit.unexplained()
        # Allowing for the free entries only raises a statistic, and is worth its cost for the best alone.
        best = np.argsort(-rough, axis=None)[: MAX_LINKS_EACH * size]
        rows, columns = np.divmod(best[rough.flat[best] > 0], size)
        shared = fit.information((rows, columns), fit.free)
        left = own[rows, columns] - self.n * np.vecdot(shared @ fit.free_covariance, shared)
        statistics = self.n * fit.gradient[rows, columns] ** 2 / np.maximum(left, math.sqrt(RIDGE) * own[rows, columns])
        bar = max(self._penalty, BATCH_SHARE * statistics.max(initial=0))
        return _disjoint(rows, columns, statistics - bar)[:room]

    def _removals(self, fit: LinkedFactors) -> list[tuple[int, int]]:
        rows, columns = fit.free
        statistics = fit.noise[rows, columns] ** 2 / np.diag(fit.free_covariance)
        return _disjoint(rows, columns, np.where(rows == columns, 0, self._penalty - statistics))

    def _fit(self, noise: Array, links: Array, tolerance: float) -> LinkedFactors:
        variances = np.diag(np.diag(noise))
        fit = self._profile(variances + noise * links, links) or self._profile(np.abs(variances), links)
        assert fit is not None  # a positive diagonal is always feasible
        for _ in range(MAX_STEPS):
            slope = self.n * fit.gradient[fit.free]
            step = np.zeros_like(noise)
            step[fit.free] = -fit.free_covariance @ slope
            if -slope @ step[fit.free] < tolerance:
                break
            trials = (self._profile(fit.noise + (step + step.T) / 2**i, links) for i in range(MAX_HALVINGS))
            for trial in trials:
                if trial is not None and trial.misfit < fit.misfit:
                    break
            else:
                break
            gain, fit = fit.misfit - trial.misfit, trial
            if gain < tolerance * max(1, fit.misfit / self._penalty / len(noise)):
                break
        return fit

    def _profile(self, noise: Array, links: Array) -> LinkedFactors | None:
        """The best Λ for this Ω, or `None` if no Λ makes Σ positive definite."""
        q = self.factors
        shares, turn = np.linalg.eigh(self._whitener @ noise @ self._whitener.T)
        if shares[q] <= 0:
            return None
        loadings = self._root @ turn[:, :q] * np.sqrt(np.maximum(1 - shares[:q], 0))
        rest, directions = shares[q:], self._whitener.T @ turn[:, q:]
        # Bartlett's factor keeps the χ² law accurate when there are many variables.
        misfit = (self.n - (2 * len(noise) + 4 * q + 5) / 6) * float(np.sum(1 / rest + np.log(rest) - 1))
        projector, gradient = directions / rest @ directions.T, directions * ((rest - 1) / rest**2) @ directions.T
        return LinkedFactors(loadings, noise, links, self.n, misfit, bool(shares[0] > 0), projector, gradient)


def _disjoint(rows: Array, columns: Array, merits: Array) -> list[tuple[int, int]]:
    """The pairs of positive merit, best first, that share no variable with a better pair."""
    order = np.argsort(-merits)[: np.count_nonzero(merits > 0)]
    chosen: list[tuple[int, int]] = []
    used: set[int] = set()
    for pair in zip(rows[order].tolist(), columns[order].tolist(), strict=True):
        if used.isdisjoint(pair):
            chosen.append(pair)
        used.update(pair)
    return chosen


def _anchored_common_part(correlation: Array, factors: int) -> Array:
    """The entrywise median of Σ[·; B] Σ[A; B]⁻¹ Σ[A; ·] over anchors A and B, weighted by |det Σ[A; B]|.

    That product is ΛΛ' wherever no link touches the anchors.
    """
    size = len(correlation)
    anchors = random_subsets(size, 2 * factors, ANCHOR_DRAWS)
    first, second = anchors[:, :factors], anchors[:, factors:]
    cores = blocks(correlation, first, second) + RIDGE * np.eye(factors)
    guesses = correlation[second].mT @ np.linalg.solve(cores, correlation[first])
    outside = (anchors[:, :, None] != np.arange(size)).all(axis=1)
    weights = np.abs(np.linalg.det(cores))[:, None, None] * outside[:, :, None] * outside[:, None, :]
    order = np.argsort(guesses, axis=0)
    running = np.cumsum(np.take_along_axis(weights, order, axis=0), axis=0)
    middle = np.take_along_axis(order, np.argmax(running >= running[-1] / 2, axis=0)[None], axis=0)
    median = np.take_along_axis(guesses, middle, axis=0)[0]
    return (median + median.T) / 2


def score_weight_covariance(covariance: Array, loadings: Array, links: Array, estimated: int, n: float) -> Array:
    """Cov(γ̂ᵢₐ, γ̂ⱼᵦ) as an array indexed (i, a, j, b), for the factor-score weights γ = Σ⁻¹Λ.

    Only the first `estimated` variables have estimated loadings; the others' are known. Every
    parameter moves Σ along some ab' + ba', which gives both the information and the Jacobian.
    """
    size, factors = loadings.shape
    precision, identity = np.linalg.inv(covariance), np.eye(size)
    weights = precision @ loadings
    loaded, factor = np.divmod(np.arange(estimated * factors), factors)
    rows, columns = np.nonzero(np.triu(links) | (identity > 0))
    basis = np.hstack([identity, loadings])
    a, b = np.concatenate([loaded, rows]), np.concatenate([size + factor, columns])
    inner = basis.T @ precision @ basis
    information = inner[a][:, a] * inner[b][:, b] + inner[a][:, b] * inner[b][:, a]
    # Rotating the factors leaves Σ as it is. Pinning the rotation changes no identified quantity.
    for f, g in zip(*np.triu_indices(factors, 1), strict=True):
        rotation = loadings[loaded, g] * (factor == f) - loadings[loaded, f] * (factor == g)
        information[: len(loaded), : len(loaded)] += np.outer(rotation, rotation)
    pulled, projected = inner[:, :size], basis.T @ weights
    jacobian = -pulled[a, :, None] * projected[b, None, :] - pulled[b, :, None] * projected[a, None, :]
    jacobian[np.arange(len(loaded)), :, factor] += precision[loaded]
    flat = jacobian.reshape(len(a), -1)
    product = flat.T @ np.linalg.solve(information + RIDGE * np.eye(len(a)), flat)
    return (product / n).reshape(size, factors, size, factors)
