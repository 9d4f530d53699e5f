"""The ways in which rows can depend on each other.

Each turns the rows' weighted scores into *pieces* s that are nearly independent, so that the
covariance of their sum is Σ s s'. A pass gives `sums`, which merge, and `pieces` finishes them.
"""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from ..numerics.arrays import Array
from ..numerics.merging import KeyedSums, scramble
from ..numerics.tables import reciprocal
from .block import Block

# A key holds a PSU's label in this many bits, and its stratum above them.
PSU_BITS = 44


@dataclass(frozen=True)
class Dependence:
    """One way of depending.

    Attributes:
        df: The degrees of freedom of a variance, if the pieces contribute alike.
        mixes_rows: Every piece draws on all rows, so it is normal however unequal they are.
    """

    unit: ClassVar[str]
    mixes_rows: ClassVar[bool] = False
    df: float

    @property
    def correction(self) -> float:
        """The factor that the squares of uncentred pieces carry."""
        return 1.0

    def groups(self, block: Block) -> Array | None:
        """An integer for each row, shared by rows that a fold must keep together."""
        raise NotImplementedError

    def sums(self, block: Block, scores: Array) -> Any:
        groups = self.groups(block)
        assert groups is not None
        return KeyedSums.of(groups, scores)

    def pieces(self, sums: Any) -> Array:
        raise NotImplementedError


@dataclass(frozen=True)
class Clusters(Dependence):
    """V = G / (G − 1) Σ (a cluster's sum)² (Liang and Zeger 1986)."""

    unit = "cluster"
    column: str

    @property
    def correction(self) -> float:
        return (self.df + 1) / self.df

    def groups(self, block: Block) -> Array:
        return block.column(self.column)

    def pieces(self, sums: KeyedSums) -> Array:
        return sums.times(np.sqrt(self.correction))


@dataclass(frozen=True)
class Series(Dependence):
    """V = the mean over j ≤ ν of (√2 Σₜ cos(πj(t − ½)/T) uₜ)² (Lazarus, Lewis, Stock and Watson 2018).

    uₜ is the sum over the rows of period t, as in Driscoll and Kraay (1998).

    Attributes:
        column: The time, or `None` for the rows' own order.
        starts: The first time in each period.
    """

    unit = "stretch"
    mixes_rows = True
    column: str | None
    starts: Array

    def _periods(self, block: Block) -> Array:
        times = block.places if self.column is None else block.column(self.column)
        return np.asarray((self.starts.searchsorted(times, side="right") - 1).clip(0))

    def groups(self, block: Block) -> Array:
        return self._periods(block) * int(self.df + 1) // len(self.starts)

    def sums(self, block: Block, scores: Array) -> KeyedSums:
        return KeyedSums.of(self._periods(block), scores)

    def pieces(self, sums: KeyedSums) -> Array:
        from scipy.fft import dct

        periods, totals = sums.totals()
        series = np.zeros((len(self.starts), totals.shape[1]))
        series[periods] = totals
        return np.asarray(dct(series, axis=0)[1 : 1 + int(self.df)] / np.sqrt(2 * self.df))


@dataclass(frozen=True)
class SamplingUnits:
    """Names each row's primary sampling unit (PSU). Labels repeat across strata; without any, each row is a PSU."""

    strata: str | None
    cluster: str | None
    labels: Array  # those of the strata, in rising order

    def __call__(self, block: Block) -> Array:
        stratum = self.labels.searchsorted(block.column(self.strata)) if self.strata else np.zeros(len(block), np.int64)
        if self.cluster is None:
            return np.asarray(stratum << PSU_BITS | block.places)
        label = scramble(block.column(self.cluster), 0) >> np.uint64(64 - PSU_BITS)
        return np.asarray(stratum << PSU_BITS | label.astype(np.int64))


@dataclass(frozen=True)
class Strata(Dependence):
    """V = Σₕ nₕ / (nₕ − 1) Σⱼ (zₕⱼ − z̄ₕ)², over the sums z of PSUs drawn with replacement (Binder 1983).

    Attributes:
        sizes: nₕ, which counts the PSUs that have no row in the analysis too. Their sums are zero.
        lonely: A stratum with one PSU adds its z² ("adjust"), the other strata's mean ("average"), or nothing.
    """

    unit = "PSU"
    units: SamplingUnits
    sizes: Array
    lonely: str

    def groups(self, block: Block) -> Array | None:
        return self.units(block) if self.units.cluster else None

    def sums(self, block: Block, scores: Array) -> KeyedSums:
        return KeyedSums.of(self.units(block), scores)

    def pieces(self, sums: KeyedSums) -> Array:
        keys, totals = sums.totals()
        strata, starts, present = np.unique(keys >> PSU_BITS, return_index=True, return_counts=True)
        sizes = self.sizes[strata]
        alone = sizes == 1
        means = np.add.reduceat(totals, starts) / sizes[:, None]
        factors = np.where(alone, self.lonely == "adjust", sizes / np.maximum(sizes - 1, 1))
        if self.lonely == "adjust":
            means[alone] = 0
        elif self.lonely == "average":
            factors = factors / max(np.mean(~alone), 1 / len(alone))
        own = (totals - means.repeat(present, axis=0)) * np.sqrt(factors.repeat(present))[:, None]
        absent = sizes > present
        return np.vstack([own, means[absent] * np.sqrt(factors * (sizes - present))[absent, None]])


@dataclass(frozen=True)
class Replicates(Dependence):
    """V = Σᵣ κᵣ dᵣ², where dᵣ = Σᵢ (wᵢᵣ / wᵢ − 1) uᵢ is to first order what refitting with replicate r changes."""

    unit = "replicate"
    scales: Array

    @staticmethod
    def changes(block: Block) -> Array:
        """wᵢᵣ / wᵢ − 1, one row a replicate."""
        names = block.layout.sampling
        assert names.weights is not None
        return (
            np.array([block.column(name) for name in names.replicate_weights]) * reciprocal(block.column(names.weights))
            - 1
        )

    def groups(self, block: Block) -> None:
        return None

    def sums(self, block: Block, scores: Array) -> Array:
        return np.asarray(self.changes(block) @ scores)

    def pieces(self, sums: Array) -> Array:
        return np.asarray(sums * np.sqrt(self.scales)[:, None])


@dataclass(frozen=True)
class Cells:
    """The rows that share both of two clusters.

    Attributes:
        shared, sizes: The keys of the cells that have several rows, and how many each has.
    """

    columns: tuple[str, ...]
    count: int
    shared: pd.Index
    sizes: Array

    @staticmethod
    def keys(columns: tuple[str, ...], block: Block) -> Array:
        first, second = map(block.column, columns)
        return np.asarray(scramble(first, 0) ^ scramble(second, 1))

    def split(self, block: Block, scores: Array) -> tuple[Array, KeyedSums | None]:
        """The sums of the cells that lie wholly in this block, and those that must wait for other blocks."""
        if not len(self.shared):
            return scores, None
        places = self.shared.get_indexer(self.keys(self.columns, block))
        alone, joined = np.flatnonzero(places < 0), np.flatnonzero(places >= 0)
        counted = np.vstack([np.ones(len(joined)), scores.T.take(joined, axis=1)])
        cells, sums = KeyedSums.of(places[joined], counted.T).totals()
        whole = sums[:, 0] == self.sizes[cells]
        waiting = KeyedSums(((cells[~whole], sums[~whole, 1:]),))
        return np.hstack([scores.T.take(alone, axis=1), sums[whole, 1:].T]).T, waiting
