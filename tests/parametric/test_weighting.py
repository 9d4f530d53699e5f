import json

import numpy as np
import pytest
from scipy.optimize import root

import proxicausal as pc
from proxicausal.cli import main as command_line
from proxicausal.datasets import linear_proxies
from proxicausal.datasets.parametric import two_bridges


def main(fit):
    return fit.effects[0].inference


@pytest.fixture(scope="module")
def study():
    return two_bridges()


def fit(simulation, data=None, method="doubly-robust", **keywords):
    return pc.proximal(simulation.data if data is None else data, **{**simulation.roles, **keywords}, method=method)


def test_arm_means_match_a_general_root_finder(study):
    data, sign = study.data.assign(one=1.0), 2.0 * study.data.a.to_numpy() - 1
    with_z, with_w = (data[["one", "a", "x1", "x2", proxy]].to_numpy() for proxy in "zw")

    def weights(slopes):
        return 1 + np.exp(sign * (with_z @ slopes))

    q = weights(root(lambda t: (sign * weights(t)) @ with_w / len(data) - np.eye(5)[1], np.zeros(5), tol=1e-13).x)
    slopes = np.linalg.solve(with_z.T @ with_w, with_z.T @ data.y)
    h = with_w @ slopes
    weighted = [np.mean((data.a == a) * q * data.y) for a in (0, 1)]
    robust = [np.mean((data.a == a) * q * (data.y - h) + h + (a - data.a) * slopes[1]) for a in (0, 1)]
    assert fit(study, method="ipw", safeguards="none").tidy().estimate[1:].tolist() == pytest.approx(weighted, abs=1e-8)
    found = fit(study, safeguards="none")
    assert found.tidy().estimate[1:].tolist() == pytest.approx(robust, abs=1e-8)
    assert found.bridge(data) == pytest.approx(h, abs=1e-8)
    kish = [q[data.a == a].sum() ** 2 / np.square(q[data.a == a]).sum() for a in (0, 1)]
    assert found.tables["Weights"].effective_rows.tolist() == pytest.approx(kish)


def test_the_treatment_bridge_saves_a_wrong_outcome_bridge():
    simulation = two_bridges(400_000, curvature=4.0)
    robust, linear = fit(simulation), fit(simulation, method="2sls")
    assert simulation.effect in robust.confidence_set
    assert simulation.effect not in linear.confidence_set


def test_bridges_by_arm_are_those_of_the_g_formula():
    simulation = linear_proxies(modification=1)
    found = fit(simulation, method=pc.bridges.DoublyRobust(by_arm=True))
    assert found.bridge(simulation.data) == pytest.approx(fit(simulation, method="g-formula").bridge(simulation.data))


def test_the_balance_table(study):
    table = fit(study, estimand="att").balance.set_index("column")
    gaps = study.data.groupby("a").mean().diff().iloc[1] / study.data.std(ddof=0)
    assert table.before.tolist() == pytest.approx(gaps[table.index].tolist())
    assert table.after.tolist() == [0, 0, 0]
    omitted = fit(study, method=pc.bridges.DoublyRobust(omit_from_treatment_bridge="x2")).balance.set_index("column")
    assert abs(omitted.after["x2"]) > 0.05


@pytest.mark.parametrize("estimand", ["ate", "att"])
def test_risks_and_their_ratios(study, estimand):
    data = study.data.assign(y=np.where(study.data.y > 5, "dead", "alive"))
    ratio, untreated, treated = fit(study, data, scale="ratio", estimand=estimand).tidy().estimate
    assert ratio == pytest.approx(treated / untreated)
    odds = main(fit(study, data, scale="odds-ratio", estimand=estimand)).estimate
    assert odds == pytest.approx(ratio * (1 - untreated) / (1 - treated))


def test_three_arms():
    simulation = linear_proxies(20_000)
    higher = (simulation.data.a == 1) & (simulation.data.index % 2 == 0)
    data = simulation.data.assign(a=np.where(higher, "high", np.where(simulation.data.a, "low", "placebo")))
    data["y"] += higher
    table = fit(simulation, data).tidy().set_index("contrast")
    assert table.estimate[["high vs placebo", "low vs placebo"]].tolist() == pytest.approx([2, 1], abs=0.12)
    assert 1 in fit(simulation, data, estimand="att", contrast=("low", "high")).confidence_set
    with pytest.raises(pc.DataError, match="choose one with contrast"):
        fit(simulation, data, estimand="att")


@pytest.mark.parametrize(("second_factor", "factors"), [(None, 1), (1.5, 2)])
def test_hidden_factors_are_counted(second_factor, factors):
    simulation = linear_proxies(8000, treatment_proxies=3, outcome_proxies=3, second_factor=second_factor)
    found = fit(simulation)
    assert found.details["n_confounders"] == factors
    assert simulation.effect in found.confidence_set
    assert found.confidence_set.high - found.confidence_set.low < 0.6


def test_more_factors_than_treatment_proxies_bound_nothing():
    assert not fit(linear_proxies(outcome_proxies=2, second_factor=0.0)).confidence_set.bounded


def test_proxies_that_disagree_widen_the_set():
    simulation = linear_proxies(20_000, treatment_proxies=3)
    found = fit(simulation, simulation.data.eval("y = y + z1"))
    assert found.diagnostics["overidentification"].concern
    assert abs(main(found).estimate - 1) > 3 * main(found).std_error
    assert 1 in found.confidence_set


@pytest.mark.parametrize("estimand", ["ate", "att"])
def test_a_level_in_one_arm_is_named(study, estimand):
    def with_level(rows):
        data = study.data.assign(ward=np.where(study.data.a.cumsum().le(rows) & (study.data.a == 1), "icu", "general"))
        return fit(study, data, covariates=["x1", "x2", "ward"], estimand=estimand)

    assert "not balanced: 'ward=icu'" in with_level(3).summary()


def test_a_covariate_that_separates_the_arms_bounds_nothing(study):
    data = study.data.assign(a=study.data.x2 > 0.25)
    with pytest.raises(pc.NotIdentifiedError, match="no solution"):
        fit(study, data, safeguards="none")
    found = fit(study, data)
    assert found.diagnostics["overlap"].concern
    assert not found.confidence_set.bounded


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"omit_from_outcome_bridge": "y"}, "Cannot omit 'y'"),
        ({"omit_from_outcome_bridge": "z"}, "both kinds of proxy or neither"),
        ({"omit_from_outcome_bridge": ["z", "w"], "omit_from_treatment_bridge": ["z", "w"]}, "at least one"),
        ({"by_arm": "yes"}, "True or False"),
    ],
)
def test_settings_are_checked(study, settings, message):
    with pytest.raises(pc.DataError, match=message):
        fit(study, method=pc.bridges.DoublyRobust(**settings))


def test_a_dose_is_refused():
    with pytest.raises(pc.DataError, match="read as a dose"):
        fit(linear_proxies(100, dose=True))


def test_the_command_line_reaches_the_settings(study, tmp_path, capsys):
    study.data.to_csv(tmp_path / "study.csv")
    roles = ["--outcome=y", "--treatment=a", "--treatment-proxies=z", "--outcome-proxies=w", "--covariates=x1,x2"]
    method = ["--method=doubly-robust", "--set", "omit_from_treatment_bridge=z,w"]
    assert command_line(["proximal", str(tmp_path / "study.csv"), *roles, *method, "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    expected = fit(study, method=pc.bridges.DoublyRobust(omit_from_treatment_bridge=["z", "w"]))
    assert found["effects"][0]["estimate"] == pytest.approx(main(expected).estimate)
    assert found["balance"][0]["column"] == "w"


@pytest.mark.parametrize("curve", [0, 1])
def test_the_move_by_the_proxies_says_when_it_starts_from_curved_covariates(curve):
    study = pc.datasets.two_bridges(3000)
    fit = pc.proximal(study.data.eval(f"y = y + {curve} * x1**2"), **study.roles, method="doubly-robust")
    assert ("beside the curves" in fit.diagnostics["confounding"].verdict) == bool(curve)
