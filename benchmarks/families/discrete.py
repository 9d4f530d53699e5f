import math
from functools import partial

import numpy as np

import proxicausal as pc
from proxicausal.datasets.discrete import categorical_proxies, continuous_proxies, misclassified_confounder
from validation.pages import Figure

from ..case import Case, best_time, seconds

TITLE = "Categorical proxies and distributions"
STRATA, COVARIATES = 2, 2
LEAN = {"vcov": "hetero", "lean": True, "copy_data": False, "store_data": False}
# The peer fits one equation for each threshold; these few give only a coarse curve, and no band.
PEER_THRESHOLDS = 9


def tables(rows, widen=1, **settings):
    return categorical_proxies(rows, strata=STRATA * widen, strength=1.5, **settings)


def pyfixest_by_cell(simulation):
    """With binary proxies, the bridge of each stratum and arm is one instrumental regression."""
    import pyfixest

    return [pyfixest.feols("y ~ 1 | w ~ z", cell, **LEAN) for _, cell in simulation.data.groupby(["x", "a"])]


def pyfixest_by_threshold(simulation):
    """Distribution regression with a linear bridge, in each arm."""
    import pyfixest

    data, covariates = simulation.data, " + ".join(simulation.roles["covariates"])
    thresholds = data["y"].quantile(np.arange(1, PEER_THRESHOLDS + 1) / (PEER_THRESHOLDS + 1))
    below = {f"below{i}": (data["y"] <= threshold) * 1.0 for i, threshold in enumerate(thresholds)}
    arms = [arm for _, arm in data.assign(**below).groupby("a")]
    return [pyfixest.feols(f"{name} ~ {covariates} | w ~ z", arm, **LEAN) for arm in arms for name in below]


BY_CELL = {"peer_name": "pyfixest, a fit in each stratum and arm", "peer": pyfixest_by_cell}
BY_THRESHOLD = {
    "peer_name": f"pyfixest, a linear bridge at {PEER_THRESHOLDS} thresholds",
    "peer": pyfixest_by_threshold,
    "peer_rows": 100_000,
}
QUANTILES = Case(
    "quantiles, categorical proxies", partial(tables, continuous=True), "proximal_distribution", **BY_THRESHOLD
)
CASES = [
    Case("discrete", tables, keywords={"method": "discrete"}, **BY_CELL),
    Case("restoration", lambda rows, widen=1: misclassified_confounder(rows, strata=STRATA * widen), "restore_effect"),
    Case("probabilities", tables, "proximal_distribution", **BY_CELL),
    QUANTILES,
    Case(
        "quantiles, continuous proxies",
        lambda rows, widen=1: continuous_proxies(rows, covariates=COVARIATES * widen),
        "proximal_distribution",
        **BY_THRESHOLD,
    ),
]


def figures():
    simulation = tables(1_000_000, treatment_proxy_levels=3, outcome_proxy_levels=3)
    restoration = misclassified_confounder(1_000_000, strata=STRATA)
    codes = simulation.data
    labels = codes.assign(**{name: "level " + codes[name].astype(str) for name in "azwx"})
    discrete = partial(pc.proximal, **simulation.roles, method="discrete")
    races = [
        ("`discrete`", codes, discrete),
        ("`discrete`, levels as text", labels, discrete),
        ("`restore_effect`", restoration.data, partial(pc.restore_effect, **restoration.roles)),
        ("`proximal_distribution`, binary outcome", codes, partial(pc.proximal_distribution, **simulation.roles)),
    ]
    for name, data, call in races:
        ours, theirs = best_time(partial(call, data)), best_time(partial(group_count, data))
        measured = f"{ours / theirs:.2f}× ({seconds(ours)} against {seconds(theirs)})"
        yield Figure(
            f"{name}: a million rows, over a pandas group-by count", measured, "at most 2×", ours <= 2 * theirs
        )
    sizes = 100_000, 1_000_000
    small, large = (best_time(partial(QUANTILES.fit, QUANTILES.simulate(rows))) for rows in sizes)
    allowed = sizes[1] * math.log(sizes[1]) / (sizes[0] * math.log(sizes[0]))
    measured = f"{large / small:.1f}× ({seconds(large)} against {seconds(small)})"
    yield Figure(
        "Quantile effects: a million rows, over 100,000",
        measured,
        f"n log n is {allowed:.0f}×",
        large <= allowed * small,
    )


def group_count(data):
    return data.groupby(list(data.columns)).size()
