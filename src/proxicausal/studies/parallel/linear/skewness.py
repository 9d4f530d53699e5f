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

_TRIPLES = list(combinations_with_replacement(range(3), 3))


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
    return _cubes(_damped(values), values)


def damped_cube_slopes(values: Array, weight: Array) -> Array:
    """Σᵢ wᵢ ∇h(zᵢ) for the damped cubes h, of shape (10, 3): how their sum moves with the centre."""
    # They only centre a test, so single precision will do, in half the time.
    values = values.astype(np.float32)
    damped, weighted = _damped(values), (values * weight.astype(np.float32)).T
    squares, slopes = damped @ weighted, (_cubes(damped, values) @ weighted).astype(float) * (-2 / DAMPING)
    for slope, (a, b, c) in zip(slopes, _TRIPLES, strict=True):
        for varied, rest in (a, (b, c)), (b, (a, c)), (c, (a, b)):
            slope[varied] += squares[rest]
    return slopes


def _cubes(damped: Array, values: Array) -> Array:
    cubes = np.empty((len(_TRIPLES), values.shape[1]), values.dtype)
    for cube, (first, second, third) in zip(cubes, _TRIPLES, strict=True):
        np.multiply(damped[first] * values[second], values[third], out=cube)
    return cubes


def _damped(values: Array) -> Array:
    return values * np.exp(np.einsum("ij,ij->j", values, values) / -DAMPING)
