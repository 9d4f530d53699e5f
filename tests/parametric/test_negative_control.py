import json

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import stats

import proxicausal as pc
from proxicausal.cli import main as command_line
from proxicausal.datasets import linear_proxies
from proxicausal.inference.tails import IndependentSum, cauchy_combination
from validation.families.controls import cohort, exposures, risk_score

DATA = linear_proxies(1500, treatment_proxies=2).data


def run(simulation, data=None, **keywords):
    return pc.negative_control_test(simulation.data if data is None else data, **simulation.roles | keywords)


def test_both_kinds_of_control_agree_with_least_squares():
    roles = {"treatment": "a", "outcome": "y", "outcome_proxies": "w1", "treatment_proxies": ["z1", "z2"]}
    found = pc.negative_control_test(DATA, **roles, covariates="x1")
    first, second = (smf.ols(formula, DATA).fit(cov_type="HC0") for formula in ("w1 ~ a + x1", "y ~ z1 + z2 + a + x1"))
    expected = [(model.params[name], model.bse[name]) for model, name in [(first, "a"), (second, "z1"), (second, "z2")]]
    np.testing.assert_allclose(found.tidy()[["estimate", "std_error"]], expected)
    assert found.p_value < 1e-6
    assert found.headline().startswith("The covariates leave confounding")


def test_without_safeguards_it_is_walds_test():
    found = pc.negative_control_test(
        DATA, treatment="a", outcome="y", treatment_proxies=["z1", "z2"], safeguards="none"
    )
    model = smf.ols("y ~ z1 + z2 + a", DATA).fit(cov_type="HC0")
    test = model.wald_test("z1 = 0, z2 = 0", scalar=True)
    assert (found.statistic, found.df) == (pytest.approx(test.statistic), 2)
    np.testing.assert_allclose(found.tidy()[["conf_low", "conf_high"]], model.conf_int().loc[["z1", "z2"]])
    assert found.adjustments.empty


def test_one_association_has_its_own_p_value_and_is_never_declared_absent():
    found = pc.negative_control_test(DATA, treatment="x2", outcome_proxies="w1")
    assert found.p_value == pytest.approx(found.tidy().p_value[0])
    assert "not ruled out" in found.headline()


@pytest.mark.parametrize(("exposed_cases", "cases"), [(3, 20), (5, 20), (8, 60)])
def test_p_values_are_near_fishers(exposed_cases, cases):
    rows = np.arange(5000)
    data = pd.DataFrame({"a": rows < 50, "w": (rows < exposed_cases) | (rows >= 5000 - cases + exposed_cases)})
    law = stats.hypergeom(5000, 50, cases)
    mid_p = law.sf(exposed_cases) + law.pmf(exposed_cases) / 2
    found = pc.negative_control_test(data, treatment="a", outcome_proxies="w")
    assert stats.norm.isf(found.p_value) == pytest.approx(stats.norm.isf(mid_p), rel=0.06)


def test_a_control_without_exposed_cases_shows_neither_confounding_nor_its_absence():
    rows = np.arange(5000)
    found = pc.negative_control_test(
        pd.DataFrame({"a": rows < 50, "w": rows >= 4960}), treatment="a", outcome_proxies="w"
    )
    assert found.p_value > 0.5
    assert found.confidence_set.high == pytest.approx(3 / 50 - 40 / 4950, rel=0.02)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"clusters": 20, "weights": "log-normal"},
        {"weights": "inverse propensity"},
        {"weights": "dominant", "exposed": 0.3},
        {"treatment": "dose", "weights": "by dose"},
        {"treatment": "arms", "exposed": 0.06},
        {"treatment": "by cluster", "clusters": 40, "exposed": 0.1},
    ],
    ids=str,
)
def test_size_and_power_with_rare_controls(settings):
    def rejections(link, runs):
        return np.mean(
            [run(cohort(seed, 2000, count=12, link=link, **settings)).p_value < 0.05 for seed in range(runs)]
        )

    assert rejections(0, 60) < 0.05 + 3 * np.sqrt(0.05 * 0.95 / 60)
    assert rejections(1.2, 10) >= 0.5


def test_many_faint_controls_add_up_whatever_their_signs():
    simulation = cohort(0, 1000, exposed=0.5, controls="normal", count=50, link=0.1)
    flipped = simulation.data.assign(**{name: -simulation.data[name] for name in ("w0", "w7", "w8")})
    found = run(simulation)
    assert found.p_value < found.tidy().p_value.min()
    assert run(simulation, flipped).p_value == pytest.approx(found.p_value, rel=0.01)


def test_a_curved_covariate_does_not_pass_for_confounding():
    x, first, second = np.random.default_rng(0).standard_normal((3, 20_000))
    data = pd.DataFrame({"x": x, "a": 0.5 * x**2 + first > 1, "w": 0.5 * x**2 + second})
    roles = {"treatment": "a", "outcome_proxies": "w", "covariates": "x"}
    assert pc.negative_control_test(data, **roles, safeguards="no-curved-covariates").p_value < 1e-9
    assert pc.negative_control_test(data, **roles).p_value > 0.01


def test_a_small_first_arm_does_not_hide_the_others():
    arms = np.where(DATA.index < 3, "a", np.where(DATA.a, "b", "c"))
    assert pc.negative_control_test(DATA.assign(arm=arms), treatment="arm", outcome_proxies="w1").p_value < 0.01


@pytest.mark.parametrize("simulate", [cohort, exposures])
def test_controls_without_events_are_listed(simulate):
    simulation = simulate(0, count=3, link=1.0)
    role = "outcome_proxies" if simulate is cohort else "treatment_proxies"
    data = simulation.data.assign(never=0, flag=False, word="no")
    found = run(simulation, data, **{role: ["never", *simulation.roles[role], "flag", "word"]})
    assert found.details["untested_controls"] == ["never", "flag", "word"]
    assert "never, flag and word" in found.summary()
    assert found.p_value == pytest.approx(run(simulation).p_value)
    assert found.plot().has_data()


@pytest.mark.parametrize("settings", [{}, {"treatment": "dose"}, {"treatment": "by cluster", "exposed": 0.3}], ids=str)
def test_counts_and_streamed_files_give_the_same_test(settings, tmp_path, monkeypatch):
    simulation = cohort(0, 3000, count=5, link=0.8, clusters=20, weights="log-normal", **settings)
    times = np.resize([1, 2, 3], 3000)
    counted = run(simulation, simulation.data.assign(times=times), counts="times")
    simulation.data.loc[simulation.data.index.repeat(times)].to_csv(tmp_path / "study.csv", index=False)
    monkeypatch.setattr("proxicausal.data.rows.CACHED_CELLS", 0)
    monkeypatch.setattr("proxicausal.data.rows.BLOCK_CELLS", 1)
    streamed = run(simulation, tmp_path / "study.csv")
    np.testing.assert_allclose(streamed.tidy().p_value, counted.tidy().p_value, rtol=1e-5)
    assert streamed.p_value == pytest.approx(counted.p_value, rel=1e-5)


def test_saddlepoint_against_exact_tails():
    coins = IndependentSum(np.array([400]), np.array([[-0.01, 0.99]]), np.array([[0.99, 0.01]]))
    assert 2 * stats.norm.sf(coins.normal_score(14.5 - 4)) == pytest.approx(stats.binom.sf(14, 400, 0.01), rel=0.1)
    fair = IndependentSum(np.array([10]), np.array([[-1.0, 1.0]]), np.array([[0.5, 0.5]]))
    assert 2 * stats.norm.cdf(fair.normal_score(-10)) == pytest.approx(2 / 2**10)


def test_cauchy_combination_keeps_equal_p_values_and_outlives_a_p_value_of_one():
    assert cauchy_combination(np.full(4, 1e-30), np.ones(4)) == pytest.approx(1e-30, rel=1e-9, abs=0)
    assert cauchy_combination(np.array([1e-8, 1.0]), np.ones(2)) == pytest.approx(2e-8, rel=1e-4)


def test_categories_and_the_command_line(tmp_path, capsys):
    graded = np.array(["low", "middle", "top"])[np.digitize(DATA.w1, [-1, 1])]
    DATA.assign(w1=graded, a=DATA.a.map({0: "placebo", 1: "drug"})).to_csv(tmp_path / "study.csv")
    words = ["negative-control-test", str(tmp_path / "study.csv"), "--treatment=a", "--outcome-proxies=w1", "--json"]
    assert command_line(words) == 0
    found = json.loads(capsys.readouterr().out)
    assert [(row["outcome"], row["contrast"]) for row in found["effects"]] == [
        ("w1=middle", "drug vs placebo"),
        ("w1=top", "drug vs placebo"),
    ]
    assert found["effects"][1]["estimate"] == pytest.approx(
        (graded == "top")[DATA.a == 1].mean() - (graded == "top")[DATA.a == 0].mean()
    )
    assert found["p_value"] < 0.01


@pytest.mark.parametrize(
    ("roles", "message"),
    [
        ({"outcome": "y"}, "Name a negative control"),
        ({"treatment_proxies": "z1"}, "name that too"),
        ({"outcome_proxies": "never"}, "Name one that varies"),
        ({"outcome_proxies": ["w1", "again"]}, "'again' copies 'a'"),
    ],
)
def test_wrong_roles_are_named(roles, message):
    with pytest.raises(pc.DataError, match=message):
        pc.negative_control_test(DATA.assign(never=0, again=2 * DATA.a), treatment="a", **roles)


def test_two_exposed_rows_that_agree_do_not_give_a_narrow_interval():
    w = np.append([2.5, 2.52], np.random.default_rng(0).normal(size=400))
    data = pd.DataFrame({"a": np.arange(len(w)) < 2, "w": w})
    interval = pc.negative_control_test(data, treatment="a", outcome_proxies="w").effects[0].inference.confidence_set
    assert np.ptp(interval) > 2 * 1.96 / np.sqrt(2)


@pytest.mark.parametrize("dose", [False, True])
def test_covariates_that_act_through_one_score_do_not_pass_for_confounding(dose):
    simulation = risk_score(0, 100_000, dose)
    test = pc.negative_control_test(simulation.data, **simulation.roles)
    assert test.p_value > 0.01
    assert "curved-index" in set(test.adjustments["name"])
    assert pc.negative_control_test(simulation.data, **simulation.roles, safeguards="none").p_value < 1e-6
