"""From the keywords that say how rows were drawn to the `Dependence` that they describe."""

import numbers
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from ..errors import DataError
from ..io.chunks import Chunk, Source, is_missing
from ..io.names import listing
from ..numerics.arrays import COLLINEAR_SHARE, Array
from ..numerics.merging import KeyedSums
from .block import Block
from .dependence import PSU_BITS, Cells, Clusters, Dependence, Replicates, SamplingUnits, Series, Strata
from .keywords import TableKeywords
from .layout import Layout
from .profile import PLACE, Profile, SamplingColumns
from .rows import BLOCK_ROWS, Rows

# With fewer clusters the sandwich is too noisy for any correction to hold its level.
MIN_CLUSTERS = 10
# ν = 0.4 T^⅔ cosines balance a test's size against its power (Lazarus, Lewis, Stock and Watson 2018).
COSINES_FACTOR = 0.4
# Fewer cosines than this more than double an interval. It takes 21 periods to have as many.
FEWEST_COSINES = 3
# A longer series is summed into this many periods. They give 258 cosines, and more would gain under 0.5% in width.
MOST_PERIODS = 2**14
# Replicate weights keep about the full weights' total; multipliers of those weights, or other columns, do not.
REPLICATE_TOTAL_RANGE = (0.5, 2)
LONELY = ("refuse", "adjust", "average", "certainty")


def check_design(columns: SamplingColumns, keywords: TableKeywords) -> None:
    """Refuse keywords that contradict each other, before the table is read."""
    survey = "strata" if columns.strata else "replicate_weights" if columns.replicate_weights else None
    lonely, scale = keywords.get("lonely"), keywords.get("replicate_scale")
    faults = {
        "cluster takes one column, or two for two-way clusters.": len(columns.cluster) > 2,
        f"{survey} and time describe different designs; give one of them.": survey and keywords.get("time"),
        "With strata, cluster names the primary sampling unit, which is one column.": survey and columns.cluster[1:],
        "Replicate weights hold the whole design. Leave out strata and cluster, or the replicate weights.": (
            columns.replicate_weights and (columns.strata or columns.cluster)
        ),
        "replicate_weights needs the full sample's weights too, as weights.": (
            columns.replicate_weights and not columns.weights
        ),
        "With strata and no cluster each row is a sampling unit, so counts cannot stand for several.": (
            columns.strata and columns.counts and not columns.cluster
        ),
        f"lonely is {lonely!r}; choose from {listing(LONELY)}.": lonely not in (None, *LONELY),
        "lonely says what to do with a stratum that has one PSU, so it needs strata.": lonely and not columns.strata,
        "replicate_scale needs replicate_weights.": scale is not None and not columns.replicate_weights,
        f"replicate_scale is {scale!r}; it must be a positive number.": (
            scale is not None and not (isinstance(scale, numbers.Real) and 0 < scale < np.inf)
        ),
    }
    for message, found in faults.items():
        if found:
            raise DataError(message)


def parallel_series(columns: SamplingColumns, profile: Profile) -> list[str]:
    """The clusters that are too few to compare, and are followed through time instead."""
    few = [name.rstrip() for name in columns.cluster if 1 < len(profile.distinct(name)) < MIN_CLUSTERS]
    long = columns.time and _cosines(len(profile.distinct(columns.time))) >= FEWEST_COSINES
    return few if long else []


def with_design(rows: Rows, everyone: Source, profile: Profile, keywords: TableKeywords) -> Rows:
    """`rows` with their dependence. `everyone` also has the rows outside the `subset`."""
    columns = rows.layout.sampling
    if columns.replicate_weights:
        return _with_replicates(rows, keywords.get("replicate_scale"))
    if columns.strata or (columns.subset and len(columns.cluster) == 1 and not keywords.get("time")):
        return _with_strata(rows, everyone, keywords.get("lonely") or "refuse")
    counts = {name: len(profile.distinct(name)) for name in columns.cluster}
    ways: dict[str, Dependence] = {name: Clusters(count - 1, name) for name, count in counts.items()}
    if columns.time:
        # Many clusters already allow for any correlation within each, and need no series.
        times = profile.distinct(columns.time)
        if _cosines(len(times)) >= FEWEST_COSINES:
            ways = {name: way for name, way in ways.items() if counts[name] >= MIN_CLUSTERS}
        dated = [name for name in ways if name.rstrip() == columns.time.rstrip()]
        if not ways or (dated and (len(ways) == 1 or _cosines(len(times)) + 1 >= MIN_CLUSTERS)):
            ways[dated[0] if dated else columns.time] = _series(columns.time, times)
    for name, way in ways.items():
        if isinstance(way, Clusters):
            _require_clusters(counts[name], name)
    if len(ways) < 2:
        return depending(rows, list(ways.values()))
    keys, sizes = _distinct(rows, partial(Cells.keys, columns.cluster))
    if len(keys) == max(counts.values()):  # one lies within the other, which is then all that matters
        return depending(rows, [ways[min(counts, key=counts.__getitem__)]])
    rows = depending(rows, sorted(ways.values(), key=lambda way: way.df))
    return replace(rows, cells=Cells(columns.cluster, len(keys), pd.Index(keys[sizes > 1]), sizes[sizes > 1]))


def row_series(rows: Rows) -> Series:
    """The rows in the order in which they stand."""
    step = -(-rows.stored_rows // (MOST_PERIODS * rows.imputations))
    return _series(None, _distinct(rows, lambda block: block.places // step)[0] * step)


def depending(rows: Rows, ways: list[Dependence]) -> Rows:
    clusters = [way for way in ways if isinstance(way, Clusters)]
    named = [
        f"by {way.column.rstrip()} ({way.df + 1:,.0f})" if isinstance(way, Clusters) else "by time" for way in ways
    ]
    notes = [f"Errors are clustered in two ways: {' and '.join(named)}."] * (len(ways) == 2)
    notes += [
        f"Errors allow for correlation along {(way.column or 'the rows').rstrip()}, on {way.df:.0f} degrees of freedom."
        for way in ways
        if isinstance(way, Series)
    ]
    summary = replace(rows.summary, n_clusters=int(clusters[0].df + 1) if clusters else None)
    return replace(rows, ways=tuple(ways), summary=summary.noting(*notes))


def _require_clusters(count: int, name: str) -> None:
    if count < MIN_CLUSTERS:
        raise DataError(
            f"There are {count} clusters in {name.rstrip()!r}, and intervals need at least {MIN_CLUSTERS}. If they are "
            "a survey's PSUs, numbered within strata, give strata too. If each is a long series, give time. Otherwise "
            "list the column among the covariates instead."
        )


def _cosines(periods: int) -> int:
    return int(COSINES_FACTOR * np.cbrt(min(periods, MOST_PERIODS) ** 2))


def _series(column: str | None, times: Array) -> Series:
    if _cosines(len(times)) < FEWEST_COSINES:
        raise DataError(
            f"time has {len(times)} different values, too few for a series, which needs over 20. For a short panel, "
            "give the unit as cluster."
        )
    periods = min(len(times), MOST_PERIODS)
    return Series(_cosines(periods), column, times[np.arange(periods) * len(times) // periods])


def _distinct(rows: Rows, keys: Callable[[Block], Array]) -> tuple[Array, Array]:
    """The distinct keys of the rows, and how many stored rows have each."""
    return np.unique(np.concatenate(rows.reduce(lambda block: [keys(block)])), return_counts=True)


def _with_strata(rows: Rows, everyone: Source, lonely: str) -> Rows:
    columns = rows.layout.sampling
    names = [name for name in (columns.strata, *columns.cluster) if name]

    def drawn(keys: Callable[[Block], Array]) -> Array:
        found = everyone.reduce(partial(_design_keys, names, keys), BLOCK_ROWS[1])
        assert found is not None
        return found.totals()[0]

    labels = drawn(lambda block: block.column(names[0])) if columns.strata else np.zeros(1)
    if len(labels) >= 2 ** (63 - PSU_BITS):
        raise DataError(f"There are {len(labels):,} strata, and the limit is {2 ** (63 - PSU_BITS) - 1:,}.")
    units = SamplingUnits(columns.strata, columns.cluster[0] if columns.cluster else None, labels)
    sizes = np.bincount(drawn(units) >> PSU_BITS)
    used = _distinct(rows, units)[0]
    strata = np.unique(used >> PSU_BITS)
    _require_clusters(len(used), names[-1])
    alone = int(np.sum(sizes[strata] == 1))
    if len(used) == len(strata):
        raise DataError("No stratum has two PSUs in the analysis, so none shows a variance. Merge strata in pairs.")
    if alone and lonely == "refuse":
        raise DataError(
            f"{alone:,} of the strata in {names[0].rstrip()!r} hold one PSU, which shows no variance. If rows were "
            "removed to study a subgroup, pass the whole survey and mark the subgroup by subset. Otherwise merge "
            "those strata with others, or set lonely to 'adjust', 'average' or 'certainty'."
        )
    df = len(used) - len(strata)
    note = f"Survey design: PSUs {len(used):,}, strata {len(strata):,}, degrees of freedom {df:,}."
    note += f" Strata with one PSU: {alone:,}, handled by {lonely!r}." * bool(alone)
    summary = replace(rows.summary, n_clusters=len(used) if columns.cluster else None).noting(note)
    return replace(rows, ways=(Strata(df, units, sizes, lonely),), summary=summary)


def _design_keys(names: list[str], keys: Callable[[Block], Array], chunk: Chunk) -> KeyedSums | None:
    """Of every row whose place in the design is known, whatever else it lacks."""
    design = Chunk({name: chunk.columns[name] for name in names}, chunk.columns.get(PLACE, chunk.positions))  # type: ignore[arg-type]
    design = design[~np.logical_or.reduce([is_missing(column) for column in design.columns.values()])]
    return KeyedSums.of(keys(Block.from_chunk(Layout({}, {}), design)), np.empty((len(design), 0))) if design else None


def _with_replicates(rows: Rows, scale: float | None) -> Rows:
    """Every scheme scales its replicates so that Σᵣ κᵣ (wᵢᵣ / wᵢ − 1)² = 1, which gives κ where it is not stated."""
    names = rows.layout.sampling.replicate_weights
    products, reach, change = rows.reduce(_replicate_sums)
    low, high = REPLICATE_TOTAL_RANGE
    if not low < (total := 1 + float(np.median(change)) / rows.n) < high:
        raise DataError(
            f"The replicate weights sum to {total:.3g} times the weights. They must be whole weights; if they are "
            "multipliers, multiply each by the weight first."
        )
    eigenvalues = np.linalg.eigvalsh(products)
    df = int(np.sum(eigenvalues > COLLINEAR_SHARE * max(eigenvalues[-1], 1)))
    if df + 1 < MIN_CLUSTERS:
        raise DataError(f"The replicate weights vary in {df} ways, and intervals need at least {MIN_CLUSTERS - 1}.")
    scales = np.full(len(names), scale) if scale else np.diag(products) / np.maximum(reach, np.finfo(float).tiny)
    df = min(df, len(names) - 1)
    note = f"Errors come from {len(names)} replicate weights, on {df} degrees of freedom"
    note += "." if scale else f"; their spread implies a scale of {np.median(scales):.4g} (see replicate_scale)."
    return replace(rows, ways=(Replicates(df, scales),), summary=rows.summary.noting(note))


def _replicate_sums(block: Block) -> tuple[Array, Array, Array]:
    changes = Replicates.changes(block)
    squares = np.square(changes)
    return (changes * block.count) @ changes.T, squares @ (squares.sum(axis=0) * block.count), changes @ block.weight
