"""Bock's (1972) model of count tables with one normal hidden variable z, many tables at a time.

The variables are independent given z, and each level's logit is a + b z.
"""

import numpy as np
from numpy.polynomial.hermite_e import hermegauss

from ....numerics.arrays import Array
from .latent_classes import Levels

# Gauss–Hermite quadrature; more nodes do not change a likelihood by as much as sampling does.
NODES, MASSES = hermegauss(15)
# Starting chances are at least this, so that no logit starts where the likelihood is flat.
LEAST_START = 0.03
# Steps stop when they promise less than this gain in log-likelihood, which takes about five.
SETTLED, MOST_STEPS = 0.05, 30
# A step promises its gain only roughly, so a search is given up when this multiple of it falls short.
OPTIMISM = 2.0


def free_parameters(levels: Levels) -> int:
    return 2 * (sum(levels.shape) - len(levels.shape))


def exceeds(levels: Levels, counts: Array, classes: Array, target: float) -> bool:
    """Whether the log-likelihood of `counts` (one row a table) can pass `target`.

    Fisher scoring, with the line through the logits of the fitted `classes` as its start.
    """
    point, sizes = _line_through(levels, classes), counts.sum(axis=1)[:, None, None]
    best, step = -np.inf, np.zeros_like(point)
    for _ in range(MOST_STEPS):
        fitted, scores = _cells(levels, point + step)
        likelihood = float(np.vdot(counts, np.log(fitted)))
        if not likelihood > best:
            step /= 2
            continue
        point, best = point + step, likelihood
        gradient = scores.mT @ counts[..., None]
        # The unit matrix fixes the logits' free constants, and keeps a flat direction's step short.
        information = sizes * scores.mT @ (scores * fitted[..., None]) + np.eye(scores.shape[2])
        step = np.linalg.solve(information, gradient).reshape(point.shape)
        promised = np.vdot(step, gradient) / 2
        if best > target or promised < SETTLED or best + OPTIMISM * promised < target:
            break
    return bool(best > target)


def _line_through(levels: Levels, classes: Array) -> Array:
    """a and b, of shape (tables, 2, levels): the mean of the classes' logits, and their principal component."""
    shares, logits = classes[..., :1], np.log(np.maximum(classes[..., 1:], LEAST_START))
    logits -= logits @ levels.siblings / levels.siblings.sum(axis=0)
    centre = shares.mT @ logits
    _, spreads, directions = np.linalg.svd(np.sqrt(shares) * (logits - centre), full_matrices=False)
    return np.concatenate([centre, spreads[:, :1, None] * directions[:, :1]], axis=1)


def _cells(levels: Levels, point: Array) -> tuple[Array, Array]:
    """P(cell), and the derivative of its logarithm in a and b."""
    seen, logits = levels.cells[:, 1:], point[:, :1] + NODES[:, None] * point[:, 1:]
    logs = logits - np.repeat(np.logaddexp.reduceat(logits, levels.starts, axis=2), levels.shape, axis=2)
    joint = np.exp(seen @ logs.mT) * (MASSES / MASSES.sum())
    fitted = joint.sum(axis=2) + np.finfo(float).tiny
    posterior, chances = joint / fitted[..., None], np.exp(logs)
    scores = [each.sum(axis=2, keepdims=True) * seen - each @ chances for each in (posterior, posterior * NODES)]
    return fitted, np.concatenate(scores, axis=2)
