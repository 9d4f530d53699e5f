import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.neighbors import KNeighborsRegressor

import proxicausal as pc
from proxicausal.cli import main as command_line
from proxicausal.data import Role, prepare
from proxicausal.datasets import curved_covariates, linear_proxies, varying_effect
from proxicausal.features.network import Network
from proxicausal.features.pieces import Piece, PieceSearch, basis_of
from proxicausal.safeguards import Answer
from proxicausal.studies.bridges.learned.scores import propensities
from proxicausal.studies.bridges.question import Question

ROLES = {"outcome": "y", "treatment": "a", "treatment_proxies": "z", "outcome_proxies": "w"}


def main(fit):
    return fit.effects[0].inference


def sloped(n, confounding=0.0, slope=1.0):
    """The effect is 1 + `slope` x. The confounder's own effect and its pull on the treatment may grow with x."""
    rng = np.random.default_rng(0)
    u, x, z, w, y = rng.standard_normal((5, n))
    a = (rng.random(n) < special.expit(u)).astype(int)
    y = a * (1 + slope * x) + (1 + confounding * np.tanh(x)) * u + y / 2
    return pd.DataFrame({"y": y, "a": a, "z": u + z / 2, "w": u + w / 2, "x": x, "high": x > 0})


@pytest.fixture(scope="module")
def varying():
    simulation = varying_effect(4000, seed=1)
    return simulation, pc.proximal(simulation.data, **simulation.roles)


def test_the_search_finds_a_corner_at_its_place():
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, (2000, 3))
    y = (x[:, 0] > 0.37) * (x[:, 1] > -0.21) + rng.normal(0, 0.05, 2000)
    sample = prepare(pd.DataFrame({"y": y}), {"outcome": Role("y", "number")}).collect(["outcome"])
    given = np.column_stack([np.ones(2000), x])
    found = PieceSearch(sample, x, range(3), np.ones(3)).find(y[:, None], basis_of(sample, given), 10)
    corners = [sorted(each) for each in found if len(each) == 2 and all(piece.step for piece in each)]
    assert [(piece.column, piece.knot) for piece in corners[0]] == [
        (0, pytest.approx(0.37, abs=0.01)),
        (1, pytest.approx(-0.21, abs=0.01)),
    ]
    assert not any(Piece(2) in each for each in found)


@pytest.mark.parametrize("method", ["g-formula", "learned"])
def test_kinks_and_corners_are_adjusted_for(method):
    simulation = curved_covariates(3000, covariates=8, seed=2)
    data, roles = simulation.data, simulation.roles
    surface = "abs(x1) + x2 * (x3 > 0) + sin(2 * x4) / 2 + 1 * ((x5 > 0) & (x6 > 0))"
    known = roles | {"covariates": ["c", "x7", "x8"], "safeguards": "none"}
    oracle = main(pc.proximal(data.assign(c=data.eval(surface)), **known))
    found = main(pc.proximal(data, **roles, method=method, safeguards=["no-ladder"]))
    assert found.estimate == pytest.approx(oracle.estimate, abs=oracle.std_error)
    assert main(pc.proximal(data, **roles, safeguards="none")).estimate > 2


def on_surface(surface, n=2500):
    """Six covariates act on everything through one surface, which is also the column c. The effect is 1."""
    rng = np.random.default_rng(0)
    (u, z, w, y), x = rng.standard_normal((4, n)), rng.standard_normal((6, n))
    c = surface(x)
    a = rng.random(n) < special.expit(0.8 * u + 0.7 * c)
    columns = {"y": y + a + u + 1.5 * c, "a": a, "z": z + u - 0.7 * c, "w": w + u + 0.5 * c, "c": c}
    return pd.DataFrame(x.T).add_prefix("x").assign(**columns), ROLES | {"covariates": [f"x{j}" for j in range(6)]}


def test_a_networks_gradients_are_its_differences():
    points = np.random.default_rng(0).standard_normal((3, 5))
    network = Network.start(points, points[0], 4, 2)
    moved = [replace(network, weights=network.weights + step)(points) for step in 1e-7 * np.eye(len(network.weights))]
    np.testing.assert_allclose(network.gradients(points, np.ones(5)), (moved - network(points)) / 1e-7, atol=1e-5)


@pytest.mark.parametrize("method", ["g-formula", "learned"])
def test_waves_in_sums_and_products_are_adjusted_for_in_any_order_and_sign(method):
    data, roles = on_surface(lambda x: np.sin(2 * x[0] - x[1]) + 1.5 * np.cos(x[2] + x[3]) * np.tanh(x[4] + 1))
    oracle = main(pc.proximal(data, **ROLES, covariates="c", safeguards="none"))
    mirrored = data.assign(y=-data.y, z=-data.z, w=-data.w)[::-1]
    found, backwards = (
        main(pc.proximal(each, **roles, method=method, safeguards=["no-ladder"])) for each in (data, mirrored)
    )
    assert found.estimate == pytest.approx(oracle.estimate, abs=oracle.std_error)
    assert backwards.estimate == pytest.approx(-found.estimate, abs=1e-6)


def test_the_default_screens_a_wave_that_no_column_or_pair_shows():
    data, roles = on_surface(lambda x: 1.3 * np.sin(1.6 * (x[0] + x[1] - x[2])), 4000)
    found = main(pc.proximal(data, **roles))
    assert found.estimate == pytest.approx(1, abs=2 * found.std_error)


def test_covariates_are_screened_beside_fixed_effects():
    data, roles = on_surface(lambda x: np.abs(x[0]) + x[1] * (x[2] > 0) + 1.5 * (x[3] > 0) * (x[4] > 0) - 1)
    unit = data.x5.rank().astype(int) // 5
    level = np.random.default_rng(1).standard_normal(unit.max() + 1)[unit]
    data = data.assign(unit=unit, y=data.y + 20 * level, w=data.w - 20 * level)
    oracle = main(pc.proximal(data, **ROLES, covariates="c", absorb="unit"))
    found = main(pc.proximal(data, **roles, absorb="unit"))
    assert found.estimate == pytest.approx(oracle.estimate, abs=oracle.std_error)


def test_a_pattern_that_is_left_widens_the_interval_against_its_bias():
    data, roles = on_surface(lambda x: np.sign(np.sin(2 * x[0] + x[1]) * np.cos(1.5 * x[2])) + x[3] ** 2 / 3, 4000)
    guarded, plain = (main(pc.proximal(data, **roles, safeguards=each)) for each in ("default", ["no-shared-misfit"]))
    assert guarded.estimate == plain.estimate
    assert guarded.confidence_set.high == pytest.approx(plain.confidence_set.high)
    assert guarded.confidence_set.low < 1 < plain.confidence_set.low


def test_a_pattern_that_is_left_widens_the_interval_of_a_curved_dose():
    data, roles = on_surface(lambda x: np.sign(np.sin(2 * x[0] + x[1]) * np.cos(1.5 * x[2])) + x[3] ** 2 / 3, 4000)
    dose = data.a + data.c + np.random.default_rng(1).standard_normal(len(data))
    fit = pc.proximal(data.assign(a=dose, y=data.y - data.a + dose + 0.3 * dose**2), **roles, contrast=(-1, 1))
    assert {"curved-dose", "shared-misfit"} <= set(fit.adjustments["name"])
    assert 2 in main(fit).confidence_set


def test_the_estimate_is_the_mean_of_the_doubly_robust_score():
    data, method = sloped(600), pc.bridges.Learned()
    roles = {role: Role(name) for role, name in ROLES.items()} | {"treatment": Role.treatment("a", None)}
    rows = prepare(data, roles | {"covariates": Role.covariates("x")})
    fit = method.answer(rows, Question(safeguards="none")).fit
    (block,) = fit.rows.reduce(lambda block: [block])
    scores, chances, means = block.matrix("covariates"), propensities(fit.rows.layout)(block), []
    x, z = (np.column_stack([scores, data[name]]) for name in "wz")
    for arm in (0, 1):
        own = (data.a == arm).to_numpy()
        bridge = x @ np.linalg.solve(z[own].T @ x[own], z[own].T @ data.y[own])
        means.append(np.mean(bridge + own * (data.y - bridge) / chances[:, arm]))
    assert fit.main(Answer(fit)).estimate == pytest.approx(means[1] - means[0], abs=1e-5)


def test_a_poor_regressor_is_rescued_by_the_own_learner():
    data = sloped(1000).eval("y = y + 3 * x**2").eval("w = w + x**2").eval("z = z - x**2 / 3")
    regressor = LinearRegression()
    call = ROLES | {"covariates": "x", "method": pc.bridges.Learned(regressor)}
    fit = pc.proximal(data, **call)
    rescue = fit.adjustments.set_index("name").loc["second-learner"]
    assert 1 in fit.confidence_set
    assert abs(rescue.estimate_before - 1) > 3 * abs(rescue.estimate_after - 1)
    assert not hasattr(regressor, "coef_")


def test_slopes_curves_and_predictions_follow_the_true_effect(varying):
    simulation, fit = varying
    slopes = fit.heterogeneity().tidy().set_index("term")
    assert fit.method == "learned"
    assert fit.heterogeneity().p_value < 1e-6
    for name, truth in {"x7": 0.5, "x8": stats.norm.pdf(0), "x9": 0}.items():
        assert slopes.conf_low[name] < truth < slopes.conf_high[name]
    curve = fit.effect_curve("x7")
    assert (0.25 + curve.value / 2).between(curve.band_low, curve.band_high).all()
    new = simulation.data[["x7", "x8", "x9"]].copy()
    assert np.std(fit.conditional_effects(new) - simulation.truth["effects"]) < 0.3
    new.loc[0, "x8"] = np.nan
    assert np.isnan(fit.conditional_effects(new.head(2))).tolist() == [True, False]


def test_a_policy_is_valued_net_of_its_cost(varying):
    simulation, fit = varying
    effects = simulation.truth["effects"]
    for cost, sign in ((0.5, 1), (0.1, -1)):
        treated = sign * fit.conditional_effects(simulation.data) > cost
        share, everyone, nobody = (each.inference for each in fit.policy(cost, lower_is_better=sign < 0).effects)
        assert share.estimate == pytest.approx(treated.mean(), abs=0.03)
        assert np.mean(treated * (sign * effects - cost)) in nobody.confidence_set
        assert nobody.estimate - everyone.estimate == pytest.approx(sign * main(fit).estimate - cost)
    assert fit.policy(100).tidy().estimate[[0, 2]].tolist() == [0, 0]


def test_confounding_that_varies_is_not_an_effect_that_varies():
    data = sloped(4000, confounding=1, slope=0)
    assert pc.proximal(data, **ROLES, effect_modifiers="x").heterogeneity().p_value > 0.05
    assert pc.proximal(data, **ROLES, by="high").heterogeneity().p_value > 0.05
    assert pc.proximal(data, **ROLES, by="high", safeguards="none").heterogeneity().p_value < 1e-3


def test_slopes_are_in_the_users_units_for_a_dose_too():
    data = sloped(1500)
    data = data.assign(a=data.a + np.resize([-0.3, 0, 0.4], 1500)).eval("y = y + (a - @data.a) * (1 + x)")
    slope = pc.proximal(data.assign(x=10 * data.x + 50), **ROLES, effect_modifiers="x").heterogeneity().effects[1]
    assert slope.inference.estimate == pytest.approx(0.1, abs=0.015)


def test_irrelevant_proxies_leave_conditional_effects_unbounded():
    data = sloped(500).assign(z=np.random.default_rng(5).standard_normal(500))
    fit = pc.proximal(data, **ROLES, effect_modifiers="x")
    assert np.isnan(fit.heterogeneity().p_value)
    assert np.isinf(fit.effect_curve().band_high).all()
    assert not fit.policy().effects[1].inference.confidence_set.bounded


@pytest.mark.parametrize("method", ["kernel", "discrete"])
def test_two_subgroups_are_compared_by_their_difference(method):
    data = sloped(1500).assign(z=lambda d: d.z > 0, w=lambda d: d.w > 0)
    fit = pc.proximal(data, **ROLES, by="high", method=method, safeguards="none")
    low, high = (each.inference for each in fit.effects if each.group)
    expected = (high.estimate - low.estimate) ** 2 / (high.std_error**2 + low.std_error**2)
    assert (fit.heterogeneity().statistic, fit.heterogeneity().df) == (pytest.approx(expected), 1)


def test_the_command_line_predicts_and_values(tmp_path, capsys):
    data, path = sloped(400), tmp_path / "study.csv"
    data.to_csv(path, index=False)
    fit = pc.proximal(data, **ROLES, effect_modifiers="x")
    words = [str(path), "--json", "--effect-modifiers=x", *(f"--{k.replace('_', '-')}={v}" for k, v in ROLES.items())]
    assert command_line(["heterogeneity", *words, "--rows", str(path)]) == 0
    predicted = json.loads(capsys.readouterr().out)["tables"]["Conditional effects"]
    assert [row["effect"] for row in predicted] == pytest.approx(fit.conditional_effects(data))
    assert command_line(["policy", *words, "--cost", "1"]) == 0
    found = json.loads(capsys.readouterr().out)["effects"]
    assert [row["estimate"] for row in found] == pytest.approx(fit.policy(1).tidy().estimate.tolist())


def test_what_cannot_be_answered_is_refused(varying):
    simulation, fit = linear_proxies(200), varying[1]
    data, call = sloped(200).assign(weight=np.resize([1, 1.5], 200)), ROLES | {"covariates": "x"}
    neighbours = pc.bridges.Learned(KNeighborsRegressor())
    refusals = {
        "classifier": lambda: pc.bridges.Learned(LogisticRegression()),
        "sample_weight": lambda: pc.proximal(data, **call, method=neighbours, weights="weight"),
        "Leave out estimand": lambda: pc.proximal(data, **call, effect_modifiers="x", estimand="att"),
        "too few": lambda: pc.proximal(data.head(60), **call, method="learned"),
        "by= or effect_modifiers=": pc.proximal(simulation.data, **simulation.roles).heterogeneity,
        "no conditional effects": pc.proximal(simulation.data, **simulation.roles).policy,
        "name one of": fit.effect_curve,
        "finite": lambda: fit.policy(np.nan),
    }
    for message, refused in refusals.items():
        with pytest.raises(pc.DataError, match=message):
            refused()


def test_a_confounder_that_acts_on_a_curve_is_no_varying_effect():
    u, x, z, w, y = (rng := np.random.default_rng(0)).standard_normal((5, 20_000))
    a = 1 * (rng.random(len(u)) < special.expit(u + x))
    data = {"y": a + u + 0.6 * u**2 + y / 2, "a": a, "z": u + z / 2, "w": u + w / 2, "x": x}
    stiff = pc.proximal(data, **ROLES, effect_modifiers="x", safeguards=["no-ladder"])
    assert stiff.heterogeneity().p_value < 0.001
    assert pc.proximal(data, **ROLES, effect_modifiers="x").heterogeneity().p_value > 0.05


def test_nor_is_it_a_difference_between_subgroups():
    def rejects(seed):
        u, y, z, w, x = (rng := np.random.default_rng(seed)).standard_normal((5, 8000))
        a = 1 * (rng.random(len(u)) < special.expit(u + np.sign(x)))
        data = {"y": a + u + 0.6 * u**2 + y, "a": a, "z": u + 1.2 * z, "w": u + 1.2 * w, "high": x > 0}
        return pc.proximal(data, **ROLES, by="high").heterogeneity().p_value < 0.05

    assert sum(map(rejects, range(12))) <= 2


def test_a_network_serves_a_few_hundred_rows():
    data, roles = on_surface(lambda x: np.sin(x[0] * x[1]) + 1.5 * np.cos(x[2] + x[3] + x[4]), 450)
    oracle = main(pc.proximal(data, **ROLES, covariates="c", safeguards="none"))
    found = main(pc.proximal(data, **roles, method="learned"))
    assert found.estimate == pytest.approx(oracle.estimate, abs=1.5 * oracle.std_error)
