from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
from scipy.special import expit

import proxicausal as pc
from proxicausal.datasets import incomplete_proxies

from ..design import Design

TITLE = "Multiple imputation"
ROLES = {"outcome": "y", "treatment": "a", "treatment_proxies": "z", "outcome_proxies": "w"}
IMPUTE = {"missing": "impute"}
FEW = IMPUTE | {"imputations": 5}


def with_holes(simulation, seed, names, driver):
    """Each column loses about a third of its cells, more where the complete column `driver` is high."""
    data, rng = pd.DataFrame(simulation.data), np.random.default_rng([seed, 1])
    chance = expit(-0.8 + 0.8 * (data[driver] - data[driver].mean()) / data[driver].std())
    return replace(
        simulation, data=data.assign(**{name: data[name].mask(rng.random(len(data)) < chance) for name in names})
    )


def varying_effect(seed, n=1000):
    """The effect grows with a covariate and with the confounder; the covariate and both proxies have holes."""
    return with_holes(pc.datasets.linear_proxies(n, seed=seed, modification=1.0), seed, ["x1", "z1", "w1"], "y")


def categories(seed, n=1000):
    """A text covariate that confounds and a yes-or-no outcome proxy both have holes."""
    rng = np.random.default_rng(seed)
    u, site = rng.integers(2, size=n), rng.integers(3, size=n)
    shift = np.array([0, 1, -1])[site]
    a = rng.random(n) < expit(1.5 * u + shift - 0.7)
    columns = {"y": a + 2 * u + shift + rng.standard_normal(n), "a": a, "z": u + rng.standard_normal(n) / 2}
    columns |= {"w": (rng.random(n) < 0.15 + 0.7 * u) * 1.0, "site": np.array(["north", "east", "west"])[site]}
    return with_holes(pc.datasets.Simulation(columns, ROLES | {"covariates": "site"}, 1.0), seed, ["w", "site"], "y")


def treated_clusters(seed, n=1200):
    """Whole sites of 20 are treated, each has a shock of its own, and the outcome has holes."""
    rng = np.random.default_rng(seed)
    site = np.arange(n) // 20
    u, z, w, y = rng.standard_normal((4, n))
    a = site % 2
    u += 0.5 * a
    columns = {"y": a + u + rng.standard_normal(n)[site] + y, "a": a, "z": u + z / 2, "w": u + w / 2, "site": site}
    return with_holes(pc.datasets.Simulation(columns, ROLES | {"cluster": "site"}, 1.0), seed, ["y"], "w")


def curved_covariate(seed, n=2000, hole="y"):
    """Age raises the treatment and the outcome at both its ends, and the outcome or age has holes."""
    rng = np.random.default_rng(seed)
    u, z, w, y = rng.standard_normal((4, n))
    age = rng.uniform(20, 80, n)
    bend = ((age - 50) / 20) ** 2
    a = rng.random(n) < expit(bend + 0.8 * u - 0.7)
    columns = {"y": a + 2 * u + 1.5 * bend + y, "a": a, "z": u + z, "w": u + w, "age": age}
    return with_holes(
        pc.datasets.Simulation(columns, ROLES | {"covariates": "age"}, 1.0), seed, [hole], "w" if hole == "y" else "y"
    )


def dose(seed, n=1000):
    return with_holes(pc.datasets.linear_proxies(n, seed=seed, dose=True, modification=0.5), seed, ["w1"], "y")


def weighted(seed, n=1000):
    study = pc.datasets.linear_proxies(n, seed=seed, oversample=True, modification=1.0)
    return with_holes(study, seed, ["w1"], "y")


def tables(seed, n=3000):
    study = pc.datasets.categorical_proxies(n, seed=seed)
    return with_holes(study, seed, np.atleast_1d(study.roles["outcome_proxies"]).tolist(), study.roles["outcome"])


def survival(seed, n=2000):
    study = pc.datasets.cohort_proxies(n, seed=seed)
    return with_holes(study, seed, np.atleast_1d(study.roles["outcome_proxies"]).tolist(), study.roles["event"])


DESIGNS = [
    *(
        Design(
            method,
            f"Outcome proxy missing, strength {strength}",
            partial(incomplete_proxies, strength=strength),
            "valid" if strength == 1 else "weak",
            keywords=IMPUTE | {"method": method},
            runs=runs,
        )
        for method, strengths, runs in (("2sls", (0, 0.05, 0.15, 1), 500), ("g-formula", (1,), 150))
        for strength in strengths
    ),
    Design("g-formula, 5 tables", "Varying effect; three columns missing", varying_effect, keywords=FEW, runs=80),
    Design("g-formula, rows dropped", "Three columns missing", varying_effect, "broken", runs=80, most_wrong=None),
    Design("g-formula, 5 tables", "Categories missing", categories, keywords=FEW, runs=150),
    Design("g-formula, 5 tables", "Treated clusters; outcome missing", treated_clusters, keywords=FEW, runs=80),
    Design("g-formula, 5 tables", "Curved covariate; outcome missing", curved_covariate, keywords=FEW, runs=80),
    Design(
        "g-formula, 5 tables", "Curved covariate missing", partial(curved_covariate, hole="age"), keywords=FEW, runs=80
    ),
    Design("g-formula, 5 tables", "Dose", dose, keywords=FEW, runs=80),
    Design("g-formula, 5 tables", "Sampling weights", weighted, keywords=FEW, runs=80),
    Design("discrete, 5 tables", "Outcome proxy missing", tables, keywords=FEW | {"method": "discrete"}, runs=80),
    Design("survival, 5 tables", "Outcome proxy missing", survival, keywords=FEW, runs=50),
]
ABLATIONS = []
