import pickle

import numpy as np
import pandas as pd
import pytest
from linearmodels import IV2SLS

import proxicausal as pc
from proxicausal.numerics.fixed_effects import NormalEquations, singletons

SIMULATION = pc.datasets.worker_panel(1200, years=6)
ROLES = dict(SIMULATION.roles)
PANEL = SIMULATION.data.sample(frac=0.85, random_state=0).assign(
    weight=lambda d: 1 + d.x1.abs(), region=lambda d: d.worker % 3, z2=lambda d: d.z + np.sin(d.index)
)


def main(result):
    return result.tidy().iloc[0][["estimate", "std_error", "conf_low", "conf_high"]].to_numpy(float)


def net(data, columns, weight=None):
    dummies = pd.get_dummies(data[ROLES["absorb"]].astype(str)).to_numpy(float)
    root = np.ones((len(data), 1)) if weight is None else np.sqrt(data[[weight]].to_numpy())
    return columns - dummies @ np.linalg.lstsq(root * dummies, root * columns.to_numpy(float), rcond=1e-10)[0]


@pytest.mark.parametrize("weights", [None, "weight"])
@pytest.mark.parametrize("cluster", [None, "worker"])
def test_two_stage_least_squares_is_the_regression_with_indicators(weights, cluster):
    within = net(PANEL, PANEL[["y", "a", "z", "w", "x1", "x2"]], weights)
    model = IV2SLS(within.y, within[["a", "x1", "x2"]], within.w, within.z, weights=PANEL[weights] if weights else None)
    peer = model.fit(cov_type="clustered", clusters=PANEL.worker) if cluster else model.fit(cov_type="robust")
    correction = np.sqrt(200 / 199) if cluster else 1
    common = {"method": "2sls", "weights": weights, "cluster": cluster, "safeguards": "none"}
    found = pc.proximal(PANEL, **ROLES, **common)
    assert main(found)[:2] == pytest.approx([peer.params["a"], peer.std_errors["a"] * correction], rel=1e-7)
    roles = {"outcome": "y", "treatment": "w", "instruments": "z", "covariates": ["a", "x1", "x2"]}
    found = pc.instrumental(PANEL, **roles, absorb=ROLES["absorb"], **common)
    assert main(found)[:2] == pytest.approx([peer.params["w"], peer.std_errors["w"] * correction], rel=1e-7)


def test_means_and_their_errors_count_the_effects_as_covariates_do():
    data, common = PANEL[PANEL.worker < 60], {"method": "2sls", "safeguards": "none"}
    spelled = {"absorb": None, "covariates": ["x1", "C(worker)", "C(year)"]}
    short = {"absorb": ["worker", "year"], "covariates": "x1"}
    dose = {"outcome": "y", "treatment": "w", "instruments": "z", "contrast": (0, 1)}
    for study, roles in ((pc.proximal, ROLES), (pc.instrumental, dose)):
        ours, theirs = (study(data, **roles | each, **common).tidy() for each in (short, spelled))
        pd.testing.assert_frame_equal(ours, theirs, rtol=1e-6)


@pytest.mark.parametrize("estimand", ["ate", "att"])
def test_the_g_formula_is_the_interacted_bridge_in_net_proxies(estimand):
    data = PANEL.assign(**net(PANEL, PANEL[["z", "w"]]), one=1.0, old=PANEL.region == 0)

    def columns(a, proxy):
        return data[["one", "x1", "old", proxy]].mul(a, axis=0).add_suffix(":a").join(data[["x1", proxy]]).astype(float)

    regressors, instruments = (net(data, columns(data.a, proxy)).to_numpy() for proxy in "wz")
    slopes = np.linalg.solve(instruments.T @ regressors, instruments.T @ data.y)
    under = [data.y + (columns(a, "w") - columns(data.a, "w")) @ slopes for a in (0, 1)]
    chosen = (data.a == 1) | (estimand == "ate")
    table = pc.proximal(data, **ROLES | {"covariates": "x1"}, by="old", estimand=estimand, safeguards="none").tidy()
    effects = [(under[1] - under[0])[chosen & rows].mean() for rows in (True, ~data.old, data.old)]
    assert table.estimate.tolist() == pytest.approx([*effects, *(each[chosen].mean() for each in under)])
    if estimand == "att":  # the mean of the treated under treatment is their plain mean
        assert table.std_error.iloc[-1] == pytest.approx(data.y[chosen].std(ddof=0) / np.sqrt(chosen.sum()))


@pytest.mark.parametrize("method", ["g-formula", "2sls"])
def test_further_effects_in_the_outcome_and_the_proxies_change_nothing(method):
    moved = PANEL.assign(y=PANEL.y + 300 * np.sin(PANEL.worker), w=PANEL.w + 9 * PANEL.year, z=PANEL.z - PANEL.firm)
    roles = ROLES | {"treatment_proxies": ["z", "z2"], "method": method, "scale": "difference"}
    roles["safeguards"] = ["no-ladder"] if method == "g-formula" else "default"
    assert main(pc.proximal(moved, **roles)) == pytest.approx(main(pc.proximal(PANEL, **roles)), rel=1e-5)


def test_a_curved_covariate_is_found_net_of_the_effects():
    rng = np.random.default_rng(0)
    data = pc.datasets.worker_panel(6000).data
    data["a"] = np.where(rng.random(6000) < 0.5, data.x1.abs() > 0.7, data.a)
    data["y"] += data.a - pc.datasets.worker_panel(6000).data.a + 2 * data.x1**2
    assert abs(main(pc.proximal(data, **ROLES))[0] - 1) < 0.15
    assert main(pc.proximal(data, **ROLES, safeguards="none"))[0] > 1.5


def test_two_periods_are_the_differences_whether_or_not_a_cluster_is_named():
    pairs = pc.datasets.worker_panel(1000, years=2).data
    changes = pairs.groupby("worker").diff().dropna()
    roles = {"outcome": "y", "treatment": "w", "instruments": "z", "method": "2sls"}
    expected = main(pc.instrumental(changes, **roles))
    for keywords in ({}, {"cluster": "worker"}, {"safeguards": ["no-absorbed-clusters"]}):
        found = main(pc.instrumental(pairs, **roles, absorb=["worker", "year"], **keywords))
        assert found[0] == pytest.approx(expected[0])
        assert found[3] - found[2] == pytest.approx(expected[3] - expected[2], rel=0.02)


def test_the_absorbed_columns_are_the_default_clusters():
    simulation = pc.datasets.panel_proxies(40, 25)
    unnamed = pc.proximal(simulation.data, **simulation.roles | {"cluster": None})
    assert main(unnamed) == pytest.approx(main(pc.proximal(simulation.data, **simulation.roles)))
    assert unnamed.adjustments.name[0] == "absorbed-clusters"


def test_singletons_are_dropped_in_turn_and_counted():
    chain = PANEL.head(2).assign(worker=[900, 900], firm=[77, 0])  # without the first, the second is alone too
    whole, plain = (pc.proximal(data, **ROLES) for data in (pd.concat([chain, PANEL]), PANEL))
    assert main(whole) == pytest.approx(main(plain))
    assert (whole.n_rows, whole.n_dropped) == (plain.n_rows, plain.n_dropped + 2)
    assert "only row of an absorbed level" in whole.summary()
    assert not singletons([np.arange(3)], np.array([2.0, 3, 2])).any()


def test_what_the_effects_explain_is_dropped_or_refused_by_name():
    data = PANEL.assign(born=np.sin(PANEL.worker), age=PANEL.year - np.sin(PANEL.worker), twin=PANEL.x1 + PANEL.firm)
    found = pc.proximal(data, **ROLES | {"covariates": ["x1", "x2", "born", "age", "twin"]})
    assert main(found) == pytest.approx(main(pc.proximal(data, **ROLES)))
    assert "Dropped as explained by the fixed effects: 'born', 'age'." in found.sample.notes
    assert any("collinear" in note and "'twin'" in note for note in found.sample.notes)
    with pytest.raises(pc.DataError, match=r"'age' \(treatment\) does not vary"):
        pc.proximal(data, **ROLES | {"treatment": "age"})
    with pytest.raises(pc.DataError, match="some subgroup of 'region'"):
        pc.proximal(data.assign(a=data.a.where(data.region > 0, data.worker % 2)), **ROLES, by="region")
    with pytest.raises(pc.DataError, match="identifier"):
        pc.proximal(data.assign(worker=data.index), **ROLES)


def test_a_column_that_another_refines_costs_nothing():
    both = pc.proximal(PANEL, **ROLES | {"absorb": ["region", *ROLES["absorb"]]}, safeguards=["small-sample"])
    assert main(both) == pytest.approx(main(pc.proximal(PANEL, **ROLES, safeguards=["small-sample"])))


@pytest.mark.parametrize("rows", [2000, 6000])
def test_a_covariate_with_many_levels_is_absorbed(rows):
    data = pc.datasets.worker_panel(rows, years=5).data.assign(person=lambda d: "p" + d.worker.astype(str))
    listed = pc.proximal(data, **ROLES | {"absorb": None, "covariates": ["x1", "person"]})
    assert main(listed) == pytest.approx(main(pc.proximal(data, **ROLES | {"absorb": "worker", "covariates": "x1"})))
    assert "Absorbed for having so many levels: 'person'." in listed.sample.notes


def test_other_methods_name_those_that_absorb():
    with pytest.raises(pc.DataError, match="'g-formula' or '2sls'"):
        pc.proximal(PANEL, **ROLES, method="ipw")
    with pytest.raises(pc.DataError, match="to '2sls'"):
        pc.instrumental(PANEL, outcome="y", treatment="w", instruments="z", absorb="firm", method="kernel")


def test_a_result_holds_no_effects_and_sensitivity_refits_them():
    fit = pc.proximal(PANEL, **ROLES, method="2sls")
    assert b"data.absorbed" not in pickle.dumps(fit)
    assert np.isfinite(pc.sensitivity(fit, PANEL).tipping_points.select_dtypes("number").to_numpy()).any()


def test_a_long_chain_of_levels_is_solved_exactly():
    rng = np.random.default_rng(0)
    first = np.repeat(np.arange(300), 3)
    second, values = first + np.tile([0, 0, 1], 300), rng.standard_normal((900, 1))
    effects = [np.bincount(codes, values[:, 0])[:, None] for codes in (second, first)]
    NormalEquations.of([second, first], np.ones(900)).solve(effects, (values**2).sum(axis=0))
    left = (values - effects[0][second] - effects[1][first]).reshape(300, 3)
    half = (values[::3, 0] - values[1::3, 0]) / 2
    np.testing.assert_allclose(left, np.column_stack([half, -half, np.zeros(300)]), atol=1e-7)


@pytest.mark.parametrize("estimand", ["ate", "att"])
def test_an_effect_may_vary_with_the_confounders_mean_in_a_level(estimand):
    rng = np.random.default_rng(0)
    unit = np.repeat(np.arange(8000), 3)
    u, z, w, y = rng.standard_normal((4, len(unit)))
    u += rng.standard_normal(8000)[unit]
    a, effect = u + rng.logistic(size=len(u)) > 2, 1 + u
    data = pd.DataFrame({"y": a * effect + u + y / 2, "a": a, "z": u + z / 2, "w": u + w / 2, "unit": unit})
    roles = ROLES | {"covariates": None, "absorb": "unit", "estimand": estimand}
    truth = effect[a].mean() if estimand == "att" else effect.mean()
    estimate, error, low, high = main(pc.proximal(data, **roles))
    within = main(pc.proximal(data, **roles, safeguards=["no-lasting-confounder"]))
    assert abs(estimate - truth) < 3 * error
    assert abs(within[0] - truth) > 5 * within[1]
    assert low < min(truth, within[0]) < max(truth, within[0]) < high


def test_the_order_of_the_rows_does_not_displace_the_absorbed_clusters():
    rng = np.random.default_rng(0)
    u, a, z, w, y = (rng.standard_normal((5, 15, 200)).cumsum(1) / 2 + rng.standard_normal((5, 15, 1))).reshape(5, -1)
    data = pd.DataFrame({"y": a + 2 * u + y, "a": a + u, "z": u + z, "w": u + w, "unit": np.arange(3000) % 200})
    roles = ROLES | {"covariates": None, "absorb": "unit", "method": "2sls"}
    found = pc.proximal(data, **roles)
    assert list(found.adjustments.name[:2]) == ["row-order", "absorbed-clusters"]
    assert main(found)[1] > main(pc.proximal(data, **roles, cluster="unit"))[1]
