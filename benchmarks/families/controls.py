from functools import partial

import numpy as np
import pandas as pd

import proxicausal as pc
from proxicausal.datasets import linear_proxies
from proxicausal.datasets.discrete import categorical_proxies
from validation.pages import Figure

from ..case import best_time, seconds

TITLE = "Tests of confounding and of no effect"
CASES = []


def rare_controls(rows, count):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.random((rows, count)) < 0.01).add_prefix("w")
    return data.assign(a=rng.random(rows) < 0.01, x1=rng.standard_normal(rows), x2=rng.standard_normal(rows))


def figures():
    tables = {
        "a million rows, 3 continuous controls": linear_proxies(1_000_000, outcome_proxies=3).data,
        "a million rows, 10 rare controls": rare_controls(1_000_000, 10),
        "20,000 rows, 500 rare controls": rare_controls(20_000, 500),
    }
    for name, data in tables.items():
        roles = {"treatment": "a", "outcome_proxies": list(data.filter(like="w")), "covariates": ["x1", "x2"]}
        yield Figure(
            f"`negative_control_test`: {name}", seconds(best_time(partial(pc.negative_control_test, data, **roles)))
        )
    simulation = categorical_proxies(
        1_000_000, strata=2, strength=1.5, treatment_proxy_levels=3, outcome_proxy_levels=3
    )
    data = simulation.data
    ours = best_time(partial(pc.no_effect_test, data, **simulation.roles))
    theirs = best_time(lambda: data.groupby(list(data.columns)).size())
    measured = f"{ours / theirs:.2f}× ({seconds(ours)} against {seconds(theirs)})"
    yield Figure(
        "`no_effect_test`: a million rows, over a pandas group-by count", measured, "at most 2×", ours <= 2 * theirs
    )
