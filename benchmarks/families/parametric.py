from dataclasses import replace
from functools import partial

import numpy as np

from proxicausal.datasets.parametric import (
    binary_proxies,
    count_proxies,
    longitudinal_proxies,
    survival_proxies,
    two_bridges,
)

from ..case import Case, race

TITLE = "Weights, ratios, survival and time"
COVARIATES, FEWER_COVARIATES = 20, 2
# No installed package fits these estimators, so each is timed beside the usual way of assembling it.
# Except for statsmodels' GMM, those give no valid standard error, and so do less than ours.
GMM = "the same equations in statsmodels' GMM"


def sized(simulate):
    covariates = COVARIATES if simulate is count_proxies else FEWER_COVARIATES
    return lambda rows, widen=1: simulate(rows, covariates=covariates * widen)


def columns(simulation, *names):
    data = simulation.data
    return np.column_stack([np.ones(len(data)), data[[*names, *simulation.roles["covariates"]]]])


def two_glms(family, simulation):
    import statsmodels.api as sm

    data, logistic = simulation.data, family == "Binomial"
    first = columns(simulation, "a", "z", *["y"] * logistic)
    slopes = sm.GLM(data["w"].to_numpy(), first, getattr(sm.families, family)()).fit().params
    score = first @ slopes - (slopes[3] * first[:, 3] if logistic else 0)
    second = np.column_stack([columns(simulation, "a", *["w"] * logistic), score])
    return sm.GLM(data["y"].to_numpy(), second, getattr(sm.families, family)()).fit().params[1]


def least_squares_then_cox(simulation):
    import statsmodels.api as sm

    data = simulation.data
    score = sm.OLS(data["w"].to_numpy(), columns(simulation, "a", "z")).fit().fittedvalues
    regressors = np.column_stack([columns(simulation, "a")[:, 1:], score])
    return sm.PHReg(data["time"].to_numpy(), regressors, data["event"].to_numpy()).fit().params[0]


def solve_by_gmm(moments, size, outcome):
    from statsmodels.sandbox.regression.gmm import GMM

    model = GMM(outcome, np.ones((len(outcome), 1)), None, k_moms=size, k_params=size)
    model.momcond = moments
    fit = model.fit(np.zeros(size), maxiter=0, inv_weights=np.eye(size), optim_args={"disp": False})
    return fit.params[-1], np.sqrt(np.diag(fit.cov_params()))[-1]


def weighting_by_gmm(robust, simulation):
    y, sign = simulation.data["y"].to_numpy(), 2.0 * simulation.data["a"].to_numpy() - 1
    with_z, with_w = columns(simulation, "a", "z"), columns(simulation, "a", "w")
    p = with_z.shape[1]

    def moments(values):
        weight = sign * (1 + np.exp(sign * (with_z @ values[:p])))
        found = [with_w * weight[:, None] - np.eye(p)[1]]
        if not robust:
            return np.column_stack([*found, weight * y - values[-1]])
        residual = y - with_w @ values[p:-1]
        return np.column_stack([*found, with_z * residual[:, None], weight * residual + values[p + 1] - values[-1]])

    return solve_by_gmm(moments, p * (1 + robust) + 1, y)


def chained_two_stage_fits(simulation):
    """The g-formula's three fits for two periods, in linearmodels."""
    from linearmodels import IV2SLS

    data, baseline = simulation.data.assign(one=1.0).eval("both = a0 * a1"), simulation.roles["covariates"]
    later = data[["one", "a0", "a1", "both", "x0", "x1", *baseline]]
    last = IV2SLS(data["y"], later, data[["w0", "w1"]], data[["z0", "z1"]]).fit()
    earlier = data[["one", "a0", "x0", *baseline]], data[["w0"]], data[["z0"]]
    bridges = (data.assign(a1=a, both=a * data["a0"])[last.params.index] @ last.params for a in (0, 1))
    return [IV2SLS(bridge, *earlier).fit() for bridge in bridges]


def case(method, simulate, peer_name, peer, peer_rows, **settings):
    return Case(
        method,
        sized(simulate),
        keywords={"method": method},
        peer_name=peer_name,
        peer=peer,
        peer_rows=peer_rows,
        **settings,
    )


def over_time(method, **settings):
    timed = case(method, longitudinal_proxies, function="proximal_longitudinal", **settings)
    return replace(timed, name=f"longitudinal {method}")


LOG_LINEAR = case("log-linear", count_proxies, "statsmodels, two Poisson fits", partial(two_glms, "Poisson"), 100_000)
CASES = [
    case("ipw", two_bridges, GMM, partial(weighting_by_gmm, False), 1_000),
    case("doubly-robust", two_bridges, GMM, partial(weighting_by_gmm, True), 1_000),
    LOG_LINEAR,
    case("logistic", binary_proxies, "statsmodels, two logistic fits", partial(two_glms, "Binomial"), 100_000),
    case("additive-hazards", survival_proxies, "statsmodels, least squares then Cox", least_squares_then_cox, 1_000),
    over_time("g-formula", peer_name="linearmodels, three fits", peer=chained_two_stage_fits, peer_rows=100_000),
    over_time("doubly-robust", peer_name="", peer=None, peer_rows=0),
    over_time("ipw", peer_name="", peer=None, peer_rows=0),
]


def figures():
    yield race(LOG_LINEAR, 1_000_000, "two Poisson fits", 2)
