"""Step 1: kernel ridge regression on the instruments and covariates."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import special

from ....data import Block, Rows
from ....equations.ard_ridge import FREE, ARDRidge
from ....equations.minimax import MomentEquations
from ....features.screening import ScoreScreen, least_squares, residuals
from ....features.splines import AdditiveBlock
from ....numerics.arrays import COLLINEAR_SHARE, Array
from ....numerics.ridge import RidgePath
from ..readings import Readings
from .plan import FitSizes
from .smooth import FIRST_LENGTH, Candidates, Smooth

GIVEN_ROLES = ("covariates", "instruments")
# A row that its own fit explains almost wholly, such as a category's only member, is not left out further.
LARGEST_LEVERAGE = 0.9
# Of many covariates, this many keep their bends, and so does any other whose bends are significant at the level.
ALWAYS_CURVED, CURVED_LEVEL = 40, 0.01


@dataclass(frozen=True)
class Conditioners:
    """Features of the covariates and instruments: the columns, their bends, and a joint kernel's raw columns."""

    covariates: int
    additive: AdditiveBlock
    smooth: Smooth

    @classmethod
    def fit(cls, plan: FitSizes, target: Array) -> "Conditioners":
        sample = plan.sample
        linear, covariates = sample.matrix(*GIVEN_ROLES), sample.layout.width("covariates")
        columns, weight = linear[:, 1:], sample.weight
        # The columns are screened for interactions with the instruments' best linear index.
        slopes = least_squares(sample, linear, target)[1 + covariates :]
        index = sample["instruments"] @ slopes
        leads = np.column_stack([linear[:, 0], index / (np.abs(index).max() or 1)])
        tuning = Candidates(columns, linear, leads, target, plan)
        chosen = tuning.screen(always=(covariates + int(np.abs(slopes).argmax()),))
        if len(chosen) == 1:  # on one column, the penalty does the work of the length
            smooth = Smooth.at(tuning, {chosen[0]: FIRST_LENGTH})
        else:
            smooth = Smooth.tuned(replace(tuning, leads=leads[:, :1]), chosen)
        targets = np.column_stack([target, sample["outcome"], index])
        return cls(covariates, _worth_bending(AdditiveBlock.fit(columns, weight), sample, targets), smooth)

    @property
    def groups(self) -> Array:
        """The constant and the covariates are free. Then come the instruments, the bends of each, and the kernel."""
        owners = self.additive.owners
        additive = (owners >= self.covariates) + 2 * (np.arange(len(owners)) >= self.additive.width)
        return np.concatenate([[FREE], np.where(additive == 0, FREE, additive), np.full(self.smooth.size, 4)])

    @property
    def size(self) -> int:
        return 1 + self.additive.size + self.smooth.size

    def whitened(self, sums: Array) -> Array:
        """Sums with a row for each feature, as if the kernel's had been made orthonormal in every row of the table."""
        plain = 1 + self.additive.size
        return np.concatenate([sums[:plain], self.smooth.whitener.T @ sums[plain : self.size], sums[self.size :]])

    def raw(self, forms: Array) -> Array:
        """From forms in the whitened features."""
        plain = 1 + self.additive.size
        return np.concatenate([forms[:plain], self.smooth.whitener @ forms[plain:]])

    def __call__(self, block: Block) -> Array:
        linear = block.matrix(*GIVEN_ROLES)
        return np.vstack([linear.T, self.additive.bends(linear[:, 1:]).T, self.smooth.raw(linear[:, 1:]).T]).T


def _worth_bending(additive: AdditiveBlock, sample: Block, targets: Array) -> AdditiveBlock:
    """Without the bends of those among many covariates that predict none of the `targets`: they only cost time."""
    is_covariate = additive.curved < sample.layout.width("covariates")
    if is_covariate.sum() <= ALWAYS_CURVED:
        return additive
    bends = additive.bends(sample.matrix(*GIVEN_ROLES)[:, 1:])
    squares = np.zeros((*additive.kept.shape, targets.shape[1]))
    squares[additive.kept] = ScoreScreen(sample, ALWAYS_CURVED).squares(
        bends, residuals(sample, sample.matrix("covariates"), targets)
    )
    statistics = squares.sum(axis=1).max(axis=1)
    limit = min(np.sort(statistics[is_covariate])[-ALWAYS_CURVED], special.chdtri(additive.kept.shape[1], CURVED_LEVEL))
    return additive.only(~is_covariate | (statistics >= limit))


class Centres(NamedTuple):
    """g at some rows. A prediction that leans on its own row carries that row's confounding and errors.

    Attributes:
        fitted: From all the rows.
        left_out: From all the others.
        own_part: What the row adds to `fitted` through the instruments. What it adds through the
            covariates' slopes needs no correction, since the second stage has those slopes too.
    """

    fitted: Array
    left_out: Array
    own_part: Array


@dataclass(frozen=True)
class Embedding:
    """g(z, w) = E[X | z, w], on which the treatment's conditional law is centred.

    Attributes:
        gram: Eₙ of the whitened features' products.
        prior: For other regressions on those. They are expected to vary as g does, and only the constant is free.
        leverage_root: Forms whose squares sum to a row's leverage, those for the constant and the
            covariates first. With clusters it counts the rows that are copies of it in effect.
    """

    readings: Readings
    features: Conditioners
    gram: Array
    prior: Array
    coefficients: Array
    leverage_root: Array

    @classmethod
    def fit(cls, rows: Rows, plan: FitSizes, readings: Readings) -> "Embedding":
        features = Conditioners.fit(plan, readings.average(plan.sample))
        gram = rows.gram(lambda block: np.vstack([features(block).T, readings.average(block)]).T, features.size)
        equations = MomentEquations.regression(features.whitened(features.whitened(gram).T), plan.n)
        relevance = ARDRidge.of(equations, features.groups)
        path = RidgePath.of(equations.gram, equations.target, relevance.variances)
        penalty = relevance.noise / equations.n
        root = np.hstack([path.free, path.basis / np.sqrt(path.eigenvalues + penalty)])
        root *= np.sqrt(plan.design_effect / rows.n)
        prior = np.where(np.isinf(relevance.variances), relevance.coefficients**2, relevance.variances)
        prior[0] = np.inf
        return cls(readings, features, equations.gram, prior, features.raw(relevance.coefficients), features.raw(root))

    def centres(self, block: Block, features: Array) -> Centres:
        fitted, free = features @ self.coefficients, 1 + self.features.covariates
        given, others = self.leverage_root[:free, :free].T @ features.T[:free], self.leverage_root.T[free:] @ features.T
        own = block.weight / block.count
        held = own * np.einsum("ji,ji->i", others, others)
        whole = np.minimum(held + own * np.einsum("ji,ji->i", given, given), LARGEST_LEVERAGE)
        surprise = (self.readings.average(block) - fitted) / (1 - whole)
        return Centres(fitted, fitted - whole * surprise, np.minimum(held, whole) * surprise)

    def predict(self, block: Block) -> Array:
        return self.features(block) @ self.coefficients

    def regression(self, cross: Array, gram: Array | None = None) -> RidgePath:
        """Of other targets, from their mean products with the features, and the `gram` of any other rows."""
        features = self.features
        path = self._path if gram is None else self._path_of(features.whitened(features.whitened(gram).T))
        return replace(path, free_target=path.free.T @ cross, target=path.basis.T @ cross)

    @cached_property
    def _path(self) -> RidgePath:
        return self._path_of(self.gram)

    def _path_of(self, gram: Array) -> RidgePath:
        path = RidgePath.of(gram, gram[0], self.prior)
        return replace(path, free=self.features.raw(path.free), basis=self.features.raw(path.basis))

    def leading_directions(self, count: int) -> Array:
        """Forms for the constant, then the `count` directions that vary most under the prior, the k-th of size 1/k."""
        path = self._path
        leading = np.flatnonzero(path.eigenvalues > COLLINEAR_SHARE * path.eigenvalues[-1])[::-1][:count]
        sizes = np.sqrt(path.eigenvalues[leading]) * np.arange(1, len(leading) + 1)
        return np.hstack([path.free, path.basis[:, leading] / sizes])
