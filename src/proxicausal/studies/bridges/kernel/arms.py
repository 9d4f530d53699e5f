"""The cross-fitted doubly robust means of treatment arms (Ghassami, Ying, Shpitser and Tchetgen Tchetgen 2022).

In arm t the outcome bridge solves E[Y − hₜ(W, X) | Z, X, A = t] = 0. The treatment bridge solves the
same kind of equation with the two sides exchanged: E[qₜ(Z, X) g(W, X) | A = t] is the mean of g in
the target population, for every g. Each row is scored by bridges that were fitted without its fold.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.linalg import block_diag

from ....data import Block, Folds, level_text
from ....errors import DataError
from ....features.nystrom import Gaussian, Nystrom
from ....inference.rank import ChiSquare
from ....numerics.arrays import Array, weighted_gram
from ....results.populations import Population
from .design import Design
from .features import padded
from .fits import whitened_equations
from .inputs import Inputs, Points
from .links import Probes

# With ten folds the bridges see nine tenths of the rows, and the split hardly moves the answer.
FOLDS = 10
LENGTH = 1.5
# Without a dose there are fewer dimensions to fill.
LANDMARK_SHARE = 0.4
# An arm needs this many rows for each unpenalised coefficient.
ROWS_A_COEFFICIENT = 3


@dataclass(frozen=True)
class Side:
    """Features of one kind of proxy and the covariates: kernel columns, the covariates' terms, the proxies."""

    proxy: str
    nystrom: Nystrom

    @classmethod
    def of(cls, design: Design, proxy: str) -> "Side":
        parts = getattr(design.candidates, proxy), design.candidates.context
        widths = [part.shape[1] for part in parts]
        kernel = Gaussian(np.repeat([design.proxy_length(LENGTH, widths[0]), 1.0], widths))
        return cls(proxy, design.nystrom(kernel, np.hstack(parts), LANDMARK_SHARE))

    def __call__(self, points: Points) -> Array:
        """One row a feature."""
        proxies = getattr(points, self.proxy)
        return np.vstack([self.nystrom.columns(np.hstack([proxies, points.context])).T, points.terms.T, proxies.T])


@dataclass(frozen=True)
class ArmBridge:
    """hₐ(w, x) in standard units; `coefficients` has one row an arm."""

    side: Side
    coefficients: Array

    def __call__(self, points: Points) -> Array:
        arms = points.treatment[:, 1:] @ np.arange(1, len(self.coefficients))
        return np.vecdot(self.coefficients[arms.astype(int)], self.side(points).T)


@dataclass(frozen=True)
class CrossFit:
    """Both bridges, fitted once without each fold.

    Attributes:
        outcome: The outcome bridges' coefficients, by fold and arm.
        treatment: The treatment bridges', by fold, arm and target, scaled to weight sums over all rows.
        effective: The same, plus the weight that a row carries through h wherever q leaves an imbalance.
            Variances use these, or they would miss the part of h's noise that q does not cancel.
        targets: The arm whose rows each target population holds; `None` for everyone.
    """

    inputs: Inputs
    z: Side
    w: Side
    outcome: Array
    treatment: Array
    effective: Array
    targets: Sequence[int | None]
    folds: Folds

    @classmethod
    def of(cls, design: Design, targets: Sequence[int | None]) -> "CrossFit":
        rows, z, w = design.rows, Side.of(design, "z"), Side.of(design, "w")
        z_prior, w_prior = _priors(design, z, w)
        _check_arms(design, int(np.isinf(w_prior).sum()))
        z_whitener, w_whitener = padded(z.nystrom.whitener, len(z_prior)), padded(w.nystrom.whitener, len(w_prior))
        whitener = block_diag(z_whitener, w_whitener, 1)
        grams = (
            whitener.T
            @ rows.reduce(partial(_cell_grams, design.inputs, z, w, rows.folds(FOLDS)), len(whitener))
            @ whitener
        )
        solver = _Solver(z_prior, w_prior, z.nystrom.size, w.nystrom.size, rows.effective_n / rows.n)
        folds = [
            solver.without_fold(training, targets)
            for training in [*(grams.sum(axis=0) - grams[:-1]), grams.sum(axis=0)]
        ]
        outcome, treatment, effective = map(np.array, zip(*folds, strict=True))
        return cls(
            design.inputs,
            z,
            w,
            outcome @ w_whitener.T,
            treatment @ z_whitener.T,
            effective @ z_whitener.T,
            targets,
            rows.folds(FOLDS),
        )

    @property
    def bridge(self) -> ArmBridge:
        return ArmBridge(self.w, self.outcome.mean(axis=0))

    def evaluate(self, block: Block, treatment: Array) -> tuple[Array, Array, Array]:
        """Out of fold: h (one row an arm), the row's weight under `treatment` (one row a target), and its residual."""
        points, folds, arms = self.inputs(block), self.folds(block), block.values("treatment")
        z, w = self.z(points), self.w(points)
        bridges, weights = np.empty((self.outcome.shape[1], len(block))), np.empty((len(self.targets), len(block)))
        for fold in range(FOLDS + 1):
            held = np.flatnonzero(folds == fold)
            bridges[:, held] = self.outcome[fold] @ w[:, held]
            weights[:, held] = (treatment[fold] @ z[:, held])[arms[held], :, np.arange(len(held))].T
        return bridges, weights, points.y - bridges[arms, np.arange(len(block))]


def _priors(design: Design, z: Side, w: Side) -> tuple[Array, Array]:
    """Unpenalised: in h, the covariates and the directions of W that Z moves; in q, what predicts the treatment."""
    points = design.candidates
    terms = points.terms.shape[1]
    z_prior, w_prior = (np.ones(side.nystrom.size + terms + getattr(points, side.proxy).shape[1]) for side in (z, w))
    w_prior[w.nystrom.size : w.nystrom.size + terms + design.links.reached] = np.inf
    predictors = design.inputs.varying[design.inputs.varying < design.rows.layout.width("covariates")]
    z_prior[z.nystrom.size + np.append(0, 1 + predictors)] = np.inf
    return z_prior, w_prior


def _check_arms(design: Design, coefficients: int) -> None:
    treatment = design.rows.layout.variable("treatment")
    if min(treatment.counts) < ROWS_A_COEFFICIENT * coefficients:
        level = level_text(treatment.levels[int(np.argmin(treatment.counts))])
        raise DataError(
            f"Only {min(treatment.counts):,.0f} rows have {treatment.name}={level}, too few for a bridge of their own "
            f"with {coefficients:,} coefficients. Use fewer covariates, or method='pmmr', whose arms share them."
        )


def _cell_grams(inputs: Inputs, z: Side, w: Side, folds: Folds, block: Block) -> Array:
    """Σ f f' for f = (Z's features, W's features, y), by fold and arm."""
    points, arms = inputs(block), len(inputs.layout.variable("treatment").levels)
    columns = np.vstack([z(points), w(points), points.y]).T
    cells = folds(block) * arms + block.values("treatment")
    grams = [
        weighted_gram(columns[own], block.weight[own]) for own in (cells == np.arange((FOLDS + 1) * arms)[:, None])
    ]
    return np.reshape(grams, (FOLDS + 1, arms, *grams[0].shape))


@dataclass(frozen=True)
class _Solver:
    """Solves both bridges from sums of f f', for f = (Z's features, W's features, y).

    Attributes:
        z_one, w_one: Where the constant lies among each side's features.
        efficiency: The effective rows for each unit of weight.
    """

    z_prior: Array
    w_prior: Array
    z_one: int
    w_one: int
    efficiency: float

    def without_fold(self, sums: Array, targets: Sequence[int | None]) -> tuple[Array, Array, Array]:
        """From each arm's training sums, one fold of `CrossFit`'s `outcome`, `treatment` and `effective`."""
        totals = sums[:, self.z_one, len(self.z_prior) : -1]
        if totals[:, self.w_one].min() <= 1:
            raise DataError("Nearly all of one arm lies in one cluster or row, so it cannot be cross-fitted.")
        wanted = np.array([totals.sum(axis=0) if arm is None else totals[arm] for arm in targets])
        outcome, treatment, effective = zip(*(self._arm(own, wanted) for own in sums), strict=True)
        return np.array(outcome), np.array(treatment), np.array(effective)

    def _arm(self, sums: Array, wanted: Array) -> tuple[Array, Array, Array]:
        """`wanted` holds each target population's sums of W's features."""
        k, size, sizes = len(self.z_prior), sums[self.z_one, self.z_one], wanted[:, [self.w_one]]
        gram, n, means = sums / size, size * self.efficiency, wanted / sizes
        outcome = whitened_equations(gram, k, n).solve(self.w_prior)
        treatment = np.array([self._treatment_bridge(gram, mean, n) for mean in means])
        effective = treatment + (means - treatment @ gram[:k, k:-1]) @ outcome.gain
        return outcome.coefficients, treatment * sizes / size, effective * sizes / size

    def _treatment_bridge(self, gram: Array, mean: Array, n: float) -> Array:
        k, m = len(self.z_prior), len(mean)
        order = np.r_[k : k + m, :k]
        # The target's mean is known almost exactly, so the equation's noise is that of q alone.
        exchanged = np.pad(gram[order][:, order], (0, 1))
        exchanged[:m, -1] = mean
        return whitened_equations(exchanged, m, n).solve(self.z_prior).coefficients


@dataclass(frozen=True)
class ArmMeans:
    """The doubly robust mean of each arm in each population, in standard units.

    Attributes:
        values, covariances, df: One entry a population.
        effective_share: The smallest, over the arms, of Kish's effective share of the rows under the weights q.
    """

    values: Array
    covariances: Array
    df: Array
    residual: ChiSquare
    effective_share: float

    @classmethod
    def of(cls, design: Design, fit: CrossFit, populations: Sequence[Population]) -> "ArmMeans":
        rows, scores = design.rows, _Scores(fit, populations, design.links.probes)
        width = fit.outcome.shape[-1] + fit.treatment.shape[-1]
        totals, sizes, powers = rows.reduce(scores.sums, width)
        sizes = np.where(sizes > 0, sizes, np.inf)  # a subgroup may have no treated rows
        values = totals / sizes[:, None]
        sandwich = rows.sandwich(partial(scores.influence, values, rows.n / sizes), width)
        own = np.arange(values.size).reshape(values.shape)
        covariances = sandwich.covariance[own[:, :, None], own[:, None, :]]
        share = float(np.min(powers[1] ** 2 / (powers[0] * powers[2])))
        return cls(values, covariances, sandwich.df[own], design.links.probes.test(sandwich), share)


@dataclass(frozen=True)
class _Scores:
    fit: CrossFit
    populations: Sequence[Population]
    probes: Probes

    def sums(self, block: Block) -> tuple[Array, Array, Array]:
        scores, members, weights, _ = self._evaluate(block, self.fit.treatment)
        return (
            scores @ block.weight,
            members @ block.weight,
            block.cross(np.vander(weights, 3, True), self._in_arm(block).T),
        )

    def influence(self, values: Array, scales: Array, block: Block) -> Array:
        scores, members, _, residual = self._evaluate(block, self.fit.effective)
        centred = (scores - values[:, :, None] * members[:, None]) * scales[:, None, None]
        return np.vstack([*centred, self.probes(block, residual)]).T

    def _in_arm(self, block: Block) -> Array:
        return np.asarray(block.values("treatment") == np.arange(self.fit.outcome.shape[1])[:, None], dtype=float)

    def _evaluate(self, block: Block, treatment: Array) -> tuple[Array, Array, Array, Array]:
        """The scores by population and arm, the populations' members, the first target's q, and the residual."""
        bridges, weights, residual = self.fit.evaluate(block, treatment)
        corrections = self._in_arm(block) * residual
        members = np.array([population.members(block) for population in self.populations], dtype=float)
        scores = [
            inside * bridges
            + replace(population, arm=None).members(block)
            * weights[self.fit.targets.index(population.arm)]
            * corrections
            for inside, population in zip(members, self.populations, strict=True)
        ]
        return np.array(scores), members, weights[0], residual
