import json

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binom, norm

import proxicausal as pc
from benchmarks.baselines import kernel as dense
from proxicausal.cli import main
from proxicausal.datasets.kernel import curved_arms, curved_dose, demand_proxies, mastouri_proxies, wu_proxies
from proxicausal.equations.crossfit import CrossFitted
from proxicausal.studies.bridges.api import read_rows
from proxicausal.studies.bridges.kernel import kpv, pmmr
from proxicausal.studies.bridges.kernel.analysis import KernelAnalysis
from proxicausal.studies.bridges.kernel.arms import MinimaxLearner
from proxicausal.studies.bridges.kernel.inputs import CONTEXT_LENGTH
from proxicausal.studies.bridges.question import Question
from validation.families.kernel import central_error, faint_curve, faint_factor, summed_covariates

METHODS = ["kernel", "pmmr", "kpv"]


def fit(simulation, data=None, method="kernel", **keywords):
    return pc.proximal(simulation.data if data is None else data, **simulation.roles | keywords, method=method)


def squared_error(simulation, result):
    return np.mean((result.dose_response.estimates(simulation.truth["doses"]).values - simulation.truth["curve"]) ** 2)


def assert_covers(table, truth, bounds="conf"):
    assert np.all((table[f"{bounds}_low"] <= truth) & (truth <= table[f"{bounds}_high"]))


@pytest.fixture(scope="module")
def small():
    """Few rows in standard units, so that the dense forms can take the columns as they are. The dose is skewed."""
    simulation = curved_dose(80, seed=3, strength=3, covariates=1, skewed=True)
    data = (simulation.data - simulation.data.mean()) / simulation.data.std(ddof=0)
    columns = (data[[name]].to_numpy() for name in ("a", "z1", "w1", "x1"))
    return simulation, data, *columns, np.linspace(-1, 2, 9)[:, None]


def instrument_kernel(module, a, z, x):
    lengths = module.INSTRUMENT_LENGTHS
    return (
        dense.gaussian(a, a, lengths.dose) * dense.gaussian(z, z, lengths.proxy) * dense.gaussian(x, x, CONTEXT_LENGTH)
    )


@pytest.mark.parametrize("safeguards", ["none", "whitened-moments"])
def test_pmmr_at_full_rank_is_the_dense_estimator(small, safeguards):
    simulation, data, a, z, w, x, doses = small
    lengths = pmmr.BRIDGE_LENGTHS
    others = dense.gaussian(w, w, lengths.proxy) * dense.gaussian(x, x, CONTEXT_LENGTH)
    kernels = dense.gaussian(a, a, lengths.dose), others, instrument_kernel(pmmr, a, z, x)
    expected = dense.pmmr(
        *kernels, data.y.to_numpy(), 1e-3, dense.gaussian(doses, a, lengths.dose), safeguards != "none"
    )
    found = fit(simulation, data, pc.bridges.PMMR(landmarks=80, penalty=1e-3), safeguards=safeguards)
    np.testing.assert_allclose(found.curve(doses[:, 0]).estimate, expected, rtol=0, atol=1e-6)


def test_kpv_at_full_rank_is_the_dense_estimator(small):
    simulation, data, a, z, w, x, doses = small
    lengths = kpv.BRIDGE_LENGTHS
    kernels = dense.matern(a, a, lengths.dose), dense.matern(w, w, lengths.proxy), instrument_kernel(kpv, a, z, x)
    at, context = dense.matern(doses, a, lengths.dose), dense.gaussian(x, x, CONTEXT_LENGTH)
    expected = dense.kpv(*kernels, data.y.to_numpy(), (1e-3, 1e-2), at, context)
    found = fit(simulation, data, pc.bridges.KPV(landmarks=80, first_penalty=1e-3, penalty=1e-2), safeguards="none")
    np.testing.assert_allclose(found.curve(doses[:, 0]).estimate, expected, rtol=0, atol=1e-6)


@pytest.mark.parametrize("settings", [pc.bridges.Kernel(), pc.bridges.PMMR(), pc.bridges.KPV()], ids=METHODS)
@pytest.mark.parametrize("simulate", [curved_dose, curved_arms])
def test_published_settings_give_the_estimate_without_safeguards_and_none_gives_walds_interval(settings, simulate):
    simulation = simulate(500, covariates=2, proxies=2)
    plain, published = fit(simulation, method=settings, safeguards="none"), fit(simulation, method=settings.published())
    row = plain.tidy().iloc[0]
    assert plain.adjustments.empty
    assert row.conf_high - row.estimate == pytest.approx(norm.ppf(0.975) * row.std_error)
    np.testing.assert_allclose(published.tidy().estimate, plain.tidy().estimate)
    assert published.confidence_set.high > row.conf_high


def test_the_record_names_what_was_done():
    names = set(fit(curved_dose(skewed=True, covariates=2, proxies=2)).adjustments.name)
    assert {"even-scales", "covariate-terms", "hidden-factors", "smoothing-bias"} <= names
    assert not {"even-scales", "covariate-terms", "dose-resolution"} & set(fit(curved_dose()).adjustments.name)
    assert "whitened-moments" not in set(fit(curved_dose(), method=pc.bridges.PMMR(whitened=False)).adjustments.name)


def test_the_comparator_is_ordinary_adjustment_for_the_proxies():
    simulation = curved_arms(5000, proxies=2)
    ours, linear = (fit(simulation, method=each).tidy() for each in ("kernel", "g-formula"))
    columns = ["adjusted_estimate", "adjusted_low", "adjusted_high"]
    np.testing.assert_allclose(ours[columns], linear[columns], atol=0.01)


def test_no_outcome_reaches_its_own_bridge_through_the_screen():
    simulation = curved_arms(1500, covariates=6)
    method, question = pc.bridges.Kernel(), Question()
    rows = read_rows(simulation.data, method, question, **simulation.roles)
    analysis = KernelAnalysis.of(rows, question, method, method.guards("default").on)
    design, screened = analysis.design, []

    def learner(sample):
        screened.append(set(sample.row_numbers))
        return MinimaxLearner.of(design, [None])

    fitted = CrossFitted.fit(learner, rows, design.sample, 10)
    folds = fitted.folds(design.sample)
    for fold, bridge in enumerate(fitted.bridges):
        assert screened[fold % 2].isdisjoint(design.sample.row_numbers[folds == fold])
        training, own = design.sample.take(np.flatnonzero(folds != fold)), fitted.learners[fold % 2]
        direct = own.solve(own.sums(own.features(training), training.weight))
        np.testing.assert_allclose(bridge(own.features(training)), direct(own.features(training)), atol=1e-4)


@pytest.mark.parametrize("dose", [False, True])
def test_a_faint_second_factor_is_not_ignored(dose):
    samples = [faint_factor(2000, seed=seed, dose=dose) for seed in range(8)]
    assert sum(each.effect in fit(each).confidence_set for each in samples) >= 7
    found = fit(large := faint_factor(40_000, seed=0, dose=dose), method="pmmr" if dose else "kernel")
    assert found.details["n_confounders"] == 2
    assert large.effect in found.confidence_set
    assert found.confidence_set.high - found.confidence_set.low < 0.6
    assert fit(samples[0], n_confounders=1, safeguards="no-bridge-residual").confidence_set.bounded


def test_undersmoothing_takes_out_the_bias_of_a_faint_curve():
    samples = [faint_curve(30_000, seed=seed) for seed in range(6)]
    errors = [
        np.mean([fit(each, safeguards=names).tidy().estimate[0] - each.effect for each in samples])
        for names in ("default", "no-undersmoothing")
    ]
    assert errors[0] < errors[1] - 0.005  # the cube biases the effect upwards
    assert abs(errors[0]) < 0.015


@pytest.mark.parametrize("simulate", [curved_dose, curved_arms])
def test_a_dominant_weight_leaves_few_units(simulate):
    simulation = simulate(800)
    result = fit(simulation, simulation.data.assign(weight=[800, *[1] * 799]), weights="weight")
    assert result.diagnostics["few_units"].concern
    assert simulation.effect in result.confidence_set


def test_true_curves_match_known_values():
    np.testing.assert_allclose(demand_proxies().truth["curve"][[0, 3, 9]], [56.416, 63.788, 42.717], atol=1e-3)
    np.testing.assert_allclose(wu_proxies().truth["curve"][[0, -1]], [1.8458, -1.9851], atol=1e-4)
    assert mastouri_proxies().truth["curve"][0] == pytest.approx(0.0348, abs=1e-4)


@pytest.mark.parametrize("method", METHODS)
def test_a_saturated_bridge_is_the_proximal_g_formula(method):
    simulation = curved_arms(20_000)
    data = simulation.data.assign(z1=simulation.data.z1 > 0, w1=simulation.data.w1 > 0)
    ours, exact = (fit(simulation, data, each).tidy() for each in (method, "g-formula"))
    np.testing.assert_allclose(ours.estimate, exact.estimate, atol=0.1 * exact.std_error.min())
    np.testing.assert_allclose(ours.std_error, exact.std_error, rtol=0.03)


@pytest.mark.parametrize("method", METHODS)
def test_the_curve_is_the_mean_of_the_bridge(method):
    simulation = curved_dose(600, covariates=2, proxies=2)
    result, rows = fit(simulation, method=method), simulation.data.drop(columns=["y", "z1", "z2"])
    means = [result.bridge(rows.assign(a=dose)).mean() for dose in (-1, 0.5)]
    np.testing.assert_allclose(result.curve([-1, 0.5]).estimate, means, atol=1e-8)


def test_the_bridge_of_arms_averages_to_about_their_means():
    simulation = curved_arms(covariates=2)
    result = fit(simulation)
    means = [result.bridge(simulation.data.assign(a=arm)).mean() for arm in (0, 1)]
    np.testing.assert_allclose(result.tidy().estimate[1:], means, atol=0.08)


def test_the_error_falls_with_the_rows_and_proxies_beat_the_crude_curve():
    small, large = ([wu_proxies(n, seed=seed) for seed in range(3)] for n in (1000, 16_000))
    errors = [np.mean([squared_error(each, fit(each)) for each in samples]) for samples in (small, large)]
    assert errors[1] < min(errors[0] / 5, 0.005)
    main_effect = fit(confounded := curved_dose()).effects[0]
    assert confounded.effect in main_effect.inference.confidence_set
    assert confounded.effect not in main_effect.crude.confidence_set


def test_demand_and_kpv_do_not_blow_up_where_they_extrapolate():
    samples = [demand_proxies(seed=seed) for seed in range(10)]
    assert np.mean([squared_error(each, fit(each)) for each in samples]) < 15
    samples = [curved_dose(1000, seed=seed) for seed in range(10)]
    assert max(squared_error(each, fit(each, method="kpv")) for each in samples) < 0.5


def test_the_curve_leans_on_the_half_whose_moments_hold():
    simulation, doses = demand_proxies(), [20.0, 25.0]
    both, *halves = (fit(simulation, method=method) for method in METHODS)
    shares = [both.details[method]["share"] for method in METHODS[1:]]
    assert shares[0] > 0.6
    expected = np.average([half.curve(doses).estimate for half in halves], axis=0, weights=shares)
    np.testing.assert_allclose(both.curve(doses).estimate, expected)


def test_intervals_for_arms_cover_at_their_level():
    runs = 150
    covered = sum(1 in fit(curved_arms(1000, seed=seed), alpha=0.2).confidence_set for seed in range(runs))
    assert binom.ppf(0.001, runs, 0.8) <= covered <= binom.ppf(0.999, runs, 0.8)


def test_bands_cover_without_being_idle():
    errors, std_errors, covered, runs = [], [], 0, 40
    for seed in range(runs):
        simulation = wu_proxies(1000, seed=seed)
        curve = fit(simulation).curve(simulation.truth["doses"][::10])
        truth = simulation.truth["curve"][::10]
        covered += np.all((curve.band_low <= truth) & (truth <= curve.band_high))
        errors.append(curve.estimate - truth)
        std_errors.append(curve.std_error)
    assert covered >= binom.ppf(0.001, runs, 0.95)
    assert 0.9 < np.sqrt(np.mean(np.square(std_errors)) / np.mean(np.square(errors))) < 2


def test_the_default_contrast_is_between_the_quartiles_and_follows_the_units_of_the_dose():
    simulation = curved_dose(skewed=True)
    result = fit(simulation)
    quartiles = np.quantile(simulation.data.a, [0.25, 0.75], method="averaged_inverted_cdf")
    assert result.tidy().estimate[0] == pytest.approx(np.diff(result.curve(quartiles).estimate)[0], abs=1e-4)
    rescaled = fit(simulation, simulation.data.eval("a = 5 - a / 1000"), contrast=tuple(5 - quartiles / 1000))
    assert rescaled.tidy().estimate[0] == pytest.approx(result.tidy().estimate[0], abs=1e-4)
    assert_covers(curve := result.curve(), simulation.truth["response"](curve.treatment), "band")


def test_quartiles_come_from_every_row_of_a_large_table():
    simulation = curved_dose(50_000)
    for doses in (simulation.data.a, simulation.data.a.round(1)):
        result = fit(simulation, simulation.data.assign(a=doses), pc.bridges.PMMR(landmarks=20))
        np.testing.assert_allclose(result.doses.quartiles, np.quantile(doses, [0.25, 0.75]), atol=2e-3)


def test_a_dose_beyond_the_data_is_answered_widely_and_marked():
    result = fit(curved_dose(), contrast=(0, 9))
    curve = fit(curved_dose()).curve([0, 9])
    assert curve.supported.tolist() == [True, False]
    assert curve.std_error[1] > 5 * curve.std_error[0]
    assert not result.confidence_set.bounded
    assert "Few rows" in result.tidy().reason[0]


def test_a_linear_dose_keeps_its_trend_beyond_the_data():
    simulation = curved_dose()
    data = simulation.data.eval("y = y + 3 * a")
    plain, linear = (
        fit(simulation, data, pc.bridges.Kernel(linear_dose=each)).curve([20, 30]) for each in (False, True)
    )
    assert abs(np.diff(plain.estimate)[0]) < 0.01
    assert 20 < np.diff(linear.estimate)[0] < 40


def test_relevant_covariates_are_found_among_dozens():
    simulation = curved_dose(4000, covariates=30)
    data = simulation.data.eval("y = y + x3 * x4 + 2 * x5 * cos(a)")
    result = fit(simulation, data)
    chosen = result.details["covariates"]
    assert "x2" in chosen["with_splines"]
    assert "x1" in chosen["times_treatment"]
    assert chosen["products"] == ["x3:x4"]
    assert [name for name in chosen["in_kernel"] if name in data] == ["x5"]
    assert squared_error(simulation, result) < 0.08


def test_the_part_of_the_confounder_that_covariates_predict_may_interact():
    simulation = curved_dose(4000, covariates=4)
    data = simulation.data.eval("w1 = w1 + x3**2").eval("y = y + x3**2 * x4")
    assert "x4:E[outcome proxies | covariates]" in fit(simulation, data).details["covariates"]["products"]


def test_many_covariates_may_confound_through_a_curved_sum():
    samples = [summed_covariates(seed) for seed in range(4)]
    results = [fit(each) for each in samples]
    assert all("E[treatment | covariates]" in each.details["covariates"]["with_splines"] for each in results)
    errors = [result.tidy().estimate[0] - each.effect for result, each in zip(results, samples, strict=True)]
    assert abs(np.mean(errors)) < 0.2


def test_an_interaction_with_a_rare_level_keeps_arms_precise():
    std_errors = []
    for seed in range(8):
        rng = np.random.default_rng(seed)
        (u, x, *e), rare = rng.standard_normal((5, 3000)), rng.random(3000) < 0.06
        a = rng.logistic(size=3000) < 0.7 * u + x - 1.5 * rare
        columns = {"y": a + u + x + 3 * rare * x + e[0], "a": a, "z1": u + e[1], "w1": u + 0.7 * e[2]}
        data = pd.DataFrame({**columns, "x": x, "rare": rare})
        std_errors.append(fit(curved_arms(), data, covariates=["x", "rare"]).tidy().std_error[0])
    assert max(std_errors) < 0.08


def test_kpv_alone_covers_a_straight_line():
    covered = []
    for seed in range(20):
        u, *e = np.random.default_rng(seed).standard_normal((5, 1000))
        a = u + 0.3 * e[0] + e[1]
        data = pd.DataFrame({"y": a + 2 * u + e[2], "a": a, "z1": u + e[0], "w1": u + 0.7 * e[3]})
        curve = fit(curved_dose(), data, "kpv").curve()
        covered.append(curve.treatment.between(curve.conf_low, curve.conf_high).mean())
    assert np.mean(covered) > 0.92


def test_the_length_scale_shortens_for_a_fast_wave_only():
    simulation, doses = curved_dose(4000), np.linspace(-1.5, 1.5, 31)
    assert fit(simulation).details["dose_resolution"] == 1
    curve = fit(simulation, simulation.data.eval("y = y + 2 * sin(5 * a)")).curve(doses)
    assert np.mean((curve.estimate - np.sin(1.5 * doses) - 2 * np.sin(5 * doses)) ** 2) < 0.1


def test_sampling_weights_undo_a_selection():
    simulation = curved_dose(12_000)
    data = simulation.data.assign(weight=np.where(simulation.data.w1 > 0, 1, 5))
    data = data[np.random.default_rng(1).random(len(data)) * data.weight < 1]
    assert squared_error(simulation, fit(simulation, data, weights="weight")) < 0.15
    assert squared_error(simulation, fit(simulation, data)) > 0.5


def test_subgroups_have_curves_of_their_own():
    simulation = curved_dose(5000)
    group = np.where(np.arange(5000) < 4, "rare", np.resize(["flat", "waved"], 5000))
    data = simulation.data.assign(g=group, y=simulation.data.y - (group == "flat") * np.sin(1.5 * simulation.data.a))
    result, doses = fit(simulation, data, by="g"), np.array([-1.0, 0, 1])
    for name, truth in {"g=flat": 0, "g=waved": np.sin(1.5 * doses)}.items():
        assert_covers(curve := result.curve(doses, group=name), truth, "band")
        assert curve.std_error.max() < 0.3
    assert "fewer than" in result.tidy().set_index("group").reason["g=rare"]
    assert list(json.loads(result.to_json())["subgroup_curves"]) == ["g=flat", "g=waved"]
    assert len(result.figures()["Curves by subgroup"](None).lines) == 2
    with pytest.raises(pc.DataError, match="g=flat"):
        result.curve(group="g=rare")


def test_the_curve_on_the_treated_averages_over_those_at_the_compared_dose():
    result, doses = fit(curved_dose(10_000), estimand="att", contrast=(-1, 1)), np.array([-1.0, 0, 1])
    # A = U + noise of variance 1.09, so U given A = 1 is normal with these moments.
    mean, variance = 1 / 2.09, 1.09 / 2.09
    truth = np.sin(1.5 * doses) + (0.5 * doses + 2) * mean + 0.5 * (mean**2 + variance - 1)
    curve = result.curve(doses)
    assert np.all(np.abs(curve.estimate - truth) < 4 * curve.std_error)
    assert curve.std_error.max() < 0.25


@pytest.mark.parametrize("method", METHODS)
def test_effects_of_arms_on_the_treated_and_by_subgroup(method):
    simulation = curved_arms(10_000, covariates=2)
    assert simulation.truth["att"] in (att := fit(simulation, method=method, estimand="att")).confidence_set
    assert att.tidy().estimate[0] > 1.1
    table = fit(simulation, simulation.data.assign(high=simulation.data.x1 > 0), method, by="high").tidy()
    np.testing.assert_allclose(table.estimate[:3], 1 + 0.5 * np.sqrt(2 / np.pi) * np.array([0, -1, 1]), atol=0.2)


def test_three_arms():
    simulation = curved_arms(6000)
    arm = np.where(simulation.data.a == 0, "control", np.resize(["high", "low"], 6000))
    table = fit(simulation, simulation.data.assign(a=arm, y=simulation.data.y + 2 * (arm == "high"))).tidy()
    assert table.contrast[:2].tolist() == ["high vs control", "low vs control"]
    np.testing.assert_allclose(table.estimate[:2], [3, 1], atol=0.25)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("column", ["z1", "w1"])
def test_a_proxy_of_pure_noise_bounds_nothing(method, column):
    simulation = curved_dose(1000)
    result = fit(simulation, simulation.data.assign(**{column: np.random.default_rng(1).normal(size=1000)}), method)
    assert np.isinf(result.curve().conf_high).all()
    assert result.diagnostics["proxy_strength"].concern
    assert "do not bound" in result.plot().texts[0].get_text()


def test_without_overlap_nothing_is_bounded_even_when_the_proxies_are_linked():
    result = fit(mastouri_proxies(30_000), method="pmmr")
    assert "all but fixes" in result.diagnostics["proxy_strength"].verdict
    assert not result.curve().supported.any()
    assert not result.confidence_set.bounded


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("treatment", ["x1 > 0", "abs(x1) > 0.7", "x1 + 0.02 * sin(9 * y)"])
def test_a_treatment_that_a_covariate_fixes_bounds_nothing(method, treatment):
    simulation = curved_arms(1500, covariates=3)
    result = fit(simulation, simulation.data.assign(a=simulation.data.eval(treatment)), method)
    assert result.diagnostics["overlap"].concern
    assert not result.confidence_set.bounded


def test_the_effect_on_the_treated_needs_overlap_only_where_they_are():
    simulation = curved_arms(6000, covariates=2)
    data = simulation.data.assign(a=simulation.data.a * (simulation.data.x1 > 1.2))
    assert not fit(simulation, data, "pmmr").confidence_set.bounded
    assert fit(simulation, data, "pmmr", estimand="att").confidence_set.bounded


def test_a_treatment_proxy_that_causes_the_outcome_bounds_nothing():
    simulation = curved_dose(3000, proxies=2)
    sound, broken = (fit(simulation, simulation.data.eval(f"y = y + {b} * z2"), outcome_proxies="w1") for b in (0, 1))
    assert not sound.diagnostics["bridge_residual"].concern
    assert broken.diagnostics["bridge_residual"].p_value < 0.001
    assert not broken.confidence_set.bounded


def test_a_residual_that_only_another_factor_explains_warns_against_assuming_fewer(reference_data):
    data = pd.read_csv(reference_data("cohorts/nhefs.csv"))
    roles = {"treatment_proxies": ["smokeyrs", "smokeintensity"], "outcome_proxies": ["wt71", "cholesterol"]}
    roles |= {"outcome": "wt82_71", "treatment": "qsmk", "covariates": ["sex", "race"]}
    free, one = (pc.proximal(data, **roles, method="kernel", n_confounders=count) for count in (None, 1))
    assert "One more hidden factor" in free.diagnostics["bridge_residual"].verdict
    assert not one.confidence_set.bounded


@pytest.mark.parametrize("column", ["a", "z1", "w1"])
def test_one_wild_cell_hardly_matters(column):
    simulation = curved_dose(covariates=2)
    wild = simulation.data.assign(**{column: simulation.data[column].where(simulation.data.index != 3, 1e5)})
    before, after = (fit(simulation, data).effects[0].inference for data in (simulation.data, wild))
    assert abs(after.estimate - before.estimate) < 1.5 * before.std_error


def test_heart_catheterisation_agrees_with_the_linear_bridge(reference_data):
    data = pd.read_csv(reference_data("rhc/rhc_analysis.csv"))
    proxies = {"treatment_proxies": ["pafi1", "paco21"], "outcome_proxies": ["ph1", "hema1"]}
    roles = {"outcome": "t3d30", "treatment": "rhc", "covariates": list(data.columns[6:]), **proxies}
    roles["n_confounders"] = 1
    linear = pc.proximal(data, **roles).effects[0].inference
    for seed in (0, 1):  # some levels have one row in an arm, so the folds matter
        ours = pc.proximal(data, **roles, method="kernel", seed=seed).effects[0].inference
        assert linear.estimate in ours.confidence_set
        assert ours.confidence_set.high < 0


@pytest.mark.parametrize(
    "settings",
    [
        {"landmarks": 3},
        {"landmarks": 50.5},
        {"length_scale": 0},
        {"penalty": -1},
        {"penalty": np.nan},
        {"whitened": "no"},
    ],
)
def test_bad_settings_are_refused(settings):
    with pytest.raises(pc.DataError, match=next(iter(settings))):
        pc.bridges.PMMR(**settings)


@pytest.mark.parametrize(
    ("simulation", "keywords", "message"),
    [
        (curved_dose(40), {}, "too few for a kernel bridge"),
        (curved_dose(200), {"n_confounders": 2}, "as many outcome proxies"),
        (curved_dose(200), {"estimand": "att", "contrast": (0, 50)}, "near 50"),
        (curved_arms(120, covariates=30), {}, "bridge of their own"),
        (curved_arms(200), {"method": pc.bridges.Kernel(linear_dose=True)}, "has arms"),
    ],
)
def test_refusals(simulation, keywords, message):
    with pytest.raises(pc.DataError, match=message):
        fit(simulation, **keywords)


def test_a_tiny_arm_is_refused():
    simulation = curved_arms(200)
    with pytest.raises(pc.DataError, match="Only 5 rows have a=1"):
        fit(simulation, simulation.data.assign(a=(simulation.data.index < 5).astype(int)))


def test_the_command_line_reaches_the_settings(tmp_path, capsys):
    simulation = curved_dose(500)
    simulation.data.to_csv(tmp_path / "dose.csv", index=False)
    roles = ["--outcome=y", "--treatment=a", "--treatment-proxies=z1", "--outcome-proxies=w1"]
    assert (
        main(["proximal", str(tmp_path / "dose.csv"), *roles, "--method=pmmr", "--set", "landmarks=30", "--json"]) == 0
    )
    found = json.loads(capsys.readouterr().out)
    assert found["details"]["pmmr"]["landmarks"] == 30
    expected = fit(simulation, method=pc.bridges.PMMR(landmarks=30)).curve()
    np.testing.assert_allclose(pd.DataFrame(found["curve"]).band_high, expected.band_high, rtol=1e-6)


def test_kpv_sharpens_its_first_stage_where_the_proxy_follows_the_instruments_closely(monkeypatch):
    simulations = [demand_proxies(seed=seed) for seed in range(4)]
    tuned = [central_error(each, "kpv") for each in simulations]
    monkeypatch.setattr(pmmr, "INSTRUMENT_LENGTHS", kpv.INSTRUMENT_LENGTHS)
    assert np.mean(tuned) < 0.8 * np.mean([central_error(each, "kpv") for each in simulations])
