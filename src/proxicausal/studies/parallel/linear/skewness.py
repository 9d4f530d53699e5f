"""Third moments of uncorrelated variables. Arrays of values have one row a variable."""

from itertools import combinations_with_replacement

import numpy as np

from ....numerics.arrays import Array

# Adding this share of the tensor's norm to each step keeps the power iteration from oscillating.
SHIFT = 0.3
# The iteration gains a digit every two steps where there is any skewness to speak of.
MOST_STEPS, SETTLED = 200, 1e-12
# Cubes are damped by exp(−|z|² / 10), so that a few far points do not make all of their variance.
DAMPING = 10

_TRIPLES = np.array(list(combinations_with_replacement(range(3), 3))).T


def most_skewed_direction(tensor: Array) -> tuple[Array, float]:
    """The unit v that maximises T(v, v, v), and that maximum, by shifted power iteration."""
    direction = np.linalg.svd(tensor.reshape(len(tensor), -1), full_matrices=False)[0][:, 0]
    if tensor @ direction @ direction @ direction < 0:
        direction = -direction
    shift = SHIFT * np.linalg.norm(tensor) or 1.0
    for _ in range(MOST_STEPS):
        step = tensor @ direction @ direction + shift * direction
        previous, direction = direction, step / np.sqrt(step @ step)
        if np.abs(direction - previous).max() < SETTLED:
            break
    return direction, float(tensor @ direction @ direction @ direction)


def damped_cubes(values: Array) -> Array:
    """The ten products zₐ z_b z_c exp(−|z|² / 10) of three variables. Symmetry gives each a mean of zero."""
    first, second, third = _TRIPLES
    return _damped(values)[first] * values[second] * values[third]


def damped_cube_slopes(values: Array, weight: Array) -> Array:
    """Σᵢ wᵢ ∇h(zᵢ) for the damped cubes h, of shape (10, 3): how their sum moves with the centre."""
    weighted = (values * weight).T
    squares = _damped(values) @ weighted
    slopes = damped_cubes(values) @ weighted * (-2 / DAMPING)
    for varied, left, right in (np.roll(_TRIPLES, turn, axis=0) for turn in range(3)):
        slopes[np.arange(len(slopes)), varied] += squares[left, right]
    return slopes


def _damped(values: Array) -> Array:
    return values * np.exp(np.einsum("ij,ij->j", values, values) / -DAMPING)
