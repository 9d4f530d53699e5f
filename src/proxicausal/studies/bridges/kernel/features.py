"""The features of a bridge and of its instruments: kernel columns, then linear terms."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import block_diag

from ....features.nystrom import Gaussian, KernelFunction, Nystrom
from ....numerics.arrays import Array
from .inputs import Points

# `Points.context` is already in units of its length scales.
CONTEXT_KERNEL = Gaussian(1.0)


def padded(whitener: Array, size: int) -> Array:
    """A whitener for kernel columns, extended to leave the columns after them as they are."""
    return block_diag(whitener, np.eye(size - len(whitener)))


@dataclass(frozen=True)
class LinearTerms:
    """Unpenalised products of a column of `Points.treatment` with one of (`terms`, `varying`, proxies)."""

    by_treatment: Array
    by_column: Array

    @property
    def prior(self) -> Array:
        return np.full(len(self.by_column), np.inf)

    def in_proxies(self, points: Points) -> Array:
        return self.by_column >= points.terms.shape[1] + points.varying.shape[1]

    def other_factor(self, points: Points, proxies: Array) -> Array:
        """One row a term."""
        return np.vstack([points.terms.T, points.varying.T, proxies.T])[self.by_column]

    def __call__(self, points: Points, proxies: Array) -> Array:
        """One row a term."""
        return self.other_factor(points, proxies) * points.treatment.T[self.by_treatment]


@dataclass(frozen=True)
class InstrumentFeatures:
    """The instruments ψ(a, z, x)."""

    nystrom: Nystrom
    linear: LinearTerms

    @staticmethod
    def coordinates(points: Points) -> Array:
        return np.hstack([points.dose, points.z, points.context])

    @property
    def size(self) -> int:
        return self.nystrom.size + len(self.linear.prior)

    @property
    def prior(self) -> Array:
        return np.append(np.ones(self.nystrom.size), self.linear.prior)

    @cached_property
    def whitener(self) -> Array:
        return padded(self.nystrom.whitener, self.size)

    def __call__(self, points: Points) -> Array:
        """Raw columns, one row a feature."""
        return np.vstack([self.nystrom.columns(self.coordinates(points)).T, self.linear(points, points.z)])


@dataclass(frozen=True)
class BridgeFeatures:
    """The features φ(a, w, x). Each is a function of the treatment times a function of (w, x).

    That makes the mean over (W, X) at any dose a product of two vectors. The j-th kernel column is
    k(a, aⱼ) k(x, xⱼ) gⱼ(w), where gⱼ is the kernel at the j-th row of `proxies`, or, given `mixing`, a
    combination of the kernels at all its rows.

    Attributes:
        whitener: Turns the kernel columns into features that are orthonormal in the kernel's space.
    """

    dose_kernel: KernelFunction
    proxy_kernel: KernelFunction
    doses: Array
    contexts: Array
    proxies: Array
    whitener: Array
    linear: LinearTerms
    mixing: Array | None = None

    @property
    def size(self) -> int:
        return len(self.doses) + len(self.linear.prior)

    @property
    def prior(self) -> Array:
        return np.append(np.ones(len(self.doses)), self.linear.prior)

    @cached_property
    def full_whitener(self) -> Array:
        return padded(self.whitener, self.size)

    def dose_factor(self, treatment: Array, dose: Array) -> Array:
        """One row a feature, like all that follow."""
        return np.vstack([self.dose_kernel(self.doses, dose), treatment.T[self.linear.by_treatment]])

    def other_factor(self, points: Points) -> Array:
        """The factor in (w, x)."""
        kernel, w = self._of_proxies(points)
        return np.vstack([self._with_context(kernel, points), self.linear.other_factor(points, w)])

    def __call__(self, points: Points) -> Array:
        return self.given(points, *self._of_proxies(points))

    def given(self, points: Points, kernel: Array, w: Array) -> Array:
        """The features, from the gⱼ(w) and W itself. They are linear in those, so predictions may stand in."""
        columns = np.empty((self.size, len(w)))
        own = self._with_context(kernel, points)
        np.multiply(own, self.dose_kernel(self.doses, points.dose), out=columns[: len(own)])
        columns[len(own) :] = self.linear(points, w)
        return columns

    def _of_proxies(self, points: Points) -> tuple[Array, Array]:
        if not self.proxies.shape[1]:
            return np.ones((len(self.doses), len(points.w))), points.w
        kernel = self.proxy_kernel(self.proxies, points.w[:, : self.proxies.shape[1]])
        return kernel if self.mixing is None else self.mixing @ kernel, points.w

    def _with_context(self, kernel: Array, points: Points) -> Array:
        return kernel * CONTEXT_KERNEL(self.contexts, points.context) if self.contexts.shape[1] else kernel
