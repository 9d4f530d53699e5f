"""Latent class models of count tables, many tables at a time.

The model is P(cell) = Σᵤ πᵤ Πⱼ Aᵤⱼ(yⱼ). Its parameters are an array (tables, classes, 1 + levels):
each class's share π, and then its chance of every level of every variable.
"""

from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from ....numerics.arrays import Array
from ....numerics.tables import Correspondence, reciprocal
from ..fixed_points import accelerate

# Chances are kept above this, so that their logarithms and the information stay finite.
LEAST_CHANCE = 1e-10
# EM cannot leave the boundary, so an improper start is moved this far towards equal chances.
START_MARGIN = 0.05
# An extrapolation may cut a chance to this share of its value, but no further.
DEEPEST_CUT = 0.05
# EM stops when no chance moves by more than this, which leaves errors of about 1e-6. Near the
# boundary the last digits come slowly, and the second will do once the iterations are spent.
SETTLED, NEARLY_SETTLED = 1e-8, 1e-5
# Of this many ways to score the third block's cells, the one that best separates the classes is used.
SCORINGS = 8
# Pearson's statistic is close to χ² once the cells with smaller expected counts than this are pooled.
LEAST_EXPECTED = 2.0
# On the boundary the likelihood need not curve down, so it is given this share of its expected curvature.
LEAST_CURVATURE = 1 / 3


@dataclass(frozen=True)
class Levels:
    """Every level of some categorical variables, side by side."""

    shape: tuple[int, ...]

    @cached_property
    def starts(self) -> Array:
        return np.cumsum([0, *self.shape[:-1]])

    @cached_property
    def members(self) -> Array:
        """(levels, variables): 1 where the level is that variable's."""
        return np.repeat(np.eye(len(self.shape)), self.shape, axis=0)

    @cached_property
    def siblings(self) -> Array:
        """(levels, levels): 1 where two levels are of one variable."""
        return np.asarray(self.members @ self.members.T)

    @cached_property
    def positions(self) -> Array:
        """Each level's place within its variable."""
        return np.concatenate([np.arange(size, dtype=float) for size in self.shape])

    @cached_property
    def cells(self) -> Array:
        """(cells, 1 + levels): a one, and then the indicators of the cell's levels."""
        codes = np.repeat(np.indices(self.shape).reshape(len(self.shape), -1), self.shape, axis=0)
        return np.insert((self.positions == codes.T).astype(float), 0, 1, axis=1)

    @cached_property
    def later(self) -> "Levels":
        """All but each variable's first, as a role's indicators have them."""
        return Levels(tuple(size - 1 for size in self.shape))

    @cached_property
    def completion(self) -> Array:
        """(later levels, levels): how every chance moves with those of the `later` levels."""
        return np.asarray((np.eye(len(self.positions)) - self.siblings * (self.positions == 0))[self.positions > 0])

    def completed(self, later: Array) -> Array:
        """Every level's chance, from those of the `later` ones."""
        return np.asarray((self.positions == 0) + later @ self.completion)

    def free_parameters(self, classes: int) -> int:
        return classes * (1 + sum(self.shape) - len(self.shape)) - 1


@lru_cache(maxsize=16)
def _free_directions(shape: tuple[int, ...], classes: int) -> Array:
    """A basis of the changes in the flattened parameters that keep every distribution's sum at one."""
    place = np.arange(classes * (1 + sum(shape))).reshape(classes, -1)
    first = place[:, np.repeat([0, *np.cumsum([1, *shape[:-1]])], [1, *shape])]
    first[:, 0] = 0
    unit = np.eye(place.size)
    return np.asarray((unit - unit[:, first.ravel()])[:, (place != first).ravel()])


@lru_cache(maxsize=16)
def _scorings(cells: int) -> Array:
    scores = np.random.default_rng(0).standard_normal((SCORINGS, cells))
    scores -= scores.mean(axis=1, keepdims=True)
    return np.asarray(scores / np.linalg.norm(scores, axis=1, keepdims=True))


def matrix_adjustment(tables: Array, classes: int) -> Array:
    """P(class, a, b, c) from three-way tables P(a, b, c), by Hu's (2008) eigendecomposition.

    The slices P(·, ·, c), times the rank-k inverse of their sum, share their eigenvectors: the
    classes' distributions of a. It is exact for a population; a sample can give negative values.
    """
    summed = tables.sum(axis=3)
    parts = Correspondence.of(summed)
    left, right = (
        parts.left[..., :classes],
        parts.right[..., :classes] * reciprocal(parts.correlations[:, None, :classes]),
    )
    scored = np.moveaxis(tables @ _scorings(tables.shape[3]).T, 3, 1)
    values, vectors = np.linalg.eig(left.mT[:, None] @ scored @ right[:, None])
    best = np.diff(np.sort(values.real), axis=-1).min(axis=-1).argmax(axis=1)
    vectors = vectors[np.arange(len(tables)), best]
    vectors = vectors.real + vectors.imag  # a complex pair spans the same plane
    first = summed.sum(axis=2)[:, :, None] * left @ vectors
    rest = np.linalg.solve(vectors, left.mT @ tables.reshape(*tables.shape[:2], -1))
    return (first.mT[..., None] * rest[:, :, None]).reshape(len(tables), classes, *tables.shape[1:])


def parameters_of(levels: Levels, joint: Array) -> Array:
    """The parameters whose margins match P(class, cell), moved inside the boundary if any was beyond it."""
    parameters = _chances(joint @ levels.cells)
    improper = (parameters < -LEAST_CHANCE).any(axis=(1, 2), keepdims=True)
    return _normalised(levels, np.where(improper, parameters.clip(START_MARGIN, 1), parameters.clip(LEAST_CHANCE)))


def random_parameters(levels: Levels, tables: int, classes: int, rng: np.random.Generator) -> Array:
    return _normalised(levels, START_MARGIN + rng.random((tables, classes, 1 + sum(levels.shape))))


def maximise_likelihood(levels: Levels, tables: Array, start: Array) -> tuple[Array, Array, Array]:
    """EM on `tables` (one row of shares a table): the parameters, the mean log-likelihoods and which settled."""
    cells = levels.cells

    def step(flat: Array) -> tuple[Array, Array]:
        joint = class_cells(levels, flat.reshape(start.shape))
        fitted = joint.sum(axis=1) + np.finfo(float).tiny
        sums = (joint * (tables / fitted)[:, None]) @ cells
        return np.maximum(_chances(sums), LEAST_CHANCE).reshape(flat.shape), np.vecdot(tables, np.log(fitted))

    def repair(leap: Array, plain: Array) -> Array:
        return _normalised(levels, np.maximum(leap, DEEPEST_CUT * plain).reshape(start.shape)).reshape(leap.shape)

    found, likelihoods, moves = accelerate(step, start.reshape(len(start), -1), repair, SETTLED)
    return _normalised(levels, found.reshape(start.shape)), likelihoods, moves < NEARLY_SETTLED


def class_cells(levels: Levels, parameters: Array) -> Array:
    """P(class, cell)."""
    return np.asarray(np.exp(np.log(parameters) @ levels.cells.T))


def cell_influence(levels: Levels, tables: Array, parameters: Array) -> Array:
    """I⁻¹ times each cell's score: (tables, cells, classes, 1 + levels).

    With many cells to spare, the expected information takes fitted noise for real differences among
    the classes, so I is the observed one. With few they differ only on the boundary, where that fails.
    """
    fitted, scores = _cell_scores(levels, parameters)
    free = _free_directions(levels.shape, parameters.shape[1])
    sizes, vectors = np.linalg.eigh(scores.mT @ (scores * fitted[..., None]))
    root = vectors / np.sqrt(np.maximum(sizes, np.finfo(float).eps * sizes[:, -1:]))[:, None]
    if len(levels.cells) > 2 * free.shape[1]:
        observed = scores.mT @ (scores * tables[..., None]) - _bend(levels, parameters, tables / fitted)
        shares, vectors = np.linalg.eigh(root.mT @ observed @ root)
        root = root @ vectors / np.sqrt(np.maximum(shares, LEAST_CURVATURE))[:, None]
    return np.asarray((scores @ root @ (free @ root).mT).reshape(*fitted.shape, *parameters.shape[1:]))


def pearson(levels: Levels, tables: Array, parameters: Array, sizes: Array) -> tuple[float, int]:
    """Pearson's statistic and its degrees of freedom, summed over the tables that have any.

    Sparse cells are pooled. The fit has seen them apart, so it takes up only that share of each
    parameter's degree of freedom whose information survives the pooling (Chernoff and Lehmann 1954).
    """
    fitted, scores = _cell_scores(levels, parameters)
    small = fitted * sizes[:, None] < LEAST_EXPECTED
    observed, expected = (np.column_stack([each * ~small, (each * small).sum(axis=1)]) for each in (tables, fitted))
    statistics = ((observed - expected) ** 2 / np.maximum(expected, LEAST_EXPECTED / sizes[:, None])).sum(axis=1)
    df = np.count_nonzero(expected, axis=1) - 1.0 - levels.free_parameters(parameters.shape[1])
    if small.any():
        slopes = scores * fitted[..., None]
        pooled = small[:, None] @ slopes * reciprocal(expected[:, -1])[:, None, None]
        lost = (scores - pooled).mT @ (slopes * small[..., None])
        df += np.trace(np.linalg.solve(scores.mT @ slopes, lost), axis1=1, axis2=2)
    tested = df.round() > 0
    return float(sizes[tested] @ statistics[tested]), round(float(df[tested].sum()))


def _cell_scores(levels: Levels, parameters: Array) -> tuple[Array, Array]:
    """P(cell), and the derivative of its logarithm in each free direction."""
    tables, classes, _ = parameters.shape
    joint = class_cells(levels, parameters)
    fitted = joint.sum(axis=1) + np.finfo(float).tiny
    slopes = (joint.mT[..., None] * levels.cells[:, None] / parameters[:, None]).reshape(tables, len(levels.cells), -1)
    return fitted, slopes @ _free_directions(levels.shape, classes) / fitted[..., None]


def _bend(levels: Levels, parameters: Array, weights: Array) -> Array:
    """Σ weight · ∇²P(cell), in the free directions. Each class's term is linear in each of its parameters."""
    _, classes, size = parameters.shape
    joint, slopes = class_cells(levels, parameters) * weights[:, None], levels.cells / parameters[:, :, None]
    free = _free_directions(levels.shape, classes).reshape(classes, size, -1)
    return np.asarray((free.mT @ (slopes.mT @ (slopes * joint[..., None]) * (1 - np.eye(size))) @ free).sum(axis=1))


def _chances(sums: Array) -> Array:
    chances = sums / (sums[..., :1] + np.finfo(float).tiny)
    chances[..., 0] = sums[..., 0]
    return chances


def _normalised(levels: Levels, parameters: Array) -> Array:
    totals = np.empty_like(parameters)
    totals[..., 0] = parameters[..., 0].sum(axis=1, keepdims=True)
    totals[..., 1:] = parameters[..., 1:] @ levels.siblings
    return parameters / totals
