"""Cross-fitting: each row is scored by a bridge that was chosen and fitted without it (Chernozhukov et al. 2018)."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Generic, Protocol, TypeAlias, TypeVar

import numpy as np

from ..data import Block, Folds, Rows
from ..errors import DataError
from ..numerics.arrays import Array

# A fitted bridge takes a learner's features, and gives some values; both have one row a row.
Bridge = TypeVar("Bridge", bound=Callable[[Array], Array], covariant=True)


class BridgeLearner(Protocol[Bridge]):
    """Solves E[target − h(inputs) | instruments] = 0 from sums over rows, so that one pass serves every fold."""

    @property
    def width(self) -> int:
        """How many features a row has."""

    def features(self, block: Block) -> Array: ...

    def sums(self, features: Array, weight: Array) -> Array: ...

    def solve(self, sums: Array) -> Bridge: ...


# From a sample, the learner with the terms that its outcomes call for.
Screening: TypeAlias = Callable[[Block], BridgeLearner[Bridge]]


@dataclass(frozen=True)
class CrossFitted(Generic[Bridge]):
    """A bridge for each fold, fitted on all the others.

    The even folds' terms are screened on the odd folds, and the reverse. No row's outcome then reaches
    its own bridge, and the features are computed twice, not once for each fold.

    Attributes:
        learners: That of the even folds and that of the odd ones, or one for all.
    """

    folds: Folds
    learners: Sequence[BridgeLearner[Bridge]]
    bridges: Sequence[Bridge]

    @classmethod
    def fit(
        cls, learner: BridgeLearner[Bridge] | Screening[Bridge], rows: Rows, sample: Block, count: int
    ) -> "CrossFitted[Bridge]":
        """One pass. `sample` holds some of the `rows`."""
        folds = rows.folds(count)
        drawn = folds(sample)
        halves = [np.flatnonzero((drawn % 2 != half) | (drawn == count)) for half in range(2)]
        if not all(map(len, halves)):
            raise DataError("There are too few clusters to cross-fit.")
        learners = [learner(sample.take(half)) for half in halves] if callable(learner) else [learner]
        sums = rows.reduce(partial(_sums_by_fold, learners, folds), learners[0].width)
        training = [own.sum(axis=0) - own for own in sums]
        turns = [fold % len(learners) for fold in range(count)]
        return cls(folds, learners, [learners[turn].solve(training[turn][fold]) for fold, turn in enumerate(turns)])

    def __call__(self, block: Block) -> Array:
        """Each row's values, out of fold."""
        folds, turns = self.folds(block) % self.folds.count, len(self.learners)
        values, positions = [], []
        for turn, learner in enumerate(self.learners):
            if len(own := np.flatnonzero(folds % turns == turn)):
                features = learner.features(block.take(own))
                for fold in np.unique(folds[own]).tolist():
                    held = folds[own] == fold
                    values.append(self.bridges[fold](features[held]))
                    positions.append(own[held])
        return np.concatenate(values)[np.argsort(np.concatenate(positions), kind="stable")]


def _sums_by_fold(learners: Sequence[BridgeLearner[Bridge]], folds: Folds, block: Block) -> tuple[Array, ...]:
    members = folds(block) == np.arange(folds.count + 1)[:, None]
    found = []
    for learner in learners:
        features = learner.features(block)
        found.append(np.array([learner.sums(features[inside], block.weight[inside]) for inside in members]))
    return tuple(found)
