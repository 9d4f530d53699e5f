"""The table of treatment by proxies, in each stratum of the covariates."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from ....data import Block, Layout, Rows, SampleSummary, level_text, listing
from ....data.sampling import POPULATION_NOTE
from ....equations.tables import Cells, CountTable
from ....errors import DataError, NotIdentifiedError
from ....numerics.arrays import Array
from ....numerics.tables import ZERO_CORRELATION, Correspondence, reciprocal
from ....results.populations import Population
from ....safeguards.overlap import Extrapolation
from ....safeguards.small_samples import may_be_scarce

PROXY_ROLES = ("treatment_proxies", "outcome_proxies")
TABLE_ROLES = ("covariates", "treatment", *PROXY_ROLES)

# The rank tests factorise a matrix with about one row for each cell of a stratum. These limits,
# on its side and on the entries of all such matrices, keep that to seconds.
MAX_STRATUM_CELLS, MAX_TEST_ENTRIES = 1000, 50_000_000
# An arm with fewer rows than this in a stratum is fitted almost exactly, which hides its noise.
FEWEST_ROWS = 5
# Rounding a singular table to whole counts leaves a correlation of under the first number, times
# its cells, over its rows. In small tables that is ordinary noise, so the second number caps it.
ROUNDING_ROWS, MOST_ROUNDING = 4, 1e-4


@dataclass(frozen=True)
class Strata:
    """Sums of (1, standardised outcome) by stratum, arm, treatment proxy and outcome proxy.

    Several proxies of one kind act as one, whose levels are all their combinations. Only strata
    that hold rows are kept.

    Attributes:
        table: Its axes are (stratum, arm, z, w).
        occupied: Each stratum's position among all combinations of the covariates.
    """

    table: CountTable
    occupied: Array

    @classmethod
    def of(cls, rows: Rows) -> "Strata":
        """One pass over rows in which every one of `TABLE_ROLES` is categorical."""
        return cls.from_table(CountTable.of(rows, rows.layout.inputs(*TABLE_ROLES), outcome_values))

    @classmethod
    def of_one_proxy(cls, rows: Rows) -> "Strata":
        """The same with the role "proxy" as the outcome proxy, and an axis of length 1 for the treatment proxy."""
        roles = {**rows.layout.roles, "treatment_proxies": (), "outcome_proxies": rows.layout.roles["proxy"]}
        return cls.of(replace(rows, layout=replace(rows.layout, roles=roles)))

    @classmethod
    def from_table(cls, table: CountTable) -> "Strata":
        """The table's axes are the columns of `TABLE_ROLES`, and then any others, which are summed out."""
        layout = table.rows.layout
        combinations, *inner = (math.prod(level_counts(layout, role)) for role in TABLE_ROLES)
        size = math.prod(inner)
        occupied = table.counts.reshape(combinations, -1).any(axis=1)
        kept = np.flatnonzero(occupied)
        if size > (limit := most_cells(len(kept))):
            raise DataError(
                f"The levels of {listing(layout.inputs(*TABLE_ROLES[1:]))} make {size:,} cells in each stratum; with "
                f"{len(kept):,} of those, the limit is {limit:,}. Use fewer proxies, or merge levels."
            )
        stratum = np.maximum(np.cumsum(occupied) - 1, 0)
        positions = (stratum[:, None] * size + np.arange(size)).repeat(table.cells.size // (combinations * size))
        return cls(table.merged(positions, (len(kept), *inner)), kept)

    @property
    def layout(self) -> Layout:
        return self.table.rows.layout

    @property
    def shape(self) -> tuple[int, ...]:
        return self.table.cells.shape

    @cached_property
    def codes(self) -> dict[str, Array]:
        """For each covariate, its level in each stratum."""
        names = self.layout.inputs("covariates")
        codes = np.unravel_index(self.occupied, level_counts(self.layout, "covariates")) if names else ()
        return dict(zip(names, codes, strict=True))

    @cached_property
    def arm_rows(self) -> Array:
        """The rows in each (stratum, arm)."""
        return np.asarray(self.table.counts.sum(axis=(2, 3)))

    @cached_property
    def is_population(self) -> bool:
        outcome = self.layout.variable("outcome")
        return self.table.rows.sampling.is_population(self.table.counts, len(outcome.levels or outcome.values))

    @cached_property
    def noise(self) -> tuple[float, float]:
        """The second and fourth moments of the outcome within strata and arms, where an arm may be small."""
        rows, moments = self.table.rows, self.table.moments.sum(axis=(2, 3), keepdims=True)
        if not may_be_scarce(rows):
            return 0, 0
        means = np.broadcast_to(moments[..., 1] * reciprocal(moments[..., 0]), self.shape)
        second, fourth = rows.mean(partial(_residual_powers, self.table.cells, means))
        return second * (scale := self.layout.variable("outcome").scale) ** 2, fourth * scale**4

    def sample(self) -> SampleSummary:
        summary = self.table.rows.summary
        return summary.noting(POPULATION_NOTE) if self.is_population else summary

    def members(self, population: Population) -> Array:
        """Whether each (stratum, arm) lies in the population."""
        inside = np.ones(self.shape[:2], dtype=bool)
        if population.column is not None:
            inside &= (self.codes[population.column] == population.level)[:, None]
        return inside if population.arm is None else inside & (np.arange(self.shape[1]) == population.arm)

    def averaging(self, population: Population) -> Array:
        """1{population} / P(population), for each (stratum, arm)."""
        members = self.members(population)
        return np.asarray(members / self.table.shares[members].sum())

    def target(self, population: Population) -> Array:
        """P(x, z, w | population)."""
        return np.einsum("sa,sazw->szw", self.averaging(population), self.table.shares)

    def ranks(self, scores: Correspondence, rows: Array) -> Array:
        """The ranks of tables with these numbers of rows, up to the rounding of their counts."""
        rounding = np.minimum(ROUNDING_ROWS * math.prod(self.shape[2:]) * reciprocal(rows), MOST_ROUNDING)
        zero = np.maximum(rounding * (self.layout.sampling.counts is not None), ZERO_CORRELATION)
        return np.asarray((scores.correlations > zero[..., None]).sum(axis=-1))

    def inflation(self, coefficients: int) -> Array:
        """The small-sample factor n / (n − p) of each (stratum, arm)."""
        return np.asarray(self.arm_rows / np.maximum(self.arm_rows - coefficients, 1))

    def stands_in(self, population: Population) -> Array:
        """Whether each (stratum, arm) must stand in for rows of the population that lie in another arm."""
        present = self.members(population) & (self.arm_rows > 0)
        return np.asarray(present.sum(axis=1, keepdims=True) > present)

    def needed(self, population: Population, arms: list[int]) -> Array:
        """The (stratum, arm) in which a population needs a bridge; each must have rows enough."""
        needed = self.stands_in(population) & np.isin(np.arange(self.shape[1]), arms)
        self.require_rows(needed)
        return np.asarray(needed)

    def extrapolation(self, population: Population, arms: list[int]) -> Extrapolation:
        """Rows are alike if they share their stratum and their outcome proxies."""
        sizes = self.table.shares.sum(axis=2).swapaxes(0, 1).reshape(self.shape[1], -1) * self.table.rows.n
        names = {arm: arm_name(self.layout, arm) for arm in arms}
        return Extrapolation.of_cells(sizes, self.target(population).sum(axis=1).ravel(), names)

    def label(self, stratum: int) -> str:
        variables = self.layout.variables
        levels = [f"{name}={level_text(variables[name].levels[codes[stratum]])}" for name, codes in self.codes.items()]
        return ", ".join(levels) or "all rows"

    def name(self, stratum: int, arm: int | None = None) -> str:
        """A stratum, or one of its arms, as in a sentence."""
        place = f"the stratum {self.label(stratum)}" if self.codes else "the one stratum (all rows)"
        return place if arm is None else f"the arm {arm_name(self.layout, arm)} of {place}"

    def require_rows(self, needed: Array) -> None:
        """Refuse if one of the `needed` (stratum, arm) is empty, or nearly so."""
        lacking = needed & (self.arm_rows < (1 if self.is_population else FEWEST_ROWS))
        for stratum, arm in np.argwhere(lacking)[:1].tolist():
            rows, others = self.arm_rows[stratum, arm], int(lacking.sum()) - 1
            raise NotIdentifiedError(
                (f"There are only {rows:.0f} rows, of the {FEWEST_ROWS} needed," if rows else "There are no rows")
                + f" in {self.name(stratum, arm)}, so its outcome under that treatment cannot be found."
                + (f" The same holds in {others:,} more." if others else "")
                + " Merge levels, use fewer covariates, or leave the stratum out."
            )


def _residual_powers(cells: Cells, means: Array, block: Block) -> Array:
    squares = np.square(outcome_values(block)[:, 0] - means.take(cells.of(block)))
    return np.array([squares, squares * squares]).T


def most_cells(strata: int) -> int:
    """The limit on the cells of each stratum."""
    return min(MAX_STRATUM_CELLS, math.isqrt(MAX_TEST_ENTRIES // strata))


def level_counts(layout: Layout, role: str) -> Sequence[int]:
    """The number of levels of each of a role's columns."""
    return [len(layout.variables[name].levels) for name in layout.inputs(role)]


def arm_name(layout: Layout, arm: int) -> str:
    treatment = layout.variable("treatment")
    return f"{treatment.name}={level_text(treatment.levels[arm])}"


def outcome_values(block: Block) -> Array:
    """The outcome as one column: standardised, or a category's position among its levels."""
    outcome = block.layout.variable("outcome")
    return np.subtract(block.values("outcome"), outcome.centre, dtype=float)[:, None] / outcome.scale
