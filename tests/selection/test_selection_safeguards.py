from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import norm

import proxicausal as pc
from benchmarks.baselines import selection as paper_style
from proxicausal.datasets.selection import linked_treatments, many_treatments, six_treatments
from validation.families.selection import faint, following, modest, second_confounder


def select(simulation, **keywords):
    return pc.select_proxies(simulation.data, **simulation.roles | keywords)


def answered_and_wrong(simulations, **keywords):
    rows = [(row, each.truth["total"][row.term]) for each in simulations for row in select(each, **keywords).effects]
    answered = np.array([row.reason is None for row, _ in rows])
    return answered.mean(), np.mean(answered & [truth not in row.inference.confidence_set for row, truth in rows])


@pytest.mark.parametrize(("treatments", "confounders"), [(6, 1), (8, 2)])
def test_without_safeguards_the_rank_rules_are_the_published_loop(treatments, confounders):
    same = []
    for seed in range(4):
        simulation = many_treatments(800, seed=seed, treatments=treatments, confounders=confounders)
        fit = select(simulation, method=pc.selection.Rank(level=0.05), n_confounders=confounders, safeguards="none")
        expected = paper_style.proxy_rank(simulation.data.to_numpy(), range(treatments), confounders)
        same += np.isclose(fit.tidy().estimate, expected, rtol=1e-5, equal_nan=True).tolist()
    # Our tests use the effective number of rows, so a set on the edge of passing can fall the other way.
    assert np.mean(same) > 0.85


def test_without_safeguards_rule_3_gives_the_ratio_of_determinants_of_one_set():
    simulation = six_treatments(noise="exponential")
    row = select(simulation, method="gin", targets="x2", safeguards="none").tidy().iloc[0]
    z, w = (simulation.data.columns.get_indexer(names) for names in (row.treatment_proxies, row.outcome_proxies))
    assert row.estimate == pytest.approx(paper_style.determinant_ratio(simulation.data.cov().to_numpy(), 1, z, w))


@pytest.mark.parametrize("method", pc.selection.METHODS.addresses)
def test_without_safeguards_intervals_are_walds_and_nothing_is_recorded(method):
    simulation = linked_treatments(1000, treatments=7, edges=[(2, 3)], causes=[1, 3], noise="exponential")
    fit = select(simulation, method=method, targets="x1", safeguards="none")
    row = fit.tidy().iloc[0]
    assert row.conf_high - row.estimate == pytest.approx(norm.ppf(0.975) * row.std_error)
    assert fit.adjustments.empty
    assert "small-sample" in set(select(simulation, method=method, targets="x1").adjustments.name)


def test_modest_effects_are_not_taken_for_none():
    simulations = [modest(seed=seed, size=0.06) for seed in range(40)]
    answered, wrong = answered_and_wrong(simulations)
    assert answered > 0.5
    assert wrong < 0.08
    assert answered_and_wrong(simulations, safeguards="no-modest-effects")[1] > max(0.08, 2 * wrong)


def test_effects_that_follow_the_loadings_give_both_answers():
    simulations = [following(seed=seed, affected=8, size=0.12) for seed in range(20)]
    assert answered_and_wrong(simulations)[1] < 0.1 < answered_and_wrong(simulations, safeguards="no-rival-models")[1]


def test_a_confounder_too_faint_to_count_is_found_along_the_effects_that_it_makes():
    simulations = [faint(10_000, seed=seed, loading=0.085) for seed in range(15)]
    default, plain = (answered_and_wrong(simulations, safeguards=names) for names in ("default", "no-faint-confounder"))
    assert default[0] == plain[0]
    assert default[1] < 0.75 * plain[1]


def test_strong_effects_are_answered_at_little_cost():
    simulation = modest(size=0.5)
    default, plain = (select(simulation, safeguards=names).tidy() for names in ("default", "no-modest-effects"))
    assert default.estimate.notna().all()
    assert np.median(default.std_error / plain.std_error) < 1.3


def test_a_rule_that_nothing_can_check_bounds_nothing():
    simulation = six_treatments(design="no-nulls")
    fit = select(simulation, method="rank")
    assert fit.diagnostics["cross_check"].concern
    assert fit.tidy().estimate.notna().any()
    assert not any(row.inference.confidence_set.bounded for row in fit.effects)
    unchecked = select(simulation, method="rank", safeguards="no-cross-check")
    assert any(row.inference.confidence_set.bounded for row in unchecked.effects)


def test_among_three_treatments_the_power_of_rule_3_checks_it():
    simulation = linked_treatments(treatments=3, edges=[(2, 1)], causes=[1], noise="exponential")
    found = select(simulation, method="gin", targets="x1").confidence_set
    assert found.bounded
    assert simulation.effect in found


@pytest.mark.parametrize("method", ["auto", "structure", "rank"])
def test_no_bounded_interval_stands_beside_a_rejected_model(method):
    fit = select(many_treatments(treatments=12, confounders=2, noise="gaussian"), method=method, n_confounders=1)
    assert not any(row.inference.confidence_set.bounded for row in fit.effects)


def test_a_refusal_is_recorded_and_can_be_switched_off():
    simulation = six_treatments(design="no-nulls")
    refused = select(simulation, effect="direct")
    assert refused.adjustments.name[0] == "agreeing-nulls"
    assert refused.tidy().estimate.isna().all()
    assert select(simulation, effect="direct", safeguards="no-agreeing-nulls").tidy().estimate.notna().all()


def test_weights_do_not_lower_the_count_of_confounders():
    lowered = 0
    for simulation in (second_confounder(seed=seed) for seed in range(8)):
        count = select(simulation, weights=None).n_confounders
        assert select(simulation).n_confounders >= count
        lowered += select(simulation, safeguards="no-unweighted-count").n_confounders < count
    assert lowered > 2


def test_a_dominant_weight_widens_the_intervals():
    simulation = six_treatments(seed=1)
    weighted = replace(simulation, data=simulation.data.assign(w=np.where(np.arange(3000) == 0, 400, 1)))
    keywords = {"weights": "w", "method": "naive"}
    default, plain = (select(weighted, **keywords, safeguards=names) for names in ("default", "none"))
    assert default.diagnostics["few_units"].concern
    assert np.ptp(default.confidence_set) > 1.5 * np.ptp(plain.confidence_set)


@pytest.mark.parametrize("method", ["auto", "rank"])
def test_a_covariate_on_a_curve_leaves_no_confounding(method):
    simulation = six_treatments(4000, noise="exponential")
    age = np.random.default_rng(1).standard_normal(4000)
    data = simulation.data.assign(age=age, x6=simulation.data.x6 + 0.5 * age**2, y=simulation.data.y + 2 * age**2)
    fit = select(replace(simulation, data=data), method=method, covariates="age", targets="x6")
    assert fit.adjustments.name[0] == "curved-covariates"
    assert fit.tidy().estimate[0] == pytest.approx(simulation.truth["total"]["x6"], abs=0.15)
    assert "which the model has" in fit.diagnostics["linearity"].verdict
