"""Interpolation as a matrix, so that it carries covariances as well as values."""

import numpy as np

from ....numerics.arrays import Array


def spline_weights(knots: Array, points: Array) -> Array:
    """The matrix from values at rising `knots` to their natural cubic spline at `points`."""

    def basis(at: Array) -> Array:
        return np.column_stack([np.abs(at[:, None] - knots) ** 3, np.ones(len(at)), at])

    at_knots = basis(knots)
    system = np.vstack([at_knots, np.pad(at_knots[:, -2:].T, ((0, 0), (0, 2)))])
    # Outside, the cubes cancel to a line; following it directly avoids their rounding error.
    inside = np.clip(points, knots[0], knots[-1])
    slopes = np.column_stack(
        [3 * (inside[:, None] - knots) * np.abs(inside[:, None] - knots), 0 * inside, 1 + 0 * inside]
    )
    return np.linalg.solve(system, (basis(inside) + (points - inside)[:, None] * slopes).T).T[:, :-2]
