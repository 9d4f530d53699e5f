"""Sums that describe each treatment arm, from which every result makes its Table 1."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from ..io.chunks import Chunk, Source
from ..numerics.arrays import Array
from ..numerics.merging import Mergeable
from .block import Block
from .layout import Variable, level_text
from .rows import Rows

# A role with more columns than this, such as a panel of proteins, is no part of a Table 1. Covariates always are.
MOST_DESCRIBED = 200
# A dose with no more values than this has a group for each.
FEW_DOSES = 5
# These standard scores cut a normal dose into thirds.
THIRD = 0.43
# A dose is skewed if it reaches this many times as far from its mean on one side as on the other.
SKEWED = 2
# About this many rows draw a smooth histogram, if there are ten for each column of its score.
OVERLAP_ROWS, ROWS_A_COLUMN = 5000, 10
# The score's histogram has bins of a quarter of a standard deviation, out to four.
OVERLAP_EDGES = np.linspace(-4, 4, 33)
# What comes before the treatment, so that the arms should overlap in it.
BASELINE = ("covariates", "outcome_proxies", "proxy", "proxies", "treatments")


@dataclass(frozen=True)
class ArmSums:
    """Each array has a row for each group.

    Attributes:
        rows, weights: How many rows there are, and their weight.
        totals: For each number, the sum of its standard scores, without sampling weights.
        powers: For each number, the weighted sums of 1, its standard score and its square, over the cells seen.
        levels: For each category, how many rows hold each level, and their weight.
        overlap: The weight in each bin of the score that best predicts the group, if there is one.
    """

    rows: Array
    weights: Array
    totals: Array
    powers: Array
    levels: Mapping[str, Array]
    overlap: Array | None


@dataclass(frozen=True)
class Arms:
    """The groups of a treatment, and the columns that describe them.

    Attributes:
        groups: What stands before and after the treatment in each group's name.
        cuts: For a dose, the least value of each group but the first.
        parts: The role of each column.
        baseline: The columns in which overlap is judged, on every `stride`-th row.
    """

    treatment: Variable
    groups: Sequence[tuple[str, str]]
    cuts: Sequence[float]
    numbers: Sequence[Variable]
    categories: Sequence[Variable]
    parts: Mapping[str, str]
    baseline: Sequence[Variable]
    stride: int
    _found: list[ArmSums] = field(default_factory=list)

    @property
    def sums(self) -> ArmSums:
        return self._found[0]

    def names(self, labels: Mapping[str, str]) -> list[str]:
        """Each group's, with the treatment's label if it has one."""
        return [labels.get(self.treatment.name, self.treatment.name).join(around) for around in self.groups]

    def summarise(self, block: Block) -> tuple[Any, ...]:
        column, size = block.column(self.treatment.name), len(self.groups)
        group: Any = np.sum([column >= cut for cut in self.cuts], axis=0, dtype=np.int16) if self.cuts else column
        members = (group == np.arange(size, dtype=np.int16)[:, None]).astype(float)
        counted, weighted = (members * block.count, members * block.weight) if block.weighted else (members, members)
        # Scales are applied to the sums, where they cost nothing.
        values = np.ones((1 + len(self.numbers), len(block)))
        for out, each in zip(values[1:], self.numbers, strict=True):
            np.subtract(block.column(each.name), each.centre, out=out, dtype=float)
        firsts, seen = weighted @ values.T, None
        if np.isnan(firsts).any():
            seen, values = weighted @ ~np.isnan(values.T), np.nan_to_num(values)
            firsts = weighted @ values.T
        totals = counted @ values.T if block.weighted else firsts
        powers = np.empty((3, *firsts.shape))
        powers[0], powers[1] = firsts[:, :1] if seen is None else seen, firsts
        powers[2] = weighted @ np.square(values, out=values).T
        levels = {each.name: _level_sums(block, each, group, size) for each in self.categories}
        every = slice(None, None, self.stride)
        drawn = {each.name: block.column(each.name)[every].copy() for each in self.baseline}
        return totals, powers, levels, [(drawn, group[every].copy(), weighted[:, every].sum(axis=0))]

    def finish(self, summary: tuple[Any, ...]) -> None:
        totals, powers, levels, drawn = summary
        per_unit = 1 / np.array([each.scale for each in self.numbers])
        scores = totals[:, 1:] * per_unit, powers[..., 1:] * per_unit ** np.arange(3)[:, None, None]
        self._found.append(ArmSums(totals[:, 0], powers[0, :, 0], *scores, levels, self._overlap(drawn)))

    def _overlap(self, drawn: Sequence[tuple[Mapping[str, Array], Array, Array]]) -> Array | None:
        """The score is the least-squares prediction of the group's position: for two arms, Fisher's discriminant."""
        if not self.baseline:
            return None
        columns = {name: np.concatenate([part[0][name] for part in drawn]) for name in drawn[0][0]}
        group, weight = (np.concatenate([part[i] for part in drawn]) for i in (1, 2))  # type: ignore[misc]
        widths = [max(len(each.levels) - 1, 1) for each in self.baseline]
        matrix, start = np.empty((sum(widths), len(group))), 0
        for each, width in zip(self.baseline, widths, strict=True):
            each.encode(columns, matrix[start : (start := start + width)], range(width))
        shares = weight / weight.sum()
        matrix -= (matrix @ shares)[:, None]
        weighted = matrix * shares
        gram = weighted @ matrix.T
        gram.flat[:: len(gram) + 1] += 1e-8  # collinear columns then share their slope
        score = np.linalg.solve(gram, weighted @ group) @ matrix
        if not (spread := math.sqrt(shares @ np.square(score))) > 0:
            return None
        bins, size = OVERLAP_EDGES[1:-1].searchsorted(score / spread), len(OVERLAP_EDGES) - 1
        return np.bincount(bins + size * group.astype(np.intp), weight, size * len(self.groups)).reshape(-1, size)


def _level_sums(block: Block, category: Variable, group: Array, groups: int) -> Array:
    column, size = block.column(category.name), len(category.levels)
    codes = column if block.layout.variables[category.name].levels else category.resolve(column)
    # A missing cell has the code −1, and falls in a first bin that is cut off.
    cells = group.astype(np.intp) * (size + 1) + (codes + 1)
    weights = (block.count, block.weight) if block.weighted else (None,)
    sums = [np.bincount(cells, each, groups * (size + 1)).reshape(groups, -1)[:, 1:] for each in weights]
    return np.array([sums[0], sums[-1]], dtype=float)


def described(rows: Rows, parts: Mapping[str, str], treatment: str) -> Rows:
    """`rows`, whose summary describes the arms of `treatment`. `parts` has the role of each column.

    A large table is not read again for this: the sums are taken during its next pass.
    """
    variables, roles = rows.layout.variables, list(parts.values())
    shown = {role for role in set(roles) if role.endswith("covariates") or roles.count(role) <= MOST_DESCRIBED}
    others = [variables[name] for name, role in parts.items() if role in shown and name != treatment]
    others = [
        replace(each, levels=each.values) if parts[each.name] == "event" and each.values else each for each in others
    ]
    prefix = parts[treatment].rpartition("treatment")[0]  # of a first period's roles
    baseline = [
        each
        for each in others
        if parts[each.name].removeprefix(prefix) in BASELINE
        and len(each.levels) != 1
        and each.name not in rows.summary.holes
    ]
    needed = ROWS_A_COLUMN * sum(max(len(each.levels) - 1, 1) for each in baseline)
    arms = Arms(
        variables[treatment],
        *_groups(variables[treatment]),
        [each for each in others if not each.levels],
        [each for each in others if each.levels],
        {each.name: parts[each.name] for each in others},
        baseline if needed <= rows.n else [],
        _stride(rows.stored_rows // max(OVERLAP_ROWS, needed)),
    )
    summary = replace(rows.summary, arms=arms)
    if not rows.is_cached:
        on_chunk = partial(_summarise_chunk, partial(Block.from_chunk, rows.layout, incomplete=rows.incomplete), arms)
        return replace(rows, summary=summary, source=_Describing(rows.source, arms, on_chunk))
    arms.finish(rows.reduce(arms.summarise))
    return rows.with_summary(summary)


def _stride(least: int) -> int:
    """A prime, so that arms which alternate in the file are drawn alike."""
    if least < 2:
        return 1
    return next(k for k in range(least | 1, 2 * least + 1) if all(k % j for j in range(2, math.isqrt(k) + 1)))


def _groups(treatment: Variable) -> tuple[list[tuple[str, str]], list[float]]:
    """Arms; a dose's values, if they are few; or else low, middling and high doses."""
    values = treatment.values
    if treatment.levels or 0 < len(values) <= FEW_DOSES:
        return [("", f"={level_text(each)}") for each in treatment.levels or values], list(values[1:])
    mean, sides = treatment.centre, np.array([-THIRD, THIRD])
    near, far = sorted([treatment.low - mean, treatment.high - mean], key=abs)
    cuts = mean + treatment.scale * sides
    if abs(far) > SKEWED * abs(near):  # the thirds of a lognormal with the same end, mean and variance
        variance = math.log1p((treatment.scale / near) ** 2)
        cuts = np.sort(mean - near * np.expm1(math.sqrt(variance) * sides - variance / 2))
    cuts = cuts.round(1 - math.floor(math.log10(cuts[1] - cuts[0]))).tolist()
    low, high = (level_text(cut + 0.0) for cut in cuts)
    return [("", f"<{low}"), (f"{low}<=", f"<{high}"), ("", f">={high}")], cuts


@dataclass(frozen=True)
class _Describing:
    """A source whose first pass also takes the sums of `arms`."""

    source: Source
    arms: Arms
    on_chunk: Callable[[Chunk], Any]

    @property
    def notes(self) -> Sequence[str]:
        return self.source.notes

    def head(self, size: int) -> Chunk:
        return self.source.head(size)

    def reduce(self, summarise: Callable[[Chunk], Mergeable], chunk_rows: int) -> Mergeable:
        if self.arms._found:
            return self.source.reduce(summarise, chunk_rows)
        found, sums = self.source.reduce(partial(_both, summarise, self.on_chunk), chunk_rows)
        self.arms.finish(sums)
        return found  # type: ignore[no-any-return]


def _both(first: Callable[[Chunk], Any], second: Callable[[Chunk], Any], chunk: Chunk) -> tuple[Any, Any]:
    return first(chunk), second(chunk)


def _summarise_chunk(resolve: Callable[[Chunk], Block], arms: Arms, chunk: Chunk) -> Any:
    return arms.summarise(block) if len(block := resolve(chunk)) else None
