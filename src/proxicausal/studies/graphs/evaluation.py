"""Carrying out a plan's steps on a table of shares."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from operator import mul

import numpy as np

from ...data import Level, level_text
from ...errors import NotIdentifiedError
from ...numerics.arrays import Array
from ...numerics.tables import Correspondence, bridge_inverse, levels_seen
from ...results.wording import plural
from .steps import Fix, Names, ProximalFix, Route, Step, SumOut, listed
from .tables import Table


@dataclass(frozen=True, eq=False)
class Inversion:
    """One bridge's tables of W by Z, one for each value of the fixed node and the strata.

    Attributes:
        source: The table that the step starts from.
        proxies: Its margin, with the axes of the node and the strata, then W, then Z.
    """

    step: ProximalFix
    rank: int
    source: Table
    proxies: Table

    @property
    def cells(self) -> Names:
        """The nodes whose values pick one table."""
        return (self.step.node, *self.step.strata)

    def stacked(self, values: Array) -> Array:
        """Values in the shape of `proxies`, or slopes in them, as a stack of matrices."""
        sides = self.cells, self.step.outcome_proxies, self.step.treatment_proxies
        return values.reshape(*values.shape[: -len(self.proxies.nodes)], *map(self.proxies.size_of, sides))

    @cached_property
    def matrices(self) -> Array:
        """An earlier bridge can leave a small cell negative by chance; it counts as empty."""
        return np.maximum(self.stacked(self.proxies.values), 0)

    @cached_property
    def scores(self) -> Correspondence:
        return Correspondence.of(self.matrices)

    def inverse(self, codes: Array) -> Table:
        """G, laid out as `proxies` is."""
        turned = bridge_inverse(self.matrices, self.scores, self.rank).mT
        inherited = self.stacked(self.proxies.gaps).max(axis=(1, 2))
        gaps = np.where((self.scores.ranks < self.rank) & (inherited == 0), codes.ravel(), inherited)

        def pull(slopes: Array) -> Array:
            # dG = −G dJ G. The further terms of a truncated inverse cancel in a plan when J has rank k.
            return np.asarray(-turned @ self.stacked(slopes).mT @ turned).reshape(slopes.shape)

        shape = self.proxies.values.shape
        spread = np.broadcast_to(gaps[:, None, None], turned.shape).reshape(shape)
        return Table(self.proxies.nodes, turned.reshape(shape), spread, ((self.proxies, pull),))


class Evaluation:
    """A plan worked out on the observed `shares`.

    Attributes:
        levels: The values of each observed node.
        ranks: The number of hidden levels for each bridge in turn; with none, the planned ones.
        inversions: The bridges met so far.
    """

    def __init__(self, shares: Table, levels: Mapping[str, Sequence[Level]], ranks: Sequence[int]) -> None:
        self.shares, self.levels, self.ranks = shares, levels, ranks
        self.inversions: list[Inversion] = []
        self._done: dict[tuple[Step, ...], Table] = {(): shares}
        self._explanations: list[tuple[int, Callable[[int], str]]] = []
        self._next_code = 1

    def law(self, routes: Sequence[Route], treatments: Names, outcome: str) -> Table:
        """p(outcome | do(treatments)), with the outcome's axis last."""
        every_arm = Table.of(treatments, np.ones(self.shares.shape_of(treatments)))
        return reduce(mul, (self._after(route.steps) for route in routes), every_arm).margin((*treatments, outcome))

    def conditional(self, table: Table, nodes: Names, given: Names) -> Table:
        joint = table.margin(given + nodes)
        return joint.reweighted(joint.margin(given).reciprocal(self._codes(given, partial(self._empty, given))))

    def require_defined(self, gaps: Array) -> None:
        """Refuse, naming the stratum, if there is a gap."""
        if code := int(gaps.max()):
            first, explain = max((pair for pair in self._explanations if pair[0] <= code), key=lambda pair: pair[0])
            raise NotIdentifiedError(explain(code - first))

    def stratum(self, nodes: Names, position: int) -> str:
        """One of the flattened cells of some nodes, as "A=1, X=0"."""
        values = map(int, np.unravel_index(position, self.shares.shape_of(nodes)))
        return ", ".join(f"{node}={level_text(self.levels[node][i])}" for node, i in zip(nodes, values, strict=True))

    def _after(self, steps: tuple[Step, ...]) -> Table:
        """Routes that start alike share their first tables."""
        if steps not in self._done:
            table, step = self._after(steps[:-1]), steps[-1]
            if isinstance(step, SumOut):
                self._done[steps] = table.margin(table.others(step.nodes))
            else:
                self._done[steps] = self._fixed(table, step) if isinstance(step, Fix) else self._bridged(table, step)
        return self._done[steps]

    def _fixed(self, table: Table, step: Fix) -> Table:
        if step.averaged:
            # Any weights would be right. The observed ones lean on the values that have most rows.
            table = table * self.conditional(self.shares, step.averaged, step.factors[0][1])
        return reduce(mul, (self.conditional(table, nodes, given) for nodes, given in step.factors))

    def _bridged(self, table: Table, step: ProximalFix) -> Table:
        proxies = table.margin((step.node, *step.strata, *step.outcome_proxies, *step.treatment_proxies))
        inversion = Inversion(step, self.ranks[len(self.inversions)] if self.ranks else step.rank, table, proxies)
        self.inversions.append(inversion)
        inverse = inversion.inverse(self._codes(inversion.cells, partial(self._singular, inversion)))
        # A surviving treatment proxy appears twice: summed over inside the bridge, and kept outside it.
        twins = {node: f"{node}\0" for node in step.treatment_proxies if node not in step.spent}
        weights = inverse * table.margin((*step.strata, *step.outcome_proxies, *twins)).renamed(twins)
        weighted = table.reweighted(weights.margin(weights.others(step.outcome_proxies)))
        fixed = weighted.margin(weighted.others(step.treatment_proxies))
        return fixed.renamed({twin: node for node, twin in twins.items()})

    def _codes(self, nodes: Names, explain: Callable[[int], str]) -> Array:
        """A new gap code for each cell of some nodes. `explain` takes the cell's position."""
        shape, first = self.shares.shape_of(nodes), self._next_code
        self._next_code += math.prod(shape)
        self._explanations.append((first, explain))
        return np.arange(first, self._next_code).reshape(shape)

    def _empty(self, nodes: Names, position: int) -> str:
        return (
            f"No row has {self.stratum(nodes, position)}, and the plan needs that stratum. Merge levels, or leave "
            "out the part of the population in which it cannot occur."
        )

    def _singular(self, inversion: Inversion, position: int) -> str:
        step, seen = inversion.step, levels_seen(inversion.matrices[position])
        if not seen.any():
            return self._empty(inversion.cells, position)
        place = f"In the stratum {self.stratum(inversion.cells, position)}"
        needs = f"the hidden {listed(step.hidden)} needs {inversion.rank}"
        sides = [listed(step.outcome_proxies), listed(step.treatment_proxies)]
        if seen.min() < inversion.rank:
            return (
                f"{place}, the rows hold {plural(seen.min(), 'level')} of {sides[seen.argmin()]}: too few, as "
                f"{needs}. Add a proxy, or merge strata."
            )
        return (
            f"{place}, the table of {sides[0]} by {sides[1]} is singular: it has rank "
            f"{inversion.scores.ranks[position]}, and {needs}. Use proxies that are more closely related."
        )
