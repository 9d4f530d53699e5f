"""Data on which the textbook estimate is confidently wrong, or does not exist."""

from dataclasses import replace

import numpy as np
import pytest

import proxicausal as pc
from proxicausal.datasets import linear_proxies
from proxicausal.datasets.parametric import (
    binary_proxies,
    count_proxies,
    longitudinal_proxies,
    survival_proxies,
    two_bridges,
)
from validation.families.parametric import faint_factor, frailty, mistyped, rare_deaths, responders, score_as_proxy


def fit(simulation, method, data=None, **keywords):
    function = pc.proximal_longitudinal if "periods" in simulation.roles else pc.proximal
    return function(simulation.data if data is None else data, **simulation.roles | keywords, method=method)


def estimate(result):
    return result.effects[0].inference.estimate


def width(result):
    return result.confidence_set.high - result.confidence_set.low


@pytest.mark.parametrize(
    ("simulate", "method"),
    [
        (two_bridges, "ipw"),
        (two_bridges, "doubly-robust"),
        (count_proxies, "log-linear"),
        (binary_proxies, "logistic"),
        (survival_proxies, "additive-hazards"),
        (longitudinal_proxies, "g-formula"),
    ],
)
def test_without_safeguards_nothing_is_adjusted_and_the_interval_is_walds(simulate, method):
    found = fit(simulate(), method, safeguards="none")
    row = found.tidy().iloc[0]
    ends = [row.conf_low, row.conf_high]
    margin = np.diff(np.log(ends))[0] / row.log_std_error if "ratio" in row.scale else width(found) / row.std_error
    assert margin == pytest.approx(2 * 1.959964)
    assert found.adjustments.empty
    assert row.adjusted_low < row.adjusted_estimate < row.adjusted_high


@pytest.mark.parametrize(
    ("simulation", "method", "safeguard"),
    [
        (lambda: responders(0, 50_000), "g-formula", "own-slopes"),
        (lambda: score_as_proxy(0), "additive-hazards", "count-links"),
        (lambda: frailty(0, 50_000, "count"), "log-linear", "ladder"),
        (lambda: frailty(0, 50_000, "count"), "log-linear", "curved-covariates"),
        (lambda: frailty(0, 100_000, "time"), "additive-hazards", "ladder"),
        (lambda: frailty(0, 50_000, "death"), "logistic", "curved-covariates"),
        (lambda: frailty(0, 50_000, "cost"), "doubly-robust", "curved-covariates"),
        (lambda: frailty(0, 50_000, "cost"), "ipw", "curved-covariates"),
    ],
)
def test_a_safeguard_mends_the_estimate(simulation, method, safeguard):
    simulation = simulation()
    found, without = fit(simulation, method), fit(simulation, method, safeguards=[f"no-{safeguard}"])
    assert safeguard in set(found.adjustments.name)
    assert simulation.effect in found.confidence_set
    assert simulation.effect not in without.confidence_set
    assert width(found) < 2.5 * width(without)


def test_the_ladder_saves_a_doubly_robust_fit_whose_two_bridges_are_wrong():
    rng, n = np.random.default_rng(0), 50_000
    u, z, w, noise = rng.standard_normal((4, n))
    a = rng.random(n) < np.where(u > 0.8, 0.8, 0.3)
    data = {"y": a + u + u**2 + noise, "a": a, "z": u + z / 2, "w": u + w / 2}
    simulation = replace(two_bridges(), data=data)
    found, stated = (fit(simulation, "doubly-robust", covariates=None, safeguards=each) for each in ("default", "none"))
    assert 1 in found.confidence_set
    assert 1 not in stated.confidence_set
    curve = found.bridge({"a": [False] * 3, "w": [-1.0, 0.0, 1.0]})
    assert np.diff(curve, 2)[0] == pytest.approx(2, abs=0.5)


def test_a_covariate_gets_its_curve_in_the_period_that_shows_it():
    simulation = responders(0, 20_000)
    x = np.random.default_rng(1).standard_normal(20_000) * (1 + simulation.data.a1)
    first, second = simulation.roles["periods"]
    data, periods = simulation.data.assign(x=x, y=simulation.data.y + x**2), [first, replace(second, covariates="x")]
    found = fit(simulation, "g-formula", data, periods=periods)
    assert "a curve in x, which the model has" in found.diagnostics["linearity"].verdict
    shift = estimate(fit(simulation, "g-formula", data, periods=periods, safeguards=["no-curved-covariates"]))
    assert shift - estimate(found) == pytest.approx(3, abs=0.7)


@pytest.mark.parametrize("method", ["g-formula", "doubly-robust"])
def test_covariates_of_different_periods_get_their_product(method):
    simulation = longitudinal_proxies(20_000, periods=3, covariates=1)
    found = fit(simulation, method, simulation.data.eval("y = y + c1 * x1"))
    assert "c1 × x1" in found.diagnostics["linearity"].verdict
    assert found.effects[0].inference.std_error < 1.3 * fit(simulation, "doubly-robust").effects[0].inference.std_error


def test_a_faint_factor_enters_the_set_but_not_the_estimate():
    simulation = faint_factor(0, 2000)
    found, one = (
        fit(simulation, "doubly-robust", n_confounders=count, safeguards=["no-overidentification"])
        for count in (None, 1)
    )
    assert estimate(found) == pytest.approx(estimate(one))
    assert 1 in found.confidence_set
    assert 1 not in one.confidence_set


@pytest.mark.parametrize("method", ["ipw", "doubly-robust"])
def test_where_no_weights_exist_the_nearest_answer(method):
    simulation = linear_proxies(strength=0.2, seed=1)
    with pytest.raises(pc.NotIdentifiedError, match="no solution"):
        fit(simulation, method, safeguards="none")
    found = fit(simulation, method)
    assert found.diagnostics["weights"].concern
    assert found.balance.after.tolist() == [pytest.approx(0.4, abs=0.3), 0, 0]
    assert simulation.effect in found.confidence_set
    assert found.confidence_set.bounded


@pytest.mark.parametrize("silent", [True, False])
def test_an_arm_without_events_is_not_certain(silent):
    simulation = rare_deaths(0, 2000)
    small = simulation.data.a
    data = simulation.data.assign(event=simulation.data.event & ~small, a=small == silent)
    found = fit(simulation, "additive-hazards", data)
    assert 0 in found.confidence_set
    assert 0 not in fit(simulation, "additive-hazards", data, safeguards=["no-few-events"]).confidence_set
    rule_of_three = np.exp(-3 / data.y[small].sum())
    assert found.survival(1).set_index("treatment").conf_low[silent] == pytest.approx(rule_of_three, abs=0.015)


@pytest.mark.parametrize("column", ["z", "w"])
def test_one_mistyped_proxy_does_not_decide_a_ratio(column):
    simulation = mistyped(0, column)
    found, without = fit(simulation, "log-linear"), fit(simulation, "log-linear", simulation.data[1:])
    assert estimate(found) == pytest.approx(estimate(without), abs=without.effects[0].inference.std_error)


@pytest.mark.parametrize(("simulate", "method"), [(two_bridges, "doubly-robust"), (count_proxies, "log-linear")])
def test_one_treated_cluster_says_little(simulate, method):
    simulation = simulate()
    data = simulation.data.query("a == 0 or index < 300").eval("site = (1 - a) * (1 + index % 10)")
    found = fit(simulation, method, data, cluster="site")
    assert found.diagnostics["few_units"].statistic < 2
    assert width(found) > 10 * found.effects[0].inference.std_error


@pytest.mark.parametrize(
    ("simulate", "method"), [(count_proxies, "log-linear"), (survival_proxies, "additive-hazards")]
)
def test_arms_that_do_not_overlap_bound_nothing(simulate, method):
    simulation = simulate()
    found = fit(simulation, method, simulation.data.assign(a=simulation.data.x1 > simulation.data.x1.median()))
    assert found.diagnostics["overlap"].concern
    assert found.confidence_set.high == np.inf
