from dataclasses import replace
from functools import partial

import numpy as np
from scipy import special

import proxicausal as pc
from proxicausal.datasets import curved_covariates, varying_effect

from ..design import Ablation, Design
from ..pages import Figure

TITLE = "The learned bridge, and screened covariates"
RUNS = 200
ROLES = {"outcome": "y", "treatment": "a", "treatment_proxies": "z", "outcome_proxies": "w"}
LEARNED = {"method": "learned"}
# E[x 1{x > 0}] for a standard normal x, which is the slope of the step's best line.
STEP_SLOPE = 1 / np.sqrt(2 * np.pi)


def tangled(x):
    """A wave in a product, a wave in a sum, a product of three and a maximum."""
    waves = np.sin(x[0] * x[1]) + np.cos(x[2] + x[3] + x[4])
    return waves + 0.6 * x[0] * x[2] * np.tanh(2 * x[5]) + np.maximum(x[3], x[5]) - 0.8


def ripple(x):
    """Rings around the centre of four covariates."""
    return 1.2 * np.cos(2 * np.linalg.norm(x[:4], axis=0)) + 0.3


def slanted_checks(x):
    """Jumps along slanted lines, which neither pieces nor a smooth network can follow closely."""
    return 0.8 * np.sign(np.sin(2 * x[0] + x[1]) * np.cos(1.5 * x[2])) + 0.4 * np.abs(x[3])


def hidden_wave(x):
    """No column and no pair shows it."""
    return 1.3 * np.sin(1.5 * (x[0] + x[1] - x[2]))


def folded_sum(x):
    return 1.5 * np.abs(x.sum(axis=0) / np.sqrt(len(x)) + 0.4) - 1.3


def on_surface(surface, seed, n=4000, risk=False):
    """As `curved_covariates`, with another surface. A `risk` is logistic, and the treatment does not change it."""
    rng = np.random.default_rng(seed)
    (u, z, w, y), x = rng.standard_normal((4, n)), rng.standard_normal((12, n))
    c, named = surface(x), {f"x{j + 1}": column for j, column in enumerate(x)}
    a = rng.random(n) < special.expit(0.8 * u + 0.7 * c)
    y = rng.random(n) < special.expit(u + c - 1) if risk else y + a + u + 1.5 * c + 0.5 * x[6]
    columns = {"y": y, "a": a, "z": z + u + 0.5 * x[6] - 0.7 * c, "w": w + u + 0.5 * x[7] + 0.5 * c, **named}
    return pc.datasets.Simulation(columns, ROLES | {"covariates": list(named)}, float(not risk))


def in_panel(seed, n=4000, visits=4):
    """Kinks and a corner. Half of each covariate's variance is its unit's, and so is a further confounder."""
    rng, unit = np.random.default_rng(seed), np.arange(n) // visits
    (u, z, w, y), own = rng.standard_normal((4, n)), rng.standard_normal((6, n))[:, unit]
    x, level = (own + rng.standard_normal((6, n))) / np.sqrt(2), np.sin(2 * own[0]) + own[1] ** 2 - 1
    c = np.abs(x[0]) + x[1] * (x[2] > 0) + 1.5 * (x[3] > 0) * (x[4] > 0) - 1.2
    named = {f"x{j + 1}": column for j, column in enumerate(x)}
    a = rng.random(n) < special.expit(0.8 * u + 0.7 * c + 0.5 * level)
    proxies = {"z": z + u - 0.7 * c + level, "w": w + u + 0.5 * c - level}
    columns = {"y": y + a + u + 1.5 * c + 2 * level, "a": a, "unit": unit, **proxies, **named}
    return pc.datasets.Simulation(columns, ROLES | {"covariates": list(named), "absorb": "unit"}, 1.0)


def with_least_squares(data, **keywords):
    from sklearn.linear_model import LinearRegression

    return pc.proximal(data, **keywords, method=pc.bridges.Learned(LinearRegression()))


learned = partial(Design, "learned", keywords=LEARNED)
CURVED = learned("kinks, steps and products", curved_covariates, runs=RUNS)
TANGLED = learned("waves in products and sums", partial(on_surface, tangled), runs=50)
RIPPLE = learned("rings in four covariates", partial(on_surface, ripple), runs=30)
CHECKS = Design("g-formula", "jumps along slanted lines", partial(on_surface, slanted_checks), runs=24)
DESIGNS = [
    CURVED,
    replace(CURVED, method="g-formula", keywords={}),
    TANGLED,
    replace(TANGLED, method="g-formula", keywords={}, runs=30),
    RIPPLE,
    replace(RIPPLE, method="g-formula", keywords={}),
    Design("g-formula", "a wave in a sum of three", partial(on_surface, hidden_wave), runs=30),
    Design("g-formula", "kinks beside fixed effects", in_panel, runs=100),
    learned("logistic risk, a folded sum", partial(on_surface, folded_sum, risk=True), runs=30),
    *CURVED.at_sizes({50_000: 16}),
    *TANGLED.at_sizes({50_000: 12}),
]
ABLATIONS = [
    Ablation("shared-misfit", CHECKS),
    Ablation(
        "second-learner",
        replace(CURVED, name="least squares as the learner", function=with_least_squares, keywords={}, runs=16),
    ),
]


def conditional_figures(seed, fresh):
    simulation = varying_effect(seed=seed)
    fit, truth = pc.proximal(simulation.data, **simulation.roles), fresh.truth["effects"]
    predicted, slopes = fit.conditional_effects(fresh.data), fit.heterogeneity().tidy()[1:]
    gain, true_slopes = fit.policy().effects[1].inference.confidence_set, np.array([0.5, STEP_SLOPE, 0])
    curve = fit.effect_curve("x7")
    line = 0.25 + 0.5 * curve.value
    return [
        np.mean((predicted - truth) ** 2),
        np.mean(np.abs(truth) * ((predicted > 0) != (truth > 0))),
        np.mean((slopes.conf_low < true_slopes) & (true_slopes < slopes.conf_high)),
        np.all((curve.band_low < line) & (line < curve.band_high)),
        -np.mean(truth * (predicted <= 0)) in gain,
        fit.heterogeneity().p_value < 0.05,
    ]


def rejects(seed, varying_confounding):
    simulation = varying_effect(seed=seed, variation=0, varying_confounding=varying_confounding)
    return pc.proximal(simulation.data, **simulation.roles).heterogeneity().p_value < 0.05


def figures(first_seed):
    seeds, fresh = range(first_seed, first_seed + RUNS), varying_effect(20_000, seed=first_seed - 1)
    square, regret, *shares = np.mean([conditional_figures(seed, fresh) for seed in seeds], axis=0)
    error = np.sqrt(square)
    yield Figure(f"RMSE of conditional effects at new rows, {RUNS} runs", f"{error:.3f}", "at most 0.22", error <= 0.22)
    yield Figure("Regret of the rule", f"{regret:.4f}", "at most 0.012", regret <= 0.012)
    names = "Coverage of the slopes", "Coverage of a curve's band", "Coverage of the rule's gain", "Power of the test"
    yield from (Figure(name, f"{share:.1%}") for name, share in zip(names, shares, strict=True))
    for name, variation in (("Size of the test", 0.0), ("Size of the test, where the confounding varies", 0.5)):
        size = np.mean([rejects(seed, variation) for seed in seeds])
        yield Figure(f"{name}, {RUNS} runs", f"{size:.1%}", "at most 8%", size <= 0.08)
