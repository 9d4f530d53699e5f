"""Categorical data from causal graphs with hidden nodes."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from string import ascii_letters

import numpy as np
import pandas as pd
from scipy.special import expit

from ..errors import DataError
from ..numerics.arrays import Array
from .simulation import Simulation

# Each node's intercept and its parents' coefficients, on the logit scale; parents count as −1 or 1.
# Causes come before their effects. Names that start with U are hidden, and those with A are treatments.
_EXAMPLES: dict[str, dict[str, tuple[float, dict[str, float]]]] = {
    "back-door": {"X": (0, {}), "A": (-0.2, {"X": 0.8}), "Y": (0, {"A": 0.5, "X": 0.9})},
    "front-door": {"U": (0, {}), "A": (0, {"U": 0.9}), "M": (-0.2, {"A": 1.0}), "Y": (0, {"M": 0.8, "U": 0.9})},
    "napkin": {
        "U1": (0, {}),
        "U2": (0, {}),
        "V": (0, {"U1": 1.0, "U2": 1.0}),
        "Z": (0, {"V": 0.8}),
        "A": (0, {"Z": 0.7, "U1": 0.9}),
        "Y": (0, {"A": 0.5, "U2": 1.0}),
    },
    "proximal": {
        "U": (0, {}),
        "X": (0.3, {}),
        "Z": (0, {"U": 1.5, "X": 0.2}),
        "W": (-0.2, {"U": 1.5, "X": -0.2}),
        "A": (0, {"U": 0.6, "Z": 0.3, "X": 0.3}),
        "Y": (0, {"A": 0.5, "U": 0.9, "W": 0.2, "X": 0.4}),
    },
    "proximal-front-door": {
        "U": (0, {}),
        "Z": (0, {"U": 1.5}),
        "A": (0, {"U": 0.6, "Z": 0.3}),
        "M": (0, {"A": 0.6, "Z": 0.3}),
        "W": (0, {"U": 1.5, "M": 0.3}),
        "Y": (0, {"A": 0.3, "M": 0.5, "W": 0.2, "U": 0.9}),
    },
    "two-periods": {
        "U0": (0, {}),
        "Z0": (0, {"U0": 2.0}),
        "W0": (0, {"U0": 2.0}),
        "A0": (0, {"U0": 0.4, "Z0": 0.2}),
        "U1": (0, {"U0": 0.3, "A0": 0.3}),
        "Z1": (0, {"U1": 2.0, "U0": 0.2, "Z0": 0.1, "A0": 0.1}),
        "W1": (0, {"U1": 2.0, "U0": 0.2, "W0": 0.1, "A0": 0.1}),
        "A1": (0, {"U1": 0.4, "U0": 0.2, "Z0": 0.1, "Z1": 0.2, "A0": 0.3}),
        "Y": (0, {"A0": 0.3, "A1": 0.4, "U0": 0.6, "U1": 0.6, "W0": 0.1, "W1": 0.1}),
    },
}
# Random tables are Dirichlet draws that favour strong dependence, lifted so that no cell is near zero.
CONCENTRATION, FLOOR = 0.6, 0.03
# The first hidden node of a random graph causes most nodes, so that bridges are often needed and possible.
CONFOUNDER_EDGE_CHANCE = 0.85
# The whole law is held in memory, to compute the true effect.
MAX_CELLS = 2**22


def graph_example(name: str = "proximal", n: int | None = 2000, *, seed: int = 0, strength: float = 1.0) -> Simulation:
    """Binary data from a well-known graph, for `pc.identify(**sim.roles).estimate(sim.data)`.

    The effect is that of setting every treatment to 1 rather than 0. `truth["law"]` holds
    p(Y | do(treatments)), with an axis for each treatment and then one for the outcome.

    Args:
        name: "back-door", "front-door", "napkin", "proximal", "proximal-front-door" or "two-periods".
            "napkin" is V → Z → A → Y, where hidden causes tie V to A and to Y: identified, but by no adjustment.
        n: The number of rows. `None` gives the population: one row a cell, with its `probability`.
        seed: Fixes the sample.
        strength: Multiplies the effect of the hidden nodes on each treatment proxy.
    """
    if name not in _EXAMPLES:
        raise DataError(f"There is no example {name!r}; choose from {', '.join(map(repr, _EXAMPLES))}.")
    parents, tables = {}, {}
    for node, (intercept, slopes) in _EXAMPLES[name].items():
        factors = [strength if node[0] + parent[0] == "ZU" else 1 for parent in slopes]
        signs = 2 * np.indices((2,) * len(slopes)) - 1
        chance = expit(intercept + np.tensordot(np.multiply(factors, list(slopes.values())), signs, axes=1))
        parents[node], tables[node] = list(slopes), np.stack([1 - chance, chance], axis=-1)
    treatments, hidden = ([node for node in parents if node[0] == letter] for letter in "AU")
    return _Network(parents, tables).simulation(treatments, "Y", hidden, n, np.random.default_rng(seed))


def random_graph(
    n: int | None = None,
    *,
    seed: int = 0,
    observed: int = 5,
    hidden: int = 1,
    treatments: int = 1,
    most_levels: int = 2,
    edge_chance: float = 0.3,
) -> Simulation:
    """A random graph with random probability tables. Its effect may or may not be identified.

    The effect is that of each treatment's last level against its first, on the mean of the
    outcome's codes 0, 1, …; `truth["law"]` is as in `graph_example`.

    Args:
        n: The number of rows. `None` gives the population: one row a cell, with its `probability`.
        seed: Fixes the graph, its tables and the sample.
        observed: The number of measured nodes, V1, V2, …. The outcome is one of the last two.
        hidden: The number of hidden nodes, U1, U2, …. The first has no cause and confounds most nodes.
        treatments: How many nodes are set. Each causes the outcome directly.
        most_levels: Each node has from two to this many levels.
        edge_chance: The chance of every other edge.
    """
    if not 1 <= treatments < observed or hidden < 1 or most_levels < 2:
        raise DataError("A random graph needs a hidden node, a treatment, an outcome, and at least two levels.")
    rng = np.random.default_rng(seed)
    seen, unseen = [f"V{i + 1}" for i in range(observed)], [f"U{i + 1}" for i in range(hidden)]
    order = [unseen[0], *seen]
    for node in unseen[1:]:
        order.insert(rng.integers(1, len(order) - 1), node)
    last = rng.integers(max(observed - 2, treatments), observed)
    chosen = [seen[i] for i in sorted(rng.choice(last, treatments, replace=False))]
    parents: dict[str, list[str]] = {node: [] for node in order}
    for cause, node in combinations(order, 2):
        chance = CONFOUNDER_EDGE_CHANCE if cause == unseen[0] else edge_chance
        if rng.random() < chance or (cause in chosen and node == seen[last]):
            parents[node].append(cause)
    levels = {node: int(rng.integers(2, most_levels + 1)) for node in order}
    if math.prod(levels.values()) > MAX_CELLS:
        raise DataError(f"The graph's law would have more than {MAX_CELLS:,} cells. Use fewer nodes or levels.")
    tables = {}
    for node, causes in parents.items():
        draws = rng.dirichlet([CONCENTRATION] * levels[node], [levels[cause] for cause in causes]) + FLOOR
        tables[node] = draws / draws.sum(axis=-1, keepdims=True)
    return _Network(parents, tables).simulation(chosen, seen[last], unseen, n, rng)


@dataclass(frozen=True)
class _Network:
    """`tables[node]` has an axis for each of the node's parents, then one for the node."""

    parents: Mapping[str, Sequence[str]]
    tables: Mapping[str, Array]

    def law(self, nodes: Sequence[str], fixed: Sequence[str] = ()) -> Array:
        """p(nodes | do(fixed)): the product of every table but those of the fixed nodes."""
        letters = dict(zip(self.parents, ascii_letters, strict=False))

        def axes(*names: str) -> str:
            return "".join(letters[name] for name in names)

        every, joint = axes(*letters), np.ones([table.shape[-1] for table in self.tables.values()])
        for node, table in self.tables.items():
            if node not in fixed:
                joint = np.einsum(f"{every},{axes(*self.parents[node], node)}->{every}", joint, table)
        return np.asarray(np.einsum(f"{every}->{axes(*fixed, *nodes)}", joint))

    def simulation(
        self, treatments: list[str], outcome: str, hidden: list[str], n: int | None, rng: np.random.Generator
    ) -> Simulation:
        seen = [node for node in self.parents if node not in hidden]
        shares, law = self.law(seen), self.law([outcome], treatments)
        cells = np.arange(shares.size) if n is None else rng.choice(shares.size, n, p=shares.ravel())
        data = pd.DataFrame(dict(zip(seen, np.unravel_index(cells, shares.shape), strict=True)))
        edges = [f"{cause} -> {node}" for node, causes in self.parents.items() for cause in causes]
        roles = {
            "graph": "dag { " + "; ".join([*self.parents, *edges]) + " }",
            "treatment": treatments[0] if len(treatments) == 1 else treatments,
            "outcome": outcome,
            "hidden": hidden,
            "levels": {node: table.shape[-1] for node, table in self.tables.items() if table.shape[-1] > 2},
        }
        means = (law @ np.arange(law.shape[-1])).ravel()
        table = data.assign(probability=shares.ravel()) if n is None else data
        return Simulation(table, roles, float(means[-1] - means[0]), {"law": law})
