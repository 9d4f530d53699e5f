import numpy as np

from proxicausal.datasets import control_outcomes, mediated_effect, vaccine_study

from ..case import Case

TITLE = "Mediation, vaccines and calibration"


def sized(simulate, covariates=2, **settings):
    return lambda rows, widen=1: simulate(rows, covariates=covariates * widen, **settings)


def nested_two_stage_fits(simulation):
    """The four fits behind the three means, in linearmodels. They give no standard error for the effects."""
    from linearmodels import IV2SLS

    data, given = simulation.data.assign(one=1.0), ["one", *simulation.roles["covariates"]]
    arms = [data[data["a"] == a] for a in (0, 1)]

    def bridge(arm, target, *more):
        slopes = IV2SLS(target[arm.index], arm[[*given, *more]], arm[["w"]], arm[["z"]]).fit().params
        return data[slopes.index] @ slopes

    inner = bridge(arms[1], data["y"], "m")
    return [bridge(arms[0], data["y"]).mean(), *(bridge(arm, inner).mean() for arm in arms)]


def poisson_fits(simulation):
    """The estimates alone, uncalibrated."""
    import statsmodels.api as sm

    data, roles = simulation.data, simulation.roles
    design = np.column_stack([np.ones(len(data)), data[["a", *roles["covariates"]]]])
    models = (sm.GLM(data[name].to_numpy(), design, sm.families.Poisson()) for name in ["y", *roles["outcome_proxies"]])
    return [model.fit(cov_type="HC0") for model in models]


CASES = [
    Case(
        "mediation",
        sized(mediated_effect),
        "proximal_mediation",
        {},
        "linearmodels, four fits",
        nested_two_stage_fits,
        100_000,
    ),
    Case("test-negative", sized(vaccine_study), keywords={"method": "test-negative"}),
    Case(
        "calibration",
        sized(control_outcomes, controls=10),
        "calibrate",
        {},
        "statsmodels, a Poisson fit for each outcome",
        poisson_fits,
        100_000,
    ),
]
