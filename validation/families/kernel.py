from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

import proxicausal as pc
from proxicausal.datasets.kernel import curved_arms, curved_dose, demand_proxies, mastouri_proxies, wu_proxies

from ..design import Design
from ..pages import Figure

TITLE = "Kernel bridges"
DOSE_RUNS, ARM_RUNS, BAND_RUNS, ERROR_RUNS, LARGE_RUNS = 50, 300, 60, 100, 16
COVERAGE_TARGET = 0.92


def with_truth(columns, roles, response):
    lower, upper = response(np.quantile(columns["a"], [0.25, 0.75], method="averaged_inverted_cdf"))
    roles = {"outcome": "y", "treatment": "a", "treatment_proxies": "z", "outcome_proxies": "w", **roles}
    return pc.datasets.Simulation(pd.DataFrame(columns), roles, upper - lower, {"response": response})


def saturating_drug(seed, n=3000):
    """A skewed dose in milligrams, a skewed confounder, heavy-tailed noise, and a text covariate."""
    rng = np.random.default_rng(seed)
    u, ward, age = rng.gamma(4, 0.5, n) - 2, rng.choice(list("abcd"), n), rng.uniform(30, 90, n)
    a = 40 * np.exp(0.35 * u + 0.2 * (ward == "b") + 0.005 * (age - 60) + 0.6 * rng.standard_normal(n))

    def response(dose):
        return 140 - 30 * dose / (dose + 25)

    y = response(a) + 4 * u + 3 * ((ward == "c") - 0.25) + 0.2 * (age - 60) + 3 * rng.standard_t(5, n)
    z, w = np.exp(0.5 * (u + 0.8 * rng.standard_normal(n))), 70 + 8 * u + 0.1 * age + 4 * rng.laplace(size=n)
    columns = {"y": y, "a": a, "z": z, "w": w, "ward": ward, "age": age}
    return with_truth(columns, {"covariates": ["ward", "age"]}, response)


def three_classes(seed, n=3000):
    """A confounder with three classes, categorical proxies, and a binary outcome whose risk has a hump."""
    rng = np.random.default_rng(seed)
    u = rng.integers(3, size=n)
    z, w = (np.array(list("lmh"))[np.where(rng.random(n) < 0.7, u, rng.integers(3, size=n))] for _ in range(2))
    a = 0.6 * (u - 1) + rng.standard_normal(n)

    def response(dose):
        return 0.3 + 0.3 * np.exp(-np.square(dose - 0.5))

    y = (rng.random(n) < response(a) + np.array([-0.2, -0.05, 0.25])[u]).astype(int)
    return with_truth({"y": y, "a": a, "z": z, "w": w}, {}, response)


def summed_covariates(seed, n=2000, columns=30):
    """Many covariates that each matter little, and confound through curved functions of two sums."""
    rng = np.random.default_rng(seed)
    u, e, x = rng.standard_normal(n), rng.standard_normal((4, n)), rng.standard_normal((columns, n))
    whole, half = (part.sum(axis=0) / len(part) ** 0.5 for part in (x, x[: columns // 2]))
    a = 0.6 * u + 2 * np.tanh(whole) + e[0]
    y = np.cos(a) + 1.5 * u + 2 * np.sin(1.5 * half) + e[1]
    covariates = {f"x{j}": column for j, column in enumerate(x)}
    proxies = {"z": u + e[2], "w": u + 0.7 * e[3]}
    return with_truth({"y": y, "a": a, **proxies, **covariates}, {"covariates": list(covariates)}, np.cos)


def with_noise_for(column, seed):
    simulation = curved_dose(seed=seed)
    noise = np.random.default_rng([seed, 1]).standard_normal(len(simulation.data))
    return replace(simulation, data=simulation.data.assign(**{column: noise}))


def with_direct_effect(seed):
    simulation = curved_dose(seed=seed, proxies=2)
    roles = {**simulation.roles, "outcome_proxies": "w1"}
    return replace(simulation, data=simulation.data.eval("y = y + 0.7 * z2"), roles=roles)


def effect_on_treated(result, simulation):
    return [(result.effects[0].inference.estimate, result.confidence_set, simulation.truth["att"])]


WITH_OVERLAP = {
    "Wu, n = 1,000": partial(wu_proxies, 1000),
    "curved dose": curved_dose,
    "curved dose, 20 covariates": partial(curved_dose, covariates=20),
    "30 covariates that act through sums": summed_covariates,
    "saturating drug (held out)": saturating_drug,
    "three classes (held out)": three_classes,
}
DOSES = [
    *(("kernel", name, simulate, "valid") for name, simulate in WITH_OVERLAP.items()),
    ("kernel", "skewed dose, three proxies of each kind", partial(curved_dose, skewed=True, proxies=3), "valid"),
    ("kernel", "curved dose, 60 clusters", partial(curved_dose, clusters=60), "valid"),
    ("kernel", "Demand (little overlap)", demand_proxies, "weak"),
    ("kernel", "weak treatment proxy", partial(curved_dose, strength=0.4), "weak"),
    ("kernel", "Z is noise", partial(with_noise_for, "z1"), "weak"),
    ("kernel", "W is noise", partial(with_noise_for, "w1"), "weak"),
    ("kernel", "Mastouri (no overlap)", mastouri_proxies, "broken"),
    ("kernel", "one Z of two causes Y", with_direct_effect, "broken"),
    ("pmmr", "curved dose", curved_dose, "valid"),
    ("kpv", "curved dose", curved_dose, "valid"),
    ("kpv", "Demand (little overlap)", demand_proxies, "weak"),
]
ARMS = [
    ("kernel", "binary", curved_arms),
    ("kernel", "binary, 20 covariates", partial(curved_arms, covariates=20)),
    ("kernel", "binary, 60 clusters", partial(curved_arms, clusters=60)),
    ("pmmr", "binary", curved_arms),
]
DESIGNS = [
    *(Design(*row, keywords={"method": row[0]}, runs=DOSE_RUNS) for row in DOSES),
    *(Design(*row, keywords={"method": row[0]}, runs=ARM_RUNS) for row in ARMS),
    Design(
        "kernel",
        "binary, on the treated",
        curved_arms,
        keywords={"method": "kernel", "estimand": "att"},
        runs=ARM_RUNS,
        score=effect_on_treated,
    ),
]


def fits(simulate, seeds, method="kernel"):
    for seed in seeds:
        simulation = simulate(seed=seed)
        yield pc.proximal(simulation.data, **simulation.roles, method=method), simulation.truth


def squared_error(simulate, seeds):
    """The mean over samples, and its standard error."""
    errors = [
        np.mean((fit.dose_response.estimates(truth["doses"]).values - truth["curve"]) ** 2)
        for fit, truth in fits(simulate, seeds)
    ]
    return np.mean(errors), np.std(errors, ddof=1) / len(errors) ** 0.5


def coverage(name, simulate, seeds, method):
    covered = []
    for fit, truth in fits(simulate, seeds, method):
        curve = fit.curve()
        true = truth["response"](curve.treatment.to_numpy())
        pointwise, band = (
            (curve[f"{each}_low"] <= true) & (true <= curve[f"{each}_high"]) for each in ("conf", "band")
        )
        covered.append([pointwise.mean(), band.all()])
    shares = np.mean(covered, axis=0)
    what, measured = f"`{method}`, {name}: pointwise and uniform coverage", "{:.1%} and {:.1%}".format(*shares)
    return Figure(
        what, f"{measured} of {len(covered)} samples", f"{COVERAGE_TARGET:.0%}", shares.min() >= COVERAGE_TARGET
    )


def figures(first_seed):
    seeds = range(first_seed, first_seed + ERROR_RUNS)
    demand, wu = squared_error(demand_proxies, seeds), squared_error(wu_proxies, seeds)
    for name, (mean, error), target in [("Demand, n = 1,000", demand, 11.6), ("Wu, n = 5,000", wu, 0.0074)]:
        yield Figure(f"{name}: mean squared error", f"{mean:.3g} ± {error:.1g}", f"at most {target}", mean <= target)
    large, error = squared_error(partial(wu_proxies, 100_000), seeds[:LARGE_RUNS])
    fall = wu[0] / large
    measured = f"{fall:.1f}× ± {fall * np.hypot(error / large, wu[1] / wu[0]):.1f}, to {large:.2g}"
    yield Figure("Wu: fall in that error at n = 100,000", measured, "at least 10×", fall >= 10)
    for name, simulate in WITH_OVERLAP.items():
        yield coverage(name, simulate, seeds[:BAND_RUNS], "kernel")
    for method in ("pmmr", "kpv"):
        yield coverage("Wu, n = 1,000", WITH_OVERLAP["Wu, n = 1,000"], seeds[:BAND_RUNS], method)


ABLATIONS = []
