"""How rows depend on each other, and so how their scores add up to a covariance."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Protocol, TypeAlias

import numpy as np
from scipy import special

from ..numerics.arrays import Array, dominating
from ..numerics.merging import Mergeable
from .block import Block
from .dependence import Cells, Clusters, Dependence, Series, Strata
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
        candidates: With two-way clusters, V₁ + V₂ − V₁₂, V₁ and V₂. An estimate's variance is the largest
            that they give it (MacKinnon, Nielsen and Webb 2024), and `covariance` is no smaller than any.
    """

    mean: Array
    covariance: Array
    df: Array
    candidates: Array | None = None


@dataclass(frozen=True)
class Sampling:
    """The only code that knows of clusters, series and surveys, and of what weights cost.

    Attributes:
        n, effective_n: The number of rows, and Kish's (Σw)² / Σw² for their sampling weights.
        ways: How the rows depend on each other: not at all, in one way, or in two, the coarser first.
        cells: Where two ways overlap.
        arm_clusters: The effective number of clusters in the treatment arm that has fewest.
        effects: The degrees of freedom that absorbed fixed effects cost.
    """

    columns: SamplingColumns
    n: float
    effective_n: float
    ways: tuple[Dependence, ...] = ()
    cells: Cells | None = None
    arm_clusters: float = np.inf
    effects: int = 0

    @property
    def clustered(self) -> bool:
        """Whether the rows depend on each other in any way."""
        return bool(self.ways)

    @property
    def is_named(self) -> bool:
        """Whether a column says how they do; their mere order does not."""
        return any(not isinstance(way, Series) or way.column for way in self.ways)

    @property
    def has_clusters(self) -> bool:
        """Whether they fall into groups that were drawn independently."""
        way = self.ways[0] if self.ways else None
        return isinstance(way, Clusters) or (isinstance(way, Strata) and way.units.cluster is not None)

    @property
    def units(self) -> float:
        """How many independent units there are: clusters or their like, or else rows."""
        return self.ways[0].df + 1 if self.ways else self.n

    @property
    def unit(self) -> str:
        return self.ways[0].unit if self.ways else "row"

    @property
    def df(self) -> float:
        """The most degrees of freedom that a variance can have."""
        return max(min(self.units, self.arm_clusters) - 1, 1)

    @property
    def correction(self) -> float:
        """G / (G − 1), which the covariance of G clusters carries."""
        return self.ways[0].correction if self.ways else 1.0

    def groups(self, block: Block) -> Array | None:
        """An integer for each row, shared by rows that a fold must keep together."""
        return self.ways[0].groups(block) if self.ways else None

    def cluster_totals(self, rows: Passes, values: Scores) -> Array:
        """The weighted sum of `values` in each of the groups of `has_clusters`, one row a group."""
        way = self.ways[0]
        return rows.reduce(lambda block: way.sums(block, _weighted(block, values(block)))).totals()[1]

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
        """One pass over influence values φ (one row a row): Σ s s' / n², over the independent pieces s of Σ wφ."""
        return self.from_parts(rows.reduce(lambda block: self.part(block, scores(block)), width))

    def part(self, block: Block, scores: Array) -> tuple[Any, ...]:
        """One block's part of `covariance`."""
        return self._sums(_products, block, scores) if self.clustered else _row_powers(block, scores)

    def from_parts(self, parts: tuple[Any, ...]) -> Sandwich:
        if not self.clustered:
            return self.from_powers(*parts)
        total, sums = parts
        candidates, df = self._candidates(_products, sums)
        candidates /= self.n**2
        if len(candidates) == 1:
            return Sandwich(total / self.n, candidates[0], df)
        return Sandwich(total / self.n, dominating(dominating(*candidates[1:]), candidates[0]), df, candidates)

    def sums(self, block: Block, scores: Array) -> Any:
        """One block's part of `variances`, for dependent rows with too many scores for a covariance."""
        return self._sums(_squares, block, scores)[1]

    def variances(self, sums: Any) -> tuple[Array, Array]:
        """The variance of each Σ wφ, and its degrees of freedom."""
        candidates, df = self._candidates(_squares, sums)
        return candidates.max(axis=0), df

    def _sums(self, square: Callable[[Array], Array], block: Block, scores: Array) -> tuple[Array, Any]:
        weighted, overlap = _weighted(block, scores), None
        if self.cells:
            alone, joined = self.cells.split(block, weighted)
            overlap = square(alone), joined
        return np.ones(len(block)) @ weighted, (tuple(way.sums(block, weighted) for way in self.ways), overlap)

    def _candidates(self, square: Callable[[Array], Array], sums: Any) -> tuple[Array, Array]:
        each, overlap = sums
        found, df = [], np.asarray(self.df)
        for way, own in zip(self.ways, each, strict=True):
            pieces = way.pieces(own)
            found.append(square(pieces))
            # Pieces that are centred in strata, or that repeat each other, carry less than a degree of freedom each.
            count = max(len(pieces), way.df + 1)
            fourths = np.einsum("ij,ij,ij,ij->j", *[pieces] * 4)  # with no copy of what may be the largest array
            alike = _satterthwaite(_squares(pieces), fourths, count) * min(way.df / (count - 1), 1)
            df = np.minimum(df, np.full_like(alike, way.df) if way.mixes_rows else alike)
        if self.cells:
            alone, joined = overlap
            both = (alone + (square(joined.totals()[1]) if joined else 0)) * self.cells.count / (self.cells.count - 1)
            found.insert(0, found[0] + found[1] - both)
        return np.array(found), np.maximum(df, 1)

    def from_powers(self, total: Array, products: Array, fourths: Array) -> Sandwich:
        """The sandwich from Σ s, Σ s s' and Σ s⁴ over independent rows' weighted scores s."""
        df = np.clip(_satterthwaite(np.diag(products), fourths, self.n), 1, self.df)
        return Sandwich(total / self.n, products / self.n**2, df)

    def design_effect(self, rows: Passes, scores: Scores) -> float:
        """The scores' total variance, over what `effective_n` independent rows would give (Kish 1965).

        It is at least 1, and at most the effective rows of a cluster.
        """
        if not self.clustered:
            return 1.0
        independent = rows.reduce(lambda block: block.sum(np.square(scores(block))).sum()) / self.n
        ratio = np.trace(self.covariance(rows, scores).covariance) * self.effective_n / independent
        return float(np.clip(ratio, 1, max(self.effective_n / self.units, 1)))

    def clear_design_effects(self, rows: Passes, scores: Scores, count: int) -> list[float]:
        """What clusters do to the variance of each of `count` centred scores; 1 where chance could do as much."""
        if not self.clustered:
            return [1.0] * count
        both = self.covariance(rows, scores), replace(self, ways=(), cells=None).covariance(rows, scores)
        ratios = np.diag(both[0].covariance) / np.diag(both[1].covariance).clip(np.finfo(float).tiny)
        return list(np.where(ratios > self.design_effect_by_chance, ratios, 1.0))

    @property
    def design_effect_by_chance(self) -> float:
        return float(special.chdtri(self.units - 1, DEPENDENCE_LEVEL) / (self.units - 1))

    def small_sample_factor(self, coefficients: float) -> float:
        """n / (n − p) in effective rows, the factor of HC1 (MacKinnon and White 1985)."""
        return 1 / max(1 - coefficients / self.effective_n - self.effects / self.n, LEAST_FREE_SHARE)


def _satterthwaite(squares: Array, fourths: Array, units: float) -> Array:
    """2 (Σs²)² over the variance of Σs², were the units alike. It is about `units` for normal scores."""
    with np.errstate(over="ignore"):
        return np.asarray(2 * squares**2 / np.maximum(fourths - squares**2 / units, np.finfo(float).tiny)).clip(
            max=units**2
        )


def _weighted(block: Block, values: Array) -> Array:
    return values * block.weight[:, None] if block.weighted else values


def _products(values: Array) -> Array:
    return values.T @ values


def _squares(values: Array) -> Array:
    return np.asarray(np.vecdot(values.T, values.T))


def _powers(values: Array) -> tuple[Array, Array, Array]:
    squares = np.square(values.T)
    return np.ones(len(values)) @ values, values.T @ values, np.vecdot(squares, squares)


def _row_powers(block: Block, values: Array) -> tuple[Array, Array, Array]:
    if not block.weighted:
        return _powers(values)
    each = values * (block.weight / block.count)[:, None]
    counted = each * block.count[:, None]
    return counted.sum(axis=0), counted.T @ each, block.count @ np.square(np.square(each))
