from functools import partial

import numpy as np
from scipy import special

import proxicausal as pc
from proxicausal.datasets import linear_proxies

from ..design import Ablation, Design
from ..pages import Figure

TITLE = "The linear bridge"
RUNS = 400
WALD_95 = 1.959964
ROLES = {"outcome": "y", "treatment": "a", "treatment_proxies": "z", "outcome_proxies": "w"}


def with_direct_effect(seed, proxies, n=2000):
    """The first treatment proxy also causes the treatment and the outcome."""
    rng = np.random.default_rng(seed)
    (u, w, y), z = rng.standard_normal((3, n)), rng.standard_normal((proxies, n))
    z += u
    a = rng.random(n) < special.expit(0.5 * u + 0.5 * z[0])
    named = {f"z{j}": column for j, column in enumerate(z)}
    columns = {"y": a + u + 0.5 * z[0] + y, "a": a, "w": u + w, **named}
    return pc.datasets.Simulation(columns, ROLES | {"treatment_proxies": list(named)}, 1.0)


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


def _one_factor(seed, n):
    """A confounder, a covariate that shifts it and both proxies, and a treatment that a third get."""
    rng = np.random.default_rng(seed)
    u, x, z, w = rng.standard_normal((4, n))
    u += 0.3 * x
    a = rng.random(n) < special.expit(0.9 * u + 0.4 * x - 0.9)
    return rng, u, {"a": a, "x": x, "z": u + 0.3 * a + 0.9 * z, "w": u - 0.2 * x + 0.9 * w}


def logistic_risk(seed, n=2000):
    """The treatment does nothing, and one in ten has the event."""
    rng, u, columns = _one_factor(seed, n)
    columns["y"] = rng.random(n) < special.expit(1.1 * u + 0.5 * columns["x"] - 2.9)
    return pc.datasets.Simulation(columns, ROLES | {"covariates": "x"}, 0.0)


def convex_outcome(seed, n=2000):
    """The outcome rises ever faster with the confounder."""
    rng, u, columns = _one_factor(seed, n)
    columns["y"] = columns["a"] + 2 * np.logaddexp(0, 1.5 * u - 1) + rng.standard_normal(n)
    return pc.datasets.Simulation(columns, ROLES | {"covariates": "x"}, 1.0)


def often_zero(seed, kind, n=2000):
    """Both proxies are zero in half the rows or more, and the outcome is linear in the confounder."""
    rng = np.random.default_rng(seed)
    u, y = rng.standard_normal((2, n))
    noise, more = rng.standard_normal((2, 2, n))
    z, w = {
        "at random": (more > -0.25) * np.exp(0.5 * u + 0.5 * noise),
        "counts": (more > -0.5) * rng.poisson(np.exp(0.6 * u), (2, n)),
        "where the confounder is low": (u + more > 0.2) * np.exp(0.4 * u + 0.5 * noise),
        "below a limit of detection": np.maximum(u + 0.8 * noise, 0),
        "below a limit in four rows of five": np.maximum(u + 0.6 * noise - 1, 0),
    }[kind]
    a = rng.random(n) < special.expit(0.7 * u - 0.3)
    return pc.datasets.Simulation({"y": a + 1.2 * u + y, "a": a, "z": z, "w": w}, ROLES, 1.0)


def lognormal_proxy(seed, n=2000):
    """The outcome proxy is a concentration that nobody logged."""
    rng, u, columns = _one_factor(seed, n)
    columns |= {"w": np.exp(0.8 * columns["w"]), "y": columns["a"] + 2 * u + rng.standard_normal(n)}
    return pc.datasets.Simulation(columns, ROLES | {"covariates": "x"}, 1.0)


def interacting_covariates(seed, n=2000):
    """Of eight covariates, two act together on the treatment and the outcome, and a third only in one sex."""
    rng = np.random.default_rng(seed)
    (u, z, w, y), x, sex = rng.standard_normal((4, n)), rng.standard_normal((8, n)), rng.random(n) < 0.4
    joint = x[0] * x[1] + x[2] * sex
    a = rng.random(n) < special.expit(0.8 * u + 0.6 * joint - 0.4)
    covariates = {f"x{j}": column for j, column in enumerate(x)} | {"sex": np.where(sex, "m", "f")}
    columns = {"y": a + u + joint + y, "a": a, "z": u + z, "w": u + w, **covariates}
    return pc.datasets.Simulation(columns, ROLES | {"covariates": list(covariates)}, 1.0)


def faint_factor(seed, n=2000):
    """A second factor that confounds as much as the first, and that the proxies hardly show."""
    rng = np.random.default_rng(seed)
    u, v, y, *noise = rng.standard_normal((7, n))
    a = rng.random(n) < special.expit(0.8 * u + 0.6 * v)
    proxies = dict(zip(("z1", "z2", "w1", "w2"), u + np.outer([0, 0.35, -0.1, 0.25], v) + noise, strict=True))
    roles = ROLES | {"treatment_proxies": ["z1", "z2"], "outcome_proxies": ["w1", "w2"]}
    return pc.datasets.Simulation({"y": a + u + 1.2 * v + y, "a": a, **proxies}, roles, 1.0)


def doubtful_modifier(seed, n=3000):
    """A second factor at the edge of detection changes the effect three times as much as the outcome."""
    rng = np.random.default_rng(seed)
    u, v, y, *noise = rng.standard_normal((7, n))
    a = rng.random(n) < special.expit(0.8 * u + 0.4 * v - 1.5)
    proxies = dict(zip(("z1", "z2", "w1", "w2"), u + np.outer([0.2, -0.2, 0.2, -0.2], v) + noise, strict=True))
    roles = ROLES | {"treatment_proxies": ["z1", "z2"], "outcome_proxies": ["w1", "w2"]}
    return pc.datasets.Simulation({"y": a * (1 + 3 * v) + u + v + y, "a": a, **proxies}, roles, 1.0)


def skewed_costs(seed, n=1000):
    """The treatment does nothing; most rows cost nothing, a few cost very much, and one in sixteen is treated."""
    rng = np.random.default_rng(seed)
    u, z, w, y = rng.standard_normal((4, n))
    a = rng.random(n) < special.expit(0.6 * u - 2.9)
    columns = {"y": (rng.random(n) < 0.25) * np.exp(1.4 * y), "a": a, "z": u + z / 2, "w": u + w / 2}
    return pc.datasets.Simulation(columns, ROLES, 0.0)


def separated_arms(seed, n=2000):
    """Only the young are treated, and the outcome's slope in age turns after them."""
    rng = np.random.default_rng(seed)
    (u, z, w, y), age = rng.standard_normal((4, n)), rng.uniform(20, 80, n)
    a = rng.random(n) < special.expit(u) * (age < 40)
    effect = 1 - np.maximum(age - 40, 0) / 4
    columns = {"y": a * effect + u + y / 2, "a": a, "z": u + z / 2, "w": u + w / 2, "age": age}
    return pc.datasets.Simulation(columns, ROLES | {"covariates": "age"}, 1 - 10 / 3)


def saturating_dose(seed, n=2000):
    """The response levels off; the doses 0 and 1 are compared."""
    u, a, z, w, y = np.random.default_rng(seed).standard_normal((5, n))
    a += 0.7 * u
    columns = {"y": 2 * np.tanh(a) + u + y, "a": a, "z": u + z, "w": u + w}
    return pc.datasets.Simulation(columns, ROLES | {"contrast": (0, 1)}, 2 * np.tanh(1))


def unexposed_and_doses(seed, n=2000):
    """Half get nothing; any dose at all adds 1, and the outcome is convex in the confounder."""
    rng = np.random.default_rng(seed)
    u, a, z, w, y = rng.standard_normal((5, n))
    a = (rng.random(n) < special.expit(u)) * np.exp(0.2 * u + 0.6 * a)
    columns = {"y": (a > 0) + np.exp(0.5 * u) + y, "a": a, "z": u + 0.8 * z, "w": u + 0.8 * w}
    return pc.datasets.Simulation(columns, ROLES | {"contrast": (0, 1)}, 1.0)


def confounded_by_region(seed, n=2000):
    """The effect is 1 in each of three regions, where the confounder's own effect is 0.4, 1 and 1.6."""
    rng = np.random.default_rng(seed)
    (u, z, w, y), region = rng.standard_normal((4, n)), rng.integers(3, size=n)
    a = rng.random(n) < special.expit(u)
    columns = {"y": a + (0.4 + 0.6 * region) * u + y, "a": a, "z": u + z, "w": u + w, "region": region}
    return pc.datasets.Simulation(columns, ROLES | {"by": "region"}, 1.0)


def varying_confounding(seed, kind, n=3000):
    """The confounder's effects, or the proxies' loadings, vary with a covariate that has no effect of its own."""
    rng = np.random.default_rng(seed)
    (u, z, w, y), x = rng.standard_normal((4, n)), rng.standard_normal((12, n))
    sex, site, age = rng.random(n) < 0.5, rng.integers(12, size=n), rng.uniform(30, 90, n)
    on_treatment, on_outcome, on_proxies = {
        "by sex": (sex - 0.5, sex - 0.5, 0),
        "by site": (0.6 * np.sin(2 * site), 0.7 * np.sin(2 * site), 0),
        "from age 70": (age >= 70, 1.2 * (age >= 70), 0),
        "a little with each of ten covariates": (0.12 * x[2:].sum(axis=0), 0.1 * x[2:].sum(axis=0), 0),
        "too faintly to be seen in the outcome": (x[2], 4 * x[2] / np.sqrt(n), 0),
        "in the proxies, by sex": (0, 0, 0.8 * (sex - 0.5)),
    }[kind]
    a = rng.random(n) < special.expit((0.9 + on_treatment) * u + 0.5 * x[0] - 0.4)
    covariates = {f"x{j}": column for j, column in enumerate(x)} | {"sex": sex, "site": site, "age": age}
    proxies = {"z": (1 + on_proxies) * u + 0.7 * z, "w": (1 + on_proxies) * u + 0.3 * x[1] + 0.7 * w}
    columns = {"y": a + (1 + on_outcome) * u + 0.5 * (x[0] + x[1]) + y, "a": a, **proxies, **covariates}
    return pc.datasets.Simulation(columns, ROLES | {"covariates": list(covariates), "categorical": "site"}, 1.0)


def subgroup_effects(result, simulation):
    found = [each.inference for each in result.effects if each.group]
    return [(each.estimate, each.confidence_set, simulation.effect) for each in found]


def many_small_sites(seed, n=600):
    """Forty sites, in each of which two or three rows are treated."""
    rng = np.random.default_rng(seed)
    (u, z, w, y), site = rng.standard_normal((4, n)), rng.integers(40, size=n)
    a = rng.random(n) < special.expit(0.6 * u - 1.7)
    columns = {"y": a + u + np.sin(site) + y, "a": a, "z": u + z / 2, "w": u + w / 2, "site": site}
    return pc.datasets.Simulation(columns, ROLES | {"covariates": "site", "categorical": "site"}, 1.0)


SIZES = {2_000: 400, 50_000: 200, 500_000: 60}
VALID = {
    "strong proxies": {},
    "redundant proxies": {"treatment_proxies": 2, "outcome_proxies": 2},
    "two factors": {"treatment_proxies": 2, "outcome_proxies": 2, "second_factor": 1.5},
    "unequal variances": {"unequal_variances": True},
    "40 clusters": {"clusters": 40},
    "effect modification": {"modification": 1.0},
    "sampling weights": {"modification": 1.0, "oversample": True},
    "dose, effect modification": {"dose": True, "modification": 0.5},
    "n = 300, 20 covariates": {"n": 300, "covariates": 20},
}
WEAK = {
    "weak proxies": {"strength": 0.15},
    "15 clusters": {"clusters": 15},
    "irrelevant proxies": {"strength": 0.0},
    "five irrelevant proxies": {"strength": 0.0, "treatment_proxies": 5},
    "ten weak proxies": {"strength": 0.1, "treatment_proxies": 10},
    "second factor barely seen by Z": {"treatment_proxies": 2, "outcome_proxies": 2, "second_factor": 0.05},
}
CONSTANT_EFFECT = ("strong proxies", "unequal variances", "40 clusters", *WEAK)

DESIGNS = [
    Design(method, name, partial(linear_proxies, **settings), kind, keywords={"method": method}, runs=RUNS)
    for method in ("g-formula", "2sls")
    for kind, designs in (("valid", VALID), ("weak", WEAK))
    for name, settings in designs.items()
    if method == "g-formula" or name in CONSTANT_EFFECT
]
own = partial(Design, "g-formula", runs=RUNS)
textbook = partial(Design, "2sls", runs=RUNS, keywords={"method": "2sls"})
CURVED_COVARIATE = own("a covariate acts on a curve", curved_covariate)
LOGISTIC = own("logistic risk", logistic_risk)
OFTEN_ZERO = {
    kind: own(f"proxies often zero: {kind}", partial(often_zero, kind=kind), "weak")
    for kind in (
        *("at random", "counts", "where the confounder is low"),
        *("below a limit of detection", "below a limit in four rows of five"),
    )
}
VARYING = {
    kind: own(f"confounding varies {kind}", partial(varying_confounding, kind=kind))
    for kind in (
        *("by sex", "by site", "from age 70", "a little with each of ten covariates"),
        *("too faintly to be seen in the outcome", "in the proxies, by sex"),
    )
}
FAINT = own("a faint second factor", faint_factor, "weak")
COSTS = own("skewed costs, small arm", skewed_costs, "weak")
TWO_CLUSTERS = own("2 of 40 clusters treated", partial(few_treated_clusters, treated=2), "weak")
CURVED_DOSE = own("a dose acts on a curve", saturating_dose)
SITES = own("40 small sites", many_small_sites)
SEPARATED = own("only the young are treated", separated_arms, "broken")
BAD_PROXY = own("one Z of three causes Y", partial(with_direct_effect, proxies=3), "broken")
DESIGNS += [
    own("skewed confounder, rare treatment", skewed_rare_treatment),
    own("6 of 40 clusters treated", partial(few_treated_clusters, treated=6)),
    TWO_CLUSTERS,
    own("heavy-tailed dose", heavy_tailed_dose),
    own("rare events", rare_events),
    COSTS,
    SITES,
    *own("strong proxies", linear_proxies).at_sizes({200: 400, 50_000: 200, 500_000: 60}),
    *LOGISTIC.at_sizes(SIZES),
    *own("outcome convex in the confounder", convex_outcome).at_sizes(SIZES),
    *own("lognormal outcome proxy", lognormal_proxy).at_sizes(SIZES),
    *(each for design in OFTEN_ZERO.values() for each in design.at_sizes({5_000: 100, 50_000: 60})),
    *CURVED_COVARIATE.at_sizes(SIZES),
    *own("covariates act in products", interacting_covariates).at_sizes({2_000: 400, 50_000: 100}),
    *CURVED_DOSE.at_sizes({2_000: 400, 50_000: 100}),
    *own("a step at no dose", unexposed_and_doses).at_sizes({2_000: 400, 50_000: 100}),
    *own("subgroups, confounded unequally", confounded_by_region, score=subgroup_effects).at_sizes(
        {2_000: 400, 50_000: 100}
    ),
    *(each for design in VARYING.values() for each in design.at_sizes({3_000: 200, 50_000: 60})),
    *FAINT.at_sizes({2_000: 400, 50_000: 100}),
    own("a faint second factor that changes the effect", doubtful_modifier, "weak"),
    SEPARATED,
    own("two factors, one Z", partial(linear_proxies, outcome_proxies=2, second_factor=0.0), "broken"),
    *BAD_PROXY.at_sizes({2_000: 400, 50_000: 100}),
    own("the only Z causes Y (untestable)", partial(with_direct_effect, proxies=1), "broken", most_wrong=None),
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


ABLATIONS = [
    Ablation("unsettled-ladder", *OFTEN_ZERO["below a limit of detection"].at_sizes({50_000: 60})),
    Ablation("curved-covariates", CURVED_COVARIATE),
    Ablation("curved-dose", CURVED_DOSE),
    Ablation("hidden-factors", own("redundant proxies", partial(linear_proxies, **VALID["redundant proxies"]))),
    Ablation("ladder", *LOGISTIC.at_sizes({20_000: 200})),
    Ablation("sparse-levels", SITES),
    Ablation(
        "small-sample", textbook("60 rows, 25 covariates", partial(linear_proxies, n=60, covariates=25, strength=3))
    ),
    Ablation(
        "weak-proxies", own("five irrelevant proxies", partial(linear_proxies, strength=0.0, treatment_proxies=5))
    ),
    Ablation("few-units", textbook("heavy-tailed dose", heavy_tailed_dose)),
    Ablation("few-events", COSTS),
    Ablation("overidentification", BAD_PROXY),
    Ablation("overlap", SEPARATED),
]
