import numpy as np
import pandas as pd
import pytest
from linearmodels import IV2SLS

import proxicausal as pc
from proxicausal.datasets import linear_proxies
from validation.families.linear import few_treated_clusters


def main(fit):
    return fit.effects[0].inference


@pytest.fixture(scope="module")
def rhc(reference_data):
    data = pd.read_csv(reference_data("rhc/rhc_analysis.csv"))
    proxies = {"treatment_proxies": ["pafi1", "paco21"], "outcome_proxies": ["ph1", "hema1"]}
    roles = {"outcome": "t3d30", "treatment": "rhc", "covariates": list(data.columns[6:]), **proxies}
    return lambda **keywords: pc.proximal(data, **roles | keywords)


@pytest.mark.parametrize(
    ("keywords", "estimate", "std_error"),
    [
        ({"method": "2sls"}, -1.798351, 0.435550),
        ({"method": "2sls", "outcome_proxies": "ph1"}, -1.420823, 0.270582),
        ({"safeguards": "none"}, -1.801215, 0.514641),
        ({"safeguards": "none", "estimand": "att"}, -1.531838, 0.470081),
    ],
)
def test_heart_catheterisation(rhc, keywords, estimate, std_error):
    found = main(rhc(**keywords))
    assert (found.estimate, found.std_error) == pytest.approx((estimate, std_error), abs=1e-6)


def test_heart_catheterisation_diagnostics(rhc):
    fit = rhc(method="2sls")
    assert fit.diagnostics["proxy_strength"].statistic == pytest.approx(4.348011, abs=1e-5)
    assert fit.confidence_set.bounded
    assert fit.confidence_set.high - fit.confidence_set.low > 4 * 3.92 * main(fit).std_error
    assert fit.effects[0].crude.estimate == pytest.approx(-1.402066, abs=1e-6)
    one_proxy = rhc(method="2sls", outcome_proxies="ph1")
    assert one_proxy.diagnostics["overidentification"].statistic == pytest.approx(3.578602, abs=1e-5)
    default = rhc()
    assert default.details["n_confounders"] == 1
    assert default.diagnostics["hidden_factors"].concern  # it shows once the covariates' products are in
    assert default.confidence_set.bounded


@pytest.mark.parametrize("settings", [{}, {"oversample": True}, {"clusters": 30}, {"dose": True}])
def test_2sls_agrees_with_linearmodels(settings):
    simulation = linear_proxies(600, treatment_proxies=3, outcome_proxies=2, second_factor=1, **settings)
    data = simulation.data.assign(one=1.0)
    model = IV2SLS(
        data.y, data[["one", "a", "x1", "x2"]], data[["w1", "w2"]], data[["z1", "z2", "z3"]], weights=data.get("weight")
    )
    peer = model.fit(cov_type="clustered", clusters=data.site) if "site" in data else model.fit(cov_type="robust")
    found = main(pc.proximal(data, **simulation.roles, method="2sls", safeguards="none"))
    assert found.confidence_set.high == pytest.approx(found.estimate + 1.959964 * found.std_error)
    assert found.estimate == pytest.approx(peer.params["a"], abs=1e-8)
    assert found.std_error == pytest.approx(
        peer.std_errors["a"] * (np.sqrt(30 / 29) if "site" in data else 1), abs=1e-8
    )


def plain_arm_mean(data, arm, among, weight):
    """One just-identified fit in the arm, averaged over the rows in `among`."""
    regressors, instruments = (data.assign(one=1.0)[["one", "x1", "x2", proxy]].to_numpy() for proxy in ("w1", "z1"))
    instruments = instruments * (weight * (data.a == arm).to_numpy())[:, None]
    bridge = np.linalg.solve(instruments.T @ regressors, instruments.T @ data.y)
    return np.average(regressors @ bridge, weights=weight * among.to_numpy())


@pytest.mark.parametrize("estimand", ["ate", "att"])
def test_g_formula_matches_a_plain_fit_and_its_numerical_influence(estimand):
    simulation = linear_proxies(150, modification=1)
    data = simulation.data.assign(x2=lambda d: (d.x2 > 0) * 1)
    data.loc[::3, "a"] = 2
    table = pc.proximal(
        data, **simulation.roles, by="x2", estimand=estimand, treatment_type="categorical", safeguards="none"
    ).tidy()
    row = table.query("contrast == '2 vs 0' and group == 'x2=1'").iloc[0]
    among = (data.x2 == 1) & ((data.a == 2) | (estimand == "ate"))

    def effect(weight):
        return plain_arm_mean(data, 2, among, weight) - plain_arm_mean(data, 0, among, weight)

    estimate = effect(np.ones(150))
    influence = [(effect(1 + 1e-6 * nudge) - estimate) / 1e-6 for nudge in np.eye(150)]
    assert row.estimate == pytest.approx(estimate, abs=1e-10)
    assert row.std_error == pytest.approx(np.linalg.norm(influence), rel=1e-4)


def test_the_default_is_the_average_effect_where_effects_vary():
    simulation = linear_proxies(200_000, modification=1.5)
    assert main(pc.proximal(simulation.data, **simulation.roles)).estimate == pytest.approx(1, abs=0.04)
    assert abs(main(pc.proximal(simulation.data, **simulation.roles, method="2sls")).estimate - 1) > 0.1


def test_a_dose_has_a_slope_a_contrast_a_curve_and_a_bridge():
    simulation = linear_proxies(dose=True, modification=0.5)
    fit = pc.proximal(simulation.data, **simulation.roles)
    between = pc.proximal(simulation.data, **simulation.roles, contrast=(-1, 2))
    assert main(between).estimate == pytest.approx(3 * main(fit).estimate)
    assert main(between).p_value == pytest.approx(main(fit).p_value, abs=1e-6)
    curve = fit.curve(at=[-1, 2, 100])
    assert curve.estimate[1] == pytest.approx(fit.bridge(simulation.data.assign(a=2)).mean())
    assert curve.supported.tolist() == [True, True, False]
    assert (curve.band_low < curve.conf_low).all()


def test_ratios_come_from_the_arm_means():
    simulation = linear_proxies()
    data = simulation.data.assign(y=lambda d: np.where(d.y > 1, "dead", "alive"))
    ratio, untreated, treated = pc.proximal(data, **simulation.roles, scale="ratio").tidy().estimate
    odds = main(pc.proximal(data, **simulation.roles, scale="odds-ratio")).estimate
    assert ratio == pytest.approx(treated / untreated)
    assert odds == pytest.approx(ratio * (1 - untreated) / (1 - treated))
    with pytest.raises(pc.DataError, match="never negative"):
        pc.proximal(simulation.data, **simulation.roles, scale="ratio")


@pytest.mark.parametrize(
    "settings", [{}, {"strength": 0.15}, {"unequal_variances": True}, {"clusters": 40}, {"oversample": True}]
)
def test_coverage(settings):
    simulations = (linear_proxies(600, seed=seed, modification=1, **settings) for seed in range(200))
    covered = np.mean([s.effect in pc.proximal(s.data, **s.roles).confidence_set for s in simulations])
    assert 0.91 <= covered <= (1 if "strength" in settings else 0.995)


def test_irrelevant_proxies_give_an_unbounded_set():
    simulations = (linear_proxies(500, seed=seed, strength=0, treatment_proxies=3) for seed in range(50))
    assert sum(pc.proximal(s.data, **s.roles).confidence_set.bounded for s in simulations) <= 1


@pytest.mark.parametrize(("second_factor", "factors"), [(None, 1), (1.5, 2), (0.0, 2)])
def test_hidden_factors_are_counted(second_factor, factors):
    simulation = linear_proxies(4000, treatment_proxies=3, outcome_proxies=3, second_factor=second_factor)
    fit = pc.proximal(simulation.data, **simulation.roles)
    assert fit.details["n_confounders"] == factors
    assert simulation.effect in fit.confidence_set
    assert f"With {factors + 1}, the estimate is" in fit.diagnostics["hidden_factors"].verdict


def test_more_factors_than_treatment_proxies_bound_nothing():
    simulation = linear_proxies(outcome_proxies=2, second_factor=0.0)
    assert not pc.proximal(simulation.data, **simulation.roles).confidence_set.bounded
    assert pc.proximal(simulation.data, **simulation.roles, n_confounders=1).confidence_set.bounded


def test_proxies_that_disagree_widen_the_set():
    simulation = linear_proxies(20_000, treatment_proxies=3)
    fit = pc.proximal(simulation.data.eval("y = y + z1"), **simulation.roles)
    assert fit.diagnostics["overidentification"].concern
    assert abs(main(fit).estimate - 1) > 3 * main(fit).std_error
    assert 1 in fit.confidence_set
    assert fit.confidence_set.bounded


@pytest.mark.parametrize("keywords", [{"estimand": "att"}, {"by": "x1"}, {"n_confounders": 1}, {"hidden_levels": 2}])
def test_2sls_refuses_keywords_that_it_cannot_honour(keywords):
    simulation = linear_proxies(100)
    with pytest.raises(pc.DataError, match="cannot honour"):
        pc.proximal(simulation.data, **simulation.roles, method="2sls", **keywords)


@pytest.mark.parametrize("method", ["g-formula", "2sls"])
@pytest.mark.parametrize(("treated", "least", "most"), [(1, 0.95, 1), (4, 0.9, 0.995)])
def test_few_treated_clusters_widen_the_set(method, treated, least, most):
    simulations = (few_treated_clusters(seed, treated) for seed in range(100))
    fits = [pc.proximal(s.data, **s.roles, method=method) for s in simulations]
    assert least <= np.mean([1 in fit.confidence_set for fit in fits]) <= most
    units = np.median([fit.diagnostics["few_units"].statistic for fit in fits])
    assert treated <= units <= 1.5 * treated  # the untreated hold some of the leverage too


def test_one_treated_row_is_not_taken_for_a_precise_answer():
    simulation = linear_proxies(500)
    fit = pc.proximal(simulation.data.assign(a=np.arange(500) == 0), **simulation.roles, method="2sls")
    assert "about 1 row" in fit.diagnostics["few_units"].verdict
    assert fit.confidence_set.high - fit.confidence_set.low > 4  # the noise of one row is above 1


def test_a_subgroup_that_is_one_cluster_has_no_tight_interval():
    simulation = linear_proxies(clusters=20)
    table = pc.proximal(simulation.data, **simulation.roles, by="site").tidy().dropna(subset=["group", "estimate"])
    assert len(table) > 10
    assert ((table.conf_low < 1) & (table.conf_high > 1)).all()


def test_an_arm_without_events_follows_the_rule_of_three():
    simulation = linear_proxies()
    data = simulation.data.assign(a=np.arange(2000) < 300, y=(np.arange(2000) >= 1980) * 1)
    treated = pc.proximal(data, **simulation.roles).tidy().iloc[-1]
    assert treated.estimate == pytest.approx(0, abs=1e-12)
    assert treated.conf_high == pytest.approx(3 / 300, rel=0.15)


def test_a_contrast_beyond_the_observed_doses_says_so():
    simulation = linear_proxies(500, dose=True)
    inside, beyond = (pc.proximal(simulation.data, **simulation.roles, contrast=(0, dose)) for dose in (1, 100))
    assert not inside.sample.notes
    assert "beyond the observed doses" in beyond.sample.notes[0]
