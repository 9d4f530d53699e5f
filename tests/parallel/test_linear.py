import itertools
from contextlib import suppress
from functools import partial

import numpy as np
import pandas as pd
import pytest

import proxicausal as pc
from proxicausal.datasets.parallel import skewed_outcomes
from validation.families.parallel import bent, kinked, skewed_by

EFFECTS = [0.5, -0.3, 0.2, 0.0]


def population(outcomes=2, confounder=(7, 1), loadings=(1, 0.8, -0.6, 1.3), shared=0.0):
    """Every combination of a two-point confounder, symmetric errors and a covariate, with its count."""
    u, v, common, *errors = np.array(list(itertools.product([0, 1], *[[-1, 1]] * (outcomes + 3)))).T
    x = 2 * u + 0.37 * v + errors[0]
    table = pd.DataFrame({"x": x, "v": v, "count": np.take(confounder, u) * 10**6})
    for j in range(outcomes):
        error = 0.9 * errors[j + 1] + shared * common * (j < 2)
        table[f"y{j + 1}"] = 2 * loadings[j] * u + EFFECTS[j] * x - 0.21 * v + error
    return table


def fit(data, **keywords):
    return pc.parallel_outcomes(data, **{"outcomes": "y*", "treatment": "x", **keywords})


def exact(table, **keywords):
    return fit(table, covariates="v", counts="count", **keywords)


@pytest.mark.parametrize("outcomes", [2, 4])
@pytest.mark.parametrize("multiplier", ["counts", "weights"])
def test_a_population_gives_the_exact_effects(outcomes, multiplier):
    table = fit(population(outcomes), covariates="v", **{multiplier: "count"}).tidy()
    np.testing.assert_allclose(table.estimate, EFFECTS[:outcomes], atol=1e-9)
    # The rival adds each outcome's loading over the treatment's.
    np.testing.assert_allclose(table.rival_estimate, np.add(EFFECTS, [1, 0.8, -0.6, 1.3])[:outcomes], atol=1e-9)


def test_a_few_weighted_cells_give_an_estimate_and_no_interval():
    result = fit(population(), covariates="v", weights="count")
    assert not result.confidence_set.bounded
    assert "counts" in result.effects[0].reason


def test_a_named_pair_is_instrumented_by_the_others_and_an_unnamed_one_is_refused():
    table = population(4, shared=0.7)
    named = exact(table, dependent_pairs=[("y2", "y1")])
    np.testing.assert_allclose(named.tidy().estimate, EFFECTS, atol=1e-9)
    assert named.details["instruments"]["y1"] == ["y3", "y4"]
    unnamed = exact(table)
    np.testing.assert_allclose(unnamed.tidy().estimate, [np.nan, np.nan, *EFFECTS[2:]], atol=1e-9)
    assert "y2 most of all" in unnamed.effects[0].reason
    assert unnamed.diagnostics["agreement"].concern


@pytest.mark.parametrize("loading", [0.8, -0.8])
def test_the_sensitivity_curve_finds_the_truth_at_the_true_correlation(loading):
    result = exact(population(loadings=(2, 2 * loading), shared=0.3))
    curve = result.sensitivity([0, 0.09 / 0.9])
    np.testing.assert_allclose(curve.estimate[::2], result.tidy().estimate, rtol=1e-10)
    np.testing.assert_allclose(curve.estimate[1::2], EFFECTS[:2], atol=1e-9)
    assert abs(curve.estimate[0] - EFFECTS[0]) > 0.01
    assert result.sensitivity(0.95 * np.sign(loading)).reason.str.contains("less closely related").all()
    with pytest.raises(pc.DataError, match="correlations"):
        result.sensitivity(1)


def residuals_and_loadings(data):
    """The latter along the most skewed direction, by plain iteration."""
    design = np.column_stack([np.ones(len(data)), data[["v1", "v2"]]])
    w = data[["x", "y1", "y2"]].to_numpy()
    w = w - design @ np.linalg.lstsq(design, w)[0]
    loadings = np.ones(3)
    for _ in range(100):
        loadings = (w @ np.linalg.solve(w.T @ w, loadings)) ** 2 @ w
        loadings /= np.linalg.norm(loadings)
    return w, loadings


def ideal_frequency(data):
    """2 ρ² / κ, for the ρ at which the loadings explain the link between the outcomes given the dose."""
    w, loadings = residuals_and_loadings(data)
    q = w @ np.linalg.solve(w.T @ w, loadings)
    q, x = q / q.std(), w[:, 0] / w[:, 0].std()
    first, second = (y - x * np.mean(x * y) for y in w.T[1:])
    link = np.mean(first * second) / (np.mean(first * q) * np.mean(second * q))
    return 2 * link / (1 + link * np.mean(x * q) ** 2) / np.mean(q**3)


def plain_estimate(data, frequency=None):
    """By the instrument that holds no confounder."""
    w, loadings = residuals_and_loadings(data)
    if frequency:
        q = w @ np.linalg.solve(w.T @ w, loadings)
        loadings = np.average(w, axis=0, weights=np.exp(1j * frequency * q / q.std())).real
    instrument = loadings[0] * w[:, 2] - loadings[2] * w[:, 0]
    return instrument @ w[:, 1] / (instrument @ w[:, 0])


def test_estimate_and_error_match_a_plain_implementation_and_its_jackknife():
    simulation = skewed_outcomes(4000, seed=3)
    data = simulation.data
    found = pc.parallel_outcomes(data, **simulation.roles, safeguards="none").effects[0].inference
    assert found.estimate == pytest.approx(plain_estimate(data), abs=1e-8)
    left_out = [plain_estimate(data[data.index % 200 != group]) for group in range(200)]
    assert found.std_error == pytest.approx(np.sqrt(199 * np.var(left_out)), rel=0.12)


def test_the_crude_effect_is_least_squares_and_a_contrast_scales_both():
    from statsmodels.formula.api import ols

    data = skewed_outcomes(1500).data
    row = fit(data, covariates=["v1", "v2"]).tidy().iloc[1]
    peer = ols("y2 ~ x + v1 + v2", data).fit(cov_type="HC0")
    assert [row.crude_estimate, row.crude_std_error] == pytest.approx([peer.params["x"], peer.bse["x"]])
    back = fit(data, covariates=["v1", "v2"], contrast=(3, 1)).tidy().iloc[1]
    assert [back.estimate, back.conf_high, back.crude_estimate] == pytest.approx(
        -2 * row[["estimate", "conf_low", "crude_estimate"]].to_numpy()
    )


def test_residual_asymmetry_is_the_usual_skewness():
    from scipy.stats import skew

    data = skewed_outcomes(1500, covariates=0).data
    table = fit(data).tables["Residual asymmetry"]
    np.testing.assert_allclose(table.skewness, skew(data[["x", "y1", "y2"]]))


def test_intervals_cover():
    runs, simulations = 400, (skewed_outcomes(925, seed=seed) for seed in range(400))
    covered = [each.effect in pc.parallel_outcomes(each.data, **each.roles).confidence_set for each in simulations]
    assert abs(np.mean(covered) - 0.95) < 2.6 * np.sqrt(0.95 * 0.05 / runs)


@pytest.mark.parametrize(
    ("design", "reason"),
    [({"skewness": 0}, "too little skewness"), ({"treatment_skewness": 1.5}, "more than one source")],
)
def test_wrong_skewness_is_refused(design, reason):
    simulation = skewed_outcomes(5000, **design)
    with pytest.raises(pc.NotIdentifiedError, match=reason):
        pc.parallel_outcomes(simulation.data, **simulation.roles)


def test_a_symmetric_population_is_refused():
    with pytest.raises(pc.NotIdentifiedError, match="symmetric"):
        exact(population(confounder=(1, 1)))


def test_an_untouched_outcome_is_no_instrument():
    for result in (exact(population(loadings=(1, 0))), fit(skewed_outcomes(5000, loadings=(1, 0), covariates=0).data)):
        first, second = result.effects
        assert np.isnan(first.inference.estimate)
        assert "does not touch y2" in first.reason
        assert EFFECTS[1] in second.inference.confidence_set
        assert set(result.sensitivity().outcome) == {"y2"}
        assert "weak-instruments" in set(result.adjustments.name)


def test_a_skewed_error_does_not_pass_for_a_symmetric_confounder():
    data = skewed_outcomes(5000, skewness=0, covariates=0).data
    data["y1"] += 2 * np.random.default_rng(1).exponential(size=len(data))
    with pytest.raises(pc.NotIdentifiedError, match="something that is not skewed"):
        fit(data)


def test_a_rare_binary_confounder_is_found():
    for simulation in (skewed_by(seed, n=4000, share=0.02) for seed in range(10)):
        table = pc.parallel_outcomes(simulation.data, **simulation.roles).tidy()
        np.testing.assert_allclose(table.estimate, [0.3, 0], atol=0.12)


@pytest.mark.parametrize(
    "simulate", [partial(bent, dose=0.12), partial(bent, outcomes=0.25), partial(skewed_by, n=4000, dose=0.06)]
)
def test_a_confounder_on_a_curve_seldom_gives_a_wrong_interval(simulate):
    wrong = []
    for seed in range(40):
        simulation = simulate(seed)
        with suppress(pc.NotIdentifiedError):
            result = pc.parallel_outcomes(simulation.data, **simulation.roles)
            wrong.append(result.confidence_set.bounded and simulation.effect not in result.confidence_set)
    assert len(wrong) > 30
    assert sum(wrong) <= 4


def test_the_default_is_the_tilted_mean_with_its_jackknife_error():
    simulation = skewed_outcomes(4000, seed=3)
    data, result = simulation.data, pc.parallel_outcomes(simulation.data, **simulation.roles)
    found, step = result.effects[0].inference, result.adjustments.query("name == 'curved-confounder'").iloc[0]
    frequency = ideal_frequency(data)
    assert 1 < frequency < 1.5
    assert step.estimate_before == pytest.approx(plain_estimate(data), abs=1e-8)
    assert found.estimate == pytest.approx(plain_estimate(data, frequency=frequency), abs=1e-8)
    left_out = [plain_estimate(data[data.index % 200 != group], frequency=frequency) for group in range(200)]
    assert found.std_error == pytest.approx(np.sqrt(199 * np.var(left_out)), rel=0.12)


def test_a_covariate_on_a_curve_is_given_one():
    simulation = bent(0, n=5000, covariate=0.4)
    result = pc.parallel_outcomes(simulation.data, **simulation.roles)
    assert "curved-covariates" in set(result.adjustments.name)
    assert result.confidence_set.bounded
    assert simulation.effect in result.confidence_set


def test_earnings_with_skewed_errors_are_not_bounded(reference_data):
    data = pd.read_csv(reference_data("trials") / "lottery.csv")
    for seed in range(20):
        dose = data.xearn4 + 10 * np.random.default_rng(seed).standard_normal(len(data))
        with suppress(pc.NotIdentifiedError):
            result = fit(data.assign(x=dose), outcomes=["xearn1", "yearn1"])
            assert not any(each.inference.confidence_set.bounded for each in result.effects)


def test_a_kink_in_the_outcomes_that_no_test_sees_is_allowed_for():
    simulations = [kinked(seed) for seed in range(30)]
    default, plain = (
        np.mean(
            [
                each.effect in pc.parallel_outcomes(each.data, **each.roles, safeguards=names).confidence_set
                for each in simulations
            ]
        )
        for names in ("default", "no-curved-confounder")
    )
    assert default > 0.8 > plain
