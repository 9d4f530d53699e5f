"""The weighted table of some categorical columns, and the covariance of estimates made from it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ..data import Block, Rows, SampleSummary, Sandwich, listing
from ..data.profile import SamplingColumns
from ..errors import DataError
from ..io.chunks import Chunk
from ..numerics.arrays import Array
from ..numerics.merging import Mergeable
from ..numerics.tables import reciprocal

# Each cell holds a few sums and an influence value for each estimate; this many take some
# hundred megabytes, and are far more than any sample can fill.
MAX_CELLS = 2_000_000

Values = Callable[[Block], Array]


@dataclass(frozen=True)
class Cells:
    """The cells that categorical columns make, with one axis a column. It holds no rows."""

    names: tuple[str, ...]
    shape: tuple[int, ...]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def of(self, block: Block) -> Array:
        """Each row's cell, as a position in the flattened table."""
        # Narrow integers make these sums several times faster.
        position: Array = np.zeros(len(block), dtype=np.int16 if self.size < 2**15 else np.int32)
        for name, levels in zip(self.names, self.shape, strict=True):
            position *= levels
            position += block.column(name)
        return position.astype(np.intp)


@dataclass(frozen=True)
class MergedCells(Cells):
    """Cells that each unite some `finer` ones. `positions` says where each of those goes."""

    finer: Cells
    positions: Array

    def of(self, block: Block) -> Array:
        return self.positions.take(self.finer.of(block))


@dataclass(frozen=True)
class CountTable:
    """Sums over each cell's rows of f = (1, v), where v are optional values. It holds `rows`.

    Attributes:
        counts: How many rows each cell holds, each counted as often as it occurs.
        moments: Eₙ[f 1{cell}], of shape (*cells.shape, 1 + len(v)).
        products: Σ w² f f' / n² over the cell's rows, where w is the sampling weight.
    """

    rows: Rows
    cells: Cells
    values: Values | None
    counts: Array
    moments: Array
    products: Array

    @classmethod
    def of(cls, rows: Rows, names: Sequence[str], values: Values | None = None) -> "CountTable":
        """One pass. `names` are columns read as categories; `values` gives an (n, m) array for a block."""
        cells = Cells(tuple(names), tuple(len(rows.layout.variables[name].levels) for name in names))
        if cells.size > MAX_CELLS:
            raise DataError(
                f"The levels of {listing(names)} make {cells.size:,} cells, and the limit is {MAX_CELLS:,}. "
                "Use fewer columns, or merge levels."
            )
        counts, sums, products = rows.reduce(partial(_cell_sums, cells, values))
        terms = sums.shape[-1]
        moments = sums.reshape(*cells.shape, terms) / rows.n
        products = products.reshape(*cells.shape, terms, terms) / rows.n**2
        return cls(rows, cells, values, counts.reshape(cells.shape), moments, products)

    @property
    def shares(self) -> Array:
        """The weighted share of the rows in each cell; they sum to 1."""
        return self.moments[..., 0]

    @property
    def sums(self) -> Array:
        """Eₙ[v 1{cell}], with a last axis for the values."""
        return self.moments[..., 1:]

    def merged(self, positions: Array, shape: tuple[int, ...]) -> "CountTable":
        """A coarser table, in which the i-th of the flattened cells goes to `positions[i]`."""
        cells = MergedCells(self.cells.names, shape, self.cells, positions)

        def added(sums: Array) -> Array:
            totals = [np.bincount(positions, column, cells.size) for column in sums.reshape(self.cells.size, -1).T]
            return np.column_stack(totals).reshape(shape + sums.shape[len(self.cells.shape) :])

        return CountTable(self.rows, cells, self.values, *map(added, (self.counts, self.moments, self.products)))

    def sandwich(self, influence: Array, slopes: Array | None = None) -> Sandwich:
        """`Rows.sandwich` for p estimates whose influence is `influence[cell] + v' slopes[cell]`.

        `influence` has shape (*cells.shape, p) and `slopes` (*cells.shape, m, p); any reshaping
        of the cells' axes will do. Only clusters cost another pass. Without them, the degrees of
        freedom take whatever varies within a cell to be normal.
        """
        forms, n = self._forms(influence, slopes), self.rows.n
        if not self.rows.independent:
            return self.rows.sandwich(partial(_scores, self.cells, self.values, forms), forms[0].size)
        weighted = n**2 * self.products.reshape(len(forms), forms.shape[1], -1) @ forms
        totals = n * np.einsum("cm,cmp->cp", self.moments.reshape(len(forms), -1), forms)
        squares, each = np.einsum("cmp,cmp->cp", forms, weighted), reciprocal(self.counts.ravel())
        # A normal score has E s⁴ = 3 (E s²)² − 2 (E s)⁴.
        fourths = 3 * each @ squares**2 - 2 * each**3 @ np.square(totals**2)
        products = forms.reshape(-1, forms.shape[-1]).T @ weighted.reshape(-1, forms.shape[-1])
        return self.rows.sampling.from_powers(totals.sum(axis=0), products, fourths)

    def covariance(self, influence: Array, slopes: Array | None = None) -> Array:
        """The covariance of estimates with this influence, whose mean over the rows is taken to be zero."""
        return self.sandwich(influence, slopes).covariance

    def squared(self, leverages: Array) -> Sandwich:
        """The sandwich of w l², for p estimates with these leverages l, of shape (*cells.shape, p)."""
        squares = np.square(leverages).reshape(self.cells.size, -1)
        if self.rows.layout.sampling.weights is None:
            return self.sandwich(squares)
        return self.rows.sandwich(partial(_times_weight, self.cells, squares), squares.shape[1])

    def _forms(self, influence: Array, slopes: Array | None) -> Array:
        """The coefficients of f in each cell, of shape (cells, 1 + m, p)."""
        forms = np.zeros((self.cells.size, self.moments.shape[-1], influence.shape[-1]))
        forms[:, 0] = influence.reshape(self.cells.size, -1)
        if slopes is not None:
            forms[:, 1:] = slopes.reshape(forms[:, 1:].shape)
        return forms


@dataclass(frozen=True)
class CellRows:
    """Stands in for `Rows` where only a table's columns are read: each occupied cell is one weighted row."""

    table: CountTable
    block: Block
    summary: SampleSummary
    n: float
    effective_n: float

    @classmethod
    def of(cls, table: CountTable) -> "CellRows":
        occupied = table.counts.ravel() > 0
        kept, rows = np.flatnonzero(occupied), table.rows
        columns: dict[str, Array] = dict(zip(table.cells.names, np.unravel_index(kept, table.cells.shape), strict=True))
        multiplier = " ".join(["weight of", *columns])  # longer than any column's name
        columns[multiplier] = rows.n * table.shares.ravel()[kept]
        block = Block(
            replace(rows.layout, sampling=SamplingColumns(counts=multiplier)), Chunk(columns, range(len(kept)))
        )
        merged = table.merged(np.maximum(np.cumsum(occupied) - 1, 0), kept.shape)
        return cls(merged, block, rows.summary, rows.n, rows.effective_n)

    def reduce(self, summarise: Callable[[Block], Mergeable], width: int | None = None) -> Mergeable:
        return summarise(self.block)

    def sandwich(self, scores: Callable[[Block], Array], width: int | None = None) -> Sandwich:
        return self.table.sandwich(scores(self.block))


def _cell_sums(cells: Cells, values: Values | None, block: Block) -> tuple[Array, Array, Array]:
    total = partial(np.bincount, cells.of(block), minlength=cells.size)
    count = block.count if block.layout.sampling.counts else None
    terms = [None, *([] if values is None else values(block).T)]

    def moment(*factors: Array | None) -> Array:
        present = [factor for factor in factors if factor is not None]
        return total(math.prod(present[1:], start=present[0]) if present else None)

    counts = moment(count).astype(float)
    sampled = block.layout.sampling.weights is not None
    weight, squared_weight = (block.weight, block.weight**2 / block.count) if sampled else (count, count)
    sums = np.column_stack([moment(weight) if sampled else counts, *(moment(weight, term) for term in terms[1:])])
    products = np.empty((cells.size, len(terms), len(terms)))
    for i, j in zip(*np.triu_indices(len(terms)), strict=True):
        same_as_sum = i == 0 and not sampled
        products[:, i, j] = products[:, j, i] = (
            sums[:, j] if same_as_sum else moment(squared_weight, terms[i], terms[j])
        )
    return counts, sums, products


def _scores(cells: Cells, values: Values | None, forms: Array, block: Block) -> Array:
    own = forms[cells.of(block)]
    return own[:, 0] if values is None else own[:, 0] + np.einsum("nm,nmp->np", values(block), own[:, 1:])


def _times_weight(cells: Cells, values: Array, block: Block) -> Array:
    return np.asarray(values[cells.of(block)] * (block.weight / block.count)[:, None])
