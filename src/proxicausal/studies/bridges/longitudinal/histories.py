"""The sequences of treatments that the rows follow, as far as each gets."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from ....data import Block, Rows, Variable, level_text, listing
from ....data.cohort import LAST, LEFT
from ....errors import DataError, NotIdentifiedError
from ....numerics.arrays import Array
from ....numerics.merging import KeyedSums
from ....results.estimand import Contrast
from ..linear.design import SPARSE_ROWS
from ..parametric.space import Space
from ..weighting.regimes import Regimes, Visit

# Every treatment history has intercepts of its own.
MAX_HISTORIES = 512


def role_of(period: int, keyword: str) -> str:
    return f"periods[{period}].{keyword}"


def _path(periods: int, thinned: bool, block: Block) -> Array:
    """Each row's treatments as the digits of a binary number, and before them its end: see `Histories`."""
    found = sum(block.values(role_of(t, "treatment")).astype(int) << periods - 1 - t for t in range(periods))
    if not thinned:
        return np.asarray(found)
    missed = periods - 1 - block.column(LAST).astype(int)
    return np.asarray(found + ((2 * missed + block.column(LEFT)) << periods))


@dataclass(frozen=True)
class Histories:
    """The sequences of treatments in the data.

    Attributes:
        paths: Those that were seen. Above its treatments' digits each has one for leaving, and then the visits missed.
        sizes: The number of rows that complete each possible sequence.
    """

    treatments: Sequence[Variable]
    paths: Array
    sizes: Array

    @classmethod
    def of(cls, rows: Rows, periods: int, thinned: bool) -> "Histories":
        treatments = [rows.layout.variable(role_of(t, "treatment")) for t in range(periods)]
        for treatment in treatments:
            if len(treatment.levels) != 2:
                raise DataError(f"Each period's treatment must have two values, but {treatment.name!r} has more.")
        paths, counts = rows.reduce(
            lambda block: KeyedSums.of(_path(periods, thinned, block), block.count[:, None])
        ).totals()
        if len(paths) > MAX_HISTORIES:
            raise DataError(
                f"The rows follow {len(paths):,} different sequences of treatments, and the limit is "
                f"{MAX_HISTORIES}. Merge periods."
            )
        return cls(treatments, paths, np.bincount(paths, counts[:, 0], 2**periods)[: 2**periods])

    def label(self, history: int) -> str:
        digits = f"{history:0{len(self.treatments)}b}"
        values = [each.levels[int(digit)] for each, digit in zip(self.treatments, digits, strict=True)]
        return f"({', '.join(map(level_text, values))})"

    def compared(self, contrast: Contrast | None) -> tuple[Array, list[tuple[int, int]]]:
        """The regimes that enough rows follow, and the (reference, compared) positions among them."""
        wanted = np.flatnonzero(self.sizes >= SPARSE_ROWS).tolist()
        main = (0, len(self.sizes) - 1) if contrast is None else self._read(contrast)
        for history in main:
            if history not in wanted:
                cure = (
                    f"Give as contrast two of {listing([*map(self.label, wanted)])}."
                    if wanted[1:]
                    else "Merge periods."
                )
                raise NotIdentifiedError(
                    f"Only {self.sizes[history]:.0f} rows follow the regime {self.label(history)}, and "
                    f"{SPARSE_ROWS} are needed. " + cure
                )
        others = [history for history in wanted if history not in main and contrast is None]
        return np.array(wanted), [(wanted.index(main[0]), wanted.index(each)) for each in (main[1], *others)]

    def _read(self, contrast: Contrast) -> tuple[int, ...]:
        try:
            regimes = [each.strip("()[] ").split(",") if isinstance(each, str) else list(each) for each in contrast]  # type: ignore[call-overload]
        except TypeError:
            regimes = []
        if [len(regime) for regime in regimes] != [len(self.treatments)] * 2:
            example = ", ".join(map(self.label, (0, len(self.sizes) - 1)))
            raise DataError(f"contrast is {contrast!r}; give two regimes, the reference first, such as ({example}).")
        digits = ([each.index(value) for each, value in zip(self.treatments, row, strict=True)] for row in regimes)
        histories = tuple(int("".join(map(str, row)), 2) for row in digits)
        if histories[0] == histories[1]:
            raise DataError(f"contrast is {contrast!r}; its two regimes must differ.")
        return histories


@dataclass(frozen=True, eq=False, kw_only=True)
class Sequences(Regimes):
    """Regimes over several periods."""

    histories: Histories

    @property
    def thinned(self) -> bool:
        return bool(self.histories.paths[-1] >= len(self.histories.sizes))

    @cached_property
    def space(self) -> Space:
        """The roles' features, and then an indicator of each path that was seen."""
        paths, path = self.histories.paths, partial(_path, len(self.histories.treatments), self.thinned)
        return Space.of(
            self.rows, list(self.rows.layout.roles), lambda block: (paths[:, None] == path(block)).T, len(paths)
        )

    @cached_property
    def visits(self) -> list[Visit]:
        found, periods, further = [], len(self.histories.treatments), self.space.further
        ends, treatments = np.divmod(self.histories.paths, 2**periods)
        last, left = periods - 1 - ends // 2, ends % 2 == 1
        for t in range(periods):
            so_far, continuing, ending = treatments >> periods - 1 - t, last > t, (last == t) & ~left
            inside = continuing | ending
            histories = np.unique(so_far[inside])
            indicators = further @ ((so_far[:, None] == histories) & inside[:, None])
            dying = further @ ending if continuing.any() and ending.any() else None
            found.append(Visit(role_of(t, ""), histories, indicators, dying))
        return found
