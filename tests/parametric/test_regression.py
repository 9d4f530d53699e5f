import numpy as np
import pytest
import statsmodels.api as sm

import proxicausal as pc
from proxicausal.datasets.parametric import binary_proxies, count_proxies
from proxicausal.numerics.newton import newton
from validation.families.parametric import clinics

COUNTS, BINARY = count_proxies(person_time=True), binary_proxies()


def fit(simulation, data=None, **keywords):
    method = "logistic" if simulation.data.y.max() == 1 else "log-linear"
    return pc.proximal(simulation.data if data is None else data, **{"method": method, **simulation.roles, **keywords})


def log_ratio(result):
    return result.tidy().log_estimate[0]


@pytest.mark.parametrize("count_proxies", [None, ()])
def test_rates_agree_with_two_glms(count_proxies):
    data = COUNTS.data.assign(one=1.0)
    first = data[["one", "a", "x1", "x2", "z"]]
    family = sm.families.Poisson() if count_proxies is None else sm.families.Gaussian()
    data["score"] = first @ sm.GLM(data.w, first, family).fit().params

    def poisson(*more):
        return sm.GLM(data.y, data[["a", "one", "x1", "x2", *more]], sm.families.Poisson(), exposure=data.years)

    found = fit(COUNTS, method=pc.bridges.LogLinear(count_proxies=count_proxies), safeguards="none")
    assert found.coefficients.estimate.tolist() == pytest.approx(poisson("score").fit().params.tolist(), abs=1e-7)
    crude, row = poisson().fit(cov_type="HC0"), found.tidy().iloc[0]
    assert (np.log(row.crude_estimate), row.crude_std_error / row.crude_estimate) == pytest.approx(
        (crude.params["a"], crude.bse["a"])
    )
    assert row.estimate == pytest.approx(np.exp(row.log_estimate))
    assert np.log(row.adjusted_estimate) == pytest.approx(poisson("z", "w").fit().params["a"])


def test_doses_and_arms():
    data = COUNTS.data.assign(a=COUNTS.data.a * 10 + COUNTS.data.index % 3)
    assert log_ratio(fit(COUNTS, data, contrast=(2, 9))) == pytest.approx(7 * log_ratio(fit(COUNTS, data)))
    arms = fit(COUNTS, data, treatment_type="categorical").tidy().set_index("contrast").log_estimate
    between = fit(COUNTS, data, treatment_type="categorical", contrast=(1, 12))
    assert log_ratio(between) == pytest.approx(arms["12 vs 0"] - arms["1 vs 0"])


def test_a_proxy_with_several_levels():
    simulation = binary_proxies(60_000, levels=4)
    found = fit(simulation)
    assert found.details["n_confounders"] == 1
    assert log_ratio(found) == pytest.approx(0.5, abs=0.08)
    assert found.effects[0].crude.estimate > np.exp(0.8)


def test_a_continuous_proxy_of_a_binary_outcome():
    rng, n = np.random.default_rng(0), 60_000
    z = rng.standard_normal(n)
    a = rng.random(n) < 1 / (1 + np.exp(-z))
    shift = 0.6 * a + 0.8 * z
    y = rng.random(n) < 1 / (1 + np.exp(1 - 0.5 * a - 0.8 * shift))
    u = shift + 0.8 * y + rng.standard_normal(n)  # so that the log odds of y, given u, rise by 0.8 u
    found = fit(BINARY, {"y": y, "a": a, "z": z, "w": u + rng.standard_normal(n)}, covariates=None)
    assert log_ratio(found) == pytest.approx(0.5, abs=0.07)


def test_the_coding_of_binary_columns_does_not_matter():
    data = BINARY.data.assign(y=BINARY.data.y + 1, w=np.where(BINARY.data.w, "yes", "no"))
    found = fit(BINARY, data)
    assert log_ratio(found) == pytest.approx(log_ratio(fit(BINARY)))
    assert "odds are those of y=2" in found.summary()


def test_redundant_proxies_are_combined_and_an_invalid_one_widens_the_set():
    valid = fit(clinics(0, 20_000))
    assert valid.details["n_confounders"] == 1
    assert log_ratio(valid) == pytest.approx(-0.4, abs=0.1)
    assert not valid.diagnostics["overidentification"].concern
    broken = fit(clinics(0, 20_000, direct=0.5))
    assert broken.diagnostics["overidentification"].p_value < 1e-6
    assert np.exp(-0.4) in broken.confidence_set
    one_factor = fit(clinics(0, 20_000, direct=0.5), n_confounders=1).confidence_set
    assert one_factor.bounded
    assert np.exp(-0.4) in one_factor


@pytest.mark.parametrize("simulation", [COUNTS, BINARY])
def test_a_rare_level_without_events_drops_out(simulation):
    data = simulation.data
    rare = (data.y == 0) & (data.index < 15)
    found = fit(simulation, data.assign(ward=np.where(rare, "b", "a")), covariates=["x1", "x2", "ward"])
    assert "rare level of 'ward=b'" in found.summary()
    assert log_ratio(found) == pytest.approx(log_ratio(fit(simulation, data[~rare])), abs=0.01)


@pytest.mark.parametrize(
    ("simulation", "change", "message"),
    [
        (BINARY, "y = x1 > 0", r"'y' has no finite estimate, because of separation.*'x1'"),
        (BINARY, "w = z > 0", r"'w' has no finite estimate, because of separation.*'z'"),
        (BINARY, "y = y * a", r"separation.*'a=1'"),
        (BINARY, "x2 = (y == 0) & (x1 > 0)", r"separation.*'x2"),
        (COUNTS, "y = y * (1 - a)", r"separation: 'y' has no events.*'a=1'"),
        (COUNTS, "w = w * a", r"separation: 'w' has no events.*'a=1'"),
    ],
)
def test_separation_is_named(simulation, change, message):
    with pytest.raises(pc.NotIdentifiedError, match=message):
        fit(simulation, simulation.data.eval(change))


def test_a_fit_that_does_not_converge_is_refused(monkeypatch):
    monkeypatch.setattr("proxicausal.numerics.newton.MAX_EVALUATIONS", 1)
    with pytest.raises(pc.NotIdentifiedError, match="model for 'y' did not converge"):
        fit(COUNTS)


def test_newton_halves_a_step_that_overshoots_and_admits_when_there_is_no_root():
    assert newton(lambda x: (np.arctan(x), np.diag(1 / (1 + x**2)), None), np.array([10.0])).converged
    assert not newton(lambda x: (x**2 + 1, np.diag(2 * x), None), np.array([3.0])).converged


@pytest.mark.parametrize(
    ("simulation", "change", "keywords", "message"),
    [
        (COUNTS, "y = y - 1", {}, "never negative, but 'y' reaches -1"),
        (COUNTS, "y = 0", {}, "'y' is 0 in every complete row"),
        (COUNTS, "years = years * a", {}, "'years' holds 0"),
        (COUNTS, "y = y", {"scale": "difference"}, "estimates the ratio"),
        (COUNTS, "y = y", {"method": pc.bridges.LogLinear(count_proxies="z")}, "count_proxies names 'z'"),
        (COUNTS, "w = w - 1", {"method": pc.bridges.LogLinear(count_proxies="w")}, "reaches -1"),
        (COUNTS, "y = y", {"n_confounders": 2}, "as many proxies"),
        (BINARY, "y = y + w", {}, "two values"),
        (BINARY, "y = y", {"estimand": "att"}, "cannot honour"),
    ],
)
def test_bad_input_is_named(simulation, change, keywords, message):
    with pytest.raises(pc.DataError, match=message):
        fit(simulation, simulation.data.eval(change), **keywords)
