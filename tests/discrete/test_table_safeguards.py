"""What the methods on tables and distributions give with their safeguards, and without."""

from functools import partial

import numpy as np
import pandas as pd
import pytest

import proxicausal as pc
from proxicausal.datasets.discrete import categorical_proxies, continuous_proxies, misclassified_confounder
from proxicausal.results.wording import with_interval
from validation.families.discrete import faint_class, restored, second_factor, small_arm, untreated_class

COLUMNS = ["estimate", "std_error", "conf_low", "conf_high"]
ADJUSTED = ["adjusted_estimate", "adjusted_low", "adjusted_high"]
PLAN = pc.identify("U [latent]; U -> {z w a y}; z -> a -> y", treatment="a", outcome="y")


def planned(data, outcome, treatment, treatment_proxies, outcome_proxies, covariates=(), **keywords):
    return PLAN.estimate(data, **keywords)


discrete = partial(pc.proximal, method="discrete")
BRIDGES = {"discrete": discrete, "distribution": pc.proximal_distribution, "plan": planned}
METHODS = BRIDGES | {"restoration": restored}


def run(method, simulation, data=None, **keywords):
    return method(simulation.data if data is None else data, **simulation.roles | keywords)


@pytest.mark.parametrize("method", BRIDGES)
def test_without_safeguards_the_whole_table_is_inverted_and_the_interval_is_walds(method):
    simulation = categorical_proxies(5000, treatment_proxy_levels=3, outcome_proxy_levels=3)
    data, means, influence = simulation.data, [], []
    z, w = (np.eye(3)[data[name]] for name in "zw")
    for inside in (data.a.to_numpy() == arm for arm in (0, 1)):
        joint = z[inside].T @ w[inside] / len(data)
        h, q = w @ np.linalg.solve(joint, z.T @ (data.y * inside) / len(data)), z @ np.linalg.solve(joint.T, w.mean(0))
        means.append(h.mean())
        influence.append(inside * q * (data.y - h) + h)
    effect, error = means[1] - means[0], np.std(influence[1] - influence[0]) / len(data) ** 0.5
    result = run(BRIDGES[method], simulation, safeguards="none")
    assert result.adjustments.empty
    expected = [effect, error, effect - 1.959964 * error, effect + 1.959964 * error]
    np.testing.assert_allclose(result.tidy()[COLUMNS].iloc[0], expected, rtol=1e-5)
    assert run(BRIDGES[method], simulation).adjustments.name[0] == "hidden-levels"


def test_without_safeguards_the_sieve_is_the_g_formula_of_an_indicator():
    simulation = continuous_proxies(covariates=2)
    data, columns = simulation.data.assign(y=simulation.data.y > 1), [*COLUMNS, "crude_estimate", *ADJUSTED]
    sieve, linear = (run(each, simulation, data, safeguards="none") for each in (pc.proximal_distribution, pc.proximal))
    np.testing.assert_allclose(sieve.tidy()[columns].iloc[0], linear.tidy()[columns].iloc[0])


@pytest.mark.parametrize("method", ["discrete", "distribution"])
def test_ordinary_adjustment_is_least_squares_in_each_arm(method):
    simulation = categorical_proxies(treatment_proxy_levels=4, outcome_proxy_levels=3)
    linear = run(pc.proximal, simulation, categorical=["z", "w"], safeguards="none")
    found = run(BRIDGES[method], simulation, safeguards="none")
    np.testing.assert_allclose(found.tidy()[ADJUSTED].iloc[0], linear.tidy()[ADJUSTED].iloc[0])


def test_a_refuted_matrix_is_used_if_its_safeguard_is_off():
    simulation, wrong = misclassified_confounder(), {"error_matrix": [[0.6, 0.4], [0.4, 0.6]]}
    result = run(pc.restore_effect, simulation, **wrong, safeguards="no-negative-cells")
    assert result.diagnostics["negative_cells"].p_value < 0.001


@pytest.mark.parametrize("method", METHODS)
def test_one_row_with_half_the_weight_gives_no_false_effect(method):
    results = [run(METHODS[method], small_arm(seed, heavy=1500)) for seed in range(12)]
    assert all(0 in each.confidence_set and each.diagnostics["few_units"].concern for each in results)


@pytest.mark.parametrize("method", METHODS)
def test_an_arm_without_events_allows_a_risk_of_three_in_its_rows(method):
    simulation = small_arm(0, treated=0.05, outcome="rare")
    data = simulation.data.eval("y = y * (1 - a)")
    found = run(METHODS[method], simulation, data).effects[0].inference
    assert 3 < (found.confidence_set.high - found.estimate) * data.a.sum() < 8


def test_a_faint_level_is_held_by_the_interval():
    results = [run(discrete, faint_class(seed)) for seed in range(50)]
    assert sum(0.5 in result.confidence_set for result in results) >= 45


def test_a_given_number_of_levels_that_is_refuted_bounds_nothing():
    simulation = faint_class(0, n=20_000)
    assert not run(discrete, simulation, hidden_levels=2).confidence_set.bounded
    assert run(discrete, simulation, hidden_levels=2, safeguards="no-hidden-levels").confidence_set.bounded


@pytest.mark.parametrize("method", BRIDGES)
def test_weights_and_clusters_do_not_lower_the_count_of_levels(method):
    simulation, rng = faint_class(0, n=6000), np.random.default_rng(0)
    data = simulation.data.assign(y=simulation.data.y > 1, s=rng.lognormal(0, 1.5, 6000), g=rng.integers(12, size=6000))
    counts = [
        run(BRIDGES[method], simulation, data, **design).details["hidden_levels"]
        for design in ({}, {"weights": "s"}, {"weights": "s", "cluster": "g"})
    ]
    assert np.ravel(counts).tolist() == [3, 3, 3]


def test_weights_that_undo_selection_on_the_outcome_add_no_level():
    rng, n = np.random.default_rng(0), 200_000
    u, a = rng.random((2, n)) < 0.5
    z, w = (rng.binomial(2, 0.25 + 0.5 * u) for _ in range(2))
    y = rng.random(n) < 0.02 + 0.1 * u + 0.6 * a * (w == 1)
    data = pd.DataFrame({"y": y, "a": a, "z": z, "w": w, "s": np.where(y, 1, 5)})[y | (rng.random(n) < 0.2)]
    roles = {"outcome": "y", "treatment": "a", "treatment_proxies": "z", "outcome_proxies": "w"}
    assert [discrete(data, **roles, **design).details["hidden_levels"] for design in ({}, {"weights": "s"})] == [3, 2]


@pytest.mark.parametrize("method", BRIDGES)
def test_a_class_that_is_never_treated_bounds_nothing(method):
    simulation = untreated_class(0)
    result = run(BRIDGES[method], simulation, simulation.data.round(), safeguards="overlap")
    assert not result.confidence_set.bounded
    assert result.diagnostics["overlap"].statistic == pytest.approx(0.5, abs=0.03)


def test_the_sieve_does_not_extrapolate_to_people_who_are_never_treated():
    simulation = continuous_proxies(4000, covariates=1)
    data = simulation.data.query("a == 0 or x1 > 0.3")
    result = run(pc.proximal_distribution, simulation, data)
    assert not result.confidence_set.bounded
    assert (result.cdf().eval("band_high - band_low") == 1).all()
    treated = run(pc.proximal_distribution, simulation, data, estimand="att").effects[0].inference
    assert 1 in treated.confidence_set
    assert with_interval(treated) in result.diagnostics["overlap"].verdict


def test_the_sieve_climbs_to_the_curves_that_a_line_misses():
    simulation = continuous_proxies(50_000, covariates=1, outcome_proxy_noise=0.9, outcome_noise=0.5)
    points = np.linspace(-2, 3, 11)
    truth = np.concatenate([simulation.truth["cdf"](arm, points) for arm in (0, 1)])
    own, line = (run(pc.proximal_distribution, simulation, safeguards=each) for each in ("default", "no-ladder"))
    assert np.abs(own.cdf(points).estimate - truth).max() < 0.02 < np.abs(line.cdf(points).estimate - truth).max()


def test_treatment_proxies_that_disagree_widen_the_quantiles_and_the_band():
    simulation = second_factor(0)
    own = run(pc.proximal_distribution, simulation)
    assert own.diagnostics["overidentification"].concern
    assert 1 in own.confidence_set
    assert own.cdf([1]).eval("band_high - band_low").min() > 0.2
