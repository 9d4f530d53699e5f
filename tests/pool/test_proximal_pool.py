from functools import cache

import numpy as np
import pytest
from scipy import special

import proxicausal as pc
from proxicausal.datasets.pool import SHAPES, candidate_pool


def fit_pool(simulation, data=None, **keywords):
    return pc.proximal_pool(simulation.data if data is None else data, **simulation.roles | keywords)


@cache
def fitted(design):
    simulation = candidate_pool(5000, design=design)
    return simulation, fit_pool(simulation)


def width(fit):
    return fit.confidence_set.high - fit.confidence_set.low


@pytest.mark.parametrize("design", ["linear", "quadratic", "saturating", "binary-outcome", "two-confounders"])
def test_the_valid_candidates_are_trusted_and_the_effect_is_found(design):
    simulation, fit = fitted(design)
    main = fit.effects[0]
    assert list(main.extra["trusted"]) == simulation.truth["valid"]
    assert main.extra["adjusted_for"] == ("p1", "p2", "p3")
    assert simulation.effect in fit.confidence_set
    assert abs(main.inference.estimate - simulation.effect) < 3 * main.inference.std_error
    assert simulation.effect not in main.adjusted.confidence_set
    assert fit.details["n_confounders"] == 1 + (design == "two-confounders")


@pytest.mark.parametrize(
    ("design", "words"),
    [("none-valid", "no 5 of the 9"), ("irrelevant", "0 of the 9"), ("local-confounder", "p1, p2 and p3 share")],
)
def test_a_pool_that_cannot_answer_is_refused_with_the_reason(design, words):
    with pytest.raises(pc.NotIdentifiedError, match=f"No valid proxy: {words}"):
        fit_pool(candidate_pool(5000, design=design))


def test_the_interval_allows_for_what_a_step_leaves():
    simulation, fit = fitted("threshold")
    assert simulation.effect in fit.confidence_set
    assert simulation.effect not in fit_pool(simulation, safeguards=["no-unsettled-ladder"]).confidence_set


def test_a_step_in_a_tail_is_allowed_for_where_the_last_bend_is_too_weak_to_see(monkeypatch):
    monkeypatch.setitem(SHAPES, "threshold", lambda u: (u > 1) / 0.365)
    samples = [candidate_pool(600, design="threshold", seed=seed) for seed in range(10)]
    assert sum(each.effect in fit_pool(each).confidence_set for each in samples) >= 9


@pytest.mark.parametrize("noise", [0.01, 1])
@pytest.mark.parametrize("seed", range(3))
def test_a_second_reading_of_a_candidate_is_set_aside_and_needs_no_tolerance(seed, noise):
    simulation = candidate_pool(3000, seed=seed)
    data = simulation.data.assign(p10=simulation.data.p5 + np.random.default_rng([seed, 1]).normal(0, noise, 3000))
    fit = fit_pool(simulation, data, candidates="p*")
    assert {"p4", "p6", "p7", "p8", "p9"} < set(fit.details["trusted"])
    assert fit.details["tolerance"] == 0


def test_a_candidate_that_the_outcome_causes_is_not_adjusted_for():
    simulation, fit = fitted("outcome-effect")
    assert fit.details["left_out"] == ("p9",)
    assert fit.tidy().estimate[0] == pytest.approx(simulation.effect, abs=0.05)
    assert simulation.effect not in fit_pool(simulation, safeguards=["no-outcome-effects"]).confidence_set


def test_a_stated_tolerance_enters_the_variance_as_a_smaller_sample_would():
    simulation, exact = fitted("linear")
    ratio = fit_pool(simulation, tolerance=0.03).tidy().std_error[0] / exact.tidy().std_error[0]
    assert ratio == pytest.approx(np.sqrt(1 + 5000 * 0.03**2), rel=0.1)


def test_faint_links_among_all_columns_are_measured_and_tolerated():
    simulation, rng = candidate_pool(20_000), np.random.default_rng(1)
    data = simulation.data + rng.standard_normal((20_000, 30)) @ rng.normal(0, 0.12, (30, 11))
    assert 0.03 < fit_pool(simulation, data).details["tolerance"] < 0.09
    with pytest.raises(pc.NotIdentifiedError, match="agree"):
        fit_pool(simulation, data, tolerance=0)


def test_two_sets_that_each_agree_are_both_held():
    simulation, rng = candidate_pool(5000), np.random.default_rng(2)
    u, noise = rng.standard_normal(5000), rng.standard_normal((5000, 11))
    data = simulation.data * 0 + u[:, None] + noise
    data["a"] += 0.2 * data.iloc[:, :5].sum(axis=1)
    data["y"] += 0.5 * data["a"] + 0.2 * data.iloc[:, :5].sum(axis=1)
    fit = fit_pool(simulation, data, min_valid=4)
    assert fit.details["sets"] == [("p1", "p2", "p3", "p4", "p5"), ("p6", "p7", "p8", "p9")]
    assert 0.5 in fit.confidence_set
    assert 0.5 not in fit_pool(simulation, data).confidence_set


def test_signs_text_and_noise_among_the_candidates_are_handled():
    simulation, plain = fitted("linear")
    data = simulation.data
    turned = fit_pool(simulation, data.assign(p4=-1e3 * data.p4, p1=7 - data.p1))
    assert turned.confidence_set[0] == pytest.approx(plain.confidence_set[0])
    words = np.array(["low", "high", "middle"])[np.digitize(data.p5, [-1, 1])]
    mixed = data.assign(p5=words, noise=np.random.default_rng(3).normal(size=len(data)))
    fit = fit_pool(simulation, mixed, candidates=[*simulation.roles["candidates"], "noise"])
    assert fit.details["trusted"] == plain.details["trusted"]
    assert (fit.details["min_valid"], fit.details["adjusted_for"][-1]) == (5, "noise")


def test_the_effect_is_the_average_one_and_the_treated_have_their_own():
    simulation, rng = candidate_pool(10_000), np.random.default_rng(4)
    u = rng.standard_normal(10_000)
    data = simulation.data * 0 + u[:, None] + rng.standard_normal((10_000, 11))
    data["a"] = 1.0 * (rng.random(10_000) < special.expit(u - 1))
    data["y"] += (1 + u) * data["a"]
    for estimand, truth in (("ate", 1 + u.mean()), ("att", 1 + u[data.a == 1].mean())):
        fit = fit_pool(simulation, data, estimand=estimand)
        assert truth in fit.confidence_set
        assert width(fit) < 0.25


def test_an_invalid_candidate_that_acts_on_a_curve_gets_one():
    simulation = candidate_pool(3000)
    data, square = simulation.data, 0.3 * simulation.data.p3**2
    fit = fit_pool(simulation, data.assign(a=data.a + square, y=data.y + 1.5 * square))
    assert "curved-covariates" in set(fit.adjustments.name)
    assert simulation.effect in fit.confidence_set


def test_the_curve_and_the_agreement_tell_the_same_story():
    _, fit = fitted("linear")
    assert np.diff(fit.curve(at=[0, 1]).estimate)[0] == pytest.approx(fit.tidy().estimate[0])
    clear = fit.agreement().query("p_value < 1e-4")
    assert set(zip(clear.candidate, clear.other, strict=True)) == {("p1", "a"), ("p2", "y"), ("p3", "a"), ("p3", "y")}


@pytest.mark.parametrize(
    ("keywords", "words"),
    [
        ({"candidates": ["p1", "p2"]}, "it takes 3 to"),
        ({"min_valid": 10}, "min_valid"),
        ({"tolerance": -0.1}, "tolerance"),
        ({"n_confounders": 3}, "n_confounders"),
        ({"treatment": "arm"}, "3 levels"),
    ],
)
def test_wrong_input_is_named(keywords, words):
    simulation = candidate_pool(300)
    with pytest.raises(pc.DataError, match=words):
        fit_pool(simulation, simulation.data.assign(arm=np.resize(list("abc"), 300)), **keywords)


@pytest.mark.parametrize("effect", ["total", "direct"])
@pytest.mark.parametrize(("design", "words"), [("quadratic", "proximal_pool"), ("local-confounder", "further hidden")])
def test_select_proxies_withholds_what_its_linear_model_would_get_wrong(design, words, effect):
    simulation = candidate_pool(2000, design=design)
    treatments = ["a", *simulation.roles["candidates"]]
    fit = pc.select_proxies(simulation.data, outcome="y", treatments=treatments, targets="a", effect=effect)
    assert words in fit.effects[0].reason
    assert "direct" not in fit.effects[0].reason


def test_the_rank_rules_are_withheld_too():
    simulation = candidate_pool(2000, design="quadratic")
    treatments = ["a", *simulation.roles["candidates"]]
    fit = pc.select_proxies(simulation.data, outcome="y", treatments=treatments, targets="a", method="rank")
    assert "proximal_pool" in fit.effects[0].reason
