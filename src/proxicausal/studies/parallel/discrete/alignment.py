"""Which hidden level in one arm is which in another. The likelihood is the same for every choice.

An order is an array (strata, arms, classes) that lists each arm's classes so that they match.
"""

from itertools import permutations

import numpy as np

from ....numerics.arrays import Array
from .classes import Classes

# An order, or a reversal of it, counts as seen at this many standard errors.
ORDER_Z = 2.0


def matching_order(classes: Classes) -> Array:
    """The order that brings each arm's profiles nearest, in least squares, to the first arm's."""
    profiles, places = classes.profiles, np.arange(classes.count)
    distances = ((profiles[:, :1, :, None] - profiles[:, :, None]) ** 2).sum(axis=-1)
    orders = np.array(list(permutations(places)))
    return np.asarray(orders[distances[..., places, orders].sum(axis=-1).argmin(axis=-1)])


def anchor_order(classes: Classes, outcome: int) -> Array:
    """The order that keeps the classes' ranks by one outcome's mean. The first arm's classes stay as they are."""
    orders = np.argsort(classes.profiles @ _scores(classes, outcome), axis=-1)
    return np.take_along_axis(orders, np.argsort(orders[:, :1], axis=-1), axis=-1)


def anchor_is_clear(classes: Classes, outcome: int) -> bool:
    """Whether every two classes differ in this outcome's mean, in every arm."""
    (gaps, covariance), scores = classes.gaps(anchor_order(classes, outcome)), _scores(classes, outcome)
    return bool(((gaps @ scores) ** 2 > ORDER_Z**2 * (covariance @ scores @ scores)).all())


def agreement(classes: Classes, order: Array) -> tuple[Array, float]:
    """z statistics for whether two classes differ in the same direction as they do in the first arm.

    Returns:
        The least over pairs of classes and arms: for each outcome, and for all of them together.
    """
    gaps, covariance = classes.gaps(order)
    members = np.column_stack([classes.levels.members, np.ones(gaps.shape[-1])])
    first, later = gaps[:, :1, ..., None] * members, gaps[:, 1:, ..., None] * members
    variances = (later * (covariance[:, :1] @ later) + first * (covariance[:, 1:] @ first)).sum(axis=-2)
    least = ((first * later).sum(axis=-2) / np.sqrt(np.maximum(variances, np.finfo(float).eps ** 2))).min(
        axis=(0, 1, 2)
    )
    return least[:-1], float(least[-1])


def _scores(classes: Classes, outcome: int) -> Array:
    return np.asarray(classes.levels.positions * classes.levels.members[:, outcome])
