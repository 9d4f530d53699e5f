from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

import proxicausal as pc
from proxicausal.datasets.kernel import curved_arms, curved_dose, demand_proxies, mastouri_proxies, wu_proxies

from ..design import Ablation, Design
from ..pages import Figure
from .linear import varying_confounding

TITLE = "Kernel bridges"
DOSE_RUNS, ARM_RUNS, FEW_RUNS, LARGE_RUNS = 50, 150, 25, 6
INITIALS = {"treatment_proxies": "z", "outcome_proxies": "w", "covariates": "x"}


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


def with_effect(columns, effect):
    roles = {role: [name for name in columns if name[0] == initial] for role, initial in INITIALS.items()}
    return pc.datasets.Simulation(pd.DataFrame(columns), {"outcome": "y", "treatment": "a", **roles}, effect)


def faint_factor(n, seed, dose=False):
    """Two hidden factors, of which one proxy of each kind reflects the second a little."""
    rng = np.random.default_rng(seed)
    first, second, e = rng.standard_normal(n), rng.uniform(-1.7, 1.7, n), rng.standard_normal((6, n))
    z = {"z1": first + e[0], "z2": 0.8 * first + 0.35 * second + e[1]}
    w = {"w1": first + 0.8 * e[2], "w2": first - 0.35 * second + e[3]}
    index, untreated = 0.6 * first + 0.6 * second, first + 1.2 * second + e[4]
    if dose:
        a, roles = index + e[5], {"treatment_proxies": list(z), "outcome_proxies": list(w)}
        return with_truth({"y": np.tanh(a) + untreated, "a": a, **z, **w}, roles, np.tanh)
    a = 1 * (rng.logistic(size=n) < 1.3 * index)
    return with_effect({"y": a + untreated, "a": a, **z, **w}, 1.0)


def faint_curve(n, seed):
    """A confounder whose cube sways the treatment, and the outcome too slightly for a fit to follow."""
    rng = np.random.default_rng(seed)
    u, *e = rng.standard_normal((4, n))
    a = 1 * (rng.logistic(size=n) < 0.2 * u**3 - 0.4 * u)
    return with_effect({"y": a + 0.5 * u + 0.03 * u**3 + e[0], "a": a, "z": 0.8 * u + e[1], "w": 0.8 * u + e[2]}, 1.0)


def fast_wave(seed, n=2000):
    rng = np.random.default_rng(seed)
    u, *e = rng.standard_normal((5, n))
    a = 0.6 * u + e[0]
    columns = {"y": np.sin(5 * a) + u + e[1], "a": a, "z": u + e[2], "w": u + 0.7 * e[3]}
    return with_truth(columns, {}, lambda dose: np.sin(5 * dose))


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


def along_the_curve(result, simulation):
    curve = result.curve().iloc[::4]
    truth = simulation.truth["response"](curve.treatment.to_numpy())
    return list(
        zip(curve.estimate, ([pair] for pair in zip(curve.conf_low, curve.conf_high, strict=True)), truth, strict=True)
    )


def whole_band(result, simulation):
    """The middle dose stands for the band, and its set is empty if the band misses anywhere."""
    curve = result.curve()
    truth, middle = simulation.truth["response"](curve.treatment.to_numpy()), curve.iloc[len(curve) // 2]
    holds = ((curve.band_low <= truth) & (truth <= curve.band_high)).all()
    return [(middle.estimate, [(middle.band_low, middle.band_high)] if holds else [], truth[len(curve) // 2])]


def own(name, simulate, kind="valid", method="kernel", runs=DOSE_RUNS, keywords=(), **others):
    return Design(method, name, simulate, kind, keywords={"method": method, **dict(keywords)}, runs=runs, **others)


def curve(name, simulate, *arguments, **others):
    return own(f"{name}; 11 doses", simulate, *arguments, score=along_the_curve, **others)


def band(name, simulate, **others):
    """A band is wider than one dose needs, by its nature."""
    return own(f"{name}; band", simulate, score=whole_band, most_width=4, **others)


WU = partial(wu_proxies, 1000)
FAINT_CURVE = own("binary, a faint cube", faint_curve)
VARYING = partial(varying_confounding, kind="in the proxies, by sex")
FAINT_DOSE = partial(faint_factor, dose=True)
DESIGNS = [
    curve("Wu", WU),
    band("Wu", WU),
    band("saturating drug", saturating_drug),
    curve("three classes", three_classes, runs=FEW_RUNS),
    curve("30 covariates that act through sums", summed_covariates, runs=FEW_RUNS),
    curve("curved dose, 60 clusters", partial(curved_dose, clusters=60), runs=FEW_RUNS),
    *curve("a faint second factor", FAINT_DOSE, "weak").at_sizes({2_000: DOSE_RUNS, 50_000: 10}),
    curve("Demand (little overlap)", demand_proxies, "weak"),
    own("weak treatment proxy", partial(curved_dose, strength=0.4), "weak"),
    own("Z is noise", partial(with_noise_for, "z1"), "weak", runs=FEW_RUNS),
    own("Mastouri (no overlap)", mastouri_proxies, "broken", runs=FEW_RUNS),
    band("Wu", WU, method="pmmr"),
    curve("curved dose", curved_dose, method="kpv"),
    curve("Demand (little overlap)", demand_proxies, "weak", "kpv"),
    *own("binary", curved_arms).at_sizes({2_000: ARM_RUNS, 50_000: FEW_RUNS}),
    own("binary, 20 covariates", partial(curved_arms, covariates=20), runs=100),
    own("binary, 60 clusters", partial(curved_arms, clusters=60), runs=100),
    own("binary, on the treated", curved_arms, runs=100, keywords={"estimand": "att"}, score=effect_on_treated),
    *FAINT_CURVE.at_sizes({2_000: ARM_RUNS}),
    *own("binary, a faint second factor", faint_factor, "weak").at_sizes({2_000: DOSE_RUNS, 50_000: FEW_RUNS}),
    *own("binary, the proxies' loadings vary by sex", VARYING).at_sizes({3_000: 100, 50_000: FEW_RUNS}),
    own("binary", curved_arms, method="pmmr", runs=100),
]
ABLATIONS = [
    Ablation("even-scales", curve("a lognormal dose", partial(curved_dose, 1000, skewed=True), runs=FEW_RUNS)),
    Ablation(
        "covariate-terms", own("30 covariates that act through sums", summed_covariates, method="pmmr", runs=FEW_RUNS)
    ),
    Ablation(
        "linear-terms", own("binary, a faint second factor", partial(faint_factor, 40_000), method="pmmr", runs=20)
    ),
    Ablation("dose-resolution", curve("a fast wave", fast_wave, method="pmmr", runs=FEW_RUNS)),
    Ablation("whitened-moments", curve("Demand", demand_proxies, method="pmmr", runs=FEW_RUNS)),
    Ablation("undersmoothing", *FAINT_CURVE.at_sizes({50_000: 40})),
    Ablation("bridge-residual", own("one Z of two causes Y", with_direct_effect, runs=FEW_RUNS)),
]


def squared_error(simulate, seeds):
    """The curve's, as a mean over samples, and its standard error."""
    errors = []
    for simulation in (simulate(seed=seed) for seed in seeds):
        fitted, truth = pc.proximal(simulation.data, **simulation.roles, method="kernel"), simulation.truth
        errors.append(np.mean((fitted.dose_response.estimates(truth["doses"]).values - truth["curve"]) ** 2))
    return np.mean(errors), np.std(errors, ddof=1) / len(errors) ** 0.5


HALVES = {
    "Wu": WU,
    "Demand": demand_proxies,
    "curved dose": curved_dose,
    "3 covariates": partial(curved_dose, covariates=3),
    "lognormal dose": partial(curved_dose, skewed=True),
    "saturating drug": saturating_drug,
    "three classes": three_classes,
    "fast wave": fast_wave,
}


def central_error(simulation, method):
    doses = np.quantile(simulation.data["a"], np.linspace(0.05, 0.95, 19))
    curve = pc.proximal(simulation.data, **simulation.roles, method=method).dose_response
    return np.mean((curve.estimates(doses).values - simulation.truth["response"](doses)) ** 2)


def against_its_halves(seeds):
    ratios, worse = {}, []
    for name, simulate in HALVES.items():
        errors = [[central_error(simulate(seed=seed), each) for each in ("kernel", "pmmr", "kpv")] for seed in seeds]
        both, *halves = np.mean(errors, axis=0)
        ratios[name] = both / min(halves)
        worse.append(max(halves) / min(halves))
    what = f"`kernel`'s squared error over the central 90% of doses, over that of its better half; {len(seeds)} runs"
    measured = ", ".join(f"{name} {ratio:.2f}" for name, ratio in ratios.items())
    measured += f". The worse half: up to {max(worse):.1f}"
    return Figure(what, measured, "at most 1.1", max(ratios.values()) <= 1.1)


def figures(first_seed):
    seeds = range(first_seed, first_seed + DOSE_RUNS)
    demand, wu = squared_error(demand_proxies, seeds), squared_error(wu_proxies, seeds)
    for name, (mean, error), target in [("Demand, n = 1,000", demand, 11.6), ("Wu, n = 5,000", wu, 0.0074)]:
        yield Figure(f"{name}: mean squared error", f"{mean:.3g} ± {error:.1g}", f"at most {target}", mean <= target)
    large, error = squared_error(partial(wu_proxies, 100_000), seeds[:LARGE_RUNS])
    fall = wu[0] / large
    measured = f"{fall:.1f}× ± {fall * np.hypot(error / large, wu[1] / wu[0]):.1f}, to {large:.2g}"
    yield Figure("Wu: fall in that error at n = 100,000", measured, "at least 10×", fall >= 10)
    yield against_its_halves(seeds[:FEW_RUNS])
