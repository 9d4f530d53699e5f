from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
from scipy.special import expit

import proxicausal as pc
from proxicausal.datasets import Simulation, linear_proxies
from proxicausal.datasets.parametric import (
    binary_proxies,
    count_proxies,
    longitudinal_proxies,
    survival_proxies,
    two_bridges,
)

from ..design import Design

TITLE = "Weights, ratios, survival and time"
RUNS, FEWER_RUNS = 1200, 300
ROLES = {"outcome": "y", "treatment": "a", "treatment_proxies": "z", "outcome_proxies": "w", "covariates": "x"}
CURVE_TIMES = (0.5, 1.5)
LARGEST_LOG = np.log(np.finfo(float).max)


def design(method, name, simulate, kind="valid", runs=FEWER_RUNS, keywords=None, **settings):
    return Design(method, name, simulate, kind, keywords={"method": method, **(keywords or {})}, runs=runs, **settings)


def wrong(bridge, proxies):
    return {"method": pc.bridges.DoublyRobust(**{f"omit_from_{bridge}_bridge": proxies})}


def on_log_scale(result, simulation):
    """Ratios are judged by their logarithms, so that a set which reaches 0 counts as unbounded."""
    effect = result.effects[0]
    with np.errstate(divide="ignore"):
        pieces = np.log(effect.inference.confidence_set)
    # A ray that starts beyond floating point is stored as (0, 0) or (inf, inf).
    pieces = np.clip(pieces, [-np.inf, -LARGEST_LOG], [LARGEST_LOG, np.inf])
    return [(effect.extra["log_estimate"], pieces, np.log(simulation.effect))]


def incidences(result, simulation):
    table = result.cumulative_incidence(CURVE_TIMES)
    truth = simulation.truth["incidence"]
    return [
        (row.estimate, [(row.conf_low, row.conf_high)], truth(row.treatment, row.time)[int(row.cause) - 1])
        for row in table.itertuples()
    ]


def clinics(seed, n=3000, direct=0.0):
    """Rare events in 60 clinics that share part of a skewed confounder; three Z, two redundant W, a text covariate."""
    rng = np.random.default_rng(seed)
    clinic, region = rng.integers(60, size=n), rng.choice(list("abcde"), n, p=[0.5, 0.3, 0.15, 0.045, 0.005])
    z = rng.standard_normal((3, n))
    a = rng.random(n) < expit(0.6 * z[0] - 0.5 + 0.5 * rng.standard_normal(60)[clinic])
    u = 0.5 * a + 0.4 * z.sum(axis=0) + 0.3 * rng.standard_normal(60)[clinic] + 0.3 * rng.exponential(size=n)
    columns = {"a": a, "clinic": clinic, "region": region, "z1": z[0], "z2": z[1], "z3": z[2]}
    columns |= {"visits": rng.poisson(np.exp(0.5 * u)), "marker": 70 - 8 * (u + rng.laplace(size=n))}
    columns["y"] = rng.poisson(np.exp(-2 - 0.4 * a + 0.6 * u + 0.3 * (region == "b") + direct * z[0]))
    roles = {"treatment_proxies": ["z1", "z2", "z3"], "outcome_proxies": ["visits", "marker"], "covariates": "region"}
    return Simulation(
        pd.DataFrame(columns), roles | {"outcome": "y", "treatment": "a", "cluster": "clinic"}, np.exp(-0.4)
    )


def tied_and_sampled(seed):
    """Heavy ties, and rows with an event kept twice as often as the others."""
    simulation = survival_proxies(4000, seed=seed)
    data = simulation.data.assign(time=lambda d: np.ceil(d.time * 48) / 48, weight=lambda d: 3.0 - 1.5 * d.event)
    kept = np.random.default_rng([seed, 1]).random(len(data)) * data.weight < 1
    return replace(simulation, data=data[kept], roles={**simulation.roles, "weights": "weight"})


def varying_effect(seed, n=4000):
    """The effect grows with X and U, and treatment is likeliest at both ends of X, so no shared bridge is right."""
    rng = np.random.default_rng(seed)
    x, u, *noise = rng.standard_normal((5, n))
    a = rng.random(n) < expit(0.6 * u + 0.4 * x + 0.4 * x**2 - 1.2)
    y = a * (1 + 2 * x + u) + u + x + noise[0]
    data = pd.DataFrame({"y": y, "a": a, "x": x, "z": u + 0.7 * noise[1], "w": u + 0.7 * noise[2]})
    return Simulation(data, ROLES, 1.0)


def whole_numbers(seed, n=4000, score=True):
    """A skewed confounder, whose outcome proxy is a test score that is linear in it, or else a count."""
    rng = np.random.default_rng(seed)
    x, z = rng.standard_normal(n), rng.exponential(size=n)
    a = rng.random(n) < expit(1.5 * z - 2)
    u = 0.5 * a + 0.8 * z + 0.5 * rng.random(n)
    w = np.round(10 * (u + rng.random(n))) if score else rng.poisson(np.exp(0.5 * u))
    y = rng.poisson(np.exp(0.3 * a + 0.4 * u + 0.2 * x))
    return Simulation(pd.DataFrame({"y": y, "a": a, "x": x, "z": z, "w": w}), ROLES, np.exp(0.3))


def mistyped(seed):
    simulation = count_proxies(seed=seed)
    simulation.data.loc[0, "z"] = 25.0
    return simulation


longitudinal = partial(design, function="proximal_longitudinal")
ratio = partial(design, score=on_log_scale)
OVER_TIME = ("z0", "z1", "w0", "w1")

DESIGNS = [
    design("doubly-robust", "both bridges right", two_bridges, runs=RUNS),
    design("doubly-robust", "outcome bridge wrong", two_bridges, runs=RUNS, keywords=wrong("outcome", ("z", "w"))),
    design("doubly-robust", "treatment bridge wrong", two_bridges, runs=RUNS, keywords=wrong("treatment", ("z", "w"))),
    design("doubly-robust", "effect on the treated", two_bridges, runs=RUNS, keywords={"estimand": "att"}),
    design("doubly-robust", "outcome curved in U", partial(two_bridges, curvature=2.0)),
    design("doubly-robust", "varying effect, treatment bridge wrong", varying_effect),
    design("doubly-robust", "redundant proxies", partial(linear_proxies, treatment_proxies=2, outcome_proxies=2)),
    design("doubly-robust", "40 clusters", partial(linear_proxies, clusters=40)),
    design("doubly-robust", "sampling weights", partial(linear_proxies, modification=1.0, oversample=True)),
    design("doubly-robust", "weak proxies", partial(two_bridges, strength=0.25), "weak"),
    design("doubly-robust", "irrelevant proxies", partial(two_bridges, strength=0.0), "weak"),
    design("ipw", "both bridges right", two_bridges, runs=RUNS),
    design("ipw", "weak proxies", partial(linear_proxies, strength=0.3), "weak"),
    design("ipw", "irrelevant proxies, strong confounding", partial(linear_proxies, strength=0.0), "weak"),
    ratio("log-linear", "count proxy", count_proxies, runs=RUNS),
    ratio("log-linear", "overdispersed rates", partial(count_proxies, proxy="linear", dispersion=1, person_time=True)),
    ratio("log-linear", "clinics, rare events, five proxies", clinics),
    ratio("log-linear", "a test score as proxy", whole_numbers),
    ratio("log-linear", "one mistyped Z", mistyped, "broken"),
    ratio("log-linear", "weak proxies", partial(count_proxies, strength=0.1), "weak"),
    ratio("log-linear", "irrelevant proxies", partial(count_proxies, strength=0.0), "weak"),
    ratio("log-linear", "one Z of three causes Y", partial(clinics, direct=0.5), "broken"),
    ratio("logistic", "binary proxy", binary_proxies, runs=RUNS),
    ratio("logistic", "proxy with three grades", partial(binary_proxies, levels=3)),
    ratio("logistic", "weak proxies", partial(binary_proxies, strength=0.1), "weak"),
    design("additive-hazards", "one cause", survival_proxies, runs=RUNS),
    design(
        "additive-hazards", "competing risks: incidence", partial(survival_proxies, competing=True), score=incidences
    ),
    design("additive-hazards", "tied times, sampling weights", tied_and_sampled),
    design("additive-hazards", "weak proxies", partial(survival_proxies, strength=0.05), "weak"),
    *(
        longitudinal(name, "two periods", longitudinal_proxies, runs=RUNS)
        for name in ("doubly-robust", "g-formula", "ipw")
    ),
    *(
        longitudinal(
            "doubly-robust", f"two periods, {each} bridges wrong", longitudinal_proxies, keywords=wrong(each, OVER_TIME)
        )
        for each in ("outcome", "treatment")
    ),
    longitudinal("doubly-robust", "three periods", partial(longitudinal_proxies, 8000, periods=3), runs=200),
    longitudinal("g-formula", "three periods", partial(longitudinal_proxies, 8000, periods=3)),
    longitudinal(
        "doubly-robust", "two periods, weak proxies", partial(longitudinal_proxies, strength=0.3), "weak", 150
    ),
]


ABLATIONS = []
