"""Latent class regression: its likelihood, scores and predictions, a block at a time.

In each arm, P(class | v) and each P(outcome | class, v) are multinomial logits, with one slope for
every class. No level is a reference, so many sets of coefficients give the same model.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import special

from ....data import Block
from ....numerics.arrays import Array, row_products, weighted_gram
from .latent_classes import Levels

# exp() of a logit within this bound cannot overflow in a line search.
LARGEST_LOGIT = 100


@dataclass(frozen=True)
class _Arm:
    """One arm's rows in a block, under that arm's coefficients."""

    inside: Array
    weight: Array
    design: Array
    log_likelihood: Array
    posterior: Array
    class_residuals: Array
    seen: Array
    chances: Array

    @cached_property
    def residuals(self) -> Array:
        """Each level's indicator less its chance: (rows, classes, levels)."""
        return np.asarray(self.seen[:, None] - self.chances)

    def scores(self) -> Array:
        weighted = self.posterior[..., None] * self.residuals
        slopes = row_products(self.design, weighted.sum(axis=1))[:, weighted.shape[2] :]
        return np.hstack([row_products(self.design, self.class_residuals), weighted.reshape(len(slopes), -1), slopes])

    def gradient(self) -> Array:
        """The weighted sum of the scores, without forming them."""
        design, posterior = self.design.T * self.weight, self.posterior.T * self.weight
        if len(design) == 1:
            own = posterior @ self.seen - posterior.sum(axis=1, keepdims=True) * self.chances[0]
            return np.concatenate([design @ self.class_residuals, own], axis=None)
        own = posterior @ self.seen - np.einsum("un,nut->ut", posterior, self.chances)
        slopes = design[1:] @ (self.seen - np.einsum("nu,nut->nt", self.posterior, self.chances))
        return np.concatenate([design @ self.class_residuals, own, slopes], axis=None)


@dataclass(frozen=True)
class ClassRegression:
    """Coefficients, one row an arm: those of the class on (1, v), then each class's intercepts, then the slopes."""

    outcomes: Sequence[str]
    levels: Levels
    classes: int
    covariates: int
    coefficients: Array

    def parts(self, arm: int) -> tuple[Array, Array, Array]:
        cut = (1 + self.covariates) * self.classes
        logits = self.coefficients[arm, cut:].reshape(self.classes + self.covariates, -1)
        return self.coefficients[arm, :cut].reshape(-1, self.classes), logits[: self.classes], logits[self.classes :]

    def reordered(self, orders: Array) -> "ClassRegression":
        parts = zip(map(self.parts, range(len(orders))), orders, strict=True)
        rows = [np.concatenate([mix[:, order], own[order], slopes], axis=None) for (mix, own, slopes), order in parts]
        return replace(self, coefficients=np.array(rows))

    def shares(self, arm: int, design: Array) -> Array:
        return np.asarray(special.softmax((design @ self.parts(arm)[0]).clip(-LARGEST_LOGIT, LARGEST_LOGIT), axis=1))

    def chances(self, arm: int, design: Array) -> Array:
        """P(level | class, v): (rows, classes, levels). Without covariates, a view of one row."""
        _, intercepts, slopes = self.parts(arm)
        logits = intercepts, (design[: None if self.covariates else 1, 1:] @ slopes)[:, None]
        own, shared = (np.exp(each.clip(-LARGEST_LOGIT, LARGEST_LOGIT)) for each in logits)
        odds = (own * shared).reshape(-1, own.shape[1])
        odds /= np.repeat(odds @ self.levels.members, self.levels.shape, axis=1)
        return np.broadcast_to(odds.reshape(-1, *own.shape), (len(design), *own.shape))

    def arms(self, block: Block) -> Iterator[tuple[int, _Arm]]:
        codes = np.array([block.column(name) for name in self.outcomes])
        for arm in range(len(self.coefficients)):
            inside = np.flatnonzero(block.values("treatment") == arm)
            if not len(inside):
                continue
            design, seen = block.matrix("covariates")[inside], self.levels.indicators(codes[:, inside])
            shares, chances = self.shares(arm, design), self.chances(arm, design)
            logs = np.einsum("nut,nt->nu", np.log(chances), seen) if self.covariates else seen @ np.log(chances[0].T)
            joint = np.log(shares) + logs
            total = np.logaddexp.reduce(joint, axis=1)
            posterior = np.exp(joint - total[:, None])
            yield arm, _Arm(inside, block.weight[inside], design, total, posterior, posterior - shares, seen, chances)

    def likelihood(self, block: Block) -> tuple[float, Array]:
        total, gradient = 0.0, np.zeros_like(self.coefficients)
        for arm, rows in self.arms(block):
            total += rows.weight @ rows.log_likelihood
            gradient[arm] = rows.gradient()
        return total, gradient

    def level_sums(self, block: Block) -> Array:
        """The expected weight of each (arm, class, level)."""
        found = np.zeros((len(self.coefficients), self.classes, len(self.levels.positions)))
        for arm, rows in self.arms(block):
            found[arm] = rows.posterior.T * rows.weight @ rows.seen
        return found

    def information(self, block: Block) -> Array:
        found = np.zeros((*self.coefficients.shape, self.coefficients.shape[1]))
        for arm, rows in self.arms(block):
            found[arm] = weighted_gram(rows.scores(), rows.weight)
        return found

    def curvature(self, block: Block) -> Array:
        """Minus the Hessian, by Louis's identity: the information were the classes seen, less what is lost."""
        found, cut = self.information(block), (1 + self.covariates) * self.classes
        unit, siblings = np.eye(self.classes), self.levels.siblings
        for arm, rows in self.arms(block):
            shares, chances = self.shares(arm, rows.design), rows.chances
            found[arm, :cut, :cut] += _multinomial_information(rows.design, shares, rows.weight, np.ones_like(unit))
            for u, weight in enumerate(rows.posterior.T * rows.weight):
                design = np.column_stack([np.tile(unit[u], (len(weight), 1)), rows.design[:, 1:]])
                scores = np.hstack(
                    [row_products(rows.design, unit[u] - shares), row_products(design, rows.residuals[:, u])]
                )
                found[arm] -= weighted_gram(scores, weight)
                found[arm, cut:, cut:] += _multinomial_information(design, chances[:, u], weight, siblings)
        return found

    def mapped_scores(self, maps: Array, block: Block) -> Array:
        """Each row's scores, times its arm's matrix."""
        found = np.empty((len(block), maps.shape[2]))
        for arm, rows in self.arms(block):
            found[rows.inside] = rows.scores() @ maps[arm]
        return found

    def pair_sums(self, block: Block) -> tuple[Array, Array, Array]:
        """For the score of a direct link in each pair of outcomes: its sum, its squares and its cross-products."""
        first, second = np.triu_indices(len(self.outcomes), 1)
        sums, squares = np.zeros((2, len(self.coefficients), len(first)))
        cross = np.zeros((*self.coefficients.shape, len(first)))
        for arm, rows in self.arms(block):
            surprises = rows.residuals @ (self.levels.members * self.levels.positions[:, None])
            links = ((surprises * rows.posterior[..., None]).mT @ surprises)[:, first, second]
            sums[arm], squares[arm] = rows.weight @ links, rows.weight @ links**2
            cross[arm] = rows.scores().T * rows.weight @ links
        return sums, squares, cross

    def own_shares(self, block: Block) -> Array:
        every = np.array([self.shares(arm, block.matrix("covariates")) for arm in range(len(self.coefficients))])
        return np.asarray(every[block.values("treatment"), np.arange(len(block))])

    def predictions(self, block: Block) -> Array:
        """Σᵤ P(u | own arm, v) P(level | u, arm, v), for every arm and level."""
        design, shares = block.matrix("covariates"), self.own_shares(block)
        arms = range(len(self.coefficients))
        return np.hstack([np.einsum("nu,nut->nt", shares, self.chances(arm, design)) for arm in arms])

    def prediction_gradients(self, block: Block) -> Array:
        """The derivative of the predictions' sum: (arm of the coefficient, coefficient, arm predicted, level)."""
        design, shares, size = block.matrix("covariates"), self.own_shares(block), len(self.levels.positions)
        arms, cut = len(self.coefficients), (1 + self.covariates) * self.classes
        found = np.zeros((*self.coefficients.shape, arms, size))
        by_arm = row_products(np.eye(arms)[block.values("treatment")], design)
        for arm in range(arms):
            chances = self.chances(arm, design)
            joint = shares[..., None] * chances
            moved = (joint - shares[..., None] * joint.sum(axis=1, keepdims=True)).reshape(len(block), -1)
            found[:, :cut, arm] = block.cross(moved, by_arm).T.reshape(arms, cut, size)
            logits = np.array([self._logit_slopes(block, joint[:, u], chances[:, u]) for u in range(self.classes)])
            found[arm, cut:, arm] = np.concatenate([logits[:, 0], logits[:, 1:].sum(axis=0)]).reshape(-1, size)
        return found

    def _logit_slopes(self, block: Block, joint: Array, chances: Array) -> Array:
        scaled, size = row_products(block.matrix("covariates"), joint), joint.shape[1]
        shared = block.cross(scaled, chances).reshape(-1, size, size) * self.levels.siblings
        return np.asarray(block.sum(scaled).reshape(-1, size, 1) * np.eye(size) - shared)


def _multinomial_information(design: Array, chances: Array, weight: Array, siblings: Array) -> Array:
    """Σ w (z z') ⊗ (diag p − p p'), with p p' kept only between levels of one variable."""
    products, (terms, levels) = row_products(design, chances), (design.shape[1], chances.shape[1])
    diagonal = (products.T * weight @ design).reshape(terms, levels, terms, 1) * np.eye(levels)[:, None]
    shared = weighted_gram(products, weight) * np.tile(siblings, (terms, terms))
    return np.asarray(diagonal.reshape(shared.shape) - shared)
