"""How rows depend on each other, and so how their scores add up to a covariance."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Protocol, TypeAlias

import numpy as np
from scipy import special

from ..numerics.arrays import Array
from ..numerics.merging import KeyedSums, Mergeable
from .block import Block
from .profile import SamplingColumns

# Uneven weights can leave less than one effective row a coefficient.
LEAST_FREE_SHARE = 0.01
# Exact probabilities are tested as if from this many rows, which no rounding error can reject.
POPULATION_ROWS = 1e12
# A table of probabilities lists each cell once for each value of the outcome. If some are left out
# as impossible, it is told from a sample only when the outcome has no more values than the first.
FEW_OUTCOMES, MOST_LISTINGS = 4, 64
# A sample that fills less than this share of the cells may well have one row in each.
LEAST_FILLED = 0.25
# Independent rows show a design effect this rarely.
DEPENDENCE_LEVEL = 0.05
POPULATION_NOTE = (
    "The weights are read as exact probabilities, since the rows list the cells of a table. They carry "
    "no sample size, so intervals and tests mean nothing; give numbers of people as counts."
)

Scores: TypeAlias = Callable[[Block], Array]


class Passes(Protocol):
    def reduce(self, summarise: Callable[[Block], Mergeable], width: int | None = None) -> Mergeable: ...


@dataclass(frozen=True)
class Sandwich:
    """The mean of some scores and the covariance of that mean, taking their true mean as zero.

    Attributes:
        df: For each score, Satterthwaite's degrees of freedom of its variance: the number of
            clusters or rows less one where they contribute alike, and fewer where a few dominate.
    """

    mean: Array
    covariance: Array
    df: Array


@dataclass(frozen=True)
class Sampling:
    """The only code that knows of clusters, and of what weights cost.

    Attributes:
        n, effective_n: The number of rows, and Kish's (Σw)² / Σw² for their sampling weights.
        arm_clusters: The effective number of clusters in the treatment arm that has fewest.
    """

    columns: SamplingColumns
    n: float
    effective_n: float
    clusters: int | None = None
    arm_clusters: float = np.inf

    @property
    def clustered(self) -> bool:
        return self.clusters is not None

    @property
    def units(self) -> float:
        """How many independent units there are: clusters, or else rows."""
        return self.clusters or self.n

    @property
    def unit(self) -> str:
        return "cluster" if self.clustered else "row"

    @property
    def df(self) -> float:
        """The most degrees of freedom that a variance can have."""
        return max(min(self.units, self.arm_clusters) - 1, 1)

    @property
    def correction(self) -> float:
        """G / (G − 1), which the covariance of G clusters carries."""
        return self.units / (self.units - 1) if self.clustered else 1.0

    def is_population(self, counts: Array, outcomes: int = 1) -> bool:
        """Whether the weights are the probabilities of listed cells, so that the rows are no sample.

        No sample fills cells evenly. `counts` are the rows in each cell of a table of every column,
        or of all but an outcome with this many values.
        """
        if self.columns.weights is None or self.columns.counts is not None or self.clustered:
            return False
        filled = counts[counts > 0]
        listed = filled.max() <= min(outcomes, FEW_OUTCOMES) or filled.max() == filled.min() <= MOST_LISTINGS
        return bool(listed and filled.size >= LEAST_FILLED * counts.size)

    def covariance(self, rows: Passes, scores: Scores, width: int | None = None) -> Sandwich:
        """One pass over influence values φ (one row a row): Σ (wφ)(wφ)' / n², summed within clusters first."""
        if self.clustered:
            return self.from_powers(*_powers(cluster_totals(rows, scores, width)))
        return self.from_powers(*rows.reduce(partial(_row_powers, scores), width))

    def from_powers(self, total: Array, products: Array, fourths: Array) -> Sandwich:
        """The sandwich from Σ s, Σ s s' and Σ s⁴ over the independent units' weighted scores s."""
        squares = np.diag(products) ** 2
        # The variance of the sum of squares, were the units alike; 2 (Σs²)² / units for normal scores.
        spread = np.maximum(fourths - squares / self.units, np.finfo(float).tiny)
        with np.errstate(over="ignore"):
            df = np.clip(2 * squares / spread, 1, self.df)
        return Sandwich(total / self.n, products * self.correction / self.n**2, df)

    def design_effect(self, rows: Passes, scores: Scores, width: int | None = None) -> float:
        """The scores' total variance, over what `effective_n` independent rows would give (Kish 1965).

        It is at least 1, and at most the effective rows of a cluster.
        """
        if not self.clustered:
            return 1.0
        independent = rows.reduce(lambda block: block.sum(np.square(scores(block))).sum(), width) / self.n
        ratio = np.trace(self.covariance(rows, scores, width).covariance) * self.effective_n / independent
        return float(np.clip(ratio, 1, max(self.effective_n / self.units, 1)))

    def clear_design_effects(self, rows: Passes, scores: Scores, count: int) -> list[float]:
        """What clusters do to the variance of each of `count` centred scores; 1 where chance could do as much."""
        if not self.clustered:
            return [1.0] * count
        both = self.covariance(rows, scores), replace(self, clusters=None).covariance(rows, scores)
        ratios = np.diag(both[0].covariance) / np.diag(both[1].covariance).clip(np.finfo(float).tiny)
        return list(np.where(ratios > self.design_effect_by_chance, ratios, 1.0))

    @property
    def design_effect_by_chance(self) -> float:
        return float(special.chdtri(self.units - 1, DEPENDENCE_LEVEL) / (self.units - 1))

    def small_sample_factor(self, coefficients: float) -> float:
        """n / (n − p) in effective rows, the factor of HC1 (MacKinnon and White 1985)."""
        return 1 / max(1 - coefficients / self.effective_n, LEAST_FREE_SHARE)


def cluster_totals(rows: Passes, values: Scores, width: int | None = None) -> Array:
    """The weighted sum of `values` in each cluster, one row a cluster."""
    return rows.reduce(partial(_cluster_sums, values), width).totals()[1]


def _powers(values: Array) -> tuple[Array, Array, Array]:
    squares = np.square(values.T)
    return np.ones(len(values)) @ values, values.T @ values, np.vecdot(squares, squares)


def _row_powers(scores: Callable[[Block], Array], block: Block) -> tuple[Array, Array, Array]:
    values = scores(block)
    if not block.weighted:
        return _powers(values)
    each = values * (block.weight / block.count)[:, None]
    counted = each * block.count[:, None]
    return counted.sum(axis=0), counted.T @ each, block.count @ np.square(np.square(each))


def _cluster_sums(scores: Callable[[Block], Array], block: Block) -> KeyedSums:
    assert block.cluster is not None
    values = scores(block)
    return KeyedSums.of(block.cluster, values * block.weight[:, None] if block.weighted else values)
