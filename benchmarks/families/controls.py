from functools import partial

import proxicausal as pc
from proxicausal.datasets.discrete import categorical_proxies
from validation.pages import Figure

from ..case import best_time, seconds

TITLE = "Tests of confounding and of no effect"
CASES = []


def figures():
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
