"""A kernel on the few columns that need one, with a length for each."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from ....features.nystrom import Matern, Nystrom
from ....features.screening import ScoreScreen, residuals
from ....features.transforms import Warp, normal_scores
from ....numerics.arrays import COLLINEAR_SHARE, Array, row_products
from ....numerics.ridge import RidgePath
from ....progress import track
from .plan import FitSizes

Transform = Callable[[Array], Array]

# A kernel on more columns than this resolves none of them with the landmarks that it can have.
MOST_COLUMNS = 4
# A column joins the kernel when it shows a bend or an interaction at this level, shared among the columns.
SCREEN_LEVEL = 0.01
# That test looks for these many half-waves across the column's quantiles.
SCREEN_WAVES = 6
# Lengths, in transformed units, start here and move by this factor, within these limits.
FIRST_LENGTH, LENGTH_FACTOR, LENGTH_LIMITS = 3.0, 2.5, (0.1, 60.0)
# Lengths are sought with no more landmarks than this, since every trial is a whole fit.
TRIAL_LANDMARKS = 100


@dataclass(frozen=True)
class Candidates:
    """The columns that a kernel might take, on the rows that it is tuned on.

    Attributes:
        columns: The covariates, and then any instruments.
        linear: Features that are in the model anyway.
        leads: Features, the constant first, whose coefficients the kernel may vary.
    """

    columns: Array
    linear: Array
    leads: Array
    target: Array
    plan: FitSizes

    def transform(self, j: int) -> Transform:
        """Normal scores give room to both ends of an instrument, which hold all that is known of extreme doses."""
        column, sample = self.columns[:, j], self.plan.sample
        if j < sample.layout.width("covariates"):
            return Warp.fit(column, sample.weight)
        return normal_scores(column, sample.weight)

    def deviance(self, features: Array) -> float:
        """Of the regression on `linear`, and on `features` times each lead."""
        sample, n = self.plan.sample, self.plan.sample_n
        gram = sample.gram(np.column_stack([self.linear, row_products(self.leads, features), self.target]))
        gram /= sample.weight.sum()
        prior = np.where(np.arange(len(gram) - 1) < self.linear.shape[1], np.inf, 1.0)
        return float(RidgePath.of(gram[:-1, :-1], gram[:-1, -1], prior).deviance(gram[-1, -1], n).min())

    def screen(self, always: tuple[int, ...] = ()) -> list[int]:
        """`always`, then the columns that bend or interact most clearly, net of those."""
        sample, others = self.plan.sample, [j for j in range(self.columns.shape[1]) if j not in always]
        if not others:
            return list(always)
        known = np.column_stack([self.linear, *map(self._waves, always)])
        net = residuals(sample, known, np.column_stack([self.target, *map(self._waves, others)]))
        screen, df = ScoreScreen(sample, MOST_COLUMNS - len(always)), SCREEN_WAVES * self.leads.shape[1]
        statistics = []
        for own in np.split(net[:, 1:], len(others), axis=1):
            squares, turns = np.linalg.eigh(sample.gram(own) / sample.weight.sum())
            statistics.append(screen.squares(own @ turns[:, squares > COLLINEAR_SHARE], net[:, :1]).sum())
        found = screen.strongest(np.array(statistics) / self.plan.design_effect, df, SCREEN_LEVEL / len(others))
        return [*always, *(others[k] for k in found)]

    def _waves(self, j: int) -> Array:
        ranks = special.ndtr(self.transform(j)(self.columns[:, j]))
        return row_products(self.leads, np.cos(np.outer(ranks, np.pi * np.arange(1, SCREEN_WAVES + 1))))


@dataclass(frozen=True)
class Smooth:
    """Low-rank features of a Matérn kernel on some transformed columns; none, if there are none."""

    chosen: tuple[int, ...] = ()
    transforms: tuple[Transform, ...] = ()
    lengths: tuple[float, ...] = ()
    features: Nystrom | None = None

    @classmethod
    def at(cls, candidates: Candidates, lengths: dict[int, float]) -> "Smooth":
        """With the given length for each chosen column."""
        if not lengths:
            return cls()
        transforms, points = _transformed(candidates, list(lengths))
        features = _nystrom(candidates, points, np.array(list(lengths.values())), candidates.plan.landmarks)
        return cls(tuple(lengths), transforms, tuple(lengths.values()), features)

    @classmethod
    def tuned(cls, candidates: Candidates, chosen: list[int]) -> "Smooth":
        """With the lengths that a coordinate search on the marginal likelihood finds."""
        if not chosen:
            return cls()
        points, tried = _transformed(candidates, chosen)[1], {}

        def deviance(steps: Array) -> float:
            lengths = FIRST_LENGTH * LENGTH_FACTOR**steps
            if lengths.min() < LENGTH_LIMITS[0] or lengths.max() > LENGTH_LIMITS[1]:
                return math.inf
            if tuple(steps) not in tried:
                features = _nystrom(candidates, points, lengths, min(candidates.plan.landmarks, TRIAL_LANDMARKS))
                tried[tuple(steps)] = candidates.deviance(features(points))
            return tried[tuple(steps)]

        steps = np.zeros(len(chosen))
        moves = [sign * move for move in np.eye(len(chosen)) for sign in (-1, 1)]
        for move in track(moves, "Choosing length scales", len(moves)):
            while deviance(steps + move) < deviance(steps):
                steps = steps + move
        return cls.at(candidates, dict(zip(chosen, FIRST_LENGTH * LENGTH_FACTOR**steps, strict=True)))

    @property
    def size(self) -> int:
        return self.features.size if self.features else 0

    @property
    def whitener(self) -> Array:
        return self.features.whitener if self.features else np.eye(0)

    def raw(self, columns: Array) -> Array:
        """The kernel at the landmarks, which `whitener` turns into the features."""
        return (
            self.features.columns(_points(columns, self.chosen, self.transforms)) if self.features else columns[:, :0]
        )

    def __call__(self, columns: Array) -> Array:
        return self.raw(columns) @ self.whitener


def _transformed(candidates: Candidates, chosen: list[int]) -> tuple[tuple[Transform, ...], Array]:
    transforms = tuple(map(candidates.transform, chosen))
    return transforms, _points(candidates.columns, chosen, transforms)


def _points(columns: Array, chosen: Sequence[int], transforms: Sequence[Transform]) -> Array:
    return np.column_stack([transform(columns[:, j]) for j, transform in zip(chosen, transforms, strict=True)])


def _nystrom(candidates: Candidates, points: Array, lengths: Array, landmarks: int) -> Nystrom:
    sample, tolerance = candidates.plan.sample, candidates.plan.tolerance
    return Nystrom.fit(Matern(lengths), points, landmarks, sample.layout.seed, sample.weight, tolerance)
