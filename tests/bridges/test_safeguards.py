"""The shared safeguards and their record, on the linear bridge."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import special

import proxicausal as pc
from proxicausal.cli import main as command
from proxicausal.datasets import linear_proxies
from proxicausal.inference.intervals import wald
from validation.families import linear as designs


def fit(simulation, **keywords):
    return pc.proximal(simulation.data, **simulation.roles | keywords)


def main(result):
    return result.effects[0].inference


def errors_off(result, simulation):
    return abs(main(result).estimate - simulation.effect) / main(result).std_error


def test_the_record_leads_from_the_published_estimator_to_the_answer():
    simulation = linear_proxies(treatment_proxies=2, outcome_proxies=2)
    guarded, plain = fit(simulation), fit(simulation, safeguards="none")
    steps, numbers = guarded.adjustments, ["estimate", "conf_low", "conf_high"]
    before, after = (steps[[f"{name}_{when}" for name in numbers]].to_numpy() for when in ("before", "after"))
    assert plain.adjustments.empty
    assert before[0] == pytest.approx(plain.tidy().loc[0, numbers].to_numpy(float))
    assert before[1:] == pytest.approx(after[:-1])
    assert after[-1] == pytest.approx(guarded.tidy().loc[0, numbers].to_numpy(float))
    assert "hidden-factors (1 hidden factor of a possible 2" in guarded.summary()
    assert [row["name"] for row in json.loads(guarded.to_json())["adjustments"]] == steps.name.tolist()


def test_safeguards_are_chosen_by_name(tmp_path, capsys):
    simulation = linear_proxies(strength=0.2)
    assert fit(simulation, safeguards=["weak-proxies"]).adjustments.name.tolist() == ["weak-proxies"]
    without = fit(simulation, safeguards=["no-weak-proxies"])
    assert "weak-proxies" not in without.adjustments.name.tolist()
    assert "is off" in without.diagnostics["proxy_strength"].verdict
    for wrong in (["weak"], ["ladder", "no-overlap"], ["none", "ladder"], 3):
        with pytest.raises(pc.DataError, match="safeguard"):
            fit(simulation, safeguards=wrong)
    simulation.data.to_csv(tmp_path / "study.csv", index=False)
    roles = "--outcome y --treatment a --treatment-proxies z1 --outcome-proxies w1"
    assert command(["proximal", str(tmp_path / "study.csv"), *roles.split(), "--safeguards", "none", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["adjustments"] == []


@pytest.mark.parametrize("method", ["g-formula", "2sls"])
def test_ordinary_adjustment_is_least_squares_on_covariates_and_proxies(method):
    simulation = linear_proxies(modification=1)
    data = simulation.data
    columns = data[["x1", "x2", "z1", "w1"]] - data[["x1", "x2", "z1", "w1"]].mean()
    products = [columns.mul(data.a, axis=0)] if method == "g-formula" else []
    expected = np.linalg.lstsq(np.column_stack([data.a, np.ones(len(data)), columns, *products]), data.y)[0][0]
    result = fit(simulation, method=method)
    row = result.tidy().iloc[0]
    assert row.adjusted_low < row.adjusted_estimate == pytest.approx(expected)
    assert "Ordinary adjustment" in result.summary()


@pytest.mark.parametrize(
    ("design", "safeguard"),
    [
        (designs.logistic_risk, "ladder"),
        (designs.convex_outcome, "ladder"),
        (designs.curved_covariate, "curved-covariates"),
        (designs.interacting_covariates, "curved-covariates"),
        (designs.saturating_dose, "curved-dose"),
        (designs.unexposed_and_doses, "curved-dose"),
    ],
)
def test_a_large_sample_gets_the_model_that_it_needs(design, safeguard):
    simulation = design(1, n=100_000)
    guarded = fit(simulation)
    assert errors_off(guarded, simulation) < 3 < errors_off(fit(simulation, safeguards="none"), simulation)
    assert guarded.confidence_set.high - guarded.confidence_set.low < 8 * main(guarded).std_error
    assert safeguard in guarded.adjustments.name.tolist()


def test_the_bridge_of_the_rung_reached_gives_the_estimate():
    simulation = designs.curved_covariate(0, n=10_000)
    result, data = pickle.loads(pickle.dumps(fit(simulation))), pd.DataFrame(simulation.data).drop(columns=["y", "z"])
    assert "bend" in result.diagnostics["flexibility"].verdict.split(".")[0]
    means = [result.bridge(data.assign(a=arm)).mean() for arm in (False, True)]
    assert means[1] - means[0] == pytest.approx(main(result).estimate)


def test_a_curved_dose_has_a_curved_response():
    simulation = designs.saturating_dose(0, n=50_000)
    curve = fit(simulation).curve(at=[-2, -1, 0, 1, 2])
    assert curve.estimate.to_numpy() == pytest.approx(2 * np.tanh(curve.treatment), abs=0.15)


def test_the_slope_of_a_curve_has_the_error_of_the_doses_drawn_but_a_contrast_has_not():
    u, a, z, w, y = np.random.default_rng(0).standard_normal((5, 20_000))
    data = {"y": u + 2 * (u + a) ** 2 + y, "a": u + a, "z": u + z, "w": u + w}
    # For a normal dose with variance 2, the slope of 2a² on a has the variance 4 · 10 · 2 / n.
    assert main(pc.proximal(data, **designs.ROLES)).std_error == pytest.approx(np.sqrt(80 / 20_000), rel=0.15)
    assert main(pc.proximal(data, **designs.ROLES, contrast=(-0.5, 0.5))).std_error < 0.05


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", ["counts", "mostly zero"])
def test_a_skewed_covariate_gets_no_wild_curve_where_an_arm_has_no_rows(kind, seed):
    rng = np.random.default_rng(seed)
    u, s, z, w, y = rng.standard_normal((5, 5000))
    x = rng.poisson(np.exp(0.5 + 0.7 * s)) if kind == "counts" else np.exp(s) * (rng.random(5000) < 0.4)
    a = rng.random(5000) < special.expit(0.6 * u + 2 * (x - x.mean()) / x.std())
    data = {"y": 0.5 * a + u + 1.5 * np.log1p(x) + y, "a": a, "z": u + z, "w": u + w, "x": x}
    result = pc.proximal(data, **designs.ROLES, covariates="x")
    assert "curved-covariates" in result.adjustments.name.tolist()
    told = pc.proximal(data | {"x": np.log1p(x)}, **designs.ROLES, covariates="x", safeguards="none")
    assert main(told).estimate in result.confidence_set
    assert main(result).std_error < 0.25


def test_a_curved_confounder_is_not_taken_for_a_curved_dose():
    u, a, z, w, y = np.random.default_rng(0).standard_normal((5, 30_000))
    data = {"y": u + a + np.exp(0.6 * u) + y, "a": u + a, "z": u + z / 2, "w": u + w / 2}
    assert "curved-dose" not in pc.proximal(data, **designs.ROLES).adjustments.name.tolist()


def test_each_subgroup_has_its_own_slope_in_the_proxy():
    table = fit(designs.confounded_by_region(0, n=50_000)).tidy().dropna(subset="group")
    assert (abs(table.estimate - 1) < 3 * table.std_error).all()
    assert table.std_error.max() < 0.08


def test_a_subgroup_without_overlap_is_the_only_one_unbounded():
    data = linear_proxies(20_000).data.assign(rare=np.arange(20_000) < 3000)
    data["a"] *= ~data.rare | (data.x2 > 0.3)
    roles = linear_proxies(10).roles
    table = pc.proximal(data, **roles, by="rare").tidy()
    assert table.group[np.isinf(table.conf_high)].tolist() == ["rare=True"]


def test_a_distrusted_proxy_becomes_a_covariate():
    result = fit(designs.with_direct_effect(0, proxies=3, n=100_000))
    assert result.confidence_set.bounded
    assert 1 in result.confidence_set


def test_a_covariate_that_clusters_share_is_not_curved_by_their_noise():
    simulation = designs.few_treated_clusters(0, treated=15, clusters=30, size=1000)
    data = simulation.data | {"x": np.random.default_rng(1).standard_normal(30)[simulation.data["site"]]}
    assert "curved-covariates" not in pc.proximal(data, **simulation.roles, covariates="x").adjustments.name.tolist()


def test_disagreeing_proxies_are_evidence_of_a_further_factor():
    results = [fit(designs.faint_factor(seed)) for seed in range(20)]
    assert sum(1 in each.confidence_set for each in results) >= 19
    unbounded = next(each for each in results if not each.confidence_set.bounded)
    assert "If you can assume just 1 hidden factor" in unbounded.diagnostics["hidden_factors"].verdict


def test_a_rejected_model_that_nothing_explains_bounds_nothing():
    result = fit(designs.faint_factor(0, n=20_000), outcome_proxies="w1")
    assert not result.confidence_set.bounded
    assert "If you can assume that just one is at fault" in result.diagnostics["overidentification"].verdict


def test_weights_and_clusters_do_not_lower_the_count_of_factors():
    simulation = linear_proxies(3000, treatment_proxies=6, outcome_proxies=6, second_factor=0.3)
    rng = np.random.default_rng(0)
    data = simulation.data.assign(weight=rng.lognormal(sigma=2, size=3000), site=rng.integers(12, size=3000))
    for sampling in ({}, {"weights": "weight"}, {"cluster": "site"}, {"weights": "weight", "cluster": "site"}):
        assert pc.proximal(data, **simulation.roles, **sampling).details["n_confounders"] == 2


@pytest.mark.parametrize("method", ["g-formula", "2sls"])
def test_an_extrapolation_is_not_an_average_effect(method):
    result = fit(designs.separated_arms(0), method=method)
    assert not result.confidence_set.bounded
    assert "estimand='att'" in result.diagnostics["overlap"].verdict


def test_the_treated_can_still_be_compared_and_a_rare_treatment_overlaps():
    assert fit(designs.separated_arms(0), estimand="att").confidence_set.bounded
    simulation = linear_proxies(50_000)
    rare = np.random.default_rng(0).random(50_000) < special.expit(simulation.data.x1 - 5.5)
    assert "overlap" not in pc.proximal(simulation.data.assign(a=rare), **simulation.roles).diagnostics


def test_doses_that_the_covariates_fix_are_not_compared():
    simulation = linear_proxies(dose=True)
    data = simulation.data.eval("a = a + 20 * x2")
    assert not pc.proximal(data, **simulation.roles, contrast=(-20, 20)).confidence_set.bounded
    assert pc.proximal(data, **simulation.roles).confidence_set.bounded


def test_a_small_arm_borrows_the_variance_of_a_skewed_outcome():
    def covered(**keywords):
        return sum(0 in fit(designs.skewed_costs(seed), **keywords).confidence_set for seed in range(60))

    assert covered(safeguards=["no-few-events"]) < 56 < covered()


def test_the_sets_of_two_models_are_one_interval():
    first, second = wald(np.array([-5.0, 5.0]), np.ones(2), 0.05)
    both = first.widened(second)
    assert both.confidence_set == ((first.confidence_set.low, second.confidence_set.high),)
    assert both.p_value == 1


def test_lalonde(reference_data):
    table = pd.read_csv(reference_data("trials/lalonde.csv"))
    covariates = ["age", "education", "black", "hispanic", "married", "nodegree"]
    roles = {"outcome": "re78", "treatment_proxies": "re74", "outcome_proxies": "re75", "covariates": covariates}
    placebo = table.query("data_id == 'psid' or (data_id == 'nsw' and treat == 0)").eval("trial = data_id == 'nsw'")
    everyone, treated = (pc.proximal(placebo, treatment="trial", **roles, estimand=each) for each in ("ate", "att"))
    assert not everyone.confidence_set.bounded
    assert treated.confidence_set.bounded
    assert 0 in treated.confidence_set


def test_a_proxy_that_is_often_zero_gets_a_step():
    result = fit(designs.often_zero(0, "at random", n=100_000))
    assert result.effects[0].inference.estimate == pytest.approx(1, abs=0.05)


def reach(result):
    """The rows of the record in which the sets reached on."""
    return result.adjustments.query("name == 'unsettled-ladder'")


@pytest.mark.parametrize("method", ["g-formula", "ipw", "doubly-robust", "kernel"])
def test_the_sets_reach_on_past_what_a_floor_hides(method):
    result = fit(designs.often_zero(0, "below a limit in four rows of five", n=30_000), method=method)
    change = reach(result).iloc[0]
    assert change.conf_low_after < 1 < change.conf_low_before
    assert (change.estimate_after, change.conf_high_after) == (change.estimate_before, change.conf_high_before)


def test_a_line_leaves_the_share_of_the_confounder_that_lies_within_the_floor():
    simulation = designs.often_zero(0, "below a limit of detection", n=20_000)
    line = fit(simulation, safeguards=["unsettled-ladder"])
    change, effect = reach(line).iloc[0], line.effects[0]
    hidden = (1 - 2 / np.pi) / 2
    expected = hidden / (1 - hidden) * (effect.inference.estimate - effect.crude.estimate)
    assert change.conf_low_after - change.conf_low_before == pytest.approx(expected, rel=0.05)


def test_ratios_quantiles_and_survival_curves_reach_on_too():
    simulation = designs.often_zero(0, "below a limit in four rows of five", n=10_000)
    y, rng = simulation.data["y"], np.random.default_rng(0)
    data = pd.DataFrame(simulation.data).assign(count=rng.poisson(np.exp(y / 3)), time=np.exp(-y), event=True)
    roles, without = simulation.roles, {"safeguards": ["no-unsettled-ladder"]}
    assert len(reach(pc.proximal(data, **roles | {"outcome": "count"}, method="log-linear"))) == 1
    wide, narrow = (pc.proximal_distribution(data, **roles, **each).tidy() for each in ({}, without))
    assert (wide.conf_low < narrow.conf_low).all()
    roles = roles | {"outcome": "time", "event": "event", "horizon": 1, "method": "survival"}
    wide, narrow = (pc.proximal(data, **roles, **each).risk_difference([0.3, 0.8]) for each in ({}, without))
    assert (wide.conf_high - wide.conf_low > narrow.conf_high - narrow.conf_low).all()


def test_a_floor_hides_nothing_of_two_classes():
    rng = np.random.default_rng(0)
    u = rng.random(20_000) < 0.4
    a, (z, w) = rng.random(len(u)) < 0.3 + 0.4 * u, rng.poisson(0.3 + 2 * u, (2, len(u)))
    data = {"y": a + 2 * u + rng.standard_normal(len(u)), "a": a, "z": z, "w": w}
    assert reach(pc.proximal(data, **designs.ROLES)).empty


def test_bends_that_only_mend_the_shape_of_a_skewed_proxy_call_for_no_more():
    assert reach(fit(designs.lognormal_proxy(0, n=50_000))).empty


def test_the_ladder_goes_on_while_it_sees_a_bend():
    rng = np.random.default_rng(0)
    (u, y), noise = rng.standard_normal((2, 2, 20_000)), 0.3 * rng.standard_normal((2, 2, 20_000))
    (z1, z2), (w1, w2), a = u + noise[0], u + noise[1], u.sum(axis=0) > 2 * y[0]
    data = {"y": a + u.sum(axis=0) + y[1], "a": a, "z1": z1, "z2": z2, "w1": w1, "w2": w2}
    result = pc.proximal(data, outcome="y", treatment="a", treatment_proxies="z*", outcome_proxies="w*")
    assert result.adjustments.set_index("name").trigger["ladder"].startswith("7 bends")
