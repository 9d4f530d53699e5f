"""Agreement with other programs' stored output, and with figures for the heart catheterisation study."""

import json

import numpy as np
import pandas as pd
import pytest

import proxicausal as pc
from proxicausal.studies.bridges.parametric import ratios
from proxicausal.studies.bridges.parametric.links import IDENTITY

ROLES = {"outcome": "y", "treatment": "a", "treatment_proxies": "z", "outcome_proxies": "w", "covariates": ["x1", "x2"]}
SURVIVAL = {"outcome": "time", "event": "event"}
ALL_FOUR = {"treatment_proxies": ["pafi1", "paco21"], "outcome_proxies": ["ph1", "hema1"]}


def main(fit):
    return fit.effects[0].inference


def wald_high(fit):
    row = fit.tidy().iloc[0]
    if "log_estimate" in row:
        return np.exp(row.log_estimate + 1.959964 * row.log_std_error)
    return row.estimate + 1.959964 * row.std_error


@pytest.fixture(scope="module")
def stored(reference_data):
    cases = json.loads(reference_data("regression/expected.json").read_text())["cases"]
    return lambda name: (cases[name], pd.read_csv(reference_data(f"regression/{cases[name]['file']}")))


def assert_matches(table, case):
    """The stored order is the intercept, the treatment, and then the rest."""
    table = table.sort_values("term", key=lambda terms: terms != "(intercept)", kind="stable")
    assert table.estimate.tolist() == pytest.approx(case["exact_estimate"], abs=1e-7)
    assert table.std_error.tolist() == pytest.approx(case["exact_se"], abs=1e-7)


@pytest.mark.parametrize(
    ("name", "method", "keywords"),
    [
        ("count_poisson_w", "log-linear", {}),
        ("count_poisson_w_default", pc.bridges.LogLinear(interactions=True), {}),
        ("count_linear_w", "log-linear", {"outcome_proxies": "wc"}),
        ("binary", "logistic", {}),
        ("survival_main", "additive-hazards", SURVIVAL),
        ("survival_default", pc.bridges.AdditiveHazards(interactions=True), SURVIVAL),
    ],
)
def test_every_coefficient_of_the_two_stage_regressions(stored, name, method, keywords):
    case, data = stored(name)
    fit = pc.proximal(data, **ROLES | keywords, method=method, safeguards="none")
    assert_matches(fit.coefficients, case)
    assert fit.adjustments.empty
    assert fit.confidence_set.high == pytest.approx(wald_high(fit))
    rescaled = pc.proximal(
        data.eval("x1 = 1e9 * x1 \n x2 = x2 + 20240115"), **ROLES | keywords, method=method, safeguards="none"
    )
    assert (main(rescaled).estimate, main(rescaled).std_error) == pytest.approx(
        (main(fit).estimate, main(fit).std_error), abs=1e-7
    )


@pytest.mark.parametrize(("name", "interactions"), [("linear_main", False), ("linear_default", True)])
def test_the_stacked_sandwich_with_an_identity_link(stored, monkeypatch, name, interactions):
    case, data = stored(name)
    monkeypatch.setattr(ratios, "LOG", IDENTITY)
    shifted = data.eval("y = y + 100")  # past the check that a ratio's outcome is not negative
    fit = pc.proximal(
        shifted,
        **ROLES | {"treatment_proxies": ["z1", "z2"]},
        method=pc.bridges.LogLinear(interactions),
        safeguards="none",
    )
    assert_matches(fit.coefficients.eval("estimate = estimate - 100 * (term == '(intercept)')"), case)


def test_2sls_on_the_linear_file(stored):
    case, data = stored("linear_main")

    def fit(proxies):
        return main(pc.proximal(data, **ROLES | {"treatment_proxies": proxies}, method="2sls"))

    found = fit(["z1", "z2"])
    assert (found.estimate, found.std_error) == pytest.approx((case["exact_estimate"][1], case["tsls_hc0_se"][1]))
    assert fit("z1").estimate == pytest.approx(stored("pcl_z1")[0]["exact_estimate"])
    products = {f"a_{name}": data.a * data[name] for name in ("x1", "x2", "z1", "z2")}
    data = data.assign(**products)
    assert fit(["z1", "z2", *products]).estimate == pytest.approx(stored("linear_default")[0]["exact_estimate"][1])


@pytest.fixture(scope="module")
def rhc(reference_data):
    data, raw = (pd.read_csv(reference_data(f"rhc/{name}.csv")) for name in ("rhc_analysis", "rhc"))
    roles = {"outcome": "t3d30", "treatment": "rhc", "covariates": list(data.columns[6:])}
    roles |= {"treatment_proxies": "paco21", "outcome_proxies": "ph1"}
    years = (raw.dthdte.fillna(raw.lstctdte) - raw.sadmdte) / 365.25
    data = data.assign(years=years, died=raw.dthdte.notna(), age=data.age * 1e9, temp1=data.temp1 + 1e6)
    return lambda **keywords: pc.proximal(data, **roles | keywords)


@pytest.mark.parametrize(
    ("method", "estimand", "estimate", "std_error"),
    [
        ("2sls", "ate", -1.419358, 0.270520),
        ("ipw", "ate", -1.318304, 0.292626),
        ("doubly-robust", "ate", -1.318304, 0.292626),
        ("ipw", "att", -1.425023, 0.307646),
        ("doubly-robust", "att", -1.425023, 0.307646),
    ],
)
def test_heart_catheterisation_with_one_proxy_of_each_kind(rhc, method, estimand, estimate, std_error):
    found = main(rhc(method=method, estimand=estimand, safeguards="none"))
    assert (found.estimate, found.std_error) == pytest.approx((estimate, std_error), abs=1e-6)


def test_heart_catheterisation_by_least_squares(rhc):
    crude = rhc(method="doubly-robust", safeguards="none").effects[0].crude
    assert (crude.estimate, crude.std_error) == pytest.approx((-1.402066, 0.269565), abs=1e-6)


@pytest.mark.parametrize(("method", "estimand"), [("ipw", "ate"), ("doubly-robust", "ate"), ("ipw", "att")])
def test_haematocrit_cannot_be_balanced_but_the_nearest_weights_answer(rhc, method, estimand):
    call = {"method": method, "estimand": estimand, "n_confounders": 2, **ALL_FOUR}
    with pytest.raises(pc.NotIdentifiedError, match=r"no solution.*'ph1', 'hema1'"):
        rhc(**call, safeguards="none")
    found = rhc(**call)
    assert "nearest-weights" in set(found.adjustments.name)
    assert main(found).estimate == pytest.approx(
        main(rhc(**call | {"method": "g-formula"})).estimate, abs=main(found).std_error
    )
    # Among the treated, the second factor's F is under 3, which bounds nothing.
    counted = rhc(**call | {"n_confounders": None if estimand == "ate" else 1})
    assert counted.confidence_set.bounded


@pytest.mark.parametrize(("interactions", "expected"), [(False, (0.118045, 0.102588)), (True, (0.161142, 0.069218))])
def test_heart_catheterisation_hazards(rhc, interactions, expected):
    found = main(
        rhc(
            outcome="years",
            event="died",
            method=pc.bridges.AdditiveHazards(interactions),
            safeguards="none",
            **ALL_FOUR,
        )
    )
    assert (found.estimate, found.std_error) == pytest.approx(expected, abs=1e-6)


def test_heart_catheterisation_gets_curves_without_a_constant_hazard_difference(rhc):
    roles = {"treatment_proxies": "paco21", "outcome_proxies": "ph1"}
    fit = rhc(outcome="years", event="died", method="additive-hazards", **roles)
    assert "method='survival'" in fit.diagnostics["curves"].verdict
    assert fit.risk_difference(30 / 365.25).estimate[0] == pytest.approx(0.066, abs=0.014)


def test_heart_catheterisation_curves_turn_upwards_and_are_held_level(rhc):
    fit = rhc(outcome="years", event="died", method="additive-hazards", safeguards=["no-constant-difference"])
    assert fit.diagnostics["curves"].concern
    assert fit.survival().groupby("treatment").estimate.is_monotonic_decreasing.all()
