"""Step 2 for a hidden treatment: its characteristic function, from Kotlarski's identity."""

from dataclasses import dataclass

import numpy as np

from ....data import Block, Rows
from ....equations.minimax import MomentEquations
from ....numerics.arrays import Array, row_products
from ....numerics.ridge import RidgePath, select_penalty
from ..kiv.embedding import Centres, Embedding
from ..kiv.laws import Law
from ..kiv.plan import FitSizes
from ..kiv.surface import waves
from .kotlarski import Kotlarski, gram_charlier, normal_envelope, series_scales
from .spread import Spread

# The series' coefficient of third order is skewness / √6: 0.1 is barely seen, 0.8 is an exponential law's.
SHAPE_SPREADS = np.geomspace(0.1, 0.8, 7)


@dataclass(frozen=True)
class RecoveredLaw(Law):
    """The law of a hidden treatment: a Gram–Charlier series that solves Kotlarski's identity.

    The normal law with variance σ²(z, w) is the start. The series' coefficients are smooth
    functions of (z, w), shrunk towards it. Their number, their flexibility and the frequencies
    at which the identity is imposed all grow with the rows, so no shape is ruled out.

    Attributes:
        directions: Forms in the features, of which each coefficient is a combination.
        coefficients: By order and direction.
        covariance_root: A root of their posterior covariance, by order, direction and column.
    """

    spread: Spread
    orders: Array
    directions: Array
    coefficients: Array
    covariance_root: Array

    @classmethod
    def fit(cls, rows: Rows, plan: FitSizes, embedding: Embedding) -> "RecoveredLaw":
        spread, orders, sample = Spread.fit(rows, plan, embedding), np.arange(2, plan.order + 1), plan.sample
        identity = Kotlarski.fit(*spread.residuals(sample, embedding.features(sample)), sample.weight, orders, plan.n)
        directions = embedding.leading_directions(plan.directions)
        equations = _identity_equations(rows, spread, identity, directions, plan.n)
        path, n = RidgePath.of(equations.gram, equations.target), equations.n
        penalties = 1 / (n * SHAPE_SPREADS**2)
        penalty = select_penalty(path.log_determinant(penalties) - n * path.explained(penalties), penalties)
        root = path.basis / np.sqrt(n * (path.eigenvalues + penalty))
        coefficients = path.coefficients(penalty).reshape(len(orders), -1)
        return cls(embedding, spread, orders, directions, coefficients, root.reshape(*coefficients.shape, -1))

    def characteristic_function(self, block: Block, frequencies: Array) -> Array:
        """ψ for new rows, at any frequencies."""
        features = self.embedding.features(block)
        shift = np.exp(1j * np.outer(frequencies, features @ self.embedding.coefficients))
        return shift * self._residual_law(features, frequencies)

    def _residual_law(self, features: Array, frequencies: Array) -> Array:
        series = self.coefficients @ self.directions.T @ features.T
        return gram_charlier(frequencies, self.spread(features), self.orders, series)

    def moments(self, block: Block, frequencies: Array) -> tuple[Centres, Array, Array]:
        """A row's stand-in moves ψ by the first-order effect of its own readings on g."""
        features = self.embedding.features(block)
        centres, around = self.embedding.centres(block, features), self._residual_law(features, frequencies)
        own, expected = waves(centres.left_out, frequencies), waves(centres.fitted, frequencies)
        moved = np.ones_like(own)
        np.outer(frequencies, self.readings.average(block) - centres.left_out, out=moved.imag)
        own *= around
        own *= moved
        expected *= around
        return centres, expected, own

    def error_root(self, sample: Block, frequencies: Array, amplitudes: Array) -> Array:
        features = self.embedding.features(sample)
        mean, variance = features @ self.embedding.coefficients, self.spread(features)
        normal = amplitudes * waves(mean, frequencies) * normal_envelope(frequencies, variance)
        by_order = ((1j * frequencies) ** self.orders[:, None] @ normal).real * series_scales(variance, self.orders)
        return row_products(by_order.T, features @ self.directions) @ np.vstack(list(self.covariance_root))

    def given_second_reading(self, block: Block, frequencies: Array) -> tuple[Array, Array, Array]:
        """E[exp(itX) | z, w, N], were u and N's error normal; then g, and N − g as a row."""
        features = self.embedding.features(block)
        mean, variance = self.embedding.centres(block, features).left_out, self.spread(features)
        residual, noise = self.readings.each(block)[1] - mean, self.readings.error_variances[1]
        reliability = variance / (variance + noise)
        turned = waves(mean + reliability * residual, frequencies) * normal_envelope(frequencies, reliability * noise)
        return turned, mean, residual[None]

    def pseudo_treatments(self, sample: Block) -> Array:
        """The averaged readings in the user's units, drawn towards g until they have the true variance."""
        features = self.embedding.features(sample)
        mean, variance = features @ self.embedding.coefficients, self.spread(features)
        residual = self.readings.average(sample) - mean
        drawn_in = mean + residual * np.sqrt(variance / np.average(residual**2, weights=sample.weight))
        return self.readings.centre + self.readings.scale * drawn_in


def _identity_equations(
    rows: Rows, spread: Spread, identity: Kotlarski, directions: Array, n: float
) -> MomentEquations:
    """The identity, tested against each direction, as a linear equation in the series' coefficients."""
    count, orders, width = len(identity.combinations), len(identity.orders), directions.shape[1]
    left, right = np.triu_indices(width)

    def sums(block: Block) -> tuple[Array, Array, Array]:
        features = spread.embedding.features(block)
        terms, target = identity.equations(*spread.residuals(block, features))
        leading = directions.T @ features.T
        pairs = block.cross(terms.reshape(-1, len(block)).T, (leading[left] * leading[right]).T)
        return pairs, block.cross(target.T, leading.T), block.gram(leading.T)

    per_row = spread.embedding.features.size + len(left) + 2 * count * orders
    pairs, target, gram = (total / rows.n for total in rows.reduce(sums, per_row))
    square = np.empty((len(pairs), width, width))
    square[:, left, right] = square[:, right, left] = pairs
    cross = square.reshape(orders, count, width, width).transpose(1, 2, 0, 3).reshape(count * width, orders * width)
    test_gram = np.kron(np.eye(count), gram)
    unit_noise = np.diag(np.append(np.zeros(orders * width), 1))
    return MomentEquations.whitened(test_gram, np.column_stack([cross, target.ravel()]), unit_noise, n)
