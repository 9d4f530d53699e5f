from functools import partial

import numpy as np
import pandas as pd
from scipy.special import expit, logit

import proxicausal as pc
from proxicausal.datasets import Simulation
from proxicausal.datasets.discrete import categorical_proxies

from ..design import CHANCE_ERRORS, Ablation, Design
from ..pages import Figure

TITLE = "Tests of confounding and of no effect"
LEVEL, RUNS, POWER_RUNS = 0.05, 200, 30


def cohort(
    seed, n=4000, treatment="binary", exposed=0.03, controls="rare", count=15, link=0.0, clusters=None, weights=None
):
    """A hidden U moves the treatment, and the controls by `link`. Clusters move both, independently."""
    rng = np.random.default_rng(seed)
    x, u, noise = rng.standard_normal((3, n))
    site = np.arange(n) % (clusters or 1)
    shared = 0.7 * rng.standard_normal((count + 1, clusters or 1))[:, site] * bool(clusters)
    if treatment == "by cluster":
        u = rng.standard_normal(clusters)[site]
        priority = u[:clusters] + noise[:clusters] / 2
        a = (priority > np.quantile(priority, 1 - exposed))[site]
    elif treatment == "dose":
        a = np.exp(0.5 * x + 0.4 * u + 0.6 * noise + shared[0] / 2)
    else:
        a = rng.random(n) < expit(logit(exposed) + 0.3 * x + 0.8 * u + shared[0])
        a = np.where(a, rng.choice(["low", "high"], n), "none") if treatment == "arms" else a
    level = 0.3 * x + link * u + shared[1:]
    values = {
        "rare": lambda: rng.random((count, n)) < expit(np.linspace(-7, -3, count)[:, None] + level),
        "skewed": lambda: np.exp(level + 1.2 * rng.standard_normal((count, n))),
        "normal": lambda: level + rng.standard_normal((count, n)) * np.exp(x / 2),
    }[controls]()
    names = [f"w{j}" for j in range(count)]
    data = pd.DataFrame(values.T * 1.0, columns=names).assign(a=a, x=x, site=site, weight=rng.lognormal(size=n))
    if weights == "by exposure":
        data = data[a | (rng.random(n) < 0.1)].assign(weight=lambda d: np.where(d.a, 1, 10))
    elif weights == "inverse propensity":
        propensity = expit(logit(exposed) + 0.3 * x)
        data["weight"] = 1 / np.where(a, propensity, 1 - propensity)
    elif weights == "by dose":
        data["weight"] *= np.exp(np.log(a) ** 2 / 3)
    elif weights == "dominant":
        data["weight"] = np.where(np.arange(n) == 0, n / 2, 1)
    roles = {"treatment": "a", "outcome_proxies": names, "covariates": "x"}
    return Simulation(data, roles | {"cluster": clusters and "site", "weights": weights and "weight"}, 0.0)


def exposures(seed, **settings):
    """The mirror image: the controls are exposures, and the cohort's treatment is the outcome."""
    simulation = cohort(seed, **settings)
    data = simulation.data.rename(columns={"a": "y"}).assign(a=lambda d: d.index % 2)
    roles = simulation.roles | {"outcome": "y", "treatment_proxies": simulation.roles["outcome_proxies"]}
    return Simulation(data, roles | {"outcome_proxies": None}, 0.0)


def risk_score(seed, n=10_000, dose=False, link=0.0):
    """Six covariates act through one score: on the control's log odds, and on a probit or on the log of a dose."""
    rng = np.random.default_rng(seed)
    covariates, (u, noise) = rng.uniform(-1, 1, (n, 6)), rng.standard_normal((2, n))
    score = covariates @ np.linspace(0.6, 1.4, 6)
    liability = score + 0.7 * (u + noise)
    a, w = np.exp(liability / 3) if dose else liability > 1, rng.random(n) < expit(score - 1 + link * u)
    data = pd.DataFrame(covariates).add_prefix("x")
    return Simulation(data.assign(a=a, w=w), {"treatment": "a", "outcome_proxies": "w", "covariates": list(data)}, 0.0)


def tables(seed, n=2000, effect=0.0, dominant=False, **settings):
    simulation = categorical_proxies(n, seed=seed, effect=effect, **settings)
    data = simulation.data.assign(weight=np.where(np.arange(n) == 0, n / 5, 1))
    return Simulation(data, simulation.roles | {"weights": "weight" if dominant else None}, 0.0)


def graded_costs(seed, n=2000, effect=0.0, grades=4, treated=1.0, skew=0.0):
    """Proxies in `grades` bands of a confounder, which is continuous unless they are binary."""
    rng = np.random.default_rng(seed)
    u, noise = rng.standard_normal(n), rng.standard_normal((3, n))
    u = np.sign(u) if grades == 2 else u
    z, w = (pd.qcut(u + 0.6 * each, grades, labels=False) for each in noise[:2])
    a = rng.random(n) < treated * expit(0.8 * u)
    y = u + (np.exp(skew * noise[2]) if skew else 1.5 * noise[2])
    y += effect * y.std() * a
    roles = {"outcome": "y", "treatment": "a", "treatment_proxies": "z", "outcome_proxies": "w"}
    return Simulation(pd.DataFrame({"y": y, "a": a, "z": z, "w": w}), roles, 0.0)


def decision(result, simulation):
    """A test has no interval, so a rejection counts as a miss."""
    return [(result.p_value, [(-np.inf, np.inf)] if result.p_value >= LEVEL else [], 0.0)]


def every_association(result, simulation):
    return [(each.inference.estimate, each.inference.confidence_set, 0.0) for each in result.effects if not each.reason]


# Each design, and the link to the confounder at which its power is measured.
CONTROLS = {
    "50 rare controls, 3% exposed": (partial(cohort, count=50), 0.5),
    "500 rare controls, 1% exposed": (partial(cohort, n=1500, count=500, exposed=0.01), 0.5),
    "50,000 rows, a normal control": (partial(cohort, n=50_000, count=1, exposed=0.5, controls="normal"), 0.05),
    "100 rows": (partial(cohort, n=100, count=3, exposed=0.3, controls="normal"), 0.8),
    "log-normal weights": (partial(cohort, weights="log-normal"), 0.8),
    "the exposed oversampled": (partial(cohort, n=20_000, count=10, weights="by exposure"), 0.5),
    "inverse propensity weights": (partial(cohort, weights="inverse propensity"), 0.5),
    "one row with a third of the weight": (partial(cohort, exposed=0.3, weights="dominant"), 0.5),
    "12 clusters": (partial(cohort, clusters=12), 0.8),
    "40 clusters, weights": (partial(cohort, exposed=0.3, clusters=40, weights="log-normal"), 0.4),
    "4 of 40 whole clusters exposed": (partial(cohort, treatment="by cluster", exposed=0.1, clusters=40), 0.5),
    "6 of 12 whole clusters exposed": (partial(cohort, treatment="by cluster", exposed=0.5, clusters=12), 0.5),
    "a skewed dose": (partial(cohort, treatment="dose"), 0.2),
    "a skewed dose and controls": (partial(cohort, n=500, treatment="dose", controls="skewed", count=10), 0.3),
    "weights that depend on the dose": (partial(cohort, treatment="dose", weights="by dose", count=10), 0.5),
    "six covariates, a probit treatment": (risk_score, 0.2),
    "six covariates, a log-linear dose": (partial(risk_score, dose=True), 0.2),
    "three arms": (partial(cohort, treatment="arms"), 0.5),
    "skewed controls, 3% exposed": (partial(cohort, n=1000, controls="skewed", count=10), 0.3),
    "20 rare exposures, a rare outcome": (partial(exposures, count=20), 0.8),
    "20 rare exposures, a skewed outcome": (partial(exposures, count=20, treatment="dose"), 0.3),
}
TABLES = {
    "binary proxies": tables,
    "100 rows": partial(tables, n=100),
    "50,000 rows": partial(tables, n=50_000),
    "weak Z": partial(tables, strength=0.3),
    "4 strata, 3 by 3": partial(tables, strata=4, treatment_proxy_levels=3, outcome_proxy_levels=3),
    "20 clusters": partial(tables, clusters=20),
    "one row with a sixth of the weight": partial(tables, dominant=True),
    "a continuous confounder, 4 by 4": graded_costs,
    "a skewed outcome, 4% treated": partial(graded_costs, grades=2, treated=0.08, skew=1.2),
}
control = partial(Design, "negative_control_test", function="negative_control_test", score=every_association, runs=30)
DESIGNS = []
no_effect = partial(Design, "no_effect_test", function="no_effect_test", score=decision, runs=RUNS)
SKEWED = "a skewed outcome, 4% treated"
ABLATIONS = [
    Ablation("randomisation", control("50 rare controls, 3% exposed", partial(cohort, count=50))),
    Ablation("curved-index", control("six covariates, a probit treatment", partial(risk_score, n=50_000))),
    Ablation("unseen-tail", no_effect(SKEWED, TABLES[SKEWED])),
]


def rejections(test, simulate, first_seed, runs):
    """The share of samples in which the test rejects, and the share that it refuses."""
    p_values = np.full(runs, np.nan)
    for i in range(runs):
        simulation = simulate(seed=first_seed + i)
        try:
            p_values[i] = test(simulation.data, **simulation.roles).p_value
        except pc.NotIdentifiedError:
            continue
    return np.mean(p_values < LEVEL), np.isnan(p_values).mean()


def size_and_power(test, name, simulate, alternative, first_seed):
    size, refused = rejections(test, simulate, first_seed, RUNS)
    power, _ = rejections(test, partial(simulate, **alternative), first_seed, POWER_RUNS)
    measured = f"size {size:.1%} of {RUNS} runs; power {power:.0%} of {POWER_RUNS}"
    measured += f"; {refused:.0%} refused" if refused else ""
    met = size <= LEVEL + CHANCE_ERRORS * np.sqrt(LEVEL * (1 - LEVEL) / RUNS)
    return Figure(f"`{test.__name__}`: {name}", measured, "size 5% or less, but for chance", bool(met))


def figures(first_seed):
    for name, (simulate, link) in CONTROLS.items():
        yield size_and_power(pc.negative_control_test, name, simulate, {"link": link}, first_seed)
    for name, simulate in TABLES.items():
        yield size_and_power(pc.no_effect_test, name, simulate, {"effect": 1 / 3}, first_seed)
