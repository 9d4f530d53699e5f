"""The engine: passes that reduce blocks of rows to small matrices."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from ..errors import DataError
from ..io.chunks import Chunk, Source
from ..numerics.arrays import Array
from ..numerics.merging import Mergeable, merge_all
from ..threads import allowed_threads, blas_threads, in_threads
from .absorbed import Absorbed, Net
from .block import Block
from .dependence import Cells, Dependence
from .layout import Derived, Layout
from .pooling import pooled_sandwich
from .sampling import Sampling, Sandwich
from .subsamples import Drawn, Folds, RowKeys
from .summary import SampleSummary

# A block of this many numbers (2 MB) stays near the processor while it is worked on.
BLOCK_CELLS = 2**18
# Fewer rows than the first starve the matrix products; more than the second gain nothing.
BLOCK_ROWS = (1024, 2**16)
# A table of at most this many numbers (16 MB) is encoded once and kept between passes; for searches, a few times more.
CACHED_CELLS, REVISITED = 2**21, 3
# Passes of any usual width share the blocks of a revisited table, which have at most this many rows. A pass that
# wants them smaller by more than the second number gets its own.
SHARED_ROWS, SHARED_EXCESS = 8192, 4
# This many ordinary rows, with the unusual ones, give a standard error to about 1%. A share below the
# second number would save little more, and could leave few distinct rows of a table that repeats them.
VARIANCE_ROWS, VARIANCE_SHARE = 40_000, 0.04
# BLAS's threads repay their waiting only on blocks this wide, in a pass of this many products: a quarter of a second.
THREADED_WIDTH, THREADED_PRODUCTS = 512, 10**10
# Narrower blocks are shared among threads, this many at a time, in a pass that makes the second number of cells.
THREADED_BLOCKS, THREADED_CELLS = 24, 2 * 10**7


def block_rows(width: int) -> int:
    """The rows of a block that holds `width` numbers for each."""
    return min(max(BLOCK_CELLS // max(width, 1), BLOCK_ROWS[0]), BLOCK_ROWS[1])


@dataclass(frozen=True)
class Rows:
    """A checked table that can be passed over any number of times, a block at a time.

    The functions given to a pass may run in other threads, or on other machines. They should hold small arrays
    only, never this object, and must not change anything outside themselves.

    Attributes:
        n: The number of rows, each counted as often as it occurs. The weights sum to it.
        effective_n: Kish's (Σw)² / Σw², which is `n` without sampling weights.
        stored_rows: The number of usable rows in the table itself.
        arm_clusters: The effective number of clusters in the treatment arm that has fewest.
        split_by: A categorical role of which each block holds just one level.
        ways, cells: How the rows depend on each other; see `Sampling`.
        imputations, between: How many imputed tables the rows stack, and the weight of the variance between them.
        absorbed: Fixed effects, for a method that asked for them. Blocks stay as they are; see `net`.
        screens: Whether curved covariates are searched for further terms, which can make an estimate jump.
        revisited: Whether many passes will use the same features, which repays keeping a larger table.
    """

    source: Source
    layout: Layout
    summary: SampleSummary
    n: float
    effective_n: float
    stored_rows: int
    incomplete: Collection[str] = ()
    arm_clusters: float = np.inf
    split_by: str | None = None
    ways: tuple[Dependence, ...] = ()
    cells: Cells | None = None
    imputations: int = 1
    between: float = 0.0
    absorbed: Absorbed | None = None
    screens: bool = True
    revisited: bool = False
    _cache: dict[Any, Any] = field(default_factory=dict, init=False, repr=False, compare=False)

    @property
    def sampling(self) -> Sampling:
        columns = self.layout.sampling
        effects = self.absorbed.coefficients(columns.cluster if self.ways else ()) if self.absorbed else 0
        return Sampling(columns, self.n, self.effective_n, self.ways, self.cells, self.arm_clusters, effects)

    @property
    def units(self) -> float:
        """How many independent units there are: clusters, or else rows."""
        return self.sampling.units

    @property
    def independent(self) -> bool:
        """Whether a variance follows from sums over single rows, as it does not with clusters or imputed tables."""
        return not self.ways and self.imputations == 1

    @property
    def is_cached(self) -> bool:
        """Whether the table is small enough to be read just once."""
        return self.stored_rows * (1 + self.layout.width(*self.layout.roles)) <= CACHED_CELLS * (
            REVISITED if self.revisited else 1
        )

    def with_summary(self, summary: SampleSummary) -> "Rows":
        """The same rows, and whatever their passes have kept."""
        other = replace(self, summary=summary)
        other._cache.update(self._cache)
        return other

    def revisiting(self) -> "Rows":
        """The same rows and Gram matrices, for a method that makes many passes."""
        if self.revisited:
            return self
        other = replace(self, revisited=True)
        other._cache.update({roles: gram for roles, gram in self._cache.items() if isinstance(roles, tuple)})
        return other

    def reduce(self, summarise: Callable[[Block], Mergeable], width: int | None = None) -> Mergeable:
        """One pass: merge the summaries of all blocks (see `numerics.merging.merge`).

        `width` is how many numbers `summarise` makes for each row, if more than the roles hold.
        """
        own_width = 1 + self.layout.width(*self.layout.roles)
        is_long, width = self.stored_rows * (width or 0) >= THREADED_CELLS, max(width or 0, own_width)
        threaded = is_long and width < THREADED_WIDTH
        with blas_threads(wide=width >= THREADED_WIDTH and self.stored_rows * width**2 >= THREADED_PRODUCTS):
            return self._reduce(summarise, block_rows(width) * (2 if self.split_by else 1), threaded)

    def _reduce(self, summarise: Callable[[Block], Mergeable], size: int, threaded: bool) -> Mergeable:
        on_chunk = partial(_summarise_chunk, self.layout, self.incomplete, self.split_by)
        if not self.is_cached and threaded:
            on_pieces = partial(_summarise_pieces, partial(on_chunk, summarise), size)
            return self.source.reduce(on_pieces, size * THREADED_BLOCKS)
        if not self.is_cached:
            return self.source.reduce(partial(on_chunk, summarise), size)
        if self.revisited:
            shared = (each for each in self._cache if isinstance(each, int) and each <= SHARED_EXCESS * size)
            size = next(shared, min(size, SHARED_ROWS))
        size = min(size, self.stored_rows + self.summary.n_dropped)
        if size not in self._cache:
            self._cache[size] = self.source.reduce(partial(on_chunk, lambda block: [block]), size)
        return merge_all(in_threads(summarise, self._cache[size], allowed_threads() if threaded else 1))

    def mean(self, values: Callable[[Block], Array], width: int | None = None) -> Array:
        """Eₙ v."""
        return self.reduce(lambda block: block.sum(values(block)), width) / self.n

    def gram(self, features: Callable[[Block], Array], width: int | None = None) -> Array:
        """Eₙ f f'."""
        return self.reduce(lambda block: block.gram(features(block)), width) / self.n

    def role_gram(self, *roles: str) -> Array:
        """Eₙ m m' for m = `block.matrix(*roles)`, net of any fixed effects; a second call is free."""
        if roles not in self._cache:
            self._cache[roles] = self.gram(self.net(*roles) or (lambda block: block.matrix(*roles)))
        return np.asarray(self._cache[roles])

    def net(self, *roles: str) -> Net | None:
        """What the fixed effects leave of `block.matrix(*roles)`; `None` if nothing is absorbed."""
        return self.absorbed.net_roles(self, self.layout, roles) if self.absorbed else None

    def sandwich(self, scores: Callable[[Block], Array], width: int | None = None) -> Sandwich:
        """The mean of some influence values and its covariance, from one pass."""
        if self.imputations > 1:
            return pooled_sandwich(self, self.sampling, scores, width, self.imputations, self.between)
        return self.sampling.covariance(self, scores, width)

    def joint_df(self, df: Array) -> Array | None:
        """The degrees of freedom for a joint test of some scores: only imputed tables leave so few that they matter."""
        return df if self.imputations > 1 else None

    def sampled_sandwich(self, scores: Callable[[Block], Array], width: int) -> Sandwich:
        """For costly scores: many independent rows are thinned first. The mean is then too noisy to test."""
        if not self.independent or self.n < 2 * VARIANCE_ROWS:
            return self.sandwich(scores, width)
        sampling, keys, size = self.sampling, self._keys, block_rows(width)
        share = max(VARIANCE_ROWS / self.n, VARIANCE_SHARE)

        def parts(block: Block) -> Any:
            kept = keys.thinned(block, share)
            pieces = (kept.take(slice(start, start + size)) for start in range(0, len(kept), size))
            return merge_all(sampling.part(piece, scores(piece)) for piece in pieces)

        return sampling.from_parts(self.reduce(parts))

    def score_covariance(self, scores: Callable[[Block], Array], width: int | None = None) -> Array:
        """The covariance of an estimate whose influence values are `scores`."""
        return self.sandwich(scores, width).covariance

    def everyone(self) -> "Rows":
        """The rows over which a bridge is averaged, which may include some that have no outcome."""
        return self

    def averaging(self, scores: Callable[[Block], Array]) -> "Rows":
        """The same rows, told what share of the leading influence values comes from an average over `everyone`."""
        return self

    def sample(self, size: int) -> Block:
        """A random sample of about `size` rows, in random order. They keep their weights, and copies become counts."""
        return self.reduce(partial(Drawn.of, self._keys, min(size / self.n, 1), self.imputations)).in_order(self._keys)

    def folds(self, count: int) -> Folds:
        return Folds(self._keys, count, replace(self.sampling, cells=None))

    @cached_property
    def _keys(self) -> RowKeys:
        return RowKeys.of(self, self.n, self.layout.seed)

    def collect(self, roles: Sequence[str]) -> Block:
        """Every row at once, holding only what `roles` need."""
        return Block.concatenate(self.reduce(lambda block: [block.only(roles)]))

    def head(self, size: int) -> Block:
        """The usable ones among the first rows: cheap, but in a sorted file not typical."""
        return Block.from_chunk(self.layout, self.source.head(size), self.incomplete)

    def adding(self, **parts: Derived) -> "Rows":
        """The same rows, with a further part in some roles."""
        roles = {role: (*own, parts[role]) if role in parts else own for role, own in self.layout.roles.items()}
        return replace(self, layout=replace(self.layout, roles=roles))

    def as_stated(self) -> "Rows":
        """Without whatever has been added to them."""
        layout = self.layout
        while added := [part for parts in layout.roles.values() for part in parts if isinstance(part, Derived)]:
            layout = added[0].source
        return self if layout is self.layout else replace(self, layout=layout)

    def unweighted(self) -> "Rows":
        """The same rows without their sampling weights."""
        if self.layout.sampling.weights is None or self.layout.ignores_weights:
            return self
        return replace(self, layout=replace(self.layout, ignores_weights=True), effective_n=self.n)

    def unclustered(self) -> "Rows":
        """The same rows, taken as independent."""
        return replace(self, summary=replace(self.summary, n_clusters=None), arm_clusters=np.inf, ways=(), cells=None)

    def with_arm_clusters(self) -> "Rows":
        """The residuals of an arm in few clusters hide their shared noise, so the design must limit the df."""
        arms = np.arange(len(self.layout.variable("treatment").levels))
        if not (self.sampling.has_clusters and len(arms)):
            return self
        sizes = self.sampling.cluster_totals(self, lambda block: (block.values("treatment")[:, None] == arms) * 1.0)
        return replace(self, arm_clusters=float((sizes.sum(axis=0) ** 2 / (sizes**2).sum(axis=0)).min()))

    def require(self, parameters: int, spare: int = 10) -> None:
        """Refuse a model that would leave fewer than `spare` rows from which to judge its noise."""
        parameters += self.absorbed.coefficients(()) if self.absorbed else 0
        if self.n < parameters + spare:
            raise DataError(
                f"{self.n:,.0f} complete rows are too few for a model with {parameters:,} coefficients; it needs "
                f"at least {parameters + spare:,}. Use fewer covariates, or merge categories."
            )


def _summarise_pieces(summarise: Callable[[Chunk], Any], size: int, chunk: Chunk) -> Any:
    """The threads are counted where the chunk is, since a Dask worker has a limit of its own."""
    return merge_all(in_threads(summarise, chunk.split(size), allowed_threads()))


def _summarise_chunk(
    layout: Layout, incomplete: Collection[str], split_by: str | None, summarise: Callable[[Block], Any], chunk: Chunk
) -> Any:
    block = Block.from_chunk(layout, chunk, incomplete)
    if split_by is None:
        return summarise(block) if len(block) else None
    levels = (np.flatnonzero(block.values(split_by) == i) for i in range(len(layout.variable(split_by).levels)))
    return merge_all(summarise(block.take(rows)) for rows in levels if len(rows))
