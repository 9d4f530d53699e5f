"""One period's logistic model of leaving a study, and the search for its curves and products."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import combinations

import numpy as np
from scipy import special

from ..data import Block
from ..data.cohort import DIED, LAST, LEFT, Cohort, Remaining
from ..data.reweighting import reweighted
from ..features.curvature import numeric_covariates
from ..features.curves import MOST_KNOTS, ROWS_A_COEFFICIENT
from ..features.splines import AdditiveBlock, fit_splines
from ..numerics.arrays import Array, row_products, weighted_gram

# A standard normal prior on each standardised slope. It lets the weights exist however few leave, and moves
# each weighted sum by about one row.
RIDGE = 1.0
# A needless term costs the weights little and a missed one biases them, so the level, over all terms, is generous.
TERM_LEVEL = 0.05
# Products are tried among this many columns, those with the steepest slopes; more would cost more than the fit.
MOST_PAIRED = 20


@dataclass(frozen=True)
class Curves:
    """Terms in the columns of `block.matrix(*roles)`: the spline of each of the `numbers`, then products of `pairs`."""

    roles: tuple[str, ...]
    numbers: list[int]
    splines: AdditiveBlock
    pairs: Array
    names: Sequence[str]

    @classmethod
    def offered(cls, cohort: Cohort, step: "Step") -> "Curves":
        roles = (*step.roles, step.treatment)
        labels, numbers = ["", *cohort.layout.labels(*roles)], list(numeric_covariates(cohort.layout, roles))
        seen = reweighted(cohort, Remaining(step.period)) if step.period else cohort  # placeholders would move knots
        splines = fit_splines(seen, lambda block: block.matrix(*roles)[:, numbers], MOST_KNOTS)
        slopes = np.abs(step.coefficients[1:]).reshape(-1, 1 + cohort.layout.width(*step.roles)).max(axis=0)
        pairs = list(combinations(np.sort(1 + np.argsort(-slopes[1:])[:MOST_PAIRED]), 2))
        names = [labels[numbers[j]] for j in splines.curved] + [f"{labels[i]} × {labels[j]}" for i, j in pairs]
        return cls(roles, numbers, splines, np.array(pairs, dtype=int).reshape(-1, 2), names)

    def only(self, terms: Array) -> "Curves":
        curved, paired = np.split(terms, [len(self.splines.curved)])
        names = [self.names[j] for j in np.flatnonzero(terms).tolist()]
        return replace(self, splines=self.splines.only(curved), pairs=self.pairs[paired], names=names)

    @property
    def owners(self) -> Array:
        """The term that each column belongs to."""
        return np.append(np.nonzero(self.splines.kept)[0], np.arange(len(self.splines.curved), len(self.names)))

    @property
    def labels(self) -> list[str]:
        return [self.names[j] for j in self.owners]

    def __call__(self, block: Block) -> Array:
        columns = block.matrix(*self.roles)
        products = columns[:, self.pairs[:, 0]] * columns[:, self.pairs[:, 1]]
        return np.hstack([self.splines.bends(columns[:, self.numbers]), products])


@dataclass(frozen=True)
class Step:
    """1 / P(stay) = 1 + exp(γ'V), where V holds 1 and, in each arm, the history so far and its `curves`.

    Attributes:
        offered: The terms from which those were chosen.
    """

    period: int
    roles: tuple[str, ...]
    treatment: str
    coefficients: Array = field(default_factory=lambda: np.zeros(0))
    curves: Curves | None = None
    offered: Curves | None = None

    def by_arm(self, block: Block, columns: Array) -> Array:
        arms = block.matrix(self.treatment).copy()
        if block.layout.variable(self.treatment).levels:
            arms[:, 0] -= arms[:, 1:].sum(axis=1)
        return row_products(arms, columns)

    def parts(self, block: Block) -> tuple[Array, Array, Array]:
        """V; the odds of leaving, in the rows that stayed; and who left. The dead do neither."""
        history = (
            np.hstack([block.matrix(*self.roles), self.curves(block)]) if self.curves else block.matrix(*self.roles)
        )
        features, (stayed, left) = (
            np.column_stack([np.ones(len(block)), self.by_arm(block, history)]),
            self.fates(block),
        )
        return features, np.exp(features @ self.coefficients * stayed) * stayed, left

    def fates(self, block: Block) -> tuple[Array, Array]:
        """Who stayed, and who left."""
        ends = block.column(LAST) == self.period
        left = ends & block.column(LEFT)
        return (block.column(LAST) >= self.period) & ~left & ~(ends & block.column(DIED)), left


def with_further_terms(cohort: Cohort, step: Step) -> Step:
    """The `step` with the terms that a score test finds, the clearest first, as far as its rows can bear them.

    The test is Neyman's C(α), since the weights are not fitted by likelihood.
    """
    offered, arms = step.offered or Curves.offered(cohort, step), 1 + cohort.layout.width(step.treatment)
    if not offered.names:
        return step
    size, owners = len(step.coefficients), np.tile(offered.owners, arms)
    own, gram, scores, cross, squares = cohort.reduce(partial(_score_sums, step, offered), size + len(owners))
    slopes = np.linalg.solve(gram + RIDGE * np.eye(size), cross)
    each = (scores - own @ slopes) ** 2 / (squares - np.vecdot(cross.T, slopes.T) + RIDGE)
    statistics, widths = np.bincount(owners, each) * cohort.effective_n / cohort.n, np.bincount(owners)
    taken = np.isin(offered.names, step.curves.names if step.curves else [])
    found = np.flatnonzero((statistics > special.chdtri(widths, TERM_LEVEL / len(widths))) & ~taken)
    found = found[np.argsort(-statistics[found])]
    room = min(cohort.fates.left[step.period], cohort.fates.stayed[step.period]) / ROWS_A_COEFFICIENT
    found = found[widths[taken].sum() + widths[found].cumsum() <= max(room, widths.max())]
    taken[found] = True
    return replace(step, curves=offered.only(taken), offered=offered) if len(found) else step


def _score_sums(step: Step, offered: Curves, block: Block) -> tuple[Array, ...]:
    """The logistic scores and information of the model's own columns, and then of the offered ones."""
    features, (stayed, left) = step.parts(block)[0], step.fates(block)
    chance, weight = special.expit(features @ step.coefficients), block.weight * (stayed | left)
    residual, variance = weight * (left - chance), weight * chance * (1 - chance)
    terms = step.by_arm(block, offered(block))
    cross = features.T * variance @ terms
    return residual @ features, weighted_gram(features, variance), residual @ terms, cross, variance @ terms**2
