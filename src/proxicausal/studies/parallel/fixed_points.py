"""Fixed points of slow, monotone iterations such as EM."""

from collections.abc import Callable

import numpy as np

from ...numerics.arrays import Array

# Each cycle is three steps, and does the work of some tens of plain ones.
MOST_CYCLES = 200
# The longest extrapolation allowed grows by this factor while it succeeds, and shrinks by it when it fails.
REACH_FACTOR = 4.0


def accelerate(
    step: Callable[[Array], tuple[Array, Array]],
    start: Array,
    repair: Callable[[Array, Array], Array],
    tolerance: float,
) -> tuple[Array, Array, Array]:
    """Iterate several problems at once, with Varadhan and Roland's (2008) squared extrapolation.

    Args:
        step: From points (one row a problem), the next points and the objective at the given ones.
            The objective must not fall from one to the next.
        repair: Brings extrapolated points back to where `step` is defined, given plain iterates.
        tolerance: A problem is settled when a step moves no coordinate by more than this.

    Returns:
        The points, their objectives, and the largest move in each one's last step.
    """
    point, reach = start, np.full(len(start), REACH_FACTOR)
    for _ in range(MOST_CYCLES):
        first, objective = step(point)
        move = first - point
        settled = np.abs(move).max(axis=1) < tolerance
        if settled.all():
            break
        second, reached = step(first)
        bend = second - first - move
        length = np.sqrt(np.vecdot(move, move) / np.maximum(np.vecdot(bend, bend), np.finfo(float).eps ** 2))
        length = np.minimum(np.maximum(length, 1), reach)[:, None]
        leap, landed = step(repair(point + length * (2 * move + length * bend), second))
        better = landed >= reached
        reach = np.where(
            better, np.maximum(reach, length[:, 0] * REACH_FACTOR), np.maximum(length[:, 0] / REACH_FACTOR, 1)
        )
        point = np.where(settled[:, None], point, np.where(better[:, None], leap, second))
    return first, objective, np.abs(move).max(axis=1)
