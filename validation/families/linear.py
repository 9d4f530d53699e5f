from dataclasses import replace
from functools import partial

import numpy as np

import proxicausal as pc
from proxicausal.datasets import linear_proxies

from ..design import Design
from ..pages import Figure

TITLE = "The linear bridge"
RUNS = 1000
WALD_95 = 1.959964
ROLES = {"outcome": "y", "treatment": "a", "treatment_proxies": "z", "outcome_proxies": "w"}


def with_direct_effect(seed, proxies):
    """The first treatment proxy also causes the outcome."""
    simulation = linear_proxies(seed=seed, treatment_proxies=proxies)
    return replace(simulation, data=simulation.data.eval("y = y + 0.5 * z1"))


def curved_covariate(seed, n=2000):
    """Age raises both the treatment and the outcome at its two ends."""
    rng = np.random.default_rng(seed)
    u, age = rng.standard_normal(n), rng.uniform(20, 80, n)
    bend = ((age - 50) / 20) ** 2
    a = rng.random(n) < 1 / (1 + np.exp(0.7 - bend - 0.8 * u))
    z, w, noise = rng.standard_normal((3, n))
    columns = {"y": a + 2 * u + 1.5 * bend + noise, "a": a, "z": u + z, "w": u + w, "age": age}
    roles = {"outcome": "y", "treatment": "a", "treatment_proxies": "z", "outcome_proxies": "w", "covariates": "age"}
    return pc.datasets.Simulation(columns, roles, 1.0)


def skewed_rare_treatment(seed, n=1500):
    """Skewed confounder, heavy-tailed noise, a categorical covariate, and one row in eight treated."""
    rng = np.random.default_rng(seed)
    u, region = rng.exponential(size=n) - 1, rng.choice(list("abcdef"), n, p=[0.4, 0.3, 0.15, 0.1, 0.04, 0.01])
    a = rng.random(n) < 1 / (1 + np.exp(2.2 - 0.8 * u))
    columns = {"z": 50 + 10 * (u + rng.standard_t(5, n)), "w": u + rng.laplace(size=n), "a": a, "region": region}
    columns["y"] = a * (3 + u) + 2 * u + (region == "b") + rng.standard_t(5, n)
    return pc.datasets.Simulation(columns, ROLES | {"covariates": "region"}, 3.0)


def few_treated_clusters(seed, treated, clusters=40, size=30):
    """A policy that a few sites adopted; each site has a shock of its own."""
    rng = np.random.default_rng(seed)
    site = np.repeat(np.arange(clusters), size)
    a = site < treated
    u, z, w, y = rng.standard_normal((4, len(site)))
    u += 0.5 * a
    columns = {"y": a + 2 * u + rng.standard_normal(clusters)[site] + y, "a": a, "z": u + z, "w": u + w, "site": site}
    return pc.datasets.Simulation(columns, ROLES | {"cluster": "site"}, 1.0)


def heavy_tailed_dose(seed, n=500):
    """A few rows hold most of the dose's variance."""
    u, a, z, w, y = np.random.default_rng(seed).standard_normal((5, n))
    a = np.exp(0.4 * u + 1.4 * a)
    return pc.datasets.Simulation({"y": a + u + 2 * y, "a": a, "z": u + z / 2, "w": u + w / 2}, ROLES, 1.0)


def rare_events(seed, n=2000):
    """The treatment does nothing, and the treated have three or four events between them."""
    rng = np.random.default_rng(seed)
    u, (z, w) = rng.integers(2, size=n), rng.standard_normal((2, n))
    a, y = rng.random(n) < 0.05 + 0.1 * u, rng.random(n) < 0.005 + 0.02 * u
    return pc.datasets.Simulation({"y": y, "a": a, "z": u + z / 2, "w": u + w / 2}, ROLES, 0.0)


VALID = {
    "strong proxies": {},
    "redundant proxies": {"treatment_proxies": 2, "outcome_proxies": 2},
    "two factors": {"treatment_proxies": 2, "outcome_proxies": 2, "second_factor": 1.5},
    "unequal variances": {"unequal_variances": True},
    "40 clusters": {"clusters": 40},
    "15 clusters": {"clusters": 15},
    "effect modification": {"modification": 1.0},
    "sampling weights": {"modification": 1.0, "oversample": True},
    "dose, effect modification": {"dose": True, "modification": 0.5},
    "n = 300, 20 covariates": {"n": 300, "covariates": 20},
}
WEAK = {
    "weak proxies": {"strength": 0.15},
    "irrelevant proxies": {"strength": 0.0},
    "five irrelevant proxies": {"strength": 0.0, "treatment_proxies": 5},
    "ten weak proxies": {"strength": 0.1, "treatment_proxies": 10},
    "second factor barely seen by Z": {"treatment_proxies": 2, "outcome_proxies": 2, "second_factor": 0.05},
}
CONSTANT_EFFECT = ("strong proxies", "unequal variances", "40 clusters", *WEAK)

DESIGNS = [
    Design(method, name, partial(linear_proxies, **settings), kind, keywords={"method": method})
    for method in ("g-formula", "2sls")
    for kind, designs in (("valid", VALID), ("weak", WEAK))
    for name, settings in designs.items()
    if method == "g-formula" or name in CONSTANT_EFFECT
] + [
    Design("g-formula", "skewed confounder, rare treatment", skewed_rare_treatment),
    Design("g-formula", "6 of 40 clusters treated", partial(few_treated_clusters, treated=6)),
    Design("g-formula", "1 of 40 clusters treated", partial(few_treated_clusters, treated=1), "weak"),
    Design("g-formula", "heavy-tailed dose", heavy_tailed_dose),
    Design("g-formula", "rare events", rare_events),
    Design("g-formula", "a covariate acts on a curve", curved_covariate, "broken"),
    Design("g-formula", "two factors, one Z", partial(linear_proxies, outcome_proxies=2, second_factor=0.0), "broken"),
    Design("g-formula", "one Z of three causes Y", partial(with_direct_effect, proxies=3), "broken"),
    Design(
        "g-formula",
        "the only Z causes Y (untestable)",
        partial(with_direct_effect, proxies=1),
        "broken",
        most_wrong=None,
    ),
]


def figures(first_seed):
    errors, widths = [], []
    for seed in range(first_seed, first_seed + RUNS):
        simulation = linear_proxies(seed=seed, treatment_proxies=2, outcome_proxies=2)
        proxies = ["w1"], ["w1", "w2"]
        one, both = (pc.proximal(simulation.data, **simulation.roles | {"outcome_proxies": w}) for w in proxies)
        errors.append([fit.effects[0].inference.estimate - simulation.effect for fit in (one, both)])
        pieces = one.confidence_set
        widths.append((pieces.high - pieces.low) / (2 * WALD_95 * one.effects[0].inference.std_error))
    alone, redundant = np.sqrt(np.mean(np.square(errors), axis=0))
    ratio, width = redundant / alone, float(np.median(widths))
    yield Figure("RMSE with a redundant outcome proxy, over that without", f"{ratio:.2f}", "under 1.10", ratio < 1.1)
    yield Figure("Median width over Wald's, strong proxies", f"{width:.3f}", "under 1.15", width < 1.15)


ABLATIONS = []
