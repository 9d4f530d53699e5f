import pickle
from functools import partial

import numpy as np
import pandas as pd
import pytest

import proxicausal as pc
from proxicausal.datasets import binary_proxies, linear_proxies


def main(fit):
    return fit.effects[0].inference


@pytest.fixture(params=[{"method": "2sls"}, {}, {"estimand": "att"}, {"contrast": (1, 0)}, {"dose": True}], ids=str)
def study(request):
    keywords = dict(request.param)
    simulation = linear_proxies(3000, modification=0.5, dose=keywords.pop("dose", False))
    data = simulation.data.eval("z1 = 7 * z1 + 3\nw1 = w1 / 5\ny = 20 * y")
    # A curve at the edge of significance would come and go as the data are changed.
    keywords["safeguards"] = "default" if "method" in keywords else ["no-curved-covariates"]
    return data, lambda table: pc.proximal(table, **simulation.roles, **keywords)


def test_removing_the_tipping_effect_of_z_from_the_outcome_does_tip(study):
    data, fit = study
    point = pc.sensitivity(fit(data), data).tipping_points.set_index("violation").loc["z1 affected y"]
    cancelled = fit(data.assign(y=data.y - point.estimate_reaches_zero * data.z1))
    tipped = fit(data.assign(y=data.y - point.interval_reaches_zero * data.z1))
    assert main(cancelled).estimate == pytest.approx(0, abs=1e-3 * abs(main(fit(data)).estimate))
    assert main(tipped).p_value == pytest.approx(0.05, abs=2e-3)


def test_removing_the_tipping_effect_of_the_treatment_from_w_does_tip(study):
    data, fit = study
    found = pc.sensitivity(fit(data), data)
    point = found.tipping_points.set_index("violation").loc["a affected w1"]
    sign = -1 if found.effects[0].contrast == "0 vs 1" else 1
    cancelled = fit(data.assign(w1=data.w1 - sign * point.estimate_reaches_zero * data.a))
    assert main(cancelled).estimate == pytest.approx(0, abs=1e-3 * abs(main(fit(data)).estimate))
    regressors = data.assign(one=1.0)[["a", "one", "x1", "x2"]].to_numpy()
    assert sign * point.observed_association == pytest.approx(np.linalg.lstsq(regressors, data.w1)[0][0])


def test_each_choice_of_proxies_is_fitted_on_the_same_rows(tmp_path):
    simulation = linear_proxies(treatment_proxies=2, outcome_proxies=2)
    data = simulation.data.assign(z2=lambda d: d.z2.where(d.index > 99))
    data.to_csv(tmp_path / "study.csv", index=False)
    found = pickle.loads(pickle.dumps(pc.sensitivity(pc.proximal(tmp_path / "study.csv", **simulation.roles))))
    table = found.tidy().set_index(["treatment_proxies", "outcome_proxies"])
    alone = pc.proximal(data.dropna(), **simulation.roles | {"treatment_proxies": "z1", "outcome_proxies": "w2"})
    assert len(table) == 9
    assert table.estimate["z1", "w2"] == pytest.approx(main(alone).estimate)
    assert "would reach zero if" in found.headline()


def test_other_data_or_no_data_are_refused():
    simulation = linear_proxies(500)
    fit = pc.proximal(simulation.data, **simulation.roles)
    with pytest.raises(pc.DataError, match="give the table too"):
        pc.sensitivity(fit)
    with pytest.raises(pc.DataError, match="another estimate"):
        pc.sensitivity(fit, simulation.data.head(400))


def test_a_band_without_ends_fills_the_plot():
    simulation = linear_proxies(500, strength=0)
    ax = pc.sensitivity(pc.proximal(simulation.data, **simulation.roles), simulation.data).plot()
    heights = ax.collections[0].get_paths()[0].vertices[:, 1]
    assert (heights.min(), heights.max()) == ax.get_ylim()


@pytest.fixture(scope="module")
def risks():
    simulation = linear_proxies(6000)
    return simulation.data.assign(y=lambda d: np.where(d.y > 4.5, "dead", "alive")), simulation.roles


@pytest.mark.parametrize(
    ("keywords", "scale"),
    [
        ({"scale": "ratio"}, "ratio"),
        ({"method": "doubly-robust", "scale": "ratio"}, "ratio"),
        ({"method": "log-linear"}, "ratio"),
        ({"method": "logistic"}, "odds-ratio"),
    ],
    ids=str,
)
def test_a_ratio_stays_a_ratio_and_has_its_e_value(risks, keywords, scale):
    data, roles = risks
    fit = pc.proximal(data, **roles, **keywords)
    found = pc.sensitivity(fit, data)
    assert (found.effects[0].scale, main(found)) == (scale, main(fit))
    curve, cancelling = (
        found.curves.query("violation == 'z1 affected y'"),
        found.tipping_points.estimate_reaches_zero[0],
    )
    assert np.interp([0, cancelling], curve["size"], curve.estimate) == pytest.approx([main(fit).estimate, 1], abs=0.05)
    ratio = main(fit).estimate
    assert found.e_value == pytest.approx(ratio + np.sqrt(ratio * (ratio - 1)))
    assert 1 <= found.details["e_value_interval"] < found.e_value


def test_a_treatment_proxy_that_multiplies_a_rate_tips_where_it_is_divided_out():
    simulation = linear_proxies(4000)
    data = simulation.data.assign(y=lambda d: np.exp(d.y / 5))
    fit = pc.proximal(data, **simulation.roles, method="log-linear")
    size = pc.sensitivity(fit, data).tipping_points.estimate_reaches_zero[0]
    corrected = data.assign(y=data.y * np.exp(-size * data.z1))
    assert main(pc.proximal(corrected, **simulation.roles, method="log-linear")).estimate == pytest.approx(1, abs=0.01)


def test_replicate_weights_are_tilted_with_the_weights_of_a_logistic_fit():
    simulation, rng = binary_proxies(2000, seed=3), np.random.default_rng(0)
    data = simulation.data.assign(mass=rng.uniform(500, 1500, 2000))
    data = data.assign(**{f"r{i}": data["mass"] * rng.choice([0.5, 1.5], 2000) for i in range(40)})
    fit = partial(pc.proximal, **simulation.roles, method="logistic", weights="mass", replicate_weights="r*")
    found = pc.sensitivity(fit(data), data).curves.iloc[0]

    tilt = np.exp(-found["size"] * (data["z"] - np.average(data["z"], weights=data["mass"])) * data["y"])
    direct = fit(data.assign(**data.filter(regex="mass|^r").mul(tilt, axis=0))).tidy().iloc[0]
    columns = ["estimate", "conf_low", "conf_high"]
    assert list(found[columns]) == pytest.approx(list(direct[columns]), rel=0.02)


def test_a_categorical_proxy_has_a_violation_for_each_indicator():
    simulation = linear_proxies(4000)
    data = simulation.data.assign(w1=lambda d: np.array(["low", "mid", "top"])[np.digitize(d.w1, [-0.7, 0.7])])
    points = pc.sensitivity(pc.proximal(data, **simulation.roles), data).tipping_points
    assert points.violation.tolist() == ["z1 affected y", "a affected w1=mid", "a affected w1=top"]
    assert np.isfinite(points.estimate_reaches_zero[2])


def test_the_coding_of_a_binary_outcome_does_not_matter(risks):
    data, roles = risks
    dead = data.y == "dead"
    found = [
        pc.sensitivity(pc.proximal(d, **roles), d) for d in (data, data.assign(y=1 * dead), data.assign(y=1 + dead))
    ]
    for other in found[1:]:
        assert other.e_value == pytest.approx(found[0].e_value)
        assert other.tipping_points.standardised[0] == pytest.approx(found[0].tipping_points.standardised[0], rel=0.01)


@pytest.mark.filterwarnings("error")
def test_a_violation_that_never_tips_is_not_followed_until_it_overflows():
    simulation = linear_proxies(1000)
    data = simulation.data.assign(
        y=lambda d: np.exp(d.y / 3), z2=np.random.default_rng(0).choice(["north", "south", "west"], 1000)
    )
    fit = pc.proximal(data, **simulation.roles | {"treatment_proxies": ["z1", "z2"]}, method="log-linear")
    sizes = pc.sensitivity(fit, data).tipping_points.estimate_reaches_zero
    assert np.isfinite(sizes[0])
    assert sizes[1:3].isna().all()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("method", ["log-linear", "logistic"])
def test_on_an_uneven_path_the_interval_tips_on_the_way_to_the_estimate(reference_data, method):
    data = pd.read_csv(reference_data("rhc/rhc.csv"))
    fit = pc.proximal(
        data,
        outcome="dth30",
        treatment="swang1",
        treatment_proxies=["pafi1", "paco21"],
        outcome_proxies=["ph1", "hema1"],
        covariates=["age", "sex", "cat1", "aps1", "surv2md1", "dnr1"],
        method=method,
    )
    points = pc.sensitivity(fit, data).tipping_points.dropna()
    assert len(points) >= 3
    assert (points.interval_reaches_zero / points.estimate_reaches_zero).between(0, 1).all()
