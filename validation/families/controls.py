from functools import partial

import numpy as np
from scipy.special import expit

import proxicausal as pc
from proxicausal.datasets import linear_proxies
from proxicausal.datasets.discrete import categorical_proxies

from ..pages import Figure

TITLE = "Tests of confounding and of no effect"
RUNS = 1000
DESIGNS, ABLATIONS = [], []


def three_controls(seed, treatment):
    data = linear_proxies(500, seed=seed, outcome_proxies=3, unequal_variances=True).data
    data["coin"] = np.random.default_rng([seed, 1]).random(len(data)) < expit(data.x1)
    roles = {"outcome_proxies": ["w1", "w2", "w3"], "covariates": ["x1", "x2"]}
    return pc.negative_control_test(data, treatment=treatment, **roles)


def no_effect(seed, effect=0, **settings):
    simulation = categorical_proxies(seed=seed, effect=effect, **settings)
    return pc.no_effect_test(simulation.data, **simulation.roles)


def figures(first_seed):
    sizes = {
        "`negative_control_test`": partial(three_controls, treatment="coin"),
        "`no_effect_test`: binary proxies": no_effect,
        "`no_effect_test`: weak Z": partial(no_effect, strength=0.3),
    }
    for name, test in sizes.items():
        share = 100 * np.mean([test(seed).p_value < 0.05 for seed in range(first_seed, first_seed + RUNS)])
        yield Figure(f"Size of {name}", f"{share:.1f}%", "3–7%", bool(3 <= share <= 7))
