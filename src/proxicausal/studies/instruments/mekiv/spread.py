"""The variance of a hidden treatment given the instruments and covariates, from which its law starts."""

import math
from dataclasses import dataclass

import numpy as np

from ....data import Block, Rows
from ....numerics.arrays import Array
from ....numerics.order_statistics import weighted_quantiles
from ....numerics.ridge import select_penalty
from ..kiv.embedding import Embedding
from ..kiv.plan import FitSizes


@dataclass(frozen=True)
class LocalScale:
    """The rough size of the averaged reading's squared residual, as a factor that varies with (z, w).

    A long-tailed dose varies a thousand times as much at one end of an instrument as at the other.
    A plain regression of squares would drown the quiet end in the other's noise.
    """

    coefficients: Array
    limits: tuple[float, float]

    @classmethod
    def fit(cls, plan: FitSizes, embedding: Embedding) -> "LocalScale":
        """A regression of logarithms. The median is added first, or squares near zero would rule it."""
        sample, total = plan.sample, plan.sample.weight.sum()
        features = embedding.features(sample)
        squares = (embedding.readings.shares @ _residuals(embedding, sample, features)) ** 2
        logs = np.log(squares + weighted_quantiles(squares, sample.weight, np.array([0.5])))
        path = embedding.regression(sample.cross(features, logs) / total, sample.gram(features) / total)
        coefficients = path.coefficients(select_penalty(path.deviance(sample.weight @ logs**2 / total, plan.sample_n)))
        fitted = features @ coefficients
        return cls(coefficients, (float(fitted.min()), float(fitted.max())))

    def __call__(self, features: Array) -> Array:
        return np.exp(np.clip(features @ self.coefficients, *self.limits))


@dataclass(frozen=True)
class Spread:
    """σ²(z, w), the variance of u = X − g: the regression of the product of the two readings' residuals.

    The product is the averaged residual's square, less a term whose mean is that average's noise.
    The two are smoothed apart. The second is often constant, and then costs no precision.

    Attributes:
        coefficients: A column for the square, in units of the local scale, and one for the second term.
        floor: In units of the local scale.
    """

    embedding: Embedding
    scale: LocalScale
    coefficients: Array
    floor: float

    @classmethod
    def fit(cls, rows: Rows, plan: FitSizes, embedding: Embedding) -> "Spread":
        scale = LocalScale.fit(plan, embedding)

        def sums(block: Block) -> tuple[Array, Array]:
            features = embedding.features(block)
            residuals, unit = _residuals(embedding, block, features), scale(features)
            square, product = (embedding.readings.shares @ residuals) ** 2, residuals[0] * residuals[1]
            targets = np.column_stack([square / unit, product - square, product / unit])
            return block.cross(features, targets), block.weight @ targets**2

        cross, squares = (total / rows.n for total in rows.reduce(sums, embedding.features.size))
        paths = map(embedding.regression, cross.T[:2])
        coefficients = [
            path.coefficients(select_penalty(path.deviance(total, plan.n)))
            for path, total in zip(paths, squares[:2], strict=True)
        ]
        # A variance too small to be told from zero could be as large as its standard error.
        floor = math.sqrt(squares[2] / plan.n)
        return cls(embedding, scale, np.column_stack(coefficients), float(floor))

    def __call__(self, features: Array) -> Array:
        (square, noise), unit = (features @ self.coefficients).T, self.scale(features)
        return np.maximum(square * unit + noise, self.floor * unit)

    def residuals(self, block: Block, features: Array) -> tuple[Array, Array, Array]:
        """Both readings' residuals, and σ², in units of the row's own spread in the second reading.

        The series' coefficients do not depend on the unit, and the same frequencies then suit every row.
        """
        variance = self(features)
        total = variance + self.embedding.readings.error_variances[1]
        first, second = _residuals(self.embedding, block, features) / np.sqrt(total)
        return first, second, variance / total


def _residuals(embedding: Embedding, block: Block, features: Array) -> Array:
    return embedding.readings.each(block) - embedding.centres(block, features).left_out
