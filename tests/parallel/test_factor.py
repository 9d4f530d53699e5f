from contextlib import suppress
from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy.linalg import hadamard

import proxicausal as pc
from benchmarks.families.parallel import fit_leukaemia, leukaemia
from proxicausal.datasets.parallel import many_outcomes
from proxicausal.studies.parallel.factor import residuals
from proxicausal.studies.parallel.factor.factor_analysis import FactorModel, Spectrum
from validation.families.parallel import loading_by_sex, small_shifts


def fit(data, **keywords):
    return pc.parallel_outcomes(data, **{"outcomes": "y*", "treatment": "x", "method": "factor", **keywords})


def truth(simulation):
    return np.array(list(simulation.truth["effects"].values()))


def population(effects):
    """Two factors, and errors that are exactly uncorrelated."""
    rng, outcomes = np.random.default_rng(0), len(effects)
    first, second, own, v, *errors = hadamard(64)[1 : outcomes + 5]
    x = first + 0.5 * second + own + v
    y = np.outer(effects, x) + rng.standard_normal((outcomes, 2)) @ [first, second] + v
    y += rng.uniform(0.7, 1.4, (outcomes, 1)) * errors
    return pd.DataFrame(y.T).add_prefix("y").assign(x=x, v=v, count=10**6)


@pytest.mark.parametrize("multiplier", ["counts", "weights"])
@pytest.mark.parametrize("nulls", [None, "y1?"])
def test_a_population_gives_the_exact_effects(multiplier, nulls):
    effects = np.r_[0.02, -0.4, np.linspace(0.5, 1, 6), np.zeros(12)]
    # The product of two of a Hadamard matrix's rows is a third, so only the covariances are those of the model.
    settings = {multiplier: "count", "safeguards": ["no-varying-loadings"]}
    result = fit(population(effects), covariates="v", null_outcomes=nulls, **settings)
    assert result.details["n_confounders"] == 2
    np.testing.assert_allclose(result.tidy().estimate, effects, atol=1e-7)


def test_factor_analysis_matches_statsmodels():
    from statsmodels.multivariate.factor import Factor

    values = many_outcomes(500, outcomes=10, affected=0).data.filter(like="y").to_numpy()
    root = (values - values.mean(axis=0)) / values.std(axis=0) / np.sqrt(len(values))
    peer = Factor(values, 2, method="ml").fit()
    np.testing.assert_allclose(FactorModel.fit(Spectrum.of(root), 2).noise, peer.uniqueness, atol=1e-4)


def test_holding_the_rows_gives_the_answer_of_the_gram_matrix(monkeypatch):
    data = many_outcomes(400, covariates=2, binary=True).data.assign(
        w=lambda d: 1 + d.index % 3, g=lambda d: d.index // 4
    )
    keywords = {"covariates": ["v1", "v2"], "weights": "w", "cluster": "g"}
    reduced = fit(data, **keywords).tidy()
    monkeypatch.setattr(residuals, "MOST_IN_GRAM", 10)
    columns = ["estimate", "std_error", "crude_estimate"]
    np.testing.assert_allclose(fit(data, **keywords).tidy()[columns], reduced[columns], atol=1e-7)


@pytest.mark.parametrize(
    ("design", "runs"),
    [({"n": 925, "affected": 12}, 60), ({"n": 100, "outcomes": 1000, "factors": 3, "affected": 400}, 6)],
    ids=["long", "wide"],
)
def test_it_is_nearly_as_good_as_seeing_the_confounder(design, runs):
    covered, errors, seen = [], [], []
    for seed in range(runs):
        simulation = many_outcomes(seed=seed, **design)
        data, effects = simulation.data, truth(simulation)
        table = fit(data).tidy()
        covered.append(np.mean((table.conf_low < effects) & (effects < table.conf_high)))
        errors.append(table.estimate - effects)
        regressors = np.column_stack([data.x, np.ones(len(data)), simulation.truth["confounder"]])
        seen.append(np.linalg.lstsq(regressors, data.filter(like="y"))[0][0] - effects)
    assert abs(np.mean(covered) - 0.95) < 0.015
    assert np.linalg.norm(errors) < 1.1 * np.linalg.norm(seen)


def test_q_values_are_benjamini_and_hochbergs_and_the_crude_effect_is_least_squares():
    from scipy.stats import false_discovery_control

    data = many_outcomes(300, effect_size=0.3).data
    result = fit(data, method=pc.parallel.Factor(fdr=0.02))
    table = result.tidy()
    np.testing.assert_allclose(table.q_value, false_discovery_control(table.p_value))
    assert set(result.discoveries().term) == set(table.term[table.q_value <= 0.02])
    np.testing.assert_allclose(table.crude_estimate, np.polyfit(data.x, data.filter(like="y"), 1)[0])


def test_calibration_follows_the_spread_of_the_bulk():
    data = many_outcomes(200, outcomes=1000, affected=0).data
    blur = np.outer(data.x, np.random.default_rng(1).normal(0, 0.06, 1000))
    data = pd.concat([data.x, data.filter(like="y") + blur], axis=1)
    default, plain = fit(data), fit(data, method=pc.parallel.Factor(calibrate=False))
    assert 1.15 < default.details["calibration"] < 1.4
    np.testing.assert_allclose(default.tidy().std_error, default.details["calibration"] * plain.tidy().std_error)
    assert abs(np.mean(default.tidy().p_value < 0.05) - 0.05) < 0.02


def test_each_arm_is_compared_with_the_first():
    simulation = many_outcomes(3000, affected=0)
    arm = np.digitize(simulation.data.x, [-0.5, 0.5])
    data = simulation.data.assign(x=np.array(list("abc"))[arm], y1=simulation.data.y1 + 2 * (arm == 2))
    table = fit(data).tidy().query("term == 'y1'")
    assert list(table.contrast) == ["b vs a", "c vs a"]
    assert (abs(table.estimate - [0, 2]) < 3 * table.std_error).all()


@pytest.mark.parametrize(
    ("design", "keywords", "reason"),
    [
        ({"affected": 18}, {}, "too few outcomes look unaffected"),
        ({"n": 100, "outcomes": 1000, "factors": 3, "affected": 700}, {}, "most are affected"),
        ({}, {"null_outcomes": "y30"}, "names too few"),
        ({}, {"n_confounders": 1}, "1 factor cannot explain"),
        ({"outcomes": 4, "affected": 0}, {}, "Add outcomes"),
    ],
)
def test_what_cannot_be_identified_is_refused(design, keywords, reason):
    with pytest.raises(pc.NotIdentifiedError, match=reason):
        fit(many_outcomes(**design).data, **keywords)


def test_outcomes_and_nulls_that_the_confounder_does_not_touch_are_refused():
    data = many_outcomes().data
    noise = pd.DataFrame(np.random.default_rng(1).standard_normal((len(data), 8))).add_prefix("noise")
    with pytest.raises(pc.NotIdentifiedError, match="no shared factor"):
        fit(data.join(noise), outcomes="noise*")
    with pytest.raises(pc.NotIdentifiedError, match="does not touch the null outcomes"):
        fit(data.join(noise), null_outcomes="noise*")


def test_known_nulls_allow_a_majority_to_be_affected_and_need_not_be_reported():
    simulation = many_outcomes(affected=24)
    names = simulation.roles["outcomes"]
    table = fit(simulation.data, outcomes=names[:24], null_outcomes=names[24:]).tidy()
    assert list(table.term) == names[:24]
    assert (abs(table.estimate - truth(simulation)[:24]) < 3.5 * table.std_error).all()
    bare = fit(simulation.data, null_outcomes=names[-2:]).tidy()
    assert list(bare.term[bare.estimate.isna()]) == names[-2:]
    assert "needed as a null" in bare.reason.iloc[-1]


def test_an_affected_null_widens_the_intervals():
    simulation = many_outcomes()
    result = fit(simulation.data, null_outcomes=["y6", "y2?"])
    assert result.diagnostics["null_outcomes"].concern
    assert simulation.effect in result.confidence_set


def test_effects_that_follow_the_loadings_give_both_answers():
    rng = np.random.default_rng(0)
    u, loadings = rng.standard_normal(2000), rng.uniform(0.5, 1.5, 30)
    x, effects = u + rng.standard_normal(2000), loadings / 2 * (np.arange(30) < 18)
    data = pd.DataFrame(np.outer(x, effects) + np.outer(u, loadings) + rng.standard_normal((2000, 30))).add_prefix("y")
    result = fit(data.assign(x=x))
    assert result.diagnostics["second_answer"].concern
    assert np.mean([b in each.inference.confidence_set for b, each in zip(effects, result.effects, strict=True)]) > 0.85


def test_small_effects_that_hide_among_the_nulls_are_allowed_for():
    covered = []
    for seed in range(50):
        simulation = many_outcomes(925, seed=seed, affected=12, effect_size=0.15)
        with suppress(pc.NotIdentifiedError):
            table, effects = fit(simulation.data).tidy(), truth(simulation)
            covered.append(np.mean((table.conf_low < effects) & (effects < table.conf_high)))
    assert len(covered) > 42
    assert abs(np.mean(covered) - 0.95) < 0.035


def test_many_moderate_effects_in_a_wide_table_are_answered():
    simulation = many_outcomes(100, outcomes=1000, factors=3, affected=300, effect_size=0.5)
    result = fit(simulation.data)
    assert "small effects" in result.diagnostics["null_outcomes"].verdict
    assert abs(np.mean(result.tidy().estimate - truth(simulation))) < 0.03


def test_among_many_outcomes_a_useless_one_costs_only_its_row():
    data = many_outcomes(60, outcomes=150).data
    result = fit(data.assign(y7=0.0, y9=-2 * data.y8, y20=data.y8))
    table = result.tidy().set_index("term")
    assert list(table.index[table.estimate.isna()]) == ["y7", "y9", "y20"]
    assert "constant" in table.reason["y7"]
    assert "copies 'y8'" in table.reason["y9"]
    np.testing.assert_allclose(table.estimate.dropna(), fit(data.drop(columns=["y7", "y9", "y20"])).tidy().estimate)


def test_sex_in_the_leukaemia_arrays_shows_on_the_sex_chromosomes(reference_data):
    reference_data("leukaemia")
    data, probes = leukaemia()
    table = fit_leukaemia(data[data.confounded_subset == 1], probes).tidy()
    sexual = probes.chrom.isin(["X", "Y"])
    autosomal = probes.chrom.notna() & ~sexual
    assert table.discovery[autosomal].sum() <= 3
    assert (table.crude_q_value[autosomal] <= 0.1).sum() > 500
    assert sexual[table.p_value.nsmallest(50).index].sum() >= 14


def test_without_safeguards_it_is_weighted_least_squares_on_the_named_nulls():
    from statsmodels.multivariate.factor import Factor

    data = many_outcomes(500, outcomes=10, affected=3).data
    design, y = np.column_stack([data.x, np.ones(len(data))]), data.filter(like="y").to_numpy()
    coefficients = np.linalg.lstsq(design, y)[0]
    errors = y - design @ coefficients
    peer, crude = Factor(errors, 2, method="ml").fit(), coefficients[0] / errors.std(axis=0)
    table = fit(data, null_outcomes=["y9", "y10"], n_confounders=2, safeguards="none").tidy()
    expected = (crude - peer.loadings @ np.linalg.solve(peer.loadings[-2:], crude[-2:])) * errors.std(axis=0)
    np.testing.assert_allclose(table.estimate[:8], expected[:8], atol=1e-3)


def test_a_majority_of_small_effects_seldom_gives_a_wrong_interval():
    wrong = []
    for seed in range(40):
        simulation = small_shifts(seed, n=3000, affected=16)
        with suppress(pc.NotIdentifiedError):
            table, effects = fit(simulation.data).tidy(), truth(simulation)
            wrong.append(np.mean((effects < table.conf_low) | (table.conf_high < effects)))
    assert np.sum(wrong) / 40 < 0.08


def test_weights_and_clusters_hide_no_factor():
    data, rng = small_shifts(0, n=4000, third=0.15).data, np.random.default_rng(0)
    data["w"] = rng.lognormal(0, 1.3, len(data))
    counts = [fit(data, **each).details["n_confounders"] for each in ({}, {"cluster": "clinic"}, {"weights": "w"})]
    assert min(counts) == counts[0] == 3


def test_a_rejected_model_with_no_room_for_another_factor_bounds_nothing(reference_data):
    data = pd.read_csv(reference_data("trials") / "sachs.csv")
    data = data[(data.psitect == 1) | (data.loc[:, "icam2":].sum(axis=1) == 0)]
    result = fit(data, outcomes=list(data.loc[:, :"jnk"]), treatment="psitect")
    assert result.diagnostics["hidden_factors"].concern
    assert not any(each.inference.confidence_set.bounded for each in result.effects)
    assert "further-factors" in set(result.adjustments.name)


def test_the_middle_of_many_effects_is_not_taken_for_the_nulls():
    wrong = 0.0
    for seed in range(30):
        simulation = many_outcomes(925, seed=seed, affected=22, effect_size=0.3)
        with suppress(pc.NotIdentifiedError):
            effects = fit(simulation.data).effects
            wrong += np.mean([simulation.truth["effects"][e.term] not in e.inference.confidence_set for e in effects])
    assert wrong / 30 < 0.1


@pytest.mark.parametrize("seed", [100, 108, 114, 129])
def test_a_faint_factor_is_fitted_in_place_of_one_outcomes_noise(seed):
    result = fit(small_shifts(seed, n=4000, affected=0, third=0.15, outcomes=12).data, n_confounders=3)
    assert result.diagnostics["hidden_factors"].p_value > 0.01


def test_a_rival_set_of_nulls_that_another_clearly_beats_is_not_held(reference_data):
    mice = pd.read_csv(reference_data("mice/micedata.csv"))
    result = fit(mice, outcomes=list(mice.columns[1:38]), treatment="y")
    table = result.tidy()
    assert result.diagnostics["second_answer"].concern
    assert ((table.conf_high - table.conf_low) / table.std_error).max() < 20


def test_other_numbers_of_factors_are_shown_only_with_enough_nulls():
    simulation = many_outcomes(2000, seed=704, outcomes=12, factors=3, affected=1, effect_size=0.5)
    table = fit(simulation.data).tables["With other numbers of factors"]
    assert (table.nulls >= table.factors).all()


def test_a_loading_that_varies_with_a_covariate_is_adjusted_for():
    simulation = loading_by_sex(0, n=5000)
    fit = partial(pc.parallel_outcomes, simulation.data, **simulation.roles)
    assert simulation.effect not in fit(safeguards=["no-varying-loadings"]).effects[0].inference.confidence_set
    assert fit().effects[0].inference.estimate == pytest.approx(simulation.effect, abs=0.04)
