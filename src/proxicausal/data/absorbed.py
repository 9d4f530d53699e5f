"""Fixed effects: any function of the rows, net of its least-squares fit on the absorbed columns' indicators.

By the theorem of Frisch, Waugh and Lovell, a linear model in net columns is the model that has those
indicators among its covariates, with main effects only.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial, reduce
from operator import iadd, methodcaller

import numpy as np
import pandas as pd

from ..numerics.arrays import COLLINEAR_SHARE, Array
from ..numerics.fixed_effects import LevelSums, NormalEquations
from .block import Block
from .layout import Layout
from .sampling import Passes

# A fit asks again for the columns as stated, and for those with curves; more would only fill memory.
KEPT_SOLUTIONS = 2
# One with more numbers than this (32 MB) makes way for the next, at the cost of a pass if it is wanted again.
LARGE_SOLUTION = 2**22
# Clustering by this many levels widens an interval by 7% where it is needless, and by fewer much more.
FEWEST_CLUSTERS = 20
# A table with a place for each code up to this, such as a year or a postcode, takes half a megabyte.
SMALL_CODES = 2**16


@dataclass(frozen=True, eq=False)
class Factor:
    """An absorbed column.

    Attributes:
        alias: The name under which blocks hold its identifiers.
        within: The aliases of the columns, itself included, that are constant in each of its levels.
    """

    name: str
    alias: str
    levels: pd.Index
    within: frozenset[str]

    def codes(self, block: Block) -> Array:
        """Each row's place among the levels."""
        keys, places = block.column(self.alias), self._places
        return np.asarray(self.levels.get_indexer(keys) if places is None else places.take(keys))

    @cached_property
    def _places(self) -> Array | None:
        """Small whole numbers are looked up directly, in a tenth of the time."""
        if not 0 <= self.levels.min() <= self.levels.max() < 2 * len(self.levels) + SMALL_CODES:
            return None
        places = np.zeros(self.levels.max() + 1, dtype=np.intp)
        places[self.levels] = np.arange(len(self.levels))
        return places


@dataclass(frozen=True, eq=False)
class Net:
    """Some features less their fixed effects. Each keeps its mean, so a model keeps its constant.

    Attributes:
        effects: For each factor, a row a level and a column a feature.
        explained: Marks the features of which the effects leave nothing.
        flattened: Those of them that are set to their means; the others are left whole.
    """

    raw: Callable[[Block], Array]
    factors: Sequence[Factor]
    effects: Sequence[Array]
    means: Array
    explained: Array
    flattened: Array

    def __call__(self, block: Block) -> Array:
        return self.of(self.raw(block), block)

    def of(self, raw: Array, block: Block) -> Array:
        """From the block's raw features."""
        own = (each.take(factor.codes(block), axis=0) for factor, each in zip(self.factors, self.effects, strict=True))
        net = np.subtract(raw.T, reduce(iadd, own).T, order="C")
        net[self.flattened] = self.means[self.flattened, None]
        return net.T

    def beside_raw(self, block: Block) -> Array:
        """The raw features, and then the net ones."""
        raw = self.raw(block)
        return np.vstack([raw.T, self.of(raw, block).T]).T


@dataclass(frozen=True, eq=False)
class Absorbed:
    """The absorbed columns of some rows.

    Attributes:
        named: All of them, the one with most levels first.
        factors: Without those whose levels are unions of another's, and so add nothing.
        weights: The column of the sampling weights by which the effects are fitted.
    """

    named: Sequence[Factor]
    factors: Sequence[Factor]
    equations: NormalEquations
    weights: str | None
    _solved: list[tuple[Layout, dict[tuple[int, int, int], int], Net]] = field(
        default_factory=list, init=False, repr=False
    )

    @property
    def names(self) -> list[str]:
        return [each.name for each in self.named]

    @property
    def clusters(self) -> list[Factor]:
        """Those to cluster by where no dependence is named."""
        return [each for each in self.factors if len(each.levels) >= FEWEST_CLUSTERS][:2]

    def allows_for_order(self, block: Block) -> bool:
        """Whether those clusters are two, or the rows stand in runs of one; in pairs, half the steps are in one."""
        runs = (np.mean(np.diff(block.column(each.alias)) == 0) > 1 / 3 for each in self.clusters)
        return len(self.clusters) > 1 or any(runs)

    def coefficients(self, clusters: Collection[str]) -> int:
        """The degrees of freedom that the effects cost. Those nested in the clusters cost none."""
        return sum(len(each.levels) - 1 for each in self.factors if each.within.isdisjoint(clusters))

    def net(self, rows: Passes, features: Callable[[Block], Array], spared: int) -> Net:
        """One pass.

        A feature that the effects explain is left whole if it is among the first `spared`. It is then
        uncorrelated with every net feature, so it changes no coefficient and leaves no equation singular.
        """
        squares, *by_level = rows.reduce(partial(_sums, features, self.factors, self.weights))
        effects = [each.totals() for each in by_level]
        means = effects[-1].sum(axis=0) / self.equations.sizes[0].sum()
        explained = self.equations.solve(effects, squares) <= COLLINEAR_SHARE * squares
        effects[0] -= means
        for each in effects:
            each[:, explained] = 0
        flattened = spared + np.flatnonzero(explained[spared:])
        return Net(features, self.factors, effects, means, explained, flattened)

    def net_roles(self, rows: Passes, layout: Layout, roles: Sequence[str]) -> Net:
        """Of `block.matrix(*roles)`. Columns that have been solved for together need no pass."""
        wanted = [(id(layout.edit), id(part), i) for role in roles for part, kept in layout.parts[role] for i in kept]
        features = methodcaller("matrix", *roles)
        for _, places, found in self._solved:
            if places.keys() >= {*wanted}:
                at = [0, *(places[each] for each in wanted)]
                effects = [each.take(at, axis=1) for each in found.effects]
                return Net(features, self.factors, effects, found.means[at], found.explained[at], found.flattened)
        self._solved[:] = [each for each in self._solved if each[2].effects[0].size <= LARGE_SOLUTION]
        found = self.net(rows, features, 1 + len(wanted))
        # The layout is kept so that no other part can come to have one of these ids.
        self._solved.append((layout, {each: j for j, each in enumerate(wanted, 1)}, found))
        del self._solved[:-KEPT_SOLUTIONS]
        return found


def weight_of(block: Block, weights: str | None) -> Array:
    """The same whether or not the rows are then taken without their sampling weights."""
    return block.count if weights is None else block.count * block.column(weights)


def _sums(
    features: Callable[[Block], Array], factors: Sequence[Factor], weights: str | None, block: Block
) -> tuple[Array, *tuple[LevelSums, ...]]:
    values = features(block)
    weighted = values * weight_of(block, weights)[:, None] if block.weighted else values
    by_level = (LevelSums(len(each.levels), ((each.codes(block), weighted),)) for each in factors)
    return np.vecdot(weighted.T, values.T), *by_level
