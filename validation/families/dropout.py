from functools import cache, partial

import numpy as np
import pandas as pd
from scipy.special import expit

from proxicausal.datasets import Simulation, cohort_visits, missing_outcomes

from ..design import Design

TITLE = "Death, dropout and missing outcomes"
VISITS = 3
# The truth from this many people has a tenth of the error of the largest sample's estimate.
TRUTH_ROWS = 4_000_000


def _follow(rng, n, dropout, deaths, regime=None):
    """A score that adds up over three visits, and is −4 for the dead. Only a fixed `regime` keeps everyone."""
    u, a, y = rng.standard_normal(n), np.zeros(n), rng.standard_normal(n)
    alive, present, visits = np.ones(n, bool), np.ones(n, bool), []
    for t in range(VISITS):
        x = 0.4 * a + rng.standard_normal(n)
        a = np.full(n, regime) if regime is not None else rng.random(n) < expit(-0.5 + a + 0.6 * u - 0.3 * x)
        z, w = u + 0.3 * a + 0.6 * rng.standard_normal(n), u + 0.3 * x + 0.6 * rng.standard_normal(n)
        y += 0.5 * a + 0.3 * x - (0.6 + 0.3 * a) * u
        died = alive & (rng.random(n) < deaths * expit(-2.5 + 0.7 * u - 0.5 * a))
        if regime is None:
            visits.append(pd.DataFrame({"visit": t, "a": a * 1, "z": z, "w": w, "x": x, "died": died * 1})[present])
        stays = rng.random(n) < expit(2 + 0.3 * x + (0.4 - a) * (w if dropout == "observed" else u))
        alive, present = alive & ~died, present & ~died & stays
        u = 0.7 * u - 0.3 * a + 0.7 * rng.standard_normal(n)
    return np.where(alive, y, -4), present, visits


@cache
def _effect(deaths):
    never, always = (_follow(np.random.default_rng(0), TRUTH_ROWS, "", deaths, regime)[0] for regime in (0, 1))
    return float(np.mean(always - never))


def three_visits(n=6000, *, seed, dropout="observed", deaths=False, with_truth=True):
    y, finished, visits = _follow(np.random.default_rng([seed, 1]), n, dropout, deaths)
    data = pd.concat(visits).rename_axis("person").reset_index()
    known = finished[data.person] | data.groupby("person").died.transform("max").astype(bool)
    roles = {"id": "person", "time": "visit", "treatment": "a", "treatment_proxies": "z", "outcome_proxies": "w"}
    roles |= {"outcome": "y", "covariates": "x", "death": "died", "dropout": dropout}
    return Simulation(data.assign(y=np.where(known, y[data.person], np.nan)), roles, with_truth and _effect(deaths))


def curved_leaving(n=3000, *, seed, product=False):
    """People leave where the effect is largest: at both ends of a covariate, or where two have the same sign."""
    roles, rng = missing_outcomes(1).roles, np.random.default_rng(seed)
    x, other, u, z, w, y = rng.standard_normal((6, n))
    a, shape = rng.random(n) < expit(0.6 * u + 0.3 * x), x * other if product else x**2 - 1
    y = np.where(rng.random(n) < expit(1.2 - 0.8 * shape.clip(-3, 3)), a * (1 + shape / 2) + u + y / 2, np.nan)
    data = pd.DataFrame({"y": y, "a": a * 1, "z": u + 0.6 * z, "w": u + 0.6 * w, "x": x, "other": other})
    return Simulation(data, roles | {"covariates": ["x", "other"]}, 1.0)


def once(method, dropout, name="", kind="valid", runs=300, **settings):
    simulate = partial(missing_outcomes, dropout=dropout, **settings)
    label = f"outcomes missing for {dropout} reasons{name}"
    return Design(method, label, simulate, kind, keywords={"method": method}, runs=runs)


def over_time(method, name, simulate, kind="valid", runs=300):
    return Design(f"longitudinal {method}", name, simulate, kind, "proximal_longitudinal", {"method": method}, runs)


DESIGNS = [
    *(
        design
        for dropout in ("observed", "hidden")
        for design in (
            once("g-formula", dropout, runs=1000),
            once("g-formula", dropout, ", weak proxies", "weak", strength=0.1),
            once("doubly-robust", dropout, runs=200),
        )
    ),
    once("2sls", "observed", runs=200),
    Design("g-formula", "leaving at both ends of a covariate", curved_leaving, runs=100),
    over_time("doubly-robust", "death and dropout", cohort_visits),
    over_time("doubly-robust", "death and dropout", partial(cohort_visits, 50_000), runs=40),
    over_time("doubly-robust", "death and dropout, weak proxies", partial(cohort_visits, strength=0.15), "weak", 200),
    over_time("doubly-robust", "death and dropout, faint proxies", partial(cohort_visits, strength=0.04), "weak", 200),
    over_time("g-formula", "death and dropout", cohort_visits, runs=200),
    over_time("doubly-robust", "three visits, death and dropout", partial(three_visits, deaths=True), runs=100),
    over_time("g-formula", "three visits, hidden dropout", partial(three_visits, dropout="hidden"), runs=100),
]

ABLATIONS = []
