"""Both bridges in every stratum and arm, from the rank-k inverse of the table of Z by W."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ....data import Block, Layout, listing
from ....equations.tables import Cells
from ....errors import NotIdentifiedError
from ....inference.weak_tables import Denominator
from ....numerics.arrays import Array
from ....numerics.tables import Correspondence, bridge_inverse, levels_seen
from ....results import FittedBridge
from ....results.populations import Population
from ....results.wording import plural
from .means import ArmTerms
from .strata import PROXY_ROLES, Strata, level_counts


@dataclass(frozen=True)
class TableBridge:
    """With J[w, z] = P(x, a, z, w), m[z] = E[Y 1{x, a, z}] and π[w] = P(x, w | population):

        h = G' m,   q = G π,   E[Y(a) | population] = Σₓ m' G π,

    where G is the rank-k inverse of J. With k = 1 this is adjustment for the covariates alone.
    """

    strata: Strata
    rank: int
    scores: Correspondence

    @classmethod
    def of(cls, strata: Strata, rank: int, needed: Array) -> "TableBridge":
        bridge = cls(strata, rank, Correspondence.of(strata.table.shares.mT))
        bridge._require(needed)
        return bridge

    @cached_property
    def inverse(self) -> Array:
        """G, with axes (stratum, arm, z, w)."""
        return bridge_inverse(self.strata.table.shares.mT, self.scores, self.rank)

    @cached_property
    def _ranks(self) -> Array:
        return self.strata.ranks(self.scores, self.strata.arm_rows)

    @cached_property
    def outcome_bridge(self) -> Array:
        """h for the standardised outcome, with axes (stratum, arm, w)."""
        return np.einsum("saz,sazw->saw", self.strata.table.sums[..., 0].sum(axis=3), self.inverse)

    def _require(self, needed: Array) -> None:
        """Refuse, naming the stratum, unless each of the `needed` tables has rank k."""
        strata = self.strata
        for stratum, arm in np.argwhere(needed & (self._ranks < self.rank))[:1].tolist():
            names = [listing(strata.layout.names(role)) for role in PROXY_ROLES]
            place, seen = strata.name(stratum, arm), levels_seen(strata.table.counts[stratum, arm])
            if seen.min() < self.rank:
                raise NotIdentifiedError(
                    f"In {place}, the {PROXY_ROLES[seen.argmin()].replace('_', ' ')} ({names[seen.argmin()]}) take "
                    f"{plural(seen.min(), 'value')}: too few levels for a confounder with {self.rank}. Add a proxy, "
                    "or merge strata."
                )
            raise NotIdentifiedError(
                f"In {place}, the table of {names[0]} by {names[1]} is singular: it has rank "
                f"{self._ranks[stratum, arm]}, and a confounder with {self.rank} levels needs {self.rank}. "
                "Use proxies that are more closely related, or merge strata."
            )

    def terms(self, population: Population, arm: int) -> ArmTerms:
        strata, table = self.strata, self.strata.table
        q = np.einsum("szw,sw->sz", self.inverse[:, arm], strata.target(population).sum(axis=1))
        own = ArmTerms.of(strata, population, arm, self.outcome_bridge[:, arm, None, :], q[:, :, None], self.rank)
        if self.rank == 1:
            return own
        rows = strata.arm_rows[:, arm] * table.rows.effective_n / table.rows.n
        ratios = own.shares * strata.stands_in(population)[:, arm]
        pooled = Denominator.of(table.shares[:, arm].mT, self.scores[:, arm], self.rank, rows, ratios)
        denominator = np.zeros(strata.shape)
        denominator[:, arm] = pooled.slopes.mT
        return replace(own, denominator=denominator, excess=pooled.excess)

    def weakest(self, needed: Array) -> str:
        correlations = np.where(needed, self.scores.correlations[..., self.rank - 1], np.inf)
        stratum, arm = np.unravel_index(correlations.argmin(), correlations.shape)
        place = self.strata.name(int(stratum), int(arm))
        return f"Their weakest canonical correlation is {correlations.min():.2f}, in {place}."

    def fitted(self) -> FittedBridge:
        layout, strata = self.strata.layout, self.strata
        outcome = layout.variable("outcome")
        values = np.where((self._ranks >= self.rank)[..., None], self.outcome_bridge, np.nan)
        roles = "covariates", "treatment", "outcome_proxies"
        lookup = _BridgeLookup(cells_of(layout, *roles), strata.occupied, outcome.centre + outcome.scale * values)
        return FittedBridge(layout, roles, lookup)


def levels_assumption(count: int) -> str:
    return f"The confounder has {count} levels. Proxies with fewer levels than it has can hide the rest."


def cells_of(layout: Layout, *roles: str) -> Cells:
    return Cells(tuple(layout.inputs(*roles)), tuple(count for role in roles for count in level_counts(layout, role)))


@dataclass(frozen=True)
class _BridgeLookup:
    """h at each row. `occupied` lists, in rising order, the combinations of covariates that were seen."""

    cells: Cells
    occupied: Array
    values: Array

    def __call__(self, block: Block) -> Array:
        combination, rest = np.divmod(self.cells.of(block), self.values[0].size)
        stratum = np.minimum(self.occupied.searchsorted(combination), len(self.occupied) - 1)
        found = self.values.reshape(len(self.values), -1)[stratum, rest]
        for row in np.flatnonzero((self.occupied[stratum] != combination) | np.isnan(found))[:1]:
            variables = [block.layout.variables[name] for name in self.cells.names]
            cell = {variable.name: variable.levels[block.column(variable.name)[row]] for variable in variables}
            raise NotIdentifiedError(f"The fitted data give no bridge in the stratum and arm of the row with {cell}.")
        return np.asarray(found)
