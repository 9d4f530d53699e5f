"""A smooth function of a few columns in any rotation: two layers of tanh units, fitted beside other terms.

The fit is Levenberg and Marquardt's, under Gaussian priors whose variances maximise the evidence (MacKay 1992;
Foresee and Hagan 1997). Each column has its own variance, so that an idle one drops out, and nothing is left to tune.
"""

from dataclasses import dataclass, replace

import numpy as np

from ..data import Block
from ..numerics.arrays import Array
from .pieces import basis_of

# At the start a first unit turns within about one standard deviation, and each column counts this much less than
# the first for each place that it ranks behind.
FIRST_SPREAD, RANK_DECAY, OUTPUT_SPREAD = 1.5, 0.3, 0.4
# The first steps keep the starting priors: the evidence would close a network that has not yet found anything.
FREE_STEPS = 8
# The first damping; its factor after a step that gains, and after one that does not; and how often that is tried.
DAMPING, EASING, STIFFENING, TRIES = 30.0, 1 / 3, 4, 8
# These keep each prior's variance away from zero and from infinity.
LEAST_SQUARES, LEAST_PENALTY = 0.01, 0.02
# A third moment under this is rounding error.
NO_SKEW = 1e-9
# Gradients are held for this many rows at a time.
CHUNK_ROWS = 2000


@dataclass(frozen=True)
class Network:
    """f(x) = v' tanh(B (1, tanh(A (1, x)))), where `weights` holds A, B and v. Points have one column a row."""

    inputs: int
    units: tuple[int, int]
    weights: Array
    penalties: Array
    damping: float = DAMPING
    steps: int = 0

    @classmethod
    def start(cls, points: Array, target: Array, first: int, second: int) -> "Network":
        """It faces the way of each column's skew, so that no column's sign decides where the search leads."""
        inputs, signs = len(points), np.copysign(1, np.mean(np.vstack([points, target]) ** 3, axis=1) + NO_SKEW)
        ranks, groups = 1 / (1 + RANK_DECAY * np.arange(inputs)), _groups(inputs, first, second)
        of_first = FIRST_SPREAD * np.append(inputs**-0.5, signs[:-1] * ranks / np.linalg.norm(ranks))
        spreads = np.append(of_first, [first**-0.5, signs[-1] * OUTPUT_SPREAD])[groups]
        weights = spreads * np.random.default_rng(0).standard_normal(len(groups))
        return cls(inputs, (first, second), weights, np.ones(len(groups)))

    def trained(self, loss: "Loss", steps: int) -> "Network":
        network = self
        for _ in range(steps):
            network = network._stepped(loss)
        return network

    def _stepped(self, loss: "Loss") -> "Network":
        left, weights, penalties, damping = loss.residuals(self), self.weights, self.penalties, self.damping
        hessian, gradient = loss.normal_equations(self, left)
        if self.steps >= FREE_STEPS and self.steps % 2 == 0:
            groups = _groups(self.inputs, *self.units)
            used = 1 - penalties * np.diag(np.linalg.inv(hessian + np.diag(penalties)))
            noise = loss.discount * left @ left / max(len(left) - used.sum(), 1)
            squares = np.bincount(groups, weights**2) + LEAST_SQUARES
            penalties = (noise * (np.bincount(groups, used) + 1) / squares).clip(LEAST_PENALTY)[groups]
        own = replace(self, penalties=penalties, steps=self.steps + 1)
        for _ in range(TRIES):
            step = np.linalg.solve(hessian + np.diag(penalties + damping), gradient - penalties * weights)
            tried = replace(own, weights=weights + step, damping=damping * EASING)
            if left @ left - np.sum(loss.residuals(tried) ** 2) > penalties @ (tried.weights**2 - weights**2):
                return tried
            damping *= STIFFENING
        return own

    def __call__(self, points: Array) -> Array:
        return self._matrices(points)[2] @ self._layers(points)[2]

    def gradients(self, points: Array, scale: Array) -> Array:
        """Those of `scale` · f, one row a weight."""
        (_, inner, outer), (x, first, second) = self._matrices(points), self._layers(points)
        of_second = np.outer(outer, scale) * (1 - second**2)
        of_first = (inner[:, 1:].T @ of_second) * (1 - first[1:] ** 2)
        found = np.empty((len(self.weights), len(scale)), points.dtype)
        a, b, v = np.split(found, [len(of_first) * len(x), -len(outer)])
        np.multiply(of_first[:, None], x, out=a.reshape(len(of_first), *x.shape))
        np.multiply(of_second[:, None], first, out=b.reshape(len(outer), *first.shape))
        np.multiply(second, scale, out=v)
        return found

    def _matrices(self, points: Array) -> tuple[Array, Array, Array]:
        first, second = self.units
        a, b, v = np.split(self.weights.astype(points.dtype), [first * (self.inputs + 1), -second])
        return a.reshape(first, -1), b.reshape(second, -1), v

    def _layers(self, points: Array) -> tuple[Array, Array, Array]:
        (a, b, _), one = self._matrices(points), np.ones(points.shape[1], points.dtype)
        x = np.vstack([one, points])
        first = np.vstack([one, np.tanh(a @ x)])
        return x, first, np.tanh(b @ first)


def _groups(inputs: int, first: int, second: int) -> Array:
    """Which prior each weight has: one for the constant and for each input, then one for each later layer."""
    later = np.repeat([inputs + 1, inputs + 2], [second * (first + 1), second])
    return np.append(np.tile(np.arange(inputs + 1), first), later)


@dataclass(frozen=True)
class Loss:
    """Weighted least squares net of some terms. Their orthonormal `basis` holds the weights' `roots`.

    Dependence between rows multiplies the noise's variance by `discount`.
    """

    points: Array
    target: Array
    roots: Array
    basis: Array
    discount: float

    @classmethod
    def of(cls, sample: Block, points: Array, terms: Array, target: Array, discount: float, rows: float) -> "Loss":
        """On at most `rows` of the sample, evenly spread."""
        own = np.linspace(0, len(sample), int(min(rows, len(sample))), endpoint=False).astype(int)
        sample = sample.take(own)
        roots, basis = np.sqrt(sample.weight), basis_of(sample, terms[own])
        return cls(
            points.take(own, axis=1),
            target[own],
            roots / np.sqrt(sample.weight.mean()),
            basis * roots[:, None],
            discount,
        )

    def rough(self, inputs: int) -> "Loss":
        """For the first `inputs` and in single precision, which is twice as fast."""
        arrays = (self.points[:inputs], self.target, self.roots, self.basis)
        points, target, roots, basis = (each.astype(np.float32) for each in arrays)
        return Loss(points, target, roots, basis, self.discount)

    def residuals(self, network: Network) -> Array:
        left = self.roots * (self.target - network(self.points))
        return np.asarray(left - self.basis @ (left @ self.basis))

    def normal_equations(self, network: Network, left: Array) -> tuple[Array, Array]:
        size = len(network.weights)
        gram, shared, gradient = np.zeros((size, size)), np.zeros((size, self.basis.shape[1])), np.zeros(size)
        for start in range(0, len(left), CHUNK_ROWS):
            own = slice(start, start + CHUNK_ROWS)
            slopes = network.gradients(self.points[:, own], self.roots[own])
            gram += slopes @ slopes.T
            shared += slopes @ self.basis[own]
            gradient += slopes @ left[own]
        return gram - shared @ shared.T, gradient
