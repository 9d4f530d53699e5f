import numpy as np
import pandas as pd
import pytest
from scipy import stats

import proxicausal as pc
from proxicausal.datasets import instrumented_dose
from validation.families.instruments import invalid_instrument, judges


def fit(simulation, data=None, **keywords):
    return pc.instrumental(simulation.data if data is None else data, **simulation.roles | keywords, method="2sls")


def three_instruments(direct=0.0, n=3000):
    rng = np.random.default_rng(0)
    z, (u, w, e) = rng.normal(size=(n, 3)), rng.normal(size=(3, n))
    x = z @ [0.6, 0.5, 0.4] + w + u
    data = pd.DataFrame(z, columns=["z1", "z2", "z3"]).assign(
        x=x, w=w, y=2 * x + w + u + e * (1 + np.abs(z[:, 0])) + direct * z[:, 0], weight=rng.uniform(1, 3, n)
    )
    roles = {"outcome": "y", "treatment": "x", "instruments": ["z1", "z2", "z3"], "covariates": "w"}
    return pc.datasets.Simulation(data, roles, 2.0)


@pytest.mark.parametrize("weights", [None, "weight"])
def test_it_agrees_with_linearmodels(weights):
    linearmodels = pytest.importorskip("linearmodels")
    simulation = three_instruments()
    data = simulation.data
    model = linearmodels.IV2SLS.from_formula("y ~ 1 + w + [x ~ z1 + z2 + z3]", data, weights=weights and data[weights])
    theirs, ours = model.fit(cov_type="robust"), fit(simulation, weights=weights, safeguards="none")
    row = ours.tidy().iloc[0]
    assert [row.estimate, row.std_error] == pytest.approx([theirs.params["x"], theirs.std_errors["x"]], rel=1e-9)
    assert [row.conf_low, row.conf_high] == pytest.approx(list(theirs.conf_int().loc["x"]), rel=1e-9)
    assert ours.adjustments.empty
    np.testing.assert_allclose(ours.bridge(data), theirs.params @ [np.ones(len(data)), data.w, data.x], atol=1e-9)


def test_an_offset_in_the_second_reading_changes_nothing():
    plain, shifted = (fit(instrumented_dose(shape="linear", offset=offset)) for offset in (0, 40))
    pd.testing.assert_frame_equal(plain.curve(), shifted.curve(), rtol=1e-8)


def test_the_more_reliable_reading_counts_for_more():
    simulation = instrumented_dose(shape="linear", level=0.3)
    data = simulation.data.assign(dose_again=lambda d: d.dose_again + np.random.default_rng(1).normal(0, 1, len(d)))
    both, alone = fit(simulation, data), fit(simulation, data, second_reading=None)
    assert both.tidy().std_error[0] < 1.03 * alone.tidy().std_error[0]


def test_the_slope_and_the_curve_are_covered():
    runs, covered = 300, []
    for seed in range(runs):
        simulation = instrumented_dose(600, seed=seed, shape="linear", level=1.5, covariates=1)
        rows = fit(simulation, contrast=(0.5, 0.75)).tidy()
        covered.append((rows.conf_low <= [1, 0, 1]) & (rows.conf_high >= [1, 0, 1]))
    low, high = stats.binom.interval(0.998, runs, 0.95)
    assert all(low <= count <= high for count in np.sum(covered, axis=0))


def test_an_irrelevant_instrument_leaves_the_effect_unbounded():
    result = fit(instrumented_dose(strength=0))
    assert not result.confidence_set.bounded
    assert result.diagnostics["instrument_strength"].concern


def test_contradictory_instruments_widen_the_interval_to_the_truth():
    result = fit(three_instruments(direct=1.0))
    assert result.diagnostics["overidentification"].concern
    assert result.tidy().estimate[0] > 2.5
    assert 2 in result.confidence_set


def test_an_invalid_instrument_cannot_act_through_those_that_it_is_correlated_with():
    simulation = invalid_instrument(0, 50_000)
    assert 1 in fit(simulation).confidence_set
    assert 1 not in fit(simulation, instruments=["z2", "z3"]).confidence_set


def arms():
    rng = np.random.default_rng(0)
    offered, u = rng.random(3000) < 0.5, rng.normal(size=3000)
    taken = offered + u > 0.5
    return pd.DataFrame({"y": 1.5 * taken + u + 9, "a": np.where(taken, "drug", "placebo"), "z": offered, "m": u**3})


@pytest.mark.parametrize("method", ["2sls", "kernel"])
def test_two_arms_give_the_wald_ratio(method):
    data = arms()
    means = data.assign(a=data.a == "drug").groupby("z")[["y", "a"]].mean().diff().iloc[1]
    row = pc.instrumental(data, outcome="y", treatment="a", instruments="z", method=method).tidy().iloc[0]
    assert (row.estimate, row.contrast) == (pytest.approx(means.y / means.a), "drug vs placebo")


@pytest.mark.parametrize("safeguards", ["none", ["small-sample"], ["no-visible-bends"]])
def test_arms_keep_the_safeguards_that_were_asked_for(safeguards):
    result = pc.instrumental(arms(), outcome="y", treatment="a", instruments="z", safeguards=safeguards)
    assert ("small-sample" in set(result.adjustments.name)) == (safeguards != "none")
    assert ("weak-instruments" in set(result.adjustments.name)) == (safeguards == ["no-visible-bends"])


def test_questions_that_arms_cannot_answer_are_refused():
    roles = {"outcome": "y", "treatment": "a", "instruments": "z"}
    with pytest.raises(pc.DataError, match="Misclassification"):
        pc.instrumental(arms(), **roles, second_reading="m")
    with pytest.raises(pc.DataError, match="needs 2 instruments"):
        pc.instrumental(arms().assign(a=np.resize(list("abc"), 3000)), **roles)
    with pytest.raises(pc.DataError, match="settings are for a dose"):
        pc.instrumental(arms(), **roles, method=pc.instruments.Kernel(length=1))


def test_a_ratio_needs_two_doses():
    simulation = instrumented_dose(shape="linear")
    data = simulation.data.eval("y = y + 10")
    with pytest.raises(pc.DataError, match="contrast"):
        fit(simulation, data, scale="ratio")
    assert 11 / 9 in fit(simulation, data, scale="ratio", contrast=(0.25, 0.75)).confidence_set


def test_sets_allow_for_the_bias_of_many_instruments():
    simulations = [judges(seed) for seed in range(60)]
    results = [pc.instrumental(each.data, **each.roles, method="2sls") for each in simulations]
    assert np.mean([1 in result.confidence_set for result in results]) > 0.95 - 3 * np.sqrt(0.95 * 0.05 / 60)
    assert np.mean([result.confidence_set.bounded for result in results]) > 0.85
