import numpy as np

from proxicausal.datasets import cohort_proxies

from ..case import Case, race

TITLE = "Survival"
COVARIATES, TIMES = 2, 10


def kaplan_meier_and_ten_fits(simulation):
    """Each arm's censoring curve, then a constant effect at each time. Its errors ignore that the curve is fitted."""
    import pyfixest
    from lifelines import KaplanMeierFitter

    data, weight = simulation.data, np.empty(len(simulation.data))
    for _, arm in data.groupby("a"):
        uncensored = KaplanMeierFitter().fit(arm["time"], arm["event"] == 0)
        weight[arm.index] = 1 / uncensored.survival_function_at_times(arm["time"]).to_numpy().clip(1e-9)
    formula = f"y ~ a + {' + '.join(simulation.roles['covariates'])} | w ~ z"
    outcomes = (weight * (data["event"] == 1) * (data["time"] <= time) for time in np.linspace(0.2, 2, TIMES))
    return [pyfixest.feols(formula, data.assign(y=y), vcov="hetero").coef()["a"] for y in outcomes]


SURVIVAL = Case(
    "survival",
    lambda rows, widen=1: cohort_proxies(rows, covariates=COVARIATES * widen),
    peer_name="lifelines' Kaplan-Meier, then ten pyfixest fits",
    peer=kaplan_meier_and_ten_fits,
    peer_rows=100_000,
)
CASES = [SURVIVAL]


def figures():
    yield race(SURVIVAL, 1_000_000, "Kaplan-Meier and ten fits", 2)
