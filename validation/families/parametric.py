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

from ..design import Ablation, Design
from .linear import often_zero, varying_confounding

TITLE = "Weights, ratios, survival and time"
RUNS = 200
SIZES = {2_000: RUNS, 50_000: 100}
CURVE_TIMES = (0.5, 1.5)
LARGEST_LOG = np.log(np.finfo(float).max)


def design(method, name, simulate, kind="valid", runs=RUNS, keywords=None, **settings):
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


def table(effect, **columns):
    """Each column's first letter gives its role."""
    roles = {"treatment_proxies": "z", "outcome_proxies": "w", "covariates": "x"}
    roles = {role: [name for name in columns if name[0] == letter] for role, letter in roles.items()}
    roles |= {"outcome": "y", "treatment": "a"} | ({"event": "event"} if "event" in columns else {})
    return Simulation(pd.DataFrame(columns), roles, effect)


def frailty(seed, n, outcome):
    """A skewed confounder, assignment by a probit, and age acting on a curve: no bridge is linear."""
    rng = np.random.default_rng(seed)
    u, age = (rng.chisquare(8, n) - 8) / 4, rng.uniform(30, 90, n)
    bend, ended = np.cos(age / 10), {}
    a = 0.6 * u + 0.4 * bend + rng.standard_normal(n) > 0.5
    if outcome == "cost":
        effect, y = 0.5, 0.5 * a + np.logaddexp(0, 2 * u) + bend + rng.standard_normal(n)
    elif outcome == "count":
        effect, y = 1.2, rng.poisson(1.2**a * np.exp(0.4 * bend) * (0.5 + np.exp(0.6 * u)))
    elif outcome == "time":
        time = rng.exponential(1 / (0.3 + 0.2 * a + 0.2 * bend + 0.3 * np.logaddexp(0, 2 * u)))
        effect, y, ended = 0.2, time.clip(max=2), {"event": time < 2}
    else:
        effect, y = 1.5, rng.random(n) < expit(np.log(1.5) * a - 1.5 + 0.9 * u + 0.6 * bend)
    z, w = u + 0.8 * rng.standard_normal((2, n))
    return table(effect, y=y, a=a, x=age, z=z, w=w, **ended)


def hidden_illness(seed, n, skewed=False):
    """A yes-or-no outcome proxy. The confounder is two-valued or skewed, so A and Z change its spread as well."""
    rng = np.random.default_rng(seed)
    x = rng.standard_normal(n)
    u = 0.3 * x + rng.gamma(2, 0.7, n) - 1.4 if skewed else 2.0 * (rng.random(n) < expit(0.5 * x - 0.4)) - 0.8
    a, w = rng.random((2, n)) < expit([0.8 * u + 0.3 * x, 1.2 * u - 0.4 * x - 0.5])
    y = rng.random(n) < expit(np.log(1.5) * a + 1.1 * u + 0.3 * x - (2.5 if skewed else 0.8))
    return table(1.5, y=y, a=a, x=x, z=u + rng.standard_normal(n), w=w)


def two_illnesses(seed, n):
    """Two rare illnesses confound, and each has a yes-or-no outcome proxy."""
    rng = np.random.default_rng(seed)
    u = 3.0 * (rng.random((2, n)) < 0.15)
    a, w = rng.random(n) < expit(0.8 * u.sum(axis=0) - 0.5), rng.random((2, n)) < expit(0.6 * u - 1)
    y = rng.random(n) < expit(np.log(1.5) * a + 1.2 * u.sum(axis=0) - 3)
    z = u + rng.standard_normal((2, n))
    return table(1.5, y=y, a=a, z1=z[0], z2=z[1], w1=w[0], w2=w[1])


def faint_factor(seed, n):
    """A second factor confounds as much as the first, and one proxy of each kind reflects it faintly."""
    rng = np.random.default_rng(seed)
    u, v, *noise = rng.standard_normal((7, n))
    a, mixed = rng.random(n) < expit(0.8 * u - 0.6 * v), u + 0.35 * v
    proxies = {"z1": u + noise[1], "z2": mixed + noise[2], "w1": u + noise[3], "w2": mixed + noise[4]}
    return table(1.0, y=a + u - v + noise[0], a=a, **proxies)


def score_as_proxy(seed, n=10_000):
    """Survival, with a test score as outcome proxy, and a yes-or-no treatment proxy that can support no bend."""
    rng = np.random.default_rng(seed)
    z = 2.0 * (rng.random(n) < 0.4)
    a = rng.random(n) < expit(1.2 * z - 1.8)
    u = 0.4 * a + z + 0.5 * rng.random(n)
    time = rng.exponential(1 / (0.1 + 0.2 * a + 0.4 * u))
    return table(0.2, y=time.clip(max=3), event=time < 3, a=a, z=z, w=np.round(8 * (u + rng.random(n))))


def rare_deaths(seed, n):
    """One row in twenty-five is treated, and those have a death or two between them for each 2,000 rows."""
    rng = np.random.default_rng(seed)
    u, z, w = rng.random((3, n))
    a = rng.random(n) < 0.02 + 0.04 * u
    time, end = rng.exponential(1 / (0.01 + 0.02 * u)), rng.uniform(0.5, 1.5, n)
    return table(0.0, y=np.minimum(time, end), event=time < end, a=a, z=u + z / 2, w=u + w / 2)


def responders(seed, n):
    """Two periods, in each of which the effect grows with a skewed confounder that the first treatment lowers."""
    rng = np.random.default_rng(seed)
    u, a, columns, y = np.zeros(n), np.zeros(n), {}, rng.standard_normal(n)
    for t in range(2):
        u = (0.6 - 0.3 * a) * u + rng.gamma(3, 0.4, n)
        a = rng.random(n) < expit(-3 + 0.9 * u + a)
        columns |= {f"a{t}": a, f"z{t}": rng.poisson(3 * u), f"w{t}": u + 0.6 * rng.standard_normal(n)}
        y += (0.6 + 0.8 * a) * u
    periods = [pc.Period(treatment=f"a{t}", treatment_proxies=f"z{t}", outcome_proxies=f"w{t}") for t in range(2)]
    effect = 1.4 * (1.2 + 1.56) - 0.6 * (1.2 + 1.92)
    return Simulation(pd.DataFrame(columns).assign(y=y), {"outcome": "y", "periods": periods}, effect)


def mistyped(seed, column):
    simulation = count_proxies(seed=seed, proxy="linear")
    simulation.data.loc[0, column] = 25.0
    return simulation


def curved_over_time(seed):
    """Adds A₀ W₀², which no linear bridge follows. W₀ has mean −0.3075 and variance 0.538125."""
    study = longitudinal_proxies(seed=seed)
    return replace(study, data=study.data.eval("y = y + a0 * w0**2"), effect=study.effect + 0.3075**2 + 0.538125)


def longitudinal(method, *arguments, **settings):
    found = design(method, *arguments, function="proximal_longitudinal", **settings)
    return replace(found, method=f"longitudinal {method}")


robust = partial(design, "doubly-robust")
ratio = partial(design, score=on_log_scale)
ON_A_LINE = {"safeguards": ["no-ladder"]}

DESIGNS = [
    robust("both bridges right", two_bridges),
    robust("outcome bridge wrong: a curve, no ladder", partial(two_bridges, curvature=1.0), keywords=ON_A_LINE),
    robust("treatment bridge wrong", two_bridges, keywords=wrong("treatment", ("z", "w"))),
    robust("effect on the treated", two_bridges, keywords={"estimand": "att"}),
    *robust("skewed confounder, both bridges curved", partial(frailty, outcome="cost")).at_sizes(SIZES),
    *robust(
        "proxies below a limit of detection", partial(often_zero, kind="below a limit of detection"), "weak"
    ).at_sizes(SIZES),
    *robust("a faint second factor", faint_factor, "weak").at_sizes(SIZES),
    *robust("confounding varies by site", partial(varying_confounding, kind="by site")).at_sizes(SIZES),
    robust("redundant proxies", partial(linear_proxies, treatment_proxies=2, outcome_proxies=2)),
    robust("40 clusters", partial(linear_proxies, clusters=40)),
    robust("sampling weights", partial(linear_proxies, modification=1.0, oversample=True)),
    robust("weak proxies", partial(two_bridges, strength=0.25), "weak"),
    design("ipw", "irrelevant proxies, strong confounding", partial(linear_proxies, strength=0.0), "weak"),
    ratio("log-linear", "count proxy", count_proxies),
    ratio("log-linear", "overdispersed rates", partial(count_proxies, proxy="linear", dispersion=1, person_time=True)),
    *ratio("log-linear", "skewed confounder, curves", partial(frailty, outcome="count")).at_sizes(SIZES),
    ratio("log-linear", "clinics, rare events, five proxies", clinics),
    ratio("log-linear", "one mistyped W", partial(mistyped, column="w"), "broken"),
    ratio("log-linear", "weak proxies", partial(count_proxies, strength=0.1), "weak"),
    ratio("log-linear", "one Z of three causes Y", partial(clinics, direct=0.5), "broken"),
    ratio("logistic", "binary proxy", binary_proxies),
    *ratio("logistic", "skewed confounder, curves", partial(frailty, outcome="death")).at_sizes(SIZES),
    *ratio("logistic", "binary proxy, two-valued confounder", hidden_illness).at_sizes(SIZES),
    *ratio("logistic", "binary proxy, skewed confounder", partial(hidden_illness, skewed=True)).at_sizes(SIZES),
    ratio("logistic", "weak proxies", partial(binary_proxies, strength=0.1), "weak"),
    design("additive-hazards", "one cause", survival_proxies),
    design(
        "additive-hazards", "competing risks: incidence", partial(survival_proxies, competing=True), score=incidences
    ),
    design("additive-hazards", "tied times, sampling weights", tied_and_sampled),
    *design("additive-hazards", "skewed confounder, curves", partial(frailty, outcome="time")).at_sizes(SIZES),
    *design("additive-hazards", "rare deaths in a small arm", rare_deaths).at_sizes({2_000: RUNS, 10_000: RUNS}),
    design("additive-hazards", "weak proxies", partial(survival_proxies, strength=0.05), "weak"),
    longitudinal("doubly-robust", "two periods", longitudinal_proxies),
    longitudinal(
        "doubly-robust", "two periods, outcome bridges wrong: a curve, no ladder", curved_over_time, keywords=ON_A_LINE
    ),
    *longitudinal("doubly-robust", "two periods, varying effect", responders).at_sizes(SIZES),
    longitudinal("g-formula", "three periods", partial(longitudinal_proxies, 8000, periods=3), runs=100),
    longitudinal("ipw", "two periods, weak proxies", partial(longitudinal_proxies, strength=0.3), "weak", 100),
]

ABLATIONS = [
    Ablation(
        "own-slopes", longitudinal("g-formula", "two periods, varying effect", partial(responders, n=10_000), runs=100)
    ),
    Ablation(
        "nearest-weights", robust("proxies too weak for weights", partial(linear_proxies, strength=0.3), runs=100)
    ),
    Ablation("count-links", design("additive-hazards", "a test score as proxy", score_as_proxy, runs=100)),
    Ablation("changing-spread", *ratio("logistic", "two rare illnesses", two_illnesses).at_sizes({200_000: 50})),
]
