from dataclasses import replace
from functools import cache, partial

import numpy as np
import pandas as pd
from scipy.special import expit

import proxicausal as pc
from proxicausal.datasets import Simulation, cohort_proxies

from ..design import Ablation, Design
from ..pages import Figure

TITLE = "Survival"
RUNS, FIGURE_RUNS = 60, 400
GRID = np.arange(1, 9) / 4
# The truth of a design below is taken from this many rows of potential outcomes, the same in every run.
POPULATION = 2_000_000
ROLES = {"outcome": "time", "event": "event", "treatment": "a", "treatment_proxies": "z", "outcome_proxies": "w"}


def people(rng, n, rate):
    """A skewed confounder, age acting on a curve, and Weibull times under each treatment."""
    u, age, year = (rng.chisquare(8, n) - 8) / 4, rng.uniform(30, 90, n), rng.random(n)
    a = 0.6 * u + 0.4 * np.cos(age / 10) + rng.standard_normal(n) > 0.4
    unit = rng.exponential(size=n) / (rate * np.exp(0.6 * u + 0.4 * np.cos(age / 10) + 0.02 * (age - 60)))
    return u, age, year, a, np.array([unit ** (1 / 1.4), (unit / 0.7) ** (1 / 1.1)])


@cache
def true_effect(rate, treated):
    *_, a, times = people(np.random.default_rng(0), POPULATION, rate)
    return float(np.diff((times[:, a | (not treated)] <= 3).mean(axis=1))[0])


def registry(seed, n=3000, leaving="sick", rate=0.15, treated=False):
    rng = np.random.default_rng(seed)
    u, age, year, a, times = people(rng, n, rate)
    z, w = u + 0.7 * rng.standard_normal((2, n))
    time, entry, roles = np.where(a, times[1], times[0]), 0, {"covariates": ["age"], "horizon": 3}
    if leaving == "curved":  # the oldest and the youngest, and in opposite ways in the two arms
        end = rng.exponential(8 * np.exp(-np.abs(age - 55) / 25 - np.where(a, 0.4, -0.4) * z))
    elif leaving == "visits":  # at yearly visits, which also date the events
        time, end = np.ceil(time), rng.geometric(expit(-1.2 + 0.5 * w - 0.3 * a))
    elif leaving == "calendar":  # the study closes, and the year of enrolment is a covariate
        end, roles["covariates"] = np.minimum(rng.exponential(10, n), 12 - 9.5 * year), ["age", "year"]
    else:
        entry = (leaving == "late") * rng.exponential(1, n) * (rng.random(n) < 0.6)
        end = entry + rng.exponential(6 * np.exp(-0.5 * w - 0.02 * (age - 60)))
    columns = {"time": np.minimum(time, end), "event": time <= end, "a": a, "z": z, "w": w, "age": age, "year": year}
    roles |= {"entry": "entry"} if leaving == "late" else {}
    data = pd.DataFrame(columns).assign(entry=entry)[time > entry]
    return Simulation(data, ROLES | roles | {"estimand": "att" if treated else "ate"}, true_effect(rate, treated))


def in_clinics(seed):
    """Each person is listed twice, and those with the main event are sampled twice as often as the others."""
    simulation = cohort_proxies(4000, seed=seed, dropout=0.5)
    data = simulation.data.assign(weight=lambda d: 2.0 - (d.event == 1), person=lambda d: d.index)
    data = data[np.random.default_rng([seed, 1]).random(len(data)) * data.weight < 1]
    roles = {**simulation.roles, "weights": "weight", "cluster": "person"}
    return replace(simulation, data=pd.concat([data, data]), roles=roles)


def sick_enter_late(seed):
    simulation = cohort_proxies(4000, seed=seed)
    data, rng = simulation.data, np.random.default_rng([seed, 1])
    entry = (rng.random(len(data)) < expit(data.w)) * rng.uniform(0, 1.5, len(data))
    roles = {**simulation.roles, "entry": "entry"}
    return replace(simulation, data=data.assign(entry=entry).query("time > entry"), roles=roles)


def untreated_risk(result, simulation):
    found = result.effects[1].inference
    return [(found.estimate, found.confidence_set, simulation.truth["incidence"](0, 2)[0])]


def early_risk(result, simulation):
    row, incidence = next(result.risk_difference(0.25).itertuples()), simulation.truth["incidence"]
    return [(row.estimate, [(row.conf_low, row.conf_high)], incidence(1, 0.25)[0] - incidence(0, 0.25)[0])]


def without_horizon(seed):
    simulation = cohort_proxies(seed=seed, competing=False)
    return replace(simulation, roles={**simulation.roles, "horizon": None})


design = partial(Design, "survival", runs=RUNS)
DESIGNS = [
    *design("skewed confounder; the sick and the old drop out", registry).at_sizes({500: RUNS, 3000: RUNS, 50_000: 20}),
    design("effect on the treated", partial(registry, treated=True)),
    design("dropout on a curve, opposite in the arms", partial(registry, leaving="curved")),
    design("yearly visits", partial(registry, leaving="visits")),
    design("the study closes; year is a covariate", partial(registry, leaving="calendar")),
    design("delayed entry, and dropout of the sick", partial(registry, leaving="late")),
    design("the sick enter late", sick_enter_late),
    design("about 25 events", partial(registry, rate=0.002)),
    design("sampling weights and clusters", in_clinics),
]

ABLATIONS = [
    Ablation(
        "delayed-entry",
        design("the sick enter late: risk if untreated", sick_enter_late, runs=30, score=untreated_risk),
    ),
    Ablation("censoring-model", design("dropout follows W", partial(cohort_proxies, dropout=0.5))),
    Ablation(
        "constant-difference",
        Design(
            "additive-hazards",
            "early harm, later benefit: risk difference at 0.25",
            without_horizon,
            runs=30,
            keywords={"method": "additive-hazards"},
            score=early_risk,
        ),
    ),
]


def covered(simulate, seed):
    """The risk difference at the horizon, its band, and the difference in restricted means. A refusal misses."""
    simulation = simulate(seed=seed)
    try:
        fit, truth = pc.proximal(simulation.data, **simulation.roles), simulation.truth
    except pc.NotIdentifiedError:
        return False, False, False
    curve = fit.risk_difference(GRID).head(len(GRID))
    differences = np.array([truth["incidence"](1, time)[0] - truth["incidence"](0, time)[0] for time in GRID])
    return (
        simulation.effect in fit.confidence_set,
        np.all((curve.band_low <= differences) & (differences <= curve.band_high)),
        truth["rmst"](1, 2) - truth["rmst"](0, 2) in fit.rmst().confidence_set[0],
    )


def figures(seed):
    designs = {
        "censoring by arm": {},
        "dropout follows W": {"dropout": 0.5},
        "delayed entry": {"delayed": True},
        "weak proxies": {"strength": 0.08},
    }
    for name, settings in designs.items():
        runs = [covered(partial(cohort_proxies, **settings), seed + i) for i in range(FIGURE_RUNS)]
        shares = 100 * np.mean(runs, axis=0)
        yield Figure(
            f"`cohort_proxies`, {name}: coverage of the difference, its band and RMST ({FIGURE_RUNS} runs)",
            ", ".join(f"{share:.1f}%" for share in shares),
            "93-97%",
            bool(np.all((shares >= 93) & (shares <= 97))),
        )
