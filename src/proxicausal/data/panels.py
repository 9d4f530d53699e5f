"""Reading the columns to absorb: their levels, the rows that are alone in one, and the columns that they explain."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from ..errors import DataError
from ..io.cells import looks_numeric
from ..io.chunks import Chunk, Source
from ..io.names import listing
from ..numerics.arrays import Array
from ..numerics.fixed_effects import NormalEquations, nested, singletons
from ..numerics.merging import KeyedSums
from .absorbed import Absorbed, Factor, weight_of
from .block import Block
from .copies import checking_order, without_copies
from .dependence import Cells
from .designs import with_design
from .layout import Layout
from .profile import Profile, SamplingColumns
from .request import Request
from .roles import Role
from .rows import BLOCK_ROWS, Rows

# Indicators for more levels than this take seconds at any number of rows, so such a covariate is absorbed.
MANY_LEVELS = 300
# A column that leaves more than this share of the rows alone in their levels identifies rows, not groups.
MOST_LONE = 0.9


def absorbed_aliases(
    request: Request, names: Sequence[str], sampling: SamplingColumns, imputed: bool
) -> dict[str, str]:
    """The name under which each absorbed column is read. One that is a cluster too is read once."""
    if names and imputed:
        raise DataError(
            "absorb cannot be used with imputation, whose model would lack the fixed effects and so bias the "
            "estimate. Leave the missing rows out, or list columns with few levels among the covariates."
        )
    clusters = {request.positions[alias]: alias for alias in sampling.cluster}
    positions = {request.header.position(name, "absorb"): name for name in names}
    return {name: clusters.get(at) or request.add_design(name, "absorb") for at, name in positions.items()}


def crowded_covariates(request: Request, profile: Profile, modifiers: Collection[str]) -> list[str]:
    """The categories among the covariates that are better absorbed. Numbers stored as text may be amounts."""
    in_terms = {name for *_, inputs in request.terms.values() for name in inputs.names}
    return [
        name
        for name, tally in profile.tallies.items()
        if name in profile.coded
        and name in request.roles.keys() - in_terms - {*modifiers}
        and request.roles[name].covariate
        and len(tally.labels) > MANY_LEVELS
        and (request.readings[name].kind == "category" or not any(map(looks_numeric, tally.labels)))
    ]


@dataclass(frozen=True)
class Levels:
    """Each usable row's level in each absorbed column, held only while the rows are prepared.

    Attributes:
        lone: The numbers of the rows that were left out because they are alone in a level.
    """

    factors: Sequence[Factor]
    codes: Sequence[Array]
    weight: Array
    lone: Array
    weights: str | None

    @classmethod
    def of(cls, source: Source, profile: Profile, sampling: SamplingColumns, aliases: Mapping[str, str]) -> "Levels":
        """One pass. `aliases` has the name under which each absorbed column is read."""
        identifiers = list(dict.fromkeys([*aliases.values(), *sampling.cluster]))
        pieces = source.reduce(partial(_columns, sampling, profile.incomplete, identifiers), BLOCK_ROWS[1])
        numbers, weight, counts = (np.concatenate(pieces.pop(key)) if key in pieces else None for key in range(3))
        assert numbers is not None
        found = {alias: _numbered(np.concatenate(pieces.pop(alias))) for alias in identifiers}
        lone = singletons([found[alias][0] for alias in aliases.values()], counts)
        _refuse_identifiers(aliases, found, lone)
        if lone.any():
            found = {alias: _numbered(levels.to_numpy()[codes[~lone]]) for alias, (codes, levels) in found.items()}
        factors = []
        for name, alias in sorted(aliases.items(), key=lambda pair: -len(found[pair[1]][1])):
            codes, levels = found[alias]
            coarser = [other for other, (_, its_levels) in found.items() if len(its_levels) <= len(levels)]
            within = frozenset(other for other in coarser if other == alias or nested(codes, found[other][0]))
            factors.append(Factor(name, alias, levels, within))
        weight = np.ones(len(numbers) - lone.sum()) if weight is None else weight[~lone]
        own = [found[each.alias][0] for each in factors]
        return cls(factors, own, weight, numbers[lone], sampling.weights)

    def absorbed(self) -> Absorbed:
        needed = [
            i
            for i, each in enumerate(self.factors)
            if not any(each.alias in finer.within for finer in self.factors[:i])
        ]
        equations = NormalEquations.of([self.codes[i] for i in needed], self.weight)
        return Absorbed(self.factors, [self.factors[i] for i in needed], equations, self.weights)

    @property
    def notes(self) -> list[str]:
        sizes = ", ".join(f"{each.name!r} ({len(each.levels):,} levels)" for each in self.factors)
        lone = f"Dropped as the only row of an absorbed level, which its effect fits exactly: {len(self.lone):,}."
        return [f"Fixed effects absorbed: {sizes}.", *[lone] * bool(len(self.lone))]


def _columns(
    sampling: SamplingColumns, incomplete: Collection[str], identifiers: Sequence[str], chunk: Chunk
) -> dict[Any, list[Array]]:
    """By name, the identifiers; under 0, 1 and 2, the rows' numbers, weights and counts."""
    wanted = {*identifiers, *incomplete, sampling.weights, sampling.counts}
    chunk = replace(chunk, columns={name: column for name, column in chunk.columns.items() if name in wanted})
    block = Block.from_chunk(Layout({}, {}, sampling), chunk, incomplete)
    found: dict[Any, list[Array]] = {0: [block.row_numbers], **{name: [block.column(name)] for name in identifiers}}
    return found | ({1: [weight_of(block, sampling.weights)], 2: [block.count]} if block.weighted else {})


def _numbered(identifiers: Array) -> tuple[Array, pd.Index]:
    codes, levels = pd.factorize(identifiers)
    return codes.astype(np.int32), pd.Index(levels)


def _refuse_identifiers(aliases: Mapping[str, str], found: Mapping[str, tuple[Array, pd.Index]], lone: Array) -> None:
    if lone.mean() > MOST_LONE:
        name = max(aliases, key=lambda name: len(found[aliases[name]][1]))
        raise DataError(
            f"Column {name!r} has {len(found[aliases[name]][1]):,} different values in {len(lone):,} usable rows, so "
            f"it looks like an identifier of rows: its fixed effects would fit {lone.mean():.0%} of them exactly. "
            "Leave it out, or drop those rows."
        )


def net_of_effects(rows: Rows, levels: Levels, roles: Mapping[str, Role], modifiers: Collection[str]) -> Rows:
    """Drop each covariate that the effects explain, unless it is among the `modifiers`, and refuse any other column."""
    summary = replace(rows.summary, n_dropped=rows.summary.n_dropped + len(levels.lone)).noting(*levels.notes)
    rows, layout = replace(rows, absorbed=levels.absorbed(), summary=summary), rows.layout
    order = checking_order(roles)
    owners = [(role, part.name, i) for role in order for part, i in layout.encoded(role)]
    net, effects = rows.net(*order), listing([each.name for each in levels.factors])
    assert net is not None
    explained = [j for j in np.flatnonzero(net.explained[1:]) if owners[j][1] not in modifiers]
    for role, name, _ in (owners[j] for j in explained):
        if not roles[role].covariate:
            raise DataError(
                f"Column {name!r} ({role}) does not vary beyond the fixed effects of {effects}, so they leave "
                "nothing of it. Absorb fewer columns, or give them as cluster instead."
            )
    if explained:
        labels = [layout.labels(*order)[j] for j in explained]
        layout = replace(layout, redundant=layout.redundant | {owners[j][1:] for j in explained})
        note = f"Dropped as explained by the fixed effects: {listing(labels)}."
        rows = replace(rows, layout=layout, summary=summary.noting(note))
    return without_copies(rows, roles)


def clustered_by(rows: Rows, factors: Sequence[Factor]) -> Rows:
    """The rows as if these absorbed columns had been given as `cluster`. Their order may be one of the two ways."""
    order = rows.ways
    sampling = replace(rows.layout.sampling, cluster=tuple(each.alias for each in factors))
    keys = {each.alias: KeyedSums.of(each.levels.to_numpy(), np.empty((len(each.levels), 0))) for each in factors}
    rows = replace(rows, layout=replace(rows.layout, sampling=sampling))
    rows = with_design(rows, rows.source, Profile(keys=keys), {}).with_arm_clusters()
    if not order:
        return rows
    each_row = Cells((), rows.stored_rows, pd.Index([]), np.empty(0))
    return replace(rows, ways=tuple(sorted((*rows.ways, *order), key=lambda way: way.df)), cells=each_row)
