"""A kernel on the few columns that need one, with a length for each."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from scipy import special

from ....equations.minimax import MomentEquations
from ....features.nystrom import Matern, Nystrom
from ....inference.intervals import chi2_tail
from ....numerics.arrays import Array, row_products, weighted_gram
from ....numerics.order_statistics import weighted_quantiles
from ....numerics.ridge import RidgePath
from ....progress import track
from .plan import Plan

# A kernel on more columns than this resolves none of them with the landmarks that it can have.
MOST_COLUMNS = 4
# A column joins the kernel when it shows a bend or an interaction at this level, shared among the columns.
SCREEN_LEVEL = 0.01
# That test looks for these many half-waves across the column's quantiles.
SCREEN_WAVES = 6
# Lengths, in transformed units, start here and move by this factor, within these limits.
FIRST_LENGTH, LENGTH_FACTOR, LENGTH_LIMITS = 3.0, 2.5, (0.1, 60.0)
# A move must lower the deviance by this much; less could be chance.
CLEAR_GAIN = 2.0
# Lengths are sought with no more landmarks than this, since every trial is a whole fit.
TRIAL_LANDMARKS = 100
SWEEPS = 2
# The interquartile range of a normal column, in its standard deviations.
NORMAL_QUARTILE_RANGE = 1.349
# The normal scores at which an instrument's quantiles are kept. More would follow their noise.
SCORES = np.linspace(-3, 3, 25)


@dataclass(frozen=True)
class Asinh:
    """asinh of the distance from the median: even near the middle, and logarithmic in the tails.

    Without it, skew or a few outliers would crowd most rows into a fraction of the kernel's length.
    """

    centre: float
    spread: float

    @classmethod
    def fit(cls, column: Array, weight: Array) -> "Asinh":
        """The column is standardised or 0/1, so a spread of 1 serves where its quartiles are tied."""
        lower, centre, upper = weighted_quantiles(column, weight, np.array([0.25, 0.5, 0.75])).tolist()
        return cls(centre, (upper - lower) / NORMAL_QUARTILE_RANGE or 1.0)

    def __call__(self, column: Array) -> Array:
        return np.arcsinh((column - self.centre) / self.spread)


@dataclass(frozen=True)
class NormalScores:
    """A rising map that makes a column roughly normal.

    It gives room to both ends of an instrument, which hold all that the data say of the extreme doses.
    """

    knots: Array
    scores: Array

    @classmethod
    def fit(cls, column: Array, weight: Array) -> "NormalScores":
        knots, tied = np.unique(weighted_quantiles(column, weight, special.ndtr(SCORES)), return_inverse=True)
        density = np.exp(-(SCORES**2) / 2)
        return cls(knots, np.bincount(tied, density * SCORES) / np.bincount(tied, density))

    def __call__(self, column: Array) -> Array:
        return np.interp(column, self.knots, self.scores)


Transform: TypeAlias = Asinh | NormalScores


@dataclass(frozen=True)
class Sample:
    """Rows to tune on.

    Attributes:
        columns: The candidates for a kernel: the covariates, and then any instruments.
        linear: Features that are in the model anyway.
        leads: Features, the constant first, whose coefficients the kernel may vary.
    """

    columns: Array
    linear: Array
    leads: Array
    target: Array
    plan: Plan

    @property
    def weight(self) -> Array:
        return self.plan.sample.weight

    @property
    def n(self) -> float:
        return self.plan.sample_n

    def transform(self, j: int) -> Transform:
        kind = Asinh if j < self.plan.sample.layout.width("covariates") else NormalScores
        return kind.fit(self.columns[:, j], self.weight)

    def deviance(self, features: Array) -> float:
        """Of the regression on `linear`, and on `features` times each lead."""
        everything = np.column_stack([self.linear, row_products(self.leads, features), self.target])
        equations = MomentEquations.regression(weighted_gram(everything, self.weight / self.weight.sum()), self.n)
        prior = np.where(np.arange(len(equations.gram)) < self.linear.shape[1], np.inf, 1.0)
        return float(RidgePath.of(equations.gram, equations.target, prior).deviance(equations.total, self.n).min())

    def screen(self, always: tuple[int, ...] = ()) -> list[int]:
        """`always`, then the columns that bend or interact most clearly, each net of those before it."""
        chosen = list(always)
        if len(chosen) == self.columns.shape[1]:
            return chosen
        root = np.sqrt(self.weight)[:, None]
        linear = _span(self.linear * root)
        bases = {j: _span(self._waves(j) * root, linear) for j in range(self.columns.shape[1])}
        residual = self.target * root[:, 0]
        for basis in (linear, *(bases.pop(j) for j in always)):
            residual = residual - basis @ (residual @ basis)
        while bases and len(chosen) < MOST_COLUMNS:
            unit = max(residual @ residual, np.finfo(float).tiny) / max(self.n - linear.shape[1], 1)
            gains = {j: np.sum((residual @ basis) ** 2) / unit for j, basis in bases.items()}
            best = max(gains, key=lambda j: gains[j] - 2 * bases[j].shape[1])
            basis = bases.pop(best)
            if not basis.size or chi2_tail(gains[best], basis.shape[1]) > SCREEN_LEVEL / self.columns.shape[1]:
                break
            chosen.append(best)
            residual = residual - basis @ (residual @ basis)
        return chosen

    def _waves(self, j: int) -> Array:
        ranks = special.ndtr(self.transform(j)(self.columns[:, j]))
        return row_products(self.leads, np.cos(np.outer(ranks, np.pi * np.arange(1, SCREEN_WAVES + 1))))


def _span(columns: Array, without: Array | None = None) -> Array:
    """Orthonormal columns for what `columns` add to the orthonormal columns `without`."""
    size = np.sum(columns * columns)
    if without is not None:
        columns = columns - without @ (without.T @ columns)
    squares, turns = np.linalg.eigh(columns.T @ columns)
    kept = squares > 1e-9 * size  # smaller ones are rounding error
    return columns @ (turns[:, kept] / np.sqrt(squares[kept]))


@dataclass(frozen=True)
class Smooth:
    """Low-rank features of a Matérn kernel on some transformed columns; none, if there are none."""

    chosen: tuple[int, ...] = ()
    transforms: tuple[Transform, ...] = ()
    lengths: tuple[float, ...] = ()
    features: Nystrom | None = None

    @classmethod
    def at(cls, sample: Sample, lengths: dict[int, float]) -> "Smooth":
        """With the given length for each chosen column."""
        if not lengths:
            return cls()
        transforms, points = _transformed(sample, list(lengths))
        features = _nystrom(sample, points, np.array(list(lengths.values())), sample.plan.landmarks)
        return cls(tuple(lengths), transforms, tuple(lengths.values()), features)

    @classmethod
    def tuned(cls, sample: Sample, chosen: list[int]) -> "Smooth":
        """With the lengths that a coordinate search on the marginal likelihood finds."""
        if not chosen:
            return cls()
        points, tried = _transformed(sample, chosen)[1], {}

        def deviance(steps: Array) -> float:
            lengths = FIRST_LENGTH * LENGTH_FACTOR**steps
            if lengths.min() < LENGTH_LIMITS[0] or lengths.max() > LENGTH_LIMITS[1]:
                return math.inf
            if tuple(steps) not in tried:
                features = _nystrom(sample, points, lengths, min(sample.plan.landmarks, TRIAL_LANDMARKS))
                tried[tuple(steps)] = sample.deviance(features(points))
            return tried[tuple(steps)]

        steps = np.zeros(len(chosen))
        moves = [sign * move for move in np.eye(len(chosen)) for sign in (-1, 1)] * SWEEPS
        for move in track(moves, "Choosing length scales", len(moves)):
            while deviance(steps + move) < deviance(steps) - CLEAR_GAIN:
                steps = steps + move
        return cls.at(sample, dict(zip(chosen, FIRST_LENGTH * LENGTH_FACTOR**steps, strict=True)))

    @property
    def size(self) -> int:
        return self.features.size if self.features else 0

    def __call__(self, columns: Array) -> Array:
        if self.features is None:
            return columns[:, :0]
        return self.features(_points(columns, self.chosen, self.transforms))


def _transformed(sample: Sample, chosen: list[int]) -> tuple[tuple[Transform, ...], Array]:
    transforms = tuple(map(sample.transform, chosen))
    return transforms, _points(sample.columns, chosen, transforms)


def _points(columns: Array, chosen: Sequence[int], transforms: Sequence[Transform]) -> Array:
    return np.column_stack([transform(columns[:, j]) for j, transform in zip(chosen, transforms, strict=True)])


def _nystrom(sample: Sample, points: Array, lengths: Array, landmarks: int) -> Nystrom:
    return Nystrom.fit(Matern(lengths), points, landmarks, sample.plan.seed, sample.weight, sample.plan.tolerance)
