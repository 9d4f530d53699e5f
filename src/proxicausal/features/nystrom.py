"""Kernels, and the low-rank features that stand in for them."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

from ..numerics.arrays import Array

# Landmarks are added until they leave less than this share of a typical point's kernel variance.
TOLERANCE = 1e-5
# A landmark that adds less than this would make the features lose more than half of their digits.
SMALLEST_PIVOT = 1e-9
# Nor is one worth its rounding error if it adds less than this share of the tolerance.
PIVOT_SHARE = 0.02
# Landmarks are proposed this many at a time, so that the work is a few matrix products.
PROPOSALS = 20
# The exponential of twice this is still a float.
LARGEST_EXPONENT = 300


class KernelFunction(Protocol):
    """A positive definite function with k(x, x) = 1."""

    def __call__(self, left: Array, right: Array) -> Array:
        """The matrix of k(leftᵢ, rightⱼ); each argument has one row a point."""


def _scaled_squared_distances(left: Array, right: Array, length: Array | float, factor: float) -> Array:
    """factor · |(leftᵢ − rightⱼ) / length|², as one matrix product."""
    left, right = (left / length).T, (right / length).T
    extended_left = np.concatenate([-2 * left, [np.einsum("ji,ji->i", left, left), np.ones(left.shape[1])]])
    extended_right = np.concatenate([right, [np.ones(right.shape[1]), np.einsum("ji,ji->i", right, right)]])
    return np.asarray((factor * extended_left.T) @ extended_right)


@dataclass(frozen=True)
class Gaussian:
    """exp(−d² / 2), where d is the distance in units of `length`: one number, or one for each column."""

    length: Array | float = 1.0

    def __call__(self, left: Array, right: Array) -> Array:
        if not left.shape[1]:
            return np.ones((len(left), len(right)))
        exponent = _scaled_squared_distances(left, right, self.length, -0.5)
        return np.exp(exponent, out=exponent)


@dataclass(frozen=True)
class Matern:
    """The Matérn 3/2 kernel (1 + t) exp(−t), where t is √3 times the distance in units of `length`."""

    length: Array | float = 1.0

    def __call__(self, left: Array, right: Array) -> Array:
        if left.shape[1] == 1:
            # On a line it is the larger of (1 ± t) exp(∓t), which factor, and so need no exponential for each pair.
            a, b = (math.sqrt(3) * (points / self.length)[:, 0] for points in (left, right))
            if max(np.abs(a).max(initial=0), np.abs(b).max(initial=0)) < LARGEST_EXPONENT:
                rising, falling = (
                    (np.array([1 + s, -np.ones(len(s))]) * np.exp(-s)).T @ (np.array([np.ones(len(u)), u]) * np.exp(u))
                    for s, u in ((a, b), (-a, -b))
                )
                return np.maximum(rising, falling, out=rising)
        t = _scaled_squared_distances(left, right, self.length, 3.0)
        np.sqrt(np.abs(t, out=t), out=t)
        decay = np.negative(t)
        t += 1
        t *= np.exp(decay, out=decay)
        return t


@dataclass(frozen=True)
class Cosine:
    """The cosine of the angle between two points, neither of them zero."""

    def __call__(self, left: Array, right: Array) -> Array:
        return (left / np.linalg.norm(left, axis=1)[:, None]) @ (right / np.linalg.norm(right, axis=1)[:, None]).T


@dataclass(frozen=True)
class Product:
    """`first` on the leading `split` columns, times `second` on the others."""

    first: KernelFunction
    second: KernelFunction
    split: int

    def __call__(self, left: Array, right: Array) -> Array:
        values = self.first(left[:, : self.split], right[:, : self.split])
        values *= self.second(left[:, self.split :], right[:, self.split :])
        return values


@dataclass(frozen=True)
class Nystrom:
    """Features φ(x) = R⁻¹ k(landmarks, x), where R R' is the landmarks' kernel matrix.

    φ(x)'φ(x') approximates k(x, x'), and equals it if either point is a landmark. To sum products
    of features over many rows, sum those of `columns` and apply `whitener` once at the end.
    """

    kernel: KernelFunction
    landmarks: Array

    @classmethod
    def fit(
        cls,
        kernel: KernelFunction,
        points: Array,
        most: int,
        seed: int,
        weight: Array | None = None,
        tolerance: float = TOLERANCE,
    ) -> "Nystrom":
        """Choose at most `most` of `points`, fewer if they leave a mean variance under `tolerance`.

        They are ranked by their norm first, so the choice does not depend on their order.
        """
        order = np.argsort(np.einsum("ij,ij->i", points, points), kind="stable")
        points, weight = points[order], None if weight is None else weight[order]
        return cls(kernel, points[random_pivots(kernel, points, most, seed, weight, tolerance)])

    @property
    def size(self) -> int:
        return len(self.landmarks)

    @cached_property
    def whitener(self) -> Array:
        """The matrix that turns `columns` into features, from the right."""
        return np.linalg.inv(np.linalg.cholesky(self.kernel(self.landmarks, self.landmarks))).T

    def columns(self, points: Array) -> Array:
        """k(pointsᵢ, landmarksⱼ)."""
        return self.kernel(self.landmarks, points).T

    def __call__(self, points: Array) -> Array:
        return self.columns(points) @ self.whitener


def random_pivots(
    kernel: KernelFunction,
    points: Array,
    most: int,
    seed: int,
    weight: Array | None = None,
    tolerance: float = TOLERANCE,
) -> Array:
    """The rows chosen by blocked, randomly pivoted Cholesky (Chen, Epperly, Tropp and Webber 2025).

    A point is proposed in proportion to its weight times the variance that the earlier pivots
    leave it.
    """
    share = np.full(len(points), 1 / len(points)) if weight is None else weight / weight.sum()
    most = min(most, len(points))
    factor, left_over = np.empty((most, len(points))), np.ones(len(points))
    rng = np.random.default_rng(seed)
    smallest = max(SMALLEST_PIVOT, PIVOT_SHARE * tolerance)
    chosen: list[int] = []
    while len(chosen) < most:
        cumulative = np.cumsum(share * left_over)
        if cumulative[-1] <= tolerance:
            break
        done = len(chosen)
        proposed = np.searchsorted(cumulative, (1 - rng.random(min(PROPOSALS, most - done))) * cumulative[-1])
        unexplained = kernel(points[proposed], points) - factor[:done, proposed].T @ factor[:done]
        thresholds = np.maximum(left_over[proposed] * rng.random(len(proposed)), smallest)
        accepted, root = _accept(unexplained[:, proposed], thresholds)
        added = factor[done : done + len(accepted)] = np.linalg.inv(root) @ unexplained[accepted]
        left_over -= np.einsum("ij,ij->j", added, added)
        left_over[proposed[0]] = 0  # it was accepted, or is spent
        left_over[left_over < smallest] = 0
        chosen += proposed[accepted].tolist()
    return np.array(chosen, dtype=int)


def thinned(points: Array, weight: Array, size: int) -> tuple[Array, Array]:
    """The rows of a systematic weighted sample along the points' norms, and how often each is drawn.

    It stands for all the points when landmarks are chosen, whatever their order.
    """
    order = np.argsort(np.einsum("ij,ij->i", points, points), kind="stable")
    cumulative = np.cumsum(weight[order])
    # An irrational offset keeps the draws off the steps, where rounding would decide.
    drawn = np.searchsorted(cumulative, (np.arange(size) + math.sqrt(0.5)) * (cumulative[-1] / size))
    rows, counts = np.unique(drawn, return_counts=True)
    return order[rows], counts.astype(float)


def _accept(covariance: Array, thresholds: Array) -> tuple[list[int], Array]:
    """Keep each proposal whose variance, given those kept before it, still exceeds its threshold."""
    root = np.zeros_like(covariance)
    accepted = []
    for j, threshold in enumerate(thresholds.tolist()):
        column = covariance[j:, j] - root[j:, :j] @ root[j, :j]
        if column[0] > threshold:
            root[j:, j] = column / math.sqrt(column[0])
            accepted.append(j)
    return accepted, root[accepted][:, accepted]
