from collections import Counter
from dataclasses import replace
from functools import partial
from itertools import combinations

import numpy as np
import pandas as pd
from scipy.special import expit

import proxicausal as pc
from proxicausal.datasets.graphs import graph_example, random_graph

from ..design import Design
from ..pages import Figure
from .discrete import FEW_UNITS, faint_class, untreated_class

TITLE = "Identification from a graph"
RANDOM_GRAPHS = 2000
MIXED_GRAPHS = 2000
EXACT = 1e-6
PROXIMAL = "dag { U [latent]; U -> {Z W A Y}; Z -> A; W -> Y; A -> Y }"


def identify_and_estimate(data, **keywords):
    return pc.identify(data=data, **keywords).result


def three_level_proxies(seed, hidden_levels, n=2000):
    """The graph does not say how many levels anything has."""
    rng = np.random.default_rng(seed)
    u = rng.integers(hidden_levels, size=n)
    z, w = (np.where(rng.random(n) < 0.7, u, rng.integers(3, size=n)) for _ in range(2))
    a = rng.random(n) < expit(0.7 * u + 0.2 * z - 0.8)
    y = rng.random(n) < 0.1 + 0.2 * a + 0.45 * (u == 1) + 0.05 * w
    data = pd.DataFrame({"Z": z, "W": w, "A": a, "Y": y})
    return pc.datasets.Simulation(data, {"graph": PROXIMAL, "treatment": "A", "outcome": "Y"}, 0.2)


def fine_proxies(seed, parts=5):
    """Each level of each proxy is split at random, which adds levels and no information."""
    simulation, rng = graph_example("proximal", seed=seed), np.random.default_rng([seed, 1])
    data = simulation.data
    split = {name: data[name] * parts + rng.integers(parts, size=len(data)) for name in "ZW"}
    return replace(simulation, data=data.assign(**split))


def three_covariates(seed, n=2000):
    """Sixteen tables of about 125 rows."""
    rng = np.random.default_rng(seed)
    x = rng.integers(2, size=(3, n))
    u = rng.random(n) < 0.4 + 0.2 * x[0]
    z, w = (rng.random(n) < 0.2 + 0.6 * u for _ in range(2))
    a = rng.random(n) < 0.2 + 0.4 * u + 0.1 * z + 0.03 * x.sum(axis=0)
    y = rng.random(n) < 0.05 + 0.2 * a + 0.5 * u + 0.04 * x.sum(axis=0)
    data = pd.DataFrame({"Z": z, "W": w, "A": a, "Y": y, "X0": x[0], "X1": x[1], "X2": x[2]})
    graph = "U [latent]; U -> {Z W A Y}; Z -> A -> Y; {X0 X1 X2} -> {A Y}; X0 -> U"
    return pc.datasets.Simulation(data, {"graph": graph, "treatment": "A", "outcome": "Y"}, 0.2)


def clustered_survey(seed, clusters=50, size=40):
    """The effect differs between clusters, and rows with W = 1 are sampled twice as often."""
    rng = np.random.default_rng(seed)
    site = np.repeat(np.arange(clusters), size)
    n, effect = len(site), rng.uniform(0, 0.4, clusters)[site]
    u = rng.random(n) < 0.5
    z, w = (rng.random(n) < 0.15 + 0.7 * u for _ in range(2))
    a = rng.random(n) < 0.25 + 0.4 * u + 0.1 * z
    y = rng.random(n) < 0.05 + effect * a + 0.35 * u + 0.2 * w * a
    data = pd.DataFrame({"Z": z, "W": w, "A": a, "Y": y, "site": site, "weight": 2 - w})[w | (rng.random(n) < 0.5)]
    roles = {"graph": PROXIMAL, "treatment": "A", "outcome": "Y", "weights": "weight", "cluster": "site"}
    return pc.datasets.Simulation(data, roles, 0.3)


def varied_graph(seed, n=2000):
    return random_graph(
        n,
        seed=seed,
        observed=4 + seed % 3,
        hidden=1 + seed // 3 % 2,
        most_levels=2 + (seed % 5 < 2),
        treatments=1 + (seed % 7 == 0),
        edge_chance=(0.15, 0.3, 0.5)[seed // 6 % 3],
    )


def solvable_binary_graph(seed, bridged):
    """The first of some random graphs that has a plan, with or without bridges. Many have weak proxies."""
    for attempt in np.random.default_rng(seed).integers(2**62, size=1000):
        simulation = random_graph(2000, seed=attempt)
        plan = pc.identify(**simulation.roles)
        if plan.found and bool(plan.bridges) == bridged:
            return simulation
    raise AssertionError("no graph of the kind was drawn")


def with_wrong_graph(seed):
    """The data come from the proximal front-door graph, where Z affects Y and A affects W."""
    simulation = graph_example("proximal-front-door", seed=seed)
    return replace(simulation, roles=simulation.roles | {"graph": PROXIMAL})


def design(name, simulate, kind="valid", runs=400, **limits):
    return Design("identify", name, simulate, kind, identify_and_estimate, runs=runs, **limits)


def as_graph(simulate, **keywords):
    """A design for `pc.proximal`, with its graph."""
    simulation = simulate(**keywords)
    sampling = {key: name for key, name in simulation.roles.items() if key == "weights"}
    roles = {"graph": PROXIMAL, "treatment": "A", "outcome": "Y", **sampling}
    data = simulation.data.rename(columns={name: name.upper() for name in "yazw"})
    return replace(simulation, data=data.assign(Y=data["Y"].round()), roles=roles)


EXAMPLES = ("back-door", "front-door", "proximal", "proximal-front-door", "two-periods")
DESIGNS = [
    *(design(name, partial(graph_example, name)) for name in EXAMPLES),
    design("two hidden causes, no set to adjust for", partial(graph_example, "napkin")),
    design("three-level proxies, two hidden levels", partial(three_level_proxies, hidden_levels=2)),
    design("three hidden levels, not declared", partial(three_level_proxies, hidden_levels=3)),
    *design("a faint third level", partial(as_graph, faint_class), "weak").at_sizes({2_000: 400, 50_000: 200}),
    *(design(name, partial(as_graph, simulate), "weak") for name, simulate in FEW_UNITS.items()),
    design("half the rows are never treated", partial(as_graph, untreated_class), "broken", runs=200),
    design("ten-level proxies, two hidden levels", fine_proxies, "weak", runs=200),
    design("three binary covariates", three_covariates),
    design("50 clusters and sampling weights", clustered_survey),
    design("random graphs, ordinary plans", partial(solvable_binary_graph, bridged=False)),
    design("random graphs, proximal plans", partial(solvable_binary_graph, bridged=True), "weak"),
    design("proximal, weak Z", partial(graph_example, "proximal", strength=0.1), "weak"),
    design("proximal, Z unrelated to U", partial(graph_example, "proximal", strength=0.0), "weak"),
    design("proximal-front-door, weak Z", partial(graph_example, "proximal-front-door", strength=0.1), "weak"),
    design("two-periods, weak Z", partial(graph_example, "two-periods", strength=0.15), "weak"),
    design("the graph lacks edges (untestable)", with_wrong_graph, "broken", runs=200, most_wrong=None),
]


def mixed_graph(seed, nodes=None):
    """Directed and bidirected edges, a treatment and an outcome."""
    rng = np.random.default_rng(seed)
    names = [f"V{i}" for i in range(nodes or rng.integers(3, 9))]
    directed, bidirected = ([pair for pair in combinations(names, 2) if rng.random() < p] for p in (0.45, 0.25))
    return names, directed, bidirected, names[rng.integers(len(names) - 1)], names[-1]


def our_verdict(names, directed, bidirected, treatment, outcome):
    edges = [f"{a} -> {b}" for a, b in directed] + [f"{a} <-> {b}" for a, b in bidirected]
    return pc.identify(f"dag {{ {' '.join(names + edges)} }}", treatment=treatment, outcome=outcome).found


def y0_verdict(names, directed, bidirected, treatment, outcome):
    from y0.algorithm.identify import identify_outcomes
    from y0.dsl import Variable
    from y0.graph import NxMixedGraph

    graph = NxMixedGraph.from_str_edges(nodes=names, directed=directed, undirected=bidirected)
    return identify_outcomes(graph, Variable(treatment), Variable(outcome)) is not None


def law_error(plan, simulation):
    """The largest error in p(Y | do(A)), from the population's table."""
    found = plan.estimate(simulation.data, weights="probability").distribution()["estimate"]
    return np.abs(found - simulation.truth["law"].ravel()).max()


def figures(first_seed):
    kinds, worst = Counter(), 0.0
    for seed in range(first_seed, first_seed + RANDOM_GRAPHS):
        simulation = varied_graph(seed, n=None)
        plan = pc.identify(**simulation.roles)
        kinds["proximal" if plan.bridges else "ordinary" if plan.found else "none"] += 1
        worst = max(worst, law_error(plan, simulation)) if plan.found else worst
    plans = f"{kinds['ordinary']:,} ordinary plans, {kinds['proximal']:,} proximal, {kinds['none']:,} without"
    what = f"Largest error in the law, population tables of {RANDOM_GRAPHS:,} random graphs ({plans})"
    yield Figure(what, f"{worst:.1e}", f"under {EXACT:g}", worst < EXACT)

    graphs = [mixed_graph(seed) for seed in range(first_seed, first_seed + MIXED_GRAPHS)]
    verdicts = np.array([(our_verdict(*graph), y0_verdict(*graph)) for graph in graphs])
    agreed = int((verdicts[:, 0] == verdicts[:, 1]).sum())
    what = f"Verdicts that agree with y0's, on random mixed graphs ({verdicts[:, 1].sum():,} identified)"
    yield Figure(what, f"{agreed:,} of {MIXED_GRAPHS:,}", "all", agreed == MIXED_GRAPHS)


ABLATIONS = []
