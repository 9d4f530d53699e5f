"""The features of a bridge and of its instruments: kernel columns, then linear terms."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy.linalg import block_diag

from ....features.nystrom import Gaussian, KernelFunction, Nystrom
from ....numerics.arrays import Array
from .inputs import Columns, Points

# The kernel columns and the linear terms, one row each. They stay apart for as long as that spares a copy.
Parts: TypeAlias = tuple[Array, Array]


def padded(whitener: Array, size: int) -> Array:
    """A whitener for kernel columns, extended to leave the columns after them as they are."""
    return block_diag(whitener, np.eye(size - len(whitener)))


@dataclass(frozen=True)
class LinearTerms:
    """Unpenalised products of a column of `Points.treatment` with one of (`terms`, `varying`, `lines`)."""

    by_treatment: Array
    by_column: Array

    @property
    def prior(self) -> Array:
        return np.full(len(self.by_column), np.inf)

    def in_proxies(self, points: Points) -> Array:
        return self.by_column >= points.terms.shape[1] + points.varying.shape[1]

    def other_factor(self, points: Points, proxies: Array) -> Array:
        """One row a term."""
        return np.vstack([points.terms.T, points.varying.T, points.lines(proxies)])[self.by_column]

    def __call__(self, points: Points, proxies: Array) -> Array:
        """One row a term."""
        return self.other_factor(points, proxies) * points.treatment.T[self.by_treatment]


class FeatureFactors(NamedTuple):
    """A bridge's kernel columns at some points are `dose` times `other`, of which `gaussian` is a factor."""

    dose: Array
    other: Array
    gaussian: Array | None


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
        return np.vstack(self.parts(points))

    def holding(self, linear: LinearTerms, points: Points) -> dict[int, int]:
        """The column that equals each of some other linear terms, unless it is a term in the proxies."""
        same = (linear.by_treatment[:, None] == self.linear.by_treatment) & (
            linear.by_column[:, None] == self.linear.by_column
        )
        return {
            term: self.nystrom.size + own for term, own in np.argwhere(same & ~self.linear.in_proxies(points)).tolist()
        }

    def parts(self, points: Points, _: FeatureFactors | None = None) -> Parts:
        return self.nystrom.columns(self.coordinates(points)).T, self.linear(points, points.z)


@dataclass(frozen=True)
class BridgeFeatures:
    """The features φ(a, w, x). Each is a function of the treatment times a function of (w, x).

    That makes the mean over (W, X) at any dose a product of two vectors. The j-th kernel column is
    k(a, aⱼ) times a Gaussian kernel, times the j-th function of any `embedding`.

    Attributes:
        others: The Gaussian kernel's landmarks: in the context, and then in W, if it reads W.
        whitener: Turns the kernel columns into features that are orthonormal in the kernel's space.
    """

    dose_kernel: KernelFunction
    other_kernel: Gaussian
    doses: Array
    others: Array
    whitener: Array
    linear: LinearTerms
    embedding: Columns | None = None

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

    def factors(self, points: Points) -> FeatureFactors:
        dose, width = self.dose_kernel(self.doses, points.dose), self.others.shape[1]
        if self.embedding and not width:
            return FeatureFactors(dose, self.embedding(points), None)
        gaussian = self.other_kernel(self.others, np.hstack([points.context, points.w])[:, :width])
        return FeatureFactors(dose, gaussian * self.embedding(points) if self.embedding else gaussian, gaussian)

    def other_parts(self, points: Points, factors: FeatureFactors) -> Parts:
        """The factor in (w, x)."""
        return factors.other, self.linear.other_factor(points, points.w)

    def parts(self, points: Points, factors: FeatureFactors) -> Parts:
        return factors.dose * factors.other, self.linear(points, points.w)

    def __call__(self, points: Points) -> Array:
        return np.vstack(self.parts(points, self.factors(points)))
