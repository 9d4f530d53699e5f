from dataclasses import replace
from functools import partial

import numpy as np

from proxicausal.datasets import proxy_series, proxy_survey

from ..design import Ablation, Design

TITLE = "Series and surveys"


def unnamed(seed, **settings):
    simulation = proxy_series(seed=seed, **settings)
    return replace(simulation, roles={key: name for key, name in simulation.roles.items() if key != "time"})


def domain(seed):
    simulation = proxy_survey(seed=seed)
    return replace(simulation, roles={**simulation.roles, "subset": "old"}, effect=simulation.truth["old"])


def bootstrap_replicates(seed, replicates=100):
    """Each replicate keeps one of the two PSUs of each stratum, at twice its weight (Rao and Wu 1988)."""
    simulation = proxy_survey(seed=seed)
    data = simulation.data
    kept = np.random.default_rng([seed, 1]).integers(1, 3, (replicates, data.stratum.max() + 1))
    columns = {f"rep{r}": 2 * data.weight * (each[data.stratum] == data.psu) for r, each in enumerate(kept)}
    roles = {key: name for key, name in simulation.roles.items() if key not in ("strata", "cluster")}
    return replace(simulation, data={**data, **columns}, roles=roles | {"replicate_weights": "rep*"})


UNNAMED = Design("g-formula", "AR(0.8) series, `time` not given", unnamed, most_wrong=0.1)
DESIGNS = [
    Design("g-formula", "AR(0.8) series, worth 45 independent rows", partial(proxy_series, 200), "weak", runs=500),
    *Design("g-formula", "AR(0.8) series", proxy_series).at_sizes({1000: 1000, 100_000: 100}),
    Design("2sls", "AR(0.8) series", proxy_series, keywords={"method": "2sls"}),
    *(
        Design(
            name, "AR(0.8) series, two arms", partial(proxy_series, binary=True), keywords={"method": name}, runs=runs
        )
        for name, runs in {"g-formula": 500, "doubly-robust": 200, "kernel": 100}.items()
    ),
    UNNAMED,
    Design(
        "g-formula", "AR(0.4) series, `time` not given", partial(unnamed, persistence=0.4), runs=500, most_wrong=0.1
    ),
    *Design("g-formula", "30 strata of 2 PSUs", proxy_survey).at_sizes({3000: 1000, 100_000: 100}),
    Design("g-formula", "the same, a domain", domain, runs=500),
    Design("g-formula", "the same, 100 replicate weights", bootstrap_replicates, runs=200),
]
ABLATIONS = [Ablation("row-order", replace(UNNAMED, runs=200))]
