"""Latent class regression: its likelihood, scores and predictions, for blocks that each hold one arm.

In each arm, P(class | v) and each P(outcome | class, v) are multinomial logits, with one slope for every class.
An outcome's first level is its reference, and is left out of every array here. The last axis runs over the rows;
without covariates, whatever depends on them alone has a single column.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ....data import Block
from ....numerics.arrays import Array, weighted_gram
from .latent_classes import Levels

# exp() of a logit within this bound cannot overflow in a line search.
LARGEST_LOGIT = 100


@dataclass(frozen=True)
class _Fitted:
    """A block's rows under their arm's coefficients."""

    arm: int
    design: Array
    seen: Array
    shares: Array
    chances: Array
    posterior: Array
    log_likelihood: Array

    @cached_property
    def residuals(self) -> Array:
        """Each level's indicator less its chance: (classes, levels, rows)."""
        return np.asarray(self.seen - self.chances)

    def scores(self) -> Array:
        weighted = self.posterior[:, None] * self.residuals
        parts = [_products(self.design, self.posterior - self.shares), *weighted]
        if len(self.design) > 1:
            parts.append(_products(self.design[1:], weighted.sum(axis=0)))
        return np.concatenate(parts)

    def gradient(self, weight: Array) -> Array:
        """The weighted sum of the scores, without forming them."""
        design, posterior = self.design * weight, self.posterior * weight
        own = posterior @ self.seen.T - np.vecdot(self.chances, _by_column(posterior, self.design)[:, None])
        parts = [design @ (self.posterior - self.shares).T, own]
        if len(design) > 1:
            parts.append(design[1:] @ (self.seen - np.einsum("un,utn->tn", self.posterior, self.chances)).T)
        return np.concatenate(parts, axis=None)


@dataclass(frozen=True)
class ClassRegression:
    """Coefficients, one row an arm: those of the class on (1, v), then each class's intercepts, then the slopes."""

    levels: Levels
    classes: int
    covariates: int
    coefficients: Array

    @property
    def _cut(self) -> int:
        return (1 + self.covariates) * self.classes

    def parts(self, arm: int) -> tuple[Array, Array, Array]:
        mix, logits = self.coefficients[arm, : self._cut], self.coefficients[arm, self._cut :]
        logits = logits.reshape(self.classes + self.covariates, -1)
        return mix.reshape(-1, self.classes), logits[: self.classes], logits[self.classes :]

    def reordered(self, orders: Array) -> "ClassRegression":
        parts = zip(map(self.parts, range(len(orders))), orders, strict=True)
        rows = [np.concatenate([mix[:, order], own[order], slopes], axis=None) for (mix, own, slopes), order in parts]
        return replace(self, coefficients=np.array(rows))

    @cached_property
    def centring(self) -> Array:
        """The quadratic form for the sum of squares of the logits about their means, the same for any reference."""
        siblings, found = self.levels.siblings, np.eye(self.coefficients.shape[1])
        means = np.kron(np.eye(self.classes + self.covariates), siblings / (1 + siblings.sum(axis=0)))
        found[self._cut :, self._cut :] -= means
        return found

    def design(self, block: Block) -> Array:
        return block.matrix("covariates").T if self.covariates else np.ones((1, 1))

    def shares(self, arm: int, design: Array) -> Array:
        odds = _odds(self.parts(arm)[0].T @ design)
        return np.asarray(odds / odds.sum(axis=0))

    def chances(self, arm: int, design: Array) -> tuple[Array, Array]:
        """P(level | class, v), and 1 / P(reference | class, v) for each outcome."""
        _, intercepts, slopes = self.parts(arm)
        odds = _odds(intercepts)[..., None] * _odds(slopes.T @ design[1:])
        totals = 1 + self.levels.members.T @ odds
        return odds / np.repeat(totals, self.levels.shape, axis=1), totals

    def fitted(self, block: Block) -> _Fitted:
        arm, design, seen = arm_of(block), self.design(block), block["outcomes"].T
        _, intercepts, slopes = self.parts(arm)
        shares, (chances, totals) = self.shares(arm, design), self.chances(arm, design)
        logs = intercepts @ seen + (np.log(shares) - np.log(totals).sum(axis=1))
        largest = logs.max(axis=0)
        joint = np.exp(logs - largest)
        total = joint.sum(axis=0)
        likelihood = largest + np.log(total) + (slopes @ seen * design[1:]).sum(axis=0)
        return _Fitted(arm, design, seen, shares, chances, joint / total, likelihood)

    def in_arm(self, arm: int, values: Array) -> Array:
        """The values in this arm's place, and zeros for the others."""
        found = np.zeros((len(self.coefficients), *values.shape))
        found[arm] = values
        return found

    def likelihood(self, block: Block) -> tuple[float, Array]:
        rows = self.fitted(block)
        return float(block.sum(rows.log_likelihood)), self.in_arm(rows.arm, rows.gradient(block.weight))

    def level_sums(self, block: Block) -> Array:
        """The expected weight of each (arm, class), and then of each level in it."""
        rows = self.fitted(block)
        return self.in_arm(rows.arm, block.cross(block.matrix("outcomes"), rows.posterior.T).T)

    def information(self, block: Block) -> Array:
        """The scores' sums of products."""
        rows = self.fitted(block)
        return self.in_arm(rows.arm, block.gram(rows.scores().T))

    def beyond_information(self, block: Block) -> Array:
        """What Louis's identity adds to `information` to give minus the Hessian.

        For each class, that is the curvature were the class seen, less the products of its scores.
        """
        rows, size, unit = self.fitted(block), self.coefficients.shape[1], np.eye(self.classes)
        found, cut, design = np.zeros((size, size)), self._cut, rows.design
        logits = np.arange(cut, size).reshape(self.classes + self.covariates, -1)
        found[:cut, :cut] = _multinomial_information(design, rows.shares, block.weight, np.ones_like(unit))
        for u, weight in enumerate(rows.posterior * block.weight):
            own = logits[[u, *range(self.classes, len(logits))]].ravel()
            class_residuals = np.broadcast_to(unit[u, :, None] - rows.shares, rows.posterior.shape)
            scores = np.concatenate([_products(design, class_residuals), _products(design, rows.residuals[u])])
            found[np.ix_(*2 * [np.r_[:cut, own]])] -= weighted_gram(scores.T, weight)
            found[np.ix_(own, own)] += _multinomial_information(design, rows.chances[u], weight, self.levels.siblings)
        return self.in_arm(rows.arm, found)

    def mapped_scores(self, maps: Array, block: Block) -> Array:
        """Each row's scores, times its arm's matrix."""
        rows = self.fitted(block)
        return np.asarray(rows.scores().T @ maps[rows.arm])

    def pair_sums(self, block: Block) -> tuple[Array, ...]:
        """For the score of a direct link in each pair of outcomes: its sum, its squares and its cross-products."""
        rows, root, sums = self.fitted(block), np.sqrt(block.weight), []
        surprises = self.levels.members.T * (1 + self.levels.positions) @ rows.residuals
        scores, weighted = rows.scores() * root, surprises * (rows.posterior * root)[:, None]
        for j in range(1, surprises.shape[1]):
            links = np.einsum("un,ukn->kn", weighted[:, j], surprises[:, :j])
            sums.append((links @ root, np.vecdot(links, links), scores @ links.T))
        return tuple(self.in_arm(rows.arm, np.hstack(each)) for each in zip(*sums, strict=True))

    def predictions(self, block: Block) -> Array:
        """Σᵤ P(u | own arm, v) P(level | u, arm, v), for every arm and level: one row a row."""
        design, arms = self.design(block), range(len(self.coefficients))
        shares = self.shares(arm_of(block), design)
        found = np.concatenate([np.einsum("un,utn->tn", shares, self.chances(arm, design)[0]) for arm in arms])
        return np.broadcast_to(found.T, (len(block), len(found)))

    def prediction_gradients(self, block: Block) -> Array:
        """The derivative of the predictions' sum: (arm of the coefficient, coefficient, arm predicted, level)."""
        design, size, cut = self.design(block), len(self.levels.positions), self._cut
        shares, arms = self.shares(arm_of(block), design), len(self.coefficients)
        found, weighted = np.zeros((*self.coefficients.shape, arms, size)), design * _by_column(block.weight, design)
        for arm in range(arms):
            chances = self.chances(arm, design)[0]
            joint = shares[:, None] * chances
            moved = (joint - shares[:, None] * joint.sum(axis=0)).reshape(-1, design.shape[1])
            found[arm_of(block), :cut, arm] = (weighted @ moved.T).reshape(cut, size)
            scaled = weighted[:, None] * joint[:, None]
            logits = scaled.sum(axis=3, keepdims=True) * np.eye(size)
            logits -= scaled @ chances.mT[:, None] * self.levels.siblings
            found[arm, cut:, arm] = np.concatenate([logits[:, 0], logits[:, 1:].sum(axis=0)]).reshape(-1, size)
        return found


def arm_of(block: Block) -> int:
    return int(block.values("treatment")[0])


def _odds(logits: Array) -> Array:
    return np.asarray(np.exp(logits.clip(-LARGEST_LOGIT, LARGEST_LOGIT)))


def _products(design: Array, values: Array) -> Array:
    return np.asarray((design[:, None] * values).reshape(-1, values.shape[1]))


def _by_column(weight: Array, design: Array) -> Array:
    """The weight of the rows that each column of the design stands for."""
    return weight if design.shape[1] > 1 else weight.sum(axis=-1, keepdims=True)


def _multinomial_information(design: Array, chances: Array, weight: Array, siblings: Array) -> Array:
    """Σ w (z z') ⊗ (diag p − p p'), with p p' kept only between levels of one variable."""
    products, weight, terms = _products(design, chances), _by_column(weight, design), len(design)
    diagonal = (products * weight @ design.T).reshape(terms, -1, terms, 1) * np.eye(len(chances))[:, None]
    shared = weighted_gram(products.T, weight) * np.tile(siblings, (terms, terms))
    return np.asarray(diagonal.reshape(shared.shape) - shared)
