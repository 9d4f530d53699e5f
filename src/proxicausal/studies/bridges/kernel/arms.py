"""The cross-fitted doubly robust means of treatment arms (Ghassami, Ying, Shpitser and Tchetgen Tchetgen 2022).

In arm t the outcome bridge solves E[Y − hₜ(W, X) | Z, X, A = t] = 0. The treatment bridge solves the
same kind of equation with the two sides exchanged: E[qₜ(Z, X) g(W, X) | A = t] is the mean of g in
the target population, for every g. Both are minimax estimates, which is to say whitened PMMR with an
unpenalised constant. The mean is that of hₜ + 1{A = t} qₜ (Y − hₜ), out of fold.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from scipy.linalg import block_diag

from ....data import Block, Sandwich, level_text
from ....equations.crossfit import CrossFitted
from ....errors import DataError
from ....features.nystrom import Gaussian, Nystrom
from ....inference.estimates import Estimates, FirstStage
from ....numerics.arrays import Array, weighted_gram
from ....results.populations import Population
from .bridges import outcome_equations, whitened_equations
from .correlations import Probes
from .design import WITHOUT_DOSE, KernelDesign
from .features import padded
from .inputs import KernelInputs, Points
from .pilot import pilot_shapes, screened_by_outcome
from .pmmr import INSTRUMENT_LENGTHS
from .safeguards import LinearProxies, Undersmoothing

# The bridges see five sixths of the rows, so the split hardly moves the answer. The screens need an even number.
FOLDS = 6
# An arm needs this many rows for each unpenalised coefficient.
ROWS_A_COEFFICIENT = 3
# Bias matters more as the rows grow. Undersmoothing divides the penalty of q by up to (n / the first number)²,
# while E q² grows by no more than that to the power of the second: 1.6 at 50,000 rows, a fifth on the interval.
UNDERSMOOTHED_ROWS, GROWTH_EXPONENT = 500, 0.05


@dataclass(frozen=True)
class ProxyFeatures:
    """Of one kind of proxy, "z" or "w": kernel columns, the covariates' terms, and the proxies themselves."""

    proxy: str
    nystrom: Nystrom
    prior: Array
    terms: Array

    @classmethod
    def of(cls, design: KernelDesign, proxy: str) -> "ProxyFeatures":
        """Unpenalised: in h, every linear term; in q, the constant and the covariates that predict the treatment."""
        points, varying = design.candidates, design.inputs.varying
        own, context = getattr(points, proxy), points.context
        lengths = np.repeat([design.scaled(INSTRUMENT_LENGTHS, own).proxy, 1.0], [own.shape[1], context.shape[1]])
        nystrom = design.nystrom(Gaussian(lengths), np.hstack([own, context]), WITHOUT_DOSE)
        lines = len(points.lines(own))
        linear = np.full(points.terms.shape[1] + lines, np.inf if proxy == "w" else 1.0)
        linear[np.append(0, 1 + varying[varying < design.rows.layout.width("covariates")])] = np.inf
        if LinearProxies.name not in design.safeguards:
            linear[-lines:] = 0
        return cls(
            proxy, nystrom, np.append(np.ones(nystrom.size), linear), nystrom.size + np.arange(points.terms.shape[1])
        )

    @property
    def free_lines(self) -> Array:
        """The prior with no linear term penalised."""
        return np.where((np.arange(len(self.prior)) >= self.nystrom.size) & (self.prior > 0), np.inf, self.prior)

    @property
    def whitener(self) -> Array:
        return padded(self.nystrom.whitener, len(self.prior)) * (self.prior > 0)

    def __call__(self, points: Points) -> Array:
        """One row a feature."""
        proxies = getattr(points, self.proxy)
        columns = self.nystrom.columns(np.hstack([proxies, points.context]))
        return np.vstack([columns.T, points.terms.T, points.lines(proxies)])


@dataclass(frozen=True)
class MinimaxBridges:
    """Both bridges in every arm, as coefficients of the raw features.

    Attributes:
        outcome: One row an arm.
        weights: By arm and target, scaled to weight sums over all rows. They are q, plus the weight that a
            row carries through h wherever q leaves an imbalance; those alone give the variance of the mean.
    """

    inputs: KernelInputs
    w: ProxyFeatures
    outcome: Array
    treatment: Array
    weights: Array

    def __call__(self, features: Array) -> Array:
        """The residual, h in each arm, then q and the weights for each target."""
        z, w, y, arms = features[:, : self.weights.shape[2]], features[:, -2 - len(self.w.prior) : -2], *features.T[-2:]
        own = np.arange(len(y)), arms.astype(np.intp)
        h = w @ self.outcome.T
        weights = np.tensordot(z, np.hstack([self.treatment, self.weights]), (1, 2))[own]
        return np.column_stack([y - h[own], h, weights])

    def outcome_bridge(self, points: Points) -> Array:
        arms = points.treatment[:, 1:] @ np.arange(1, len(self.outcome))
        return np.vecdot(self.outcome[arms.astype(int)], self.w(points).T)


@dataclass(frozen=True)
class MinimaxLearner:
    """A `BridgeLearner` whose features are (those of Z, those of W, y, the arm).

    Attributes:
        targets: The arm whose rows each target population holds; `None` for everyone.
        efficiency: The effective rows for each unit of weight.
        relax: As `MomentEquations.solve` takes it, for q.
    """

    inputs: KernelInputs
    z: ProxyFeatures
    w: ProxyFeatures
    targets: Sequence[int | None]
    efficiency: float
    relax: float

    @classmethod
    def of(cls, design: KernelDesign, targets: Sequence[int | None]) -> "MinimaxLearner":
        z, w, rows = ProxyFeatures.of(design, "z"), ProxyFeatures.of(design, "w"), design.rows
        treatment, coefficients = rows.layout.variable("treatment"), int(np.isinf(w.prior).sum())
        if min(treatment.counts) < ROWS_A_COEFFICIENT * coefficients:
            level = level_text(treatment.levels[int(np.argmin(treatment.counts))])
            raise DataError(
                f"Only {min(treatment.counts):,.0f} rows have {treatment.name}={level}, too few for a bridge of their "
                f"own with {coefficients:,} coefficients. Use fewer covariates, or method='pmmr', whose arms "
                "share them."
            )
        undersmooths = Undersmoothing.name in design.safeguards
        relax = max(rows.effective_n / UNDERSMOOTHED_ROWS, 1) ** 2 if undersmooths else 1.0
        return cls(design.inputs, z, w, targets, rows.effective_n / rows.n, relax)

    @property
    def width(self) -> int:
        return len(self.z.prior) + len(self.w.prior)

    def features(self, block: Block) -> Array:
        points = self.inputs(block)
        return np.vstack([self.z(points), self.w(points), points.y, block.values("treatment")]).T

    def sums(self, features: Array, weight: Array) -> Array:
        """Σ f f' in each arm."""
        members = features[:, -1] == np.arange(self.inputs.arms)[:, None]
        return np.array([weighted_gram(features[inside, :-1], weight[inside]) for inside in members])

    def solve(self, sums: Array) -> MinimaxBridges:
        z, w = self._whiteners
        sums = (whitener := block_diag(z, w, 1)).T @ sums @ whitener
        totals = sums[:, self.z.nystrom.size, len(z) : -1]
        if totals[:, self.w.nystrom.size].min() <= 1:
            raise DataError("Nearly all of one arm lies in one cluster or row, so it cannot be cross-fitted.")
        wanted = np.array([totals.sum(axis=0) if arm is None else totals[arm] for arm in self.targets])
        outcome, treatment, weights = map(np.array, zip(*(self._arm(own, wanted) for own in sums), strict=True))
        return MinimaxBridges(self.inputs, self.w, outcome @ w.T, treatment @ z.T, weights @ z.T)

    @cached_property
    def _whiteners(self) -> tuple[Array, Array]:
        return self.z.whitener, self.w.whitener

    def _arm(self, sums: Array, wanted: Array) -> tuple[Array, Array, Array]:
        """`wanted` holds each target population's sums of W's features."""
        k, size, sizes = len(self.z.prior), np.diag(sums)[self.z.nystrom.size], wanted[:, [self.w.nystrom.size]]
        gram, n, means = sums / size, size * self.efficiency, wanted / sizes
        outcome = outcome_equations(gram, self.z.free_lines, self.w.prior, n, self.z.terms).solve(self.w.prior)
        treatment = np.array([self._treatment_bridge(gram, mean, n) for mean in means])
        weights = treatment + (means - treatment @ gram[:k, k:-1]) @ outcome.gain
        return outcome.coefficients, treatment * sizes / size, weights * sizes / size

    def _treatment_bridge(self, gram: Array, mean: Array, n: float) -> Array:
        k, m = len(self.z.prior), len(mean)
        order = np.r_[k : k + m, :k]
        # The target's mean is known almost exactly, so the equation's noise is that of q alone.
        exchanged = np.pad(gram[order][:, order], (0, 1))
        exchanged[:m, -1] = mean
        return (
            whitened_equations(exchanged, m, n)
            .solve(self.z.prior, relax=self.relax, growth=self.relax**GROWTH_EXPONENT)
            .coefficients
        )


@dataclass(frozen=True)
class DoublyRobustMeans:
    """One population's `PopulationMeans`. The score's bias is of second order, and is not counted."""

    estimates: Estimates

    def __call__(self, values: Array) -> tuple[Estimates, Array]:
        return self.estimates.take(values), np.zeros((len(values), len(values)))


def cross_fit(design: KernelDesign, populations: Sequence[Population]) -> CrossFitted[MinimaxBridges]:
    """`design` must not have seen the outcome."""
    targets = _targets(populations)

    def screened(sample: Block) -> MinimaxLearner:
        inputs = screened_by_outcome(design.inputs, sample, pilot_shapes(design.inputs, sample))
        return MinimaxLearner.of(replace(design, inputs=inputs), targets)

    learner = screened if design.inputs.terms.trial_splines else MinimaxLearner.of(design, targets)
    return CrossFitted.fit(learner, design.rows, design.sample, FOLDS)


def doubly_robust_means(
    design: KernelDesign, fitted: CrossFitted[MinimaxBridges], populations: Sequence[Population], probes: Probes
) -> tuple[list[DoublyRobustMeans], Sandwich]:
    """Two passes give each population's means, and a sandwich that ends with the `probes`."""
    rows, scores, width = design.rows, DoublyRobustScores(fitted, populations), fitted.learners[0].width
    totals, sizes = rows.reduce(scores.sums, width)
    sizes = np.where(sizes > 0, sizes, np.inf)  # a subgroup may have no treated rows
    values = totals / sizes[:, None]
    sandwich = rows.sandwich(partial(scores.influence, values, rows.n / sizes, probes), width)
    positions = np.arange(values.size).reshape(values.shape)
    parts = [
        (sandwich.covariance[np.ix_(own, own)], sandwich.df[own], FirstStage(0, probes.covariances(sandwich)[own]))
        for own in positions
    ]
    return [DoublyRobustMeans(Estimates(means, *part)) for means, part in zip(values, parts, strict=True)], sandwich


def _targets(populations: Sequence[Population]) -> list[int | None]:
    return list(dict.fromkeys(population.arm for population in populations))


@dataclass(frozen=True)
class DoublyRobustScores:
    fitted: CrossFitted[MinimaxBridges]
    populations: Sequence[Population]

    def sums(self, block: Block) -> tuple[Array, Array]:
        scores, members, _ = self._evaluate(block, for_variance=False)
        return scores @ block.weight, members @ block.weight

    def influence(self, values: Array, scales: Array, probes: Probes, block: Block) -> Array:
        scores, members, residual = self._evaluate(block, for_variance=True)
        centred = (scores - values[:, :, None] * members[:, None]) * scales[:, None, None]
        return np.vstack([*centred, probes(block, residual)]).T

    def _evaluate(self, block: Block, for_variance: bool) -> tuple[Array, Array, Array]:
        """The scores by population and arm, the populations' members, and the residual."""
        targets, arms = _targets(self.populations), len(self.fitted.bridges[0].outcome)
        (residual,), h, *weights = np.split(self.fitted(block).T, np.cumsum([1, arms, len(targets)]))
        corrections = (block.values("treatment") == np.arange(arms)[:, None]) * residual
        members = np.array([population.members(block) for population in self.populations], dtype=float)
        scores = [
            inside * h
            + replace(each, arm=None).members(block) * weights[for_variance][targets.index(each.arm)] * corrections
            for inside, each in zip(members, self.populations, strict=True)
        ]
        return np.array(scores), members, residual
